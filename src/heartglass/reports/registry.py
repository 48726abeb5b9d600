"""The registry that dispatches each result type to its page renderer and plot function."""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from markupsafe import escape

from heartglass.errors import HeartglassError, check_choice

if TYPE_CHECKING:
    from pathlib import Path

    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Import paths of the result class and the function. They are resolved on use, so that rendering
# one result does not import the dependencies of the others (Matplotlib, scikit-learn, torch).
PAGE_RENDERERS = {
    "heartglass.explainers.result.Explanation": ("heartglass.reports.explanation.render_page"),
    "heartglass.explainers.cohort.neighbours.NeighboursExplanation": (
        "heartglass.reports.explanation.render_neighbours_page"
    ),
    "heartglass.explainers.aggregation.FoldedMap": (
        "heartglass.reports.explanation.render_folded_page"
    ),
    "heartglass.explainers.comparison.MethodComparison": (
        "heartglass.reports.explanation.render_comparison_page"
    ),
    "heartglass.explainers.cohort.mean_attribution.CohortExplanation": (
        "heartglass.reports.cohort_pages.render_cohort_page"
    ),
    "heartglass.explainers.cohort.permutation.PartImportance": (
        "heartglass.reports.cohort_pages.render_importance_page"
    ),
    "heartglass.explainers.cohort.tree.MeasurementTree": (
        "heartglass.reports.cohort_pages.render_tree_page"
    ),
    "heartglass.explainers.masking.bands.BandExplanation": ("heartglass.reports.bands.render_page"),
    "heartglass.explainers.cohort.band_attribution.BandCohort": (
        "heartglass.reports.bands.render_cohort_page"
    ),
    "heartglass.holter.result.Scan": "heartglass.reports.scan.render_page",
    "heartglass.validation.dossier.Dossier": "heartglass.reports.dossier.render_page",
    "heartglass.validation.multilabel.MultiLabelDossier": (
        "heartglass.reports.dossier.render_labels_page"
    ),
    "heartglass.explainers.gradient.learned_filters.LearnedFilters": (
        "heartglass.reports.learned_filters.render_page"
    ),
    "heartglass.training.train.Training": ("heartglass.reports.dossier_training.render_page"),
    "heartglass.grading.scorecard.Scorecard": "heartglass.reports.scorecard.render_page",
    "heartglass.tabular.study.RiskStudy": "heartglass.reports.risk.render_page",
    "heartglass.tabular.scores.RiskScores": "heartglass.reports.risk.render_scores_page",
    "heartglass.interpretation.interpret.Interpretation": (
        "heartglass.reports.interpretation.render_page"
    ),
    "heartglass.clinical.measurements.Measurements": (
        "heartglass.reports.measurements.render_page"
    ),
    "heartglass.waves.beats.Beats": "heartglass.reports.measurements.render_beats_page",
    "heartglass.explainers.editing.what_if.WhatIf": "heartglass.reports.what_if.render_page",
    "heartglass.explainers.editing.contextual.ContextualExplanation": (
        "heartglass.reports.contextual.render_page"
    ),
    "heartglass.explainers.editing.counterfactual.Counterfactual": (
        "heartglass.reports.what_if.render_counterfactual_page"
    ),
}
PDF_RENDERERS: dict[str, str] = {
    "heartglass.holter.result.Scan": "heartglass.reports.scan.render_pdf",
    "heartglass.interpretation.interpret.Interpretation": (
        "heartglass.reports.interpretation_pdf.render_pdf"
    ),
}
PLOT_FUNCTIONS = {
    "heartglass.explainers.result.Explanation": (
        "heartglass.reports.explanation_figures.plot_explanation"
    ),
    "heartglass.explainers.cohort.neighbours.NeighboursExplanation": (
        "heartglass.reports.explanation_figures.plot_neighbours"
    ),
    "heartglass.explainers.aggregation.FoldedMap": (
        "heartglass.reports.explanation_figures.plot_folded"
    ),
    "heartglass.explainers.comparison.MethodComparison": (
        "heartglass.reports.explanation_figures.plot_comparison"
    ),
    "heartglass.explainers.cohort.mean_attribution.CohortExplanation": (
        "heartglass.reports.explanation_figures.plot_cohort"
    ),
    "heartglass.explainers.cohort.permutation.PartImportance": (
        "heartglass.reports.explanation_figures.plot_importance"
    ),
    "heartglass.explainers.cohort.tree.MeasurementTree": (
        "heartglass.reports.explanation_figures.plot_tree"
    ),
    "heartglass.explainers.masking.bands.BandExplanation": "heartglass.reports.bands.plot_bands",
    "heartglass.explainers.cohort.band_attribution.BandCohort": (
        "heartglass.reports.bands.plot_cohort_bands"
    ),
    "heartglass.holter.result.Scan": "heartglass.reports.scan.plot_scan",
}
# Functions that return a result's named charts. The first chart is the default of `plot`.
CHART_LISTS = {
    "heartglass.validation.dossier.Dossier": "heartglass.reports.dossier_figures.list_charts",
    "heartglass.validation.multilabel.MultiLabelDossier": (
        "heartglass.reports.dossier_figures.list_label_charts"
    ),
    "heartglass.training.train.Training": "heartglass.reports.dossier_training.list_charts",
    "heartglass.grading.scorecard.Scorecard": "heartglass.reports.scorecard.list_charts",
    "heartglass.tabular.study.RiskStudy": "heartglass.reports.risk_charts.list_charts",
    "heartglass.explainers.gradient.learned_filters.LearnedFilters": (
        "heartglass.reports.learned_filters.list_charts"
    ),
}


