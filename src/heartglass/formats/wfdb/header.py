"""WFDB headers (.hea).

They are parsed here because wfdb is slow, rejects the PhysioNet Challenge variant, and allocates
any size that a header declares. Errors give line numbers, never text, which may identify a patient.
"""

import math
import re
import warnings
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from heartglass.errors import HeartglassError
from heartglass.parsing import MAX_CHANNELS, MAX_HEADER_MB, check_file_size

REDOWNLOAD_HINT = "Copy or download the record again."

_INTEGER = r"[-+]?\d{1,18}"
_REAL = r"[-+]?(?:\d{1,40}(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
# Any text may follow the length, because writers disagree on the format of the start time.
_RECORD = re.compile(
    rf"\S+?(?:/(\d{{1,18}}))?\s+(\d{{1,18}})"
    rf"(?:\s+({_REAL})(?:/\S+)?(?:\s+(\d{{1,18}})(?:\s.*)?)?)?"
)
_SIGNAL = re.compile(
    rf"(\S+)\s+(\d{{1,3}})(?:x(\d{{1,9}}))?(?::(\d{{1,9}}))?(?:\+(\d{{1,18}}))?"
    rf"(?:\s+({_REAL})(?:\(({_INTEGER})\))?(?:/(\S*))?"
    rf"(?:\s+\d+(?:\s+({_INTEGER})(?:\s+({_INTEGER})(?:\s+({_INTEGER})(?:\s+\d+)?)?)?)?)?"
    r"(?:\s+(\S.*))?)?"
)
_TIME_FORMATS = ("%d-%b-%Y %H:%M:%S", "%H:%M:%S %d/%m/%Y", "%H:%M:%S.%f %d/%m/%Y")
_SEGMENT = re.compile(r"(\S+)\s+(\d{1,18})")


class WfdbSignalSpec(NamedTuple):
    file: str
    format: int
    per_frame: int
    skew: int
    offset: int
    gain: float | None  # ADC units per physical unit; None if uncalibrated
    baseline: int
    unit: str | None
    initial_value: int
    checksum: int | None
    name: str | None


class WfdbHeader(NamedTuple):
    fs: float | None  # frames per second
    frames: int | None
    signals: list[WfdbSignalSpec]
    segments: list[tuple[str, int]]  # record name and frames
    comments: list[str]
    recorded_at: datetime | None = None


def read_header(path: Path) -> WfdbHeader:
    check_file_size(path, MAX_HEADER_MB)
    text = path.read_bytes().decode("utf-8-sig", errors="replace")
    if text.lstrip().startswith("{"):
        return _read_json_header(path)
    lines = [(n, line) for n, raw in enumerate(text.splitlines(), 1) if (line := raw.strip())]
    comments = [line.lstrip("# \t") for _, line in lines if line[0] == "#"]
    fields = [(n, line) for n, line in lines if line[0] != "#"]
    if not fields:
        raise HeartglassError(f"the header is empty. {REDOWNLOAD_HINT}")
    segments, signals, rate, frames = _parse_line(_RECORD, *fields[0])
    kind, declared_count = ("segments", int(segments)) if segments else ("signals", int(signals))
    if declared_count != len(fields) - 1:
        raise HeartglassError(
            f"the header declares {declared_count:,} {kind} but describes {len(fields) - 1}. "
            f"{REDOWNLOAD_HINT}"
        )
    _check_signal_count(int(signals))
    fs = float(rate) if rate else None
    if fs is not None and not 0 < fs < math.inf:
        raise HeartglassError(f"the header gives a sampling rate of {fs:g} Hz. Correct it.")
    length, recorded_at = int(frames or 0) or None, _parse_start_time(fields[0][1].split()[4:])
    if segments:
        parts = [_parse_line(_SEGMENT, *field) for field in fields[1:]]
        return WfdbHeader(
            fs, length, [], [(name, int(count)) for name, count in parts], comments, recorded_at
        )
    return WfdbHeader(
        fs, length, [_parse_signal_line(*field) for field in fields[1:]], [], comments, recorded_at
    )


def _parse_start_time(fields: list[str]) -> datetime | None:
    """From WFDB's "13:05:00 25/04/1989", or the Challenge's "25-Apr-1989 13:05:00"."""
    for time_format in _TIME_FORMATS if len(fields) == 2 else ():
        with suppress(ValueError):
            return datetime.strptime(" ".join(fields), time_format)
    return None


def _parse_line(pattern: re.Pattern[str], line_number: int, line: str) -> tuple[str, ...]:
    match = pattern.fullmatch(line)
    if match is None:
        raise HeartglassError(
            f"line {line_number} of the header is not valid WFDB. {REDOWNLOAD_HINT}"
        )
    return match.groups("")


def _parse_signal_line(line_number: int, line: str) -> WfdbSignalSpec:
    (
        file,
        storage_format,
        per_frame,
        skew,
        offset,
        gain,
        baseline,
        unit,
        zero,
        first,
        checksum,
        name,
    ) = _parse_line(_SIGNAL, line_number, line)
    adc_gain = float(gain or 0)
    if adc_gain and not 1e-12 < abs(adc_gain) < 1e18:
        raise HeartglassError(
            f"line {line_number} of the header has an impossible gain. Correct it."
        )
    return WfdbSignalSpec(
        file=file,
        format=int(storage_format),
        per_frame=int(per_frame or 1) or 1,
        skew=int(skew or 0),
        offset=int(offset or 0),
        gain=adc_gain or None,
        baseline=int(baseline or zero or 0),
        # WFDB defines a gain with no unit as ADC units per mV.
        unit=unit or ("mV" if adc_gain else None),
        initial_value=int(first or zero or 0),
        # Many writers put 0 in place of a checksum.
        checksum=int(checksum or 0) or None,
        name=name or None,
    )


def _read_json_header(path: Path) -> WfdbHeader:
    """Read a WFDB 2.0 JSON header with wfdb. They are too rare to need a fast parser."""
    import wfdb

    try:
        with warnings.catch_warnings(action="ignore"):
            header = wfdb.read_header(path.absolute())
    except Exception as error:  # wfdb raises many types, including plain Exception
        raise HeartglassError(f"the JSON header is not valid WFDB. {REDOWNLOAD_HINT}") from error
    _check_signal_count(header.n_signals)
    signals = [
        WfdbSignalSpec(
            file=s.file_name or "~",
            format=int(s.format or 0),
            per_frame=s.samples_per_frame or 1,
            skew=s.skew or 0,
            offset=s.byte_offset or 0,
            gain=s.adc_gain,
            baseline=s.baseline or 0,
            unit=s.units,
            initial_value=s.init_value or 0,
            checksum=s.checksum or None,
            name=s.name,
        )
        for s in getattr(header, "signals", ())
    ]
    segments = [(s.name, s.n_frames) for s in getattr(header, "segments", ())]
    return WfdbHeader(header.fs, header.n_frames or None, signals, segments, list(header.comments))


def _check_signal_count(signal_count: int) -> None:
    if signal_count > MAX_CHANNELS:
        raise HeartglassError(
            f"the record has {signal_count:,} signals, and the limit is {MAX_CHANNELS}. "
            "Export the ECG leads alone."
        )
