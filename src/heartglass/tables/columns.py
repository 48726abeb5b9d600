"""Converting columns of string cells to numbers, timestamps or normalized labels."""

import re

import numpy as np
import pandas as pd

from heartglass.errors import HeartglassError
from heartglass.tables.cells import is_numeric_value, normalize_cell, parse_number
from heartglass.tables.schema.column_names import is_sex

_TRUE_WORDS = ("yes", "y", "true", "t", "positive", "pos", "ja", "wahr", "oui", "vrai", "sí", "1")
_FALSE_WORDS = (
    "no",
    "n",
    "false",
    "f",
    "negative",
    "neg",
    "nein",
    "falsch",
    "non",
    "faux",
    "falso",
    "0",
)
_BOOLEAN_VALUES = dict.fromkeys(_TRUE_WORDS, 1.0) | dict.fromkeys(_FALSE_WORDS, 0.0)
SEX_SYNONYMS = {"m": "male", "man": "male", "f": "female", "w": "female", "woman": "female"}
_UNKNOWN_MARKERS = re.compile(
    r"(?i)unknown|missing|n\.a\.|<na>|nat|[\N{EN DASH}\N{EM DASH}]|#[A-Z/0]+[!?]"
)
_COMMA_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_POINT_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(\.\d{3})+(,\d+)?")
_DAY_AND_MONTH = re.compile(r"(\d\d?)([/.-])(\d\d?)\2(\d{4}|\d\d)\b(.*)")
_BOOLEAN_LABELS = {"y": "yes", "true": "yes", "n": "no", "false": "no"}
_NUMBER_WITH_UNIT = re.compile(r"([$€£]?) ?(-?\d[\d.,]*) ?([^\d\s.,)-][^\s]{0,11})?")
_NUMBER_LIKE = re.compile(r"[(<>≤≥$€£-]{0,2} ?\d[\d., ]{0,20}[)-]?\D{0,12}")
# Longer numbers are identifiers, whose last digits a float would lose.
_MAX_NUMBER_LENGTH = 15


def is_missing(cell: str) -> bool:
    return bool(_UNKNOWN_MARKERS.fullmatch(cell)) or (
        parse_number(cell) is not None and not is_numeric_value(cell)
    )


def is_number(text: str) -> bool:
    return is_numeric_value(text) and ":" not in text


def infer_column_type(cells: pd.Series) -> pd.Series:
    """Convert to floats if every cell is a number or a boolean word, else to normalized text.

    Missing cells become NaN.
    """
    texts = {cell: normalize_cell(cell) for cell in cells.unique() if not is_missing(cell)}
    if all(text.lower() in _BOOLEAN_VALUES for text in texts.values()):
        return cells.map({cell: _BOOLEAN_VALUES[t.lower()] for cell, t in texts.items()}).astype(
            float
        )
    digits = {cell: re.sub(r"(?<=\d) (?=\d{3}\b)| ?%$", "", t) for cell, t in texts.items()}
    with_point = [text for text in digits.values() if "." in text]
    if with_point and all(map(_POINT_THOUSANDS.fullmatch, with_point)):
        if any("," in text for text in digits.values()):
            digits = {cell: text.replace(".", "") for cell, text in digits.items()}
        # Ambiguous: next to 364 and 950, "3.243" may mean 3243. Keep the column as text.
        elif sum(bool(re.fullmatch(r"-?\d{3}", text)) for text in digits.values()) > 2:
            return cells.map(texts)
    with_comma = [text for text in digits.values() if "," in text]
    if with_comma and all(map(_COMMA_THOUSANDS.fullmatch, with_comma)):
        # "1,234" is 1234 or 1.234; only a decimal point in another cell disambiguates it.
        if not any("." in text for text in digits.values()):
            return cells.map(texts)
        digits = {cell: text.replace(",", "") for cell, text in digits.items()}
    values = {cell: None if ":" in text else parse_number(text) for cell, text in digits.items()}
    if None in values.values():
        return cells.map(texts)
    return cells.map(values).astype(float).replace([np.inf, -np.inf], np.nan)


