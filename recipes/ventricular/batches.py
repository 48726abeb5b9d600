"""Random two-lead crops with augmentation, and synthetic runs, asystole and artefact."""

from typing import NamedTuple

import numpy as np

from heartglass.ecg.filters import interpolate_samples, remove_baseline, smooth_triangular
from heartglass.training.augment import NoiseBank, add_noise, apply_random_gain
from heartglass.waves.ventricular import FRAME_SAMPLES, FS
from recipes.ventricular import interference
from recipes.ventricular.examples import (
    ARTEFACT,
    ASYSTOLE,
    OTHER,
    UNKNOWN,
    VF,
    VT,
    BeatTemplates,
    Example,
)

SAMPLES = 32 * FRAME_SAMPLES
_TIMES = np.arange(SAMPLES)
Crop = tuple[np.ndarray, np.ndarray]


class Batch(NamedTuple):
    """`signals` is (rows, 2, samples) in mV, `labels` (rows, frames).

    `is_intact` is (rows, 2): whether the labels also hold for that lead alone.
    """

    signals: np.ndarray
    labels: np.ndarray
    is_intact: np.ndarray
    is_true_alarm: np.ndarray


def _select_two_leads(lead_count: int, rng: np.random.Generator) -> np.ndarray:
    return np.resize(rng.permutation(lead_count), 2)


def _crop_example(example: Example, speed_log_sd: float, rng: np.random.Generator) -> Crop:
    last = example.signal.shape[1] - 1
    speed = min(rng.lognormal(0, speed_log_sd), last / SAMPLES)
    start = rng.choice(example.anchors) - rng.uniform(0, SAMPLES * speed)
    positions = np.clip(start, 0, last - SAMPLES * speed) + _TIMES * speed
    indices = positions.astype(int)
    window = example.signal[
        _select_two_leads(len(example.signal), rng), indices[0] : indices[-1] + 2
    ]
    signal = interpolate_samples(window, positions - indices[0])
    if rng.random() < 0.3:
        # A mixture of two leads is another lead, which multiplies the few VT morphologies.
        signal = signal + np.float32(rng.uniform(-0.7, 0.7)) * signal[::-1]
    return signal, example.labels[indices]


