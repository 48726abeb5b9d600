"""Diagnostic performance: overall, at other cut-offs, and against comparators."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.stats import rankdata

from heartglass.datasets.screening import find_patient_overlap
from heartglass.datasets.targets import find_cohort_column
from heartglass.errors import HeartglassError
from heartglass.results import NOT_SERIALIZED
from heartglass.stats import diagnostic
from heartglass.stats.calibration import CalibrationMetrics, evaluate_calibration
from heartglass.stats.diagnostic import (
    DiagnosticAccuracy,
    compute_accuracy,
    compute_auroc_difference,
    compute_auroc_interval,
)
from heartglass.stats.intervals import Interval, estimate_correlation, estimate_paired_difference
from heartglass.stats.roc import compute_auroc
from heartglass.tables.columns import to_numeric_array
from heartglass.validation.binary_classifier import ThresholdedModel
from heartglass.validation.performance.subgroups import SubgroupPerformance
from heartglass.validation.study import AuditStudy

# For an ejection fraction cut-off of 40, these give the conventional 35 and 50.
_DEFAULT_CUTOFF_FACTORS = (0.875, 1.25)
_POWER, _DROPOUT = 0.95, 0.05


@dataclass(frozen=True, eq=False, kw_only=True)
class CutoffAccuracy(DiagnosticAccuracy):
    rule: str
    cases: int


@dataclass(frozen=True, eq=False)
class ContinuousReference:
    """Correlation of the model's output with a continuous reference."""

    column: str
    cutoff: float
    pearson: Interval
    spearman: Interval
    cutoffs: tuple[CutoffAccuracy, ...]
    values: np.ndarray = field(repr=False, metadata=NOT_SERIALIZED)


@dataclass(frozen=True, kw_only=True)
class PairedComparison:
    """On the ECGs that both can score. Each gain is the audited model's minus the comparator's."""

    name: str
    ecgs: int
    cases: int
    model_auroc: Interval
    other_auroc: Interval
    auroc_gain: Interval
    p: float
    sensitivity_gain: Interval
    specificity_gain: Interval


@dataclass(frozen=True, kw_only=True)
class SampleSize:
    expected_auroc: float
    lowest_auroc: float
    prevalence: float
    power: float
    dropout: float
    cases_needed: int
    patients_needed: int
    patients_with_target: int
    enough: bool


@dataclass(frozen=True, eq=False, kw_only=True)
class PerformanceResult(DiagnosticAccuracy):
    """`curves` holds the false positive rate, sensitivity and PPV at each threshold."""

    prevalence: float
    auroc_without_gate: Interval | None
    calibration: CalibrationMetrics | None
    reference: ContinuousReference | None
    subgroups: tuple[SubgroupPerformance, ...]
    comparisons: tuple[PairedComparison, ...]
    sample_size: SampleSize
    curves: np.ndarray = field(repr=False, metadata=NOT_SERIALIZED)


def evaluate_performance(
    study: AuditStudy,
    *,
    subgroups: Sequence[SubgroupPerformance],
    comparisons: Sequence[PairedComparison],
    cutoffs: Sequence[float] | None,
    expected_auroc: float,
    lowest_auroc: float,
) -> PerformanceResult:
    y_true, risks, patient_ids = study.y_true, study.risks, study.patient_ids
    true_positives, false_positives, _ = diagnostic.count_positives_by_threshold(y_true, risks)
    is_classifier = study.classifier.model.is_classifier
    return PerformanceResult(
        **vars(compute_accuracy(y_true, risks, study.y_pred, patient_ids)),
        prevalence=float(y_true.mean()),
        auroc_without_gate=study.auroc_without_gate,
        calibration=evaluate_calibration(y_true, risks, patient_ids) if is_classifier else None,
        reference=_evaluate_reference(study, cutoffs) if study.target.direction else None,
        subgroups=tuple(subgroups),
        comparisons=tuple(comparisons),
        sample_size=_check_sample_size(study, expected_auroc, lowest_auroc),
        curves=np.stack(
            [
                false_positives / false_positives[-1],
                true_positives / true_positives[-1],
                true_positives / (true_positives + false_positives),
            ]
        ),
    )


