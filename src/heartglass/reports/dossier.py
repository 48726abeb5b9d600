"""The page of an audit, and its summary for the terminal."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from heartglass.clinical.vocabulary import get_display_name
from heartglass.reports import charts, dossier_charts, paper, scorecard
from heartglass.reports.dossier_charts import AGREEMENT_TITLES, METRIC_TITLES
from heartglass.reports.dossier_figures import list_charts, list_label_charts
from heartglass.reports.figures import Chart
from heartglass.reports.inline_figures import render_chart
from heartglass.reports.templating import render_template
from heartglass.stats.intervals import Interval
from heartglass.validation.multilabel import MultiLabelDossier

if TYPE_CHECKING:
    from heartglass.validation.dossier import Dossier
    from heartglass.validation.transparency.cases import ExplainedEcg
    from heartglass.validation.transparency.concept_reliance import TransparencyResult


def format_p_value(p: float) -> str:
    return "" if math.isnan(p) else "<0.001" if p < 0.001 else f"{p:.3f}"


def format_points(change: Interval) -> str:
    """Format a change of a proportion in percentage points."""
    return f"{change.scale(100):+z.1f}"


def _render_case(case: ExplainedEcg) -> dict[str, Any]:
    start_s = 0.0
    if case.grad_cam is not None:
        peak_s = np.abs(case.grad_cam).sum(axis=0).argmax() / case.ecg.fs
        start_s = float(np.clip(peak_s - 5, 0, max(case.ecg.seconds - paper.SHEET_SECONDS, 0)))
    sheet = paper.build_standard_sheet(case.ecg, start_s=start_s).draw(case.ecg)
    if case.grad_cam is not None:
        sheet.add_shading(case.ecg, case.grad_cam, share=case.signal_share)
    waves = case.waves and charts.render_bar_chart(case.waves, label="Shapley values by wave")
    return {"case": case, "sheet": sheet.to_svg(), "waves": waves}


def _group_by_concept(transparency: TransparencyResult) -> dict[str, list[Any]]:
    grid: dict[str, list[Any]] = {}
    for row in transparency.tcav:
        grid.setdefault(row.concept, []).append(row)
    return grid


def _build_common_context(result: Any, figures: dict[str, Chart]) -> dict[str, Any]:
    return {
        "result": result,
        "provenance": result.provenance,
        "metric_titles": METRIC_TITLES,
        "figures": figures,
        "figure": lambda name: render_chart(figures[name]),
        "format_p_value": format_p_value,
    }


def render_page(result: Dossier) -> str:
    clusters = result.phenotypes.clusters if result.phenotypes else ()
    return render_template(
        "dossier.html",
        **_build_common_context(result, list_charts(result)),
        agreement_titles=AGREEMENT_TITLES,
        scale=dossier_charts.get_output_scale(result)[0],
        concepts=result.transparency and _group_by_concept(result.transparency),
        cases=[_render_case(case) for case in result.cases],
        typical_ecgs=[
            paper.build_standard_sheet(c.typical).draw(c.typical).to_svg() for c in clusters
        ],
        scorecard=result.grading and scorecard.render_section(result.grading),
        charts=dossier_charts,
        format_points=format_points,
    )


def render_labels_page(result: MultiLabelDossier) -> str:
    variables = _build_common_context(result, list_label_charts(result))
    return render_template("dossier_labels.html", **variables)


def format_summary(result: Dossier | MultiLabelDossier) -> str:
    cohort = result.cohort
    size = f"on {cohort.name}: {cohort.ecgs} ECGs of {cohort.patients} patients"
    if isinstance(result, MultiLabelDossier):
        lines = [f"{result.model} {size}. Macro AUROC {result.macro_auroc:.3f}"]
        lines += [f"! {warning}" for warning in result.warnings]
        lines += [f"  {x.target:<12} {x.cases:>5} cases  AUROC {x.auroc}" for x in result.labels]
    else:
        target = get_display_name(result.target or result.model.output)
        cases = "" if cohort.cases is None else f", {cohort.cases} with the target"
        lines = [f"{result.model.name} for {target}, {size}{cases}"]
        lines += [f"{'!' if v.concern else ' '} {v.topic}: {v.text}" for v in result.verdicts]
    lines += [
        f"{' ' if row.is_met else '!'} {row.criterion}: {row.outcome}, {row.found:z.3f}"
        for row in result.acceptance
    ]
    lines += [f"  Skipped {section}: {reason}" for section, reason in result.skipped.items()]
    return "\n".join(lines)
