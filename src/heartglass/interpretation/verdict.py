"""The overall interpretation: status, headline, conflicts and what was not assessed."""

from collections.abc import Iterator, Sequence
from typing import Literal

from heartglass.clinical import vocabulary
from heartglass.clinical.criteria import Criterion
from heartglass.clinical.measurements import Measurements
from heartglass.clinical.quality import Quality
from heartglass.clinical.red_flags import RedFlag
from heartglass.clinical.vocabulary import get_display_name
from heartglass.ecg.leads import ANY
from heartglass.interpretation.finding_text import format_probability, join_words
from heartglass.interpretation.model_run import ModelRun
from heartglass.interpretation.statements.codes import BENIGN, MINOR
from heartglass.interpretation.statements.compose import get_normal_label
from heartglass.interpretation.statements.observations import Observations
from heartglass.interpretation.statements.patterns import is_plausible
from heartglass.interpretation.statements.statement import Section, Statement, lowercase_initial
from heartglass.models.model import Model

Status = Literal["urgent", "no diagnosis", "conflicting", "abnormal", "indeterminate", "normal"]
_CONFIDENT_PROBABILITY = 0.8
_NEVER_ASSESSED = (
    "The age of an infarct; Brugada pattern, pericarditis, hyperkalaemia, pacemaker faults",
    "Anything about the patient",
)


def find_missed_criteria(
    criteria: Sequence[Criterion], model: Model, positive_labels: Sequence[str]
) -> list[Criterion]:
    """Valid criteria that are met although the model calls none of their labels."""
    groups = {vocabulary.get_label_group(label) for label in positive_labels}
    return [
        c
        for c in criteria
        if c.met
        and not c.qualified_by
        and set(c.labels) & set(model.labels)
        and not set(c.labels) & set(positive_labels)
        # Any infarct or ST/T call accounts for Q waves or for a repolarisation criterion.
        and not (
            {"MI", "STTC"}
            & groups
            & {vocabulary.get_label_group(k) for k in _get_related_labels(c.labels)}
        )
    ]


def _get_related_labels(labels: Sequence[str]) -> list[str]:
    related_labels = [
        related
        for label in labels
        for related in (label, *vocabulary.get_more_specific_labels(label))
    ]
    return [] if "LNGQT" in labels else related_labels


def describe_conflicts(
    observations: Observations, statements: Sequence[Statement]
) -> Iterator[str]:
    """Yield the confident model outputs that the measurements or another output contradict."""
    for label, output in observations.outputs.items():
        if output.value >= _CONFIDENT_PROBABILITY and not is_plausible(observations, label):
            yield (
                f"The model calls {lowercase_initial(get_display_name(label))} "
                f"({format_probability(output.value)}), which the measurements rule out."
            )
    normal_label = get_normal_label(observations)
    if normal_label and observations.is_called(normal_label):
        names = [
            lowercase_initial(get_display_name(s.code))
            for s in statements
            if s.source == "model"
            and s.label in observations.outputs
            and s.certainty == "definite"
            and s.code not in (*BENIGN, *MINOR, "NORM")
        ]
        if names:
            output_text = format_probability(observations.get_probability(normal_label))
            yield (
                f"The outputs conflict: the model scores this ECG as normal ({output_text}), "
                f"yet it also calls {join_words(names)}."
            )


def decide_status(
    observations: Observations, statements: Sequence[Statement], conflicts: Sequence[str]
) -> Status:
    """The status of a readable ECG without a red flag."""
    normal_label = get_normal_label(observations)
    if conflicts and normal_label and observations.is_called(normal_label):
        return "conflicting"
    if statements[-1].section != Section.SUMMARY:
        return "indeterminate"
    if statements[-1].code != "NORM":
        return "abnormal"
    return "normal" if statements[-1].certainty == "definite" else "indeterminate"


def format_headline(
    statements: Sequence[Statement], quality: Quality, flags: Sequence[RedFlag]
) -> str:
    """Any red flags, then the statements."""
    texts = [statement.text for statement in statements]
    if not quality.readable:
        reason = f": suspected {quality.misplacement.name}" if quality.misplacement else ""
        texts.append(f"No {'other ' * bool(texts)}diagnosis{reason}")
    elif statements[-1].section != Section.SUMMARY:
        texts.append("No other finding, but not called normal")
    headline = "; ".join([texts[0], *map(lowercase_initial, texts[1:])])
    flag_names = join_words([lowercase_initial(flag.name) for flag in flags])
    return f"Red flag: {flag_names}. {headline}" if flags else headline


def list_unassessed(runs: Sequence[ModelRun], measurements: Measurements) -> Iterator[str]:
    model, quality, leads = runs[0].model, runs[0].prediction.quality, runs[0].leads
    if not quality.readable:
        yield "Every diagnosis of the model"
    elif len(leads) == 1:
        yield (
            f"Whatever needs twelve leads, as only lead {leads[0]} was "
            "classified: infarction, ischaemia, hypertrophy and the kind of a conduction block"
        )
    elif unread := [lead for lead in model.card.leads if lead not in (*leads, ANY)]:
        yield f"Whatever shows only in {join_words(unread)}, which the model could not read"
    for run in runs[1:]:
        if quality.readable and not run.prediction.quality.readable:
            reasons = [p.text for p in run.prediction.quality.problems if p.blocking]
            yield f"The outputs of {run.model.card.name}. {' '.join(reasons)}".rstrip(".")
    if not quality.beats_reliable:
        yield "Every red flag that needs clear beats"
    else:
        if measurements.qtc is None:
            yield "Long QTc, as QT is not measurable"
        if (
            not quality.amplitudes_reliable
            or len(measurements.leads) < 12
            or quality.affected_leads
        ):
            yield "ST elevation in leads that are missing or spoiled"
    yield from _NEVER_ASSESSED
    if rare := [lowercase_initial(get_display_name(label)) for label in model.card.unvalidated]:
        yield f"Too rare in the model's data to state as definite: {', '.join(rare)}"
