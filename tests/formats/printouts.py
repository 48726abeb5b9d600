"""Drawing an ECG to PDF with ReportLab. No code is shared with the reader."""

from dataclasses import dataclass

import numpy as np
from reportlab.lib.units import mm
from reportlab.pdfgen.canvas import Canvas

LIMB, CHEST = ["I", "II", "III", "aVR", "aVL", "aVF"], [f"V{k}" for k in range(1, 7)]
CABRERA = ["aVL", "I", "-aVR", "II", "aVF", "III"]
HEADERS = {
    "en": ["Zwicknagel, Jo   ID: 7304419", "DOB: 23-JUL-1961 (58 yr)", "Female",
           "01-MAR-2020 10:15:00", "Vent. rate 72 BPM", "PR interval 160 ms",
           "QRS duration 88 ms", "QT/QTc 380/416 ms", "P-R-T axes 50 -13 40"],
    "fr": ["Zwicknagel, Jo   N° 7304419", "Née le 23.07.1961", "Âge : 58 ans", "Sexe : F",
           "01.03.2020 10:15:00", "FC 72 /min", "Intervalle PR : 160 ms", "Durée QRS : 88 ms",
           "QT : 380 ms", "Axe QRS : -13°"],
}  # fmt: skip


def make_columns(leads, column_count, seconds=10, *, is_simultaneous=False):
    """Rows of (lead, start_s, stop_s)."""
    row_count, width = len(leads) // column_count, seconds / column_count
    starts = [0 if is_simultaneous else k * width for k in range(column_count)]
    return [
        [(leads[k * row_count + row], start, start + width) for k, start in enumerate(starts)]
        for row in range(row_count)
    ]


def make_strips(leads, start_s=0, stop_s=10):
    return [[(lead, start_s, stop_s)] for lead in leads]


@dataclass(frozen=True)
class Printout:
    pages: list
    speed: float = 25
    gains: tuple = (10, 10)  # limb and chest
    scale_text: str = "{speed} mm/s   {limb} mm/mV"
    language: str = "en"
    label_offset: float | None = 7  # mm above the baseline, or None for no labels
    pulse: str | None = "left"  # or "right", or "attached" to the trace's path
    has_grid: bool = True
    points_per_path: int = 10**6
    joins_columns: bool = False
    page_scale: float = 1
    quarter_turns: int = 0
    uses_form: bool = False


TWELVE = LIMB + CHEST
PRINTOUTS = {
    "3x4, one rhythm strip": Printout([make_columns(TWELVE, 4) + make_strips(["II"])]),
    "3x4, three strips, joined columns, rotated": Printout(
        [make_columns(TWELVE, 4) + make_strips(["V1", "II", "V5"])],
        label_offset=-6, pulse="right", joins_columns=True, quarter_turns=1,
    ),
    "3x4, simultaneous columns": Printout([make_columns(TWELVE, 4, is_simultaneous=True)]),
    "6x2, Cabrera, half chest gain, French": Printout(
        [make_columns(CABRERA + CHEST, 2)], gains=(10, 5), language="fr",
        scale_text="{speed},0 mm/s  {limb}/{chest} mm/mV", pulse="attached", quarter_turns=2,
    ),
    "12x1, page reduced to 71%": Printout(
        [make_strips(TWELVE)], label_offset=3, page_scale=0.71, uses_form=True
    ),
    "50 mm/s over four pages, no grid": Printout(
        [make_strips(leads, start, start + 5) for start in (0, 5) for leads in (LIMB, CHEST)],
        speed=50, has_grid=False, points_per_path=128, quarter_turns=3,
    ),
    "limb and chest pages in turn": Printout(
        [make_strips(LIMB, 0, 5), make_strips(CHEST, 5, 10)], speed=50, pulse=None
    ),
    "one lead over rows and pages, no labels": Printout(
        [[[("I", k, k + 2)] for k in starts] for starts in ((0, 2, 4), (6, 8))],
        speed=50, label_offset=None, points_per_path=2,
        scale_text="{speed} mm/s, {limb} mm/mV, Lead I, 500 Hz",
    ),
}  # fmt: skip


