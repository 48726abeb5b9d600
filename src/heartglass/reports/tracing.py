"""The tracing of a report: its layout in a given height, and the marks drawn on it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, pairwise, product
from numbers import Real

import numpy as np

from heartglass.clinical.measurements import Measurements
from heartglass.clinical.red_flags import RedFlag
from heartglass.conditioning.problems import select_leads
from heartglass.ecg import Ecg
from heartglass.ecg.leads import STANDARD
from heartglass.errors import HeartglassError
from heartglass.reports import paper
from heartglass.reports.drawing import Label, Polylines, Rectangles, make_polylines
from heartglass.reports.paper import EcgSheet, LeadPanel
from heartglass.waves.median import estimate_isoelectric_line

SPEED_RANGE, GAIN_RANGE = (10, 100), (2.5, 40)
MAX_HEIGHT_MM = 130
_WIDTH_MM, _ROW_MM = 260, 30
_MAX_STRIP_ROWS, _MAX_ROWS = 4, 6
# A shorter column may contain no complete beat.
_MIN_COLUMN_S = 2.0
_MIN_VALID_FRACTION = 0.3
_MAX_INVALID_LEADS_SHOWN = 3
_HALF_GAIN_QRS_MV, _MAX_DRIFT_MV = 3.0, 2.0
# Each row lists (lead, start_s, stop_s).
type Rows = list[list[tuple[str, float, float]]]


@dataclass(frozen=True)
class Tracing:
    """The times of `sheet` are those of the recording."""

    sheet: EcgSheet
    caption: str


def _split_into_columns(ecg: Ecg, leads: Sequence[str], row_count: int, span: np.ndarray) -> Rows:
    """Give the columns consecutive intervals, except to a lead that was recorded at other times."""
    edges = np.linspace(span[0], span[1], math.ceil(len(leads) / row_count) + 1)
    seconds = edges[1] - edges[0]

    def choose_interval(lead: str, start_s: float) -> tuple[str, float, float]:
        counts = np.cumsum(np.append(0, ~np.isnan(ecg.signal[ecg.leads.index(lead)])))
        length = min(max(round(seconds * ecg.fs), 1), ecg.samples)
        valid_counts = counts[length:] - counts[:-length]
        default = valid_counts[min(round(start_s * ecg.fs), len(valid_counts) - 1)]
        start_s = (
            valid_counts.argmax() / ecg.fs
            if default < _MIN_VALID_FRACTION * valid_counts.max()
            else start_s
        )
        return lead, float(start_s), float(start_s + seconds)

    return [
        [choose_interval(*pair) for pair in zip(leads[row::row_count], edges, strict=False)]
        for row in range(min(row_count, len(leads)))
    ]


def _lay_out_rows(ecg: Ecg, row_s: float, focus_s: float) -> Rows:
    """Lay out the interval of `ecg` that starts at `focus_s`, or earlier if the end is near."""
    valid_leads = [
        lead for lead, row in zip(ecg.leads, ecg.signal, strict=True) if np.isfinite(row).any()
    ]
    if valid_leads and len(ecg.leads) - len(valid_leads) > _MAX_INVALID_LEADS_SHOWN:
        ecg = ecg.select(valid_leads)
    strip_count = _MAX_STRIP_ROWS // len(ecg.leads) if len(ecg.leads) <= 2 else 1
    start_s = max(min(focus_s, ecg.seconds - strip_count * row_s), 0)
    stop_s = min(start_s + strip_count * row_s, ecg.seconds)
    if len(ecg.leads) <= 2:
        starts = np.arange(start_s, max(stop_s - 0.05, start_s + 1e-3), row_s).tolist()
        return [[(lead, t, min(t + row_s, stop_s))] for t in starts for lead in ecg.leads]
    span = np.array([start_s, stop_s])
    if not set(STANDARD) <= set(ecg.leads):
        column_count = math.ceil(len(ecg.leads) / (_MAX_ROWS + 2))
        return _split_into_columns(ecg, ecg.leads, math.ceil(len(ecg.leads) / column_count), span)
    others = [lead for lead in ecg.leads if lead not in STANDARD]
    other_rows = (
        _split_into_columns(ecg, others, math.ceil(len(others) / 4), span) if others else []
    )
    if row_s < 4 * _MIN_COLUMN_S:
        return _split_into_columns(ecg, STANDARD, _MAX_ROWS, span) + other_rows
    valid = ~np.isnan(ecg.signal[:, round(start_s * ecg.fs) : round(stop_s * ecg.fs)])
    fractions = dict(zip(ecg.leads, valid.mean(axis=1), strict=True))
    rhythm_lead = max(("II", "V1", *STANDARD), key=lambda lead: round(fractions[lead] * 4))
    rows = _split_into_columns(ecg, STANDARD, 3, span)
    return [*rows, *other_rows, [(rhythm_lead, start_s, stop_s)]]


def _estimate_large_drift(measurements: Measurements, rows: Rows) -> np.ndarray:
    """Return the isoelectric line of each lead that would drift out of its row, and else zero."""
    ecg, beats = measurements.ecg, measurements.beats
    drift = np.zeros_like(ecg.signal)
    if beats.is_reliable:
        line = np.nan_to_num(estimate_isoelectric_line(ecg.signal, ecg.fs, beats))
        for lead, start_s, stop_s in chain(*rows):
            row, first = ecg.leads.index(lead), min(round(start_s * ecg.fs), ecg.samples - 1)
            if np.ptp(line[row, first : round(stop_s * ecg.fs) + 1]) > _MAX_DRIFT_MV:
                drift[row] = line[row]
    return drift


def _measure_excursions_mv(ecg: Ecg, row: Sequence[tuple[str, float, float]]) -> np.ndarray:
    """Return the largest (upward, downward) deviation of `row` from its panels' medians."""
    excursions = [(0.0, 0.0)]
    for lead, start_s, stop_s in row:
        signal = ecg.signal[ecg.leads.index(lead), round(start_s * ecg.fs) : round(stop_s * ecg.fs)]
        if len(signal := signal[~np.isnan(signal)]):
            excursions.append((signal.max() - np.median(signal), np.median(signal) - signal.min()))
    return np.max(excursions, axis=0)


