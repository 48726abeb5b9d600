"""Augmentation of (batch, leads, samples) tensors."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from heartglass.models.masks import BASELINE_S
from heartglass.training.augment import NoiseBank
from recipes.hospitals.corpus import FS

_NOISE_SAMPLES, _NOISE_SEGMENTS = 6144, 256


def sample_positions(lengths: Tensor | int, sample_count: int, steps: Tensor) -> Tensor:
    """(batch, samples): a random crop of each record, read every `steps` samples if that fits."""
    steps = steps.clamp(max=(lengths - 1) / sample_count)
    starts = (torch.rand_like(steps) * (lengths - steps * sample_count)).floor()
    return starts[:, None] + steps[:, None] * torch.arange(sample_count)


def take_samples(signals: Tensor, indices: Tensor) -> Tensor:
    indices = indices.long().clamp(0, signals.shape[2] - 1)
    return signals.gather(2, indices[:, None].expand(-1, signals.shape[1], -1))


def interpolate_cubic(signals: Tensor, positions: Tensor) -> Tensor:
    """Catmull-Rom interpolation; a linear one would blunt the QRS at 100 Hz."""
    left = positions.floor()
    a, b, c, d = (take_samples(signals, left + offset) for offset in (-1, 0, 1, 2))
    t = (positions - left)[:, None]
    return b + t / 2 * (c - a + t * (2 * a - 5 * b + 4 * c - d + t * (3 * (b - c) + d - a)))


def mix_leads(signals: Tensor, sd: Tensor | float) -> Tensor:
    """Vary each record's gain and lead vectors, as electrode positions do."""
    batch_size, lead_count, _ = signals.shape
    identity = torch.eye(lead_count)
    noise = torch.randn(batch_size, lead_count, lead_count + 1) * sd
    return (identity + noise[..., 1:] * (0.3 + 0.7 * identity)) @ signals * noise[:, :1, :1].exp()


class NoiseSampler:
    """Segments of `NoiseBank` as tensors."""

    def __init__(self, nstdb_directory: Path) -> None:
        shape = (_NOISE_SEGMENTS, 8, 2 * _NOISE_SAMPLES)
        segments = NoiseBank(nstdb_directory, FS).draw(np.random.default_rng(0), shape)
        self._segments = torch.from_numpy(segments).float()

    def draw(self, like: Tensor, rng: np.random.Generator) -> Tensor:
        batch_size, lead_count, sample_count = like.shape
        start = rng.integers(_NOISE_SAMPLES)
        rows = torch.randint(_NOISE_SEGMENTS, (batch_size,))
        return self._segments[rows, :lead_count, start : start + sample_count]

    def add(
        self, signals: Tensor, rng: np.random.Generator, fraction: float, snr_db: list[float]
    ) -> Tensor:
        """Add noise to `fraction` of the records. All get a random bandwidth and noise floor,
        which would otherwise identify the hospital and so its labelling habits."""
        is_noisy, level, sharpening, floor = torch.rand(4, len(signals), 1, 1)
        sd = signals.std(dim=2, keepdim=True)
        snr = snr_db[0] + level * (snr_db[1] - snr_db[0]) + 3 * torch.randn_like(sd)
        curvature = functional.pad(signals.diff(n=2), (1, 1))
        signals = signals + 0.14 * (sharpening - 0.5) * curvature
        signals = signals + 0.006 * floor * torch.randn_like(signals)
        return signals + (is_noisy < fraction) * sd * 10 ** (-snr / 20) * self.draw(signals, rng)


def smooth_triangular(signals: Tensor, seconds: float) -> Tensor:
    """The torch counterpart of `heartglass.ecg.filters.smooth_triangular`."""
    half = round(seconds * FS / 2)
    for _ in range(2):
        padded = torch.cat([signals[..., :half].flip(2), signals, signals[..., -half:].flip(2)], 2)
        sums = functional.pad(padded.cumsum(2), (1, 0))
        signals = (sums[..., 2 * half + 1 :] - sums[..., : -2 * half - 1]) / (2 * half + 1)
    return signals


def remove_baseline(signals: Tensor, seconds: float = BASELINE_S) -> Tensor:
    return signals - smooth_triangular(signals, seconds)


def apply_masks(signals: Tensor, is_valid: Tensor) -> Tensor:
    """The torch counterpart of `heartglass.models.masks.fill_masked_samples`."""
    weights = smooth_triangular(is_valid.float(), BASELINE_S).clamp(min=1e-3)
    baseline = smooth_triangular(signals * is_valid, BASELINE_S) / weights
    return torch.where(is_valid.all(2, keepdim=True), signals, (signals - baseline) * is_valid)


def build_mask_bank(weights: dict[str, float], count: int = 4000) -> Tensor:
    """(count, 8 leads, 40 spans) validity masks, of each kind in proportion to `weights`."""
    rng = np.random.default_rng(0)
    probabilities = np.array(list(weights.values())) / sum(weights.values())
    masks = np.ones((count, 8, 40), bool)
    for mask, kind in zip(masks, rng.choice(list(weights), count, p=probabilities), strict=True):
        if kind in ("3x4", "6x2"):
            # The first two columns of a 3x4 layout each determine I and II.
            mask[:2, 20:] = mask[2:, :20] = False
            if kind == "3x4":
                mask[2:5, 30:] = mask[5:, :30] = False
            mask[[[], [], [1], [1], [1], [2], [1, 2, 6]][rng.integers(7)]] = True
        elif kind == "limb":
            mask[2:] = False
        elif kind == "lead-off":
            mask[rng.choice(8, rng.integers(1, 3), replace=False)] = False
        elif kind == "chest-lead-off":
            mask[rng.integers(2, 8)] = False
        elif kind == "subset":
            mask[rng.choice(8, rng.integers(2, 7), replace=False)] = False
        elif kind == "single":
            mask[1:] = False
        elif kind == "gap":
            start, rows = rng.integers(38), rng.random(8) < rng.choice([0.3, 1.0])
            mask[rows, start : start + rng.integers(1, 16)] = False
        elif kind != "none":
            raise ValueError(f"unknown mask kind {kind!r}")
    return torch.from_numpy(masks)


def sample_masks(bank: Tensor, like: Tensor) -> Tensor:
    batch_size, _, sample_count = like.shape
    spans = torch.arange(sample_count) * bank.shape[2] // sample_count
    return bank[torch.randint(len(bank), (batch_size,))][..., spans]
