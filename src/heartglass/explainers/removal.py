"""Removal rules: the baseline signals that replace a removed part. Results record the rule."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from heartglass.ecg.filters import interpolate_gaps, smooth_triangular
from heartglass.errors import check_choice
from heartglass.explainers.context import ExplanationContext
from heartglass.waves.beats import Beats
from heartglass.waves.median import estimate_isoelectric_line

_WANDER_SMOOTHING_S = 1.0
_SINUS_RR_S = 0.85
# (min, max, default) in seconds. A duration outside [min, max] is replaced by the default.
_PR_LIMITS, _P_LIMITS, _QRS_LIMITS, _QTC_LIMITS = (
    (0.12, 0.2, 0.16),
    (0.07, 0.12, 0.1),
    (0.06, 0.11, 0.09),
    (0.35, 0.45, 0.41),
)


def build_isoelectric_baseline(context: ExplanationContext) -> np.ndarray:
    """Interpolate the level before each QRS onset, which preserves offset and baseline wander."""
    signal, fs = interpolate_gaps(context.ecg.signal), context.ecg.fs
    if len(context.beats) == 0:
        return smooth_triangular(signal, fs, _WANDER_SMOOTHING_S)
    return estimate_isoelectric_line(signal, fs, context.beats)


def build_normal_baseline(context: ExplanationContext) -> np.ndarray:
    """Synthesize normal waves at this ECG's wave boundaries."""
    from heartglass.edits.template import render_normal_signal

    return render_normal_signal(context.ecg, context.beats)


def _replace_abnormal(seconds: np.ndarray, limits: tuple[float, float, float]) -> np.ndarray:
    minimum, maximum, default = limits
    return np.where((seconds >= minimum) & (seconds <= maximum), seconds, default)


def normalize_intervals(beats: Beats) -> Beats:
    """Return `beats` with the same QRS onsets, each with a P wave and normal intervals."""
    onsets = beats.qrs_on
    rr = np.diff(onsets)
    correction = np.cbrt(np.median(rr)) if len(rr) else 1
    qrs_off = onsets + _replace_abnormal(beats.qrs_off - onsets, _QRS_LIMITS)
    p_on = onsets - _replace_abnormal(onsets - beats.p_on, _PR_LIMITS)
    p_on[1:][p_on[1:] < qrs_off[:-1]] = np.nan
    p_off = p_on + _replace_abnormal(beats.p_off - beats.p_on, _P_LIMITS)
    return replace(
        beats,
        p_on=p_on,
        p_off=p_off,
        qrs_off=qrs_off,
        t_off=onsets
        + correction * _replace_abnormal((beats.t_off - onsets) / correction, _QTC_LIMITS),
        p_waves=np.c_[p_on, p_off][~np.isnan(p_on)],
    )


def build_healthy_baseline(context: ExplanationContext) -> np.ndarray:
    """Synthesize normal waves with normal intervals, preserving only rate and rhythm.

    Masking cannot remove a prolonged interval or an absent wave; this baseline can.
    """
    from heartglass.edits.template import render_normal_signal

    return render_normal_signal(context.ecg, normalize_intervals(context.beats))


def build_sinus_baseline(context: ExplanationContext) -> np.ndarray:
    """Synthesize a normal ECG with a regular rhythm. Its beats are not aligned with this ECG's."""
    from heartglass.edits.template import build_normal_shapes, render_shape

    ecg = context.ecg
    times, onsets = np.arange(ecg.samples) / ecg.fs, np.arange(-0.5, ecg.seconds + 1, _SINUS_RR_S)
    p_on, qrs_off = onsets - _PR_LIMITS[2], onsets + _QRS_LIMITS[2]
    t_off = onsets + _QTC_LIMITS[2] * np.cbrt(_SINUS_RR_S)
    spans = {"p": (p_on, p_on + _P_LIMITS[2]), "qrs": (onsets, qrs_off), "st_t": (qrs_off, t_off)}
    shapes = build_normal_shapes(ecg, context.beats)
    waves = sum(render_shape(shapes[wave], times, *spans[wave]) for wave in spans)
    return context.apply_mask(build_isoelectric_baseline(context) + waves)


def build_zero_baseline(context: ExplanationContext) -> np.ndarray:
    return np.zeros_like(context.ecg.signal)


REMOVALS: dict[str, Callable[[ExplanationContext], np.ndarray]] = {
    "isoelectric": build_isoelectric_baseline,
    "normal": build_normal_baseline,
    "healthy": build_healthy_baseline,
    "zero": build_zero_baseline,
}


def build_baseline(context: ExplanationContext, removal: str) -> np.ndarray:
    """Return the signal (leads, samples), in mV, with every part removed by the rule `removal`."""
    check_choice("removal", removal, REMOVALS)
    return context.apply_mask(REMOVALS[removal](context))
