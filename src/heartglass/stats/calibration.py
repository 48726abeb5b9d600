"""Calibration metrics: Brier score, calibration slope and the bins of a reliability diagram."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from heartglass.stats.intervals import (
    Interval,
    compute_inflation,
    compute_standard_error,
    compute_wald_interval,
    estimate_mean,
    estimate_proportion,
)

_BIN_EDGES = (0.01, 0.05, 0.15, 0.3, 0.5, 0.7, 0.9)
_MAX_NEWTON_STEPS = 50


@dataclass(frozen=True)
class CalibrationBin:
    ecgs: int
    predicted: float
    observed: Interval


@dataclass(frozen=True)
class CalibrationMetrics:
    """`excess` is the mean probability minus the prevalence. `slope` < 1 means overconfidence."""

    brier: Interval
    excess: Interval
    slope: Interval
    bins: tuple[CalibrationBin, ...]


def evaluate_calibration(
    y_true: np.ndarray, logits: np.ndarray, patient_ids: np.ndarray
) -> CalibrationMetrics:
    probabilities = expit(logits.astype(float))
    bin_index = np.digitize(probabilities, _BIN_EDGES)
    bins = tuple(
        CalibrationBin(
            int(rows.sum()),
            float(probabilities[rows].mean()),
            estimate_proportion(y_true[rows], patient_ids[rows]),
        )
        for rows in (bin_index == index for index in np.unique(bin_index))
    )
    brier = estimate_mean((probabilities - y_true) ** 2, patient_ids)
    return CalibrationMetrics(
        brier=Interval(brier.value, max(brier.low, 0.0), brier.high),
        excess=estimate_mean(probabilities - y_true, patient_ids),
        slope=_fit_calibration_slope(y_true, logits, patient_ids),
        bins=bins,
    )


def _fit_calibration_slope(
    y_true: np.ndarray, logits: np.ndarray, patient_ids: np.ndarray
) -> Interval:
    """Slope of a logistic regression on `logits`; undefined under complete separation."""
    cases, controls = logits[y_true], logits[~y_true]
    if cases.min() >= controls.max() or cases.max() <= controls.min():
        return Interval()
    design, coefficients = np.c_[np.ones(len(logits)), logits], np.zeros(2)
    for _ in range(_MAX_NEWTON_STEPS):
        fitted = expit(design @ coefficients)
        inverse = np.linalg.pinv(design.T * (fitted * (1 - fitted)) @ design)
        influence = design * (y_true - fitted)[:, None] @ inverse
        coefficients += (step := influence.sum(axis=0))
        if np.abs(step).max() < 1e-8:
            error = compute_standard_error(influence[:, 1], patient_ids)
            inflation = max(compute_inflation(patient_ids[rows]) for rows in (y_true, ~y_true))
            return compute_wald_interval(coefficients[1], error * inflation)
    return Interval()
