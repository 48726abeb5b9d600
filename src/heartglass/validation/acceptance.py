"""Acceptance criteria such as "auroc>=0.85", evaluated on the 95% confidence interval."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from heartglass.errors import HeartglassError, check_choice
from heartglass.stats.agreement import Agreement
from heartglass.stats.diagnostic import DiagnosticAccuracy
from heartglass.stats.intervals import MIN_INTERVAL_PATIENTS, Interval
from heartglass.validation.robustness.corruptions import CorruptionGroup
from heartglass.validation.robustness.evaluation import RobustnessResult
from heartglass.validation.study import AuditStudy

_METRICS = ("auroc", "binary_auroc", "auprc", "sensitivity", "specificity", "ppv", "npv")
ERROR_METRICS = ("mae", "rmse")
_GROUP_PREFIXES = {
    "noise": CorruptionGroup.NOISE,
    "reversal": CorruptionGroup.REVERSALS,
    "fault": CorruptionGroup.FAULTS,
}
_LOSS_METRICS = {
    f"{prefix}_{metric}_loss": (f"{metric}_change", group)
    for prefix, group in _GROUP_PREFIXES.items()
    for metric in ("auroc", "sensitivity", "specificity")
}
_CRITERION_PATTERN = re.compile(r"\s*(\w+)\s*([<>])=?\s*(\d*\.?\d+)\s*")


class AcceptanceOutcome(StrEnum):
    MET = "met"
    NOT_MET = "not met"
    # The interval contains the limit, or the test did not run.
    INCONCLUSIVE = "not shown"


@dataclass(frozen=True)
class AcceptanceResult:
    """`worst` names the corruption that determines a robustness criterion."""

    criterion: str
    found: Interval
    outcome: AcceptanceOutcome
    worst: str | None = None

    @property
    def is_met(self) -> bool:
        return self.outcome is AcceptanceOutcome.MET


def parse_criterion(text: str) -> tuple[str, float]:
    """Return the metric name and the limit."""
    match = _CRITERION_PATTERN.fullmatch(text.lower())
    if match is None or (float(match[3]) > 1 and match[1] not in ERROR_METRICS):
        raise HeartglassError(
            f"`accept` needs a metric, a comparison and a limit from 0 to 1; got {text!r}. "
            "Write it in quotes, as 'auroc>=0.85' or 'noise_specificity_loss<=0.05'."
        )
    check_choice("the metric of `accept`", match[1], [*_METRICS, *_LOSS_METRICS, *ERROR_METRICS])
    if match[2] != (sign := ">" if match[1] in _METRICS else "<"):
        raise HeartglassError(f"{text!r} would accept the worse models. Write it with {sign}=.")
    return match[1], float(match[3])


def evaluate_criterion(
    text: str,
    performance: DiagnosticAccuracy | Agreement | None,
    robustness: RobustnessResult | None,
    minority_patient_count: int,
) -> AcceptanceResult:
    """With too few patients in a class the interval is unreliable, so no criterion is met."""
    result = _compare_with_limit(text, performance, robustness)
    if result.is_met and minority_patient_count < MIN_INTERVAL_PATIENTS:
        return replace(result, outcome=AcceptanceOutcome.INCONCLUSIVE)
    return result


def list_overlap_failures(
    study: AuditStudy, results: Sequence[AcceptanceResult]
) -> list[AcceptanceResult]:
    """A study that kept patients whom the model has seen fails, whatever its metrics."""
    criterion = "patients whom the model has not seen"
    failure = AcceptanceResult(criterion, Interval(), AcceptanceOutcome.NOT_MET)
    return [failure] if results and study.has_patient_overlap else []


def _compare_with_limit(
    text: str,
    performance: DiagnosticAccuracy | Agreement | None,
    robustness: RobustnessResult | None,
) -> AcceptanceResult:
    metric, limit = parse_criterion(text)
    interval: Interval = getattr(performance, metric, Interval())
    if metric in _METRICS:
        return AcceptanceResult(text, interval, _classify_interval(interval, limit))
    if metric in ERROR_METRICS:
        return AcceptanceResult(text, interval, _classify_interval(-interval, -limit))
    change_field, group = _LOSS_METRICS[metric]
    changes = {row.title: getattr(row, change_field) for row in getattr(robustness, group, ())}
    if not changes:
        return AcceptanceResult(text, Interval(), AcceptanceOutcome.INCONCLUSIVE)
    # Every corruption must pass: report a definite failure, or else the smallest lower bound.
    worst = min(changes, key=lambda title: (changes[title].high >= -limit, changes[title].low))
    return AcceptanceResult(
        text, -changes[worst], _classify_interval(changes[worst], -limit), worst
    )


def _classify_interval(interval: Interval, minimum: float) -> AcceptanceOutcome:
    if interval.low >= minimum:
        return AcceptanceOutcome.MET
    return AcceptanceOutcome.NOT_MET if interval.high < minimum else AcceptanceOutcome.INCONCLUSIVE
