"""Estimating the sampling rate and the missing rows from a time or sample index column."""

from typing import NamedTuple

import numpy as np

from heartglass.errors import HeartglassError
from heartglass.parsing import check_gap_size

_TIME_UNIT_NAMES = {
    1.0: ("s", "sec", "secs", "second", "seconds"),
    1e-3: ("ms", "msec", "millis", "millisecond", "milliseconds"),
    1e-6: ("us", "\N{GREEK SMALL LETTER MU}s", "usec", "micros", "microseconds"),
    1e-9: ("ns", "nanoseconds"),
    60.0: ("min", "minutes"),
}
_SECONDS_PER_UNIT = {word: seconds for seconds, words in _TIME_UNIT_NAMES.items() for word in words}
# Spans less than a factor of 1000, so at most one time unit gives a rate in this range.
_ECG_RATES_HZ = (40, 20_000)
_WRAP_PERIODS = (86_400, 2**16, 2**24, 2**32)
_JITTER_ROWS = 400
_MIN_LOST_SAMPLES = 4
# Rounded times give uneven steps (2, 3, 2, 3 ms at 400 Hz). A step above this ratio is a gap.
_MAX_STEP_RATIO = 1.6
_MAX_GAP_FRACTION = 0.15


class SampleSpacing(NamedTuple):
    sample_indices: np.ndarray  # one per row
    step: float  # in the column's unit
    step_error: float  # upper bound on the error in `step` due to rounded times
    problem: str | None  # why the times give no rate; `step` is then NaN


def parse_time_unit(unit: str | None) -> float | None:
    return _SECONDS_PER_UNIT.get((unit or "").casefold())


def estimate_spacing(times: np.ndarray, line_numbers: np.ndarray, lead_count: int) -> SampleSpacing:
    """The sample index of each row. `times` may be repeated or NaN within a packet of samples."""
    is_stamped = np.isfinite(times)
    if 0.5 < is_stamped.mean() < 1:
        raise HeartglassError(
            f"line {line_numbers[is_stamped.argmin()]} has samples but no time. "
            "Fill the time in, or remove that line."
        )
    row_indices = np.flatnonzero(is_stamped)
    steps = _compute_unwrapped_steps(times[is_stamped])
    counts, step, step_error = np.ones(len(times)), np.nan, 0.0
    problem: str | None = "the times are too coarse or uneven to give the sampling rate"
    if (is_backward := steps < 0).any():
        line_number = line_numbers[row_indices[1 + is_backward.argmax()]]
        problem = f"the time goes back at line {line_number}"
        # Jitter is undone within a few rows. A restart or a reversed table is not.
        elapsed = np.cumsum(steps)
        is_behind = elapsed < np.maximum.accumulate(np.maximum(elapsed, 0))
        if np.diff(np.flatnonzero(np.r_[True, ~is_behind, True])).max() > min(
            _JITTER_ROWS, len(times) // 4
        ):
            raise HeartglassError(f"{problem}. Sort the rows, and keep one recording in each file.")
    is_burst = _find_burst_starts(steps)
    is_regular = _find_regular_steps(steps) if is_stamped.all() and is_burst is None else None
    if is_regular is not None:
        step, problem = float(steps[is_regular].mean()), None
        counts[1:] = np.where(is_regular, 1, np.rint(steps / step))
        step_error = float(np.ptp(steps[is_regular]) * (1 + (~is_regular).sum()) / is_regular.sum())
    elif steps.sum() > 0:
        is_packet_start = np.r_[True, steps != 0 if is_burst is None else is_burst]
        packet_times = np.r_[0, np.cumsum(steps)][is_packet_start]
        for row_index, count in _find_lost_samples(row_indices[is_packet_start], packet_times):
            counts[row_index] += count
    check_gap_size(counts.sum() * lead_count, len(times) * lead_count)
    return SampleSpacing(np.cumsum(counts).astype(np.int64) - 1, step, step_error, problem)


