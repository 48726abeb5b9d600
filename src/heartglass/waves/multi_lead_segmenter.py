"""The bundled network that marks the waves in one pass over the eight independent leads.

It is distilled from `segmenter` and its fusion over leads.
"""

from functools import cache

import numpy as np

from heartglass.arrays import pad_samples
from heartglass.ecg import Ecg
from heartglass.ecg.filters import remove_baseline, resample
from heartglass.ecg.leads import INDEPENDENT
from heartglass.runtime import Network
from heartglass.runtime.bundled_network import BundledNetwork
from heartglass.waves.segmenter import WaveProbabilities

FS = 100
_LENGTH_MULTIPLE = 16
# The inputs that training covers: the duration, and the peak-to-peak amplitude of every lead.
_DURATION_RANGE_S, _AMPLITUDE_RANGE_MV = (4, 60), (0.05, 15)
# Lower bound of a lead's scale, so that noise in a lead without beats is not amplified into beats.
_MIN_SCALE_MV = 0.05


@cache
def load_network() -> Network:
    return BundledNetwork.load("heartglass.waves", "multi_lead_segmenter.onnx")


def select_input_signal(ecg: Ecg) -> np.ndarray | None:
    """The eight independent leads; None if `ecg` is unlike the network's training records."""
    is_complete = set(INDEPENDENT) <= set(ecg.leads) and not ecg.has_gaps
    if (
        not is_complete
        or ecg.fs < FS
        or not _DURATION_RANGE_S[0] <= ecg.seconds <= _DURATION_RANGE_S[1]
    ):
        return None
    signal = ecg.signal[[ecg.leads.index(lead) for lead in INDEPENDENT]]
    ranges_mv = (signal.max(axis=1) - signal.min(axis=1)).tolist()
    low, high = _AMPLITUDE_RANGE_MV
    return signal if low < min(ranges_mv) and max(ranges_mv) < high else None


def build_network_input(signals: np.ndarray) -> np.ndarray:
    """Remove the baseline from (..., samples) at `FS`; scale and compress each lead."""
    corrected = remove_baseline(signals, FS, 1.0)
    mean_square = np.vecdot(corrected, corrected)[..., None] / signals.shape[-1]
    corrected *= 3 / np.sqrt(mean_square + _MIN_SCALE_MV**2)
    return np.asarray(corrected / np.sqrt(1 + np.abs(corrected)))


def predict_waves(signal: np.ndarray, fs: float) -> WaveProbabilities:
    """The probabilities at `FS` for a result of `select_input_signal`."""
    inputs = build_network_input(resample(signal, fs, FS))
    sample_count = inputs.shape[1]
    padded = pad_samples(inputs, 0, -sample_count % _LENGTH_MULTIPLE, "edge")
    frames = 0.5 + 0.5 * np.tanh(0.5 * load_network()(padded[None])[0])
    # Each frame holds two consecutive samples of each output.
    outputs = np.empty((len(frames) // 2, padded.shape[1]), np.float32)
    outputs[:, ::2], outputs[:, 1::2] = frames[::2], frames[1::2]
    p, qrs, st_t, p_rms, st_t_rms = outputs[:, :sample_count]
    # An RMS is at least the mean, which the network's separate outputs do not guarantee.
    return WaveProbabilities(p, qrs, st_t, np.maximum(p, p_rms), np.maximum(st_t, st_t_rms), FS)
