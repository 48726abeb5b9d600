"""Tabular LIME: the effect on the risk of each feature's quartile bin or category.

The `lime` package samples each feature independently, weights the samples by similarity to the
explained row and fits a linear model. Its kernel factorises over the features, so each coefficient
is a mean difference: the risk with the feature inside the row's bin minus the risk with it outside.
This module estimates that difference directly from paired quasi-random samples. It is the limit of
the package's result as its sample count grows.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from heartglass.tabular.data.columns import FeatureColumn

# Each sample is scored once per feature, so a wide table uses fewer samples.
_SAMPLES, _WIDE_TABLE_SAMPLES, _WIDE_TABLE_FEATURES = 256, 64, 40
_QUANTILES = 1024
# The package's kernel width is this factor times sqrt(feature count).
_KERNEL_WIDTH_FACTOR = 0.75


class LimeFit(NamedTuple):
    """`r_squared` is the fraction of the local risk variance that `slopes` explain."""

    slopes: np.ndarray
    r_squared: float


def compute_quantiles(imputed: np.ndarray) -> np.ndarray:
    """Return (features, quantiles). Features are sorted independently, so no row is recoverable."""
    indices = np.linspace(0, len(imputed) - 1, min(len(imputed), _QUANTILES)).round().astype(int)
    return np.sort(imputed, axis=0)[indices].T


class TabularLime:
    def __init__(self, columns: tuple[FeatureColumn, ...], quantiles: np.ndarray) -> None:
        self._columns, self._quantiles = columns, quantiles
        self._quartiles = np.percentile(quantiles, [25, 50, 75], axis=1).T
        # Give each value of a binary feature its own bin, however rare it is.
        self._is_binary = (np.diff(quantiles, axis=1) > 0).sum(axis=1) < 2
        self._quartiles[self._is_binary] = quantiles[self._is_binary, :1]
        self._is_category = np.array([bool(column.levels) for column in columns])

    def _get_bin_bounds(self, row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (low, high] bin that contains each value of `row`."""
        is_below = self._quartiles < row[:, None]
        low = np.where(is_below, self._quartiles, -np.inf).max(axis=1)
        high = np.where(is_below, np.inf, self._quartiles).min(axis=1)
        return np.where(self._is_category, row - 0.5, low), np.where(self._is_category, row, high)

    def format_conditions(self, row: np.ndarray) -> list[str]:
        texts = []
        for index, (low, high) in enumerate(zip(*self._get_bin_bounds(row), strict=True)):
            column = self._columns[index]
            if column.levels or (self._is_binary[index] and row[index] in self._quantiles[index]):
                texts.append(f"{column.name} = {column.format_value(row[index])}")
            elif np.isinf(high):
                texts.append(f"{column.name} > {low:g}")
            else:
                texts.append(f"{low:g} < " * bool(np.isfinite(low)) + f"{column.name} ≤ {high:g}")
        return texts

    def explain(
        self,
        predict_risk: Callable[[np.ndarray], np.ndarray],
        row: np.ndarray,
        *,
        sample_count: int | None = None,
        seed: int = 0,
    ) -> LimeFit:
        """Fit the surrogate at `row`, which has no NaN. `sample_count` is a power of two."""
        quantiles, (feature_count, quantile_count) = self._quantiles, self._quantiles.shape
        sample_count = sample_count or (
            _SAMPLES if feature_count <= _WIDE_TABLE_FEATURES else _WIDE_TABLE_SAMPLES
        )
        start, stop = (
            (quantiles <= bound[:, None]).sum(axis=1) for bound in self._get_bin_bounds(row)
        )
        count, features = stop - start, np.arange(feature_count)
        inside_probability = count / (
            count
            + (quantile_count - count) * np.exp(-0.5 / (_KERNEL_WIDTH_FACTOR**2 * feature_count))
        )
        bin_uniforms, value_uniforms = _sample_sobol(feature_count, sample_count, seed)
        inner = np.minimum(start + (value_uniforms * count).astype(int), quantile_count - 1)
        outer = (value_uniforms * (quantile_count - count)).astype(int)
        outer = np.minimum(outer + count * (outer >= start), quantile_count - 1)
        inside = np.where(count > 0, quantiles[features, inner], row)
        outside = np.where(count < quantile_count, quantiles[features, outer], inside)
        is_inside = bin_uniforms < inside_probability
        samples = np.tile(np.where(is_inside, inside, outside), (feature_count + 1, 1, 1))
        samples[features, :, features] = np.where(is_inside, outside, inside).T
        risks = predict_risk(samples.reshape(-1, feature_count)).reshape(
            feature_count + 1, sample_count
        )
        slopes = ((risks[-1] - risks[:-1]) * np.where(is_inside.T, 1, -1)).mean(axis=1)
        variance = risks[-1].var()
        residual_variance = (risks[-1] - is_inside @ slopes).var()
        return LimeFit(
            slopes, float(1 - residual_variance / variance) if variance > 1e-18 else np.nan
        )


@lru_cache(maxsize=16)
def _sample_sobol(feature_count: int, sample_count: int, seed: int) -> list[np.ndarray]:
    from scipy.stats.qmc import Sobol

    return np.hsplit(Sobol(2 * feature_count, bits=16, seed=seed).random(sample_count), 2)
