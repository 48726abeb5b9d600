"""ISHNE Holter files (Badilini, 1998).

They are parsed here because ecgdatakit loads the whole recording as float64 (8 GB for a day of 12
leads) and accepts truncated files. The tests compare the two.
"""

import binascii
import struct
from contextlib import suppress
from datetime import date, datetime
from pathlib import Path

import numpy as np

from heartglass.ecg.leads import STANDARD
from heartglass.errors import HeartglassError
from heartglass.formats.detection import make_locator
from heartglass.formats.recording import (
    RawChannel,
    RawRecording,
    compute_age,
    make_identifiers,
    make_lazy_signals,
)
from heartglass.parsing import MAX_HEADER_MB, REEXPORT_HINT

_HEADER_BYTES = 522
_PADDING_BYTES = 1024
_MAX_LEADS = 12
_LEADS = dict(enumerate(("vx", "vy", "vz", *STANDARD, "ES", "AS", "AI"), 2))
_LEAD_FAULT = -(2**15)

locate = make_locator(rb"ISHNE1\.0")


def read(path: Path) -> RawRecording:
    header = _read_header(path)
    (count,), (fs,) = _unpack_int16(header, 156, 1), _unpack_int16(header, 272, 1)
    if not 0 < count <= _MAX_LEADS or fs <= 0:
        raise HeartglassError(f"the header gives {count} leads at {fs} Hz. {REEXPORT_HINT}")
    # Some writers leave the offset of the ECG block at 0.
    block_offset = max(int.from_bytes(header[22:26], "little"), len(header))
    sample_count = _get_sample_count(path.stat().st_size - block_offset, header, count)
    codes, nanovolts = _unpack_int16(header, 158, count), _unpack_int16(header, 206, count)

    def decode_range(start: int, stop: int) -> list[np.ndarray]:
        offset = block_offset + 2 * count * start
        adc_values = np.fromfile(path, "<i2", (stop - start) * count, offset=offset).reshape(
            -1, count
        )
        return [
            np.where(row == _LEAD_FAULT, np.float32("nan"), row)
            * (resolution_nv / 1000 if resolution_nv > 0 else 1)
            for row, resolution_nv in zip(adc_values.T, nanovolts, strict=True)
        ]

    rows = make_lazy_signals(sample_count, [1] * count, decode_range)
    channels = [
        RawChannel(_LEADS.get(code, "ECG"), values, fs, "uV" if resolution_nv > 0 else None)
        for code, resolution_nv, values in zip(codes, nanovolts, rows, strict=True)
    ]
    sex = {1: "M", 2: "F"}.get(_unpack_int16(header, 128, 1)[0])
    recorded_at = None
    with suppress(ValueError):
        day, month, year = _unpack_int16(header, 138, 3)
        hour, minute, second = _unpack_int16(header, 150, 3)
        recorded_at = datetime(year, month, day, hour, minute, second)
    patient_id, family_name, given_name = (
        header[start:stop].partition(b"\0")[0].decode("latin-1")
        for start, stop in ((108, 128), (68, 108), (28, 68))
    )
    return RawRecording(
        channels,
        compute_age(_parse_date(header, 132), _parse_date(header, 138)),
        sex,
        recorded_at=recorded_at,
        identifiers=make_identifiers(patient_id, family_name, given_name),
    )


def _unpack_int16(header: bytes, offset: int, count: int) -> tuple[int, ...]:
    return struct.unpack_from(f"<{count}h", header, offset)


def _read_header(path: Path) -> bytes:
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
        variable_block_bytes = int.from_bytes(header[10:14], "little")
        header += file.read(min(variable_block_bytes, MAX_HEADER_MB * 10**6))
    if len(header) != _HEADER_BYTES + variable_block_bytes:
        raise HeartglassError(f"the header is damaged or truncated. {REEXPORT_HINT}")
    # Writers differ in the checksum's byte order, and 0 means that there is none.
    checksum = binascii.crc_hqx(header[10:], 0xFFFF).to_bytes(2, "big")
    if header[8:10] not in (checksum, checksum[::-1], b"\0\0"):
        raise HeartglassError(f"the header's checksum is wrong, so it is damaged. {REEXPORT_HINT}")
    return header


def _get_sample_count(size: int, header: bytes, count: int) -> int:
    """Samples per lead. The header may give the count per lead, the total count, or 0."""
    declared_count = int.from_bytes(header[14:18], "little")
    actual_count = max(size, 0) // (2 * count)
    sample_count = (
        actual_count if declared_count == 0 or 2 * declared_count == size else declared_count
    )
    if sample_count and 0 <= size - 2 * count * sample_count <= _PADDING_BYTES:
        return sample_count
    raise HeartglassError(
        f"the header declares {declared_count:,} samples a lead, but the file holds "
        f"{actual_count:,}, so it is truncated or damaged. {REEXPORT_HINT}"
    )


def _parse_date(header: bytes, offset: int) -> date | None:
    try:
        return date(*_unpack_int16(header, offset, 3)[::-1])
    except ValueError:
        return None
