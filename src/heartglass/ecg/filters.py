"""Linear, zero-phase filters along the last axis.

All are FIR filters, so a local change has a local effect. They avoid SciPy where they can, because
it takes longer to import than an interpretation takes to run.
"""

from fractions import Fraction
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from heartglass.arrays import pad_samples, reduce_windows

if TYPE_CHECKING:
    from scipy import sparse

_SINC_LOBES = 6
_BLOCK_SAMPLES = 1 << 15
# Outputs per polyphase frame. A longer frame multiplies more zeros, and a shorter one copies more.
_MIN_FRAME_OUTPUTS, _MAX_FRAME_OUTPUTS = 16, 128
# Batches are filtered in parts of this many samples, whose temporaries stay in the CPU cache.
_CACHE_SAMPLES = 1 << 16


class _PolyphaseFilter(NamedTuple):
    """`matrix` maps the inputs from k * `hop` - `delay` on to the outputs of frame k."""

    matrix: np.ndarray
    hop: int
    delay: int


def compute_resampled_length(samples: int, fs: float, new_fs: float) -> int:
    return max(1, round(samples * new_fs / fs))


def _compute_sinc_taps(step: float, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
    """The input indices and weights of outputs `start:stop`, at one output per `step` inputs."""
    width = max(step, 1.0)
    half_width = int(np.ceil(_SINC_LOBES * width))
    centres = np.arange(start, stop) * step
    taps = np.floor(centres).astype(np.int64)[:, None] + np.arange(1 - half_width, half_width + 1)
    distance = ((taps - centres[:, None]) / width).astype(np.float32)
    weights = np.sinc(distance) * np.cos(np.pi / 2 * np.clip(distance / _SINC_LOBES, -1, 1)) ** 2
    return taps, weights / weights.sum(axis=1, keepdims=True)


@lru_cache(maxsize=16)
def _build_sinc_matrix(samples: int, step: float, start: int, stop: int) -> sparse.csr_array:
    from scipy import sparse

    taps, weights = _compute_sinc_taps(step, start, stop)
    row_starts = np.arange(0, taps.size + 1, taps.shape[1])
    columns = np.clip(taps, 0, samples - 1).ravel()
    return sparse.csr_array((weights.ravel(), columns, row_starts), shape=(stop - start, samples))


@lru_cache(maxsize=16)
def _build_polyphase_filter(fs: float, new_fs: float) -> _PolyphaseFilter | None:
    """None if the weights do not repeat within `_MAX_FRAME_OUTPUTS` outputs."""
    step = Fraction(float(fs)) / Fraction(float(new_fs))
    if step.denominator > _MAX_FRAME_OUTPUTS:
        return None
    output_count = step.denominator * -(-_MIN_FRAME_OUTPUTS // step.denominator)
    taps, weights = _compute_sinc_taps(float(step), 0, output_count)
    matrix = np.zeros((np.ptp(taps) + 1, output_count), np.float32)
    matrix[taps - taps.min(), np.arange(output_count)[:, None]] = weights
    return _PolyphaseFilter(matrix, int(step * output_count), -int(taps.min()))


def _resample_polyphase(rows: np.ndarray, polyphase: _PolyphaseFilter, output: np.ndarray) -> None:
    matrix, hop, delay = polyphase
    width, frame_length = matrix.shape
    block_length = _BLOCK_SAMPLES // frame_length * frame_length
    for start in range(0, output.shape[1], block_length):
        block = output[:, start : start + block_length]
        frame_count = -(-block.shape[1] // frame_length)
        first = start // frame_length * hop - delay
        stop = first + (frame_count - 1) * hop + width
        inputs = rows[:, max(first, 0) : stop]
        padded = pad_samples(inputs, max(-first, 0), max(stop - rows.shape[1], 0), "edge")
        strides = (padded.strides[0], hop * padded.itemsize, padded.itemsize)
        frames = np.ndarray((len(rows), frame_count, width), padded.dtype, padded, 0, strides)
        block[:] = (frames.copy() @ matrix).reshape(len(rows), -1)[:, : block.shape[1]]


def _split_rows(rows: np.ndarray) -> list[slice]:
    step = max(_CACHE_SAMPLES // max(rows.shape[1], 1), 1)
    return [slice(start, start + step) for start in range(0, len(rows), step)]


def resample(signal: np.ndarray, fs: float, new_fs: float) -> np.ndarray:
    """Resample with anti-aliasing. Sample 0 stays at time 0; rates may be fractional."""
    if fs == new_fs:
        return signal
    samples = signal.shape[-1]
    length = compute_resampled_length(samples, fs, new_fs)
    rows = signal.reshape(-1, samples)
    output = np.empty((len(rows), length), np.float32)
    # The zeros of a dense matrix would spread a NaN beyond the filter's support.
    if (polyphase := _build_polyphase_filter(fs, new_fs)) and np.isfinite(rows).all():
        for part in _split_rows(rows):
            _resample_polyphase(rows[part], polyphase, output[part])
    else:
        columns = np.ascontiguousarray(rows.T)
        for start in range(0, length, _BLOCK_SAMPLES):
            stop = min(start + _BLOCK_SAMPLES, length)
            matrix = _build_sinc_matrix(samples, fs / new_fs, start, stop)
            output[:, start:stop] = (matrix @ columns).T
    return output.reshape(*signal.shape[:-1], length)


def resample_transposed(gradient: np.ndarray, fs: float, new_fs: float, samples: int) -> np.ndarray:
    """Backpropagate through `resample(signal, fs, new_fs)`; `samples` is the signal's length."""
    if fs == new_fs:
        return gradient
    length = gradient.shape[-1]
    columns = gradient.reshape(-1, length).T
    output = np.zeros((samples, columns.shape[1]), np.float32)
    for start in range(0, length, _BLOCK_SAMPLES):
        stop = min(start + _BLOCK_SAMPLES, length)
        output += _build_sinc_matrix(samples, fs / new_fs, start, stop).T @ columns[start:stop]
    return output.T.reshape(*gradient.shape[:-1], samples)


def interpolate_samples(signal: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Interpolate (leads, samples) linearly at fractional `positions`, clamped to the ends."""
    left = np.minimum(np.maximum(positions.astype(int), 0), signal.shape[1] - 2)
    fraction = np.minimum(np.maximum(positions - left, 0), 1).astype(np.float32)
    return signal.take(left, axis=1) * (1 - fraction) + signal.take(left + 1, axis=1) * fraction


def compute_moving_average(
    signal: np.ndarray, fs: float, seconds: float, passes: int = 1
) -> np.ndarray:
    """Average over `seconds` around each sample, `passes` times. The ends are mirrored."""
    half = round(seconds * fs / 2)
    rows = signal.reshape(-1, signal.shape[-1])
    output = np.empty(rows.shape, np.result_type(signal, np.float32))
    for part in _split_rows(rows):
        sums = pad_samples(rows[part], passes * half, passes * half, "symmetric")
        for _ in range(passes):
            sums = reduce_windows(np.add, sums.astype(output.dtype, copy=False), 2 * half + 1)
        np.divide(sums, (2 * half + 1) ** passes, out=output[part])
    return output.reshape(signal.shape)


def smooth_triangular(signal: np.ndarray, fs: float, seconds: float) -> np.ndarray:
    """Apply a triangular moving average with a half-width of `seconds`."""
    return compute_moving_average(signal, fs, seconds, passes=2)


def remove_baseline(signal: np.ndarray, fs: float, seconds: float) -> np.ndarray:
    """Remove DC offset and baseline wander below about 0.4 / `seconds` Hz."""
    return signal - smooth_triangular(signal, fs, seconds)


def interpolate_gaps(signal: np.ndarray) -> np.ndarray:
    """Interpolate linearly over NaN runs in (leads, samples). An all-NaN lead becomes 0."""
    gaps = np.isnan(signal)
    if not gaps.any():
        return signal
    filled = np.nan_to_num(signal)
    for row, gap in zip(filled, gaps, strict=True):
        if gap.any() and not gap.all():
            row[gap] = np.interp(np.flatnonzero(gap), np.flatnonzero(~gap), row[~gap])
    return filled