def draw_printout(path, signals, fs, printout):
    """Draw `signals` (mV by lead name). Returns the printed samples, with NaN elsewhere."""
    signals = signals | ({"-aVR": -signals["aVR"]} if "aVR" in signals else {})
    printed = {}
    canvas = Canvas(str(path), pagesize=(297 * mm, 297 * mm))
    for page_index, rows in enumerate(printout.pages):
        if printout.uses_form:
            canvas.beginForm(f"page{page_index}", 0, 0, 300, 300)
            _draw_page(canvas, rows, signals, fs, printout)
            canvas.endForm()
        canvas.translate(148.5 * mm, 148.5 * mm)
        canvas.rotate(90 * printout.quarter_turns)
        canvas.scale(mm * printout.page_scale, mm * printout.page_scale)
        canvas.translate(-148.5, -148.5)
        if printout.uses_form:
            canvas.doForm(f"page{page_index}")
        else:
            _draw_page(canvas, rows, signals, fs, printout)
        canvas.showPage()
        for label, start_s, stop_s in (cell for row in rows for cell in row):
            lead, window = label.lstrip("-"), slice(round(start_s * fs), round(stop_s * fs))
            values = printed.setdefault(lead, np.full(len(signals[lead]), np.nan))
            values[window] = signals[lead][window]
    canvas.save()
    return printed


def _draw_page(canvas, rows, signals, fs, printout):
    canvas.setFont("Helvetica", 3)
    for index, line in enumerate(HEADERS[printout.language]):
        canvas.drawString(10 + 70 * (index // 4), 280 - 4 * (index % 4), line)
    canvas.drawString(120, 238, "Inverted T V2")
    limb_gain, chest_gain = printout.gains
    text = printout.scale_text.format(speed=printout.speed, limb=limb_gain, chest=chest_gain)
    canvas.drawString(10, 14, text)
    if printout.has_grid:
        canvas.setStrokeColorRGB(1, 0.8, 0.8)
        canvas.setLineWidth(0.05)
        canvas.grid(list(range(8, 290)), list(range(20, 241)))
    canvas.setStrokeColorRGB(0, 0, 0)
    canvas.setLineWidth(0.2)
    for index, row in enumerate(rows):
        baseline, left, polylines = 240 - min(210 / len(rows), 33.3) * (index + 0.7), 22.0, []
        for label, start_s, stop_s in row:
            values = signals[label][round(start_s * fs) : round(stop_s * fs)]
            gain = chest_gain if label.startswith("V") else limb_gain
            x = left + np.arange(len(values)) / fs * printout.speed
            polylines.append(np.column_stack([x, baseline + gain * values]))
            if printout.label_offset is not None:
                canvas.drawString(left + 1, baseline + printout.label_offset, label)
            left += (stop_s - start_s) * printout.speed
        if printout.joins_columns:
            polylines = [np.concatenate(polylines)]
        if printout.pulse:
            width = 0.2 * printout.speed
            x = np.array([-1, 0, 0, width, width, width + 1])
            x += left + 2 if printout.pulse == "right" else 20.95 - width
            pulse = np.column_stack([x, baseline + limb_gain * np.array([0, 0, 1, 1, 0, 0])])
            if printout.pulse == "attached":
                polylines[0] = np.concatenate([pulse, polylines[0]])
            else:
                polylines.append(pulse)
        for points in polylines:
            for start in range(0, len(points) - 1, printout.points_per_path - 1):
                _draw_polyline(canvas, points[start : start + printout.points_per_path])


def _draw_polyline(canvas, points):
    """NaN lifts the pen. Operators are written directly, as `lineTo` is ten times slower."""
    is_drawn = np.isfinite(points[:, 1])
    operators = np.where(np.r_[False, is_drawn[:-1]], "l", "m")[is_drawn]
    commands = zip(points[is_drawn].tolist(), operators.tolist(), strict=True)
    canvas.addLiteral(" ".join(f"{x:.3f} {y:.3f} {op}" for (x, y), op in commands) + " S")


def compare_leads(ecg, printed):
    """The lowest correlation, the largest amplitude error and the lowest coverage of any lead."""
    scores = []
    for lead, expected in printed.items():
        actual = np.pad(ecg.lead(lead), (0, len(expected)), constant_values=np.nan)[: len(expected)]
        is_shared = np.isfinite(actual + expected)
        coverage = is_shared.sum() / (np.isfinite(actual) | np.isfinite(expected)).sum()
        actual, expected = actual[is_shared], expected[is_shared]
        if coverage == 0:
            return 0, 1, 0
        amplitude_error = abs(np.ptp(actual) / np.ptp(expected) - 1)
        scores.append((np.corrcoef(actual, expected)[0, 1], amplitude_error, coverage))
    correlations, errors, coverages = np.array(scores).T
    return correlations.min(), errors.max(), coverages.min()
