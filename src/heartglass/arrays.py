"""Equivalents of NumPy and SciPy functions, for the code that runs once per ECG.

On arrays of that size, `np.median`, `np.quantile`, `np.pad` and `np.linspace` spend most of their
time on argument handling, and importing SciPy takes as long as measuring 50 ECGs.
"""

import math
from functools import lru_cache
from itertools import filterfalse
from typing import Literal

import numpy as np


def expit(logits: np.ndarray) -> np.ndarray:
    """The logistic function."""
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(np.negative(logits)))


def softmax(logits: np.ndarray, axis: int = -1) -> np.ndarray:
    weights = np.exp(logits - logits.max(axis=axis, keepdims=True))
    return np.asarray(weights / weights.sum(axis=axis, keepdims=True))


def compute_quantile(values: np.ndarray, quantile: float) -> float:
    """`np.nanquantile` of a short 1-D array; NaN if it has no valid value."""
    if not (ordered := sorted(filterfalse(math.isnan, values.tolist()))):
        return math.nan
    index = quantile * (len(ordered) - 1)
    low, high = ordered[math.floor(index)], ordered[math.ceil(index)]
    return float(low if low == high else low + (high - low) * (index % 1))


def compute_median(values: np.ndarray) -> float:
    """`np.nanmedian` of a short 1-D array; NaN if it has no valid value."""
    return compute_quantile(values, 0.5)


def compute_valid_quantile(values: np.ndarray, quantile: float) -> np.ndarray:
    """`np.nanquantile` along axis 1, without its Python loop and its warning for all-NaN slices."""
    ordered = np.sort(values, axis=1)
    # NaN sorts last.
    if ordered.size and not np.isnan(ordered[:, -1]).any():
        index = float(quantile * (ordered.shape[1] - 1))
        low, high = ordered[:, math.floor(index)], ordered[:, math.ceil(index)]
        return np.asarray(low + (high - low) * (index % 1) if index % 1 else low, values.dtype)
    position = quantile * np.maximum(np.isfinite(ordered).sum(axis=1, keepdims=True) - 1, 0)
    low, high = (
        np.take_along_axis(ordered, rounded(position).astype(int), 1)
        for rounded in (np.floor, np.ceil)
    )
    return np.asarray(low + (high - low) * (position % 1), values.dtype)[:, 0]


@lru_cache(maxsize=64)
def get_unit_grid(count: int) -> np.ndarray:
    """`np.linspace(0, 1, count)`, read-only."""
    grid = np.linspace(0, 1, count)
    grid.flags.writeable = False
    return grid


def pad_samples(
    values: np.ndarray,
    before: int,
    after: int,
    fill: float | Literal["edge", "reflect", "symmetric"] = 0,
) -> np.ndarray:
    """`np.pad` of the last axis, with a constant or one of its modes. The result is a copy."""
    count = values.shape[-1]
    if isinstance(fill, str) and fill != "edge" and max(before, after) >= count:
        return np.pad(values, [*[(0, 0)] * (values.ndim - 1), (before, after)], fill)
    padded = np.empty((*values.shape[:-1], before + count + after), values.dtype)
    padded[..., before : before + count] = values
    head, tail = padded[..., :before], padded[..., before + count :]
    if not isinstance(fill, str):
        head[...] = tail[...] = fill
    elif fill == "edge":
        head[...], tail[...] = values[..., :1], values[..., -1:]
    else:
        skipped = int(fill == "reflect")
        head[..., ::-1] = values[..., skipped : skipped + before]
        tail[...] = values[..., ::-1][..., skipped : skipped + after]
    return padded


def reduce_windows(operation: np.ufunc, values: np.ndarray, width: int) -> np.ndarray:
    """Reduce each window of `width` along the last axis, which becomes `width` - 1 shorter.

    Each pass doubles the window, so there are about log2(`width`) vectorized passes.
    """
    count = values.shape[-1]
    # One flat array avoids a loop per row. Windows that span two rows are dropped at the end.
    flat = doubled = values.ravel()
    length, span, covered = max(len(flat) - width + 1, 0), 1, 0
    output = np.empty_like(flat)
    while span <= width:
        if width & span:
            part = doubled[covered : covered + length]
            if covered:
                operation(output[:length], part, out=output[:length])
            else:
                output[:length] = part
            covered += span
        if 2 * span <= width:
            doubled = operation(doubled[:-span], doubled[span:])
        span *= 2
    return output.reshape(values.shape)[..., : count - width + 1]


def compute_running_max(values: np.ndarray, width: int) -> np.ndarray:
    """`ndimage.maximum_filter1d` along the last axis."""
    padded = pad_samples(values, width // 2, (width - 1) // 2, "edge")
    return reduce_windows(np.maximum, padded, width)
