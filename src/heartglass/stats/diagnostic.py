"""Diagnostic accuracy metrics with confidence intervals clustered by patient.

`y_true` and `y_pred` are boolean arrays. `patient_ids` holds integer codes starting at 0.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from heartglass.stats.intervals import (
    SMALL_SAMPLE_PATIENTS,
    Z_95,
    Interval,
    compute_inflation,
    compute_logit_interval,
    compute_p_value,
    compute_standard_error,
    compute_wald_interval,
    compute_wilson_interval,
    count_effective_patients,
    estimate_proportion,
)

# Minimum patients per confusion-matrix cell for the normal approximation.
_MIN_CELL_COUNT = 10


@dataclass(frozen=True, eq=False, kw_only=True)
class DiagnosticAccuracy:
    auroc: Interval
    binary_auroc: Interval
    auprc: Interval
    sensitivity: Interval
    specificity: Interval
    ppv: Interval
    npv: Interval
    true_positives: int
    false_positives: int
    false_negatives: int
    true_negatives: int


def compute_accuracy(
    y_true: np.ndarray, scores: np.ndarray, y_pred: np.ndarray, patient_ids: np.ndarray
) -> DiagnosticAccuracy:
    is_correct = y_true == y_pred
    return DiagnosticAccuracy(
        auroc=compute_auroc_interval(y_true, scores, patient_ids),
        binary_auroc=compute_auroc_interval(y_true, y_pred.astype(float), patient_ids),
        auprc=compute_auprc_interval(y_true, scores, patient_ids),
        sensitivity=estimate_proportion(is_correct[y_true], patient_ids[y_true]),
        specificity=estimate_proportion(is_correct[~y_true], patient_ids[~y_true]),
        ppv=estimate_proportion(is_correct[y_pred], patient_ids[y_pred]),
        npv=estimate_proportion(is_correct[~y_pred], patient_ids[~y_pred]),
        true_positives=int(np.sum(y_true & y_pred)),
        false_positives=int(np.sum(~y_true & y_pred)),
        false_negatives=int(np.sum(y_true & ~y_pred)),
        true_negatives=int(np.sum(~y_true & ~y_pred)),
    )


def _compute_placements(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the fraction of `others` below each value; ties count as 0.5."""
    ordered = np.sort(others)
    return (ordered.searchsorted(values) + ordered.searchsorted(values, "right")) / (
        2 * len(others)
    )


