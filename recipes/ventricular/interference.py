"""Synthetic interference of a resuscitation, and periodic signals that are not an ECG."""

import numpy as np

from heartglass.ecg.filters import remove_baseline
from heartglass.waves.ventricular import FS


def _sample_phase(samples: int, per_minute: float, rng: np.random.Generator) -> np.ndarray:
    """The cycle count at each sample, at a rate that drifts around `per_minute`."""
    drift = np.interp(np.linspace(0, 7, samples), np.arange(8), rng.normal(1, 0.04, 8))
    return rng.random() + np.cumsum(drift) * per_minute / 60 / FS


def synthesize_compressions(samples: int, rng: np.random.Generator) -> np.ndarray:
    """(2, samples) with an SD of about 1: harmonics of 60 to 140 chest compressions per minute."""
    phase, orders = _sample_phase(samples, rng.uniform(60, 140), rng), np.arange(1, 5)[:, None]
    gains = rng.lognormal(0, 0.4, (2, 4, 1)) / orders ** rng.uniform(1, 2.5)
    waves = (gains * np.sin(2 * np.pi * (orders * phase + rng.random((2, 4, 1))))).sum(axis=1)
    return waves * np.interp(phase, np.arange(30), rng.lognormal(0, 0.25, 30))


def synthesize_pulse(samples: int, rng: np.random.Generator) -> np.ndarray:
    """(2, samples) with an SD of 1: a pulse wave with its dicrotic wave, and respiration."""
    cycle = _sample_phase(samples, rng.uniform(45, 115), rng) % 1
    rise = rng.uniform(0.05, 0.13)
    width = np.where(cycle < 0.25, rise, rise * rng.uniform(1, 2))
    dicrotic = np.exp(-0.5 * ((cycle - rng.uniform(0.5, 0.65)) / rng.uniform(0.08, 0.14)) ** 2)
    pulse = np.exp(-0.5 * ((cycle - 0.25) / width) ** 2) + rng.uniform(0, 0.6) * dicrotic
    breathing = np.sin(2 * np.pi * _sample_phase(samples, rng.uniform(10, 35), rng))
    wave = remove_baseline(pulse + rng.lognormal(-2, 1.5) * breathing, FS, 0.5)
    return np.tile(wave / wave.std(), (2, 1))


def add_spikes(signal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add pacing spikes that do not capture, or random electrode pops."""
    spikes = np.zeros(signal.shape[1])
    if rng.random() < 0.5:
        spikes[rng.integers(FS // 2) :: rng.integers(FS // 2, FS)] = 1
    else:
        spikes[rng.integers(len(spikes), size=12)] = rng.normal(0, 2, 12)
    spikes = np.convolve(spikes, np.exp(-np.arange(12) / rng.uniform(0.3, 3)), "same")
    return signal + rng.uniform(0.3, 2, (2, 1)) * spikes


def saturate_amplifier(signal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Clip `signal` on a wandering baseline, so that the plateaus come and go."""
    scale = np.nanstd(signal, axis=1, keepdims=True)
    wander = np.interp(np.linspace(0, 9, signal.shape[1]), np.arange(10), rng.normal(0, 1, 10))
    limit = scale * rng.uniform(1, 2.5)
    clipped = np.clip(np.nan_to_num(signal) + scale * wander, -limit, limit)
    return np.where(np.isnan(signal), np.nan, remove_baseline(clipped, FS, 0.5))
