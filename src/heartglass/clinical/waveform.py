"""Recognition of a pulse, pressure or respiration signal in place of an ECG.

Slow ventricular fibrillation and asystole also lack sharp waves, but they are not periodic.
"""

import numpy as np

from heartglass.arrays import compute_valid_quantile
from heartglass.conditioning.runs import find_runs
from heartglass.ecg import Ecg
from heartglass.ecg.filters import (
    compute_moving_average,
    compute_resampled_length,
    interpolate_gaps,
    remove_baseline,
    resample,
    smooth_triangular,
)

_FS, _MAX_SECONDS = 100, 60
# The share of the amplitude above about 10 Hz: about 0.4 for a QRS, under 0.15 for a pulse wave.
_MAX_SHARPNESS, _WINDOW_SAMPLES = 0.15, 2 * _FS
# A smaller amplitude may be asystole, and a shorter period ventricular tachycardia.
_MIN_PULSE_MV, _MIN_RESPIRATION_MV, _MIN_PERIOD_S = 0.1, 0.25, 0.52
_MIN_CORRELATION, _MIN_HARMONIC_CORRELATION = 0.45, 0.42


def is_slow_waveform(ecg: Ecg, *, has_beats: bool) -> bool:
    """Whether every lead is a periodic wave without QRS complexes."""
    recorded = ecg.signal[:, : round(_MAX_SECONDS * ecg.fs)]
    if compute_resampled_length(recorded.shape[1], ecg.fs, _FS) < 2 * _WINDOW_SAMPLES:
        return False
    # One lead with sharp waves decides the result, and in an ECG the first lead usually has them.
    if has_beats and len(recorded) > 1:
        first, sharp = _extract_sharp_waves(recorded[:1], ecg.fs)
        if _measure_sharpness(remove_baseline(first, _FS, 0.5), sharp)[0] > _MAX_SHARPNESS:
            return False
    signal, sharp = _extract_sharp_waves(recorded, ecg.fs)
    pulse = _select_smooth_lead(remove_baseline(signal, _FS, 0.5), sharp, _MIN_PULSE_MV)
    if pulse is not None and (period_s := _find_period_s(pulse)) >= _MIN_PERIOD_S:
        # Chest compressions are periodic too, but the fibrillation under them is not.
        harmonics = smooth_triangular(remove_baseline(pulse, _FS, 0.15), _FS, 0.04)
        lags = slice(int(0.85 * period_s * _FS), int(1.15 * period_s * _FS) + 1)
        if _compute_autocorrelation(harmonics)[lags].max() > _MIN_HARMONIC_CORRELATION:
            return True
    breath = None if has_beats else _select_smooth_lead(signal, sharp, _MIN_RESPIRATION_MV)
    # A strip may hold under two breaths, so test for the inversion after half a period.
    return breath is not None and bool(
        _compute_autocorrelation(breath)[round(0.7 * _FS) : 4 * _FS].min() < -_MIN_CORRELATION
        and not 0 < _find_period_s(breath) < 1.4
    )


def _extract_sharp_waves(recorded: np.ndarray, fs: float) -> tuple[np.ndarray, np.ndarray]:
    """The signal at `_FS`, and its part above about 10 Hz."""
    signal = resample(interpolate_gaps(recorded), fs, _FS)
    return signal, compute_moving_average(signal, _FS, 0.02) - smooth_triangular(signal, _FS, 0.04)


def _measure_ranges(signal: np.ndarray) -> np.ndarray:
    """The peak-to-peak amplitudes (leads, windows)."""
    count = signal.shape[1] // _WINDOW_SAMPLES
    windows = signal[:, : count * _WINDOW_SAMPLES].reshape(len(signal), count, -1)
    return np.asarray(windows.max(axis=2) - windows.min(axis=2))


def _measure_sharpness(signal: np.ndarray, sharp: np.ndarray) -> np.ndarray:
    return compute_valid_quantile(_measure_ranges(sharp) / (_measure_ranges(signal) + 0.01), 0.5)


def _select_smooth_lead(signal: np.ndarray, sharp: np.ndarray, min_mv: float) -> np.ndarray | None:
    """The largest lead of `signal`, or None if it is under `min_mv` or any lead has sharp waves."""
    amplitude = compute_valid_quantile(_measure_ranges(signal), 0.5)
    if _measure_sharpness(signal, sharp).max() > _MAX_SHARPNESS or amplitude.max() < min_mv:
        return None
    return np.asarray(signal[amplitude.argmax()])


def _compute_autocorrelation(lead: np.ndarray) -> np.ndarray:
    power = np.abs(np.fft.rfft(lead - lead.mean(), 2 * len(lead))) ** 2
    correlation = np.fft.irfft(power)[: len(lead)]
    return np.asarray(correlation / correlation[0])


def _find_period_s(lead: np.ndarray) -> float:
    """The first lag after a zero crossing with a high autocorrelation; 0 if none is under 2 s."""
    correlation = _compute_autocorrelation(lead)[:_WINDOW_SAMPLES]
    correlation *= np.minimum.accumulate(correlation) < 0
    if correlation.max() < _MIN_CORRELATION:
        return 0
    starts, stops = find_runs(correlation > 0.7 * correlation.max())
    return float(starts[0] + stops[0]) / 2 / _FS
