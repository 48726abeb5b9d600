"""The basic rhythm: exactly one statement, with the measured rate."""

import math
from collections.abc import Iterator
from dataclasses import replace

from heartglass.clinical.criteria import WIDE_QRS_MS
from heartglass.clinical.measurements import Measurements
from heartglass.clinical.red_flags import RedFlag
from heartglass.clinical.red_flags.av_block import analyze_av_conduction
from heartglass.clinical.vocabulary import get_display_name
from heartglass.interpretation.statements.codes import (
    ARRESTS,
    ATRIAL_TACHYARRHYTHMIAS,
    AV_BLOCKS,
    SINUS,
)
from heartglass.interpretation.statements.observations import Observations
from heartglass.interpretation.statements.statement import Section, Statement

BRADYCARDIA_BPM, TACHYCARDIA_BPM = 60, 100
# A window's output above this marks an intermittent finding in a long record.
MIN_WINDOW_PROBABILITY = 0.9
_SVT_BPM = 150
# RR irregularity, in percent: AF is rarely under the first limit, and sinus rhythm over the second.
_REGULAR_PERCENT, _IRREGULAR_PERCENT = 2.5, 6
_MIN_SUPPORT = 0.1
_MIN_PROBABILITY, _DEFINITE_PROBABILITY = 0.2, 0.5
# The model's flutter output is scaled by exp(weight * measured log-odds + bias).
_FLUTTER_WEIGHT, _FLUTTER_BIAS, _MAX_FLUTTER_SHIFT = 0.8, 1.3, 2.3
_P_WAVE_TEXTS = {0: "No P wave precedes the QRS.", 100: "A P wave precedes each QRS."}
_LABELS_BY_CODE = {"AFIB": ("AFIB",), "AFLT": ("AFLT",), "SVTAC": ("SVTAC", "PSVT")}


def build_rhythm_statements(observations: Observations) -> Iterator[Statement]:
    """Yield the basic rhythm, then any ventricular episode or pacing that accompanies it."""
    rhythm, pacing = (
        _build_underlying_rhythm_statement(observations),
        _build_pacing_statement(observations),
    )
    if pacing and pacing.section == Section.RHYTHM and rhythm.code not in ("AFIB", "AFLT"):
        rhythm, pacing = pacing, None
    arrests = [flag for flag in observations.flags if flag.code in ARRESTS]
    sustained = [flag for flag in arrests if _is_sustained(flag, observations.measurements)]
    is_explained = rhythm.certainty == "definite" and rhythm.code not in ("SVTAC", "UNDETERMINED")
    for flag in sustained:
        # AF or sinus tachycardia with a bundle branch block also raises an uncertain VT flag.
        if flag.code != "VT":
            yield observations.convert_flag(flag)
            return
        if flag.certain or not is_explained:
            yield observations.convert_flag(flag, _append_rate(flag.statement, observations))
            return
    yield rhythm
    for flag in arrests:
        if flag not in sustained:
            text = flag.statement if flag.code == "ASYSTOLE" else _describe_episode(flag)
            yield observations.convert_flag(flag, text, Section.ECTOPY)
    if pacing:
        yield _build_pacing_statement(observations, Section.CONDUCTION) or pacing


def _is_sustained(flag: RedFlag, measurements: Measurements) -> bool:
    if flag.start is None or flag.stop is None:
        return True
    return flag.stop - flag.start >= measurements.ecg.seconds / 2


def _describe_episode(flag: RedFlag) -> str:
    return f"{flag.statement} for {(flag.stop or 0) - (flag.start or 0):.1f} s"


def _append_rate(text: str, observations: Observations, prefix: str = "") -> str:
    rate = observations.measurements.heart_rate
    return text if rate is None else f"{text}, {prefix}{rate:.0f} bpm"


def _describe_beats(measurements: Measurements) -> str:
    irregularity, p_share = measurements.rr_irregularity, measurements.p_share
    facts = []
    if p_share is not None:
        facts.append(
            _P_WAVE_TEXTS.get(round(p_share), f"{p_share:.0f}% of the beats have a P wave.")
        )
    if irregularity is not None:
        is_regular = irregularity < _REGULAR_PERCENT
        facts.append("RR is regular." if is_regular else f"RR irregularity is {irregularity:.0f}%.")
    return " ".join(facts)


