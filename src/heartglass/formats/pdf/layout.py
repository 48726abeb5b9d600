"""Arranging the trace fragments of a page in rows, and splitting the rows at the lead labels."""

from bisect import insort
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from heartglass.errors import HeartglassError
from heartglass.formats.pdf.pages import Phrase
from heartglass.formats.pdf.printed import parse_lead_label
from heartglass.formats.pdf.shapes import Shapes

# All lengths are in mm on the page.
_MAX_LEVEL_CHANGE = 15
_MIN_ROW_WIDTH = 8
_MAX_LABEL_DISTANCE = 25
_LABEL_COLUMN_WIDTH = 15
_MAX_BOUNDARY_ERROR = 8
# Removed on both sides of an estimated boundary, where the trace joins two leads.
_BOUNDARY_MARGIN = 0.5
_MAX_FRAGMENTS, _MAX_LABELS = 5000, 200
_UNMATCHED_COST = 1e6


@dataclass
class Strip:
    """The part of a row that shows one lead."""

    fragments: list[np.ndarray]
    lead: str | None = None
    # A height at a fixed distance from the baseline: that of the label, or else of the pulse.
    anchor_y: float | None = None

    @property
    def left(self) -> float:
        return float(self.fragments[0][0].real)

    @property
    def right(self) -> float:
        return float(self.fragments[-1][-1].real)

    def compute_level(self, x: float | None = None) -> float:
        """The median y: of the whole strip, or of the 50 mm after `x` (before it, at the end)."""
        points = np.concatenate(self.fragments)
        start = self.left if x is None else max(min(x, self.right - 50), self.left)
        positions = np.linspace(start, self.right if x is None else start + 50, 200)
        return float(np.median(np.interp(positions, points.real, points.imag)))


def arrange_strips(shapes: Shapes, phrases: list[Phrase]) -> tuple[list[list[Strip]], list[str]]:
    """The strips of each row from top to bottom, and the leads that have a label but no trace."""
    fragments = shapes.fragments
    labels = [
        phrase._replace(text=lead) for phrase in phrases if (lead := parse_lead_label(phrase.text))
    ]
    if len(fragments) > _MAX_FRAGMENTS or len(labels) > _MAX_LABELS:
        raise HeartglassError(
            f"a page has {len(fragments):,} curves and {len(labels):,} lead labels, and the limits "
            f"are {_MAX_FRAGMENTS:,} and {_MAX_LABELS}. Check that it is an ECG printout."
        )
    rows = _link_rows(fragments)
    labels_by_row: list[list[Phrase]] = [[] for _ in rows]
    missing_leads = []
    labels.sort(key=lambda label: label.x)
    boundaries = np.flatnonzero(np.diff([label.x for label in labels]) > _LABEL_COLUMN_WIDTH) + 1
    columns = [labels[a:b] for a, b in pairwise([0, *boundaries, len(labels)]) if a < b and rows]
    columns.sort(key=len, reverse=True)
    for column in columns:
        matches = _match_labels(column, rows)
        # A lone lead name near a labelled row is a word of the report, not a label.
        is_stray = len(matches) == 1 and len(columns[0]) > 1
        for label_index, label in enumerate(column):
            if label_index in matches:
                if not (is_stray and labels_by_row[matches[label_index]]):
                    insort(labels_by_row[matches[label_index]], label, key=lambda item: item.x)
            elif any(abs(label.x - column[k].x) < 1 for k in matches):
                missing_leads.append(label.text)
    strips = [_split_row(row, names) for row, names in zip(rows, labels_by_row, strict=True)]
    strips.sort(key=lambda row: -(row[0].anchor_y or row[0].compute_level()))
    if len(shapes.pulses) == len(strips) and not all(labels_by_row):
        for row, base_y in zip(strips, sorted(p.base_y for p in shapes.pulses)[::-1], strict=True):
            row[0].anchor_y = base_y
    return strips, missing_leads


