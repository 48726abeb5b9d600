"""`read_statements`: from an ECG to its statements and status, without the costly evidence."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from heartglass.clinical import vocabulary
from heartglass.clinical.criteria import Criterion
from heartglass.clinical.measurements import Measurements, measure
from heartglass.clinical.quality import Quality, assess_quality
from heartglass.clinical.red_flags import RedFlag, detect_red_flags
from heartglass.ecg import Ecg
from heartglass.errors import HeartglassError
from heartglass.files import PathLike
from heartglass.interpretation import verdict
from heartglass.interpretation.duration import check_duration
from heartglass.interpretation.extra_models import list_exclusions
from heartglass.interpretation.model_run import ModelRun, run_model
from heartglass.interpretation.quality_gate import load_default_model
from heartglass.interpretation.statements import codes
from heartglass.interpretation.statements.compose import compose_statements, get_normal_label
from heartglass.interpretation.statements.ectopy import compute_beat_margins
from heartglass.interpretation.statements.flutter import compute_flutter_logit
from heartglass.interpretation.statements.observations import LabelOutput, Observations
from heartglass.interpretation.statements.statement import Section, Statement
from heartglass.models.loading import load_model
from heartglass.models.model import Model, iter_ecgs
from heartglass.waves.beats import Beats

type ModelSource = Model | PathLike
_MIN_FLUTTER_PROBABILITY = 0.01


@dataclass(frozen=True, eq=False)
class Reading:
    """The fields of `Interpretation` that need no explanation. `runs[0]` is the main model's."""

    status: verdict.Status
    headline: str
    statements: tuple[Statement, ...]
    red_flags: tuple[RedFlag, ...]
    quality: Quality
    cautions: tuple[str, ...]
    measurements: Measurements
    criteria: tuple[Criterion, ...]
    runs: tuple[ModelRun, ...]
    normal_label: str | None
    extra_models: tuple[Model, ...]
    is_paced: bool
    corrected: Reading | None = None


def resolve_model(model: ModelSource | None, ecg: Ecg) -> Model:
    if model is None:
        return load_default_model(next(iter_ecgs([ecg])))
    if isinstance(model, str | os.PathLike):
        return load_model(model)
    if not isinstance(model, Model):
        raise HeartglassError(
            f"model must be a Model or a model directory; got {type(model).__name__}. "
            "Make one with hg.wrap(network, ...) or hg.load_model(name)."
        )
    return model


def _select_outputs(run: ModelRun) -> dict[str, LabelOutput]:
    """A model that accepts masks also answers for labels that the valid leads cannot show."""
    return {
        label: output
        for label, output in run.get_outputs().items()
        if not run.model.card.accepts_masks or codes.has_required_leads(label, run.leads)
    }


def _run_companion_model(
    run: ModelRun, measurements: Measurements, quality: Quality
) -> dict[str, LabelOutput]:
    """The twelve-lead model's rhythm and ectopy outputs, which the single-lead model lacks."""
    if len(run.leads) > 1 or run.model.digest != load_model("single-lead").digest:
        return {}
    outputs = run_model(load_model("twelve-lead"), measurements, quality).get_outputs()
    # The single-lead model was trained on watch strips, so its own rhythm call stands.
    is_rhythm_known = not {"NORM", "AFIB"}.isdisjoint(run.prediction.called)
    return {
        label: output
        for label, output in outputs.items()
        if codes.has_required_leads(label, run.leads)
        and not (is_rhythm_known and codes.get_section(label) == Section.RHYTHM)
    }


def collect_observations(
    run: ModelRun, measurements: Measurements, quality: Quality
) -> Observations:
    """`quality` is the signal's, before the model's own requirements."""
    outputs = _select_outputs(run)
    if outputs:
        outputs = _run_companion_model(run, measurements, quality) | outputs
    affected_leads = run.prediction.quality.affected_leads
    may_flutter = "AFLT" in outputs and outputs["AFLT"].value > _MIN_FLUTTER_PROBABILITY
    return Observations(
        measurements,
        outputs,
        normal_labels=(*run.model.card.normal_labels, *vocabulary.NORMAL),
        leads=run.leads,
        invalid_leads=tuple(lead for lead in measurements.ecg.leads if lead in affected_leads),
        flags=detect_red_flags(measurements, quality),
        pacing=quality.pacing,
        beat_margins=compute_beat_margins(measurements) if outputs else {},
        flutter_logit=compute_flutter_logit(measurements) if may_flutter else None,
    )


