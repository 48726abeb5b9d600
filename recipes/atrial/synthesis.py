"""AV block built from real ECGs: their P wave and QRS-T complexes are retimed independently."""

from typing import NamedTuple

import numpy as np

from heartglass.ecg import Ecg
from heartglass.ecg.filters import interpolate_samples, resample
from heartglass.waves.atrial import FS
from heartglass.waves.beats import Beats

SECONDS = 10
# The waves are stored at this multiple of `FS`, so that linear interpolation keeps the QRS.
_UPSAMPLING = 3
_QRS_MARGIN_S, _P_MARGIN_S = 0.03, 0.02
_LEAD_IN_S = 4
_ATRIAL_TACHYCARDIA_SHARE = 0.3


class Waves(NamedTuple):
    """One P wave and several QRS-T-U complexes, each (leads, samples) and zero at both ends."""

    p: np.ndarray
    complexes: list[np.ndarray]
    r_offset_s: float


def _subtract_chord(wave: np.ndarray) -> np.ndarray:
    return wave - np.linspace(wave[:, 0], wave[:, -1], wave.shape[1], axis=1)


def extract_waves(ecg: Ecg, beats: Beats) -> Waves | None:
    """None unless three typical beats have a P wave, and end before the next P wave."""
    fs = FS * _UPSAMPLING
    signal = resample(ecg.signal, ecg.fs, fs)
    is_usable = beats.typical[:-1] & beats.typical[1:] & (beats.t_off[:-1] + 0.02 < beats.p_on[1:])
    usable = np.flatnonzero(is_usable & (beats.qrs_on[:-1] > 0.1))[:5]
    if len(usable) < 3:
        return None
    pr = np.median((beats.r_peak - beats.p_on)[usable + 1])
    p_length = np.median((beats.p_off - beats.p_on)[usable + 1]) + 1.5 * _P_MARGIN_S
    positions = (beats.r_peak[usable + 1, None] - pr - _P_MARGIN_S) * fs + np.arange(p_length * fs)
    r_offset_s = float(np.median((beats.r_peak - beats.qrs_on)[usable]))
    starts = beats.r_peak[usable] - r_offset_s - _QRS_MARGIN_S
    spans = np.round(np.column_stack([starts, beats.p_on[usable + 1] - 0.015]) * fs).astype(int)
    return Waves(
        _subtract_chord(np.median(interpolate_samples(signal, positions), axis=1)),
        [_subtract_chord(signal[:, start:stop]) for start, stop in spans],
        r_offset_s,
    )


def sample_timing(pattern: str, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """P-wave and QRS onsets in seconds. `pattern` is a `BlockPattern` value, "sinus" or "pause"."""
    lowest, highest = {"sinus": (35, 115), "pause": (45, 95)}.get(pattern, (55, 125))
    if pattern not in ("sinus", "pause") and rng.random() < _ATRIAL_TACHYCARDIA_SHARE:
        lowest, highest = 115, 190
    pp = 60 / rng.uniform(lowest, highest)
    spread = rng.uniform(0, 0.15 if pattern == "sinus" else 0.04)
    count = round((SECONDS + 2 * _LEAD_IN_S) / pp)
    intervals = pp * (
        1 + spread * np.sin(rng.uniform(0.8, 2) * np.arange(count) + rng.uniform(0, 7))
    )
    intervals *= rng.normal(1, 0.012, count)
    if pattern == "pause":
        intervals *= np.where(rng.random(count) < 0.2, rng.uniform(1.4, 2.4, count), 1)
    p = np.cumsum(intervals) - rng.uniform(_LEAD_IN_S - 1, _LEAD_IN_S + 1)
    pr = np.full(count, rng.uniform(0.13, 0.22 if rng.random() < 0.6 else min(0.45, 0.55 * pp)))
    if pattern in ("complete", "junctional"):
        rr = 60 / rng.uniform(25, min(58, 0.8 * 60 / pp) if pattern == "complete" else 70)
        qrs = np.cumsum(rr * rng.normal(1, 0.008, 25)) - rng.uniform(3, 3 + rr)
        return (p if pattern == "complete" else p[:0]), qrs
    cycle = {"2:1": 2, "high-grade": 3}.get(pattern) or rng.integers(3, 7)
    position = (np.arange(count) + rng.integers(cycle)) % cycle
    if pattern == "mobitz-1":
        pr = rng.uniform(0.15, 0.26) + rng.uniform(0.07, 0.24) * (position / (cycle - 2)) ** 0.7
        pr *= min(1, pp / 0.5)
    is_conducted = position == 0 if pattern == "high-grade" else position < cycle - 1
    return p, (p + pr)[is_conducted | (pattern in ("sinus", "pause"))]


def _add_wave(signal: np.ndarray, wave: np.ndarray, start_s: float, knots_s: list[float]) -> None:
    """Add `wave` from `start_s`. Its first `knots_s[0]` seconds are not stretched."""
    fixed_s, length_s = knots_s
    first, last = int(np.ceil(start_s * FS)), int((start_s + length_s) * FS)
    indices = np.arange(max(first, 0), min(last + 1, signal.shape[1]))
    source = [0, fixed_s * FS * _UPSAMPLING, wave.shape[1] - 1]
    positions = np.interp(indices / FS - start_s, [0, fixed_s, length_s], source)
    signal[:, indices] += interpolate_samples(wave, positions)


def render_rhythm(
    waves: Waves, p_onsets: np.ndarray, qrs_onsets: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The signal (leads, samples) at `FS`, and the times of its P-wave centres and R peaks."""
    signal = np.zeros((len(waves.p), SECONDS * FS), np.float32)
    fs = FS * _UPSAMPLING
    p_s = waves.p.shape[1] / fs
    # Atrial repolarisation is a shallow wave of opposite sign, which the QRS normally hides.
    repolarisation = -waves.p.mean(axis=1, keepdims=True) * np.hanning(round(0.3 * fs))
    atrial = np.hstack([waves.p, repolarisation * rng.uniform(0, 0.6)]) * rng.lognormal(0, 0.25)
    for onset in p_onsets[(p_onsets > -0.5) & (p_onsets < SECONDS)]:
        _add_wave(signal, atrial * rng.normal(1, 0.08), onset - _P_MARGIN_S, [p_s, p_s + 0.3])
    stretch = np.clip(np.median(np.diff(qrs_onsets)), 0.3, 1.8) ** 0.5 * rng.uniform(0.9, 1.2)
    for onset in qrs_onsets[(qrs_onsets > -1) & (qrs_onsets < SECONDS)]:
        wave = waves.complexes[rng.integers(len(waves.complexes))]
        length_s = 0.15 + (wave.shape[1] / fs - 0.15) * stretch
        _add_wave(signal, wave, onset - _QRS_MARGIN_S, [0.15, length_s])
    centres, peaks = p_onsets + (p_s - 1.5 * _P_MARGIN_S) / 2, qrs_onsets + waves.r_offset_s
    return signal, *(t[(t > 0) & (t < SECONDS)] for t in (centres, peaks))