def _link_rows(fragments: list[np.ndarray]) -> list[Strip]:
    """Append each fragment to the row that ends before it at the nearest height."""
    rows: list[Strip] = []
    levels: list[float] = []
    for fragment in sorted(fragments, key=lambda points: points[0].real):
        level, start = Strip([fragment]).compute_level(), fragment[0]
        distances = [
            # After a gap of a sample or two, the nearest end is a better guide than the level.
            min(abs(level - row_level), 5 * abs(start - row.fragments[-1][-1]))
            if row.right <= start.real + 0.5
            else np.inf
            for row, row_level in zip(rows, levels, strict=True)
        ]
        if min(distances, default=np.inf) < _MAX_LEVEL_CHANGE:
            rows[index := int(np.argmin(distances))].fragments.append(fragment)
            levels[index] += (level - levels[index]) * min(np.ptp(fragment.real) / 25, 1)
        else:
            rows.append(Strip([fragment]))
            levels.append(level)
    return [row for row in rows if sum(np.ptp(f.real) for f in row.fragments) >= _MIN_ROW_WIDTH]


def _match_labels(labels: list[Phrase], rows: list[Strip]) -> dict[int, int]:
    """Row indices by label index, for labels that stand in one column."""
    from scipy.optimize import linear_sum_assignment

    x = float(np.median([label.x for label in labels]))
    offsets = np.subtract.outer([label.y for label in labels], [r.compute_level(x) for r in rows])
    # A row that ends at this column belongs to the previous one, unless no row continues.
    is_near = np.array([row.left - 2 * _LABEL_COLUMN_WIDTH < x < row.right - 5 for row in rows])
    if not is_near.any():
        is_near = np.array([abs(x - row.right) < _LABEL_COLUMN_WIDTH for row in rows])

    def assign_rows(costs: np.ndarray, max_distance: float) -> tuple[np.ndarray, np.ndarray]:
        is_allowed = is_near & (np.abs(offsets) < max_distance)
        label_indices, row_indices = linear_sum_assignment(
            np.where(is_allowed, costs, _UNMATCHED_COST)
        )
        is_matched = is_allowed[label_indices, row_indices]
        return label_indices[is_matched], row_indices[is_matched]

    # The squared cost keeps the vertical order, and gives the usual offset of a label. The concave
    # cost then tolerates one trace whose baseline has drifted past its neighbour's.
    pairs = assign_rows(offsets**2, _MAX_LABEL_DISTANCE)
    if len(pairs[0]) > 2:
        costs = np.sqrt(np.abs(offsets - np.median(offsets[pairs])) + 1)
        pairs = assign_rows(costs, 2 * _MAX_LABEL_DISTANCE)
    return dict(zip(pairs[0].tolist(), pairs[1].tolist(), strict=True))


def _split_row(row: Strip, labels: list[Phrase]) -> list[Strip]:
    if len({label.text for label in labels}) < 2:
        return [Strip(row.fragments, labels[0].text, labels[0].y) if labels else row]
    starts = np.array([fragment[0].real for fragment in row.fragments])
    # For each boundary, the end of the strip before it and the start of the one after it.
    cuts = [(-np.inf, -np.inf)]
    for label in labels[1:]:
        estimate = row.left + label.x - labels[0].x
        nearest = starts[np.abs(starts - estimate).argmin()]
        is_exact = abs(nearest - estimate) < _MAX_BOUNDARY_ERROR
        cuts.append(
            (nearest, nearest)
            if is_exact
            else (estimate - _BOUNDARY_MARGIN, estimate + _BOUNDARY_MARGIN)
        )
    strips = []
    for label, ((_, left), (right, _)) in zip(
        labels, pairwise([*cuts, (np.inf, np.inf)]), strict=True
    ):
        parts = [f[(f.real >= left) & (f.real < right)] for f in row.fragments]
        if parts := [part for part in parts if len(part) > 2]:
            strips.append(Strip(parts, label.text, label.y))
    return strips
