"""Classifying the polylines of a page as grid lines, calibration pulses and trace fragments."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from heartglass.formats.pdf.pages import Polyline

# All lengths are in mm on the page.
_MIN_RULE_LENGTH = 20
_MIN_GRID_LINES = 12
_MAX_BACKWARD_STEP = 0.15
_MIN_TRACE_POINTS, _MIN_TRACE_WIDTH = 20, 5
_MIN_FRAGMENT_POINTS = 5
_FLAT_TOLERANCE = 0.005
_MIN_PULSE_HEIGHT = 1.5
_MAX_PULSE_WIDTH = 15
_MAX_PULSE_MARGIN = 6


class Pulse(NamedTuple):
    height: float
    width: float
    base_y: float


class Shapes(NamedTuple):
    fragments: list[np.ndarray]  # complex points, with x ascending
    pulses: list[Pulse]
    # Page mm per mm of ECG paper, in x and y, or None if the page has no vector grid.
    grid_scale: tuple[float, float] | None


def classify_polylines(polylines: list[Polyline]) -> Shapes:
    pulses, candidates = [], []
    for points, style, (left, right) in _join_polylines(polylines):
        points = points[(points.real >= left - 0.01) & (points.real <= right + 0.01)]
        if len(points) < 4 or (np.diff(points.real) < -_MAX_BACKWARD_STEP).any():
            continue
        for _ in range(2):  # A pulse may be attached to either end of a trace.
            if found := _find_leading_pulse(points):
                pulses.append(found[0])
                points = points[found[1] :]
            points = points[::-1]
        is_wide = len(points) >= _MIN_FRAGMENT_POINTS and np.ptp(points.real) > _FLAT_TOLERANCE
        if is_wide and not _is_step_shape(points):
            candidates.append((np.maximum.accumulate(points.real) + 1j * points.imag, style))
    # Logos and icons differ from the traces in colour or line width, and are far shorter.
    point_counts: Counter[tuple[float, ...]] = Counter()
    for points, style in candidates:
        is_long = len(points) >= _MIN_TRACE_POINTS and np.ptp(points.real) >= _MIN_TRACE_WIDTH
        if is_long and np.ptp(points.imag) > _FLAT_TOLERANCE:
            point_counts[style] += len(points)
    min_count = max(max(point_counts.values(), default=0) / 50, 100)
    fragments = [points for points, style in candidates if point_counts[style] >= min_count]
    return Shapes(fragments, pulses, _measure_grid(polylines) if fragments else None)


def _join_polylines(polylines: list[Polyline]) -> list[Polyline]:
    """Join polylines that continue one another. Some writers start a path for every sample."""
    chains: list[list[Polyline]] = []
    open_ends: dict[object, list[list[Polyline]]] = {}
    for polyline in polylines:
        start, end = complex(polyline.points[0]), complex(polyline.points[-1])
        step = end - start
        is_rule = abs(step) > _MIN_RULE_LENGTH and min(abs(step.real), abs(step.imag)) < 0.01
        if is_rule and len(polyline.points) == 2:
            continue
        start_key, end_key = (
            (round(point.real, 2), round(point.imag, 2), polyline.style) for point in (start, end)
        )
        # Where two traces cross, the one that was drawn last continues.
        if waiting := open_ends.get(start_key):
            chain = waiting.pop()
            chain.append(polyline._replace(points=polyline.points[1:]))
        else:
            chains.append(chain := [polyline])
        open_ends.setdefault(end_key, []).append(chain)
    return [
        Polyline(
            np.concatenate([part.points for part in chain]),
            chain[0].style,
            (chain[0].visible_x[0], chain[-1].visible_x[1]),
        )
        for chain in chains
    ]


def _find_leading_pulse(points: np.ndarray) -> tuple[Pulse, int] | None:
    """A rectangular pulse at the start of `points`, and the index of the first point after it."""
    if len(points) < 4:
        return None
    x, y = np.abs(points.real - points.real[0]), points.imag - points.imag[0]
    edges = np.flatnonzero(np.abs(np.diff(y)) > _FLAT_TOLERANCE)
    if len(edges) < 2:
        return None
    rise, fall = edges[:2]
    height, width = y[rise + 1], (x[fall] + x[fall + 1] - x[rise] - x[rise + 1]) / 2
    is_steep = max(x[rise + 1] - x[rise], x[fall + 1] - x[fall]) < 0.6
    is_closed = abs(y[fall + 1]) < 0.05
    if not (
        is_steep and is_closed and height > _MIN_PULSE_HEIGHT and 0.8 < width < _MAX_PULSE_WIDTH
    ):
        return None
    stop = edges[2] + 1 if len(edges) > 2 else len(points)
    stop = min(stop, np.searchsorted(x, x[fall + 1] + _MAX_PULSE_MARGIN))
    return Pulse(float(height), float(width), float(points[0].imag)), int(stop)


def _is_step_shape(points: np.ndarray) -> bool:
    """Whether `points` has a few levels only: a stepped pulse, or a grid drawn as one zigzag."""
    is_tall = np.ptp(points.imag) > _MIN_PULSE_HEIGHT
    return bool(is_tall) and len(np.unique(points.imag.round(2))) <= 3


def _measure_grid(polylines: list[Polyline]) -> tuple[float, float] | None:
    starts = np.concatenate([polyline.points[:-1] for polyline in polylines])
    steps = np.concatenate([polyline.points[1:] for polyline in polylines]) - starts
    is_long = np.abs(steps) > _MIN_RULE_LENGTH / 2
    x_scale = _estimate_grid_scale(starts.real[is_long & (np.abs(steps.real) < 0.001)])
    y_scale = _estimate_grid_scale(starts.imag[is_long & (np.abs(steps.imag) < 0.001)])
    return (x_scale, y_scale or x_scale) if x_scale else None


def _estimate_grid_scale(positions: np.ndarray) -> float | None:
    """The spacing of parallel lines, relative to the 1 mm or 5 mm of ECG paper."""
    spacings = np.diff(np.sort(positions))
    spacings = spacings[spacings > 0.2]
    if len(spacings) < _MIN_GRID_LINES:
        return None
    regular = spacings[np.abs(spacings / np.median(spacings) - 1) < 0.15]
    if len(regular) < max(_MIN_GRID_LINES, 0.7 * len(spacings)):
        return None
    scales = [float(regular.mean()) / nominal for nominal in (1, 5)]
    return next((1 if abs(s - 1) < 0.002 else s for s in scales if 0.39 < s < 1.9), None)
