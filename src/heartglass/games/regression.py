"""Weighted least squares on masks, with standard errors from mask sampling."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from heartglass.games.game import MAX_CHUNK_ELEMENTS


class RegressionFit(NamedTuple):
    """`coefficients` and `errors` are (columns, labels); `residuals` has the targets' shape."""

    coefficients: np.ndarray
    errors: np.ndarray
    residuals: np.ndarray


def fit_weighted_regression(
    build_design: Callable[[slice], np.ndarray],
    targets: np.ndarray,
    weights: np.ndarray,
    population_correction: np.ndarray,
    *,
    sum_to_zero: bool = False,
) -> RegressionFit:
    """Fit `targets` (sides, draws, labels) with `weights` (sides, draws).

    `build_design(chunk)` returns (sides, draws, columns) for a slice of the draws, so the full
    design matrix is never in memory. The rows of one draw form a cluster in the sandwich variance.
    `sum_to_zero` constrains the coefficients, for a design whose rows sum to zero.
    """
    side_count, draw_count, label_count = targets.shape
    column_count = build_design(slice(0, 1)).shape[2]
    chunk_size = max(MAX_CHUNK_ELEMENTS // (side_count * column_count), 1)
    chunks = [slice(start, start + chunk_size) for start in range(0, draw_count, chunk_size)]
    sqrt_weights = np.sqrt(weights / weights.mean())[..., None]

    gram, moments = np.zeros((column_count, column_count)), np.zeros((column_count, label_count))
    for chunk in chunks:
        rows = (build_design(chunk) * sqrt_weights[:, chunk]).reshape(-1, column_count)
        gram += rows.T @ rows
        moments += rows.T @ (targets[:, chunk] * sqrt_weights[:, chunk]).reshape(-1, label_count)
    if sum_to_zero:
        gram += gram.trace() / column_count**2
    # A negligible ridge term keeps a rank-deficient Gram matrix invertible.
    gram[np.diag_indices(column_count)] *= 1 + 1e-11
    inverse = np.linalg.inv(gram)
    coefficients = inverse @ moments

    variances, residuals = np.zeros_like(coefficients), np.empty_like(targets)
    for chunk in chunks:
        rows = build_design(chunk)
        residuals[:, chunk] = targets[:, chunk] - rows @ coefficients
        influence = (rows * sqrt_weights[:, chunk] ** 2) @ inverse
        # HC2 correction: leverage shrinks each residual's variance by a factor of 1 - h.
        variance_factor = np.maximum(1 - (influence * rows).sum(axis=2, keepdims=True), 1e-6)
        scaled_residuals = residuals[:, chunk] * np.sqrt(
            population_correction[chunk, None] / variance_factor
        )
        for side, other_side in np.ndindex(side_count, side_count):
            variances += (influence[side] * influence[other_side]).T @ (
                scaled_residuals[side] * scaled_residuals[other_side]
            )
    return RegressionFit(coefficients, np.sqrt(np.maximum(variances, 0)), residuals)
