"""QRS morphology clustering and R-peak location."""

import numpy as np

from heartglass.ecg.filters import compute_moving_average

_MIN_CORRELATION = 0.85
_MAX_CANDIDATES = 64
_MAX_WIDTH_RATIO = 1.4
_SHAPE_OFFSETS_S = np.linspace(-0.1, 0.1, 25)


def locate_r_peaks(
    signal: np.ndarray, fs: float, qrs: np.ndarray, is_valid: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The time of each QRS's largest deflection, and whether it has the dominant shape.

    Beats are compared in the leads that `is_valid` (leads, samples) marks for all of them. A
    printed layout may have no such lead, and then each column is clustered separately. None
    means that every sample is valid.
    """
    if not len(qrs):
        return np.empty(0), np.empty(0, bool)
    if is_valid is None:
        return _locate_in_leads(signal, fs, qrs)
    has_beat = is_valid.take(np.round(qrs * fs).astype(int), axis=1, mode="clip").all(axis=2)
    if (common := has_beat.all(axis=1)).any() or not has_beat.any():
        return _locate_in_leads(signal[common] if common.any() else signal, fs, qrs)
    centres, widths_s = qrs.mean(axis=1), qrs[:, 1] - qrs[:, 0]
    peaks, typical = centres.copy(), np.zeros(len(qrs), bool)
    for leads in np.unique(has_beat.T[has_beat.any(axis=0)], axis=0):
        group = (leads == has_beat.T).all(axis=1)
        times, typical[group] = _locate_in_leads(signal[leads], fs, qrs[group])
        # Each group peaks at another phase of the QRS, so align the groups on its centre.
        peaks[group] = times - np.median((times - centres[group])[typical[group]])
    typical &= widths_s < _MAX_WIDTH_RATIO * np.median(widths_s[typical])
    return np.clip(peaks, qrs[:, 0] + 1e-3, qrs[:, 1] - 1e-3), typical


def _locate_in_leads(
    signal: np.ndarray, fs: float, qrs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """All dominant beats use the same deflection, because alternating R and S would distort RR."""
    # Smooth so that a pacing spike is not selected as the peak.
    signal = compute_moving_average(signal, fs, 0.009)
    onsets, ends = (qrs * fs).round().astype(int).T
    index = onsets[:, None] + np.arange((ends - onsets).max() + 2)
    waves = signal.take(index, axis=1, mode="clip")
    waves = (waves - waves[..., :1]) * (index <= ends[:, None])
    power = (waves * waves).sum(axis=0) + 1e-12

    centres = (power * index).sum(axis=1) / power.sum(axis=1)
    window_indices = np.round(centres[:, None] + _SHAPE_OFFSETS_S * fs).astype(int)
    shapes = compute_moving_average(signal, fs, 0.02).take(window_indices, axis=1, mode="clip")
    typical = _find_dominant_cluster(
        shapes - shapes.mean(axis=2, keepdims=True), qrs[:, 1] - qrs[:, 0]
    )

    beats = np.arange(len(qrs))
    at_peak = waves[:, beats, power.argmax(axis=1)][:, typical]
    direction = at_peak[:, (at_peak.T @ np.sign(at_peak).sum(axis=1)).argmax()]
    height = np.where(typical[:, None], np.einsum("l,lbt->bt", direction, waves), power)
    peak = np.minimum(np.maximum(height.argmax(axis=1), 1), index.shape[1] - 2)
    before, top, after = (height[beats, peak + step] for step in (-1, 0, 1))
    # Parabolic interpolation gives sub-sample precision, which matters at 100 Hz.
    shift = (before - after) / np.minimum(2 * (before - 2 * top + after), -1e-12)
    times = (onsets + peak + np.minimum(np.maximum(shift, -0.5), 0.5)) / fs
    return np.minimum(np.maximum(times, qrs[:, 0] + 1e-3), qrs[:, 1] - 1e-3), typical


def _find_dominant_cluster(shapes: np.ndarray, widths_s: np.ndarray) -> np.ndarray:
    """A mask of the largest cluster of correlated beats, favouring narrow ones for bigeminy."""
    vectors = shapes.transpose(1, 0, 2).reshape(len(widths_s), -1)
    vectors = vectors / (np.sqrt(np.vecdot(vectors, vectors))[:, None] + 1e-9)
    candidates = vectors[:: -(-len(vectors) // _MAX_CANDIDATES)]
    clusters = candidates @ vectors.T > _MIN_CORRELATION
    if not clusters.any():
        return np.ones(len(vectors), bool)
    sizes = clusters.sum(axis=1)
    mean_width_s = clusters @ widths_s / np.maximum(sizes, 1)
    return clusters[(sizes / np.maximum(mean_width_s, 0.08) ** 1.5).argmax()]