def _create_rhythm_statement(
    observations: Observations,
    code: str,
    text: str | None = None,
    *,
    definite: bool = True,
    label: str | None = None,
    measured: bool = False,
) -> Statement:
    return observations.create_statement(
        code,
        _append_rate(text or get_display_name(code), observations),
        definite=definite,
        label=label,
        measured=measured,
        criterion=observations.get_criterion(code),
        facts=_describe_beats(observations.measurements),
        quantities=("heart_rate",),
    )


def has_sinus_p_waves(measurements: Measurements) -> bool:
    """Whether most beats follow a P wave at a steady PR, and it is not inverted in lead II."""
    lead_ii = measurements.leads.get("II") if len(measurements.leads) > 1 else None
    is_inverted = lead_ii is not None and (lead_ii.p or 0) < -0.05
    return (measurements.p_share or 0) >= 70 and measurements.pr is not None and not is_inverted


def is_rhythm_plausible(code: str, measurements: Measurements) -> bool:
    irregularity = measurements.rr_irregularity
    if code == "AFIB":
        return irregularity is None or irregularity >= _REGULAR_PERCENT
    return code != "SVTAC" or (measurements.heart_rate or 0) > TACHYCARDIA_BPM


def _get_sinus_labels(observations: Observations) -> list[str]:
    """A model of one lead has no sinus label, and its NORM means a normal rhythm."""
    labels = [label for label in SINUS if label in observations.outputs]
    return labels or ["NORM"] * ("NORM" in observations.outputs)


def _build_underlying_rhythm_statement(observations: Observations) -> Statement:
    measurements = observations.measurements
    # The bundled models lack these labels, but a user's model may have them.
    if label := next(filter(observations.is_called, (*ARRESTS, "JUNCTIONAL")), None):
        return _create_rhythm_statement(observations, label, definite=False, label=label)
    sinus_labels = _get_sinus_labels(observations)
    sinus_probability = min(sum(map(observations.get_probability, sinus_labels)), 1)
    has_p_waves = has_sinus_p_waves(measurements)
    candidates = [
        code for code in ATRIAL_TACHYARRHYTHMIAS if is_rhythm_plausible(code, measurements)
    ]
    support = {k: observations.get_probability(*_LABELS_BY_CODE[k]) for k in candidates}
    # The model often divides its output among these rhythms, including one that is ruled out.
    probability = sum(observations.get_probability(*labels) for labels in _LABELS_BY_CODE.values())
    is_called = any(observations.is_called(*_LABELS_BY_CODE[k]) for k in candidates)
    if "AFIB" in candidates and observations.flutter_logit is not None:
        shift = _FLUTTER_WEIGHT * observations.flutter_logit + _FLUTTER_BIAS
        support["AFLT"] *= math.exp(min(shift, _MAX_FLUTTER_SHIFT))
    code = max(candidates, key=support.__getitem__)
    labels = _LABELS_BY_CODE[code]
    minimum = _DEFINITE_PROBABILITY if has_p_waves and not is_called else _MIN_PROBABILITY
    if (
        (is_called or probability >= minimum)
        and probability > sinus_probability
        and support[code] >= _MIN_SUPPORT
    ):
        # Wenckebach periods are irregular too, so that flag leaves AF in doubt.
        is_disputed = code == "AFIB" and any(flag.code == "2AVB" for flag in observations.flags)
        return _create_rhythm_statement(
            observations,
            code,
            definite=support[code] >= _DEFINITE_PROBABILITY and not is_disputed,
            label=observations.get_likeliest_label(*labels),
        )
    conduction = None if has_p_waves else analyze_av_conduction(measurements)
    if conduction and conduction.code == "JUNCTIONAL" and sinus_probability < _DEFINITE_PROBABILITY:
        text = _append_rate(conduction.name, observations)
        return observations.create_statement(
            conduction.code, text, definite=conduction.certain, facts=conduction.text
        )
    for code in candidates:
        if (
            output := observations.outputs.get(code)
        ) and output.peak >= MIN_WINDOW_PROBABILITY > output.value:
            text = f"Paroxysmal {get_display_name(code).lower()}"
            return _create_rhythm_statement(observations, code, text, definite=False, label=code)
    rate = measurements.heart_rate or 0
    if sinus_probability >= _DEFINITE_PROBABILITY or (has_p_waves and rate < _SVT_BPM):
        label = observations.get_likeliest_label(*sinus_labels)
        return _build_sinus_rhythm_statement(
            observations, label if sinus_probability >= _DEFINITE_PROBABILITY else None
        )
    criterion = observations.get_criterion("AFIB")
    if criterion and criterion.met and "AFIB" not in observations.outputs:
        return _create_rhythm_statement(observations, "AFIB", definite=False)
    is_regular = not is_rhythm_plausible("AFIB", measurements)
    is_narrow = (measurements.qrs or WIDE_QRS_MS) < WIDE_QRS_MS
    if observations.is_adult and rate >= _SVT_BPM and is_regular and is_narrow and not has_p_waves:
        return _create_rhythm_statement(observations, "SVTAC", definite=False)
    text = f"Undetermined rhythm: {_describe_undetermined_rhythm(observations)}"
    return _create_rhythm_statement(observations, "UNDETERMINED", text)


