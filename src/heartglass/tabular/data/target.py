"""Binarisation of the target column by the `positive` and `negative` values."""

import re
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from heartglass.datasets.targets import COMPARISONS
from heartglass.errors import HeartglassError
from heartglass.tables.cells import is_numeric_value, parse_number
from heartglass.tables.columns import infer_column_type, normalize_labels
from heartglass.tables.schema.value_ranges import MAX_DISCRETE_VALUES, find_sentinels
from heartglass.tabular.data.columns import format_row_count

ValueSpec = str | float | Sequence[str | float] | None


class BinaryTarget(NamedTuple):
    """`is_case` is 1, 0, or NaN for an excluded row. `meaning` describes the mapping."""

    is_case: np.ndarray
    meaning: str


def to_string_list(spec: ValueSpec) -> list[str]:
    """Convert "1,2,3", [1, 2, 3] or a scalar to a list of strings."""
    if spec is None:
        return []
    if isinstance(spec, str):
        return [item.strip() for item in spec.split(",") if item.strip()]
    return [str(item) for item in np.atleast_1d(np.asarray(spec, object))]


def binarize_target(cells: pd.Series, positive: ValueSpec, negative: ValueSpec) -> BinaryTarget:
    name, values = cells.name, infer_column_type(cells)
    is_number = pd.api.types.is_float_dtype(values) and values.nunique() > 1
    # "yes" is matched as 1, but messages use the table's spelling.
    spellings = normalize_labels(cells).groupby(values).first() if is_number else pd.Series()
    describe = partial(_describe_values, spellings=spellings)
    if is_number:
        values = values.mask(values.isin(find_sentinels(values.to_numpy())))
    else:
        values = normalize_labels(cells, keep_none=True)
        _reject_typos(values)
    if not to_string_list(positive):
        raise HeartglassError(
            f"{name} holds {describe(values)}. Say which means disease, as in --positive 1, "
            '--positive yes or --positive ">0". Tables differ, so it is never guessed.'
        )
    is_case = _match_values("--positive", positive, values, describe(values))
    if negative is None:
        is_control = values.notna() & ~is_case
        is_interleaved = (
            is_number
            and values[is_control].min() < values[is_case].max() < values[is_control].max()
        )
        if is_interleaved:
            raise HeartglassError(
                f"{name} is graded: it holds {describe(values)}, on both sides of --positive. "
                f"Name every grade that is disease, as in "
                f'--positive ">={values[is_case].min():g}", '
                "or name the healthy ones with --negative to leave out the rest."
            )
    else:
        is_control = _match_values("--negative", negative, values, describe(values))
    if (is_case & is_control).any() or not is_control.any():
        raise HeartglassError(
            f"{name} holds {describe(values)}. Some must mean disease and the others health: "
            "check --positive and --negative."
        )
    meaning = f"Disease is {name} = {describe(values[is_case])}; no disease is "
    return BinaryTarget(
        np.select([is_case, is_control], [1.0, 0.0], np.nan),
        f"{meaning}{describe(values[is_control])}.",
    )


def _reject_typos(values: pd.Series) -> None:
    """Raise on a typo such as "yse", which would otherwise be labelled negative."""
    counts = values.value_counts()
    is_singleton = values.isin(counts.index[counts == 1])
    if 0 < is_singleton.sum() < 0.1 * counts.sum() and len(counts) - is_singleton.sum() == 2:
        raise HeartglassError(
            f"{values.name} on {is_singleton.idxmax()} is neither "
            f"{' nor '.join(counts.index[:2])}. Correct that cell, or empty it to exclude the row."
        )


def _match_values(option: str, spec: ValueSpec, values: pd.Series, description: str) -> pd.Series:
    is_number = pd.api.types.is_float_dtype(values)
    is_single_value = isinstance(spec, str) and not is_number and spec.casefold() in set(values)
    mask = pd.Series(False, values.index)
    for item in [str(spec)] if is_single_value else to_string_list(spec):
        cell = pd.Series([item], name=values.name, dtype=object)
        rule = re.fullmatch(r"([<>]=?)\s*(.+)", item)
        if is_number and rule and is_numeric_value(rule[2]):
            matches = COMPARISONS[rule[1]](values, parse_number(rule[2]))
        else:
            matches = values.isin(
                (
                    infer_column_type(cell) if is_number else normalize_labels(cell, keep_none=True)
                ).dropna()
            )
        if not matches.any():
            raise HeartglassError(
                f"no row has {values.name} {item}: it holds {description}. Check {option}."
            )
        mask |= matches
    return mask


def _describe_values(values: pd.Series, spellings: pd.Series) -> str:
    counts = values.value_counts().sort_index()
    is_number = pd.api.types.is_float_dtype(values)
    if is_number and len(counts) > MAX_DISCRETE_VALUES:
        return f"{values.min():g} to {values.max():g} ({counts.sum():,} rows)"
    if not 0 < len(counts) <= MAX_DISCRETE_VALUES:
        return f"{len(counts):,} different values"
    display_values = [spellings.get(value, value) for value in counts.index]
    return ", ".join(
        f"{value} ({format_row_count(n)})" for value, n in zip(display_values, counts, strict=True)
    )