def _resolve_function(registry: dict[str, str], result: object) -> Callable[..., Any] | None:
    """Import the function registered for the class of `result` or its nearest base class."""
    for cls in type(result).__mro__:
        if path := registry.get(f"{cls.__module__}.{cls.__name__}"):
            module, _, name = path.rpartition(".")
            function: Callable[..., Any] = getattr(import_module(module), name)
            return function
    return None


def render_page(result: object, **options: Any) -> str:
    if (renderer := _resolve_function(PAGE_RENDERERS, result)) is None:
        raise HeartglassError(f"{type(result).__name__} has no page. Use to_dict().")
    html: str = renderer(result, **options)
    return html


def has_pdf(result: object) -> bool:
    return _resolve_function(PDF_RENDERERS, result) is not None


def render_pdf(result: object, **options: Any) -> bytes:
    if (renderer := _resolve_function(PDF_RENDERERS, result)) is None:
        raise HeartglassError(f"{type(result).__name__} has no PDF. Use to_html().")
    pdf: bytes = renderer(result, **options)
    return pdf


def plot_result(result: object, name: str | None = None, ax: Axes | None = None) -> Figure:
    from heartglass.reports.figures import plot_chart

    figure: Figure
    if list_charts := _resolve_function(CHART_LISTS, result):
        charts = list_charts(result)
        check_choice("name", name := name or next(iter(charts)), charts)
        figure = plot_chart(charts[name], ax)
    elif (plot := _resolve_function(PLOT_FUNCTIONS, result)) is None:
        raise HeartglassError(f"{type(result).__name__} has no figure. Use to_html().")
    elif name is not None:
        raise HeartglassError(f"{type(result).__name__} has one figure; got name={name!r}.")
    else:
        figure = plot(result, ax)
    return figure if ax is None else ax.get_figure(root=True) or figure


def save_figures(result: object, directory: Path) -> None:
    from heartglass.reports.figures import save_charts

    if (list_charts := _resolve_function(CHART_LISTS, result)) is None:
        raise HeartglassError(
            f"{type(result).__name__} has no named figures. Use plot().savefig()."
        )
    save_charts(list_charts(result), directory)


def render_notebook_frame(result: object) -> str | None:
    """Wrap the page in an iframe, which isolates its CSS. None makes a notebook show the repr."""
    if _resolve_function(PAGE_RENDERERS, result) is None:
        return None
    style = "width:100%;height:640px;border:0;resize:vertical"
    return f'<iframe sandbox style="{style}" srcdoc="{escape(render_page(result))}"></iframe>'
