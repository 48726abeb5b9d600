"""95% confidence intervals, robust to clustering by patient.

Per-sample influences are summed within each patient before squaring, so the variance is valid for
any correlation between one patient's ECGs (Obuchowski 1997). That variance is biased low and noisy
when there are few patients, so errors are inflated to a t interval on the number of patients.
"""

import math
from dataclasses import dataclass

import numpy as np

Z_95 = 1.959964
# Coverage is established from this many patients in a class.
MIN_INTERVAL_PATIENTS = 5
# Below this many patients, a sample may look much less variable than its population is.
SMALL_SAMPLE_PATIENTS = 30
_DESIGN_EFFECT_PRIOR_PATIENTS = 10
_MIN_WILSON_EVENTS = 5


@dataclass(frozen=True)
class Interval:
    """A point estimate and its 95% confidence interval. Undefined fields are NaN."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan

    def __format__(self, spec: str) -> str:
        if math.isnan(self.value):
            return "n/a"
        value, low, high = (format(x, spec or ".3f") for x in (self.value, self.low, self.high))
        return value if math.isnan(self.low) else f"{value} ({low} to {high})"

    def scale(self, factor: float) -> Interval:
        """Multiply by a positive `factor`."""
        return Interval(factor * self.value, factor * self.low, factor * self.high)

    def __neg__(self) -> Interval:
        return Interval(-self.value, -self.high, -self.low)


def compute_standard_error(influence: np.ndarray, patient_ids: np.ndarray) -> float:
    """Cluster-robust standard error. `patient_ids` holds integer codes starting at 0."""
    return float(np.sqrt(np.sum(np.bincount(patient_ids, influence) ** 2)))


def count_effective_patients(patient_ids: np.ndarray) -> float:
    """Kish's effective count: the number of patients if each has equally many ECGs, else fewer."""
    return len(patient_ids) ** 2 / float(np.sum(np.bincount(patient_ids) ** 2))


def compute_inflation(patient_ids: np.ndarray) -> float:
    """The factor that makes `Z_95` cluster-robust errors a t interval with Bessel's correction."""
    count = max(count_effective_patients(patient_ids), 2)
    from scipy.special import stdtrit  # Slow to import, and `predict` needs only `Interval`.

    return float(stdtrit(count - 1, 0.975) / Z_95 * math.sqrt(count / (count - 1)))


def compute_mean_errors(values: np.ndarray, patient_ids: np.ndarray) -> np.ndarray:
    """Cluster-robust standard error of the mean of each column of `values`; NaN for one patient."""
    count = count_effective_patients(patient_ids)
    influences = (values - values.mean(axis=0)) / len(values)
    errors = np.array([compute_standard_error(column, patient_ids) for column in influences.T])
    return errors * (math.sqrt(count / (count - 1)) if count > 1 else math.nan)


def compute_wald_interval(value: float, error: float) -> Interval:
    return Interval(float(value), float(value - Z_95 * error), float(value + Z_95 * error))


def compute_logit_interval(value: float, error: float) -> Interval:
    """Wald interval on the logit scale, for 0 < `value` < 1."""
    from scipy.special import expit, logit

    low, high = expit(logit(value) + np.array([-Z_95, Z_95]) * error / (value * (1 - value)))
    return Interval(float(value), float(low), float(high))


def compute_p_value(difference: float, error: float) -> float:
    """Two-sided z-test."""
    return math.erfc(abs(difference) / error / math.sqrt(2)) if error else float(difference == 0)


def compute_wilson_interval(fraction: float, count: float) -> Interval:
    shrinkage = Z_95**2 / count
    centre = (fraction + shrinkage / 2) / (1 + shrinkage)
    half_width = math.sqrt(shrinkage * fraction * (1 - fraction) + shrinkage**2 / 4) / (
        1 + shrinkage
    )
    return Interval(
        fraction,
        max(min(centre - half_width, fraction), 0.0),
        min(max(centre + half_width, fraction), 1.0),
    )


def estimate_proportion(successes: np.ndarray, patient_ids: np.ndarray) -> Interval:
    """Wilson interval (Clopper-Pearson with few patients or events) on the effective count."""
    if not len(successes):
        return Interval()
    fraction = float(np.mean(successes))
    variance = compute_standard_error((successes - fraction) / len(successes), patient_ids) ** 2
    # With zero variance the design effect is undefined, so use the number of patients.
    patient_count = count_effective_patients(patient_ids)
    count = fraction * (1 - fraction) / variance if variance > 1e-15 else patient_count
    # Few patients estimate the design effect poorly, so shrink it toward its maximum.
    weight = min(_DESIGN_EFFECT_PRIOR_PATIENTS / patient_count, 1)
    count = 1 / ((1 - weight) / min(count, len(successes)) + weight / patient_count)
    positives, negatives = fraction * count, (1 - fraction) * count
    if patient_count >= SMALL_SAMPLE_PATIENTS and min(positives, negatives) >= _MIN_WILSON_EVENTS:
        return compute_wilson_interval(fraction, count)
    from scipy.special import betaincinv

    return Interval(
        fraction,
        float(betaincinv(positives, negatives + 1, 0.025)) if positives else 0.0,
        float(betaincinv(positives + 1, negatives, 0.975)) if negatives else 1.0,
    )


def estimate_paired_difference(
    before: np.ndarray, after: np.ndarray, patient_ids: np.ndarray
) -> Interval:
    """Paired difference of proportions, `after` minus `before`.

    Adds half a patient to each cell (Agresti and Min 2005), so the width is never zero.
    """
    if not len(before):
        return Interval()
    change, count = after.astype(float) - before, len(before)
    error = compute_standard_error(change - change.mean(), patient_ids)
    error *= compute_inflation(patient_ids)
    ecgs_per_patient = count / count_effective_patients(patient_ids)
    value, bounds = (
        change.mean(),
        compute_wald_interval(change.sum(), math.hypot(error, ecgs_per_patient)),
    )
    low, high = np.clip(np.array([bounds.low, bounds.high]) / (count + 2 * ecgs_per_patient), -1, 1)
    return Interval(float(value), float(min(low, value)), float(max(high, value)))


def estimate_mean(values: np.ndarray, patient_ids: np.ndarray) -> Interval:
    centre = float(values.mean())
    error = compute_standard_error((values - centre) / len(values), patient_ids)
    return compute_wald_interval(centre, error * compute_inflation(patient_ids))


def estimate_correlation(x: np.ndarray, y: np.ndarray, patient_ids: np.ndarray) -> Interval:
    """Pearson's r, with a Fisher-z interval that does not assume normality."""
    if len(x) < 4 or not (np.ptp(x) and np.ptp(y)):
        return Interval()
    x, y = ((v - v.mean()) / v.std() for v in (x.astype(float), y.astype(float)))
    r = float(np.clip(np.mean(x * y), -1 + 1e-12, 1 - 1e-12))
    error = compute_standard_error((x * y - r * (x**2 + y**2) / 2) / (len(x) - 3), patient_ids)
    error *= compute_inflation(patient_ids)
    low, high = np.tanh(np.arctanh(r) + np.array([-Z_95, Z_95]) * error / (1 - r**2))
    return Interval(r, float(low), float(high))


def apply_holm_correction(p_values: np.ndarray) -> np.ndarray:
    """Holm's step-down adjustment, which controls the family-wise error rate."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)
