"""Acute ischaemia with its territory, from the ST segments and T waves of the median beat.

J-point limits are the Fourth Universal Definition's (Thygesen et al., 2018). The limits of the
other patterns were chosen on development records.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from heartglass.clinical.amplitudes import Amplitudes, measure_amplitudes
from heartglass.clinical.criteria import WIDE_QRS_MS
from heartglass.clinical.measurements import Measurements
from heartglass.clinical.quality import Quality
from heartglass.clinical.quantities import CONTIGUOUS
from heartglass.clinical.red_flags.flag import RedFlag, create_flag
from heartglass.clinical.red_flags.infarct_score import InfarctScore, compute_infarct_score
from heartglass.clinical.red_flags.intervals import TACHYCARDIA_BPM
from heartglass.ecg import Ecg
from heartglass.ecg.leads import LIMB, STANDARD
from heartglass.waves.median import MedianBeat

Leads = Mapping[str, Amplitudes]
# A tachyarrhythmia depresses the ST segment without any occlusion.
_RATE_RELATED_BPM = 140
_POSTERIOR, _RIGHT_SIDED = ("V7", "V8", "V9"), ("V3R", "V4R", "V5R", "V6R")
_PAIRS = {
    **CONTIGUOUS,
    "lateral": tuple(pair for pair in CONTIGUOUS["lateral"] if pair != ("V4", "V5")),
    "anterior": (*CONTIGUOUS["anterior"], ("V4", "V5")),
    "posterior": (*pairwise(_POSTERIOR), ("V7", "V9")),
    "right ventricular": tuple(pairwise(_RIGHT_SIDED)),
}
_RECIPROCAL_LEADS = {
    "inferior": ("I", "aVL"),
    "anterior": ("II", "III", "aVF"),
    "lateral": ("III", "aVF"),
    "posterior": ("V1", "V2", "V3"),
}
_LEAD_NAMES = {name.upper(): name for name in (*STANDARD, *_POSTERIOR, *_RIGHT_SIDED)}
_MIN_SPIKE_OFFSET_MV, _MIN_ATRIAL_SPIKE_OFFSET_MV = 0.08, 0.2
_MIN_BEATS_FOR_SMALL_LEVELS = 4
# The infarct score raises a flag above the first logit, and vetoes minor elevation under the other.
_RECENT_INFARCT_LOGIT, _NO_INFARCT_LOGIT = -0.5, -4.5
_SCORED_LEADS = {
    "inferior": ("II", "III", "aVF"),
    "anterior": ("I", "aVL", "V2", "V3", "V4", "V5"),
}
_ADVICE = "Exclude acute infarction."


class _Sign(NamedTuple):
    """The walls and leads that show a pattern."""

    walls: tuple[str, ...]
    leads: tuple[str, ...]

    @property
    def territory(self) -> str:
        *others, last = self.walls
        return f"{', '.join(others)} and {last}" if others else last


def _get_elevation(wave: Amplitudes) -> float:
    return min(wave.st, wave.st_60)


def _get_depression(wave: Amplitudes) -> float:
    """The smaller of the depressions at J and J + 60 ms, which discounts an upsloping segment."""
    return -max(wave.st, wave.st_60)


def _get_net_depth(wave: Amplitudes) -> float:
    """Positive for a mainly negative QRS."""
    return max(wave.q, wave.s) - wave.r


def _find_contiguous(leads: Leads, test: Callable[[str, Amplitudes], bool]) -> _Sign | None:
    """The walls where two contiguous leads pass `test`."""
    passed = {lead for lead, wave in leads.items() if test(lead, wave)}
    pairs = [(wall, pair) for wall in _PAIRS for pair in _PAIRS[wall] if passed >= set(pair)]
    # V4R or V8 is often recorded alone.
    for wall, group in (("posterior", _POSTERIOR), ("right ventricular", _RIGHT_SIDED)):
        recorded = [lead for lead in group if lead in leads]
        if len(recorded) == 1 and recorded[0] in passed:
            pairs.append((wall, (recorded[0], recorded[0])))
    involved = tuple(lead for lead in leads if any(lead in pair for _, pair in pairs))
    return _Sign(tuple(dict.fromkeys(wall for wall, _ in pairs)), involved) if pairs else None


def _format_levels(leads: Leads, names: Sequence[str]) -> str:
    return ", ".join(f"{abs(leads[name].st):.2f} mV in {name}" for name in names)


def get_st_limit(lead: str, ecg: Ecg) -> float:
    """The J-point limit in mV. An unknown sex or age gets the lower limit."""
    male_age = ecg.age if ecg.sex == "male" and ecg.age is not None else float("inf")
    if lead in ("V2", "V3"):
        return 0.15 if ecg.sex != "male" else 0.25 if male_age < 40 else 0.2
    if lead in _POSTERIOR:
        return 0.1 if male_age < 40 else 0.05
    return 0.05 if lead in _RIGHT_SIDED and male_age >= 30 else 0.1


def _flag_infarct(name: str, text: str, sign: _Sign, *, certain: bool = False) -> RedFlag:
    return create_flag(
        "st-elevation",
        f"{text} {_ADVICE}",
        name=name,
        code="STEMI",
        statement=f"Acute {sign.territory} infarction",
        certain=certain,
        leads=sign.leads,
    )


def _is_early_repolarisation(leads: Leads, sign: _Sign) -> bool:
    """Whether the elevation is small beside upright T waves, and the QRS is large and has no Q."""
    # The limits of V2 and V3 already allow for normal elevation, so less is excused there.
    max_ratio = 0.25 if {"V2", "V3"} <= set(sign.leads) else 0.35
    return all(
        lead in STANDARD
        and wave.st / max_ratio < (wave.t or 0) < 0.7 * wave.qrs
        and wave.q < 0.2 * wave.qrs
        for lead, wave in leads.items()
        if lead in sign.leads and lead != "V1"
    )


def _detect_st_elevation(leads: Leads, ecg: Ecg) -> RedFlag | None:
    def exceeds_limit(lead: str, wave: Amplitudes, factor: float = 1) -> bool:
        # A deep S wave, as in hypertrophy, raises the ST segment in proportion.
        limit = max(get_st_limit(lead, ecg), 0.12 * _get_net_depth(wave))
        return _get_elevation(wave) >= factor * limit

    sign = _find_contiguous(leads, exceeds_limit)
    if sign is None:
        return None
    opposite = {lead for wall in sign.walls for lead in _RECIPROCAL_LEADS.get(wall, ())}
    reciprocal = [k for k in leads if k in opposite and _get_depression(leads[k]) >= 0.05]
    is_marked = _find_contiguous(leads, lambda lead, wave: exceeds_limit(lead, wave, 1.6))
    if not is_marked and not reciprocal and _is_early_repolarisation(leads, sign):
        return None
    text = f"The J point is raised by {_format_levels(leads, sign.leads)}"
    text += f", with reciprocal depression in {', '.join(reciprocal)}." if reciprocal else "."
    if ecg.sex is None and {"V2", "V3"} & set(sign.leads):
        text += " The sex is unknown, so V2 and V3 have the lower limit of 0.15 mV."
    name = f"{sign.territory.capitalize()} ST elevation"
    return _flag_infarct(name, text, sign, certain=bool(reciprocal and is_marked))


def _detect_reciprocal_pattern(leads: Leads) -> RedFlag | None:
    """Elevation under the limit counts if the opposite limb lead is depressed."""
    for wall, pair, opposite in (
        ("inferior", ("III", "aVF"), "aVL"),
        ("lateral", ("I", "aVL"), "III"),
    ):
        if not {*pair, opposite} <= set(leads):
            continue
        # Left ventricular strain gives the same levels, in proportion to the QRS.
        is_raised = all(
            _get_elevation(leads[k]) >= max(0.055, 0.1 * _get_net_depth(leads[k])) for k in pair
        )
        limit = 0.025 if wall == "inferior" and (leads[opposite].t or 0) < 0 else 0.05
        if is_raised and _get_depression(leads[opposite]) >= limit:
            text = (
                f"The J point is raised by {_format_levels(leads, pair)}, and depressed by "
                f"{_format_levels(leads, [opposite])}."
            )
            name = f"{wall.capitalize()} ST elevation with reciprocal depression"
            return _flag_infarct(name, text, _Sign((wall,), (*pair, opposite)))
    return None


def _detect_hyperacute_t(leads: Leads) -> RedFlag | None:
    """T waves that are large for their QRS, with a reciprocal T wave or a depressed J point."""

    def is_large(lead: str, wave: Amplitudes) -> bool:
        return (wave.t or 0) >= max(0.7 * wave.qrs, 0.6 if lead.startswith("V") else 0.3)

    sign = _find_contiguous(leads, is_large)
    if sign is None:
        return None
    # An inverted T wave in III is normal, so it is no reciprocal change.
    names = {lead for wall in sign.walls for lead in _RECIPROCAL_LEADS.get(wall, ())} - {"III"}
    opposite = [wave for lead, wave in leads.items() if lead in names]
    has_reciprocal = any(wave.st_60 <= -0.025 and (wave.t or 0) < 0 for wave in opposite)
    is_de_winter = sum(leads[lead].st <= -0.1 for lead in sign.leads) >= 2
    if not has_reciprocal and not is_de_winter:
        return None
    heights = ", ".join(f"{leads[lead].t:.2f} mV in {lead}" for lead in sign.leads)
    support = "a depressed J point (de Winter pattern)" if is_de_winter else "reciprocal change"
    text = f"The T waves are large for their QRS, {heights}, with {support}."
    return _flag_infarct(f"Hyperacute {sign.territory} T waves", text, sign)


def _detect_sgarbossa(leads: Leads, margin_mv: float) -> RedFlag | None:
    """The modified Sgarbossa rule (Smith et al., 2012), with `margin_mv` added to each limit."""
    limit = 0.1 + margin_mv

    def is_discordant(lead: str, wave: Amplitudes) -> bool:
        # In a small or biphasic QRS the ratio is mostly measurement error.
        is_negative = _get_net_depth(wave) > max(wave.r, 0.5)
        return is_negative and _get_elevation(wave) >= 0.25 * max(wave.q, wave.s) + margin_mv

    # An earlier peak is a pacing spike, and a QRS with a smaller area has no direction.
    criteria: dict[str, Callable[[str, Amplitudes], bool]] = {
        "concordant elevation": lambda _, w: (
            _get_elevation(w) >= limit and w.r > 2 * max(w.q, w.s) and w.r_peak_ms > 20
        ),
        "concordant depression": lambda lead, w: (
            lead in ("V1", "V2", "V3") and _get_depression(w) >= limit and w.qrs_area < -15
        ),
        "discordant elevation over 25% of the S wave": is_discordant,
    }
    for description, test in criteria.items():
        names = tuple(k for k, wave in leads.items() if k != "aVR" and test(k, wave))
        if names:
            walls = [wall for wall in _PAIRS if any(set(p) & set(names) for p in _PAIRS[wall])]
            sign = _Sign(("posterior",) if "depression" in description else tuple(walls), names)
            text = f"The QRS is wide, with {description}: {_format_levels(leads, names)}."
            return _flag_infarct("Modified Sgarbossa criteria met", text, sign)
    return None


def _detect_posterior_pattern(leads: Leads, is_wide: bool, rate_bpm: float) -> RedFlag | None:
    """Depression that is maximal in V1-V4 mirrors elevation over the posterior wall."""
    depression = {lead: _get_depression(wave) for lead, wave in leads.items()}

    def get_limit(wave: Amplitudes) -> float:
        # Right bundle branch block and strain depress ST in proportion to R, and invert T.
        return max(0.05, wave.r * (0.25 if is_wide else 0.15 if (wave.t or 0) < 0 else 0.04))

    anterior = tuple(
        lead
        for lead in leads
        if lead in ("V1", "V2", "V3", "V4") and depression[lead] >= get_limit(leads[lead])
    )
    lateral = max(depression.get(lead, 0) for lead in ("V5", "V6"))
    if len(anterior) < 2 or max(depression[lead] for lead in anterior) < max(0.09, 1.2 * lateral):
        return None
    text = f"The ST segment is depressed by {_format_levels(leads, anterior)}"
    if rate_bpm > _RATE_RELATED_BPM:
        text += ". Repeat the ECG at a lower rate to exclude posterior infarction."
        name = "ST depression that may be rate-related"
        return create_flag("st-depression", text, name=name, leads=anterior)
    return create_flag(
        "st-depression",
        f"{text}, more than in V5 and V6. Record V7-V9 to exclude posterior infarction.",
        name="ST depression of posterior infarction",
        code="STEMI",
        statement="Acute posterior infarction",
        certain=False,
        leads=anterior,
    )


def _detect_widespread_depression(leads: Leads) -> RedFlag | None:
    deep = tuple(lead for lead, wave in leads.items() if _get_depression(wave) >= 0.1)
    if len(deep) < 6 or "aVR" not in leads or leads["aVR"].st < 0.08:
        return None
    text = (
        f"The ST segment is depressed by {_format_levels(leads, deep)}, and raised in aVR. "
        "Exclude left main or multivessel ischaemia."
    )
    return create_flag("st-depression", text, name="Widespread ST depression", leads=deep)


def _detect_evolving_infarct(leads: Leads) -> RedFlag | None:
    """Hours after an occlusion the elevation is under its limit, R is lost and T has inverted."""

    def is_evolving(lead: str, wave: Amplitudes) -> bool:
        has_lost_r = wave.q >= max(0.1, 0.3 * wave.r) or wave.r < 0.15
        return (
            lead != "V1" and has_lost_r and _get_elevation(wave) >= 0.035 and (wave.t or 0) <= -0.1
        )

    sign = _find_contiguous(leads, is_evolving)
    if sign is None:
        return None
    text = (
        f"The J point is raised by {_format_levels(leads, sign.leads)}, with Q waves or lost R "
        "waves, and inverted T waves. An old infarct can look the same."
    )
    flag = _flag_infarct(f"{sign.territory.capitalize()} ST elevation with T inversion", text, sign)
    return replace(flag, statement=f"Recent {sign.territory} infarction")


def _detect_wellens_pattern(leads: Leads) -> RedFlag | None:
    deep = tuple(k for k in ("V2", "V3", "V4") if k in leads and (leads[k].t or 0) <= -0.5)
    if len(deep) < 2:
        return None
    depths = ", ".join(f"{leads[lead].t:.2f} mV in {lead}" for lead in deep)
    text = f"The T wave reaches {depths}. Exclude a critical LAD stenosis (Wellens pattern)."
    return create_flag("st-depression", text, name="Deep anterior T-wave inversion", leads=deep)


def _flag_recent_infarct(leads: Leads, score: InfarctScore) -> RedFlag | None:
    """The score needs measured signs in its wall, so that a reader can check the flag."""
    wall = {lead: leads[lead] for lead in _SCORED_LEADS[score.wall]}
    signs = {
        "ST elevation": {k: w.st_60 for k, w in wall.items() if _get_elevation(w) >= 0.02},
        "T inversion": {k: -(w.t or 0) for k, w in wall.items() if (w.t or 0) <= -0.05},
        "Q waves": {k: w.q for k, w in wall.items() if w.q >= max(0.1, 0.25 * w.r)},
    }
    names = tuple(lead for lead in wall if any(lead in sizes for sizes in signs.values()))
    if score.logit < _RECENT_INFARCT_LOGIT or len(names) < 2:
        return None
    facts = "; ".join(
        f"{sign} of {', '.join(f'{size:.2f} mV in {lead}' for lead, size in sizes.items())}"
        for sign, sizes in signs.items()
        if sizes
    )
    text = (
        f"A learned score finds the pattern of a recent infarct: {facts}. "
        "An old infarct can look the same. Compare with an earlier ECG, and check troponin."
    )
    kind = "st-elevation" if signs["ST elevation"] else "st-depression"
    name = f"Possible recent {score.wall} infarction"
    return create_flag(kind, text, name=name, certain=False, leads=names)


def _has_secondary_elevation(leads: Leads) -> bool:
    """Whether a wide QRS has the shape of LBBB or pacing: negative in V1, or in II and III."""
    is_negative = {lead: wave.qrs_area < 0 for lead, wave in leads.items()}
    return is_negative.get("V1", True) or all(is_negative.get(k, False) for k in ("II", "III"))


def _measure_without_spike(median: MedianBeat, min_offset_mv: float) -> tuple[Leads, float] | None:
    """Amplitudes from the diastolic level, if a pacing spike displaces the level at QRS onset.

    At 100 Hz a spike is too broad for conditioning to remove. The second value is the error in mV
    that the decay of the spike may leave in the ST segment.
    """
    level = np.median(median.slice_interval(median.qrs_on - 0.2, median.qrs_on - 0.05), axis=1)
    after_t = median.slice_interval(np.fmax(median.t_off, median.qrs_off + 0.3), median.ecg.seconds)
    # A P or T wave can displace one diastolic level, but not both in the same direction.
    if not (level * np.median(after_t, axis=1) > min_offset_mv**2).any():
        return None
    ecg = median.ecg.with_signal(median.ecg.signal - level[:, None])
    amplitudes = measure_amplitudes(replace(median, ecg=ecg, qrs_on=median.qrs_on + 0.03))
    return amplitudes, max(_MIN_SPIKE_OFFSET_MV, 0.5 * float(np.nanmax(np.abs(level))))


def detect_ischaemia(measurements: Measurements, quality: Quality) -> Iterator[RedFlag | None]:
    """Yield each pattern's flag or None, the most specific first."""
    if not quality.amplitudes_reliable or measurements.median is None:
        return
    is_wide = (measurements.qrs or 0) >= WIDE_QRS_MS
    # Before a narrow QRS the spike is atrial. In a tachycardia there is no diastole to compare.
    has_diastole = is_wide or (measurements.heart_rate or 0) <= TACHYCARDIA_BPM
    min_offset_mv = _MIN_SPIKE_OFFSET_MV if is_wide else _MIN_ATRIAL_SPIKE_OFFSET_MV
    corrected = _measure_without_spike(measurements.median, min_offset_mv) if has_diastole else None
    amplitudes, margin_mv = corrected or (measurements.leads, 0)
    leads = {
        _LEAD_NAMES[lead.upper()]: wave
        for lead, wave in amplitudes.items()
        if lead.upper() in _LEAD_NAMES and lead not in quality.affected_leads
    }
    is_paced = corrected or (quality.pacing and quality.pacing.ventricular)
    if is_wide and (is_paced or _has_secondary_elevation(leads)):
        # A monitor's one or two leads have no diagnostic filter or position.
        if len(leads) >= len(LIMB):
            yield _detect_sgarbossa(leads, margin_mv)
        return
    yield _detect_st_elevation(leads, measurements.ecg)
    # Levels under 0.1 mV need a median of several beats.
    score = None
    if measurements.beats.typical.sum() >= _MIN_BEATS_FOR_SMALL_LEVELS:
        if not (is_wide or corrected or quality.pacing) and leads.keys() >= set(STANDARD):
            score = compute_infarct_score(measurements)
        if score is None or score.logit > _NO_INFARCT_LOGIT:
            yield _detect_reciprocal_pattern(leads)
        yield _detect_hyperacute_t(leads)
        yield _detect_evolving_infarct(leads)
    yield _detect_posterior_pattern(leads, is_wide, measurements.heart_rate or 0)
    yield _detect_widespread_depression(leads)
    if not is_wide:
        yield _detect_wellens_pattern(leads)
    if score:
        yield _flag_recent_infarct(leads, score)
