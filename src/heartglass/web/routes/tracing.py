"""The exam page's ECG tracing, as SVG at the requested paper speed and gain."""

import math
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from pydantic import Field

from heartglass.ecg import Ecg
from heartglass.reports import paper
from heartglass.reports.what_if import render_overlay
from heartglass.web.schemas import Changes, Gain, Id, Speed

_STRIP_S = 30
# A larger deflection is artefact, and would make the paper unusably tall.
_MAX_DEFLECTION_MV = 10


class TracingQuery(Changes):
    analysis_id: Id | None = None
    speed: Speed = paper.MM_PER_S
    gain: Gain = paper.MM_PER_MV
    layout: Literal["standard", "rows"] = "standard"
    start: float = Field(0, ge=0, description="seconds")
    evidence: int | None = Field(None, ge=0, description="Index of the finding to shade.")


def get_window_s(ecg: Ecg) -> float:
    """Return the duration that one sheet displays."""
    return _STRIP_S if len(ecg.leads) <= 2 else paper.SHEET_SECONDS


def _extend_margins(sheet: paper.EcgSheet, ecg: Ecg) -> paper.EcgSheet:
    """Add paper above and below, in whole 5 mm squares, so that no wave reaches an edge."""
    top, bottom = 0.0, sheet.height
    for panel in sheet.panels:
        signal = ecg.lead(panel.lead)[round(panel.start_s * ecg.fs) : round(panel.stop_s * ecg.fs)]
        if len(signal := signal[~np.isnan(signal)]):
            deflections = np.clip(
                signal - np.median(signal), -_MAX_DEFLECTION_MV, _MAX_DEFLECTION_MV
            )
            # Resampling can overshoot a peak, hence the 1 mm.
            top = min(top, panel.y - float(deflections.max()) * sheet.mm_per_mv - 1)
            bottom = max(bottom, panel.y - float(deflections.min()) * sheet.mm_per_mv + 1)
    shift = 5 * math.ceil(-top / 5)
    panels = [replace(panel, y=panel.y + shift) for panel in sheet.panels]
    return replace(sheet, panels=panels, height=5 * math.ceil(bottom / 5) + shift)


def draw_tracing(
    ecg: Ecg, view: TracingQuery, edited: Ecg | None, evidence: tuple[float, np.ndarray] | None
) -> dict[str, Any]:
    """Return the SVG and its panel geometry. `evidence` is (start_s, attribution map)."""
    start_index = round(max(min(view.start, ecg.seconds - get_window_s(ecg)), 0) * ecg.fs)
    start_s = start_index / ecg.fs
    window = ecg.crop(start_s, start_s + get_window_s(ecg))
    if len(ecg.leads) <= 2 or view.layout == "rows":
        sheet = paper.build_strip_sheet(
            window, window.leads, row_mm=25 if len(ecg.leads) <= 2 else 20
        )
    else:
        sheet = paper.build_standard_sheet(window)
    sheet = _extend_margins(sheet.rescale(view.speed, view.gain), window)
    if edited is not None:
        svg = render_overlay(sheet, window, edited.crop(start_s, start_s + get_window_s(ecg)))
    else:
        if evidence is not None:
            full_map, offset = np.zeros_like(ecg.signal), round(evidence[0] * ecg.fs)
            segment = full_map[:, offset : offset + evidence[1].shape[1]]
            segment[:] = evidence[1][:, : segment.shape[1]]
            sheet.add_shading(window, full_map[:, start_index : start_index + window.samples])
        svg = sheet.draw(window).to_svg()
    panels = [
        vars(panel) | {"start_s": panel.start_s + start_s, "stop_s": panel.stop_s + start_s}
        for panel in sheet.panels
    ]
    return {
        "svg": str(svg),
        "panels": panels,
        "start": start_s,
        "speed": view.speed,
        "gain": view.gain,
    }