def _compute_unwrapped_steps(times: np.ndarray) -> np.ndarray:
    """Differences, corrected for a clock that wraps at midnight or a counter that overflows."""
    steps = np.diff(times)
    for period in _WRAP_PERIODS if (steps < 0).any() else ():
        if times.max() < period:
            steps[(steps < -0.99 * period) & (steps > -period)] += period
    return steps


def _find_burst_starts(steps: np.ndarray) -> np.ndarray | None:
    """A mask of the long steps, if a host stamped rows on arrival and mostly waited for them."""
    is_long = steps > 3 * steps.sum() / max(len(steps), 1)
    return is_long if is_long.sum() >= 5 and steps[is_long].sum() > 0.7 * steps.sum() else None


def _find_regular_steps(steps: np.ndarray) -> np.ndarray | None:
    """A mask of the steps of one sample (the others are gaps), or None for an irregular clock."""
    if not len(steps) or steps.min() <= 0:
        return None
    median = np.quantile(steps, 0.5, method="lower")
    is_regular = steps <= _MAX_STEP_RATIO * median
    # At 976.56 Hz in whole milliseconds, every 42nd step is 2. Lost rows are not so evenly spread.
    is_double = np.abs(steps / median - 2) < 0.01
    intervals = np.diff(np.flatnonzero(is_double))
    if len(intervals) >= 10 and np.mean(np.abs(intervals - np.median(intervals)) <= 1) > 0.9:
        is_regular |= is_double
    if is_regular.all():
        return is_regular
    # With jitter, a long step is a late row rather than a gap.
    ratios = steps[is_regular] / median
    is_steady = np.ptp(ratios) < 0.25 or len(np.unique(ratios.round(2))) <= 2
    return is_regular if is_steady and (~is_regular).mean() <= _MAX_GAP_FRACTION else None


def _find_lost_samples(row_indices: np.ndarray, times: np.ndarray) -> list[tuple[int, float]]:
    """(row, count) where the packets become late and, unlike with jitter, stay late."""
    sizes, span = np.diff(row_indices), max(len(times) // 20, 1)
    step = np.median((times[span:] - times[:-span]) / (row_indices[span:] - row_indices[:-span]))
    if not step > 0:
        return []
    delays = (times - times[0]) / step - row_indices  # in samples
    jumps, packet_size = np.diff(delays), float(np.median(sizes))
    min_count = max(_MIN_LOST_SAMPLES, 0.6 * packet_size)
    candidates = np.flatnonzero(jumps > min_count) + 1
    has_fixed_size = np.mean(sizes == packet_size) > 0.9
    window = max(round(max(_JITTER_ROWS / 2, 4 * packet_size) / np.median(sizes)), 4)
    start, losses = 0, []
    for index in candidates.tolist():
        before, after = delays[max(start, index - window) : index], delays[index : index + window]
        if (count := after.min() - before.min()) > min_count:
            unit, start = packet_size if has_fixed_size else 1, index
            losses.append((row_indices[index], np.rint(count / unit) * unit))
    # Evenly spaced jumps are a drifting clock that is set again, not lost samples.
    intervals = np.diff([row_index for row_index, _ in losses])
    return [] if len(intervals) >= 5 and np.ptp(intervals) < 0.15 * intervals.mean() else losses


def estimate_sampling_rate(spacing: SampleSpacing, unit_s: float | None) -> float | None:
    """The rate in Hz, or None if ambiguous. `unit_s` is the time unit in seconds, if known."""
    if unit_s is None:
        # A step of 1 is ambiguous: milliseconds at 1000 Hz, or a sample index.
        if spacing.step == 1:
            return None
        low, high = _ECG_RATES_HZ
        plausible_units = [
            u for u in (1, 1e-3, 1e-6, 1e-9) if 1 / high <= spacing.step * u <= 1 / low
        ]
        if not plausible_units:
            return None
        unit_s = plausible_units[0]
    rate = 1 / spacing.step / unit_s
    # Round to an integer if the difference is within the rounding error of the times.
    rounded_rate = float(np.rint(rate))
    return (
        rounded_rate
        if abs(rate - rounded_rate) <= rate * max(spacing.step_error / spacing.step, 1e-7)
        else rate
    )
