"""Time intervals, as (start, stop) rows in seconds or as a mask of 0.1 s ticks."""

from datetime import time

import numpy as np

from heartglass.conditioning import runs

TICKS_PER_S = 10


def find_runs(mask: np.ndarray, min_length: int = 1) -> np.ndarray:
    """A row per run of true values: its first index, and the index after its last."""
    return np.column_stack(runs.find_runs(mask, min_length))


def from_mask(mask: np.ndarray) -> np.ndarray:
    return find_runs(mask) / TICKS_PER_S


def to_ticks(seconds: np.ndarray) -> np.ndarray:
    return np.round(seconds * TICKS_PER_S).astype(int)


def to_mask(spans: np.ndarray, tick_count: int) -> np.ndarray:
    mask = np.zeros(tick_count, bool)
    for start, stop in to_ticks(spans):
        mask[start:stop] = True
    return mask


def sample_mask(mask: np.ndarray, times: np.ndarray) -> np.ndarray:
    return mask.take((times * TICKS_PER_S).astype(int), mode="clip")


def sum_masked_seconds(mask: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The seconds for which `mask` is True between each pair of consecutive `edges`."""
    before = np.searchsorted(np.flatnonzero(mask), to_ticks(edges))
    return np.diff(before) / TICKS_PER_S


def from_edges(edges: np.ndarray) -> np.ndarray:
    return np.column_stack([edges[:-1], edges[1:]])


def merge_spans(spans: np.ndarray, max_gap_s: float) -> np.ndarray:
    """The union of `spans`, with gaps of up to `max_gap_s` closed."""
    spans = spans[np.argsort(spans[:, 0])]
    stops = np.maximum.accumulate(spans[:, 1])
    is_first = spans[:, 0] > np.r_[-np.inf, stops[:-1] + max_gap_s][: len(spans)]
    return np.column_stack([spans[is_first, 0], stops[np.roll(is_first, -1)]])


def measure_overlap(mask: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """The seconds for which `mask` is True in each of `spans`."""
    return sum_masked_seconds(mask, np.r_[spans.ravel(), 0])[::2]


def format_time(seconds: float, start_time: time | None = None) -> str:
    """The clock time, as "09:02:03", or else the elapsed time; from "day 2, " on with the day."""
    if start_time:
        seconds += 3600 * start_time.hour + 60 * start_time.minute + start_time.second
    days, rest = divmod(int(seconds), 86400)
    text = f"{rest // 3600:0{2 if start_time else 1}}:{rest // 60 % 60:02}:{rest % 60:02}"
    return f"day {days + 1}, {text}" if days else text


def format_duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{seconds / 60:.1f} min"
