"""The score and explanation of an additional model, which never change the statements."""

from dataclasses import dataclass, field

from heartglass.clinical.vocabulary import get_display_name
from heartglass.ecg import Ecg
from heartglass.explainers.registry import explain
from heartglass.explainers.result import Explanation
from heartglass.interpretation.finding_text import WAVE_NAMES
from heartglass.interpretation.quality_gate import PACED_EXCLUSION_TEXT, predict_with_gate
from heartglass.models.covariates import list_missing_demographics
from heartglass.models.model import Model
from heartglass.results import Result

_MAX_NAMED_PARTS = 3
# A part is named only if it carries this fraction of the absolute attribution.
_MIN_PART_SHARE = 0.05


@dataclass(frozen=True, eq=False, kw_only=True)
class ExtraScore(Result):
    """The first label of an additional model. A classifier's scores run from 0 to 100.

    `score` is None, with the reasons in `exclusions`, if the model does not apply to the ECG.
    `text` is the paragraph for a report, and `scores` has every validated label.
    """

    model: str
    label: str
    name: str
    text: str
    score: float | None = None
    threshold: float | None = None
    scores: dict[str, float] = field(default_factory=dict, repr=False)
    exclusions: tuple[str, ...] = ()
    explanation: Explanation | None = field(default=None, repr=False)


def list_exclusions(model: Model, ecg: Ecg, is_paced: bool) -> list[str]:
    """The reasons on the card, beyond the quality gate, for which `model` must not score `ecg`."""
    exclusions = [
        f"The model needs the patient's {item}: pass --{item}."
        for item in list_missing_demographics(model.card, ecg)
    ]
    if is_paced and "paced" in model.card.exclusions:
        exclusions.append(PACED_EXCLUSION_TEXT)
    return exclusions


def compute_extra_score(
    model: Model, ecg: Ecg, *, is_paced: bool = False, evidence: bool = True, seed: int = 0
) -> ExtraScore:
    card, label = model.card, model.labels[0]
    name = card.label_descriptions.get(label) or get_display_name(label)
    if not (exclusions := list_exclusions(model, ecg, is_paced)):
        prediction = predict_with_gate(model, ecg)
        exclusions = [problem.text for problem in prediction.quality.problems if problem.blocking]
    if exclusions:
        text = " ".join(["No score.", *exclusions])
        return ExtraScore(
            model=card.name, label=label, name=name, text=text, exclusions=tuple(exclusions)
        )
    scale = 100 if model.is_classifier else 1
    scores = {k: scale * x for k, x in prediction.outputs.items() if k not in card.unvalidated}
    score, threshold = scale * prediction.outputs[label], model.threshold(label)
    threshold = None if threshold is None else scale * threshold
    explanation = explain(model, prediction.ecg, label, seed=seed) if evidence else None
    sentences = _describe_score(model, label, score, threshold)
    return ExtraScore(
        model=card.name,
        label=label,
        name=name,
        text=" ".join(sentences + (_describe_parts(explanation) if explanation else [])),
        score=score,
        threshold=threshold,
        scores=scores,
        explanation=explanation,
    )


def _describe_score(model: Model, label: str, score: float, threshold: float | None) -> list[str]:
    text = f"Score {score:.0f} of 100" if model.is_classifier else f"Estimate {score:.3g}"
    if threshold is not None:
        text += (
            f", {'at or above' if score >= threshold else 'below'} the threshold of {threshold:.3g}"
        )
    sentences = [f"{text}."]
    if label in model.card.uncalibrated:
        sentences.append("The score is not calibrated: it ranks ECGs and is not a probability.")
    if threshold is None and model.is_classifier:
        sentences.append("No threshold is published, so it is neither positive nor negative.")
    return sentences


def _describe_parts(explanation: Explanation) -> list[str]:
    """Name the waves, summed over leads, and the tabular inputs that move the score most."""
    values, partition = explanation.values, explanation.partition
    assert partition is not None
    waves = [WAVE_NAMES.get(wave, "waveform") for wave in partition.part_segments]
    totals = values.groupby([*waves, *values.index[len(partition) :]]).sum()
    sentences = []
    for sign, verb in ((1, "Raised"), (-1, "Lowered")):
        largest = (sign * totals).nlargest(_MAX_NAMED_PARTS)
        if names := list(largest.index[largest > _MIN_PART_SHARE * totals.abs().sum()]):
            sentences.append(f"{verb} most by: {', '.join(names)}.")
    return sentences
