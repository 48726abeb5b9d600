"""Random gain and noise for batches of shape (batch, leads, samples), in mV."""

from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from heartglass.datasets.recorded_noise import NSTDB_RECORDS, load_nstdb_noise
from heartglass.ecg.filters import remove_baseline, resample, smooth_triangular


class NoiseBank:
    """One long unit-SD signal per noise type, from which random segments are drawn."""

    def __init__(self, nstdb_directory: Path, fs: float) -> None:
        white = np.random.default_rng(0).standard_normal(round(400 * fs), np.float32)
        recorded = {
            kind: load_nstdb_noise(nstdb_directory, kind, fs, part="train").ravel()
            for kind in NSTDB_RECORDS
        }
        # The slow part dominates recorded muscle noise, so the fast part is a separate type.
        tremor = remove_baseline(recorded["muscle"], fs, 0.1)
        # Mains hum is synthesized at 1000 Hz and then resampled; it alternates 50 and 60 Hz.
        grid_hz = np.repeat(np.random.default_rng(0).normal([50, 50, 60] * 8, 0.1), 17_000)
        hum = resample(np.sin(2 * np.pi * np.cumsum(grid_hz) / 1000).astype(np.float32), 1000, fs)
        synthetic = [white, smooth_triangular(white, fs, 0.02), hum]
        kinds = [*recorded.values(), recorded["muscle"], tremor, *synthetic]
        length = min(map(len, kinds))
        self._signals = np.stack([kind[:length] / kind.std() for kind in kinds])

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Draw one noise type per record, with an independent offset and sign per lead."""
        batch, leads, samples = shape
        windows = sliding_window_view(self._signals, samples, axis=1)
        kinds = rng.integers(len(windows), size=(batch, 1))
        starts = rng.integers(windows.shape[1], size=(batch, leads))
        return windows[kinds, starts] * rng.choice(np.array([-1, 1], np.float32), (batch, leads, 1))


def add_noise(
    batch: np.ndarray,
    bank: NoiseBank,
    rng: np.random.Generator,
    *,
    probability: float,
    snr_db: tuple[float, float],
) -> np.ndarray:
    """Add noise to each record with `probability`. The SNR varies by 3 dB between leads."""
    noisy_rows = np.flatnonzero(rng.random(len(batch)) < probability)
    clean = batch[noisy_rows]
    snr = rng.uniform(*snr_db, (len(noisy_rows), 1, 1)) + rng.normal(0, 3, (*clean.shape[:2], 1))
    noise_sd = clean.std(axis=2, keepdims=True) * 10 ** (-snr / 20)
    augmented = batch.copy()
    augmented[noisy_rows] += noise_sd.astype(np.float32) * bank.draw(rng, clean.shape)
    return augmented


def apply_random_gain(batch: np.ndarray, rng: np.random.Generator, log_sd: float) -> np.ndarray:
    """Scale each record, and each lead in it, by log-normal factors."""
    record_count, leads, _ = batch.shape
    log_gain = rng.normal(0, log_sd, (record_count, 1, 1)) + rng.normal(
        0, log_sd, (record_count, leads, 1)
    )
    return batch * np.exp(log_gain, dtype=np.float32)


def sample_random_crops(
    signals: np.ndarray, rows: np.ndarray, samples: int, rng: np.random.Generator
) -> np.ndarray:
    windows = sliding_window_view(signals, samples, axis=2)
    return windows[rows, :, rng.integers(windows.shape[2], size=len(rows))]
