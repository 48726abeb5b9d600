"""Edits of one QRS deflection (Q, R or S) by lead, in the typical beats."""

import numpy as np

from heartglass.ecg.filters import resample
from heartglass.ecg.leads import build_derivation_matrix
from heartglass.edits.shape import Amount
from heartglass.edits.template import build_normal_shapes, render_shape
from heartglass.edits.territory import Territory, build_projection_matrix, select_measured_leads
from heartglass.edits.trace import Trace, check_range
from heartglass.waves.median import estimate_isoelectric_line

_MIN_WAVE_MV, _UPSAMPLED_FS = 0.03, 500
# The fraction of the QRS that a new deflection occupies. An R wave is absent only in a QS complex.
_NEW_WAVE_SPANS = {"q": (0.0, 0.5), "r": (0.0, 0.45), "s": (0.55, 1.0)}
_HALF_WIDTH = 0.27


def _build_wave_mask(qrs: np.ndarray, wave: str, *, has_q: bool = True) -> np.ndarray:
    """Return the sign of `wave` in the part of `qrs` where it can lie, and zero elsewhere."""
    if wave == "r":
        return np.ones_like(qrs)
    is_after_r = np.maximum.accumulate(qrs >= _MIN_WAVE_MV) | (not has_q)
    return np.where(is_after_r == (wave == "s"), -1.0, 0.0)


def _measure_height(qrs: np.ndarray, mask: np.ndarray) -> float:
    return max(float((qrs * mask).max()), 0)


def _build_added_wave(qrs: np.ndarray, wave: str, mask: np.ndarray, height_mv: float) -> np.ndarray:
    """Return the smooth wave that, added to `qrs`, raises the deflection to `height_mv`."""
    phase, sign = np.linspace(0, 1, len(qrs)), 1 if wave == "r" else -1
    start, stop = _NEW_WAVE_SPANS[wave]
    if _measure_height(qrs, mask) >= _MIN_WAVE_MV:
        centre = np.clip(phase[(qrs * mask).argmax()], _HALF_WIDTH, 1 - _HALF_WIDTH)
        start, stop = centre - _HALF_WIDTH, centre + _HALF_WIDTH
    window = np.sin(np.pi * np.clip((phase - start) / (stop - start), 0, 1)) ** 2
    amplitude = np.min((height_mv - sign * qrs)[window > 0.1] / window[window > 0.1])
    return np.asarray(sign * max(amplitude, 0) * window)


def set_wave_height(wave: str, trace: Trace, height: Amount, leads: Territory = None) -> Trace:
    """Set the height of the "r" wave, or the depth of the "q" or "s" wave, in mV.

    A reduction scales each beat's own deflection, since subtracting a median beat would leave its
    misalignment as a spike. An increase adds one wave, since scaling would amplify the variation.
    """
    target_leads, median = select_measured_leads(trace, leads), trace.measurements.median
    assert median is not None
    if height == "normal":
        normal = build_normal_shapes(trace.ecg.select(target_leads), trace.beats)["qrs"]
        heights = [_measure_height(qrs, _build_wave_mask(qrs, wave)) for qrs in normal]
    else:
        check_range(f"{wave}_wave", height, 0, 5, " mV")
        heights = [height] * len(target_leads)
    ecg, beats, sign = trace.independent_ecg, trace.beats, 1 if wave == "r" else -1
    signal = trace.denoised_signal - estimate_isoelectric_line(ecg.signal, ecg.fs, beats)
    signal = build_derivation_matrix(ecg.leads, target_leads) @ signal
    complexes = resample(median.ecg.select(target_leads).signal, median.ecg.fs, _UPSAMPLED_FS)
    first, last = (round(time * _UPSAMPLED_FS) for time in (median.qrs_on, median.qrs_off))
    # For each lead and point of the QRS: the gain of the deflection, and the inserted wave.
    gains, inserted = np.zeros((2, len(target_leads), last - first + 1), np.float32)
    for row, (lead, qrs) in enumerate(
        zip(target_leads, complexes[:, first : last + 1], strict=True)
    ):
        mask = _build_wave_mask(qrs, wave, has_q=trace.measurements.leads[lead].q > 0)
        current_mv = _measure_height(qrs, mask)
        if heights[row] <= max(current_mv, _MIN_WAVE_MV):
            gains[row] = np.abs(mask) * (heights[row] / max(current_mv, _MIN_WAVE_MV) - 1)
        else:
            inserted[row] = _build_added_wave(qrs, wave, mask, heights[row])
    offsets = beats.r_peak[beats.typical] - median.r_peak
    gains, inserted = (
        render_shape(shape, trace.times, offsets + median.qrs_on, offsets + median.qrs_off)
        for shape in (gains, inserted)
    )
    change = gains * sign * np.maximum(sign * signal, 0) + inserted
    return trace.add_signal(build_projection_matrix(trace, target_leads) @ change)
