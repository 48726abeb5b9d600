"""Noise injection. Each function is `f(ecg, level, rng) -> Ecg`.

Noise is added to the independent leads and propagated to the derived ones. High-frequency noise is
generated at `WHITE_FS` or more and resampled, to model the recorder's anti-aliasing filter.
"""

from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import Generator

from heartglass.ecg import Ecg
from heartglass.ecg.filters import interpolate_gaps, resample
from heartglass.edits.electrodes import get_independent_lead_basis

# White noise spans 0 to half of this rate, whatever the rate of the ECG.
WHITE_FS = 500
_WHITE_NOISE_S = 600
_PARTIAL_SD_MV = 0.25
_WANDER_HZ = (0.01, 0.2)
_SHIFTED_FRACTION = 0.2


def _count_independent_leads(ecg: Ecg) -> int:
    return len(get_independent_lead_basis(ecg.leads)[0])


def _add_noise(ecg: Ecg, noise: np.ndarray) -> Ecg:
    return ecg.with_signal(
        ecg.signal + get_independent_lead_basis(ecg.leads)[1] @ noise.astype("f4", copy=False)
    )


def _sample_segments(noise_signal: np.ndarray, ecg: Ecg, rng: Generator) -> np.ndarray:
    """A random segment of `noise_signal` for each independent lead."""
    if len(noise_signal) < 2 * ecg.samples:
        noise_signal = np.pad(noise_signal, (0, 2 * ecg.samples), mode="reflect")
    windows = sliding_window_view(noise_signal, ecg.samples)
    return windows[rng.integers(len(windows), size=_count_independent_leads(ecg))]


def _sample_interval_mask(ecg: Ecg, fraction: float, rng: Generator) -> np.ndarray:
    """A mask of one random interval that covers `fraction` of the record."""
    length = round(fraction * ecg.samples)
    mask = np.zeros(ecg.samples, bool)
    mask[rng.integers(ecg.samples - length + 1) :][:length] = True
    return mask


# Slicing one cached signal is much faster than generating and resampling noise for each ECG.
@lru_cache(maxsize=4)
def _generate_white_noise(fs: float) -> np.ndarray:
    noise = np.random.default_rng(0).standard_normal(WHITE_FS * _WHITE_NOISE_S, np.float32)
    return resample(noise, WHITE_FS, fs)


@lru_cache(maxsize=8)
def _generate_sinusoids(hz: float, fs: float, samples: int) -> np.ndarray:
    """A sine and a cosine at `hz`, generated with a 1 s margin for resampling edge effects."""
    rate, margin = max(fs, WHITE_FS), round(fs)
    angle = 2 * np.pi * hz * np.arange(round((samples + 2 * margin) * rate / fs)) / rate
    pair = np.stack([np.sin(angle), np.cos(angle)]).astype(np.float32)
    return resample(pair, rate, fs)[:, margin : margin + samples]


def add_power_line_noise(ecg: Ecg, amplitude_mv: float, rng: Generator, *, hz: float = 50) -> Ecg:
    """Add power-line interference, with the same phase in all leads."""
    phase = rng.uniform(0, 2 * np.pi)
    mix = np.tile([np.cos(phase), np.sin(phase)], (_count_independent_leads(ecg), 1)) * amplitude_mv
    return _add_noise(ecg, mix.astype(np.float32) @ _generate_sinusoids(hz, ecg.fs, ecg.samples))


def add_emg_noise(ecg: Ecg, sd_mv: float, rng: Generator) -> Ecg:
    """Add Gaussian noise over 0 to 250 Hz. The part above `ecg.fs / 2` is filtered out."""
    return _add_noise(ecg, sd_mv * _sample_segments(_generate_white_noise(ecg.fs), ecg, rng))


def add_baseline_wander(ecg: Ecg, amplitude_mv: float, rng: Generator) -> Ecg:
    """Add three low-frequency cosines whose sum is at most `amplitude_mv`."""
    radians_per_sample = 2 * np.pi * rng.uniform(*_WANDER_HZ, (3, 1)) / ecg.fs
    angle = (radians_per_sample * np.arange(ecg.samples)).astype(np.float32)
    phases = rng.uniform(0, 2 * np.pi, (_count_independent_leads(ecg), 3)).astype(np.float32)
    waves = np.cos(phases) @ np.cos(angle) - np.sin(phases) @ np.sin(angle)
    return _add_noise(ecg, amplitude_mv / 3 * waves)


def add_baseline_shift(ecg: Ecg, step_mv: float, rng: Generator) -> Ecg:
    """A step up or down in each lead, over the same fifth of the record."""
    steps = rng.choice(
        np.array([-step_mv, step_mv], np.float32), (_count_independent_leads(ecg), 1)
    )
    return _add_noise(ecg, steps * _sample_interval_mask(ecg, _SHIFTED_FRACTION, rng))


def add_partial_white_noise(ecg: Ecg, fraction: float, rng: Generator) -> Ecg:
    """Add `add_emg_noise` noise with SD 0.25 mV over `fraction` of the record."""
    return _add_noise(
        ecg,
        _PARTIAL_SD_MV
        * _sample_segments(_generate_white_noise(ecg.fs), ecg, rng)
        * _sample_interval_mask(ecg, fraction, rng),
    )


def apply_time_mask(ecg: Ecg, fraction: float, rng: Generator) -> Ecg:
    """Set all leads to zero over `fraction` of the record."""
    return ecg.with_signal(np.where(_sample_interval_mask(ecg, fraction, rng), 0, ecg.signal))


def add_recorded_noise(ecg: Ecg, snr_db: float, rng: Generator, *, noise_signal: np.ndarray) -> Ecg:
    """Add segments of `noise_signal`, (samples,) at `ecg.fs`, to the independent leads.

    `snr_db` is the ratio of each lead's variance to its noise's, over the whole record.
    """
    segments = _sample_segments(noise_signal, ecg, rng)
    segments = segments - segments.mean(axis=1, keepdims=True)
    lead_sd = interpolate_gaps(ecg.signal)[get_independent_lead_basis(ecg.leads)[0]].std(
        axis=1, keepdims=True
    )
    scale = lead_sd * 10 ** (-snr_db / 20) / np.maximum(segments.std(axis=1, keepdims=True), 1e-9)
    return _add_noise(ecg, scale * segments)
