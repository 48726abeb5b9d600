"""An audit of several labels from one pass: performance, calibration and robustness of each."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from heartglass.datasets.cohort import Cohort
from heartglass.datasets.recorded_noise import NoiseRecording
from heartglass.datasets.targets import ALL_LABELS, Target
from heartglass.errors import HeartglassError
from heartglass.execution.progress import Progress
from heartglass.files import PathLike
from heartglass.models.description import describe_model
from heartglass.models.model import Model
from heartglass.results import NOT_SERIALIZED, Provenance, Result
from heartglass.stats.calibration import CalibrationMetrics, evaluate_calibration
from heartglass.stats.diagnostic import (
    DiagnosticAccuracy,
    compute_accuracy,
    count_minority_patients,
)
from heartglass.stats.roc import compute_auroc
from heartglass.validation.acceptance import (
    AcceptanceResult,
    evaluate_criterion,
    list_overlap_failures,
)
from heartglass.validation.binary_classifier import ThresholdedModel, build_classifier
from heartglass.validation.config import AuditConfig, AuditSection
from heartglass.validation.dossier import build_table, save_dossier
from heartglass.validation.robustness.evaluation import score_corruptions
from heartglass.validation.study import (
    MIN_PATIENTS_PER_CLASS,
    AuditStudy,
    CohortSummary,
    summarize_cohort,
)

_SINGLE_TARGET_OPTIONS = (
    *("output", "threshold", "sensitivity", "development", "compare", "subgroups", "cutoffs"),
    *("concepts", "layers"),
)


@dataclass(frozen=True, eq=False, kw_only=True)
class LabelPerformance(DiagnosticAccuracy):
    """On the ECGs that have a reference for `target`. `worst_*` is over all corruptions."""

    target: str
    output: str
    threshold: float
    ecgs: int
    cases: int
    calibration: CalibrationMetrics | None
    worst_corruption: str | None
    worst_auroc: float


@dataclass(frozen=True)
class MacroChange:
    """`flipped` counts the ECGs in which the call of at least one label changes."""

    title: str
    macro_auroc: float
    flipped: int


@dataclass(frozen=True, eq=False, kw_only=True)
class MultiLabelDossier(Result):
    """`skipped` gives the reason for each label that could not be evaluated."""

    model: str
    model_description: dict[str, str] = field(repr=False)
    macro_auroc: float
    labels: tuple[LabelPerformance, ...] = field(repr=False)
    robustness: tuple[MacroChange, ...] = field(repr=False)
    acceptance: tuple[AcceptanceResult, ...] = field(repr=False)
    accepted: bool | None
    warnings: tuple[str, ...]
    skipped: dict[str, str] = field(repr=False)
    cohort: CohortSummary = field(repr=False)
    provenance: Provenance = field(repr=False)
    ecgs: pd.DataFrame = field(repr=False, metadata=NOT_SERIALIZED)

    def tables(self) -> dict[str, pd.DataFrame]:
        rows = {"labels": self.labels, "robustness": self.robustness, "acceptance": self.acceptance}
        tables = {name: build_table(items) for name, items in rows.items()}
        tables["labels"] = tables["labels"].drop(columns="calibration_bins", errors="ignore")
        return tables | self.cohort.build_tables(build_table) | {"ecgs": self.ecgs.reset_index()}

    def save(self, folder: PathLike) -> Path:
        return save_dossier(self, self.tables(), folder)


def resolve_targets(
    cohort: Cohort, model: Model, targets: str | Sequence[str], config: AuditConfig
) -> dict[Target, ThresholdedModel]:
    """Pair each target with its output. "all" is every validated label that the cohort has."""
    if given := [
        name for name in _SINGLE_TARGET_OPTIONS if getattr(config, name) not in (None, ())
    ]:
        raise HeartglassError(f"{', '.join(given)} needs one target; got several.")
    if targets == ALL_LABELS:
        columns = {name.casefold() for name in (*cohort.labels, *cohort.covariates)}
        validated = [label for label in model.labels if label not in model.card.unvalidated]
        targets = [label for label in validated if label.casefold() in columns]
    if not targets:
        raise HeartglassError(f"{cohort.name} has no column for a label of {model.card.name}.")
    classifiers = {
        rule: build_classifier(model, rule, None) for rule in map(cohort.target, targets)
    }
    if lacking := [str(rule) for rule, x in classifiers.items() if not x.has_threshold]:
        raise HeartglassError(f"{', '.join(lacking)} has no threshold. Audit it alone.")
    return classifiers


def evaluate_labels(
    study: AuditStudy,
    classifiers: dict[Target, ThresholdedModel],
    config: AuditConfig,
    recorded: dict[str, NoiseRecording],
    progress: Progress,
    provenance: Provenance,
) -> MultiLabelDossier:
    model, table, patient_ids = study.classifier.model, study.cohort.table, study.patient_ids
    references = {rule: rule.truth(table) for rule in classifiers}
    class_sizes = {
        rule: count_minority_patients(y[~np.isnan(y)] == 1, patient_ids[~np.isnan(y)])
        for rule, y in references.items()
    }
    rules = [rule for rule in classifiers if class_sizes[rule] >= MIN_PATIENTS_PER_CLASS]
    reason = f"Fewer than {MIN_PATIENTS_PER_CLASS} patients in a class."
    if not rules:
        raise HeartglassError(f"{study.cohort.name}: no target can be evaluated. {reason}")
    indices = [classifiers[rule].index for rule in rules]
    # (1 + corruptions, ECGs, labels), beginning with the ECGs as recorded.
    scores, titles = model.scores(study.cohort)[None, :, indices], []
    if AuditSection.ROBUSTNESS not in config.skip:
        corrupted, _ = score_corruptions(study, indices, scores[0], recorded, config.seed, progress)
        scores = np.concatenate([scores, [x.scores for x in corrupted]])
        titles = [x.corruption.title for x in corrupted]

    labels, areas, acceptance, is_flipped = [], [], [], np.zeros(scores.shape[:2], bool)
    for column, rule in enumerate(rules):
        classifier, rows = classifiers[rule], ~np.isnan(references[rule])
        risks = classifier.sign * scores[..., column]
        y_pred, y_true = classifier.predict(risks), references[rule][rows] == 1
        is_flipped |= y_pred != y_pred[0]
        areas.append([float(compute_auroc(y_true, x[rows])) for x in risks])
        worst = int(np.argmin(areas[-1][1:])) if titles else None
        clean = y_true, risks[0, rows]
        performance = LabelPerformance(
            **vars(compute_accuracy(*clean, y_pred[0, rows], patient_ids[rows])),
            target=str(rule),
            output=classifier.output,
            threshold=classifier.threshold,
            ecgs=len(y_true),
            cases=int(y_true.sum()),
            calibration=evaluate_calibration(*clean, patient_ids[rows])
            if model.is_classifier
            else None,
            worst_corruption=None if worst is None else titles[worst],
            worst_auroc=np.nan if worst is None else areas[-1][1 + worst],
        )
        labels.append(performance)
    skipped = {str(rule): reason for rule in classifiers if rule not in rules}
    by_target = {row.target: row for row in labels}
    for rule in classifiers:
        # A skipped label has no metrics, so its criteria are not shown to be met.
        for text in config.accept:
            result = evaluate_criterion(text, by_target.get(str(rule)), None, class_sizes[rule])
            acceptance.append(replace(result, criterion=f"{rule}: {text}"))
    acceptance += list_overlap_failures(study, acceptance)
    macro = np.mean(areas, axis=0).tolist()
    outputs = model.to_outputs(scores[0].astype(np.float32))
    return MultiLabelDossier(
        model=model.card.name,
        model_description=describe_model(model),
        macro_auroc=macro[0],
        labels=tuple(labels),
        robustness=tuple(
            map(MacroChange, titles, macro[1:], is_flipped[1:].sum(axis=1).tolist(), strict=True)
        ),
        acceptance=tuple(acceptance),
        accepted=all(row.is_met for row in acceptance) if acceptance else None,
        warnings=study.warnings,
        skipped=skipped,
        cohort=summarize_cohort(study),
        provenance=provenance,
        ecgs=pd.DataFrame(outputs, table.index, list(by_target)),
    )