def _build_sinus_rhythm_statement(observations: Observations, label: str | None) -> Statement:
    """The rate is compared as printed, so that "60 bpm" is never bradycardia."""
    measurements = observations.measurements
    rate = round(measurements.heart_rate or BRADYCARDIA_BPM)
    if observations.is_called(*AV_BLOCKS) or any(f.code in AV_BLOCKS for f in observations.flags):
        # The ventricular rate is not the sinus rate.
        statement = _create_rhythm_statement(observations, "SR", label=label)
        return replace(
            statement, text=_append_rate("Sinus rhythm", observations, "ventricular rate ")
        )
    code = "SARRH" if observations.is_called("SARRH") else "SR"
    if observations.is_adult and not BRADYCARDIA_BPM <= rate <= TACHYCARDIA_BPM:
        code = "SBRAD" if rate < BRADYCARDIA_BPM else "STACH"
    return _create_rhythm_statement(
        observations,
        code,
        label=code if label and observations.is_called(code) else label,
        measured=has_sinus_p_waves(measurements) or code in ("SBRAD", "STACH"),
    )


def _describe_undetermined_rhythm(observations: Observations) -> str:
    measurements = observations.measurements
    irregularity, qrs = measurements.rr_irregularity, measurements.qrs
    rate = round(measurements.heart_rate or BRADYCARDIA_BPM) if observations.is_adult else 80
    words = [
        irregularity is not None
        and ("irregular" if irregularity > _IRREGULAR_PERCENT else "regular"),
        qrs and ("wide-complex" if round(qrs) >= WIDE_QRS_MS else "narrow-complex"),
        "tachycardia"
        if rate > TACHYCARDIA_BPM
        else "bradycardia"
        if rate < BRADYCARDIA_BPM
        else "rhythm",
    ]
    return " ".join(word for word in words if isinstance(word, str))


def is_ventricular_paced(observations: Observations) -> bool:
    """Whether the dominant QRS is paced, so that its shape carries no diagnosis."""
    pacing, measurements = observations.pacing, observations.measurements
    if pacing and 2 * len(pacing.ventricular) >= len(measurements.beats) > 0:
        return True
    is_atrial_only = bool(pacing and pacing.atrial and not pacing.ventricular)
    is_wide = (measurements.qrs or 0) >= WIDE_QRS_MS
    return observations.is_called("PACE") and is_wide and not is_atrial_only


def _build_pacing_statement(
    observations: Observations, section: Section | None = None
) -> Statement | None:
    """Pacing is the basic rhythm unless its spikes precede fewer than half of the beats."""
    pacing, is_called = observations.pacing, observations.is_called("PACE")
    atrial, ventricular = (len(pacing.atrial), len(pacing.ventricular)) if pacing else (0, 0)
    if not (atrial or ventricular or is_called):
        return None
    beat_count = len(observations.measurements.beats)
    is_intermittent = 0 < 2 * max(atrial, ventricular) < beat_count and not is_called
    chamber = "AV sequential" if atrial and ventricular else "Atrial" if atrial else "Ventricular"
    text = f"{chamber} pacing" if atrial or ventricular else "Pacing"
    if is_intermittent:
        text, section = f"{text} in some beats", Section.CONDUCTION
    elif section is None:
        text = _append_rate(text.replace("Pacing", "Paced rhythm"), observations)
    return observations.create_statement(
        "PACE",
        text,
        definite=atrial + ventricular >= 2 or observations.get_probability("PACE") >= 0.5,
        label="PACE" if is_called else None,
        measured=bool(atrial or ventricular),
        facts=f"{len(pacing.spikes)} pacing spikes were found." if pacing else "",
        quantities=("heart_rate",),
        section=section,
    )
