"""The recording noise of an ECG, which edits neither stretch nor scale.

An edit that treated the noise as part of a wave would leave straight segments, and stretches that
are smoother or rougher than the rest of the record.
"""

import numpy as np

from heartglass.ecg import Ecg
from heartglass.ecg.filters import smooth_triangular
from heartglass.waves.beats import Beats

# The high-pass filter keeps frequencies above about 15 Hz, which excludes fibrillatory waves.
_SMOOTHING_S, _QRS_MARGIN_S = 0.02, 0.025
_BEAT_BORDER_FRACTION, _MIN_BEAT_COUNT = 0.55, 3
# About three standard deviations. Larger values are waves, such as pacing spikes.
_MAX_MEDIAN_MULTIPLE = 4.5


def estimate_noise(ecg: Ecg, beats: Beats) -> np.ndarray:
    """Return (leads, samples): the high-frequency signal that does not repeat in every beat."""
    index = np.arange(ecg.samples)
    times, peaks = index / ecg.fs, beats.r_peak
    detail = ecg.signal - smooth_triangular(ecg.signal, ecg.fs, _SMOOTHING_S)
    beat = np.searchsorted(peaks[:-1] + _BEAT_BORDER_FRACTION * np.diff(peaks), times)
    offset = index - np.round(peaks * ecg.fs).astype(int)[beat]
    offset -= offset.min()
    weight = beats.typical[beat].astype(np.float32)
    counts = np.maximum(np.bincount(offset, weight), _MIN_BEAT_COUNT)
    mean_beat = np.stack([np.bincount(offset, row) / counts for row in detail * weight])
    noise = (detail - weight * mean_beat[:, offset]).astype(np.float32)

    # In a QRS the residual is mostly misalignment, so the noise is copied from after it.
    starts, stops = beats.qrs_on[beat] - _QRS_MARGIN_S, beats.qrs_off[beat] + _QRS_MARGIN_S
    shift = np.ceil((stops - starts) * ecg.fs).astype(int) * ((times > starts) & (times < stops))
    noise = noise.take(index + shift, axis=1, mode="wrap")
    limit = _MAX_MEDIAN_MULTIPLE * np.median(np.abs(noise[:, ::3]), axis=1, keepdims=True)
    return np.asarray(np.clip(noise, -limit, limit))