def _synthesize_run(templates: BeatTemplates, rng: np.random.Generator) -> Crop:
    """Repeat the ectopic beat as VT, or the narrow one, so that the repetition is no shortcut."""
    leads, is_ventricular = _select_two_leads(len(templates.signal), rng), rng.random() < 0.65
    beat = (templates.ectopic if is_ventricular else templates.narrow)[leads]
    rr = 60 * FS / np.exp(rng.uniform(np.log(105), np.log(230)))
    length = min(beat.shape[1], round(rr * rng.uniform(0.95, 1.3)))
    qrs = min(14, length // 2)
    knots = [0, qrs * rng.uniform(0.95, 1.3 if is_ventricular else 1.05), length]
    beat = interpolate_samples(beat, np.interp(np.arange(length), knots, [0, qrs, beat.shape[1]]))
    is_sustained = rng.random() < 0.5
    start = 0 if is_sustained else rng.integers(SAMPLES - 3 * FS)
    intervals = rr * rng.normal(
        1, rng.uniform(0, 0.05), 50 if is_sustained else rng.integers(4, 14)
    )
    onsets = (start + np.cumsum(intervals) - intervals[0]).astype(int)
    run = np.zeros((2, SAMPLES + length), np.float32)
    for onset in onsets[onsets < SAMPLES]:
        run[:, onset : onset + length] += beat * rng.normal(1, 0.07)
    signal = np.pad(templates.signal[leads], ((0, 0), (0, SAMPLES)), "reflect")[:, :SAMPLES]
    stop = onsets[-1] + length
    signal *= np.interp(_TIMES, [start - 15, start - 5, stop + 20, stop + 40], [1, 0, 0, 1])
    labels = np.full(SAMPLES, OTHER, np.uint8)
    labels[start:stop] = VT if is_ventricular else OTHER
    return signal + remove_baseline(run[:, :SAMPLES], FS, 0.5), labels


def _insert_beatless_span(crop: Crop, noise: np.ndarray, rng: np.random.Generator) -> Crop:
    """Replace 3 s or more with artefact, or with asystole, which may have P waves or spikes."""
    signal, labels = crop
    start = max(rng.integers(-SAMPLES // 2, SAMPLES - 3 * FS), 0)
    stop = start + rng.integers(3 * FS, 2 * SAMPLES)
    noise = noise / (noise.std(axis=1, keepdims=True) + 1e-6)
    if rng.random() < 0.5:
        signal[:, start:stop] *= rng.choice([0, 0.3])
        signal[:, start:stop] += noise[:, start:stop] * rng.uniform(0.2, 1.2, (2, 1))
        labels[start:stop] = ARTEFACT
        return signal, labels
    phase = (_TIMES + rng.integers(FS)) % rng.integers(50, 130) - 20
    width, height = [(1, 0), (rng.uniform(2, 3.5), 0.1), (0.5, 0.5)][
        rng.choice(3, p=[0.5, 0.4, 0.1])
    ]
    waves = np.exp(-0.5 * (phase / width) ** 2) * rng.uniform(-2, 2, (2, 1)) * height
    signal[:, start:stop] = (waves + noise * rng.uniform(0.003, 0.03))[:, start:stop]
    labels[start:stop] = ASYSTOLE | OTHER
    labels[start + FS * (start > 0) : stop - FS] = ASYSTOLE
    return signal, labels


def _add_interference(crop: Crop, rng: np.random.Generator) -> Crop:
    """Apply each kind to every rhythm, so that none of them is evidence of an arrhythmia."""
    signal, labels = crop
    if np.isnan(signal).any():
        return crop
    draw = rng.random()
    if draw < (0.2 if (labels == VF).mean() > 0.5 else 0.04):
        gains = signal.std(axis=1, keepdims=True) * rng.lognormal(0.3, 0.5, (2, 1))
        signal = signal + gains * interference.synthesize_compressions(SAMPLES, rng)
        labels = np.where(labels & OTHER, labels | ARTEFACT, labels)
    elif draw > 0.93:
        signal = interference.add_spikes(signal, rng)
    elif draw > 0.8:
        # Tape recorders and monitors have a narrow band, which rounds the QRS.
        signal = smooth_triangular(signal, FS, 0.02)
    if rng.random() < 0.08:
        signal = interference.saturate_amplifier(signal, rng)
    return signal, labels


def _sample_crop(
    examples: dict[str, list[Example]],
    templates: list[BeatTemplates],
    source: str,
    noise: np.ndarray,
    rng: np.random.Generator,
) -> Crop:
    if source == "pulse":
        pulse = interference.synthesize_pulse(SAMPLES, rng) * rng.lognormal(-1, 1)
        return pulse, np.full(SAMPLES, OTHER | ARTEFACT, np.uint8)
    if source == "run":
        return _add_interference(_synthesize_run(templates[rng.integers(len(templates))], rng), rng)
    pool = examples["resting" if source == "beatless" else source]
    # The frequency of VF falls from about 7 to 2 Hz as it lasts.
    crop = _crop_example(pool[rng.integers(len(pool))], 0.22 if source == "vf" else 0.11, rng)
    if source == "beatless":
        return _insert_beatless_span(crop, noise, rng)
    return _add_interference(crop, rng)


def sample_batch(
    examples: dict[str, list[Example]],
    templates: list[BeatTemplates],
    sources: list[str],
    bank: NoiseBank,
    rng: np.random.Generator,
) -> Batch:
    """One row for each name in `sources`: a key of `examples`, "run", "beatless" or "pulse"."""
    row_count = len(sources)
    noise = remove_baseline(bank.draw(rng, (row_count, 2, SAMPLES)), FS, 0.5)
    crops = [
        _sample_crop(examples, templates, source, row_noise, rng)
        for source, row_noise in zip(sources, noise, strict=True)
    ]
    signals, labels = map(np.stack, zip(*crops, strict=True))
    signals = signals * rng.choice(np.array([-1, 1], np.float32), (row_count, 2, 1))
    signals = apply_random_gain(signals.astype(np.float32), rng, 0.3)
    has_arrhythmia = ((labels == VF) | (labels == VT)).any(axis=1) | (labels == UNKNOWN).all(axis=1)
    is_gap = np.isnan(signals)
    signals[is_gap] = 0
    added = add_noise(signals, bank, rng, probability=0.4, snr_db=(0, 20)) - signals
    signals += remove_baseline(added, FS, 0.5) * np.where(has_arrhythmia, 0.4, 1)[:, None, None]
    signals[is_gap] = np.nan

    # A loose or dead electrode in one lead teaches the lead weights.
    is_intact = np.ones((row_count, 2), bool)
    is_intact[:, 1] = rng.random(row_count) > 0.15
    scales = rng.lognormal(-2.5, 1.8, (row_count, 1)).clip(max=2)
    signals[~is_intact[:, 1], 1] = (noise[::-1, 0] * scales)[~is_intact[:, 1]]
    # Gaps, as in a 3x4 layout.
    for row in np.flatnonzero(rng.random(row_count) < 0.15):
        period = rng.integers(4 * FS, 10 * FS)
        signals[row][:, (_TIMES + rng.integers(period)) % period > 2.5 * FS] = np.nan
    frame_labels = labels[:, FRAME_SAMPLES // 2 :: FRAME_SAMPLES].copy()
    has_gap = np.isnan(signals).any(axis=1).reshape(row_count, -1, FRAME_SAMPLES).any(axis=2)
    frame_labels[has_gap] = UNKNOWN
    is_true_alarm = np.equal(sources, "true-alarm") & (has_gap.mean(axis=1) < 0.1)
    return Batch(signals, frame_labels, is_intact, is_true_alarm)
