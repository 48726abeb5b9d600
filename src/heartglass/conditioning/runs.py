"""Runs of True in boolean arrays."""

import math
from collections.abc import Iterator

import numpy as np


def has_run(mask: np.ndarray, min_length: float) -> bool:
    """Whether the flattened `mask` has a run of at least `min_length`, by substring search."""
    return b"\1" * math.ceil(min_length) in mask.tobytes()


def find_runs(mask: np.ndarray, min_length: float = 1) -> tuple[np.ndarray, np.ndarray]:
    """The start and stop indices of each run of at least `min_length` in a 1-D `mask`."""
    padded = np.zeros(len(mask) + 2, bool)
    padded[1:-1] = mask
    edges = (padded[1:] != padded[:-1]).nonzero()[0]
    starts, stops = edges[::2], edges[1::2]
    is_long = stops - starts >= min_length
    return starts[is_long], stops[is_long]


def iter_runs(mask: np.ndarray, min_length: float = 1) -> Iterator[tuple[int, int, int]]:
    """Yield (row, start, stop) for each run of at least `min_length` in a 2-D `mask`."""
    if not has_run(mask, min_length):
        return
    width = mask.shape[1] + 1
    padded = np.zeros((len(mask), width), bool)
    padded[:, :-1] = mask
    starts, stops = find_runs(padded.ravel(), min_length)
    for start, stop in zip(starts.tolist(), stops.tolist(), strict=True):
        yield start // width, start % width, start % width + stop - start
