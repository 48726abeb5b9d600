"""Ages as registries and de-identification tools write them: "56 years", ">89", "6 months"."""

import math
import re

import pandas as pd

from heartglass.errors import HeartglassError
from heartglass.tables.cells import normalize_cell
from heartglass.tables.columns import is_missing

_UNITS_PER_YEAR = {"y": 1, "m": 12, "w": 365.25 / 7, "d": 365.25}
_AGE = re.compile(
    r"(?P<bound>[<>]=?|[≤≥]|over|under)? ?(?P<value>-?\d+([.,]\d+)?) ?(\+|[-\N{EN DASH}] ?\d+)? ?"
    r"(?P<unit>y(ea)?rs?|y\.?o?|y/o|months?|mos?|m|weeks?|wks?|w|days?|d)?\.?"
    r"( old| (or|and) (older|over|above))?"
)


def parse_ages(cells: pd.Series) -> pd.Series:
    """Ages in years. A bound gives the nearest whole age within it, and a range its lower end."""
    ages = {}
    for record, cell in cells.drop_duplicates().items():
        match = _AGE.fullmatch(normalize_cell(cell).casefold())
        if match is None and not is_missing(cell):
            raise HeartglassError(
                f"{cells.name} on {record} is not an age. Write it in years, or leave it empty."
            )
        ages[cell] = _convert_to_years(match) if match else math.nan
    return cells.map(ages).astype(float)


def _convert_to_years(match: re.Match[str]) -> float:
    offset = {">": 1, "over": 1, "<": -1, "under": -1}.get(match["bound"], 0)
    value = float(match["value"].replace(",", ".")) + offset
    return value / _UNITS_PER_YEAR[(match["unit"] or "y")[0]]
