"""The bundled network for VF, VT, asystole and artefact. It needs no beats.

It is fully convolutional: one lead in, class logits and a log weight per frame out. Leads are
averaged with those weights, so artefact in one lead does not outvote a clean lead.
"""

from enum import IntEnum
from functools import cache

import numpy as np

from heartglass.arrays import pad_samples, softmax
from heartglass.runtime import Network
from heartglass.runtime.bundled_network import BundledNetwork
from heartglass.waves import detector

FS = detector.FS
FRAME_SAMPLES = 32
FRAME_S = FRAME_SAMPLES / FS
_LINEAR_UP_TO_MV = 0.15


class RhythmClass(IntEnum):
    """Output rows. `VF` includes ventricular flutter; `OTHER` is any other rhythm with beats."""

    OTHER = 0
    VT = 1
    VF = 2
    ASYSTOLE = 3
    ARTEFACT = 4


@cache
def load_network() -> Network:
    return BundledNetwork.load("heartglass.waves", "ventricular.onnx")


def build_network_input(signal: np.ndarray) -> np.ndarray:
    """Compress amplitudes and zero NaN samples. Normalizing would turn asystole into fine VF."""
    return np.arcsinh(np.where(np.isnan(signal), 0, signal) / _LINEAR_UP_TO_MV, dtype=np.float32)


def preprocess_signal(signal: np.ndarray, fs: float) -> np.ndarray:
    """`detector.preprocess_signal`, with NaN restored in the gaps."""
    output = detector.preprocess_signal(signal, fs)
    indices = (np.arange(output.shape[1]) * fs / FS).astype(int)
    return np.where(np.isnan(signal.take(indices, axis=1, mode="clip")), np.nan, output)


def classify_frames(signal: np.ndarray, network: Network | None = None) -> np.ndarray:
    """Probabilities (`RhythmClass`, frames) for a `preprocess_signal` output of up to an hour.

    Frame k starts at k * `FRAME_S`. A frame is NaN unless some lead is valid in most of it.
    """
    padded = pad_samples(signal, 0, -signal.shape[1] % FRAME_SAMPLES, np.nan)
    is_valid = np.isnan(padded).reshape(len(signal), -1, FRAME_SAMPLES).mean(axis=2) < 0.25
    output = (network or load_network())(build_network_input(padded)[:, None])
    log_weights = np.where(is_valid[:, None], output[:, -1:], -1e4)
    probabilities = softmax(detector.average_leads(output[:, :-1], log_weights), axis=0)
    return np.where(is_valid.any(axis=0), probabilities, np.nan)
