"""The layout of ECG paper in millimetres, by default 25 mm/s and 10 mm/mV, for SVG and PDF."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise, product

import numpy as np
from markupsafe import Markup

from heartglass.ecg import Ecg
from heartglass.ecg.filters import interpolate_gaps, resample
from heartglass.ecg.leads import STANDARD
from heartglass.reports.drawing import Drawing, Label, Polylines, Rectangles, Shape, make_polylines
from heartglass.reports.label_placement import place_labels
from heartglass.waves.median import MedianBeat

MM_PER_S, MM_PER_MV = 25, 10
SHEET_SECONDS = 10
PULSE_MM = 10
_MAX_DRAWING_FS = 500
_OPACITY_LEVELS = 6


@dataclass(frozen=True)
class LeadPanel:
    """A segment of one lead. `x` is its left edge and `y` its baseline, in mm."""

    lead: str
    start_s: float
    stop_s: float
    x: float
    y: float
    height: float
    mm_per_s: float = MM_PER_S

    def to_x_mm(self, seconds: float) -> float:
        return self.x + (seconds - self.start_s) * self.mm_per_s


@dataclass
class EcgSheet:
    """Panels on an ECG grid. Traces, shading and calipers are added as layers."""

    panels: list[LeadPanel]
    width: float
    height: float
    label: str
    background_layers: list[Shape] = field(default_factory=list)
    foreground_layers: list[Shape] = field(default_factory=list)
    mm_per_mv: float = MM_PER_MV
    # The candidate positions of each label that `to_drawing` places clear of the traces.
    movable_labels: list[list[Label]] = field(default_factory=list)

    def rescale(self, mm_per_s: float, mm_per_mv: float) -> EcgSheet:
        """Return an empty copy at another paper speed and gain. A higher gain gets taller rows."""
        x_scale, y_scale = mm_per_s / MM_PER_S, max(mm_per_mv / MM_PER_MV, 1)
        panels = [
            replace(
                panel,
                x=panel.x * x_scale,
                y=panel.y * y_scale,
                height=panel.height * y_scale,
                mm_per_s=mm_per_s,
            )
            for panel in self.panels
        ]
        size = self.width * x_scale, self.height * y_scale
        return EcgSheet(panels, *size, self.label, mm_per_mv=mm_per_mv)

    def draw(self, ecg: Ecg, css: str = "trace", *, centre: Ecg | bool = True) -> EcgSheet:
        """Add a trace. Each panel is centred on its median level, or on that of `centre`."""
        fs = min(ecg.fs, _MAX_DRAWING_FS)
        reference_ecg = centre if isinstance(centre, Ecg) else ecg
        lines = []
        for panel in self.panels:
            raw, reference = (_get_panel_signal(source, panel) for source in (ecg, reference_ecg))
            if np.isnan(raw).all():
                continue
            reference = raw if np.isnan(reference).all() else reference
            level = np.nanmedian(reference) if centre else 0
            millivolts = resample(interpolate_gaps(raw[None]), ecg.fs, fs)[0] - level
            millivolts[np.isnan(raw[(np.arange(len(millivolts)) * ecg.fs / fs).astype(int)])] = (
                np.nan
            )
            heights = np.clip(panel.y - millivolts * self.mm_per_mv, 0, self.height)
            x = panel.x + np.arange(len(heights)) * panel.mm_per_s / fs
            lines += split_at_gaps(np.stack([x, heights], axis=1))
        self.foreground_layers.append(Polylines(css, lines))
        return self

    def add_shading(
        self, ecg: Ecg, evidence: np.ndarray, css: str = "evidence", *, share: float = 1.0
    ) -> EcgSheet:
        """Colour the paper by a (leads, samples) map: orange supports, blue opposes.

        `share` scales the opacity: the fraction of the score that the map explains.
        """
        colour_limit = compute_colour_limit(evidence)
        rectangles_by_level: dict[int, list[tuple[float, float, float, float]]] = {}
        for panel in self.panels:
            row = evidence[ecg.leads.index(panel.lead), _get_sample_slice(ecg, panel)]
            step = max(round(ecg.fs / 125), 1)
            row = row[: len(row) // step * step].reshape(-1, step).mean(axis=1)
            levels = np.round(np.clip(row / colour_limit, -1, 1) * share * _OPACITY_LEVELS).astype(
                int
            )
            edges = np.flatnonzero(np.diff(levels, prepend=0, append=0))
            mm = step * panel.mm_per_s / ecg.fs
            for first, last in pairwise(edges):
                left, top = panel.x + first * mm, panel.y - panel.height / 2 + 1
                box = left, top, (last - first) * mm, panel.height - 2
                rectangles_by_level.setdefault(levels[first], []).append(box)
        self.background_layers += [
            Rectangles(
                "for" if level > 0 else "against", boxes, 0.65 * abs(level) / _OPACITY_LEVELS, css
            )
            for level, boxes in rectangles_by_level.items()
            if level
        ]
        return self

    def add_caliper(
        self, panel: LeadPanel, start_s: float, stop_s: float, y: float, text: str
    ) -> EcgSheet:
        left, right = panel.to_x_mm(start_s), panel.to_x_mm(stop_s)
        self.foreground_layers += [
            make_polylines("caliper", [(left, panel.y), (left, y), (right, y), (right, panel.y)]),
            Label("caliper", right + 0.5, y + 0.5, text),
        ]
        return self

    def to_drawing(self) -> Drawing:
        width, height = self.width, self.height
        grid = [
            make_polylines(
                style,
                *([(x, 0), (x, height)] for x in range(0, int(width) + 1, step)),
                *([(0, y), (width, y)] for y in range(0, int(height) + 1, step)),
            )
            for style, step in (("fine", 1), ("bold", 5))
        ]
        starts = make_polylines("pulse", *_build_panel_starts(self.panels, self.mm_per_mv))
        foreground = [*self.foreground_layers, starts]
        lines = [
            line for shape in foreground if isinstance(shape, Polylines) for line in shape.lines
        ]
        candidates = [*map(_list_lead_label_positions, self.panels), *self.movable_labels]
        labels = place_labels(candidates, lines, width, height)
        shapes = [*grid, *self.background_layers, *foreground, *labels]
        return Drawing(width, height, self.label, shapes)

    def to_svg(self, css: str = "") -> Markup:
        return self.to_drawing().to_svg(css)


def _build_panel_starts(
    panels: Sequence[LeadPanel], mm_per_mv: float
) -> Iterator[list[tuple[float, float]]]:
    """Yield a 1 mV, 200 ms calibration pulse at the start of each row, and else a separator."""
    left = min(panel.x for panel in panels)
    for panel in panels:
        x, y = panel.x, panel.y
        if x == left:
            rise, top = (x - 0.2 * panel.mm_per_s) / 2, y - mm_per_mv
            xs = (0.4 * rise, rise, rise, x - rise, x - rise, x - 0.4 * rise)
            yield list(zip(xs, (y, y, top, top, y, y), strict=True))
        else:
            yield from ([(x, y - 4), (x, y - 1.5)], [(x, y + 1.5), (x, y + 4)])


def _list_lead_label_positions(panel: LeadPanel) -> list[Label]:
    """Return positions near the start of `panel`, the preferred one first."""
    rise = min(panel.height / 2 - 4, 9)
    max_shift = max(min(panel.to_x_mm(panel.stop_s) - panel.x - 6, 30), 2)
    offsets = product(
        np.arange(1, max_shift), (-rise, -rise - 2, -rise - 5, -4, 6, rise + 2, rise + 6)
    )
    return [
        Label("name", panel.x + dx, panel.y + dy, panel.lead)
        for dx, dy in sorted(offsets, key=lambda offset: offset[0] + abs(offset[1] + rise))
    ]


def compute_colour_limit(evidence: np.ndarray) -> float:
    """Return the 99.5th percentile of nonzero magnitudes, so that outliers do not set the scale."""
    magnitudes = np.abs(evidence[evidence != 0])
    return float(np.percentile(magnitudes, 99.5)) if magnitudes.size else 1.0


def _get_sample_slice(ecg: Ecg, panel: LeadPanel) -> slice:
    return slice(round(panel.start_s * ecg.fs), round(panel.stop_s * ecg.fs))


def _get_panel_signal(ecg: Ecg, panel: LeadPanel) -> np.ndarray:
    return ecg.signal[ecg.leads.index(panel.lead), _get_sample_slice(ecg, panel)]


def split_at_gaps(points: np.ndarray) -> list[np.ndarray]:
    """Split (points, 2) into the runs between NaN values of y."""
    valid = np.flatnonzero(~np.isnan(points[:, 1]))
    runs = np.split(points[valid], np.flatnonzero(np.diff(valid) > 1) + 1)
    return [run for run in runs if len(run) > 1]


def build_sheet(
    rows: Sequence[Sequence[tuple[str, float, float]]], row_mm: float, label: str
) -> EcgSheet:
    """Lay out rows of (lead, start_s, stop_s), each after a calibration pulse."""
    panels = []
    for row_index, row in enumerate(rows):
        x = float(PULSE_MM)
        for lead, start_s, stop_s in row:
            panels.append(
                LeadPanel(lead, start_s, stop_s, x, (row_index + 0.5) * row_mm + 5, row_mm)
            )
            x += (stop_s - start_s) * MM_PER_S
    width = max(panel.to_x_mm(panel.stop_s) for panel in panels)
    return EcgSheet(panels, math.ceil(width), len(rows) * row_mm + 10, label)


def choose_rhythm_lead(ecg: Ecg) -> str:
    return "II" if "II" in ecg.leads else ecg.leads[0]


def build_strip_sheet(ecg: Ecg, leads: Sequence[str], *, row_mm: float = 20) -> EcgSheet:
    """Lay out the full duration of `leads`, with 10 s per row."""
    starts = np.arange(0, max(ecg.seconds - 0.05, 0.01), SHEET_SECONDS)
    rows = [[(lead, t, min(t + SHEET_SECONDS, ecg.seconds))] for t in starts for lead in leads]
    return build_sheet(rows, row_mm, f"Lead {', '.join(leads)} on ECG paper")


def build_standard_sheet(ecg: Ecg, *, start_s: float = 0) -> EcgSheet:
    """Lay out 10 s as 3 x 4 leads and a rhythm strip, or one row per lead if any is missing."""
    stop_s = min(start_s + SHEET_SECONDS, ecg.seconds)
    if not set(STANDARD) <= set(ecg.leads):
        return build_sheet(
            [[(lead, start_s, stop_s)] for lead in ecg.leads], 20, "The ECG on paper"
        )
    edges = np.linspace(start_s, stop_s, 5)
    rows = [
        [(lead, edges[column], edges[column + 1]) for column, lead in enumerate(STANDARD[row::3])]
        for row in range(3)
    ]
    return build_sheet([*rows, [("II", start_s, stop_s)]], 30, "The 12-lead ECG on paper")


def build_beat_grid(
    beat: Ecg, *, columns: int = 6, start_s: float = 0, stop_s: float = np.inf
) -> EcgSheet:
    """Lay out one beat per lead, in `columns` columns."""
    span = (start_s, min(stop_s, beat.seconds))
    rows = [
        [(lead, *span) for lead in beat.leads[first : first + columns]]
        for first in range(0, len(beat.leads), columns)
    ]
    return build_sheet(rows, 30, "The median beat in each lead")


def build_caliper_sheet(median: MedianBeat, intervals_ms: dict[str, float | None]) -> EcgSheet:
    """Superimpose the median beats of all leads, with PR, QRS and QT calipers."""
    beat = median.ecg
    main_lead = choose_rhythm_lead(beat)
    sheet = build_sheet([[(main_lead, 0, beat.seconds)]], 30, "The median beat with calipers")
    panel = sheet.panels[0] = LeadPanel(main_lead, 0, beat.seconds, PULSE_MM, 20, 30)
    for row in beat.signal:
        sheet.draw(Ecg(row, beat.fs, [main_lead]), "ghost", centre=False)
    sheet.draw(beat, centre=False)
    spans = {
        "PR": (median.p_on, median.qrs_on, 36.0),
        "QRS": (median.qrs_on, median.qrs_off, 32.5),
        "QT": (median.qrs_on, median.t_off, 29.0),
    }
    for name, (start_s, stop_s, y) in spans.items():
        if intervals_ms[name] is not None and not np.isnan(start_s + stop_s):
            sheet.add_caliper(panel, start_s, stop_s, y, f"{name} {intervals_ms[name]:.0f}")
    sheet.width += 5
    return sheet
