"""AV conduction from P waves that were found independently of the QRS: block by name."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from heartglass.clinical.criteria import WIDE_QRS_MS
from heartglass.clinical.measurements import Measurements, compute_rr_intervals
from heartglass.clinical.red_flags.flag import RedFlag, create_flag
from heartglass.clinical.red_flags.intervals import has_plain_rhythm
from heartglass.clinical.red_flags.ventricular import preprocess_ecg
from heartglass.waves import atrial
from heartglass.waves.detector import Peaks

_HALF_P_S = 0.05
_MAX_HIDDEN_BLOCK_BPM, _ATRIAL_LEADS = 70, ("II", "V1")
_MIN_PR_S, _MAX_PR_S = 0.1, 0.62
# The ventricles are refractory for this long after a QRS onset, whatever the AV node does.
_REFRACTORY_S = 0.5
# Sinus P waves keep their interval within this fraction; an earlier one is an ectopic.
_PP_TOLERANCE = 0.2
# Faster atrial waves are flutter, in which block is physiological. An atrial tachycardia can also
# be flutter of which every second wave was found, so its block is never certain.
_MIN_PP_S, _MIN_SINUS_PP_S = 0.31, 0.45
_REGULAR_RR_SPREAD = 0.05
# A wide rhythm above these rates is far more often paced than an escape rhythm.
_MAX_ESCAPE_BPM, _SLOW_ESCAPE_BPM = {"narrow": 72, "wide": 56}, 47
_DISSOCIATED_PR_S, _WENCKEBACH_PR_S = 0.09, 0.03


class BlockPattern(StrEnum):
    MOBITZ_I = "mobitz-1"
    MOBITZ_II = "mobitz-2"
    TWO_TO_ONE = "2:1"
    HIGH_GRADE = "high-grade"
    COMPLETE = "complete"
    JUNCTIONAL = "junctional"


_CODES_AND_NAMES = {
    BlockPattern.MOBITZ_I: ("2AVB", "Second-degree AV block, Mobitz I (Wenckebach)"),
    BlockPattern.MOBITZ_II: ("2AVB", "Second-degree AV block, Mobitz II"),
    BlockPattern.TWO_TO_ONE: ("2AVB", "Second-degree AV block, 2:1"),
    BlockPattern.HIGH_GRADE: ("2AVB", "High-grade second-degree AV block"),
    BlockPattern.COMPLETE: ("3AVB", "Complete AV block"),
    BlockPattern.JUNCTIONAL: ("JUNCTIONAL", "Junctional rhythm"),
}


@dataclass(frozen=True)
class AvConduction:
    """`text` gives the evidence. `blocked_p` has the times of non-conducted P waves."""

    pattern: BlockPattern
    text: str
    certain: bool
    blocked_p: tuple[float, ...] = ()

    @property
    def code(self) -> str:
        return _CODES_AND_NAMES[self.pattern][0]

    @property
    def name(self) -> str:
        return _CODES_AND_NAMES[self.pattern][1]


def analyze_av_conduction(measurements: Measurements) -> AvConduction | None:
    """Name the block or junctional rhythm in a strip; None if there is neither."""
    beats = measurements.beats
    if len(beats) < 3 or measurements.heart_rate is None:
        return None
    ecg = measurements.ecg
    if has_plain_rhythm(measurements):
        # Only 2:1 block with a P wave inside each T wave is left, which the network must exclude.
        if measurements.heart_rate > _MAX_HIDDEN_BLOCK_BPM:
            return _find_retrograde_p(measurements)
        if measurements.leads.keys() >= set(_ATRIAL_LEADS):
            ecg = ecg.select(_ATRIAL_LEADS)
    peaks = atrial.find_p_peaks(preprocess_ecg(ecg), beats.r_peak[beats.typical])
    return classify_conduction(measurements, peaks)


def classify_conduction(measurements: Measurements, peaks: Peaks) -> AvConduction | None:
    """`peaks` are the candidate P waves. One that the delineator also found is more probable."""
    onsets, ends = measurements.beats.p_waves.T
    is_delineated = ((peaks.times[:, None] > onsets) & (peaks.times[:, None] < ends)).any(axis=1)
    peaks = Peaks(peaks.times, 1 - (1 - peaks.probabilities) * np.where(is_delineated, 0.3, 1))
    if len(peaks.beats) < max(0.5 * len(measurements.beats), 4):
        return _classify_without_p(measurements)
    intervals = np.diff(peaks.beats)
    pp_s = float(np.median(intervals[intervals < 1.4 * np.percentile(intervals, 30)]))
    if pp_s < _MIN_PP_S:
        return None
    waves = _complete_p_series(peaks, pp_s, measurements.beats.qrs_on)
    return (
        _find_complete_block(measurements, waves, pp_s)
        or _find_second_degree_block(measurements, waves, pp_s)
        or _find_dissociation(measurements, peaks)
        or _find_retrograde_p(measurements)
    )


def _complete_p_series(peaks: Peaks, pp_s: float, qrs_on: np.ndarray) -> Peaks:
    """Add the P waves that the atrial rate predicts, if they are faint or inside a QRS."""
    times, probabilities = list(peaks.beats), list(peaks.probabilities[peaks.probabilities >= 0.5])
    for left, right in zip(peaks.beats[:-1], peaks.beats[1:], strict=True):
        if abs((right - left) / pp_s - 2) < _PP_TOLERANCE:
            middle = (left + right) / 2
            faint = peaks.probabilities[np.abs(peaks.times - middle) < 0.08].max(initial=0)
            if faint or np.abs(qrs_on + 0.06 - middle).min() < 0.12:
                times.append(middle)
                probabilities.append(faint)
    order = np.argsort(times)
    return Peaks(np.array(times)[order], np.array(probabilities)[order])


def _select_typical_rr(measurements: Measurements) -> np.ndarray:
    """The RR intervals in seconds between adjacent typical beats, with no gap between them."""
    typical = measurements.beats.typical
    rr_s = compute_rr_intervals(measurements.ecg, measurements.beats)[typical[:-1] & typical[1:]]
    return rr_s[~np.isnan(rr_s)]


def _has_regular_rhythm(measurements: Measurements) -> bool:
    """Whether the RR intervals between typical beats are nearly constant."""
    if len(rr_s := _select_typical_rr(measurements)) < 2:
        return False
    return bool(np.percentile(np.abs(rr_s / np.median(rr_s) - 1), 80) < _REGULAR_RR_SPREAD)


def _find_complete_block(
    measurements: Measurements, waves: Peaks, pp_s: float
) -> AvConduction | None:
    """A slow, regular ventricular rhythm under faster P waves, with no constant PR."""
    beats = measurements.beats
    onsets = beats.qrs_on[beats.typical & (beats.qrs_on > waves.times[0])]
    if len(onsets) < 3 or not _has_regular_rhythm(measurements):
        return None
    rr_s = float(np.median(_select_typical_rr(measurements)))
    width = "wide" if (measurements.qrs or 0) >= WIDE_QRS_MS else "narrow"
    if rr_s < max(60 / _MAX_ESCAPE_BPM[width], 1.1 * pp_s):
        return None
    if np.mean(np.abs(np.diff(waves.times) / pp_s - 1) < _PP_TOLERANCE) < 0.6:
        return None
    pr_s = onsets - waves.times[np.searchsorted(waves.times, onsets) - 1]
    # The median change ignores one missed P wave; a slow drift adds up over the strip.
    if np.median(np.abs(np.diff(pr_s))) * (len(pr_s) - 1) < _DISSOCIATED_PR_S:
        return None
    if np.median(np.abs(pr_s - np.median(pr_s))) < 0.02:
        return None
    text = (
        f"P waves at {60 / pp_s:.0f} per minute are unrelated to a regular, {width} escape rhythm "
        f"at {60 / rr_s:.0f} bpm."
    )
    return AvConduction(
        BlockPattern.COMPLETE,
        text,
        bool(waves.probabilities.mean() > 0.7),
        tuple(waves.times.tolist()),
    )


def _find_second_degree_block(
    measurements: Measurements, waves: Peaks, pp_s: float
) -> AvConduction | None:
    """P waves that come on time and have no QRS, named by the PR intervals around them."""
    ecg, beats, times = measurements.ecg, measurements.beats, waves.times
    # Each QRS belongs to the last P wave that is early enough to have conducted it.
    source = np.searchsorted(times, beats.qrs_on - _MIN_PR_S + _HALF_P_S) - 1
    pr_s = np.full(len(times), np.nan)
    pr_s[source[source >= 0][::-1]] = (beats.qrs_on - times[source] + _HALF_P_S)[source >= 0][::-1]
    pr_s[pr_s > _MAX_PR_S] = np.nan

    cycle = np.searchsorted(beats.qrs_on, times) - 1
    rr_s = np.append(compute_rr_intervals(ecg, beats), np.nan)[cycle]
    is_on_time = np.abs(np.diff(times) / pp_s - 1) < _PP_TOLERANCE
    is_sinus = np.append(False, is_on_time) & np.append(is_on_time, False)
    # A P wave just after a premature beat meets refractory tissue, which is not block.
    has_p = ~np.isnan(pr_s[source]) & (source >= 0)
    is_premature = np.append(False, np.diff(beats.qrs_on) < 0.95 * pp_s) | ~beats.typical | ~has_p
    is_refractory = is_premature[cycle] & (times - beats.qrs_on[cycle] < _REFRACTORY_S)
    is_blocked = np.isnan(pr_s) & is_sinus & ~is_refractory & (rr_s > 1.3 * pp_s)
    blocked = np.flatnonzero(is_blocked)
    if not len(blocked):
        return None
    # A dropped beat corroborates its P wave. At a fixed ratio, a T or U wave could imitate one.
    has_dropped_beat = rr_s[blocked].max() > 1.35 * np.percentile(np.diff(beats.qrs_on), 25)
    probability = waves.probabilities[blocked].mean()
    if probability < 0.6 if has_dropped_beat else probability < 0.8 or len(blocked) < 2:
        return None

    is_conducted = np.pad(~np.isnan(pr_s), 2)
    # Only a block that follows two conducted waves can be typed by its PR intervals.
    typed = blocked[is_conducted[blocked] & is_conducted[blocked + 1]]
    shortening = pr_s[typed - 1] - np.fmin(pr_s[typed + 1], pr_s[typed - 2])
    if (np.diff(blocked) == 1).sum() >= 2:
        pattern, evidence = BlockPattern.HIGH_GRADE, "Consecutive P waves fail to conduct."
    elif not len(typed) and len(blocked) > 1:
        pattern, evidence = BlockPattern.TWO_TO_ONE, "Every second P wave conducts."
    elif len(typed) and np.median(shortening) < _WENCKEBACH_PR_S:
        pattern, evidence = BlockPattern.MOBITZ_II, "PR is constant before and after."
    elif np.nanmax(pr_s, initial=0) - np.nanmin(pr_s, initial=1) >= _WENCKEBACH_PR_S:
        pattern = BlockPattern.MOBITZ_I
        evidence = (
            f"PR varies from {1000 * np.nanmin(pr_s):.0f} to {1000 * np.nanmax(pr_s):.0f} ms."
        )
    else:
        return None
    count = "One P wave has" if len(blocked) == 1 else f"{len(blocked)} P waves have"
    text = (
        f"{count} no QRS, from {times[blocked[0]]:.1f} s, at an atrial rate of "
        f"{60 / pp_s:.0f} per minute. {evidence}"
    )
    certain = bool(waves.probabilities[blocked].sum() > 1.6) and pp_s >= _MIN_SINUS_PP_S
    return AvConduction(pattern, text, certain, tuple(times[blocked].tolist()))


def _classify_without_p(measurements: Measurements) -> AvConduction | None:
    rate = measurements.heart_rate or 0
    if rate > 100 or (measurements.p_share or 0) > 50 or not _has_regular_rhythm(measurements):
        return None
    text = f"The rhythm is regular at {rate:.0f} bpm, with no P wave before the QRS."
    if (measurements.qrs or 0) < WIDE_QRS_MS:
        return AvConduction(BlockPattern.JUNCTIONAL, text, False)
    return AvConduction(BlockPattern.COMPLETE, text, False) if rate < _SLOW_ESCAPE_BPM else None


def _find_dissociation(measurements: Measurements, peaks: Peaks) -> AvConduction | None:
    """A slow rhythm with clear P waves and no PR, where faint waves leave the series incomplete."""
    rate, qrs_on = measurements.heart_rate or 0, measurements.beats.qrs_on
    if rate >= 50 or measurements.pr is not None or (peaks.probabilities > 0.6).sum() < 4:
        return None
    # The clear waves establish that there are P waves, so fainter ones count too.
    times = peaks.times[peaks.probabilities > 0.3]
    following = np.append(qrs_on, np.inf)[np.searchsorted(qrs_on, times)]
    delays = (following - times)[np.isfinite(following)]
    if len(delays) < 3 or np.ptp(delays) < 2 * _DISSOCIATED_PR_S:
        return None
    text = f"P waves have no constant relation to a slow rhythm at {rate:.0f} bpm."
    return AvConduction(BlockPattern.COMPLETE, text, False, tuple(times.tolist()))


def _find_retrograde_p(measurements: Measurements) -> AvConduction | None:
    """An inverted P wave just before the QRS comes from the junction."""
    lead_ii, pr_ms = measurements.leads.get("II"), measurements.pr
    if lead_ii is None or (lead_ii.p or 0) > -0.05 or pr_ms is None or pr_ms >= 120:
        return None
    text = f"The P wave is inverted in II, and PR is {pr_ms:.0f} ms."
    return AvConduction(BlockPattern.JUNCTIONAL, text, False)


def detect_av_block(measurements: Measurements) -> RedFlag | None:
    """The flag of a block. Junctional rhythm has none."""
    conduction = analyze_av_conduction(measurements)
    if conduction is None or conduction.pattern == BlockPattern.JUNCTIONAL:
        return None
    times = conduction.blocked_p
    return create_flag(
        "blocked-p",
        conduction.text,
        name=conduction.name,
        code=conduction.code,
        certain=conduction.certain,
        start=times[0] - 2 * _HALF_P_S if times else None,
        stop=times[-1] + 2 * _HALF_P_S if times else None,
    )
