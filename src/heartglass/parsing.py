"""Shared by all file parsers: size limits checked before allocation, and error translation."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from heartglass.errors import HeartglassError

REEXPORT_HINT = "Copy or export it again."

MAX_CHANNELS = 512
MAX_SAMPLES = 1_200_000_000  # over all channels; a day of 12 leads at 1000 Hz is 1.04 billion
MAX_HEADER_MB = 16
MAX_TEXT_MB = 1000
MAX_DICOM_MB = 2500
MAX_MATLAB_MB = 2500
MAX_XML_MB = 200
MAX_COMPRESSED_ECG_MB = (
    10  # Philips XML and SCP-ECG, which hold seconds and are decoded in pure Python
)
# An ECG compresses by at most 20:1, unless it is flat.
_ALWAYS_ALLOWED_DECOMPRESSED_MB = 50
_MAX_COMPRESSION_RATIO = 100
# Gaps use memory but no disk space, so a small file could otherwise allocate gigabytes.
_ALWAYS_ALLOWED_GAP_SAMPLES = 50_000_000
_MAX_GAP_RATIO = 10


def check_file_size(path: Path, limit_mb: int) -> None:
    size_mb = path.stat().st_size / 1e6
    if size_mb > limit_mb:
        raise HeartglassError(
            f"the file has {size_mb:,.0f} MB, and the limit for its format is {limit_mb:,} MB. "
            "Check that it is the right file, or export a shorter segment."
        )


def check_sample_count(sample_count: float) -> None:
    if sample_count > MAX_SAMPLES:
        raise HeartglassError(
            f"the recording declares {sample_count:,.0f} samples, and the limit is "
            f"{MAX_SAMPLES:,}. Check that the file is intact, or export a shorter segment."
        )


def check_gap_size(total_count: float, recorded_count: int) -> None:
    check_sample_count(total_count)
    if total_count - recorded_count > max(
        _ALWAYS_ALLOWED_GAP_SAMPLES, _MAX_GAP_RATIO * recorded_count
    ):
        raise HeartglassError(
            f"the gaps would take {total_count - recorded_count:,.0f} samples, against "
            f"{recorded_count:,} recorded. Check the file's times, or read its parts one by one."
        )


def get_max_decompressed_size(path: Path) -> int:
    return max(
        _ALWAYS_ALLOWED_DECOMPRESSED_MB * 10**6, _MAX_COMPRESSION_RATIO * path.stat().st_size
    )


def check_decompressed_size(size: int, path: Path) -> None:
    if size > get_max_decompressed_size(path):
        raise HeartglassError(
            f"it would decompress to over {_MAX_COMPRESSION_RATIO} times its size, which no ECG "
            "does. Check that the file is intact."
        )


@contextmanager
def translate_parser_errors(format_description: str) -> Iterator[None]:
    """Replace library warnings and errors, which may quote patient data, with one safe error."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        try:
            yield
        except HeartglassError, MemoryError, PermissionError:
            raise
        except Exception as error:
            raise HeartglassError(
                f"this is not {format_description}, or it is damaged or truncated. {REEXPORT_HINT}"
            ) from error
