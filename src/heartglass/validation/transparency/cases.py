"""Explanations of the most confident prediction in each cell of the confusion matrix."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from heartglass.clinical.vocabulary import LABELS
from heartglass.ecg import Ecg
from heartglass.errors import HeartglassError
from heartglass.explainers.registry import create_context, run_method
from heartglass.results import NOT_SERIALIZED
from heartglass.validation.ecg_features import MEASUREMENT_COLUMNS
from heartglass.validation.study import AuditStudy, ReferenceKind
from heartglass.validation.transparency.concept_reliance import TransparencyResult

_MIN_PATIENTS_PER_LABEL = 5
OUTCOMES = {
    (True, True): "true positive",
    (False, True): "false positive",
    (True, False): "false negative",
    (False, False): "true negative",
}


@dataclass(frozen=True, eq=False, kw_only=True)
class ExplainedEcg:
    """`waves` holds Shapley values of the score. `missing` has the error of each failed method."""

    outcome: str
    record: str
    output: float
    reference: float | None
    labels: tuple[str, ...]
    measurements: dict[str, float]
    statements: tuple[str, ...]
    waves: dict[str, float] | None
    removal: str | None
    missing: dict[str, str]
    signal_share: float
    ecg: Ecg = field(repr=False, metadata=NOT_SERIALIZED)
    grad_cam: np.ndarray | None = field(repr=False, metadata=NOT_SERIALIZED)


def _select_cases(study: AuditStudy) -> Iterator[tuple[str, int]]:
    """Yield (outcome, row). Without a yes/no reference, the cases are the extreme outputs."""
    if not study.is_binary:
        yield "highest output", int(np.argmax(study.classifier.sign * study.risks))
        yield "lowest output", int(np.argmin(study.classifier.sign * study.risks))
        return
    for (is_case, is_predicted), outcome in OUTCOMES.items():
        if len(rows := np.flatnonzero((study.y_true == is_case) & (study.y_pred == is_predicted))):
            yield outcome, rows[np.argmax(study.risks[rows] * (1 if is_predicted else -1))]


def explain_cases(
    study: AuditStudy, transparency: TransparencyResult | None, seed: int
) -> Iterator[ExplainedEcg]:
    classifier, table = study.classifier, study.cohort.table
    # A rare label outside the vocabulary may be free text that identifies a patient.
    safe_labels = [
        label
        for label in study.cohort.labels
        if label in LABELS
        or len(set(study.patient_ids[table[label] == 1])) >= _MIN_PATIENTS_PER_LABEL
    ]
    has_value = study.target.direction or study.reference_kind is ReferenceKind.CONTINUOUS
    for outcome, row in _select_cases(study):
        ecg, metadata = study.cohort.read(row), table.iloc[row]
        request, explanations, missing = create_context(classifier.model, ecg, seed), {}, {}
        for method in ("shapley", "grad-cam"):
            try:
                explanations[method] = run_method(request, classifier.output, method)
            except HeartglassError as error:
                missing[method] = str(error.__cause__ or error)
        yield ExplainedEcg(
            outcome=outcome,
            record=table.index[row],
            output=float(classifier.to_outputs(study.risks)[row]),
            reference=float(metadata[study.target.column]) if has_value else None,
            labels=tuple(label for label in safe_labels if metadata[label] == 1),
            measurements=study.features[list(MEASUREMENT_COLUMNS.values())]
            .iloc[row]
            .dropna()
            .to_dict(),
            statements=tuple(transparency.statements(ecg)) if transparency else (),
            waves=explanations["shapley"].values.to_dict() if "shapley" in explanations else None,
            removal=explanations["shapley"].removal if "shapley" in explanations else None,
            missing=missing,
            signal_share=min((x.signal_share for x in explanations.values()), default=1.0),
            ecg=ecg,
            grad_cam=explanations["grad-cam"].map if "grad-cam" in explanations else None,
        )
