"""Pacing spikes: detect them at the recorded rate, and interpolate across them."""

from typing import NamedTuple

import numpy as np

from heartglass.arrays import get_unit_grid

MIN_FS_HZ = 250
_MIN_CURVATURE_MV = 0.12
# An impulse lies within `_CORE_S` of its peak, and is compared with the signal up to `_CONTEXT_S`.
_CORE_S, _CONTEXT_S = 0.008, 0.04
_MIN_CONTRAST_BEFORE, _MIN_CONTRAST_AFTER, _MIN_CONTRAST_TO_BACKGROUND = 6, 4.5, 5
# The ratio of peak curvature to peak slope is 1 to 2 for an impulse, and about 0.5 for an R wave.
_MIN_SHARPNESS = 0.9
_MIN_FLANK_TO_TIP = 0.25
_MIN_HEIGHT_MV, _LARGE_HEIGHT_MV = 0.1, 0.5
_PACING_INTERVAL_S, _MAX_INTERVAL_CHANGE = (0.3, 2.1), 0.04
_MAX_WIDTH_S = 0.024
# A train has at least two cycles.
_MIN_TRAIN_IMPULSES = 3


class Impulses(NamedTuple):
    """The sample indices of each impulse's peak and of the unaffected samples on either side."""

    peaks: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    heights_mv: np.ndarray


def _compute_norm(values: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("l...,l...->...", values, values))


def _is_wave_apex(windows: np.ndarray, core: int) -> np.ndarray:
    """Whether the centre of each (leads, impulses, samples) window is the tip of a wider wave.

    A pointed R wave is as sharp as a spike, but both of its flanks continue beyond `core` samples.
    """
    middle = windows.shape[-1] // 2
    offsets = np.array([-1, 1]) * core
    inner, outer = windows[..., middle + offsets], windows[..., middle + 3 * offsets]
    tip = windows[..., middle, None] - inner
    flank_to_tip = ((inner - outer) * tip).sum(axis=0) / np.maximum((tip**2).sum(axis=0), 1e-12)
    is_peak = tip.prod(axis=-1).sum(axis=0) > 0
    return is_peak & (flank_to_tip > _MIN_FLANK_TO_TIP).all(axis=-1)


def _find_candidates(signal: np.ndarray, fs: float, lag: int, core: int) -> np.ndarray:
    """The sample indices of the peaks of curvature that may be impulses."""
    slope = signal[:, lag:] - signal[:, :-lag]
    curvature = slope[:, lag:] - slope[:, :-lag]
    envelope = np.fmax.reduce(np.abs(curvature, out=curvature), axis=0, initial=0)
    peaks = (envelope > _MIN_CURVATURE_MV).nonzero()[0]
    if len(peaks) < _MIN_TRAIN_IMPULSES:
        return peaks[:0]
    neighbours = envelope.take(peaks[:, None] + np.arange(-3 * core, 3 * core + 1), mode="clip")
    peaks = peaks[neighbours.argmax(axis=1) == 3 * core] + lag

    # Muscle noise has many impulses, so an impulse must also stand out from the second around it.
    offsets = ((get_unit_grid(100) - 0.5) * fs).astype(int)
    background = np.sort(envelope.take(peaks[:, None] + offsets, mode="clip"), axis=1)[:, 80]
    peaks = peaks[envelope[peaks - lag] > _MIN_CONTRAST_TO_BACKGROUND * background]

    # Most peaks are R waves, which fail the sharpness test of `_find_impulses` on their own flanks.
    flanks = slope.take(peaks[:, None] + np.arange(-core, core), axis=1, mode="clip")
    top = np.fmax(curvature[:, peaks - lag], 0)
    steepest = _compute_norm(np.fmax(np.abs(flanks), 0)).max(axis=1)
    return np.asarray(peaks[_compute_norm(top) > _MIN_SHARPNESS * steepest])


