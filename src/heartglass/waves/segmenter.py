"""The bundled network that marks P waves, QRS complexes and ST-T spans in one lead."""

from functools import cache
from typing import NamedTuple

import numpy as np

from heartglass.arrays import compute_valid_quantile, pad_samples
from heartglass.ecg.filters import remove_baseline
from heartglass.runtime import Network
from heartglass.runtime.bundled_network import BundledNetwork

INPUT_FS = 250
OUTPUT_FS = 125
# Output channels. They are not exclusive, because a P wave can overlap a T wave.
P, QRS, ST_T = range(3)

_LENGTH_MULTIPLE = 32
_CHUNK_SAMPLES, _OVERLAP_SAMPLES = 30 * INPUT_FS, 3 * INPUT_FS
# Lower bound of the scale, so that noise in a lead without beats is not amplified into beats.
_MIN_SCALE_MV = 0.25


class WaveProbabilities(NamedTuple):
    """Probabilities at `fs`, fused over the leads: their means, then the RMS of two of them."""

    p: np.ndarray
    qrs: np.ndarray
    st_t: np.ndarray
    p_rms: np.ndarray
    st_t_rms: np.ndarray
    fs: float


@cache
def load_network() -> Network:
    return BundledNetwork.load("heartglass.waves", "segmenter.onnx")


def build_network_input(signals: np.ndarray) -> np.ndarray:
    """Remove the baseline from (leads, samples) at `INPUT_FS`; compress to emphasize P waves."""
    corrected = remove_baseline(signals, INPUT_FS, 1.0)
    scale = np.maximum(compute_valid_quantile(np.abs(corrected), 0.99)[:, None], _MIN_SCALE_MV)
    return np.arcsinh(6 * corrected / scale, dtype=np.float32)[:, None]


def predict_wave_logits(signals: np.ndarray, network: Network) -> np.ndarray:
    """Logits (leads, 3, samples / 2) for gap-free (leads, samples) at `INPUT_FS`."""
    samples = signals.shape[1]
    chunks = []
    for start in range(0, samples, _CHUNK_SAMPLES):
        first = max(start - _OVERLAP_SAMPLES, 0)
        chunk = build_network_input(signals[:, first : start + _CHUNK_SAMPLES + _OVERLAP_SAMPLES])
        padded = pad_samples(chunk, 0, -chunk.shape[2] % _LENGTH_MULTIPLE, "edge")
        chunks.append(network(padded)[..., (start - first) // 2 :][..., : _CHUNK_SAMPLES // 2])
    return np.concatenate(chunks, axis=2)[..., : samples // 2]


def fuse_leads(logits: np.ndarray, present: np.ndarray) -> tuple[WaveProbabilities, np.ndarray]:
    """Fuse `logits` where `present` (leads, time) is True. Also return the weights of the leads.

    A lead's weight grows with the agreement of its QRS probabilities with the other leads', so a
    loose electrode causes neither false nor missed beats.
    """
    probability = 0.5 + 0.5 * np.tanh(logits / 2)
    qrs = probability[:, QRS] * present
    consensus = (qrs.sum(axis=0) / np.maximum(present.sum(axis=0), 1)) ** 2
    norms = np.linalg.norm(qrs, axis=1) * np.sqrt(present @ consensus**2)
    overlap = qrs @ consensus / (norms + 1e-9) + 1e-9
    lead_weights = (overlap / overlap.max()) ** 4
    lead_weights[lead_weights < 0.1] = 0
    weights = (lead_weights[:, None] * present).astype(np.float32)
    weights /= weights.sum(axis=0) + 1e-9
    mean, square = (np.einsum("lt,lwt->wt", weights, x) for x in (probability, probability**2))
    rms = np.sqrt(square)
    waves = WaveProbabilities(mean[P], mean[QRS], mean[ST_T], rms[P], rms[ST_T], OUTPUT_FS)
    return waves, lead_weights
