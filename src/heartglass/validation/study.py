"""The ECGs that an audit includes, with their reference labels and model scores."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from heartglass.datasets import screening
from heartglass.datasets.cohort import Cohort, ExclusionKind
from heartglass.datasets.targets import Target
from heartglass.errors import HeartglassError, check_choice
from heartglass.execution.progress import Progress
from heartglass.models.card import Card
from heartglass.results import NOT_SERIALIZED
from heartglass.stats.diagnostic import compute_auroc_interval
from heartglass.stats.group_comparison import Characteristic, compute_characteristics
from heartglass.stats.intervals import Interval
from heartglass.tables.schema.identifiers import is_possible_identifier
from heartglass.validation.binary_classifier import ThresholdedModel
from heartglass.validation.ecg_features import HUM_COLUMN, MEASUREMENT_COLUMNS, extract_features

MIN_PATIENTS_PER_CLASS = 2
_MIN_PATIENTS = 10
NO_TARGET = Target("")


class ReferenceKind(Enum):
    BINARY = auto()
    CONTINUOUS = auto()
    NONE = auto()


@dataclass(frozen=True, eq=False)
class AuditStudy:
    """`features` is from `extract_features`. `lead_sets` holds each distinct tuple of leads."""

    cohort: Cohort
    target: Target
    reference_kind: ReferenceKind
    classifier: ThresholdedModel
    risks: np.ndarray
    features: pd.DataFrame
    lead_sets: frozenset[tuple[str, ...]]
    auroc_without_gate: Interval | None
    warnings: tuple[str, ...]
    has_patient_overlap: bool

    @cached_property
    def y_true(self) -> np.ndarray:
        assert self.reference_kind is ReferenceKind.BINARY
        return self.target.truth(self.cohort.table) == 1

    @cached_property
    def reference_values(self) -> np.ndarray:
        """The values of a continuous reference, also if the target is a rule on it."""
        return self.cohort.table[self.target.column].to_numpy(float)

    @cached_property
    def is_selected(self) -> np.ndarray:
        """The predicted positives; all ECGs if the model has no threshold."""
        return self.y_pred if self.classifier.has_threshold else np.ones(len(self.risks), bool)

    @property
    def is_binary(self) -> bool:
        return self.reference_kind is ReferenceKind.BINARY

    @cached_property
    def patient_ids(self) -> np.ndarray:
        return self.cohort.patients

    @cached_property
    def y_pred(self) -> np.ndarray:
        return self.classifier.predict(self.risks)

    @cached_property
    def covariates(self) -> pd.DataFrame:
        """The cohort's covariates without identifiers; age and sex default to the files' values."""
        names = [
            name
            for name in self.cohort.covariates
            if not is_possible_identifier(name, self.cohort.table[name])
        ]
        absent = [name for name in ("age", "sex") if name not in names]
        return self.features[absent].join(self.cohort.table[names])

    @cached_property
    def variables(self) -> pd.DataFrame:
        """Covariates and measurements, to describe groups of ECGs by."""
        return join_columns(
            self.covariates, self.features[[*MEASUREMENT_COLUMNS.values(), HUM_COLUMN]], "measured"
        )


def join_columns(table: pd.DataFrame, other: pd.DataFrame, origin: str) -> pd.DataFrame:
    """Join the tables, appending `origin` to the duplicate column names of `other`."""
    return table.join(other.rename(columns=lambda x: f"{x} ({origin})" if x in table else x))


@dataclass(frozen=True)
class ExclusionStep:
    reason: str
    excluded: int
    left: int
    records: tuple[str, ...] = field(repr=False, metadata=NOT_SERIALIZED)


@dataclass(frozen=True, kw_only=True)
class CohortSummary:
    """`baseline` takes one ECG for each patient, so that its tests see independent rows."""

    name: str
    screened: int
    flow: tuple[ExclusionStep, ...]
    ecgs: int
    patients: int
    cases: int | None
    baseline_sizes: dict[str, int]
    baseline: tuple[Characteristic, ...]
    notes: tuple[str, ...]

    def build_tables(
        self, build_table: Callable[[Iterable[Any]], pd.DataFrame]
    ) -> dict[str, pd.DataFrame]:
        excluded = [
            {"record": r, "reason": step.reason} for step in self.flow for r in step.records
        ]
        rows: dict[str, Any] = {
            "flow": self.flow,
            "exclusions": excluded,
            "baseline": self.baseline,
        }
        return {name: build_table(items) for name, items in rows.items()}


def select_split(cohort: Cohort, requested: str | None, default: str) -> Cohort:
    """Select `requested`, or else `default` if the cohort has it and no fold filter."""
    present = sorted(map(str, cohort.table.get("split", pd.Series()).dropna().unique()))
    if requested is None:
        has_fold_filter = any(e.kind is ExclusionKind.OTHER_FOLD for e in cohort.exclusions)
        requested = default if default in present and not has_fold_filter else "all"
    check_choice("split", requested, [*present, "all"])
    if requested == "all":
        return cohort
    return cohort.exclude_rows(
        cohort.table["split"].astype(str) != requested,
        f"Not in the {requested} split",
        ExclusionKind.NOT_SELECTED,
    )


def build_study(
    cohort: Cohort,
    target: Target,
    classifier: ThresholdedModel,
    progress: Progress,
    *,
    reference_kind: ReferenceKind,
    gate: bool,
    keep_seen: bool,
    development: Cohort | None = None,
) -> AuditStudy:
    """Score the cohort, and exclude unusable ECGs, overlapping patients and gate failures."""
    rule, is_binary = str(target), reference_kind is ReferenceKind.BINARY

    def check_size(cohort: Cohort, remedy: str) -> None:
        if is_binary:
            screening.check_classes(cohort, rule, MIN_PATIENTS_PER_CLASS, remedy)
        elif (patient_count := len(set(cohort.patients))) < _MIN_PATIENTS:
            raise HeartglassError(
                f"{cohort.name}: {patient_count} patients can be used, but at least "
                f"{_MIN_PATIENTS} are needed. {remedy or 'Use a larger cohort.'}"
            )

    reference = None if reference_kind is ReferenceKind.NONE else target
    cohort, scored = screening.screen_cohort(
        cohort,
        reference,
        lambda e: (classifier.compute_risk(e), e.leads),
        progress,
        check_scale=gate,
    )
    cohort, warnings, has_patient_overlap = _exclude_overlapping_patients(
        cohort, classifier, development, keep=keep_seen
    )
    remedy = "Use other patients, or pass --keep-seen and accept optimistic metrics."
    has_excluded_overlap = any(
        exclusion.kind is ExclusionKind.PATIENT_OVERLAP for exclusion in cohort.exclusions
    )
    check_size(cohort, remedy * has_excluded_overlap)

    features, auroc_without_gate = extract_features(cohort, progress), None
    risks = pd.Series({record: risk for record, (risk, _) in scored.items()})[features.index]
    if gate and (problems := _find_gate_failures(cohort, features, classifier.model.card)).size:
        if is_binary:
            y_true = cohort.truth(rule) == 1
            auroc_without_gate = compute_auroc_interval(y_true, risks.to_numpy(), cohort.patients)
        cohort = screening.exclude_records(cohort, ("Quality gate: " + problems).to_dict())
        check_size(cohort, "Check the files' unit and leads, or pass --no-gate.")
    kept = cohort.table.index
    lead_sets = frozenset(scored[record][1] for record in kept)
    risks, features = risks[kept].to_numpy(), features.loc[kept]
    _check_outputs_vary(classifier, risks)
    return AuditStudy(
        cohort,
        target,
        reference_kind,
        classifier,
        risks,
        features,
        lead_sets,
        auroc_without_gate,
        warnings,
        has_patient_overlap,
    )


def _find_gate_failures(cohort: Cohort, features: pd.DataFrame, card: Card) -> pd.Series:
    """Return the reason for each ECG that fails the quality gate or that the card excludes."""
    reasons, ages = features["problem"].astype(object), features["age"]
    if card.min_age is not None:
        reasons = reasons.mask(ages < card.min_age, f"under {card.min_age:g}")
    if card.max_age is not None:
        reasons = reasons.mask(ages > card.max_age, f"over {card.max_age:g}")
    if "paced" in card.exclusions:
        is_paced = features["is_paced"] | (cohort.table.get("PACE") == 1)
        reasons = reasons.mask(is_paced, "paced, which the model's card excludes")
    return reasons.dropna()


def _check_outputs_vary(classifier: ThresholdedModel, risks: np.ndarray) -> None:
    """A network whose input has the wrong unit gives about the same output for every ECG."""
    outputs = classifier.to_outputs(risks)
    spread = np.ptp(outputs)
    if classifier.model.is_classifier:
        # A rare label has small probabilities throughout, but its logits still vary.
        is_constant = spread < 1e-7 or (spread < 0.005 and np.ptp(risks) < 1)
    else:
        is_constant = spread <= 1e-3 * np.abs(outputs).max()
    if is_constant:
        raise HeartglassError(
            f"{classifier.name} gives {classifier.output} = {outputs.mean():.3g} for all "
            f"{len(outputs)} ECGs. Check its card's `unit` ({classifier.model.card.unit}) and "
            "normalisation against the data that it was trained on."
        )


def _exclude_overlapping_patients(
    cohort: Cohort, classifier: ThresholdedModel, development: Cohort | None, *, keep: bool
) -> tuple[Cohort, tuple[str, ...], bool]:
    """Exclude patients in the training or development data; with `keep`, only warn."""
    warnings, has_patient_overlap = [], False
    sources = [
        ("the model's training data", vars(data)) for data in classifier.model.card.trained_on
    ]
    if development is not None:
        sources.append(("the development cohort", screening.compute_cohort_hashes(development)))
    for source, footprint in sources:
        is_shared, has_shared_id = screening.find_patient_overlap(cohort, **footprint)
        if has_shared_id.any():
            warnings.append(
                f"{len(set(cohort.patients[has_shared_id]))} patient IDs also occur in {source}, "
                "though no ECG does. If the IDs mean the same people, "
                "remove them and audit again."
            )
        if not keep:
            cohort = cohort.exclude_rows(
                is_shared, f"Patient is in {source}", ExclusionKind.PATIENT_OVERLAP
            )
        elif is_shared.any():
            has_patient_overlap = True
            warnings.append(
                f"{is_shared.sum()} of the ECGs read are of patients in {source}. They were "
                "kept on request, so this is not an independent validation."
            )
    return cohort, tuple(warnings), has_patient_overlap


def mask_first_per_patient(patient_ids: np.ndarray) -> np.ndarray:
    return ~pd.Series(patient_ids).duplicated().to_numpy()


def summarize_cohort(study: AuditStudy) -> CohortSummary:
    cohort, is_first = study.cohort, mask_first_per_patient(study.patient_ids)
    screened = remaining = len(cohort) + sum(len(e.records) for e in cohort.exclusions)
    flow = [
        ExclusionStep(e.reason, len(e.records), remaining := remaining - len(e.records), e.records)
        for e in cohort.exclusions
    ]
    if study.is_binary:
        classes = pd.Categorical(np.where(study.y_true, "cases", "controls"), ["cases", "controls"])
    else:
        classes = pd.Categorical(["all"] * len(cohort))
    groups = pd.Series(classes, cohort.table.index)[is_first]
    outputs, is_classifier = (
        study.classifier.to_outputs(study.risks),
        study.classifier.model.is_classifier,
    )
    scores = {"Model's score": 100 * outputs} if is_classifier else {"Model's output": outputs}
    # Without a target, the model's output is shown in a chart, or there are several.
    table = study.variables.assign(**scores if study.target.column else {})[is_first]
    if study.is_binary and study.target.comparison is None:
        table = table.drop(columns=study.target.column, errors="ignore")
    return CohortSummary(
        name=cohort.name,
        screened=screened,
        flow=tuple(flow),
        ecgs=len(cohort),
        patients=int(is_first.sum()),
        cases=int(study.y_true.sum()) if study.is_binary else None,
        baseline_sizes=groups.value_counts(sort=False).to_dict(),
        baseline=tuple(compute_characteristics(table, groups)),
        notes=cohort.notes,
    )
