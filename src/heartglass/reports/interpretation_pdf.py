"""The interpretation report as PDF: a page that stands alone, then the evidence on request."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING

import numpy as np

from heartglass.clinical.measurements import Measurements
from heartglass.explainers.editing.features import FEATURES
from heartglass.formats import PatientIdentifiers
from heartglass.interpretation.finding_text import RULE_NAMES
from heartglass.reports import evidence_figures, paper, serial, summary, tracing
from heartglass.reports.drawing import ALARM, INK, MUTED, Drawing, Label, Rectangles, Shape
from heartglass.reports.measurements import build_caliper_sheet, describe_ecg
from heartglass.reports.pdf import (
    CAPTION_PT,
    CONTENT_WIDTH_MM,
    PdfDocument,
    compute_line_height_mm,
)
from heartglass.reports.pdf_text import TextLine, TextSpan, measure_width_mm, wrap_text
from heartglass.reports.summary import ReaderConclusion, SummaryRow

if TYPE_CHECKING:
    from heartglass.interpretation.findings import Finding
    from heartglass.interpretation.interpret import Interpretation
    from heartglass.interpretation.serial.comparison import Comparison

# (font size in pt, least height of the tracing in mm), tried in order until the text fits.
_PAGE_LAYOUTS = ((9.0, 120), (8.0, 110), (7.5, 100), (7.0, 85))
_TITLE_COLUMN_RANGE_MM = (25, 90)
_UNSIGNED = f"Unconfirmed until signed.   Reader {'_' * 40}   Date {'_' * 20}"
_SIGNATURE_GAP_MM = 2.5


def _format_measurements(measurements: Measurements) -> list[TextSpan]:
    return [
        span
        for row in summary.list_main_measurements(measurements)
        for span in (
            TextSpan(f"{row.name} ", colour=MUTED),
            TextSpan(row.value, bold=True, colour=ALARM if row.range_flag else INK),
            TextSpan(" " * 5),
        )
    ][:-1]


def _wrap_rows(
    rows: Sequence[SummaryRow], size_pt: float
) -> tuple[list[tuple[TextLine, TextLine]], float]:
    """Return lines of (title, text), and the offset of the text column."""
    colours = {"flag": ALARM, "statement": INK, "remark": MUTED}
    titles = [TextSpan(row.title, True, colours[row.kind]) for row in rows]
    widths = [measure_width_mm(t, size_pt) for t, row in zip(titles, rows, strict=True) if row.text]
    title_mm = float(np.clip(max(widths, default=0) + 0.1, *_TITLE_COLUMN_RANGE_MM))
    lines: list[tuple[TextLine, TextLine]] = []
    for title, row in zip(titles, rows, strict=True):
        lines += zip_longest(
            wrap_text(title, title_mm if row.text else CONTENT_WIDTH_MM, size_pt),
            wrap_text(row.text, CONTENT_WIDTH_MM - title_mm - 4, size_pt),
            fillvalue=[],
        )
    return lines, title_mm + 4


def _add_first_page(
    document: PdfDocument,
    result: Interpretation,
    conclusion: ReaderConclusion | None,
    speed: float,
    gain: float | None,
) -> None:
    """Shrink the text and the tracing to fit. Text that still does not fit follows overleaf."""
    document.add_paragraph(_format_measurements(result.measurements))
    document.add_rule()
    rows = summary.list_summary_rows(result, conclusion)
    signature = TextSpan((conclusion and conclusion.signature) or _UNSIGNED, colour=MUTED)
    # Below the tracing are its caption and the signature, with their spacing.
    signature_lines = wrap_text(signature, CONTENT_WIDTH_MM, 8)
    footer_mm = compute_line_height_mm(CAPTION_PT + 8 * len(signature_lines)) + _SIGNATURE_GAP_MM
    available_mm = document.remaining_mm - footer_mm - 3
    for size_pt, tracing_mm in _PAGE_LAYOUTS:
        lines, offset = _wrap_rows(rows, size_pt)
        capacity = max(int((available_mm - tracing_mm) / compute_line_height_mm(size_pt)), 1)
        if len(lines) <= capacity:
            break
    overflow = lines[capacity - 1 :] if len(lines) > capacity else []
    if overflow:
        lines = [
            *lines[: capacity - 1],
            ([TextSpan("Continued on the next page", True, ALARM)], []),
        ]
    document.add_columns(list(zip(*lines, strict=True)), [0, offset] * bool(lines), size_pt)
    document.y += 1.5
    drawn = tracing.build_tracing(
        result.measurements,
        () if conclusion else result.red_flags,
        focus_s=summary.choose_focus_s(result),
        max_height=np.clip(document.remaining_mm - footer_mm - 1.5, 60, tracing.MAX_HEIGHT_MM),
        speed=speed,
        gain=gain,
    )
    is_standard = (speed, drawn.sheet.mm_per_mv) == (paper.MM_PER_S, paper.MM_PER_MV)
    caption = TextSpan(drawn.caption, colour=INK if is_standard else ALARM)
    document.add_drawings(drawn.sheet.to_drawing(), caption=caption)
    document.y += _SIGNATURE_GAP_MM
    document.add_columns([signature_lines], [0], 8)
    if overflow:
        document.add_page_break()
        document.add_columns(list(zip(*overflow, strict=True)), [0, offset], size_pt)


def _build_bar_chart(title: str, values: dict[str, float]) -> Drawing:
    left, width, row_mm = 26, 24, 3.6
    bounds = min(*values.values(), 0), max(*values.values(), 1e-9)
    shapes: list[Shape] = [Label("name", 0, 3, title)]
    for row, (name, value) in enumerate(values.items(), 2):
        zero, end = np.interp([0, value], bounds, (left, left + width))
        box = min(zero, end), row * row_mm - 2.2, abs(end - zero), 2.4
        shapes += [
            Label("plain", left - 1, row * row_mm, name, "end"),
            Rectangles("for" if value >= 0 else "against", [box]),
            Label("note", left + width + 8, row * row_mm, f"{value:z.2f}", "end"),
        ]
    return Drawing(left + width + 8, (len(values) + 1.5) * row_mm, title, shapes)


def _add_finding(document: PdfDocument, finding: Finding) -> None:
    if (evidence := finding.evidence) is None:
        return
    beats = evidence_figures.build_shaded_beats(evidence).to_drawing()
    document.add_heading(finding.name, keep_mm=beats.height + 20)
    document.add_paragraph(f"{finding.text} {finding.place}", 8)
    contextual = evidence.contextual
    impacts = contextual.values[contextual.table["draws"] > 0].clip(lower=0)
    charts = [
        _build_bar_chart(title, values)
        for title, values in (
            ("Response to each feature", {FEATURES[k].title: x for k, x in impacts.items()}),
            ("Support by wave", evidence_figures.rename_wave_keys(evidence.waves)),
        )
        if values
    ]
    charts = charts[: int((CONTENT_WIDTH_MM - beats.width) // 61)]
    caption = "Median beats at 25 mm/s and 10 mm/mV. Orange supports the finding and blue opposes "
    caption += f"it, against {RULE_NAMES[evidence.removal]}. The bars are in logits."
    document.add_drawings(beats, *charts, caption=caption)


def _add_comparison(document: PdfDocument, current: Measurements, comparison: Comparison) -> None:
    document.add_page_break()
    document.add_heading("Comparison with the previous ECG")
    for title, text in serial.list_notes(comparison):
        document.add_paragraph([TextSpan(f"{title}. ", bold=True), TextSpan(text)])
    rows = [[TextSpan(cell, bold=True) for cell in serial.TABLE_HEADER]]
    rows += [
        [TextSpan(cell, is_changed, ALARM if is_changed else INK) for cell in cells]
        for cells, is_changed in serial.build_table(current, comparison)
    ]
    document.add_table(rows, [30, 30, 30, 25, 45])
    if overlay := serial.build_overlay(current, comparison.previous_measurements):
        document.add_drawings(overlay.to_drawing(), caption=serial.OVERLAY_CAPTION)


def _add_evidence(document: PdfDocument, result: Interpretation) -> None:
    document.add_page_break()
    if sheet := build_caliper_sheet(result.measurements):
        document.add_heading("Intervals")
        document.add_drawings(sheet.to_drawing(), caption="The median beat. Times are in ms.")
    for finding in result.findings:
        _add_finding(document, finding)
    for extra in result.extra_scores:
        if parts := evidence_figures.select_extra_parts(extra):
            chart = _build_bar_chart("Change of the score by part", parts)
            document.add_heading(extra.name, keep_mm=chart.height)
            document.add_drawings(chart)
    document.add_heading("Not assessed")
    document.add_paragraph("\n".join(f"{item}." for item in result.not_assessed))


def render_pdf(
    result: Interpretation,
    *,
    page_size: str = "A4",
    evidence: bool = False,
    identifiers: PatientIdentifiers | None = None,
    conclusion: ReaderConclusion | None = None,
    speed: float = paper.MM_PER_S,
    gain: float | None = None,
) -> bytes:
    """Render the report. `speed` is in mm/s and `gain` in mm/mV."""
    provenance = result.provenance
    footer = f"input {provenance.input_hash[:12]} · model {(provenance.model_hash or '')[:12]}"
    document = PdfDocument("ECG report", page_size=page_size, footer=footer)
    parts = filter(
        None,
        [summary.format_identifiers(result.ecg.recorded_at, identifiers), describe_ecg(result.ecg)],
    )
    document.add_paragraph(
        [TextSpan("ECG report     ", bold=True), TextSpan(" · ".join(parts))], 10
    )
    _add_first_page(document, result, conclusion, speed, gain)
    if result.comparison and not conclusion:
        _add_comparison(document, result.measurements, result.comparison)
    if evidence:
        _add_evidence(document, result)
    return document.to_bytes()
