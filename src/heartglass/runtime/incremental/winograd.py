"""Winograd's minimal filtering (Lavin and Gray 2016) as ONNX matrix products.

A tile of 9 - r outputs of an r-tap filter takes 8 multiplications instead of r per output. A longer
or strided kernel is split into branches of r taps, whose products are summed.
"""

import math
from typing import NamedTuple

import numpy as np

from heartglass.runtime.graph_builder import GraphBuilder
from heartglass.runtime.receptive_field import BatchSpans, KernelGeometry

# The interpolation points, followed by infinity. More would amplify rounding error.
_POINTS = np.array([0, 1, -1, 2, -2, 0.5, -0.5])
_POINT_COUNT = len(_POINTS) + 1
# Measured costs per element, in multiplications.
_COPY_COST, _TRANSFORM_COST = 8, 18


class TilePlan(NamedTuple):
    """Each of `branches` lists up to `tap_count` of the taps of `kernel`."""

    kernel: KernelGeometry
    tap_count: int
    branches: tuple[range, ...]

    @property
    def output_count(self) -> int:
        return _POINT_COUNT + 1 - self.tap_count

    @property
    def output_step(self) -> int:
        """The distance between a tile's outputs, at which its inputs are evenly spaced."""
        return self.kernel.dilation // math.gcd(self.kernel.stride, self.kernel.dilation)

    def count_tiles(self, lengths: np.ndarray) -> np.ndarray:
        return self.output_step * -(-lengths // (self.output_count * self.output_step))

    def compute_indices(self, source: BatchSpans, target: BatchSpans) -> list[np.ndarray]:
        """The inputs' table rows (points, tiles, branches), and each output's row."""
        (_, stride, dilation, padding), count, step = (
            self.kernel,
            self.output_count,
            self.output_step,
        )
        tile_counts = self.count_tiles(target.stops - target.starts)
        tiles = BatchSpans(np.zeros_like(tile_counts), tile_counts, target.length)
        first = target.starts[tiles.rows] + tiles.positions // step * step * count
        origins = (first + tiles.positions % step) * stride - padding
        offsets = dilation * np.array([branch[0] for branch in self.branches])
        positions = (
            origins[:, None] + offsets + step * stride * np.arange(_POINT_COUNT)[:, None, None]
        )
        inputs = source.find_table_rows(tiles.rows[:, None], positions)
        local = target.positions - target.starts[target.rows]
        tile = (np.cumsum(tile_counts) - tile_counts)[target.rows] + local % step
        tile += local // (count * step) * step
        return [inputs, local // step % count * len(first) + tile]


def build_tile_plan(
    kernel: KernelGeometry, channels: tuple[int, ...], length: int
) -> TilePlan | None:
    """The cheapest plan, or None for direct convolution. `channels` is (outputs, inputs)."""
    outputs, inputs = channels
    phase_count = kernel.stride // math.gcd(kernel.stride, kernel.dilation)
    phases = [range(phase, kernel.size, phase_count) for phase in range(phase_count)]
    costs: dict[TilePlan | None, float] = {None: kernel.size * inputs * (outputs + _COPY_COST)}
    for tap_count in range(2, _POINT_COUNT):
        branches = (x[k : k + tap_count] for x in phases for k in range(0, len(x), tap_count))
        plan = TilePlan(kernel, tap_count, tuple(branches))
        depth = len(plan.branches) * inputs
        per_point = depth * (outputs + _COPY_COST) + _TRANSFORM_COST * (depth + outputs)
        point_count = _POINT_COUNT * int(plan.count_tiles(np.array(length)))
        costs[plan] = point_count * per_point / length + 2 * _COPY_COST * outputs
    return min(costs, key=costs.__getitem__)


def add_tiled_convolution(
    builder: GraphBuilder, tiles: str, plan: TilePlan, weights: np.ndarray
) -> str:
    """Convolve `tiles` (points, tiles, branches, inputs) to rows (outputs * tiles, channels)."""
    # Row k of Bᵀ is the polynomial that vanishes at every other point; G normalizes it.
    input_matrix = np.zeros((_POINT_COUNT, _POINT_COUNT))
    input_matrix[:-1, :-1] = [np.poly(np.delete(_POINTS, k))[::-1] for k in range(len(_POINTS))]
    input_matrix[-1] = np.poly(_POINTS)[::-1]
    divisors = (input_matrix[:-1] * _evaluate_powers(_POINT_COUNT)[:-1]).sum(axis=1)
    tap_matrix = _evaluate_powers(plan.tap_count) / np.append(divisors, 1)[:, None]
    branches = [np.tensordot(tap_matrix[:, : len(x)], weights.T[list(x)], 1) for x in plan.branches]
    transformed = np.concatenate(branches, axis=1)

    def reshape(tensor: str, *shape: int) -> str:
        return builder.add("Reshape", [tensor, builder.add_constant(np.array(shape, np.int64))])

    def apply_transform(matrix: np.ndarray, tensor: str) -> str:
        constant = builder.add_constant(matrix.astype(np.float32))
        return builder.add("MatMul", [constant, reshape(tensor, _POINT_COUNT, -1)])

    points = reshape(apply_transform(input_matrix, tiles), _POINT_COUNT, -1, transformed.shape[1])
    products = builder.add("MatMul", [points, builder.add_constant(transformed.astype(np.float32))])
    outputs = apply_transform(_evaluate_powers(plan.output_count).T, products)
    return reshape(outputs, -1, len(weights))


def _evaluate_powers(count: int) -> np.ndarray:
    """The first `count` powers of each point. At infinity only the highest remains."""
    return np.vstack([np.vander(_POINTS, count, increasing=True), np.eye(count)[-1]])
