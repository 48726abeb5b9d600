"""Placement of labels on a drawing, clear of its lines, its edges and each other."""

from collections.abc import Sequence

import numpy as np

from heartglass.reports.drawing import STYLES, Label

# Upper bounds in font sizes, for the fonts of both SVG and PDF.
_CHARACTER_WIDTH, _ASCENT, _DESCENT = 0.66, 0.8, 0.22
_PADDING_MM = 0.3
_LABEL_COLLISION_COST = 1e6


def estimate_label_box(label: Label) -> tuple[float, float, float, float]:
    """Return (left, top, right, bottom) of a label that is anchored at its start."""
    size = STYLES[label.style].font_mm
    right = label.x + _CHARACTER_WIDTH * size * len(label.text) + 0.5
    return label.x, label.y - _ASCENT * size, right, label.y + _DESCENT * size


def place_labels(
    candidates: Sequence[Sequence[Label]], lines: Sequence[np.ndarray], width: float, height: float
) -> list[Label]:
    """For each label choose the first candidate with no collision, or else with the fewest."""
    starts = np.concatenate([np.empty((0, 2)), *(line[:-1] for line in lines)])
    stops = np.concatenate([np.empty((0, 2)), *(line[1:] for line in lines)])
    low, high = (
        np.ascontiguousarray(corner.T)
        for corner in (
            np.minimum(starts, stops) - _PADDING_MM,
            np.maximum(starts, stops) + _PADDING_MM,
        )
    )
    placed: list[Label] = []

    def count_collisions(label: Label) -> float:
        left, top, right, bottom = estimate_label_box(label)
        is_blocked = min(left, top, width - right, height - bottom) < 0 or any(
            left < box[2] and right > box[0] and top < box[3] and bottom > box[1]
            for box in map(estimate_label_box, placed)
        )
        crossed = (low[0] < right) & (high[0] > left) & (low[1] < bottom) & (high[1] > top)
        return _LABEL_COLLISION_COST * is_blocked + np.count_nonzero(crossed)

    for options in candidates:
        clear = next((label for label in options if not count_collisions(label)), None)
        placed.append(clear or min(options, key=count_collisions))
    return placed
