"""Prediction targets: a binary label, or a rule on a column such as `lvef<=40`."""

import difflib
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from heartglass.clinical.vocabulary import get_display_name
from heartglass.errors import HeartglassError
from heartglass.formats.channel_names import split_name_and_unit
from heartglass.tables.cells import parse_number
from heartglass.tables.columns import SEX_SYNONYMS, to_numeric_array

COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
}
_RULE = re.compile(r"(.+?)\s*(<=|>=|==|!=|<|>|=)\s*(.+)")
_MAX_NAMES_LISTED = 30
# The target that stands for every label of a cohort.
ALL_LABELS = "all"


@dataclass(frozen=True)
class Target:
    column: str
    comparison: str | None = None
    cutoff: float | str | None = None

    def __str__(self) -> str:
        cutoff = f"{self.cutoff:g}" if isinstance(self.cutoff, float) else self.cutoff
        return f"{self.column}{self.comparison}{cutoff}" if self.comparison else self.column

    @property
    def direction(self) -> int:
        """1 if high values of a continuous reference are cases, -1 if low ones are, else 0."""
        return {">": 1, "<": -1}.get((self.comparison or "=")[0], 0)

    def truth(self, table: pd.DataFrame) -> np.ndarray:
        """1 or 0 for each row; NaN where the reference is missing."""
        values = table[self.column]
        if self.comparison is None:
            return np.asarray(values, float)
        if isinstance(self.cutoff, str):
            values = values.str.casefold()
        is_positive = COMPARISONS[self.comparison](values, self.cutoff)
        return np.where(values.isna(), np.nan, is_positive.astype(float))


def find_cohort_column(name: str, table: pd.DataFrame) -> str:
    """Find the column that matches `name`, ignoring case, spacing and unit."""

    def normalize_name(text: str) -> str:
        return re.sub(r"[\s_-]", "", text).casefold()

    columns = list(table.columns)
    for spelling in (
        str,
        normalize_name,
        lambda c: normalize_name(split_name_and_unit(c)[0] or c),
        lambda c: normalize_name(get_display_name(c)),
    ):
        matches = [column for column in columns if spelling(column) in (name, normalize_name(name))]
        if len(matches) == 1:
            return str(matches[0])
    suggestions = difflib.get_close_matches(name, columns, n=1)
    suffix = ", ..." if len(columns) > _MAX_NAMES_LISTED else "."
    raise HeartglassError(
        f"there is no label or column {name!r}. "
        + (f"Did you mean {suggestions[0]!r}? " if suggestions else "")
        + f"Choose from {', '.join(columns[:_MAX_NAMES_LISTED])}{suffix}"
    )


def parse_target(text: str, table: pd.DataFrame) -> Target:
    """Parse `text` and validate it against the columns of `table`."""
    text = text.strip().replace("≤", "<=").replace("≥", ">=")
    rule = None if text in table else _RULE.fullmatch(text)
    if rule is None:
        return _parse_binary_label(find_cohort_column(text, table), table)
    column, comparison = find_cohort_column(rule[1], table), "==" if rule[2] == "=" else rule[2]
    if comparison in ("==", "!=") and not pd.api.types.is_numeric_dtype(table[column]):
        level = rule[3].strip("'\"").casefold()
        return Target(
            column, comparison, SEX_SYNONYMS.get(level, level) if column == "sex" else level
        )
    to_numeric_array(table[column])
    cutoff = parse_number(rule[3].removesuffix("%"))
    if cutoff is None or not np.isfinite(cutoff):
        raise HeartglassError(f"the rule {text!r} must end in a number, as in '{column}<=40'.")
    return Target(column, comparison, cutoff)


def _parse_binary_label(column: str, table: pd.DataFrame) -> Target:
    cells = table[column].dropna()
    non_binary = cells[~cells.isin([0, 1, "0", "1", "yes", "no"])]
    if len(non_binary) or not pd.api.types.is_numeric_dtype(cells):
        record, cell = next(iter((non_binary if len(non_binary) else cells).items()))
        rule = f"=={cell}" if isinstance(cell, str) else f">={cells.median():g}"
        raise HeartglassError(
            f"{column} is not a yes/no label: {record} has {cell!r:.40}. Correct the cell, or give "
            f"a rule in quotes, such as '{column}{rule:.40}'."
        )
    return Target(column)
