"""The threshold and test metrics of each target of a trained model."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from heartglass.stats.agreement import Agreement, compute_agreement
from heartglass.stats.calibration import CalibrationMetrics, evaluate_calibration
from heartglass.stats.diagnostic import DiagnosticAccuracy, compute_accuracy
from heartglass.stats.intervals import Interval
from heartglass.training.thresholds import ThresholdRule

_CARD_METRICS = ("auroc", "auprc", "sensitivity", "specificity", "ppv", "npv", "mae", "bias")
_LABEL_RECORD_METRICS = ("auroc", "sensitivity", "ppv")
_MIN_STABLE_CLASS_COUNT = 20


@dataclass(frozen=True, eq=False)
class TargetEvaluation:
    """`cases` and `controls` count ECGs by split. A regression has only `test`."""

    test: DiagnosticAccuracy | Agreement
    threshold: float | None
    calibration: CalibrationMetrics | None
    cases: dict[str, int]
    controls: dict[str, int]


def evaluate_target(
    y_true: dict[str, np.ndarray],
    scores: dict[str, np.ndarray],
    test_patient_ids: np.ndarray,
    rule: ThresholdRule | None,
) -> TargetEvaluation:
    """`y_true` and `scores` are keyed by split. `rule` is None for a regression."""
    if rule is None:
        agreement = compute_agreement(y_true["test"], scores["test"], test_patient_ids)
        return TargetEvaluation(agreement, None, None, {}, {})
    is_known = {name: ~np.isnan(values) for name, values in y_true.items()}
    development, (test_truth, logits) = (
        (y_true[name][is_known[name]] == 1, scores[name][is_known[name]])
        for name in ("development", "test")
    )
    threshold, patient_ids = rule.select_threshold(*development), test_patient_ids[is_known["test"]]
    return TargetEvaluation(
        compute_accuracy(test_truth, logits, expit(logits) >= threshold, patient_ids),
        threshold,
        evaluate_calibration(test_truth, logits, patient_ids),
        {name: int(np.sum(values == 1)) for name, values in y_true.items()},
        {name: int(np.sum(values == 0)) for name, values in y_true.items()},
    )


def _select_intervals(target: TargetEvaluation, names: tuple[str, ...]) -> dict[str, Any]:
    intervals = {name: getattr(target.test, name, Interval()) for name in names}
    return {name: vars(x) for name, x in intervals.items() if not np.isnan(x.low)}


def build_card_fields(targets: dict[str, TargetEvaluation]) -> dict[str, Any]:
    thresholds = {label: x.threshold for label, x in targets.items() if x.threshold is not None}
    if len(targets) == 1:
        (target,) = targets.values()
        return {"thresholds": thresholds, "performance": _select_intervals(target, _CARD_METRICS)}
    records = {
        label: target.cases | _select_intervals(target, _LABEL_RECORD_METRICS)
        for label, target in targets.items()
    }
    return {"thresholds": thresholds, "label_records": records}


def list_warnings(targets: dict[str, TargetEvaluation]) -> Iterator[str]:
    for label, target in targets.items():
        prefix = f"{label}: " if len(targets) > 1 else ""
        if isinstance(target.test, Agreement):
            if not target.test.mae_gain.low > 0:
                yield "The model was not shown to do better than always answering the median."
            continue
        count = min(target.cases["development"], target.controls["development"])
        if count < _MIN_STABLE_CLASS_COUNT:
            yield (
                f"{prefix}The threshold and the calibration rest on only {count} development ECGs "
                "of one class, so expect them to shift on new patients."
            )
        if target.test.auroc.low <= 0.5:
            yield f"{prefix}The model was not shown to do better than chance."