def _evaluate_reference(study: AuditStudy, cutoffs: Sequence[float] | None) -> ContinuousReference:
    target, table, patient_ids = study.target, study.cohort.table, study.patient_ids
    values, outputs = (
        to_numeric_array(table[target.column]),
        study.classifier.to_outputs(study.risks),
    )
    if cutoffs is None:
        cutoffs = [
            factor * float(target.cutoff) for factor in _DEFAULT_CUTOFF_FACTORS if target.cutoff
        ]
    rows = []
    for rule in (replace(target, cutoff=float(cutoff)) for cutoff in cutoffs):
        y_true = rule.truth(table) == 1
        metrics = compute_accuracy(y_true, study.risks, study.y_pred, patient_ids)
        rows.append(CutoffAccuracy(**vars(metrics), rule=str(rule), cases=int(y_true.sum())))
    pearson = estimate_correlation(outputs, values, patient_ids)
    spearman = estimate_correlation(
        rankdata(study.classifier.sign * study.risks), rankdata(values), patient_ids
    )
    return ContinuousReference(
        target.column, float(target.cutoff or 0), pearson, spearman, tuple(rows), values
    )


def _check_sample_size(study: AuditStudy, expected: float, lowest: float) -> SampleSize:
    case_patient_count, patient_count = (
        len(set(study.patient_ids[study.y_true])),
        len(set(study.patient_ids)),
    )
    prevalence = float(study.y_true.mean())
    cases, required_patients = diagnostic.compute_sample_size(
        expected, lowest, prevalence, power=_POWER, dropout=_DROPOUT
    )
    return SampleSize(
        expected_auroc=expected,
        lowest_auroc=lowest,
        prevalence=prevalence,
        power=_POWER,
        dropout=_DROPOUT,
        cases_needed=cases,
        patients_needed=required_patients,
        patients_with_target=case_patient_count,
        enough=case_patient_count >= cases
        and patient_count >= required_patients * (1 - _DROPOUT) - 1,
    )


def compare_with_model(
    study: AuditStudy, other: ThresholdedModel, *, keep_seen: bool
) -> PairedComparison:
    """Excludes the training patients of `other`, unless `keep_seen`."""
    risks, is_training_patient = (
        np.full(len(study.cohort), np.nan),
        np.zeros(len(study.cohort), bool),
    )
    for data in () if keep_seen else other.model.card.trained_on:
        is_training_patient |= find_patient_overlap(study.cohort, **vars(data))[0]
    for index in np.flatnonzero(~is_training_patient).tolist():
        try:
            risks[index] = other.compute_risk(study.cohort.read(index))
        except HeartglassError:
            continue  # The result's `ecgs` counts only the ECGs that both models accept.
    y_pred = None if np.isnan(other.threshold) else other.predict(risks)
    return _compare_paired(study, f"{other.name} ({other.output})", risks, y_pred)


def compare_with_column(study: AuditStudy, text: str) -> PairedComparison:
    """A biomarker, or a rule on it such as "ntprobnp>=158" or "egfr<60"."""
    table = study.cohort.table
    if not set("<>=≤≥") & set(text):
        column = find_cohort_column(text, table)
        values = to_numeric_array(table[column])
        is_present = ~np.isnan(values)
        # Orient the biomarker so that AUROC >= 0.5; otherwise any model would beat it.
        if is_present.any() and compute_auroc(study.y_true[is_present], values[is_present]) < 0.5:
            return _compare_paired(study, f"low {column}", -values, None)
        return _compare_paired(study, column, values, None)
    rule = study.cohort.target(text)
    y_pred = rule.truth(table)
    risks = rule.direction * to_numeric_array(table[rule.column]) if rule.direction else y_pred
    return _compare_paired(study, str(rule), risks, y_pred == 1)


def _compare_paired(
    study: AuditStudy, name: str, risks: np.ndarray, y_pred: np.ndarray | None
) -> PairedComparison:
    is_shared = ~np.isnan(risks)
    y_true, patient_ids, model_risks, other_risks = (
        x[is_shared] for x in (study.y_true, study.patient_ids, study.risks, risks)
    )
    if y_true.all() or not y_true.any():
        raise HeartglassError(
            f"{study.cohort.name}: {name} is known for {y_true.sum()} cases and {(~y_true).sum()} "
            "controls, so it cannot be compared. Remove it from `compare`."
        )
    gains = [Interval(), Interval()]
    if y_pred is not None:
        other_correct, model_correct = (
            y_pred[is_shared] == y_true,
            study.y_pred[is_shared] == y_true,
        )
        gains = [
            estimate_paired_difference(other_correct[x], model_correct[x], patient_ids[x])
            for x in (y_true, ~y_true)
        ]
    gain, p = compute_auroc_difference(y_true, other_risks, model_risks, patient_ids)
    return PairedComparison(
        name=name,
        ecgs=len(y_true),
        cases=int(y_true.sum()),
        model_auroc=compute_auroc_interval(y_true, model_risks, patient_ids),
        other_auroc=compute_auroc_interval(y_true, other_risks, patient_ids),
        auroc_gain=gain,
        p=p,
        sensitivity_gain=gains[0],
        specificity_gain=gains[1],
    )