def _place_baselines(needed_mm: np.ndarray, max_height: float) -> tuple[np.ndarray, int]:
    """Return evenly spaced baselines and the height. `needed_mm` is (rows, 2), above and below.

    The margins grow to fit the outer rows, because a trace may cross another but not the edge.
    """
    count = len(needed_mm)
    height = int(min(max(count * _ROW_MM + 10, needed_mm.sum()), max_height))
    if count == 1:
        return np.round([height * needed_mm[0, 0] / needed_mm.sum()]), height
    margins = np.maximum([needed_mm[0, 0], needed_mm[-1, 1]], height / count / 2)
    margins *= min(max(0.55 * height, height - (count - 1) * 20) / margins.sum(), 1)
    return np.round(np.linspace(np.ceil(margins[0]), height - np.ceil(margins[1]), count)), height


def _mark_flag(sheet: EcgSheet, flag: RedFlag, index: int) -> None:
    """Bracket the flag's interval in its leads, or else in the rhythm strip, and label it.

    Only the first, most severe flag is also shaded, as stacked shading would hide the grid.
    """
    row_ys = [panel.y for panel in sheet.panels]
    strips = [panel for panel in sheet.panels if row_ys.count(panel.y) == 1]
    panels = [panel for panel in sheet.panels if panel.lead in flag.leads] or strips or sheet.panels
    boxes = []
    for panel in panels:
        start_s = max(panel.start_s, flag.start or 0)
        stop_s = min(panel.stop_s, math.inf if flag.stop is None else flag.stop)
        if start_s < stop_s:
            left, top = panel.to_x_mm(start_s), max(panel.y - panel.height / 2 + 1, 0)
            bottom = min(panel.y + panel.height / 2 - 1, sheet.height)
            boxes.append((left, top, panel.to_x_mm(stop_s) - left, bottom - top))
    if boxes:
        if index == 0:
            sheet.background_layers.append(Rectangles("flag", boxes, 0.08))
        ends = [(x, x + width, y + height - 0.2 - 0.8 * index) for x, y, width, height in boxes]
        brackets = ([(a, y - 1.5), (a, y), (b, y), (b, y - 1.5)] for a, b, y in ends)
        sheet.foreground_layers.append(make_polylines("flag", *brackets))
        left, top, *_ = boxes[0]
        bottom = ends[0][2]
        # The last height clears the ends of the bracket, for a label that is wider than it.
        heights = bottom - 1.2, bottom + 3, top + 3, bottom - 2.8
        positions = product(range(1, 100, 3), (1, -1), heights)
        sheet.movable_labels.append(
            [Label("flag", left + sign * shift, y, flag.name) for shift, sign, y in positions]
        )


