"""The delta wave of pre-excitation: a slurred start of each typical QRS. P and J are fixed."""

from dataclasses import replace

import numpy as np

from heartglass.ecg.filters import resample
from heartglass.edits import shape
from heartglass.edits.trace import InfeasibleEditError, Trace, check_range
from heartglass.waves.median import compute_median_beat, estimate_isoelectric_line

_HEIGHT_FRACTION, _RAMP_S = 0.4, 0.03
_MIN_DELTA_MS, _MAX_DELTA_MS = 10, 150
# The time in which a normal QRS reaches half of its steepest slope.
_NORMAL_RISE_MS = 20


def measure_delta_wave(trace: Trace) -> float:
    """Return by how many ms the QRS upstroke is late. It is not a test for pre-excitation."""
    median = compute_median_beat(trace.independent_ecg, trace.beats)
    signal = resample(median.ecg.signal, median.ecg.fs, 1000)
    qrs = signal[:, round(1000 * median.qrs_on) : round(1000 * median.qrs_off)]
    slope = np.linalg.norm(np.diff(qrs), axis=0)
    delay_ms = int(np.argmax(slope >= slope.max() / 2)) - _NORMAL_RISE_MS
    return min(delay_ms, _MAX_DELTA_MS) if delay_ms >= _MIN_DELTA_MS else 0


def add_delta_wave(trace: Trace, delta_ms: float) -> Trace:
    """Start each typical QRS `delta_ms` earlier."""
    check_range("delta_wave", delta_ms, 20, 80, " ms")
    return _extend_qrs_start(trace, delta_ms / 1000)


def set_delta_duration(trace: Trace, delta_ms: float) -> Trace:
    """Lengthen or shorten the slurred upstroke to `delta_ms`."""
    check_range("delta_duration", delta_ms, 0, _MAX_DELTA_MS, " ms")
    extension_ms = delta_ms - measure_delta_wave(trace)
    return _extend_qrs_start(trace, extension_ms / 1000) if extension_ms else trace


def _extend_qrs_start(trace: Trace, extension_s: float) -> Trace:
    beats, ecg = trace.beats, trace.independent_ecg
    onsets = beats.qrs_on - extension_s * beats.typical
    if np.mean(onsets < beats.p_on + 0.05) > 0.5:
        raise InfeasibleEditError(
            f"a delta wave {1000 * extension_s:.0f} ms longer leaves a PR under 50 ms."
        )
    new, old, off = np.c_[onsets, beats.qrs_on, beats.qrs_off][beats.typical].T
    if extension_s > 0:
        # The delta wave is concordant with the dominant deflection of each lead.
        median = compute_median_beat(ecg, beats)
        qrs = median.slice_interval(median.qrs_on, median.qrs_off)
        peaks = qrs[np.arange(len(qrs)), np.abs(qrs).argmax(axis=1)]
        knots = np.c_[new, old + 0.15 * (off - old), (old + off) / 2].ravel()
        ramp = np.interp(trace.times, knots, np.tile([0, 1, 0], len(new)))
        change = np.outer(_HEIGHT_FRACTION * min(extension_s / _RAMP_S, 1) * peaks, ramp)
    else:
        waves = trace.denoised_signal - estimate_isoelectric_line(ecg.signal, ecg.fs, beats)
        ramp_s = min(_RAMP_S, -extension_s)
        change = -waves * shape.build_window(trace, [old - 0.01, old, new, new + ramp_s])
    moved = replace(
        beats,
        qrs_on=np.maximum(onsets, 0),
        p_off=np.minimum(beats.p_off, onsets),
        r_peak=np.maximum(beats.r_peak, onsets + 0.005),
    )
    return replace(trace.add_signal(change), beats=moved)
