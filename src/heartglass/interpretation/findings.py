"""Findings: a model's positive labels, each with its textbook criterion and evidence."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from heartglass.clinical.criteria import Criterion, check_criteria
from heartglass.clinical.measurements import Measurements, measure
from heartglass.clinical.vocabulary import (
    get_display_name,
    get_label_group,
    get_more_specific_labels,
)
from heartglass.ecg import Ecg
from heartglass.explainers.context import ExplanationContext
from heartglass.interpretation import finding_text
from heartglass.interpretation.evidence import FindingEvidence, compute_evidence
from heartglass.interpretation.model_run import ModelRun
from heartglass.interpretation.quality_gate import list_shape_labels
from heartglass.interpretation.reading import Reading
from heartglass.models.model import Model

_MIN_BEATS_TO_EDIT = 2


@dataclass(frozen=True, eq=False)
class Finding:
    """`disagrees` is set if the textbook criterion is valid here and not met.

    `also` names the broader positive labels that it implies. In a long record, `start_s` and
    `stop_s` bound the highest-scoring window, on which `criterion` and `evidence` are computed.
    """

    label: str
    name: str
    probability: float
    threshold: float
    text: str
    place: str
    also: tuple[str, ...]
    start_s: float
    stop_s: float
    criterion: Criterion | None = field(repr=False)
    disagrees: bool
    evidence: FindingEvidence | None = field(repr=False)


def get_finding_name(model: Model, label: str) -> str:
    """The label's display name. NORM from a single-lead model only means a normal rhythm."""
    return (
        "Normal rhythm"
        if label == "NORM" and len(model.card.leads) == 1
        else get_display_name(label)
    )


def _group_by_top_window(
    run: ModelRun, ecg: Ecg, labels: Sequence[str]
) -> dict[tuple[float, float], list[str]]:
    labels_by_interval: dict[tuple[float, float], list[str]] = {}
    for label in labels:
        start_s, stop_s = run.windows[run.window_outputs[:, run.model.index(label)].argmax()]
        interval = (start_s, min(stop_s, ecg.seconds))
        labels_by_interval.setdefault(interval, []).append(label)
    return labels_by_interval


def _explain_labels(
    run: ModelRun,
    measurements: Measurements,
    start_s: float,
    labels: Sequence[str],
    thorough: bool,
    seed: int,
) -> dict[str, FindingEvidence]:
    """Explain each label on the input that gave its output. `measurements` begin at `start_s`."""
    model, ecg, beats = run.model, measurements.ecg, measurements.beats
    if len(beats) < _MIN_BEATS_TO_EDIT:
        return {}
    completed, start_s = run.prediction.completed_ecg, start_s - run.prediction.start_s
    shape_labels = list_shape_labels(model) if completed else []
    evidence: dict[str, FindingEvidence] = {}
    for is_completed in {label in shape_labels for label in labels}:
        group = [label for label in labels if (label in shape_labels) == is_completed]
        model_input = (
            completed.crop(start_s, start_s + ecg.seconds) if completed and is_completed else ecg
        )
        context = ExplanationContext(model, model_input, seed, beats)
        evidence |= compute_evidence(context, group, thorough=thorough)
    return evidence


def build_findings(
    run: ModelRun,
    reading: Reading,
    *,
    explain: bool,
    thorough: bool,
    seed: int,
) -> list[Finding]:
    """Build abnormal findings (rhythm first, then by probability), then normal ones.

    Only the labels behind a statement get evidence. One that holds in a single window of a long
    record has that window's output.
    """
    model, measurements = run.model, reading.measurements
    stated = {statement.label for statement in reading.statements}
    outputs = dict(run.prediction.outputs)
    intermittent = {
        label: output.peak
        for label, output in run.get_outputs().items()
        if label in stated and output.validated and output.value < output.threshold <= output.peak
    }
    positive_labels = [*dict.fromkeys([*run.prediction.called, *intermittent])]
    outputs |= intermittent
    reported = [
        label
        for label in positive_labels
        if label in stated or not set(get_more_specific_labels(label)) & set(positive_labels)
    ]
    normal = [label for label in reported if label in model.card.normal_labels]
    abnormal = [label for label in reported if label not in normal]
    noun = "probability" if model.is_classifier else "output"

    def build_finding(
        label: str,
        interval: tuple[float, float],
        criteria: Sequence[Criterion],
        evidence: FindingEvidence | None,
    ) -> Finding:
        criterion = next((c for c in criteria if label in c.labels), None)
        output = outputs[label]
        text = [f"{get_finding_name(model, label)}, {finding_text.format_probability(output)}."]
        text += [finding_text.describe_criterion(criterion)] if criterion else []
        text += finding_text.describe_model_behavior(evidence, criterion, noun) if evidence else []
        return Finding(
            label=label,
            name=get_finding_name(model, label),
            probability=output,
            threshold=model.threshold(label) or 0.0,
            text=" ".join(text),
            place=finding_text.describe_attribution(evidence) if evidence else "",
            also=tuple(
                get_display_name(other)
                for other in positive_labels
                if label in get_more_specific_labels(other)
            ),
            start_s=interval[0],
            stop_s=interval[1],
            criterion=criterion,
            disagrees=bool(criterion and criterion.met is False and not criterion.qualified_by),
            evidence=evidence,
        )

    codes = {statement.code for statement in reading.statements}
    confounders = {"paced": "PACE" in codes, "lbbb": "CLBBB" in codes, "rbbb": "CRBBB" in codes}
    findings = []
    for interval, labels in _group_by_top_window(run, measurements.ecg, abnormal).items():
        is_whole_record = interval == (0.0, measurements.ecg.seconds)
        local = (
            measurements
            if is_whole_record
            else measure(measurements.ecg.crop(*interval), beats=measurements.beats.crop(*interval))
        )
        explained = [label for label in labels if label in stated and explain]
        evidence = _explain_labels(run, local, interval[0], explained, thorough, seed)
        criteria = reading.criteria if is_whole_record else check_criteria(local, **confounders)
        findings += [
            build_finding(label, interval, criteria, evidence.get(label)) for label in labels
        ]
    findings.sort(key=lambda f: (get_label_group(f.label) != "rhythm", -f.probability))
    return findings + [
        build_finding(label, (0.0, measurements.ecg.seconds), [], None) for label in normal
    ]
