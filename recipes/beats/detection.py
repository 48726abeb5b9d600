"""Training the detector on two-lead strips with noise, pauses and loose electrodes."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor, nn
from torch.nn import functional

from heartglass.ecg.filters import resample
from heartglass.training.augment import NoiseBank, add_noise, apply_random_gain
from heartglass.waves.detector import FS, OUTPUT_FS, build_network_input, preprocess_signal
from recipes.beats.networks import as_tensors, compute_fused_and_single_logits
from recipes.beats.records import AnnotatedRecord

_SAMPLES = 6 * FS + 40
_TIME_SCALES = (0.7, 0.85, 1.0, 1.0, 1.0, 1.15, 1.3)
_SPREAD_FRAMES = 1.0
# `delineate` leaves out beats that the ends of a record cut.
_MARGIN = FS // 4


def _drop_beats(strip: np.ndarray, peaks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Flatten a run of beats in place, with or without their P waves. Returns the other peaks."""
    first = int(rng.integers(len(peaks) - 1))
    dropped = np.arange(first, min(first + int(rng.integers(1, 8)), len(peaks) - 1))
    lead_in_samples = rng.choice([10, 10, 28])
    index = np.arange(strip.shape[1])
    flat = np.zeros(len(index), bool)
    for peak, following in zip(peaks[dropped], peaks[dropped + 1], strict=True):
        stop = max(following - 27, peak + 0.6 * (following - peak))
        flat |= (index > peak - lead_in_samples) & (index < stop)
    if not flat.all():
        for lead in strip:
            lead[flat] = np.interp(index[flat], index[~flat], lead[~flat])
        return np.delete(peaks, dropped)
    return peaks


def _sample_strip(
    record: AnnotatedRecord, sample_count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    start = rng.integers(_MARGIN, record.signal.shape[1] - sample_count - _MARGIN + 1)
    strip = record.signal[rng.permutation(len(record.signal))[:2], start : start + sample_count]
    peaks = record.times * FS - start
    peaks = peaks[(peaks > -FS) & (peaks < sample_count + FS)]
    if len(peaks) > 2 and rng.random() < 0.1:
        peaks = _drop_beats(strip, peaks, rng)
    return strip, peaks


def compute_detection_loss(
    net: nn.Module, records: Sequence[AnnotatedRecord], bank: NoiseBank, rng: np.random.Generator
) -> Tensor:
    time_scale = rng.choice(_TIME_SCALES)
    crops = [_sample_strip(record, int(np.ceil(_SAMPLES / time_scale)), rng) for record in records]
    strips = resample(np.stack([strip for strip, _ in crops]), FS, FS * time_scale)[..., :_SAMPLES]
    frames = np.arange(_SAMPLES * OUTPUT_FS // FS)
    distances = [(frames - peaks[:, None] * time_scale * OUTPUT_FS / FS) for _, peaks in crops]
    density = np.stack([np.exp(-0.5 * (x / _SPREAD_FRAMES) ** 2).sum(axis=0) for x in distances])
    density /= _SPREAD_FRAMES * np.sqrt(2 * np.pi)

    # Corrupt each lead independently, so that the network learns the lead weights.
    leads = preprocess_signal(strips.reshape(-1, _SAMPLES), FS)[:, None]
    noise = add_noise(leads, bank, rng, probability=0.55, snr_db=(-5, 16)) - leads
    burst = np.abs(np.arange(_SAMPLES) - rng.uniform(0, _SAMPLES, (len(leads), 1, 1)))
    noise *= np.clip((rng.uniform(0, 1.2 * _SAMPLES, (len(leads), 1, 1)) - burst) / 10, 0, 1)
    is_disconnected = rng.random((len(records), 2)) < [0, 0.08]
    is_disconnected |= (empty := rng.random((len(records), 1)) < 0.03)
    leads[is_disconnected.ravel()], density[empty[:, 0]] = 0, 0
    leads += noise + rng.uniform(0, 0.01, (len(leads), 1, 1)) * bank.draw(rng, leads.shape)
    leads = apply_random_gain(leads, rng, 0.3) * rng.choice([-1, 1], (len(leads), 1, 1))

    inputs, target = as_tensors(
        build_network_input(preprocess_signal(leads[:, 0], FS))[:, None], density
    )
    logits, lead_weights = net(inputs).unflatten(0, (-1, 2)).permute(2, 1, 0, 3)
    both, one = (
        functional.binary_cross_entropy_with_logits(x, target)
        for x in compute_fused_and_single_logits(logits, lead_weights)
    )
    return 10 * (both + 0.5 * one)
