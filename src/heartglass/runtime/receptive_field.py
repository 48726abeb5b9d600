"""Receptive fields: which positions of a layer an input change affects."""

from typing import NamedTuple

import numpy as np

# A gather table has these two padding rows, the reference's rows, and then the changed rows.
ZERO_ROW, MINUS_INFINITY_ROW = 0, 1
_PADDING_ROW_COUNT = 2


class KernelGeometry(NamedTuple):
    """Output `p` reads the inputs `p * stride - padding + dilation * range(size)`."""

    size: int = 1
    stride: int = 1
    dilation: int = 1
    padding: int = 0


def read_kernel_geometry(
    attributes: dict, size: int, input_length: int, output_length: int
) -> KernelGeometry:
    """The geometry of a 1-D convolution or pooling node with the ONNX `attributes`."""
    stride, dilation = (attributes.get(key, [1])[0] for key in ("strides", "dilations"))
    total = max((output_length - 1) * stride + (size - 1) * dilation + 1 - input_length, 0)
    same_padding = {"SAME_UPPER": total // 2, "SAME_LOWER": (total + 1) // 2}
    padding = same_padding.get(attributes.get("auto_pad", ""), attributes.get("pads", [0])[0])
    return KernelGeometry(size, stride, dilation, padding)


def has_partial_windows(
    attributes: dict, kernel: KernelGeometry, input_length: int, output_length: int
) -> bool:
    """Whether an average pool divides by less than the kernel size at an edge."""
    stop = (output_length - 1) * kernel.stride + (kernel.size - 1) * kernel.dilation + 1
    right_overhang = stop - kernel.padding - input_length
    if attributes.get("count_include_pad"):
        return bool(right_overhang > attributes.get("pads", [0])[-1])
    return right_overhang > 0 or kernel.padding > 0


class ReceptiveField(NamedTuple):
    """Position `p` of `length` depends on input samples `p * stride + (first ... last)`."""

    length: int
    stride: int = 1
    first: int = 0
    last: int = 0

    def compose(self, kernel: KernelGeometry, length: int) -> ReceptiveField:
        right_extent = (kernel.size - 1) * kernel.dilation - kernel.padding
        return ReceptiveField(
            length,
            self.stride * kernel.stride,
            self.first - kernel.padding * self.stride,
            self.last + right_extent * self.stride,
        )

    def compute_union(self, other: ReceptiveField) -> ReceptiveField:
        """The field that contains both, which must have the same length and stride."""
        return self._replace(first=min(self.first, other.first), last=max(self.last, other.last))

    def find_affected_spans(self, starts: np.ndarray, stops: np.ndarray) -> BatchSpans:
        """The positions that a change in `starts:stops` affects, at least one per row."""
        first = np.minimum(np.maximum(-((self.last - starts) // self.stride), 0), self.length - 1)
        stop = np.minimum((stops - 1 - self.first) // self.stride + 1, self.length)
        return BatchSpans(first, np.maximum(stop, first + 1), self.length)


class BatchSpans:
    """One span of positions for each row of a batch, concatenated."""

    def __init__(self, starts: np.ndarray, stops: np.ndarray, length: int) -> None:
        self.starts, self.stops, self.length = starts, stops, length
        widths = stops - starts
        self._shift = np.cumsum(widths) - stops
        self.rows = np.repeat(np.arange(len(starts)), widths)
        self.positions = np.arange(len(self.rows)) - self._shift[self.rows]

    def compute_gather_indices(
        self, reader: BatchSpans, kernel: KernelGeometry, padding_row: int
    ) -> np.ndarray:
        """The table indices (reader positions, kernel size) of the inputs of `reader`."""
        taps = np.arange(kernel.size)[:, None] * kernel.dilation - kernel.padding
        positions = reader.positions * kernel.stride + taps
        return np.ascontiguousarray(self.find_table_rows(reader.rows, positions, padding_row).T)

    def find_table_rows(
        self, rows: np.ndarray, positions: np.ndarray, padding_row: int = ZERO_ROW
    ) -> np.ndarray:
        """The gather table's row for each of `positions` in the batch's `rows`."""
        changed = (positions >= self.starts[rows]) & (positions < self.stops[rows])
        index = positions + _PADDING_ROW_COUNT + changed * (self._shift[rows] + self.length)
        index[(positions < 0) | (positions >= self.length)] = padding_row
        return index.astype(np.int64, copy=False)


def build_gather_table(reference: np.ndarray) -> np.ndarray:
    """The constant rows of a gather table, from reference activations (positions, channels)."""
    padding_rows = np.zeros((_PADDING_ROW_COUNT, reference.shape[1]), np.float32)
    padding_rows[MINUS_INFINITY_ROW] = -np.inf
    return np.vstack([padding_rows, reference])