def _mark_spikes(sheet: EcgSheet, spikes: Sequence[float]) -> None:
    ticks = [
        [(panel.to_x_mm(time), panel.y + 3), (panel.to_x_mm(time), panel.y - 5)]
        for panel in sheet.panels
        for time in spikes
        if panel.start_s <= time < panel.stop_s
    ]
    sheet.foreground_layers.append(make_polylines("accent", *ticks))


def build_tracing(
    measurements: Measurements,
    flags: Sequence[RedFlag] = (),
    *,
    focus_s: float = 0,
    max_height: float = MAX_HEIGHT_MM,
    speed: float = paper.MM_PER_S,
    gain: float | None = None,
) -> Tracing:
    """Draw the conditioned ECG from `focus_s` over the recorded one, with flags and spikes.

    The default `gain` is 10 mm/mV, or 5 if the paper would cut off large QRS complexes.
    """
    max_qrs_mv = max((lead.qrs for lead in measurements.leads.values()), default=0)
    may_halve_gain = gain is None and max_qrs_mv > _HALF_GAIN_QRS_MV
    gain = paper.MM_PER_MV if gain is None else gain
    for name, value, (low, high) in (("speed", speed, SPEED_RANGE), ("gain", gain, GAIN_RANGE)):
        if not isinstance(value, Real) or not low <= value <= high:
            raise HeartglassError(f"{name} must be from {low} to {high}; got {value!r}.")
    ecg, conditioned = measurements.ecg, measurements.conditioned
    source = conditioned.source.select(ecg.leads) if conditioned else ecg
    left = max(0.2 * speed + 5, paper.PULSE_MM)
    rows = _lay_out_rows(ecg, min((_WIDTH_MM - left) / speed, paper.SHEET_SECONDS), focus_s)
    drift = _estimate_large_drift(measurements, rows)
    ecg, source = (x.with_signal(x.signal - drift) for x in (ecg, source))
    needed_mm = np.array([_measure_excursions_mv(ecg, row) for row in rows]) * gain + 1
    baselines, height = _place_baselines(np.maximum(needed_mm, [gain + 1, 6]), max_height)
    row_mm = float(np.diff(baselines).min(initial=_ROW_MM))
    panels = [
        LeadPanel(lead, start_s, stop_s, left + i * (stop_s - start_s) * speed, y, row_mm, speed)
        for row, y in zip(rows, baselines.tolist(), strict=True)
        for i, (lead, start_s, stop_s) in enumerate(row)
    ]
    sheet = EcgSheet(panels, _WIDTH_MM, height, "The ECG on paper", mm_per_mv=gain)
    notes = [f"{speed:g} mm/s, {gain:g} mm/mV"]
    first_s, last_s = min(p.start_s for p in panels), max(p.stop_s for p in panels)
    if last_s - first_s < ecg.seconds - 0.1:
        notes.append(f"{first_s:.1f} to {last_s:.1f} s of the recording")
    if any(not math.isclose(a[2], b[1]) for row in rows for a, b in pairwise(row)):
        notes.append("the columns are not consecutive in time")
    if drift.any():
        notes.append(f"baseline drift removed in {', '.join(select_leads(ecg, drift.any(axis=1)))}")
    if not np.allclose(source.signal, ecg.signal, atol=0.005, equal_nan=True):
        sheet.draw(source, "ghost", centre=ecg)
        notes.append("grey: signal excluded or filtered out")
    trace = sheet.draw(ecg).foreground_layers[-1]
    assert isinstance(trace, Polylines)
    if any(not 0 < line[:, 1].min() <= line[:, 1].max() < height for line in trace.lines):
        if may_halve_gain:
            options = {"focus_s": focus_s, "max_height": max_height, "speed": speed}
            halved = build_tracing(measurements, flags, gain=gain / 2, **options)
            return Tracing(halved.sheet, f"HALF GAIN · {halved.caption}")
        notes.append("peaks beyond the edge of the paper are cut off")
    if conditioned and conditioned.spikes:
        _mark_spikes(sheet, conditioned.spikes)
        notes.append("blue ticks: pacing spikes")
    for index, flag in enumerate(flags):
        _mark_flag(sheet, flag, index)
    return Tracing(sheet, " · ".join(notes))
