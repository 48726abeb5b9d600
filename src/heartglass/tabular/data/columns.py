"""Feature columns: type inference, and parsing that is the same in training and scoring."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.api.types import is_float_dtype

from heartglass.errors import HeartglassError
from heartglass.tables.cells import is_numeric_value, parse_number
from heartglass.tables.columns import (
    find_shared_unit,
    is_number,
    is_number_like,
    normalize_labels,
    parse_column,
    to_numeric_array,
)
from heartglass.tables.schema.column_names import get_known_sentinels, is_coded_category
from heartglass.tables.schema.identifiers import MAX_LEVELS
from heartglass.tables.schema.value_ranges import (
    MAX_DISCRETE_VALUES,
    find_sentinels,
    infer_valid_range,
)

OTHER_LEVEL = "(other)"
# Rarer levels are pooled into OTHER: they cannot be learnt, and could be personal names.
_MIN_LEVEL_COUNT = 5
# Exceeds any measurement. Statistics packages export a missing value as 1e308.
_MAX_MAGNITUDE = 1e15
_DATE = re.compile(r"\d{1,4}([-/.])\w{1,3}\1(\d\d|\d{4})\b")


@dataclass(frozen=True)
class FeatureColumn:
    """A feature's schema. A categorical feature has `levels`, and its values index them.

    The sentinel `codes` and values outside [`low`, `high`] are missing. Cells may include `unit`.
    """

    name: str
    levels: tuple[str, ...] = ()
    codes: tuple[float, ...] = ()
    low: float | None = None
    high: float | None = None
    unit: str = ""

    def parse(self, cells: pd.Series) -> np.ndarray:
        """Return raw values or level indices, NaN where a cell is empty."""
        if not self.levels:
            return to_numeric_array(parse_column(cells, self.unit))
        parsed = normalize_labels(cells, keep_none="none" in self.levels)
        parsed = parsed.mask(parsed.isin([f"{code:g}" for code in self.codes]))
        values = parsed.map({level: index for index, level in enumerate(self.levels)}).astype(float)
        unknown = parsed.notna() & values.isna()
        if OTHER_LEVEL in self.levels:
            return values.mask(unknown, self.levels.index(OTHER_LEVEL)).to_numpy()
        if unknown.any():
            raise HeartglassError(
                f"{self.name} on {unknown.idxmax()} is not one of {', '.join(self.levels)}. "
                "Spell it as in the training table, or leave it empty."
            )
        return values.to_numpy()

    def is_out_of_range(self, values: np.ndarray) -> np.ndarray:
        low = -_MAX_MAGNITUDE if self.low is None else self.low
        high = _MAX_MAGNITUDE if self.high is None else self.high
        return (values < low) | (values > high)

    def mask_invalid(self, values: np.ndarray) -> np.ndarray:
        if self.levels:
            return values
        return np.where(np.isin(values, self.codes) | self.is_out_of_range(values), np.nan, values)

    def format_value(self, value: float) -> str:
        if np.isnan(value) or (self.levels and value == len(self.levels)):
            return "missing"
        return self.levels[int(value)] if self.levels else f"{value:z.6g}"


def format_row_count(count: int) -> str:
    return f"{count:,} row{'s' * (int(count) != 1)}"


def infer_column(
    cells: pd.Series, column_names: Iterable[str], *, categorical: bool
) -> FeatureColumn | None:
    """Infer the column's schema. Return None for dates and free text."""
    name, unit, parsed = str(cells.name), "", parse_column(cells)
    if not categorical and not is_float_dtype(parsed) and (unit := find_shared_unit(cells)):
        parsed = parse_column(cells, unit)
    # "None" means missing in a numeric column, but is a level next to "mild" and "severe".
    keep_none = not is_float_dtype(parsed) or parsed.nunique() == 1 == parsed.max()
    counts = normalize_labels(cells, keep_none=keep_none).value_counts()
    if any(map(_DATE.match, counts.index)):
        return None
    if not is_float_dtype(parsed) and not categorical:
        looks_numeric = is_number_like if len(counts) > MAX_DISCRETE_VALUES else is_number
        if counts[[looks_numeric(label) for label in counts.index]].sum() > 0.8 * counts.sum():
            to_numeric_array(parsed)  # Raises an error that names the first non-numeric cell.
    if categorical or not is_float_dtype(parsed) or "none" in counts:
        return _infer_categorical(name, counts, keep_rare=is_float_dtype(parsed))
    values = parsed.to_numpy(float)
    # Skip binary columns, where 0 is a valid value.
    expected_codes = [
        code
        for code in get_known_sentinels(name, column_names)
        if 2 < len(counts) <= MAX_DISCRETE_VALUES
    ]
    codes = (*find_sentinels(values), *(code for code in expected_codes if code in values))
    valid_values = values[~np.isnan(values) & ~np.isin(values, codes)]
    if is_coded_category(name) and not unit and 2 < len(set(valid_values)) <= MAX_DISCRETE_VALUES:
        counts = counts.drop([f"{code:g}" for code in codes], errors="ignore")
        return FeatureColumn(name, _sort_levels(counts.index), codes)
    low, high = (
        x if np.isfinite(x) else None for x in infer_valid_range(name, valid_values, column_names)
    )
    return FeatureColumn(name, codes=codes, low=low, high=high, unit=unit)


def _infer_categorical(name: str, counts: pd.Series, *, keep_rare: bool) -> FeatureColumn | None:
    frequent = counts if keep_rare else counts[counts >= _MIN_LEVEL_COUNT]
    if len(frequent) > MAX_LEVELS or frequent.sum() < 0.8 * counts.sum():
        return None
    return FeatureColumn(
        name, _sort_levels(frequent.index) + (OTHER_LEVEL,) * (len(frequent) < len(counts))
    )


def _sort_levels(levels: Sequence[str]) -> tuple[str, ...]:
    return tuple(
        sorted(levels, key=lambda level: (is_numeric_value(level) and parse_number(level), level))
    )
