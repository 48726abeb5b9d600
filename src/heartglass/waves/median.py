"""The isoelectric line and the median beat."""

from dataclasses import dataclass

import numpy as np

from heartglass.arrays import (
    compute_median,
    compute_valid_quantile,
    pad_samples,
)
from heartglass.ecg import Ecg
from heartglass.ecg.filters import interpolate_gaps
from heartglass.waves.beats import BOUNDARIES, Beats

_MAX_BEATS = 200
_LEVEL_BEFORE_QRS_S = np.linspace(0.024, 0.004, 9)


def estimate_isoelectric_line(signal: np.ndarray, fs: float, beats: Beats) -> np.ndarray:
    """(leads, samples): linear interpolation between the levels just before each valid QRS."""
    if not len(beats):
        return np.full(signal.shape, np.nan, np.float32)
    knots, levels, slopes = _fit_isoelectric_segments(signal, fs, beats)
    edges = np.minimum(np.maximum(np.ceil(knots), 0), signal.shape[1]).astype(int)
    edges[0] = 0
    edges = np.maximum.accumulate(edges)
    counts = pad_samples(edges[1:], 0, 1, signal.shape[1]) - edges
    line = slopes.repeat(counts, axis=1)
    line *= (np.arange(signal.shape[1]) - knots.repeat(counts)).astype(np.float32)
    line += levels.repeat(counts, axis=1)
    return line


def sample_isoelectric_line(
    signal: np.ndarray, fs: float, beats: Beats, indices: np.ndarray
) -> np.ndarray:
    """`estimate_isoelectric_line(...)[:, indices]`. `beats` must not be empty."""
    knots, levels, slopes = _fit_isoelectric_segments(signal, fs, beats)
    segments = knots[1:].searchsorted(indices, "right")
    offsets = (indices - knots[segments]).astype(np.float32)
    return np.asarray(levels.take(segments, axis=1) + slopes.take(segments, axis=1) * offsets)


def _fit_isoelectric_segments(
    signal: np.ndarray, fs: float, beats: Beats
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each segment's start in samples, and its level and slope (leads, segments).

    The first segment precedes the first beat. It is flat, as is the last.
    """
    positions = (beats.qrs_on[:, None] - _LEVEL_BEFORE_QRS_S) * fs
    samples = signal.take(positions.T.round().astype(int), axis=1, mode="clip")
    levels = samples.sum(axis=1, dtype=np.float32) / len(_LEVEL_BEFORE_QRS_S)
    knots = positions[:, len(_LEVEL_BEFORE_QRS_S) // 2]
    if np.isnan(levels).any():
        for row, is_valid in zip(levels, np.isfinite(levels), strict=True):
            if is_valid.any():
                row[:] = np.interp(knots, knots[is_valid], row[is_valid])
    slopes = np.zeros((len(levels), len(knots) + 1), np.float32)
    slopes[:, 1:-1] = (levels[:, 1:] - levels[:, :-1]) / np.maximum(knots[1:] - knots[:-1], 1)
    return pad_samples(knots, 1, 0, "edge"), pad_samples(levels, 1, 0, "edge"), slopes


@dataclass(frozen=True, eq=False)
class MedianBeat:
    """The sample-wise median of the typical beats, with the isoelectric line at 0 mV.

    Boundaries are in seconds on `ecg`'s own axis, and NaN where most beats lack the wave. Each lead
    uses its own valid beats, and is NaN if it has none.
    """

    ecg: Ecg
    p_on: float
    p_off: float
    qrs_on: float
    r_peak: float
    qrs_off: float
    t_off: float

    def slice_interval(self, start_s: float, stop_s: float) -> np.ndarray:
        """(leads, samples) from `start_s` to `stop_s`, both included."""
        first = min(max(round(start_s * self.ecg.fs), 0), self.ecg.samples - 1)
        return self.ecg.signal[:, first : max(round(stop_s * self.ecg.fs), first) + 1]


def compute_median_beat(ecg: Ecg, beats: Beats) -> MedianBeat:
    """Compute the median beat. `beats` must not be empty."""
    indices = beats.typical.nonzero()[0]
    indices = indices[:: -(-len(indices) // _MAX_BEATS)]
    times = np.array([getattr(beats, name)[indices] for name in BOUNDARIES]) - beats.r_peak[indices]
    is_common = 2 * np.isnan(times).sum(axis=1) <= len(indices)
    offsets = {
        name: compute_median(times[row]) if is_common[row] else np.nan
        for row, name in enumerate(BOUNDARIES)
    }
    before = round(np.fmax(0.3, 0.06 - offsets["p_on"]) * ecg.fs)
    after = round(np.fmax(0.5, offsets["t_off"] + 0.08) * ecg.fs)

    corrected = estimate_isoelectric_line(ecg.signal, ecg.fs, beats)
    np.subtract(ecg.signal, corrected, out=corrected)
    peaks = (beats.r_peak[indices] * ecg.fs).round().astype(int)
    is_complete = (peaks >= before) & (peaks + after < ecg.samples)
    # A lead with gaps has few beats, so those that an end of the record cuts are also used.
    if are_all_valid := is_complete.any() and not ecg.has_gaps:
        starts = peaks[is_complete] - before
    else:
        starts, corrected = peaks, pad_samples(corrected, before, after + 1, np.nan)
    windows = [corrected[:, start : start + before + after + 1] for start in starts.tolist()]
    segments = np.stack(windows, axis=1)
    if are_all_valid:
        median = compute_valid_quantile(segments, 0.5)
    else:
        qrs = slice(*(before + round(offsets[name] * ecg.fs) for name in ("qrs_on", "qrs_off")))
        segments[np.isnan(segments[..., qrs]).any(axis=2)] = np.nan
        median = compute_valid_quantile(segments, 0.5)
        is_absent = np.isnan(median).all(axis=1, keepdims=True)
        median = np.where(is_absent, np.nan, interpolate_gaps(median))
    boundaries = {name: before / ecg.fs + offset for name, offset in offsets.items()}
    return MedianBeat(ecg.with_signal(median), **boundaries)
