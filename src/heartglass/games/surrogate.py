"""A control variate: a surrogate of the game whose Shapley values have a closed form.

With masks encoded as z = +1 or -1, pairing leaves only the odd part of a game, a sum of products
of 1, 3, 5, ... entries of z. A Gaussian process fits all these products, with a larger prior
variance for the more important parts. Only its residual is estimated by sampling.
"""

from typing import NamedTuple

import numpy as np

from heartglass.games.game import MAX_CHUNK_ELEMENTS

# The fit's time is cubic in this.
MAX_TRAINING_PAIRS = 1536
# The prior weight of higher orders, and the relative noise variance. On ECG networks the error
# changes little when either is doubled or divided by three.
_INTERACTION_SCALE, _NOISE_RATIO = 3.0, 0.03
_LINEAR_VARIANCE = 1e3
_QUADRATURE_NODES = 6


class SurrogateFit(NamedTuple):
    """The surrogate's Shapley `values` (parts, labels) and its `residuals` (pairs, labels).

    `loo_residuals` are leave-one-out residuals, which estimate the error on unsampled pairs.
    """

    values: np.ndarray
    residuals: np.ndarray
    loo_residuals: np.ndarray


def fit_surrogate(
    masks: np.ndarray, odd: np.ndarray, weights: np.ndarray, magnitudes: np.ndarray
) -> SurrogateFit:
    """Fit `odd` (pairs, labels), half the difference between a mask's and its complement's score.

    `magnitudes` (parts, labels) is an initial estimate of the absolute Shapley values.
    """
    importance = (magnitudes / np.maximum(magnitudes.mean(axis=0), np.finfo(float).tiny)).mean(
        axis=1
    ) + 0.1
    rates = _INTERACTION_SCALE * importance / importance.sum()
    train_indices = np.unique(
        np.linspace(0, len(masks) - 1, MAX_TRAINING_PAIRS).round().astype(int)
    )
    signs = 2.0 * masks[train_indices] - 1
    # The covariance of two masks sums, over the odd sets of parts, the product of strength z z'.
    strength, scale = np.tanh(rates), np.prod(np.cosh(rates))
    variance = np.sinh(rates.sum()) / scale - strength.sum()
    linear = _LINEAR_VARIANCE * variance / len(rates)

    def compute_covariance(other_signs: np.ndarray) -> np.ndarray:
        return np.sinh((other_signs * rates) @ signs.T) / scale + linear * other_signs @ signs.T

    noise_variance = (
        _NOISE_RATIO * variance * weights[train_indices].mean() / weights[train_indices]
    )
    precision = np.linalg.inv(compute_covariance(signs) + np.diag(noise_variance))
    duals = precision @ odd[train_indices]

    residuals = odd.copy()
    held_out_indices = np.setdiff1d(np.arange(len(masks)), train_indices, assume_unique=True)
    for rows in np.array_split(
        held_out_indices, len(held_out_indices) * len(train_indices) // MAX_CHUNK_ELEMENTS + 1
    ):
        residuals[rows] -= compute_covariance(2.0 * masks[rows] - 1) @ duals
    loo_residuals = residuals.copy()
    residuals[train_indices] = noise_variance[:, None] * duals
    loo_residuals[train_indices] = duals / precision.diagonal()[:, None]

    # An odd set gives each member 2 / size, which is the integral of t^(size - 1) from -1 to 1.
    integrals = np.zeros_like(signs)
    for node, weight in zip(*np.polynomial.legendre.leggauss(_QUADRATURE_NODES), strict=True):
        factors = 1 + node * strength * signs
        integrals += weight * factors.prod(axis=1, keepdims=True) / factors
    values = (signs * (strength * integrals + 2 * linear)).T @ duals
    return SurrogateFit(values, residuals, loo_residuals)
