"""The page, the PDF and the figure of a scan."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from heartglass.formats import PatientIdentifiers
from heartglass.holter.events import EventKind
from heartglass.holter.result import Scan, ScanStrip
from heartglass.holter.spans import format_duration, format_time
from heartglass.holter.tables import EXTREME_RATE_INTERVALS, compute_rolling_rates
from heartglass.reports import paper
from heartglass.reports.drawing import ALARM, BLUE, INK, ORANGE, RULE, Drawing, Label, Rectangles
from heartglass.reports.figures import create_figure
from heartglass.reports.inline_figures import render_inline_figure
from heartglass.reports.scan_disclosure import Disclosure, build_disclosure_pages
from heartglass.reports.scan_tables import build_tables
from heartglass.reports.summary import format_identifiers
from heartglass.reports.templating import render_template

_GREY = "#9aa3ad"
_UNITS = ((3 * 86400, "days", 86400), (2 * 3600, "hours", 3600), (0, "minutes", 60))
_TIMELINE_ROWS = {
    "VF": (EventKind.VENTRICULAR_FIBRILLATION, ALARM),
    "VT": (EventKind.VENTRICULAR_TACHYCARDIA, ALARM),
    "Pauses": (EventKind.PAUSE, ALARM),
    "AV block": (EventKind.AV_BLOCK, ALARM),
    "AF": (EventKind.ATRIAL_FIBRILLATION, ORANGE),
    "Flutter": (EventKind.ATRIAL_FLUTTER, ORANGE),
    "SVT": (EventKind.SUPRAVENTRICULAR_TACHYCARDIA, BLUE),
    "Slow rate": (EventKind.SLOW_RATE, ALARM),
    "Paced": (EventKind.PACING, BLUE),
}
# A longer strip shows one lead, so that it fits on a page.
_MAX_STRIP_ROWS = 6


def _draw_timeline(figure: Figure, scan: Scan) -> None:
    unit, unit_seconds = next((name, s) for min_s, name, s in _UNITS if scan.seconds >= min_s)
    rows = {
        name: (events, colour)
        for name, (kind, colour) in _TIMELINE_ROWS.items()
        if len(events := scan.get_events(kind))
    } | {"Unreadable": (scan.unreadable, _GREY)}
    rate_axes, event_axes, ectopy_axes = figure.subplots(
        3, sharex=True, height_ratios=[3, 0.2 + 0.35 * len(rows), 1.4]
    )
    trend = scan.trend
    edges = np.append(trend["start"], scan.seconds) / unit_seconds
    rate_axes.stairs(trend["heart_rate"], edges, baseline=None, color="black", linewidth=0.9)
    # A minute's mean hides a brief tachycardia or bradycardia, so its range is drawn too.
    periods = np.digitize(scan.beats["r_peak"], trend["start"]) - 1
    rates = compute_rolling_rates(scan.beats, EXTREME_RATE_INTERVALS).groupby(periods)
    extremes = rates.agg(["min", "max"]).reindex(trend.index).astype(float)
    lowest, highest = extremes.to_numpy().repeat(2, axis=0).T
    rate_axes.fill_between(edges.repeat(2)[1:-1], lowest, highest, color=_GREY, alpha=0.3, lw=0)
    top = max(extremes["max"].fillna(0).max() + 10, 120)
    rate_axes.set(
        ylabel="Mean and range, bpm", ylim=(20, top), xlim=(0, scan.seconds / unit_seconds)
    )
    rate_axes.grid(axis="y", color=RULE)
    for row, (table, colour) in enumerate(rows.values()):
        # The edge line keeps an event of a few seconds visible on an axis of days.
        intervals = table[["start", "seconds"]].to_numpy() / unit_seconds
        event_axes.broken_barh(intervals, (row - 0.35, 0.7), color=colour, linewidth=0.6)
    event_axes.set_yticks(range(len(rows)), list(rows))
    event_axes.set_ylim(len(rows) - 0.4, -0.6)
    for name, colour in (("V", ALARM), ("S", BLUE)):
        per_minute = 60 * trend[name] / trend["seconds"]
        ectopy_axes.stairs(
            per_minute, edges, fill=True, color=colour, alpha=0.6, label=f"{name} beats"
        )
    ectopy_axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize="small", frameon=False)
    ectopy_axes.set(ylabel="per minute", xlabel=f"Time from the start, {unit}", ylim=(0, None))
    if scan.start_time:
        ectopy_axes.set_xlabel("Clock time")
        ectopy_axes.xaxis.set_major_formatter(
            lambda x, _: format_time(x * unit_seconds, scan.start_time)[
                : -3 if scan.seconds > 600 else None
            ]
        )
    figure.align_ylabels()


def plot_scan(scan: Scan, ax: Axes | None = None) -> Figure:
    drawn = create_figure(scan.summary[0].partition(". ")[0], 12, 4, ax=ax)
    _draw_timeline(drawn, scan)
    return drawn


def _draw_strip(strip: ScanStrip) -> Drawing:
    ecg = strip.ecg
    lead_count = max(int(_MAX_STRIP_ROWS * paper.SHEET_SECONDS / ecg.seconds + 0.01), 1)
    leads = ecg.leads[:lead_count]
    sheet = paper.build_strip_sheet(ecg, leads, row_mm=25).draw(ecg)
    sheet.add_shading(ecg, np.tile(strip.evidence, (len(ecg.leads), 1)))
    # Shading under a whole event is lighter than a single wave's, to keep the trace legible.
    sheet.background_layers = [
        layer._replace(opacity=0.3 * layer.opacity) if isinstance(layer, Rectangles) else layer
        for layer in sheet.background_layers
    ]
    labels = strip.beats["class"].astype(str).mask(strip.beats["paced"], "P")
    for panel in sheet.panels[:: len(leads)]:
        for r_peak, name in zip(strip.beats["r_peak"], labels, strict=True):
            if name != "Q" and panel.start_s <= r_peak - strip.start < panel.stop_s:
                x, y = panel.to_x_mm(r_peak - strip.start), panel.y - panel.height / 2 - 1
                style = {"V": "flag", "F": "flag", "S": "accent", "P": "accent"}.get(name, "note")
                sheet.foreground_layers.append(Label(style, x, y, name, "middle"))
    return sheet.to_drawing()


def _format_strip_caption(scan: Scan, strip: ScanStrip) -> str:
    colours = "Orange for, blue against" if strip.evidence.min() < 0 else "Shaded"
    start = format_time(strip.start, scan.start_time)
    return f"From {start}. {colours}: {strip.shading}. 25 mm/s, 10 mm/mV."


def _build_context(scan: Scan, identifiers: PatientIdentifiers | None) -> dict[str, Any]:
    flag_count = len({flag.name for flag in scan.red_flags})
    times = "are clock times" if scan.start_time else "count from the start of the recording"
    return {
        "patient": format_identifiers(scan.recorded_at, identifiers),
        "headline": scan.summary[0],
        "other_flags": scan.summary[1:flag_count],
        "findings": scan.summary[max(flag_count, 1) :],
        "source": f"{format_duration(scan.seconds)} of {', '.join(scan.leads)} at {scan.fs:g} Hz. "
        f"Times {times}.",
        "tables": build_tables(scan),
        "strips": [(s, _draw_strip(s), _format_strip_caption(scan, s)) for s in scan.strips],
    }


def render_page(
    scan: Scan,
    *,
    full_disclosure: Disclosure = False,
    identifiers: PatientIdentifiers | None = None,
) -> str:
    alt = "Heart rate and events over time"
    return render_template(
        "scan.html",
        scan=scan,
        provenance=scan.provenance,
        timeline=render_inline_figure(_draw_timeline, scan, height=4.2, alt=alt),
        disclosure=[page.to_svg() for page in build_disclosure_pages(scan, full_disclosure)],
        **_build_context(scan, identifiers),
    )


def render_pdf(
    scan: Scan,
    *,
    page_size: str = "A4",
    full_disclosure: Disclosure = False,
    identifiers: PatientIdentifiers | None = None,
) -> bytes:
    from heartglass.reports.pdf import PdfDocument
    from heartglass.reports.pdf_text import TextSpan

    context = _build_context(scan, identifiers)
    footer = " · ".join(
        filter(None, [context["patient"], f"input {scan.provenance.input_hash[:12]}"])
    )
    document = PdfDocument("Long recording", page_size=page_size, footer=footer)
    document.add_heading("Holter report")
    document.add_paragraph(" ".join(filter(None, [context["patient"], context["source"]])))
    document.add_paragraph(
        TextSpan(context["headline"], True, ALARM if scan.red_flags else INK), 13
    )
    for sentence in context["other_flags"]:
        document.add_paragraph(TextSpan(sentence, True, ALARM))
    for sentence in (*(TextSpan(note, bold=True) for note in scan.notes), *context["findings"]):
        document.add_paragraph(sentence)
    _draw_timeline(timeline := Figure((12, 3.8), layout="constrained"), scan)
    document.add_figure(timeline)
    for title, header, rows, widths_mm in context["tables"]:
        document.add_heading(title, keep_mm=min(5 * len(rows) + 5, 140))
        document.add_table([[TextSpan(cell, bold=True) for cell in header], *rows], widths_mm, 8)
    for strip, drawing, caption in context["strips"]:
        document.add_heading(strip.title, keep_mm=drawing.height + 10)
        document.add_paragraph(strip.reason)
        document.add_drawings(drawing, caption=caption)
    for page in build_disclosure_pages(scan, full_disclosure):
        document.add_heading("Full disclosure", 9, keep_mm=page.height + 1)
        document.add_drawings(page)
    return document.to_bytes()
