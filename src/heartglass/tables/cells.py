"""Parsing single string cells: numbers, missing values, clock times and column names."""

import math
import re
import unicodedata
from collections.abc import Sequence

import numpy as np

_MISSING_MARKERS = {"", "-", "--", ".", "?", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"}
_THREE_DECIMALS = re.compile(r"-?\d+\.\d{3}")
_CLOCK_TIME = re.compile(
    r"(?:\d{1,4}[-/.]\d\d?[-/.]\d{1,4}[ T])?(?:(\d{1,3}):)?(\d{1,4}):(\d\d(?:\.\d+)?)"
    r"(?:Z|[-+]\d\d:?\d\d)?"
)
_SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")


def normalize_cell(cell: str) -> str:
    """Apply NFKC normalization, collapse whitespace and strip surrounding quotes."""
    return " ".join(unicodedata.normalize("NFKC", cell).split()).strip("'\" ")


def normalize_column_name(name: object) -> str:
    """Map "Heart Rate", "heart_rate" and "HeartRate" to "heartrate"."""
    return re.sub(r"[\W_]", "", str(name)).casefold()


def parse_number(cell: str) -> float | None:
    """The value of `cell` (a clock time in seconds): NaN if it is missing, None if it is text."""
    text = normalize_cell(cell).replace(",", ".").replace("\N{MINUS SIGN}", "-")
    if text.lower() in _MISSING_MARKERS:
        return np.nan
    try:
        return float(text)
    except ValueError:
        clock = _CLOCK_TIME.fullmatch(text)
        return int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + float(clock[3]) if clock else None


def is_numeric_value(cell: str) -> bool:
    """Whether `cell` is a number or a clock time, rather than text or a missing value."""
    return (value := parse_number(cell)) is not None and not math.isnan(value)


def is_comment_row(cells: list[str]) -> bool:
    """Whether the row starts with "#", excluding spreadsheet errors such as "#DIV/0!"."""
    first = cells[0].strip() if cells else ""
    return first.startswith("#") and not _SPREADSHEET_ERROR.fullmatch(first)


def get_filled_width(cells: list[str]) -> int:
    """The number of cells, excluding trailing empty ones."""
    return next((i for i in range(len(cells), 0, -1) if normalize_cell(cells[i - 1])), 0)


def is_clock_time(cell: str) -> bool:
    return _CLOCK_TIME.fullmatch(normalize_cell(cell).replace(",", ".")) is not None


def parse_numbers(cells: Sequence[str]) -> tuple[np.ndarray, int | None]:
    """The values of `cells`, and the index of the first non-numeric cell (None if none is)."""
    try:
        return np.array(cells, np.float64), None
    except ValueError:
        values = [parse_number(cell) for cell in cells]
        return np.array(values, np.float64), values.index(None) if None in values else None


def format_typed_cell(value: object) -> str:
    """`value` as text. A float gets a fourth decimal, since "3.243" could also mean 3243."""
    text = str(value)
    return f"{text}0" if not isinstance(value, str) and _THREE_DECIMALS.fullmatch(text) else text
