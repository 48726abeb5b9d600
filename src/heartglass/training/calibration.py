"""Platt scaling and F1 threshold selection, fitted on development data."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit


def fit_platt_scaling(
    y_true: np.ndarray, logits: np.ndarray, *, prior_sds: tuple[float, float] = (0.15, 0.7)
) -> tuple[np.ndarray, np.ndarray]:
    """Fit a slope and an offset per label, for (samples, labels) arrays. NaN is unlabelled.

    A Gaussian prior centred on (1, 0) regularizes labels with few positives.
    """

    def fit_label(y: np.ndarray, z: np.ndarray) -> np.ndarray:
        y, z = y[~np.isnan(y)], z[~np.isnan(y)]

        def compute_loss(coefficients: np.ndarray) -> float:
            fitted = coefficients[0] * z + coefficients[1]
            prior = (((coefficients - (1, 0)) / prior_sds) ** 2).sum() / 2
            return float((np.logaddexp(0, fitted) - y * fitted).sum() + prior)

        return minimize(compute_loss, [1.0, 0.0], bounds=[(0.05, None), (None, None)]).x

    slopes, offsets = np.transpose(
        list(map(fit_label, y_true.T, logits.T.astype(float), strict=True))
    )
    return slopes, offsets


def find_f1_threshold(
    y_true: np.ndarray, logits: np.ndarray, *, min_threshold: float = 0.3
) -> float:
    """Return the probability threshold >= `min_threshold` that maximizes F1.

    Predictions are smoothed by a sigmoid, so that single samples do not decide the optimum.
    """
    candidates = np.arange(min_threshold, 0.71, 0.01)
    soft_predictions = expit((logits - np.log(candidates / (1 - candidates))[:, None]) / 0.25)
    f1 = 2 * soft_predictions @ y_true / (soft_predictions.sum(axis=1) + y_true.sum())
    return round(float(candidates[f1.argmax()]), 2)
