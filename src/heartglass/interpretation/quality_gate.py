"""The quality gate: signal quality checks plus a model's input requirements."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from heartglass.clinical.measurements import Measurements, measure
from heartglass.clinical.quality import (
    MAX_GAP_S,
    ProblemKind,
    Quality,
    QualityProblem,
    assess_quality,
)
from heartglass.clinical.vocabulary import get_label_group
from heartglass.conditioning.runs import find_runs, iter_runs
from heartglass.ecg import Ecg
from heartglass.ecg.leads import ANY, CHEST, LIMB, has_frontal_plane, resolve_any_lead
from heartglass.models.loading import load_model
from heartglass.models.model import Model
from heartglass.results import NOT_SERIALIZED, Provenance, Result
from heartglass.waves.completion import has_partial_leads, repeat_valid_beats

# The largest share of a lead that is interpolated for a model that takes no masks.
_MAX_GAP_FRACTION = 0.05
_MIN_VALID_LEADS = 3
PACED_EXCLUSION_TEXT = "The model's authors exclude paced ECGs."


def load_default_model(ecg: Ecg) -> Model:
    """The twelve-lead model if it can read the ECG's leads, else the single-lead one."""
    if has_frontal_plane(ecg.leads) and len(ecg.leads) >= len(LIMB):
        model = load_model("twelve-lead")
        if model.card.accepts_masks or set(CHEST) <= set(ecg.leads):
            return model
    return load_model("single-lead")


def resolve_input_leads(model: Model, ecg: Ecg) -> list[str]:
    """The model's input leads, with the wildcard "any" resolved for `ecg`."""
    return [resolve_any_lead(ecg.leads) if lead == ANY else lead for lead in model.card.leads]


@dataclass(frozen=True)
class GatedPrediction(Result):
    """`outputs` is empty if the gate fails. `called` lists the validated positive labels.

    `ecg` is the model's input: the conditioned ECG, or its valid part from `start_s`. For a printed
    layout, `completed_ecg` is the input for the labels of `list_shape_labels`.
    """

    quality: Quality
    outputs: dict[str, float]
    called: tuple[str, ...]
    provenance: Provenance = field(repr=False)
    ecg: Ecg = field(repr=False, metadata=NOT_SERIALIZED)
    start_s: float = field(default=0.0, repr=False)
    completed_ecg: Ecg | None = field(default=None, repr=False, metadata=NOT_SERIALIZED)


def list_shape_labels(model: Model) -> list[str]:
    """The labels that every beat shows, and that do not depend on what lies between beats."""
    return [label for label in model.card.persistent_labels if get_label_group(label) != "rhythm"]


def merge_scores(
    model: Model, score: Callable[[Ecg], np.ndarray], ecg: Ecg, completed_ecg: Ecg | None
) -> np.ndarray:
    """`score(ecg)`, with the shape labels taken from `completed_ecg` if there is one."""
    if completed_ecg is None:
        return score(ecg)
    is_shape = np.isin(model.labels, list_shape_labels(model))
    return np.where(is_shape, score(completed_ecg), score(ecg))


def predict_with_gate(
    model: Model, ecg: Ecg, measurements: Measurements | None = None, quality: Quality | None = None
) -> GatedPrediction:
    """Predict if `model` can diagnose `ecg`, ignoring problems in leads that it does not use.

    `measurements` and `quality` are those of `ecg`, if they are already computed.
    """
    provenance = Provenance(ecg.digest(), model.digest)
    measurements = measurements or measure(ecg)
    ecg, beats = measurements.ecg, measurements.beats
    quality, span = _check_model_input(model, ecg, quality or assess_quality(measurements))
    if not quality.readable:
        return GatedPrediction(quality, {}, (), provenance, ecg)
    completed_ecg = None
    if model.card.accepts_masks and has_partial_leads(ecg, beats):
        completed_ecg = ecg.with_signal(repeat_valid_beats(ecg, beats).signal[:, span])
    if span.stop - span.start < ecg.samples:
        ecg = ecg.with_signal(ecg.signal[:, span])
    scores = merge_scores(model, model.scores, ecg, completed_ecg)[0]
    outputs = dict(zip(model.labels, model.to_outputs(scores).tolist(), strict=True))
    ranked = sorted(outputs, key=lambda label: -outputs[label])
    positive_labels = [label for label in ranked if is_positive(model, label, outputs[label])]
    if model.card.softmax and not model.card.thresholds:
        positive_labels = positive_labels or ranked[:1]
    positive_labels = [label for label in positive_labels if label not in model.card.unvalidated]
    if positive_labels[:1] == ["NOISY"]:
        text = f"The model finds it too noisy to classify ({outputs['NOISY']:.2f}). Record again."
        problems = (QualityProblem(ProblemKind.BEATS, text), *quality.problems)
        quality = replace(quality, readable=False, problems=problems)
        outputs, positive_labels = {}, []
    start_s = span.start / ecg.fs
    return GatedPrediction(
        quality, outputs, tuple(positive_labels), provenance, ecg, start_s, completed_ecg
    )


def is_positive(model: Model, label: str, output: float) -> bool:
    threshold = model.threshold(label)
    return threshold is not None and output >= threshold


