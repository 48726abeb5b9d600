"""Refuse a Holter-length recording before it is read or measured."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from heartglass.errors import HeartglassError
from heartglass.files import PathLike
from heartglass.formats.registry import detect_format, open_stream, prefix_errors_with_path
from heartglass.models.model import Model

# Up to this, a recording that is too long for its model still gets measurements and red flags.
MAX_STRIP_SECONDS = 3600
_SMALL_FILE_BYTES = 1 << 19


def check_duration(seconds: float, model: Model | None) -> None:
    limit = max(MAX_STRIP_SECONDS, model.card.max_duration_s if model else 0)
    if seconds > limit:
        raise HeartglassError(
            f"it lasts {seconds:g} s, and the limit is {limit:g} s. "
            "Use scan for it, or select a strip, as in FILE#t=60,70."
        )


def _is_small(file: Path) -> bool:
    with suppress(OSError):
        return file.stat().st_size < _SMALL_FILE_BYTES
    return False


def check_file_duration(path: PathLike, model: Model | None, **read_options: Any) -> None:
    """Apply `check_duration` to the header, in the formats that can be opened without decoding."""
    seconds = 0.0
    with suppress(HeartglassError, OSError):  # `read` reports these.
        file_format, file, member = detect_format(path)
        # A small WFDB record is read faster than it is opened, and is checked after reading.
        is_small = file_format.name == "WFDB" and any(
            _is_small(file.with_suffix(suffix)) for suffix in (".dat", ".mat")
        )
        if not member and not is_small and (file_format.open or file_format.name == "ISHNE"):
            seconds = open_stream(path, **read_options).seconds
    with prefix_errors_with_path(path):
        check_duration(seconds, model)