def to_numeric_array(values: pd.Series) -> np.ndarray:
    """`values` as floats. Errors give the row label, never the cell text, which may identify."""
    if pd.api.types.is_numeric_dtype(values):
        return np.asarray(values, float)
    distinct = values.dropna().astype(str).drop_duplicates()
    invalid = distinct[[not is_number(cell.removesuffix("%")) for cell in distinct]]
    if len(invalid):
        raise HeartglassError(
            f"{values.name} on {invalid.index[0]} is not a plain number, though the column should "
            "hold numbers. Correct that cell, or empty it if the value is unknown."
        )
    line = distinct.str.contains("[.,]").idxmax()
    raise HeartglassError(
        f"{values.name} on {line} has a comma or point that could mark decimals or thousands. "
        "Save the numbers with no thousands separator, and with a point for decimals."
    )


def parse_timestamps(cells: pd.DataFrame) -> pd.DataFrame:
    """Parse columns as UTC timestamps. Raises if the order of day and month is ambiguous."""
    texts = {c: normalize_cell(c) for c in pd.unique(cells.to_numpy().ravel()) if not is_missing(c)}
    dates = [match for text in texts.values() if (match := _DAY_AND_MONTH.fullmatch(text))]
    day_first = any(int(match[1]) > 12 or match[2] == "." for match in dates)
    if dates and day_first == any(int(match[3]) > 12 for match in dates):
        raise HeartglassError(
            f"the dates in {' and '.join(cells.columns)} do not show whether the day or the month "
            "comes first. Write them as 2024-03-31 14:05."
        )
    if day_first:
        texts = {c: _DAY_AND_MONTH.sub(r"\3/\1/\4\5", text) for c, text in texts.items()}
    parsed = {}
    for name, column in cells.items():
        date_texts = column.map(texts).astype(object)
        parsed[name] = pd.to_datetime(
            date_texts, format="mixed", utc=True, errors="coerce"
        ).dt.as_unit("s")
        if (failed := date_texts.notna() & parsed[name].isna()).any():
            raise HeartglassError(
                f"{name} on {failed.idxmax()} is not a date and time. Write it as 2024-03-31 14:05."
            )
    return pd.DataFrame(parsed)


def is_number_like(text: str) -> bool:
    return _NUMBER_LIKE.fullmatch(text) is not None


def normalize_labels(cells: pd.Series, *, keep_none: bool = False) -> pd.Series:
    """Map each cell to a canonical label, independently of other cells; NaN if it is missing."""
    synonyms = SEX_SYNONYMS if is_sex(cells.name) else _BOOLEAN_LABELS

    def normalize_label(cell: str) -> str | None:
        text = normalize_cell(cell).casefold().rstrip(".\0")
        if is_missing(cell):
            return text if keep_none and text == "none" else None
        if is_number(cell) and len(text) <= _MAX_NUMBER_LENGTH:
            return f"{parse_number(cell):z.15g}"
        return synonyms.get(text, text)

    return cells.map({cell: normalize_label(cell) for cell in cells.unique()}).astype(object)


def find_shared_unit(cells: pd.Series) -> str:
    """The common unit of a column, such as "kg" for "80 kg", "72.5kg", "91"; else ""."""
    matches = [_NUMBER_WITH_UNIT.fullmatch(cell) for cell in cells.unique() if not is_missing(cell)]
    units = [(match[1] + (match[3] or "")).casefold() for match in matches if match]
    stated_units = [unit for unit in units if unit]
    is_consistent = (
        len(units) == len(matches)
        and len(set(stated_units)) == 1
        and 2 * len(stated_units) > len(units)
    )
    return stated_units[0] if is_consistent else ""


def parse_column(cells: pd.Series, unit: str = "") -> pd.Series:
    """Like `infer_column_type`, after removing `unit` and normalizing a sex column."""
    if is_sex(cells.name):  # In a sex column, "F" must not be parsed as false.
        cells = normalize_labels(cells).fillna("")
    if unit:
        cells = cells.str.replace(rf"(?i)^{re.escape(unit)}|{re.escape(unit)}$", "", regex=True)
    return infer_column_type(cells)
