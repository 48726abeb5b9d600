"""The bundled network that finds P waves independently of the QRS, also inside T waves.

It has the detector's form: one lead in, a logit and a log weight per frame out. Its receptive
field spans several beats, so it can follow the atrial rate through a QRS complex.
"""

from functools import cache

import numpy as np

from heartglass.arrays import (
    compute_median,
    compute_running_max,
    compute_valid_quantile,
    expit,
    pad_samples,
)
from heartglass.ecg.filters import interpolate_samples
from heartglass.runtime import Network
from heartglass.runtime.bundled_network import BundledNetwork
from heartglass.waves import detector

FS = detector.FS
FRAME_SAMPLES = 4
FRAME_S = FRAME_SAMPLES / FS
LENGTH_MULTIPLE = 16
_LINEAR_UP_TO_MV = 0.1
_MAX_ST_T_S = 0.62
_REFRACTORY_FRAMES, _WAVE_FRAMES = 5, np.arange(-2, 3)
_MIN_PROBABILITY = 0.1


@cache
def load_network() -> Network:
    return BundledNetwork.load("heartglass.waves", "atrial.onnx")


def cancel_st_t(signal: np.ndarray, r_peaks: np.ndarray) -> np.ndarray:
    """Subtract the median ST-T after each of `r_peaks`, leaving the P waves that move in it."""
    residual = signal.copy()
    if len(r_peaks) < 2:
        return residual
    rr = compute_median(np.diff(r_peaks))
    offsets = np.arange(round(min(_MAX_ST_T_S, 0.65 * rr) * FS) + 1)
    positions = r_peaks[:, None] * FS + offsets
    median = compute_valid_quantile(interpolate_samples(signal, positions), 0.5)
    median *= np.minimum(offsets[::-1] / 6, 1)
    firsts = positions[:, 0].astype(int) + 1
    shifted = interpolate_samples(median, (firsts - positions[:, 0])[:, None] + offsets[:-1])
    for beat, first in enumerate(firsts.tolist()):
        window = residual[:, first : first + len(offsets) - 1]
        window -= shifted[:, beat, : window.shape[1]]
    return residual


def build_network_input(signal: np.ndarray, r_peaks: np.ndarray) -> np.ndarray:
    """(leads, 2, samples): the signal and its ST-T residual, compressed, with gaps zeroed."""
    channels = np.stack([signal, cancel_st_t(signal, r_peaks)], axis=1)
    return np.arcsinh(
        np.where(np.isnan(channels), 0, channels) / _LINEAR_UP_TO_MV, dtype=np.float32
    )


def find_p_peaks(
    signal: np.ndarray, r_peaks: np.ndarray, network: Network | None = None
) -> detector.Peaks:
    """The centres of candidate P waves in an output of `ventricular.preprocess_signal`.

    `r_peaks` are the times in seconds of the beats that share one shape.
    """
    padded = pad_samples(signal, 0, -signal.shape[1] % LENGTH_MULTIPLE, np.nan)
    output = (network or load_network())(build_network_input(padded, r_peaks))
    is_valid = ~np.isnan(padded[:, ::FRAME_SAMPLES])
    logits = detector.average_leads(output[:, 0], np.where(is_valid, output[:, 1], -1e4))
    # The output sums to about 1 over the frames around each P wave.
    density = expit(logits) * is_valid.any(axis=0)
    height = np.convolve(density, [1, 2, 1])[1:-1]
    local_max = compute_running_max(height, 2 * _REFRACTORY_FRAMES + 1)
    frames = np.flatnonzero((height == local_max) & (height > _MIN_PROBABILITY))
    neighborhoods = pad_samples(density, 2, 2)[frames[:, None] + _WAVE_FRAMES + 2]
    sums = neighborhoods.sum(axis=1)
    times = (frames + neighborhoods @ _WAVE_FRAMES / sums) * FRAME_S
    return detector.Peaks(times, np.minimum(sums, 1))
