"""EDF(+) and BDF(+) files. edfio decodes them; sizes and record onsets are validated here."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from heartglass.errors import HeartglassError
from heartglass.formats.channel_names import (
    can_be_ecg,
    has_eeg_channel,
    is_ambiguous_with_eeg,
    parse_lead_name,
)
from heartglass.formats.detection import make_locator
from heartglass.formats.recording import (
    PatientIdentifiers,
    RawChannel,
    RawRecording,
    compute_age,
    make_identifiers,
    make_lazy_signals,
)
from heartglass.parsing import MAX_CHANNELS, REEXPORT_HINT, check_gap_size, translate_parser_errors

_FORMAT_DESCRIPTION = "EDF or BDF"
_RECORD_COUNT_FIELD = slice(236, 244)
_DECODE_CHUNK_BYTES = 1 << 24
_ONSET = re.compile(rb"\+\d{1,12}(?:\.\d{0,20})?(?=[\x14\x15])")
# EDF+ gives a code, the sex and the birth date. In plain EDF's free text, M may be an initial.
_PATIENT = re.compile(rb"\S+ ([MF]) (?:X|\d\d-\w{3}-\d{4}) ")

locate = make_locator(rb"0 {7}.{160}\d\d\D\d\d\D|\xffBIOSEMI", ".edf", ".bdf")


class EdfLayout(NamedTuple):
    header: bytes
    record_count: int
    record_bytes: int
    onset_offset: int | None  # byte offset of the onset in each record; None unless EDF+D


def read(path: Path, *, streamed: bool = False) -> RawRecording:
    with translate_parser_errors(_FORMAT_DESCRIPTION):
        layout = _read_layout(path)
        first = _decode_records(path, layout, 0, 1)
        units = [_get_unit(signal) for signal in first.signals]
        names = _select_ecg_channels([signal.label for signal in first.signals], units)
        if not (signal_indices := list(names)):
            return RawRecording([])
        samples_per_record = [first.signals[k].samples_per_data_record for k in signal_indices]
        record_duration_s = first.data_record_duration
        if not 0 < record_duration_s < np.inf:
            raise HeartglassError(
                f"the header gives records of {record_duration_s:g} s. {REEXPORT_HINT}"
            )
        onsets = _read_record_onsets(path, layout, record_duration_s)
        span = int(np.ceil(onsets[-1] - 1e-6)) + 1
        if not streamed:
            check_gap_size(
                span * sum(samples_per_record), layout.record_count * sum(samples_per_record)
            )
        rows = make_lazy_signals(
            span,
            samples_per_record,
            _make_record_decoder(path, layout, onsets, signal_indices, samples_per_record),
        )
        channels = [
            RawChannel(names[k], values, round(count / record_duration_s, 9), units[k])
            for k, count, values in zip(signal_indices, samples_per_record, rows, strict=True)
        ]
        patient = _PATIENT.match(layout.header[8:88])
        return RawRecording(
            channels,
            _read_age(first),
            patient[1].decode() if patient else None,
            recorded_at=_read_start_time(first),
            identifiers=_parse_identifiers(layout.header[8:88].decode("latin-1")),
        )


def _read_layout(path: Path) -> EdfLayout:
    """Validate the file size, because edfio only warns about a mismatch and continues."""
    with path.open("rb") as file:
        header = file.read(256)
        signal_count = int(header[252:256])
        if not 0 < signal_count <= MAX_CHANNELS:
            raise HeartglassError(
                f"the header declares {signal_count} signals, and the limit is {MAX_CHANNELS}. "
                f"{REEXPORT_HINT}"
            )
        header += file.read(256 * signal_count)
    width = 3 if header[0] == 0xFF else 2
    sizes = [
        width * int(header[256 + 216 * signal_count + 8 * k :][:8]) for k in range(signal_count)
    ]
    if int(header[184:192]) != len(header) or min(sizes) < 0:
        raise HeartglassError(f"the header contradicts its own size. {REEXPORT_HINT}")
    actual_count, remainder = divmod(path.stat().st_size - len(header), sum(sizes))
    declared_count = int(header[_RECORD_COUNT_FIELD])
    # A recorder writes -1 until it closes the file. Bytes after the last record are ignored.
    if not actual_count or declared_count not in (-1, actual_count):
        raise HeartglassError(
            f"the header declares {declared_count:,} data records, but the file holds "
            f"{actual_count:,}{' and a part' if remainder else ''}, so it is truncated or damaged. "
            f"{REEXPORT_HINT}"
        )
    onset_offset = None
    if header[193:197] == b"DF+D":
        labels = [header[257 + 16 * k :][:14] for k in range(signal_count)]
        onset_offset = sum(sizes[: labels.index(b"DF Annotations")])
    return EdfLayout(
        _clear_invalid_ranges(header, signal_count), actual_count, sum(sizes), onset_offset
    )


def _clear_invalid_ranges(header: bytes, signal_count: int) -> bytes:
    """Mark a signal with an unparsable range as uncalibrated, so that the others can be read."""
    patched = bytearray(header)
    for index in range(signal_count):
        offsets = [256 + (104 + 8 * k) * signal_count + 8 * index for k in range(4)]
        fields = [header[offset : offset + 8].replace(b",", b".") for offset in offsets]
        try:
            for field, parse in zip(fields, (float, float, int, int), strict=True):
                parse(field)
        except ValueError:
            fields = [b"0       "] * 4
        for offset, field in zip(offsets, fields, strict=True):
            patched[offset : offset + 8] = field
    return bytes(patched)


def _decode_records(path: Path, layout: EdfLayout, first: int, last: int) -> Any:
    """Decode a range of records as an in-memory file, since edfio cannot read part of a BDF."""
    import edfio

    header = bytearray(layout.header)
    header[_RECORD_COUNT_FIELD] = b"%-8d" % (last - first)
    with path.open("rb") as file:
        file.seek(len(header) + first * layout.record_bytes)
        data = bytes(header) + file.read((last - first) * layout.record_bytes)
    reader = edfio.read_bdf if header[0] == 0xFF else edfio.read_edf
    return reader(data, header_encoding="latin-1")


def _read_record_onsets(path: Path, layout: EdfLayout, record_duration_s: float) -> np.ndarray:
    """The onset of each record relative to the first, in units of the record duration."""
    if layout.onset_offset is None:
        return np.arange(layout.record_count, dtype=float)
    times = np.empty(layout.record_count)
    with path.open("rb") as file:
        for record in range(layout.record_count):
            file.seek(len(layout.header) + record * layout.record_bytes + layout.onset_offset)
            times[record] = float(match[0]) if (match := _ONSET.match(file.read(40))) else np.nan
    onsets = (times - times[0]) / record_duration_s
    if np.isnan(onsets).any() or (np.diff(onsets) < 0.99).any():
        raise HeartglassError(
            "the recording is interrupted, and its records' times are missing or overlap. "
            f"{REEXPORT_HINT}"
        )
    return onsets


def _make_record_decoder(
    path: Path,
    layout: EdfLayout,
    onsets: np.ndarray,
    signal_indices: list[int],
    samples_per_record: list[int],
) -> Callable[[int, int], list[np.ndarray]]:
    step = max(_DECODE_CHUNK_BYTES // layout.record_bytes, 1)

    def decode_range(start: int, stop: int) -> list[np.ndarray]:
        # Pad by one record at each end, for records that overlap the range boundary.
        rows = [
            np.full((stop - start + 2) * count, np.nan, np.float32) for count in samples_per_record
        ]
        first, last = np.searchsorted(onsets, [start - 1, stop]).tolist()
        for low in range(first, last, step):
            high = min(low + step, last)
            with translate_parser_errors(_FORMAT_DESCRIPTION):
                signals = _decode_records(path, layout, low, high).signals
                for row, k, count in zip(rows, signal_indices, samples_per_record, strict=True):
                    starts = np.rint((onsets[low:high] - start + 1) * count).astype(int)
                    row[(starts[:, None] + np.arange(count)).ravel()] = signals[k].data
        return [row[count:-count] for row, count in zip(rows, samples_per_record, strict=True)]

    return decode_range


def _select_ecg_channels(labels: list[str], units: list[str | None]) -> dict[int, str]:
    """Candidate ECG channel names by index. In an EEG file, only explicit ECG labels count."""
    has_eeg, names = has_eeg_channel(labels), {}
    # Beside a channel called "ECG", even a single C3 or C4 is a scalp electrode.
    stated = {label.upper() for label in labels}
    has_eeg |= bool(stated & {"ECG", "EKG"} and stated & {"C3", "C4"} and "C1" not in stated)
    for index, (label, unit) in enumerate(zip(labels, units, strict=True)):
        if re.search("e[ck]g", label, re.I):
            # EEG machines write "EEG EKG1-REF", and sleep recorders add an "ECG Impedance".
            if can_be_ecg(label.removeprefix("EEG"), unit):
                names[index] = parse_lead_name(label) or "ECG"
        elif has_eeg and (is_ambiguous_with_eeg(label) or not parse_lead_name(label)):
            continue
        elif can_be_ecg(label, unit):
            names[index] = label
    return names


def _get_unit(signal: Any) -> str | None:
    is_uncalibrated = (
        signal.digital_min == signal.digital_max or signal.physical_min == signal.physical_max
    )
    return None if is_uncalibrated else signal.physical_dimension.strip() or None


def _read_start_time(edf: Any) -> datetime | None:
    with suppress(ValueError):
        return datetime.combine(edf.startdate, edf.starttime)
    return None


def _parse_identifiers(patient_field: str) -> PatientIdentifiers:
    """From the EDF+ layout "code sex birth-date name", in which X means unknown."""
    if not (match := re.match(r"(\S+) [MFX] (?:X|\d\d-\w{3}-\d{4}) (\S+)", patient_field)):
        return PatientIdentifiers()
    code, name = (None if value == "X" else value for value in match.groups())
    return make_identifiers(code, name and name.replace("_", " "))


def _read_age(edf: Any) -> float | None:
    with suppress(ValueError):
        return compute_age(edf.patient.birthdate, edf.recording.startdate)
    return None
