"""Insertion, measurement and scaling of flutter waves."""

import numpy as np

from heartglass.ecg.filters import interpolate_gaps, remove_baseline, smooth_triangular
from heartglass.edits import shape
from heartglass.edits.trace import Trace, check_range

# Signed peak-to-peak mV of counterclockwise flutter. Other leads get `_DEFAULT_FLUTTER_MV`.
_FLUTTER_MV = {"I": -0.04, "II": -0.25, "III": -0.21, "aVR": 0.145, "aVL": 0.085, "aVF": -0.23}
_FLUTTER_MV |= {"V1": 0.15, "V2": 0.08, "V3": 0.02}
_DEFAULT_FLUTTER_MV = -0.08
_TYPICAL_BPM, _SEARCH_BPM = 280, (200, 400)
_ATRIAL_LEADS = ("II", "III", "aVF", "V1")
_HARMONICS, _FIT_PASSES, _ENVELOPE_S = (1, 2, 3), 2, 1.2
# From this rate, every second flutter wave can be delineated as a conducted P wave.
_MIN_HIDDEN_FLUTTER_BPM = 100


def _render_sawtooth(trace: Trace, atrial_bpm: float) -> np.ndarray:
    onsets, ecg = trace.beats.qrs_on, trace.independent_ecg
    cycle_counts = np.maximum(np.round(np.diff(onsets) * atrial_bpm / 60), 1)
    margin = ecg.seconds * atrial_bpm / 60
    cycles = np.cumsum(np.r_[-margin, margin, cycle_counts, margin])
    knots = np.r_[onsets[0] - ecg.seconds, onsets, onsets[-1] + ecg.seconds]
    angle = 2 * np.pi * np.interp(trace.times, knots, cycles)
    sawtooth = np.sin(angle) + 0.35 * np.sin(2 * angle) + 0.1 * np.sin(3 * angle)
    heights = [_FLUTTER_MV.get(lead, _DEFAULT_FLUTTER_MV) for lead in ecg.leads]
    return np.outer(heights, sawtooth / np.ptp(sawtooth))


def _remove_p_waves(trace: Trace) -> Trace:
    return shape.set_p_wave(trace, 0) if len(trace.beats.p_waves) else trace


def add_flutter_waves(trace: Trace, atrial_bpm: float) -> Trace:
    """Replace the P waves with a sawtooth. Each RR interval gets a whole number of cycles."""
    check_range("flutter", atrial_bpm, 220, 350, " bpm")
    return _remove_p_waves(trace).add_signal(_render_sawtooth(trace, atrial_bpm))


def _select_atrial_rows(trace: Trace) -> np.ndarray:
    is_atrial = np.isin(trace.independent_ecg.leads, _ATRIAL_LEADS)
    return np.asarray(is_atrial | ~is_atrial.any())


def _extract_flutter_waves(trace: Trace) -> np.ndarray:
    """Fit harmonics of the dominant atrial rate between the QRS complexes; zero in sinus rhythm.

    At a fixed conduction ratio the fit also includes the part of the T waves at that rate.
    """
    beats, fs, signal = trace.beats, trace.independent_ecg.fs, trace.denoised_signal
    is_conducted = trace.timing.pr is not None and len(beats.p_waves) < 1.3 * len(beats)
    if is_conducted and (trace.timing.heart_rate or 0) < _MIN_HIDDEN_FLUTTER_BPM:
        return np.zeros_like(signal)
    on, off = beats.qrs_on, beats.qrs_off
    weight = shape.build_window(trace, [on - 0.02, on - 0.01, off + 0.01, off + 0.02]) < 0.5
    atrial = remove_baseline(interpolate_gaps(np.where(weight, signal, np.nan)), fs, 0.35) * weight
    bpm = 60 * np.fft.rfftfreq(8 * len(weight), 1 / fs)
    power = np.square(np.abs(np.fft.rfft(atrial[_select_atrial_rows(trace)], 8 * len(weight))))
    is_searched = (bpm >= _SEARCH_BPM[0]) & (bpm <= _SEARCH_BPM[1])
    angle = 2 * np.pi * bpm[np.argmax(power.sum(axis=0) * is_searched)] / 60 * trace.times
    coverage = np.maximum(smooth_triangular(weight.astype(np.float32), fs, _ENVELOPE_S), 0.1)
    waves = np.zeros_like(signal)
    # The gaps make the harmonics non-orthogonal, so each is fitted to the others' residual.
    for harmonic in _HARMONICS * _FIT_PASSES:
        for carrier in np.array([np.cos(harmonic * angle), np.sin(harmonic * angle)], np.float32):
            envelope = smooth_triangular((atrial - waves) * (weight * carrier), fs, _ENVELOPE_S)
            waves += 2 * envelope / coverage * carrier
    return waves


def _measure_height(trace: Trace, waves: np.ndarray) -> float:
    low, high = np.percentile(waves[_select_atrial_rows(trace)], [2, 98], axis=1)
    return float((high - low).max())


def measure_flutter_height(trace: Trace) -> float:
    """Return the largest peak-to-peak mV in II or V1. It is not a test for flutter."""
    return _measure_height(trace, _extract_flutter_waves(trace))


def set_flutter_height(trace: Trace, height_mv: float) -> Trace:
    """Scale the flutter waves to `height_mv`. In sinus rhythm they replace the P waves."""
    check_range("flutter_height", height_mv, 0, 2, " mV")
    waves = _extract_flutter_waves(trace)
    if current_mv := _measure_height(trace, waves):
        return trace.add_signal((height_mv / current_mv - 1) * waves)
    if height_mv == 0:
        return trace
    waves = _render_sawtooth(trace, _TYPICAL_BPM)
    return _remove_p_waves(trace).add_signal(height_mv / _measure_height(trace, waves) * waves)
