"""An R-peak detector for long recordings, at a twelfth of the segmenter's operation count.

The network takes one lead and outputs a beat logit and a log weight per frame. Leads are averaged
with those weights, so a loose electrode causes neither false nor missed beats.
"""

from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from heartglass.arrays import compute_running_max, expit
from heartglass.ecg.filters import interpolate_gaps, remove_baseline, resample
from heartglass.runtime import Network, OnnxNetwork

FS, OUTPUT_FS = 100, 50
LENGTH_MULTIPLE = 8
_LINEAR_UP_TO_MV = 0.15
_REFRACTORY_FRAMES, _BEAT_FRAMES = 9, np.arange(-4, 5)
_MIN_PROBABILITY = 0.1


class Peaks(NamedTuple):
    """Candidate R peaks: their times in seconds, and the probability that each is a beat."""

    times: np.ndarray
    probabilities: np.ndarray

    @property
    def beats(self) -> np.ndarray:
        return self.times[self.probabilities >= 0.5]


@cache
def load_network() -> Network:
    return OnnxNetwork(files("heartglass.waves").joinpath("detector.onnx").read_bytes())


def preprocess_signal(signal: np.ndarray, fs: float) -> np.ndarray:
    """Return (leads, samples) in mV at `FS`, with gaps interpolated and baseline removed."""
    return remove_baseline(resample(interpolate_gaps(signal), fs, FS), FS, 0.5)


def build_network_input(signal: np.ndarray) -> np.ndarray:
    """Compress amplitudes. Normalizing would turn the P waves in a pause into false beats."""
    return np.arcsinh(signal / _LINEAR_UP_TO_MV, dtype=np.float32)


def average_leads(logits: np.ndarray, log_weights: np.ndarray) -> np.ndarray:
    """The mean of `logits` over axis 0, weighted by `exp(log_weights)`."""
    weights = np.exp(log_weights - log_weights.max(axis=0))
    return (weights * logits).sum(axis=0) / weights.sum(axis=0)


def find_peaks(signal: np.ndarray, network: Network | None = None) -> Peaks:
    """Detect R peaks in a `preprocess_signal` output of up to about an hour."""
    samples = signal.shape[1]
    padded = np.pad(build_network_input(signal), ((0, 0), (0, -samples % LENGTH_MULTIPLE)))
    logits, log_weights = (network or load_network())(padded[:, None]).swapaxes(0, 1)
    # The network's output sums to about 1 over the frames around each beat.
    density = expit(average_leads(logits, log_weights))[: samples * OUTPUT_FS // FS]
    height = np.convolve(density, [1, 2, 3, 2, 1])[2:-2]
    local_max = compute_running_max(height, 2 * _REFRACTORY_FRAMES + 1)
    frames = np.flatnonzero((height == local_max) & (height > _MIN_PROBABILITY))
    frames = frames[np.diff(frames, prepend=-np.inf) > _REFRACTORY_FRAMES]
    neighborhoods = np.pad(density, _BEAT_FRAMES[-1])[
        frames[:, None] + _BEAT_FRAMES + _BEAT_FRAMES[-1]
    ]
    probabilities = neighborhoods.sum(axis=1)
    times = (frames + neighborhoods @ _BEAT_FRAMES / probabilities) / OUTPUT_FS
    return Peaks(
        times[probabilities > _MIN_PROBABILITY],
        np.minimum(probabilities[probabilities > _MIN_PROBABILITY], 1),
    )
