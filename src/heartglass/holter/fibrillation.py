"""AF and flutter episode segmentation by Viterbi decoding of per-beat logits."""

import numpy as np
from scipy.special import expit

from heartglass.holter import spans
from heartglass.holter.feature_extraction import BeatOutputs, ScanFeatures

# In logits. Errors of adjacent beats are correlated, so a state change must take several beats.
_MAX_LOGIT, _SWITCH_PENALTY = 4.0, 8.0
_WINDOW_WEIGHT = 0.5
# AF can be coarse or regular for many beats, so a change to or from flutter within one episode
# takes more evidence than a change between episodes.
_WITHIN_EPISODE_PENALTY = 64.0
# Logit per unreadable second: an episode continues across a short span but not a long one.
_LOGIT_PER_UNREADABLE_S = -0.5
_MAX_RR_S = 2.0


def combine_af_logits(features: ScanFeatures, unreadable: np.ndarray) -> np.ndarray:
    """Each beat's logit of AF or flutter plus its window's weighted logit; 0 where unreadable."""
    beats = features.beats
    window = features.windows.af.take(np.digitize(beats.times, features.edges) - 1, mode="clip")
    beat_logits, window_logits = np.clip(
        [beats.get_logits("atrial"), window], -_MAX_LOGIT, _MAX_LOGIT
    )
    # The single-lead model has no label for flutter, so it cannot count against it.
    weights = _WINDOW_WEIGHT * np.where(
        (window_logits < 0) & (beat_logits > 0), expit(-beats.get_logits("flutter")), 1
    )
    return (beat_logits + weights * window_logits) * ~spans.sample_mask(unreadable, beats.times)


def separate_flutter(beats: BeatOutputs, atrial: np.ndarray, unreadable: np.ndarray) -> np.ndarray:
    """The ticks of the mask `atrial` that are flutter. The others are AF."""
    is_atrial = spans.sample_mask(atrial, beats.times)
    if not is_atrial.any():
        return np.zeros_like(atrial)
    times = beats.times[is_atrial]
    logits = np.clip(beats.get_logits("flutter")[is_atrial], -_MAX_LOGIT, _MAX_LOGIT)
    logits *= ~spans.sample_mask(unreadable, times)
    is_onset = spans.sum_masked_seconds(~atrial, np.r_[0, times]) > 0
    states = _decode_viterbi(logits, np.where(is_onset, _SWITCH_PENALTY, _WITHIN_EPISODE_PENALTY))
    boundaries = np.r_[0, (times[1:] + times[:-1]) / 2, len(atrial) / spans.TICKS_PER_S]
    return atrial & spans.to_mask(boundaries[spans.find_runs(states)], len(atrial))


def segment_episodes(
    times: np.ndarray, af_logits: np.ndarray, unreadable: np.ndarray
) -> np.ndarray:
    """A tick mask of the AF episodes. It may include unreadable ticks."""
    unreadable_s = spans.sum_masked_seconds(unreadable, np.r_[0, times])
    # The interval before each beat is a separate step, so that the state can change within it.
    steps = np.column_stack([_LOGIT_PER_UNREADABLE_S * unreadable_s, af_logits]).ravel()
    states = _decode_viterbi(steps, np.full(len(steps), _SWITCH_PENALTY))
    # A beat covers the time to the midpoints with its neighbours, or to an end of the recording.
    boundaries = np.r_[0, (times[1:] + times[:-1]) / 2, len(unreadable) / spans.TICKS_PER_S]
    first, after = (spans.find_runs(states) // 2).T
    first, after = first[after > first], after[after > first]
    start = np.maximum(boundaries[first], times[first] - _MAX_RR_S)
    stop = np.minimum(boundaries[after], times[after - 1] + _MAX_RR_S)
    return spans.to_mask(np.column_stack([start, stop]), len(unreadable))


def _decode_viterbi(logits: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    """Two-state Viterbi decoding, which only needs the difference of the two path scores.

    `penalties` has the cost of a change of state before each step.
    """
    margins, margin = np.empty(len(logits)), 0.0
    for step, (logit, penalty) in enumerate(
        zip(map(float, logits), map(float, penalties), strict=True)
    ):
        margins[step] = margin = logit + min(max(margin, -penalty), penalty)
    # Backtracking: each step takes the state of the next step whose margin exceeds the penalty.
    decided = np.flatnonzero(np.r_[np.abs(margins[:-1]) > penalties[1:], True])
    return margins[decided[np.searchsorted(decided, np.arange(len(margins)))]] > 0
