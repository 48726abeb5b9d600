"""Imputation, outlier clipping, scaling and encoding, fitted on training rows only."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from heartglass.tabular.data.dataset import TabularDataset

SCALINGS = ("standard", "min-max", "decimal")
OUTLIER_RULES = ("clip", "keep")
# Pseudo-count that shrinks each level's case rate towards the overall rate.
_PRIOR_ROWS = 10


@dataclass(frozen=True, eq=False)
class TabularPreprocessor:
    """Per-feature parameters. The field names are keys in model.npz and must not change.

    `levels` is the level count, 0 for a numeric feature. A missing number is imputed with the
    median. A missing category is an extra level with a neutral encoding, since the mode may be an
    abnormal level. `ranks` (levels ordered by case rate) and `shares` (level frequencies) are
    (features, max levels + 1).
    """

    levels: np.ndarray
    fill: np.ndarray
    low: np.ndarray
    high: np.ndarray
    offset: np.ndarray
    scale: np.ndarray
    ranks: np.ndarray
    shares: np.ndarray

    def impute(self, values: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(values), self.fill, values)

    def rescale(self, values: np.ndarray) -> np.ndarray:
        return (np.clip(self.impute(values), self.low, self.high) - self.offset) / self.scale

    def encode_ordinal(self, values: np.ndarray) -> np.ndarray:
        """Encode levels by case-rate rank, in which order a split is optimal (Breiman 1984)."""
        table, categories = self.rescale(values), np.flatnonzero(self.levels)
        table[:, categories] = self.ranks[categories, table[:, categories].astype(int)]
        return table.astype(np.float32)

    def encode_one_hot(self, values: np.ndarray) -> np.ndarray:
        table = self.rescale(values)[:, self.source_features]
        indices = np.flatnonzero(self.levels[self.source_features])
        sources = self.source_features[indices]
        level, level_values = (
            indices - np.searchsorted(self.source_features, sources),
            table[:, indices],
        )
        missing = level_values == self.levels[sources]
        table[:, indices] = np.where(missing, self.shares[sources, level], level_values == level)
        return table

    @cached_property
    def source_features(self) -> np.ndarray:
        """The source feature of each one-hot column. A two-level feature has one column."""
        return np.repeat(np.arange(len(self.levels)), np.where(self.levels > 2, self.levels, 1))


def fit_preprocessor(
    dataset: TabularDataset, *, scaling: str, outliers: str
) -> TabularPreprocessor:
    levels = np.array([len(column.levels) for column in dataset.columns])
    fill, low, high, offset = np.zeros((4, len(levels)))
    scale, (ranks, frequencies) = np.ones(len(levels)), np.zeros((2, len(levels), levels.max() + 1))
    for index, column in enumerate(dataset.values.T):
        is_present = ~np.isnan(column)
        values, count = column[is_present], levels[index]
        if not is_present.any():
            continue  # Clipped to 0, so a feature that is empty in training has no effect.
        if count:
            sizes = np.bincount(values.astype(int), minlength=count)
            cases = np.bincount(values.astype(int), dataset.is_case[is_present], count)
            excess = (cases - sizes * dataset.is_case[is_present].mean()) / (sizes + _PRIOR_ROWS)
            ranks[index, np.argsort([*excess, 0], kind="stable")] = np.arange(count + 1)
            frequencies[index, :count], fill[index], high[index] = sizes / len(values), count, count
            continue
        fill[index] = np.quantile(values, 0.5, method="lower")
        low[index], high[index] = (
            _compute_outlier_bounds(values) if outliers == "clip" else (-np.inf, np.inf)
        )
        values = np.clip(values, low[index], high[index])
        if scaling == "standard":
            # A binary column keeps unit range, like the indicator of a category.
            spread = values.std() if len(np.unique(values)) > 2 else np.ptp(values)
            offset[index], scale[index] = values.mean(), spread or 1
        elif scaling == "min-max":
            offset[index], scale[index] = values.min(), np.ptp(values) or 1
        else:
            scale[index] = 10 ** np.ceil(np.log10(np.abs(values).max() or 1))
    return TabularPreprocessor(levels, fill, low, high, offset, scale, ranks, frequencies)


def _compute_outlier_bounds(values: np.ndarray) -> tuple[float, float]:
    """Return Tukey's outer fences, widened to the 1st and 99th percentiles for long tails."""
    first, lower, upper, last = np.quantile(values, [0.01, 0.25, 0.75, 0.99])
    if lower == upper:
        return values.min(), values.max()
    return min(first, lower - 3 * (upper - lower)), max(last, upper + 3 * (upper - lower))
