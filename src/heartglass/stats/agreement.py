"""Agreement of continuous estimates with a reference (Bland and Altman 1986)."""

from dataclasses import dataclass

import numpy as np

from heartglass.stats.intervals import Z_95, Interval, estimate_correlation, estimate_mean


@dataclass(frozen=True, eq=False)
class Agreement:
    """Errors are estimate minus reference. The limits of agreement are `bias` ± 1.96 SD.

    `mae_gain` is the MAE of the best constant estimate, the median, minus `mae`.
    """

    mae: Interval
    rmse: Interval
    bias: Interval
    lower_limit: Interval
    upper_limit: Interval
    pearson: Interval
    mae_gain: Interval


def compute_agreement(
    references: np.ndarray, estimates: np.ndarray, patient_ids: np.ndarray
) -> Agreement:
    errors = estimates.astype(float) - references
    deviations, sd = errors - errors.mean(), errors.std(ddof=1)
    # The SD plus each ECG's influence on it, which gives the limits a cluster-robust interval.
    sd_terms = sd + (deviations**2 - errors.var()) / (2 * sd or 1)
    mse = estimate_mean(errors**2, patient_ids)
    constant_errors = np.abs(references - np.median(references))
    return Agreement(
        mae=estimate_mean(np.abs(errors), patient_ids),
        rmse=Interval(*(max(x, 0) ** 0.5 for x in (mse.value, mse.low, mse.high))),
        bias=estimate_mean(errors, patient_ids),
        lower_limit=estimate_mean(errors - Z_95 * sd_terms, patient_ids),
        upper_limit=estimate_mean(errors + Z_95 * sd_terms, patient_ids),
        pearson=estimate_correlation(references, estimates, patient_ids),
        mae_gain=estimate_mean(constant_errors - np.abs(errors), patient_ids),
    )