def _build_extra_output_statements(
    run: ModelRun, measurements: Measurements
) -> Iterator[Statement]:
    """Always possible: no measurement checks them, and they may predict another test's result."""
    observations = Observations(measurements, _select_outputs(run))
    for label in run.prediction.called:
        section = codes.get_section(label)
        is_normal = label in run.model.card.normal_labels or section == Section.SUMMARY
        if label in observations.outputs and section != Section.RHYTHM and not is_normal:
            yield observations.create_statement(label, definite=False, label=label)


def _read_as_recorded(ecg: Ecg, models: Sequence[Model], beats: Beats | None) -> Reading:
    measurements = measure(ecg.completed(), beats=beats)
    signal_quality = assess_quality(measurements)
    runs = [run_model(models[0], measurements, signal_quality)]
    is_paced = bool(signal_quality.pacing) or "PACE" in runs[0].prediction.called
    runs += [
        run_model(model, measurements, signal_quality)
        for model in models[1:]
        if not list_exclusions(model, ecg, is_paced)
    ]
    observations = collect_observations(runs[0], measurements, signal_quality)
    quality, flags = runs[0].prediction.quality, tuple(observations.flags)
    status: verdict.Status
    if quality.readable:
        extra = [s for run in runs[1:] for s in _build_extra_output_statements(run, measurements)]
        statements, criteria = compose_statements(observations, extra)
        cautions = tuple(verdict.describe_conflicts(observations, statements))
        status = verdict.decide_status(observations, statements, cautions)
    else:
        # An emergency is stated even if the model cannot be applied.
        lesser_arrests = [flag for flag in flags if flag.code in codes.ARRESTS][1:]
        emergencies = [
            observations.convert_flag(f) for f in flags if f.code and f not in lesser_arrests
        ]
        statements, criteria, cautions = codes.resolve_conflicts(emergencies), (), ()
        status, runs = "no diagnosis", runs[:1]
    return Reading(
        status="urgent" if flags else status,
        headline=verdict.format_headline(statements, quality, flags),
        statements=tuple(statements),
        red_flags=flags,
        quality=quality,
        cautions=cautions,
        measurements=measurements,
        criteria=tuple(criteria),
        runs=tuple(runs),
        normal_label=get_normal_label(observations),
        extra_models=tuple(models[1:]),
        is_paced=is_paced,
    )


def read_statements(
    ecg: Ecg,
    model: ModelSource | None = None,
    *,
    extra_models: Sequence[ModelSource] = (),
    beats: Beats | None = None,
) -> Reading:
    """The statements of `interpret`, at the cost of one measurement and one pass of each model."""
    if isinstance(extra_models, Model | str | os.PathLike):
        extra_models = [extra_models]
    models = [resolve_model(source, ecg) for source in (model, *extra_models)]
    check_duration(ecg.seconds, models[0])
    if models[0].card.uncalibrated and not models[0].card.thresholds:
        raise HeartglassError(
            f"the model {models[0].card.name} has no threshold, so it makes no diagnosis. Pass it "
            "as --extra-model, or fit a threshold with `heartglass calibrate`."
        )
    reading = _read_as_recorded(ecg, models, beats)
    misplacement = reading.quality.misplacement
    if misplacement is None or misplacement.corrected is None:
        return reading
    corrected = _read_as_recorded(misplacement.corrected, models, None)
    kinds = {flag.kind for flag in reading.red_flags}
    flags = (*reading.red_flags, *(f for f in corrected.red_flags if f.kind not in kinds))
    # The rhythm does not depend on where the electrodes are. Its findings are in `corrected`.
    statements = reading.statements or tuple(
        replace(statement, label=None)
        for statement in corrected.statements
        if statement.section in (Section.RHYTHM, Section.ECTOPY)
    )
    return replace(
        reading,
        status="urgent" if flags else reading.status,
        headline=verdict.format_headline(statements, reading.quality, flags),
        statements=statements,
        red_flags=flags,
        corrected=corrected,
    )
