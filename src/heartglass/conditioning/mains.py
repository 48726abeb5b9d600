"""Mains hum: detect it at 50 or 60 Hz, and subtract it."""

from functools import lru_cache

import numpy as np

from heartglass.ecg.filters import interpolate_gaps, remove_baseline, smooth_triangular

_MAINS_HZ = (50, 60)
_MIN_HUM_MV = 0.04
# Hum must exceed the amplitude at a frequency this much lower by `_MIN_CONTRAST`; noise does not.
_REFERENCE_OFFSET_HZ, _MIN_CONTRAST = 5, 4
# An alias below this frequency cannot be separated from the ECG.
_MIN_ALIAS_HZ = 35
_MAX_BLOCKS, _SMOOTHING_S = 30, 0.6


def _compute_alias_hz(frequency_hz: float, fs: float) -> float:
    return abs(frequency_hz - fs * round(frequency_hz / fs))


def _get_demodulation_gain(frequency_hz: float, fs: float) -> int:
    """A real sinusoid has two spectral lines, which coincide at the Nyquist frequency."""
    return 1 if fs / 2 - frequency_hz < 0.25 else 2


@lru_cache(maxsize=32)
def _build_basis(frequency_hz: float, fs: float) -> np.ndarray:
    """(samples, 4): windowed cosines and sines of one second, at and below `frequency_hz`."""
    window = np.hanning(round(fs))[:, None]
    frequencies = np.array([frequency_hz, frequency_hz - _REFERENCE_OFFSET_HZ])
    phase = 2 * np.pi * np.arange(len(window))[:, None] / fs * frequencies
    gain = _get_demodulation_gain(frequency_hz, fs) / window.sum()
    return (gain * window * np.hstack([np.cos(phase), np.sin(phase)])).astype(np.float32)


def _measure_hum(signal: np.ndarray, fs: float, frequency_hz: float) -> np.ndarray:
    """Each lead's hum amplitude in mV, as the upper tercile over seconds; 0 where it is absent."""
    basis = _build_basis(frequency_hz, fs)
    count = signal.shape[1] // len(basis)
    blocks = signal[:, : count * len(basis)].reshape(len(signal), count, -1)
    parts = blocks[:, :: -(-count // _MAX_BLOCKS)] @ basis
    amplitudes = np.hypot(parts[..., :2], parts[..., 2:])
    if not (amplitudes[..., 0] > _MIN_HUM_MV).any():
        return np.zeros(len(signal), amplitudes.dtype)
    amplitudes.sort(axis=1)
    # NaN sorts last, so this ranks the valid seconds only.
    rank = 2 * np.isfinite(amplitudes[..., 0]).sum(axis=1) // 3
    hum, reference = amplitudes[np.arange(len(signal)), rank].T
    return np.where(hum > np.maximum(_MIN_HUM_MV, _MIN_CONTRAST * reference), hum, 0)


def remove_hum(signal: np.ndarray, fs: float) -> tuple[np.ndarray, int, np.ndarray]:
    """Return the filtered signal, the mains frequency, and each lead's hum amplitude in mV."""
    amplitudes = {
        hz: _measure_hum(signal, fs, alias_hz)
        for hz in _MAINS_HZ
        if (alias_hz := _compute_alias_hz(hz, fs)) >= _MIN_ALIAS_HZ and signal.shape[1] > fs
    }
    mains_hz = max(amplitudes, key=lambda hz: amplitudes[hz].max(), default=0)
    if not mains_hz or not amplitudes[mains_hz].any():
        return signal, 0, np.zeros(len(signal))
    harmonics = [
        hz
        for hz in (2 * mains_hz, 3 * mains_hz)
        if hz < fs / 2 and _measure_hum(signal, fs, hz).any()
    ]
    # Every lead is filtered, which preserves the linear relations between the limb leads.
    for frequency_hz in (_compute_alias_hz(mains_hz, fs), *harmonics):
        signal = signal - _estimate_sinusoid(signal, fs, frequency_hz)
    return signal, mains_hz, amplitudes[mains_hz]


def _estimate_sinusoid(signal: np.ndarray, fs: float, frequency_hz: float) -> np.ndarray:
    """Demodulate and smooth. Unlike a notch filter, this does not ring at a gap or an end."""
    is_valid = np.isfinite(signal)
    highpassed = remove_baseline(interpolate_gaps(signal), fs, 0.2) * is_valid
    phase = 2 * np.pi * frequency_hz / fs * np.arange(signal.shape[1])
    hum = sum(
        carrier * smooth_triangular(highpassed * carrier, fs, _SMOOTHING_S)
        for carrier in (np.cos(phase).astype(np.float32), np.sin(phase).astype(np.float32))
    )
    if not is_valid.all():
        hum /= np.maximum(smooth_triangular(is_valid.astype(np.float32), fs, _SMOOTHING_S), 0.01)
    return np.asarray(_get_demodulation_gain(frequency_hz, fs) * hum)
