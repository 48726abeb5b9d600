"""Electrode faults: baseline steps, movement, and leads that carry no ECG.

Apart from steps, a lead is masked only where other leads show a calm ECG. Ventricular fibrillation
and asystole affect every lead, so they are never masked.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from heartglass.arrays import (
    compute_running_max,
    compute_valid_quantile,
    pad_samples,
    reduce_windows,
)
from heartglass.conditioning.runs import find_runs, has_run, iter_runs

BLOCK_S = 0.1
_MIN_STEP_MV, _MAX_SWING_MV, _SETTLED_MV_PER_BLOCK = 1.5, 10.0, 0.25
_QUIET_MV, _ACTIVE_MV, _QUIET_BLOCKS = 0.05, 0.3, 25
_MIN_MOVEMENT_MV, _MOVEMENT_RATIO = 0.7, 3.0
MIN_R_SQUARED, _MIN_REFERENCE_R_SQUARED = 0.2, 0.7


@dataclass(frozen=True)
class Blocks:
    """Statistics (leads, blocks) of a gap-free signal, in blocks of `width` samples."""

    width: int
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @cached_property
    def swing(self) -> np.ndarray:
        """The peak-to-peak amplitude in each block and its predecessor."""
        high, low = self.high.copy(), self.low.copy()
        np.maximum(self.high[:, 1:], self.high[:, :-1], out=high[:, 1:])
        np.minimum(self.low[:, 1:], self.low[:, :-1], out=low[:, 1:])
        return np.asarray(high - low)

    def to_samples(self, mask: np.ndarray, sample_count: int) -> np.ndarray:
        return np.repeat(mask, self.width, axis=1)[:, :sample_count]


def summarize_blocks(signal: np.ndarray, fs: float) -> Blocks:
    width = max(round(BLOCK_S * fs), 1)
    if padding := -signal.shape[1] % width:
        signal = pad_samples(signal, 0, padding, "edge")
    # NumPy reduces a leading axis several times faster than a short last axis.
    blocks = np.ascontiguousarray(signal.reshape(len(signal), -1, width).transpose(2, 0, 1))
    return Blocks(width, blocks.sum(axis=0) / width, blocks.min(axis=0), blocks.max(axis=0))


def _compute_running_rank(values: np.ndarray, width: int, rank: int) -> np.ndarray:
    """As `ndimage.rank_filter` along axis 1, and several times faster for these short windows."""
    padded = pad_samples(values, width // 2, width // 2, "reflect")
    windows = np.lib.stride_tricks.sliding_window_view(padded, width, axis=1)
    return np.sort(windows, axis=2)[..., rank]


def _dilate_mask(mask: np.ndarray, block_count: int) -> np.ndarray:
    return compute_running_max(mask, 2 * block_count + 1)


def find_steps(blocks: Blocks) -> np.ndarray:
    """A block mask of each baseline step with its recovery, and of implausibly large swings."""
    swing, max_swing = blocks.swing, blocks.swing.max()
    level_range = (blocks.mean.max(axis=1) - blocks.mean.min(axis=1)).max()
    if max_swing < _MIN_STEP_MV / 2 or (level_range <= _MIN_STEP_MV and max_swing <= _MAX_SWING_MV):
        return np.zeros(swing.shape, bool)
    # The limits scale with the usual QRS, so that a wrong unit is not mistaken for an artefact.
    usual = compute_valid_quantile(compute_running_max(swing, 15), 0.3)[:, None]
    # A step separates the ranges of the 0.4 s on either side. An oscillation never does.
    low, high = (
        pad_samples(sign * compute_running_max(sign * blocks.mean, 4), 3, 3, "edge")
        for sign in (-1, 1)
    )
    separation = np.maximum(low[:, 6:] - high[:, 1:-5], low[:, 1:-5] - high[:, 6:])
    limit = np.maximum(_MIN_STEP_MV, usual)
    seeds = (separation > limit) & (swing > 0.2 * limit)
    seeds |= blocks.high - blocks.low > np.maximum(_MAX_SWING_MV, 4 * usual)
    if not seeds.any():
        return seeds
    level = _compute_running_rank(blocks.mean, 3, 1)
    is_moving = np.abs(np.gradient(level, axis=1)) > _SETTLED_MV_PER_BLOCK
    for row, start, stop in iter_runs(seeds | is_moving):
        seeds[row, start:stop] = seeds[row, start:stop].any()
    return seeds


def find_movement(blocks: Blocks, reference_rows: list[int], r_squared: np.ndarray) -> np.ndarray:
    """A block mask of large activity between the beats that most `reference_rows` lack."""
    # `activity` exceeds the limit only where eight of eleven blocks do.
    is_large = pad_samples(blocks.swing > _MIN_MOVEMENT_MV, 5, 5, "reflect").view(np.int8)
    if len(reference_rows) < 6 or reduce_windows(np.add, is_large, 11).max() < 8:
        return np.zeros(blocks.mean.shape, bool)
    activity = _compute_running_rank(blocks.swing, 11, 3)
    # The third largest, because the chest leads over the heart have the largest waves.
    reference = np.sort(activity[reference_rows], axis=0)[-3]
    # A lead whose waves are always large has a large R-squared, and is compared with itself.
    usual = compute_valid_quantile(activity, 0.3)[:, None] * (r_squared[:, None] > 0.5)
    mask = activity > np.maximum(_MIN_MOVEMENT_MV, _MOVEMENT_RATIO * np.maximum(reference, usual))
    return _dilate_mask(mask, 4)


def find_quiet_leads(blocks: Blocks, is_valid: np.ndarray) -> np.ndarray:
    """A block mask of the leads that show only amplifier noise while another shows beats."""
    ranges, half = blocks.high - blocks.low, _QUIET_BLOCKS // 2
    if not has_run(ranges < _QUIET_MV, min(half + 1, ranges.shape[1])):
        return np.zeros(ranges.shape, bool)
    swing = compute_running_max(ranges, _QUIET_BLOCKS)
    is_quiet = (swing < _QUIET_MV) & (swing.max(axis=0) > _ACTIVE_MV)
    # A short valid part of a window may lie between two beats.
    valid_counts = pad_samples(is_valid.astype(np.int8), half, half)
    is_quiet &= reduce_windows(np.add, valid_counts, _QUIET_BLOCKS) > 0.9 * _QUIET_BLOCKS
    return _dilate_mask(is_quiet, half)


def compute_r_squared(signal: np.ndarray, fs: float) -> np.ndarray:
    """Each independent lead's R-squared on the others; 1 if those disagree with each other.

    All leads are projections of one cardiac vector, so a regression on the others explains a
    connected lead, and does not explain noise of any amplitude.
    """
    width = max(round(fs / 50), 1)
    count = signal.shape[1] // width
    sums = signal[:, : count * width].reshape(len(signal), count, width) @ np.ones(width, "float32")
    slopes = sums[:, 1:] - sums[:, :-1]
    if not (is_valid := np.isfinite(slopes)).all():
        slopes = slopes[:, is_valid.all(axis=0)]
    if slopes.shape[1] < 150:
        return np.ones(len(signal))
    # Compress outliers, so that one short artefact does not dominate a lead's variance.
    limit = compute_valid_quantile(np.abs(slopes), 0.97)[:, None] + 1e-9
    slopes = np.minimum(np.maximum(slopes / limit, -1), 1, dtype=float)
    gram = slopes @ slopes.T
    norms = np.sqrt(gram.diagonal()) + 1e-9
    correlation = gram / norms / norms[:, None]
    correlation.flat[:: len(slopes) + 1] += 1e-4
    r_squared = 1 - 1 / np.linalg.inv(correlation).diagonal()
    return np.where(np.sort(r_squared)[-3] > _MIN_REFERENCE_R_SQUARED, r_squared, 1)


def level_segments(signal: np.ndarray, fs: float, steps: np.ndarray) -> None:
    """In each lead with `steps`, cancel in place the offsets across gaps, which filters smear."""
    context = round(0.3 * fs)
    for row in np.flatnonzero(steps.any(axis=1)):
        lead = signal[row]
        starts, stops = find_runs(np.isfinite(lead))
        for index in range(1, len(starts)):
            previous_stop, start, stop = stops[index - 1], starts[index], stops[index]
            before = lead[max(previous_stop - context, starts[index - 1]) : previous_stop]
            lead[start:stop] -= np.median(lead[start:stop][:context]) - np.median(before)
