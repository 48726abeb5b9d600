"""The interpretation report of one ECG, as HTML and as terminal text."""

import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np

from heartglass.ecg import Ecg
from heartglass.formats import PatientIdentifiers
from heartglass.interpretation.evidence_summary import get_finding, summarize_evidence
from heartglass.interpretation.finding_text import RULE_NAMES, format_probability
from heartglass.reports import (
    charts,
    evidence_figures,
    measurements,
    paper,
    serial,
    summary,
    tracing,
)
from heartglass.reports.contextual import render_feature_chart, render_response_chart
from heartglass.reports.templating import NOTICE, render_template
from heartglass.reports.what_if import render_edited_strip

if TYPE_CHECKING:
    from heartglass.clinical.measurements import Measurements
    from heartglass.interpretation.evidence import FindingEvidence
    from heartglass.interpretation.findings import Finding
    from heartglass.interpretation.interpret import Interpretation

_MAX_OVERVIEW_SECONDS = 600


def _render_evidence(evidence: FindingEvidence) -> dict[str, Any]:
    leads = evidence_figures.rename_lead_keys(evidence.leads)
    waves = evidence_figures.rename_wave_keys(evidence.waves)
    return {
        "rule": RULE_NAMES[evidence.removal],
        "beat": evidence_figures.build_shaded_beats(evidence).to_svg(),
        "waves": charts.render_bar_chart(waves, label="Support by wave"),
        "leads": len(leads) > 1 and charts.render_bar_chart(leads, label="Support by lead"),
        "features": render_feature_chart(evidence.contextual),
        "curves": [
            render_response_chart(reliance.curve, evidence.contextual)
            for reliance in evidence.reliances
        ],
        "strip": render_edited_strip(evidence.counterfactual),
    }


def _render_full_recording(ecg: Ecg, sheet: paper.EcgSheet) -> str | None:
    """Render the rhythm lead, unless `sheet` already covers the recording."""
    shown_s = max(p.stop_s for p in sheet.panels) - min(p.start_s for p in sheet.panels)
    if ecg.seconds <= shown_s + 0.1:
        return None
    shown = ecg.select([paper.choose_rhythm_lead(ecg)]).crop(0, _MAX_OVERVIEW_SECONDS)
    return paper.build_strip_sheet(shown, shown.leads).draw(shown).to_svg()


def _add_evidence_layers(sheet: paper.EcgSheet, result: Interpretation) -> list[Finding]:
    """Add a shading layer for each finding whose window is on `sheet`, and return those."""
    ecg, layers = result.ecg, list["Finding"]()
    for finding in result.findings:
        is_shown = any(
            p.start_s < finding.stop_s and finding.start_s < p.stop_s for p in sheet.panels
        )
        if finding.evidence and is_shown:
            evidence_map = finding.evidence.by_lead.map
            assert evidence_map is not None
            padded = np.pad(evidence_map, ((0, 0), (round(finding.start_s * ecg.fs), ecg.samples)))
            share = finding.evidence.by_lead.signal_share
            sheet.add_shading(ecg, padded, f"evidence layer-{len(layers)}", share=share)
            layers.append(finding)
    return layers


def _build_serial_context(result: Interpretation) -> dict[str, Any] | None:
    if (comparison := result.comparison) is None:
        return None
    overlay = serial.build_overlay(result.measurements, comparison.previous_measurements)
    return {
        "header": serial.TABLE_HEADER,
        "rows": serial.build_table(result.measurements, comparison),
        "notes": serial.list_notes(comparison),
        "overlay": overlay and overlay.to_svg(),
        "caption": serial.OVERLAY_CAPTION,
    }


def render_page(result: Interpretation, *, identifiers: PatientIdentifiers | None = None) -> str:
    return render_template("interpretation.html", **build_template_context(result, identifiers))


def build_template_context(
    result: Interpretation, identifiers: PatientIdentifiers | None = None
) -> dict[str, Any]:
    drawn = tracing.build_tracing(
        result.measurements, result.red_flags, focus_s=summary.choose_focus_s(result)
    )
    layers = _add_evidence_layers(drawn.sheet, result)
    statements = []
    for statement in result.statements:
        finding = get_finding(result, statement)
        figures = finding and finding.evidence and _render_evidence(finding.evidence)
        statements.append((statement, summarize_evidence(result, statement), finding, figures))
    return {
        "result": result,
        "identifiers": summary.format_identifiers(result.ecg.recorded_at, identifiers),
        "remarks": summary.list_remark_rows(result),
        "main_measurements": summary.list_main_measurements(result.measurements),
        "measured": measurements.build_measurement_context(result.measurements),
        "sheet": drawn.sheet.to_svg(),
        "caption": drawn.caption,
        "layers": layers,
        "statements": statements,
        "full_recording_svg": _render_full_recording(result.ecg, drawn.sheet),
        "rr_plots": measurements.render_rr_charts(result.measurements),
        "serial": _build_serial_context(result),
        "extra_charts": [
            (extra, charts.render_bar_chart(parts, label="Values by part"))
            for extra in result.extra_scores
            if (parts := evidence_figures.select_extra_parts(extra))
        ],
        "number": format_probability,
        "provenance": result.provenance,
    }


def format_measurement_line(measured: Measurements, separator: str = " · ") -> str:
    rows = summary.list_main_measurements(measured)
    return separator.join(f"{row.name} {row.value}" for row in rows)


def format_summary(result: Interpretation, identifiers: PatientIdentifiers | None = None) -> str:
    lines = [summary.format_identifiers(result.ecg.recorded_at, identifiers), result.headline]
    lines.append(format_measurement_line(result.measurements, ", "))
    points = [f"{row.title}. {row.text}" for row in summary.list_summary_rows(result) if row.text]
    lines += [
        textwrap.fill(point, 100, initial_indent="- ", subsequent_indent="  ") for point in points
    ]
    return "\n".join([*filter(None, lines), NOTICE])