def _find_impulses(signal: np.ndarray, fs: float) -> Impulses | None:
    """None if there are too few candidates for a train."""
    # Differences span about 2 ms, so that the limits hold at any higher rate.
    lag, core, context = max(round(fs / 500), 1), round(_CORE_S * fs), round(_CONTEXT_S * fs)
    peaks = _find_candidates(signal, fs, lag, core)
    if len(peaks) < _MIN_TRAIN_IMPULSES:
        return None
    windows = signal.take(
        peaks[:, None] + np.arange(-context - lag, context + lag + 1), axis=1, mode="clip"
    )
    slopes = np.nan_to_num(windows[..., lag:] - windows[..., :-lag])
    curvature = _compute_norm(slopes[..., lag:] - slopes[..., :-lag])
    top = curvature[:, context]
    before = np.sqrt((curvature[:, : context - core - 1] ** 2).mean(axis=1))
    after = np.median(curvature[:, context + core + 2 :], axis=1)
    centre = np.nan_to_num(windows[..., lag + context - core : lag + context + core + 1])
    deviation = centre - np.linspace(centre[..., 0], centre[..., -1], 2 * core + 1, axis=-1)
    heights_mv = np.abs(deviation).max(axis=(0, 2), initial=0)
    is_impulse = (
        (top > _MIN_CONTRAST_BEFORE * before)
        & (top > _MIN_CONTRAST_AFTER * after)
        & (top > _MIN_SHARPNESS * _compute_norm(slopes).max(axis=1))
        & (heights_mv > _MIN_HEIGHT_MV)
        # A step does not return to its initial level.
        & (_compute_norm(deviation).max(axis=1) > _compute_norm(centre[..., -1] - centre[..., 0]))
        & ~_is_wave_apex(np.nan_to_num(windows), core)
    )
    # The extent includes the recorder's ringing and the second pulse of a biventricular pair.
    offsets = np.arange(-context, context + 1)
    is_active = curvature > np.maximum(0.1 * top, 3 * before)[:, None]
    extent = offsets * (is_active & (np.abs(offsets) <= _MAX_WIDTH_S * fs))
    starts, stops = peaks + extent.min(axis=1) - lag, peaks + extent.max(axis=1) + lag
    starts, stops = np.clip([starts, stops], 0, signal.shape[1] - 1)
    return Impulses(*(values[is_impulse] for values in (peaks, starts, stops, heights_mv)))


def _select_trains(times_s: np.ndarray, heights_mv: np.ndarray) -> np.ndarray:
    """A mask of the impulses that recur as a pacemaker's do, unlike static discharges."""
    is_paced = np.zeros(len(times_s), bool)
    for group in np.split(np.arange(len(times_s)), np.flatnonzero(np.diff(times_s) > 5) + 1):
        times = times_s[group]
        # Of an atrial and a ventricular spike in one cycle, count the first.
        cycles_s = np.diff(times[np.diff(times, prepend=-np.inf) > _PACING_INTERVAL_S[0]])
        is_plausible = cycles_s < _PACING_INTERVAL_S[1]
        if is_plausible.sum() < 2:
            continue
        is_regular = np.abs(np.diff(cycles_s)) < _MAX_INTERVAL_CHANGE * cycles_s[1:]
        is_large = np.median(heights_mv[group]) > _LARGE_HEIGHT_MV
        is_paced[group] = (is_large and is_plausible.sum() >= 4) or (
            (is_regular & is_plausible[1:]).sum()
            >= max(0.4 * len(is_regular), 1 if is_large else 2)
        )
    return is_paced


def remove_spikes(signal: np.ndarray, fs: float) -> tuple[np.ndarray, np.ndarray]:
    """Return `signal` without its pacing spikes, and their times in seconds."""
    if fs < MIN_FS_HZ or signal.shape[1] < fs or (impulses := _find_impulses(signal, fs)) is None:
        return signal, np.empty(0)
    is_paced = _select_trains(impulses.peaks / fs, impulses.heights_mv)
    if is_paced.any():
        signal = signal.copy()
    for start, stop in zip(impulses.starts[is_paced], impulses.stops[is_paced], strict=True):
        line = np.linspace(signal[:, start], signal[:, stop], stop - start + 1, axis=1)
        signal[:, start : stop + 1] = line
    return signal, impulses.peaks[is_paced] / fs