def _check_model_input(model: Model, ecg: Ecg, quality: Quality) -> tuple[Quality, slice]:
    """Return `quality` as it applies to `model`, and the samples of `ecg` for the model to read."""
    derivable = set(LIMB) if has_frontal_plane(ecg.leads) else set()
    required = resolve_input_leads(model, ecg)
    missing = [lead for lead in required if lead not in {*ecg.leads, *derivable}]
    used = set(required) | (derivable if (set(required) - set(ecg.leads)) & derivable else set())
    problems = [
        replace(p, blocking=False) if p.leads and not used & set(p.leads) else p
        for p in quality.problems
    ]
    problems += _check_card_limits(model, ecg, problems)
    if quality.pacing and "paced" in model.card.exclusions:
        problems.append(QualityProblem(ProblemKind.PACING, PACED_EXCLUSION_TEXT))
    span = slice(0, ecg.samples)
    if missing and not model.card.accepts_masks:
        text = f"The model needs lead {', '.join(missing)}, which the ECG lacks."
        problems.append(QualityProblem(ProblemKind.MISSING, text, tuple(missing)))
    elif ecg.has_gaps and not any(problem.blocking for problem in problems):
        span, problem = _select_valid_span(model, ecg, required)
        problems += [problem] if problem else []
    problems.sort(key=lambda problem: not problem.blocking)
    readable = not any(problem.blocking for problem in problems)
    return replace(quality, readable=readable, problems=tuple(problems)), span


def _check_card_limits(
    model: Model, ecg: Ecg, known: list[QualityProblem]
) -> Iterator[QualityProblem]:
    card = model.card
    if ecg.age is not None and card.min_age is not None and ecg.age < card.min_age:
        text = f"The patient is under {card.min_age:g}, and the model is for older patients."
        yield QualityProblem(ProblemKind.CHILD, text)
    if ecg.age is not None and card.max_age is not None and ecg.age > card.max_age:
        text = f"The patient is over {card.max_age:g}, and the model is for younger patients."
        yield QualityProblem(ProblemKind.AGE, text)
    is_short = _is_too_short(model, ecg.seconds)
    if is_short or ecg.seconds > card.max_duration_s:
        yield QualityProblem(
            ProblemKind.LENGTH,
            f"It lasts {ecg.seconds:g} s, and the model takes {card.min_seconds or card.seconds:g} "
            f"to {card.max_duration_s:g} s.{'' if is_short else ' Use scan for it.'}",
        )
    if ecg.fs < card.min_rate_hz and all(p.kind != ProblemKind.SAMPLING for p in known):
        text = (
            f"It is sampled at {ecg.fs:g} Hz, and the model needs {card.min_rate_hz:g} Hz or more."
        )
        yield QualityProblem(ProblemKind.SAMPLING, text)


def _is_too_short(model: Model, seconds: float) -> bool:
    card = model.card
    return round(seconds * card.fs) < round((card.min_seconds or card.seconds) * card.fs)


def _select_valid_span(
    model: Model, ecg: Ecg, required: list[str]
) -> tuple[slice, QualityProblem | None]:
    """The samples of a masked `ecg` that `model` can read, and the problem to report, if any."""
    card = model.card
    if card.accepts_masks:
        is_valid = np.isfinite(ecg.signal if len(required) > 1 else ecg.select(required).signal)
        has_leads = len(is_valid) < len(LIMB) or is_valid.any(axis=1).sum() >= _MIN_VALID_LEADS
        is_recorded = is_valid.any(axis=0) & has_leads
        span = slice(is_recorded.argmax(), ecg.samples - is_recorded[::-1].argmax())
        seconds, condition = is_recorded.sum() / ecg.fs, "of signal in enough leads"
    else:
        span = _find_longest_span(np.isnan(ecg.select(required).signal), ecg.fs)
        seconds = (span.stop - span.start) / ecg.fs
        condition = "without a gap in any of its leads"
    if _is_too_short(model, seconds):
        text = f"The model needs {card.min_seconds or card.seconds:g} s {condition}"
        text += f", and only {seconds:.1f} s are valid." if seconds else ", which this ECG lacks."
        return span, QualityProblem(ProblemKind.LENGTH, text)
    if card.accepts_masks or span.stop - span.start == ecg.samples:
        return span, None
    text = f"The model read the part from {span.start / ecg.fs:.1f} to {span.stop / ecg.fs:.1f} s."
    return span, QualityProblem(ProblemKind.LENGTH, text, blocking=False)


def _find_longest_span(is_invalid: np.ndarray, fs: float) -> slice:
    """The longest interval of a (leads, samples) mask whose gaps can all be interpolated."""
    is_usable = np.ones(is_invalid.shape[1], bool)
    for lead in is_invalid:
        starts, stops = find_runs(lead)
        is_long = stops - starts >= MAX_GAP_S * fs
        if (stops - starts)[~is_long].sum() > _MAX_GAP_FRACTION * len(lead):
            is_long[:] = True
        for start, stop in zip(starts[is_long], stops[is_long], strict=True):
            is_usable[start:stop] = False
    spans = (slice(start, stop) for _, start, stop in iter_runs(is_usable[None]))
    return max(spans, key=lambda span: span.stop - span.start, default=slice(0, 0))
