"""WFDB records: locating their files, concatenating segments, and parsing header comments."""

import re
from collections import Counter
from itertools import groupby
from pathlib import Path, PureWindowsPath

import numpy as np

from heartglass.errors import HeartglassError
from heartglass.formats.channel_names import can_be_ecg, parse_lead_name, parse_voltage_unit
from heartglass.formats.recording import MAX_AGE_YEARS, LazySamples, RawChannel, RawRecording
from heartglass.formats.wfdb.header import REDOWNLOAD_HINT, WfdbHeader, read_header
from heartglass.formats.wfdb.samples import open_samples, read_samples
from heartglass.parsing import MAX_HEADER_MB, check_gap_size, check_sample_count

_NULL_FORMAT = 0
_GAP_SEGMENT = "~"
_PLAIN_NAME = re.compile(r"[-\w]+\.\w+")
_AGE = re.compile(
    r"(?:^|[\s<,;])age>?[ \t]*[:=][ \t>]*(\d{1,3}(?:\.\d+)?)"
    r"(?![\d/.-]| ?(?:d|days?|weeks?|months?)\b)",
    re.I,
)
_SEX = re.compile(r"\b(?:sex|gender)>?[ \t]*[:=][ \t]*(male|female|m|f)\b", re.I)
# MIT-BIH's first comment begins "69 M", with -1 or ? for an unknown age.
_AGE_THEN_SEX = re.compile(r"(?:(\d{1,3})|-1|\?) ([MF])(?!\S)")


def locate(path: Path) -> Path | None:
    """The header, from the path of any of a record's files or from their common stem."""
    if path.suffix.lower() == ".hea":
        return path if path.is_file() else None
    if (header := path.with_name(path.name + ".hea")).is_file():
        return header
    if not path.is_file():
        return None
    if (header := path.with_suffix(".hea")).is_file():
        return header
    if path.suffix.lower() not in (".dat", ".mat"):
        return None
    # A signal file need not share its header's stem.
    file_pattern = re.compile(rb"^(\S*/)?" + re.escape(bytes(Path(path.name))) + rb"\s+\d", re.M)
    for header in sorted(path.parent.glob("*.hea")):
        is_small = header.is_file() and header.stat().st_size < MAX_HEADER_MB * 1e6
        if is_small and file_pattern.search(header.read_bytes()):
            return header
    return None


def read(path: Path, *, streamed: bool = False) -> RawRecording:
    """With `streamed`, samples are read lazily and the memory limits do not apply."""
    header = read_header(path)
    channels = (_join_segments if header.segments else _read_channels)(
        path.parent, header, streamed
    )
    return RawRecording(
        channels,
        *parse_age_and_sex(header.comments),
        recorded_at=header.recorded_at,
        missing_rate_reason="the header gives no sampling rate",
        missing_unit_reason="the header gives no gain in volts (WFDB tools assume steps of 5uV)",
    )


def _resolve_record_file(directory: Path, name: str) -> Path:
    if _PLAIN_NAME.fullmatch(name) and (file := directory / name).is_file():
        return file
    # Use Windows path rules on every platform, to catch backslashes and drive letters.
    declared_path = PureWindowsPath(name)
    if declared_path.anchor or ".." in declared_path.parts or ":" in name:
        raise HeartglassError(
            "the header names a file outside its own directory. "
            "Put the record's files together, and give only their names in the header."
        )
    # Some headers give a path relative to the dataset root, although the file is next to them.
    candidates = [directory.joinpath(*declared_path.parts), directory / declared_path.name]
    if not declared_path.suffix:  # The Challenge's converter sometimes omits the suffix.
        candidates += [directory / f"{declared_path.name}{suffix}" for suffix in (".mat", ".dat")]
    for file in candidates:
        if file.is_file():
            return file
    suffix = declared_path.suffix if declared_path.suffix in (".dat", ".mat", ".hea") else "signal"
    raise HeartglassError(
        f"a {suffix} file that the header names is missing. Put it in the header's directory."
    )