def compute_auroc_influence(
    y_true: np.ndarray, scores: np.ndarray, patient_ids: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return the AUROC and each sample's influence on it (DeLong et al. 1988).

    Each class's influences are inflated for its own number of patients.
    """
    case_placements = _compute_placements(scores[y_true], scores[~y_true])
    control_placements = 1 - _compute_placements(scores[~y_true], scores[y_true])
    area, influence = float(case_placements.mean()), np.empty(len(y_true))
    for class_rows, placements in ((y_true, case_placements), (~y_true, control_placements)):
        influence[class_rows] = (
            (placements - area) * compute_inflation(patient_ids[class_rows]) / class_rows.sum()
        )
    return area, influence


def count_minority_patients(y_true: np.ndarray, patient_ids: np.ndarray) -> int:
    """Return the number of distinct patients in the smaller class."""
    return min(len(set(patient_ids[y_true])), len(set(patient_ids[~y_true])))


def compute_auroc_interval(
    y_true: np.ndarray, scores: np.ndarray, patient_ids: np.ndarray
) -> Interval:
    """DeLong interval: on the logit scale, or symmetric (as published) for binary scores."""
    if y_true.all() or not y_true.any():
        return Interval()
    area, influence = compute_auroc_influence(y_true, scores, patient_ids)
    error = compute_standard_error(influence, patient_ids)
    if len(np.unique(scores)) <= 2:
        return _compute_binary_auroc_interval(
            y_true, scores > scores.min(), patient_ids, compute_wald_interval(area, error)
        )
    if 0 < area < 1 and error:
        # Hanley and McNeil's variance is about that of a proportion in twice as many patients.
        return _widen_small_sample(compute_logit_interval(area, error), y_true, patient_ids, 2)
    # Perfect separation gives zero DeLong variance, so only the Wilson interval applies.
    return compute_wilson_interval(area, 2 * _count_effective_minority(y_true, patient_ids))


def _count_effective_minority(y_true: np.ndarray, patient_ids: np.ndarray) -> float:
    return min(count_effective_patients(patient_ids[rows]) for rows in (y_true, ~y_true))


def _widen_small_sample(
    interval: Interval, y_true: np.ndarray, patient_ids: np.ndarray, count_factor: float
) -> Interval:
    """Extend `interval` to a Wilson interval, which does not rely on an estimated variance."""
    if (count := _count_effective_minority(y_true, patient_ids)) >= SMALL_SAMPLE_PATIENTS:
        return interval
    wilson = compute_wilson_interval(interval.value, count_factor * count)
    return Interval(interval.value, min(interval.low, wilson.low), max(interval.high, wilson.high))


def _compute_binary_auroc_interval(
    y_true: np.ndarray, y_pred: np.ndarray, patient_ids: np.ndarray, delong_interval: Interval
) -> Interval:
    cells = 2 * y_true + y_pred
    is_large = _count_effective_minority(y_true, patient_ids) >= SMALL_SAMPLE_PATIENTS
    if is_large and all(len(set(patient_ids[cells == k])) >= _MIN_CELL_COUNT for k in range(4)):
        return delong_interval
    # A binary AUROC is the mean of sensitivity and specificity, so combine their intervals.
    class_intervals = [
        estimate_proportion((y_pred == y_true)[class_rows], patient_ids[class_rows])
        for class_rows in (y_true, ~y_true)
    ]
    below = math.hypot(*(class_rows.value - class_rows.low for class_rows in class_intervals)) / 2
    above = math.hypot(*(class_rows.high - class_rows.value for class_rows in class_intervals)) / 2
    return Interval(
        delong_interval.value, delong_interval.value - below, delong_interval.value + above
    )


def compute_auroc_difference(
    y_true: np.ndarray, before: np.ndarray, after: np.ndarray, patient_ids: np.ndarray
) -> tuple[Interval, float]:
    """Return the paired AUROC difference, `after` minus `before`, and its p-value."""
    (auroc_before, influence_before), (auroc_after, influence_after) = (
        compute_auroc_influence(y_true, before, patient_ids),
        compute_auroc_influence(y_true, after, patient_ids),
    )
    error = compute_standard_error(influence_after - influence_before, patient_ids)
    return compute_wald_interval(auroc_after - auroc_before, error), compute_p_value(
        auroc_after - auroc_before, error
    )


def count_positives_by_threshold(
    y_true: np.ndarray, scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return TP and FP counts per distinct score (descending), and each sample's index in them."""
    threshold_index = np.unique(-scores, return_inverse=True)[1]
    return (
        np.bincount(threshold_index, y_true).cumsum(),
        np.bincount(threshold_index, ~y_true).cumsum(),
        threshold_index,
    )


def compute_auprc_interval(
    y_true: np.ndarray, scores: np.ndarray, patient_ids: np.ndarray
) -> Interval:
    """Average precision. Influences are its derivatives with respect to the sample weights."""
    if y_true.all() or not y_true.any():
        return Interval()
    true_positives, false_positives, threshold_index = count_positives_by_threshold(y_true, scores)
    new_positives, precision = (
        np.diff(true_positives, prepend=0),
        true_positives / (true_positives + false_positives),
    )
    area = float(precision[threshold_index[y_true]].mean())
    if area >= 1:
        return compute_wilson_interval(1.0, _count_effective_minority(y_true, patient_ids))

    def sum_over_lower_thresholds(counts: np.ndarray) -> np.ndarray:
        return (new_positives * counts / (true_positives + false_positives) ** 2)[::-1].cumsum()[
            ::-1
        ][threshold_index]

    case_influence = precision[threshold_index] - area + sum_over_lower_thresholds(false_positives)
    influence = np.where(y_true, case_influence, -sum_over_lower_thresholds(true_positives)) / max(
        y_true.sum() - 1, 1
    )
    for rows in (y_true, ~y_true):
        influence[rows] *= compute_inflation(patient_ids[rows])
    interval = compute_logit_interval(area, compute_standard_error(influence, patient_ids))
    return _widen_small_sample(interval, y_true, patient_ids, 1)


def find_threshold_at_sensitivity(
    y_true: np.ndarray, scores: np.ndarray, sensitivity: float
) -> float:
    """Return the highest threshold reaching `sensitivity`, lowered halfway to the next score."""
    cases = np.sort(scores[y_true])[::-1]
    cutoff_score = cases[max(math.ceil(round(sensitivity * len(cases), 9)), 1) - 1]
    lower = scores[scores < cutoff_score]
    return (float(cutoff_score) + float(lower.max())) / 2 if len(lower) else float(cutoff_score)


def compute_sample_size(
    expected_auroc: float,
    lowest_auroc: float,
    prevalence: float,
    *,
    power: float = 0.95,
    dropout: float = 0.05,
) -> tuple[int, int]:
    """Return the numbers of cases and of enrolled patients needed to show AUROC > `lowest_auroc`.

    Two-sided test at the 5% level, with the variance of Hanley and McNeil (1982).
    """
    controls_per_case = (1 - prevalence) / prevalence

    def compute_sd(area: float) -> float:
        return math.sqrt(
            (area / (2 - area) - area**2) / controls_per_case + 2 * area**2 / (1 + area) - area**2
        )

    numerator = Z_95 * compute_sd(lowest_auroc) + ndtri(power) * compute_sd(expected_auroc)
    cases = math.ceil((numerator / (expected_auroc - lowest_auroc)) ** 2)
    return cases, math.ceil(round(cases / prevalence) / (1 - dropout))
