"""Apply the rules, and resolve conflicts between the network and the beats."""

from collections.abc import Iterator

import numpy as np

from heartglass.clinical.criteria import WIDE_QRS_MS
from heartglass.clinical.measurements import Measurements
from heartglass.clinical.quality import Quality
from heartglass.clinical.red_flags import intervals
from heartglass.clinical.red_flags.av_block import detect_av_block
from heartglass.clinical.red_flags.flag import RedFlag
from heartglass.clinical.red_flags.ischaemia import detect_ischaemia
from heartglass.clinical.red_flags.ventricular import (
    SUSTAINED_S,
    find_ventricular_episodes,
    flag_ventricular_episode,
    preprocess_ecg,
)
from heartglass.conditioning import ProblemKind
from heartglass.ecg.filters import interpolate_gaps
from heartglass.waves.ventricular import FRAME_S, RhythmClass, classify_frames

_VENTRICULAR = [RhythmClass.VT, RhythmClass.VF]
_MAX_ABERRANT_BPM = 140
_MAX_ARTEFACT = 0.4
_MIN_TYPICAL_SHARE = 0.8


def _average_frames(
    probabilities: np.ndarray, start: float | None, stop: float | None
) -> np.ndarray:
    """Each class's mean over the valid frames of a span; None is an end of the strip."""
    frames = probabilities[:, int((start or 0) / FRAME_S) : round(stop / FRAME_S) if stop else None]
    return np.nansum(frames, axis=1) / max(np.count_nonzero(~np.isnan(frames[0])), 1)


def _detect_pauses(measurements: Measurements, probabilities: np.ndarray) -> Iterator[RedFlag]:
    """Beatless spans, longest first, unless artefact or a ventricular rhythm fills them."""
    ecg = measurements.ecg
    qrs_mv = max((wave.qrs for wave in measurements.leads.values()), default=0)
    for start, stop in intervals.find_beatless_spans(ecg, measurements.beats.r_peak):
        interior = (start + 0.6, stop - 0.3)
        swing_mv = np.ptp(interpolate_gaps(ecg.crop(*interior).signal), axis=1).max()
        mean = _average_frames(probabilities, *interior)
        is_filled = mean[[*_VENTRICULAR, RhythmClass.ARTEFACT]].sum() > _MAX_ARTEFACT
        # The network's context includes the beats around a short pause, but not a long one.
        has_beats = stop - start >= intervals.ASYSTOLE_S and mean[RhythmClass.OTHER] > 0.8
        if swing_mv < 0.4 * qrs_mv or not (is_filled or has_beats):
            yield intervals.flag_pause(start, stop)


def _confirm_wide_tachycardia(
    measurements: Measurements, probabilities: np.ndarray
) -> RedFlag | None:
    """Drop the beat rule's flag for artefact, and for sinus rhythm or AF with a wide QRS."""
    flag = intervals.detect_wide_tachycardia(measurements)
    if flag is None:
        return None
    mean = _average_frames(probabilities, flag.start, flag.stop)
    ventricular = mean[_VENTRICULAR].sum()
    if flag.start is not None:
        is_clean = measurements.beats.certainty["qrs"] > 0.95 and mean[RhythmClass.ARTEFACT] < 0.15
        return flag if ventricular >= 0.1 or is_clean else None
    is_sinus = (measurements.p_share or 0) >= 80 and measurements.pr is not None
    is_explained = is_sinus or (measurements.rr_irregularity or 0) > 8
    if is_explained and ventricular < 0.2 and (measurements.heart_rate or 0) < _MAX_ABERRANT_BPM:
        return None
    return flag if mean[RhythmClass.ARTEFACT] < 0.5 else None


def _apply_rules(measurements: Measurements, quality: Quality) -> Iterator[RedFlag | None]:
    """Yield candidates. Of one kind, the first is kept."""
    # Block under a working pacemaker is its indication, not an emergency.
    is_paced = quality.pacing and 2 * len(quality.pacing.ventricular) >= len(measurements.beats)
    if quality.beats_reliable and intervals.has_plain_rhythm(measurements):
        # This excludes VF, VT, pauses and extreme rates, so the ventricular network is not run.
        yield None if is_paced else detect_av_block(measurements)
        yield intervals.detect_long_qtc(measurements)
        yield from detect_ischaemia(measurements, quality)
        return
    probabilities = classify_frames(preprocess_ecg(measurements.ecg))
    episodes = sorted(find_ventricular_episodes(probabilities), key=lambda e: e.start - e.stop)
    asystoles = [e for e in episodes if e.rhythm == RhythmClass.ASYSTOLE]
    episodes = [e for e in episodes if e not in asystoles]
    if any(problem.kind == ProblemKind.NOT_ECG for problem in quality.problems):
        # Slow VF is as smooth as a pulse wave, and the network is trained to distinguish them.
        yield from (flag_ventricular_episode(e) for e in episodes if e.stop - e.start > SUSTAINED_S)
        return
    yield from map(flag_ventricular_episode, episodes)
    has_beats = quality.beats_reliable and len(measurements.beats) > 0
    if has_beats:
        yield from _detect_pauses(measurements, probabilities)
    # The delineator can find beats in the noise of asystole, but they share no shape.
    if not has_beats or measurements.beats.typical.mean() < _MIN_TYPICAL_SHARE:
        yield from (intervals.flag_pause(e.start, e.stop) for e in asystoles)

    # The remaining rules would measure the waves of VF, VT or artefact as if they were beats.
    mean = _average_frames(probabilities, None, None)
    if not has_beats or any(e.rhythm == RhythmClass.VF for e in episodes):
        return
    yield _confirm_wide_tachycardia(measurements, probabilities)
    if mean[RhythmClass.ARTEFACT] < _MAX_ARTEFACT:
        yield intervals.detect_extreme_rate(measurements)
    if mean[[*_VENTRICULAR, RhythmClass.ARTEFACT]].sum() < _MAX_ARTEFACT:
        yield None if is_paced else detect_av_block(measurements)
        yield intervals.detect_long_qtc(measurements)
    # Massive ST elevation can look like VT to the network, so a narrow QRS overrules it here.
    if mean[_VENTRICULAR].sum() < 0.5 or (measurements.qrs or 0) < WIDE_QRS_MS:
        yield from detect_ischaemia(measurements, quality)


def detect_red_flags(measurements: Measurements, quality: Quality) -> tuple[RedFlag, ...]:
    """At most one flag of each kind, the most severe first, for a strip of one or more leads."""
    flags: dict[str, RedFlag] = {}
    for flag in filter(None, _apply_rules(measurements, quality)):
        flags.setdefault(flag.kind, flag)
    return tuple(sorted(flags.values(), key=lambda flag: flag.severity_rank))
