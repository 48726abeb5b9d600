"""The named charts of a dossier, which its page embeds and `save` writes as SVG and PDF."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from heartglass.reports import dossier_charts as plots
from heartglass.reports import scorecard
from heartglass.reports.explanation_figures import GRID_CAPTION, draw_ecg
from heartglass.reports.figures import Chart

if TYPE_CHECKING:
    from heartglass.validation.dossier import Dossier
    from heartglass.validation.multilabel import MultiLabelDossier

type NamedCharts = Iterator[tuple[str, Chart]]
_GROUP_TITLES = {"reversals": "Electrode placements", "noise": "Noise", "faults": "Lead faults"}


def _get_forest_size(row_count: int, width: float = 7) -> tuple[float, float]:
    return width, 0.6 + 0.18 * row_count


def list_charts(dossier: Dossier) -> dict[str, Chart]:
    sections = (_list_performance, _list_agreement, _list_transparency, _list_robustness)
    return {name: chart for list_section in sections for name, chart in list_section(dossier)}


def _list_performance(dossier: Dossier) -> NamedCharts:
    performance = dossier.performance
    if performance:
        caption = f"AUROC {performance.auroc}. The dot is the locked threshold."
        yield "roc", Chart(plots.plot_roc_curve, performance, "ROC curve", caption)
        caption = f"AUPRC {performance.auprc}. The dotted line is the prevalence."
        chart = Chart(plots.plot_precision_recall, performance, "Precision and recall", caption)
        yield "precision-recall", chart
    caption = "The dotted line is the threshold." * dossier.model.has_threshold
    yield "scores", Chart(plots.plot_score_histogram, dossier, "The model's outputs", caption)
    if not performance:
        return
    if calibration := performance.calibration:
        caption = (
            f"Slope {calibration.slope:.2f}, where 1 is ideal. Brier score {calibration.brier}."
        )
        yield "calibration", Chart(plots.plot_calibration, calibration, "Calibration", caption)
    if performance.reference:
        caption = "The dotted lines are the target's cut-off and the threshold."
        title = "Output against the reference"
        yield "reference", Chart(plots.plot_reference_scatter, dossier, title, caption)
    if rows := performance.subgroups:
        caption, size = "With 95% intervals. Dotted: the whole cohort.", _get_forest_size(len(rows))
        chart = Chart(plots.plot_subgroup_forest, performance, "AUROC by subgroup", caption, size)
        yield "subgroups", chart


def _list_agreement(dossier: Dossier) -> NamedCharts:
    if agreement := dossier.agreement:
        caption = (
            "The solid line is the bias, and the dotted lines are the 95% limits of agreement."
        )
        yield "bland-altman", Chart(plots.plot_bland_altman, agreement, "Bland-Altman", caption)
        caption, title = "On the dotted line, the estimate is exact.", "Estimate against reference"
        yield "agreement", Chart(plots.plot_agreement, agreement, title, caption)


def _list_transparency(dossier: Dossier) -> NamedCharts:
    if transparency := dossier.transparency:
        caption = (
            "TCAV scores with 95% intervals. Only filled dots differ from random concepts and "
            "untrained networks, which also reach scores near 0 and 1."
        )
        size = _get_forest_size(len({row.concept for row in transparency.tcav}) + 5, 11)
        yield "tcav", Chart(plots.plot_tcav, transparency, "Concepts by block", caption, size)
    for case in dossier.cases:
        draw = partial(draw_ecg, evidence=case.grad_cam, share=case.signal_share)
        shading = "Grad-CAM, which tells times apart, not leads. " * (case.grad_cam is not None)
        title = f"{case.outcome.capitalize()} ({case.record})"
        chart = Chart(
            draw, case.ecg, title, shading + GRID_CAPTION, (11, 0.5 * len(case.ecg.leads) + 1)
        )
        yield f"case-{case.outcome.replace(' ', '-')}", chart
    if dossier.grading:
        yield from scorecard.list_charts(dossier.grading).items()
    if not (phenotypes := dossier.phenotypes):
        return
    caption = f"Silhouette {phenotypes.silhouette:.2f}. Distances between groups mean nothing."
    yield "tsne", Chart(plots.plot_embedding, phenotypes, "t-SNE of the clusters", caption)
    caption = "The elbow rule chose the dot."
    yield "elbow", Chart(plots.plot_elbow, phenotypes, "Number of clusters", caption)
    for cluster in phenotypes.clusters:
        title, size = (
            f"Typical ECG of cluster {cluster.name}",
            (11, 0.5 * len(cluster.typical.leads) + 1),
        )
        yield f"cluster-{cluster.name}", Chart(draw_ecg, cluster.typical, title, GRID_CAPTION, size)


def _list_robustness(dossier: Dossier) -> NamedCharts:
    if not (robustness := dossier.robustness):
        return
    if dossier.performance:
        caption = (
            "With 95% intervals; the solid line is the AUROC as recorded. Red marks a harmful "
            "paired change, which overlapping intervals can hide."
        )
        size = _get_forest_size(max(len(robustness.reversals), len(robustness.noise)) + 1, 11)
        title = "AUROC under electrode reversal and noise"
        yield "robustness", Chart(plots.plot_absolute_auroc, dossier, title, caption, size)
    draw = plots.plot_corruption_forest if dossier.performance else plots.plot_output_changes
    for name, title in _GROUP_TITLES.items():
        if rows := getattr(robustness, name):
            caption = "Paired changes with 95% intervals. Red marks harm."
            yield name, Chart(draw, rows, title, caption, _get_forest_size(len(rows), 11))


def list_label_charts(dossier: MultiLabelDossier) -> dict[str, Chart]:
    caption, size = "With 95% intervals.", _get_forest_size(len(dossier.labels), 11)
    chart = Chart(plots.plot_label_forest, dossier.labels, "Performance by label", caption, size)
    return {"labels": chart}