def _read_channels(directory: Path, header: WfdbHeader, streamed: bool) -> list[RawChannel]:
    channels = []
    if not streamed:
        check_sample_count(
            (header.frames or 0) * sum(signal.per_frame for signal in header.signals)
        )
    files = [(name, list(group)) for name, group in groupby(header.signals, lambda s: s.file)]
    if len(dict(files)) < len(files):
        raise HeartglassError(
            f"the header lists one file's signals non-consecutively. {REDOWNLOAD_HINT}"
        )
    frames = header.frames
    for name, signals in files:
        ecg_mask = [can_be_ecg(signal.name, signal.unit) for signal in signals]
        if signals[0].format == _NULL_FORMAT or not any(ecg_mask):
            continue
        load = open_samples if streamed else read_samples
        rows = load(_resolve_record_file(directory, name), signals, frames)
        frames = len(rows[0]) // signals[0].per_frame
        channels += [
            RawChannel(
                s.name, row, header.fs and header.fs * s.per_frame, s.unit if s.gain else None
            )
            for s, row, keep in zip(signals, rows, ecg_mask, strict=True)
            if keep
        ]
    return channels


def _join_segments(directory: Path, header: WfdbHeader, streamed: bool) -> list[RawChannel]:
    """Concatenate the segments by signal name, with NaN where a signal is absent."""
    frame_count = sum(frames for _, frames in header.segments)
    if header.frames not in (None, frame_count):
        raise HeartglassError(
            f"the header declares {header.frames:,} samples, but its segments add up to "
            f"{frame_count:,}. {REDOWNLOAD_HINT}"
        )
    if not streamed:
        check_sample_count(frame_count)
    # (name, occurrence of that name in the segment) -> [(start, frames, channel)]
    parts_by_lead: dict[tuple[str | None, int], list[tuple[int, int, RawChannel]]] = {}
    start = recorded_count = 0
    for name, frames in header.segments:
        occurrences: Counter[str | None] = Counter()
        # A zero-length segment only describes the layout.
        has_samples = frames and name != _GAP_SEGMENT
        for channel in (
            _read_segment(directory, name, frames, header.fs, streamed) if has_samples else []
        ):
            lead = parse_lead_name(channel.name) or channel.name
            occurrences[lead] += 1
            parts_by_lead.setdefault((lead, occurrences[lead]), []).append((start, frames, channel))
            recorded_count += len(channel.values)
        if not streamed:
            check_sample_count(recorded_count)
        start += frames
    per_frame = sum(
        len(first.values) // frames for (_, frames, first), *_ in parts_by_lead.values()
    )
    if not streamed:
        check_gap_size(frame_count * per_frame, recorded_count)
    return [_concatenate_channel(parts, frame_count) for parts in parts_by_lead.values()]


def _read_segment(
    directory: Path, name: str, frames: int, fs: float | None, streamed: bool
) -> list[RawChannel]:
    path = _resolve_record_file(directory, name + ".hea")
    header = read_header(path)
    if header.segments or header.frames not in (None, frames) or header.fs not in (None, fs):
        raise HeartglassError(f"a segment's header disagrees with the record's. {REDOWNLOAD_HINT}")
    return _read_channels(path.parent, header._replace(fs=fs, frames=frames), streamed)


def _concatenate_channel(parts: list[tuple[int, int, RawChannel]], frame_count: int) -> RawChannel:
    _, frames, first = parts[0]
    per_frame = len(first.values) // frames
    scale = parse_voltage_unit(first.unit or "")
    error, positioned_parts = None, []
    for start, frames, part in parts:
        part_scale = parse_voltage_unit(part.unit or "")
        if len(part.values) != frames * per_frame or (part_scale is None) != (scale is None):
            error = "a lead changes its rate or calibration between segments. Read them one by one."
        positioned_parts.append(
            (start * per_frame, part.values, part_scale / scale if part_scale and scale else 1)
        )

    def read_slice(start: int, stop: int) -> np.ndarray:
        joined = np.full(stop - start, np.nan, np.float32)
        for offset, values, factor in positioned_parts:
            low, high = max(start, offset), min(stop, offset + len(values))
            if low < high:
                joined[low - start : high - start] = values[low - offset : high - offset] * factor
        return joined

    return RawChannel(
        first.name, LazySamples(frame_count * per_frame, read_slice), first.fs, first.unit, error
    )


def parse_age_and_sex(comments: list[str]) -> tuple[float | None, str | None]:
    text = "\n".join(comments)
    if combined_match := _AGE_THEN_SEX.match(text):
        age, sex = combined_match.groups()
    else:
        age, sex = (
            match[1] if (match := pattern.search(text)) else None for pattern in (_AGE, _SEX)
        )
    return (float(age) if age and float(age) <= MAX_AGE_YEARS else None), sex
