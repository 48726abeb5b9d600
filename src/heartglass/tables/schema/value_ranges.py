"""Detection of missing-value sentinels and physiologically impossible values."""

from collections.abc import Iterable

import numpy as np

from heartglass.tables.schema.column_names import is_age, lookup_quantity

# A column with more distinct values than this is continuous, not ordinal or coded.
MAX_DISCRETE_VALUES = 12
_DAYS_PER_YEAR = 365.25
_SENTINELS = (-9999, -999, -99, -9, -1, 9, 99, 999, 9999, 99999)


def find_sentinels(values: np.ndarray) -> tuple[float, ...]:
    """Return the conventional sentinels, such as -9 and 999, that lie far from other values."""
    distinct = np.unique(values[~np.isnan(values)])
    candidates = [code for code in _SENTINELS if code in distinct]
    sentinels = []
    for code in candidates:
        # Exclude sentinels with magnitude >= abs(code) when computing the range.
        rest = distinct[~np.isin(distinct, [c for c in candidates if abs(c) >= abs(code)])]
        if len(rest) < (4 if code == -1 else 2):
            continue
        gap, span = max(rest[0] - code, code - rest[-1]), rest[-1] - rest[0]
        never_negative = code < -1 and rest[0] >= 0
        if never_negative or gap > span * (0.25 if code == -1 else 0.5 if code > 99 else 1):
            sentinels.append(float(code))
    return tuple(sentinels)


def infer_valid_range(
    name: str, values: np.ndarray, column_names: Iterable[str]
) -> tuple[float, float]:
    """Return the valid range, which is infinite unless name and values match a known quantity."""
    low, high, _ = lookup_quantity(name, column_names)
    nonzero = values[values != 0]
    if not len(nonzero) or (low > 0 and len(set(values)) <= MAX_DISCRETE_VALUES):
        return -np.inf, np.inf
    if is_age(name):
        high *= infer_age_units_per_year(values)
    return (
        (low, high) if np.mean((low <= nonzero) & (nonzero <= high)) >= 0.9 else (-np.inf, np.inf)
    )


def infer_age_units_per_year(ages: np.ndarray) -> float:
    """Return 365.25 if `ages` are in days, otherwise 1."""
    return _DAYS_PER_YEAR if np.nanmedian(ages) > 2000 else 1.0
