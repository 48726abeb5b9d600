"""Matplotlib charts of the dossier and of a training run."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from heartglass.stats.intervals import Interval

if TYPE_CHECKING:
    from heartglass.stats.calibration import CalibrationMetrics
    from heartglass.training.train import Training
    from heartglass.validation.dossier import Dossier
    from heartglass.validation.multilabel import LabelPerformance
    from heartglass.validation.performance.agreement import AgreementResult
    from heartglass.validation.performance.metrics import PerformanceResult
    from heartglass.validation.robustness.evaluation import CorruptionResult
    from heartglass.validation.robustness.output_changes import OutputChange
    from heartglass.validation.transparency.concept_reliance import TransparencyResult
    from heartglass.validation.transparency.phenotypes import PhenotypeResult

# Okabe-Ito colour-blind-safe palette.
COLOURS = ("#e69f00", "#0072b2", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#000", "#a89c00")
_ORANGE, _BLUE = COLOURS[:2]
_INK, _ALARM = "#1b1f24", "#b3261e"
_GUIDE: dict = {"color": _INK, "linestyle": ":", "linewidth": 1}
_UNIT_RANGE = (-0.02, 1.02)
_UNIT_SQUARE = {"xlim": _UNIT_RANGE, "ylim": _UNIT_RANGE}
_HISTOGRAM_BINS = 20
# Larger scatter plots are rasterized, to bound the size of the SVG.
_MAX_VECTOR_POINTS = 1500
METRIC_TITLES = {
    "auroc": "AUROC",
    "binary_auroc": "AUROC of the yes/no call",
    "auprc": "AUPRC",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "PPV",
    "npv": "NPV",
}
AGREEMENT_TITLES = {
    "mae": "MAE",
    "rmse": "RMSE",
    "bias": "Bias",
    "lower_limit": "Lower limit",
    "upper_limit": "Upper limit",
    "pearson": "Pearson's r",
}
CHANGE_TITLES = {
    "auroc_change": "Change in AUROC",
    "sensitivity_change": "Change in sensitivity",
    "specificity_change": "Change in specificity",
}


def get_output_scale(dossier: Dossier) -> tuple[float, str]:
    """Return the display factor and label of the output. Probabilities are shown out of 100."""
    classifier = dossier.model
    return (100, "Score, 0 to 100") if classifier.model.is_classifier else (1, classifier.output)


def plot_roc_curve(figure: Figure, performance: PerformanceResult) -> None:
    false_positive_rate, sensitivity, _ = performance.curves
    axes = figure.add_subplot(xlabel="1 - specificity", ylabel="Sensitivity", **_UNIT_SQUARE)
    axes.plot([0, 1], [0, 1], **_GUIDE)
    axes.plot([0, *false_positive_rate], [0, *sensitivity], color=_BLUE)
    axes.plot(1 - performance.specificity.value, performance.sensitivity.value, "o", color=_ORANGE)


def plot_precision_recall(figure: Figure, performance: PerformanceResult) -> None:
    _, sensitivity, precision = performance.curves
    axes = figure.add_subplot(xlabel="Sensitivity", ylabel="PPV", **_UNIT_SQUARE)
    axes.axhline(performance.prevalence, **_GUIDE)
    axes.plot([0, *sensitivity], [precision[0], *precision], color=_BLUE)
    axes.plot(performance.sensitivity.value, performance.ppv.value, "o", color=_ORANGE)


def plot_score_histogram(figure: Figure, dossier: Dossier) -> None:
    scale, label = get_output_scale(dossier)
    scores, groups = scale * dossier.ecgs["output"], {"all": np.ones(len(dossier.ecgs), bool)}
    if "truth" in dossier.ecgs:
        groups = {"controls": dossier.ecgs["truth"] == 0, "cases": dossier.ecgs["truth"] == 1}
    limits = (0, 100) if dossier.model.model.is_classifier else None
    edges = np.histogram_bin_edges(scores.astype(float), _HISTOGRAM_BINS, limits)
    axes = figure.add_subplot(xlabel=label, ylabel="Share of the class")
    for (name, rows), colour in zip(groups.items(), (_BLUE, _ORANGE), strict=False):
        fractions = np.histogram(scores[rows], edges)[0] / rows.sum()
        axes.stairs(fractions, edges, color=colour, linewidth=1.5, label=name)
    axes.axvline(scale * dossier.model.threshold, **_GUIDE)
    axes.legend(frameon=False)


def plot_agreement(figure: Figure, agreement: AgreementResult) -> None:
    axes = figure.add_subplot(xlabel=agreement.column, ylabel="Estimate")
    is_large = len(agreement.estimates) > _MAX_VECTOR_POINTS
    axes.scatter(agreement.references, agreement.estimates, 9, _BLUE, rasterized=is_large)
    axes.axline((agreement.references.mean(),) * 2, slope=1, **_GUIDE)


def plot_bland_altman(figure: Figure, agreement: AgreementResult) -> None:
    axes = figure.add_subplot(xlabel="Mean of both", ylabel="Estimate minus reference")
    errors = agreement.estimates - agreement.references
    is_large = len(errors) > _MAX_VECTOR_POINTS
    axes.scatter(agreement.references + errors / 2, errors, 9, _BLUE, rasterized=is_large)
    axes.axhline(agreement.bias.value, color=_INK, linewidth=1)
    for limit in (agreement.lower_limit, agreement.upper_limit):
        axes.axhline(limit.value, **_GUIDE)


def plot_calibration(figure: Figure, calibration: CalibrationMetrics) -> None:
    axes = figure.add_subplot(
        xlabel="Stated probability", ylabel="Share that are cases", **_UNIT_SQUARE
    )
    axes.plot([0, 1], [0, 1], **_GUIDE)
    for row in calibration.bins:
        axes.vlines(row.predicted, row.observed.low, row.observed.high, _INK, linewidth=1)
        axes.plot(row.predicted, row.observed.value, "o", color=_BLUE)


def plot_reference_scatter(figure: Figure, dossier: Dossier) -> None:
    assert dossier.performance is not None
    reference, (scale, label) = dossier.performance.reference, get_output_scale(dossier)
    assert reference is not None
    axes = figure.add_subplot(xlabel=reference.column, ylabel=label)
    is_case, scores = dossier.ecgs["truth"] == 1, scale * dossier.ecgs["output"]
    is_large = len(scores) > _MAX_VECTOR_POINTS
    for rows, colour in ((~is_case, _BLUE), (is_case, _ORANGE)):
        axes.scatter(reference.values[rows], scores[rows], 9, colour, rasterized=is_large)
    axes.axvline(reference.cutoff, **_GUIDE)
    axes.axhline(scale * dossier.model.threshold, **_GUIDE)


def plot_embedding(figure: Figure, phenotypes: PhenotypeResult) -> None:
    axes = figure.add_subplot(xlabel="t-SNE 1", ylabel="t-SNE 2", xticks=[], yticks=[])
    clusters = phenotypes.embedding.groupby("cluster", observed=True)
    for (name, members), colour in zip(clusters, COLOURS, strict=False):
        axes.scatter(members["x"], members["y"], 16, colour)
        centre = members["x"].median(), members["y"].median()
        axes.annotate(name, centre, (5, 5), textcoords="offset points", weight="bold", size=11)


def _plot_curve_with_optimum(axes: Axes, values: Sequence[float], first: int, optimum: int) -> None:
    axes.plot(range(first, first + len(values)), values, color=_BLUE)
    axes.plot(optimum, values[optimum - first], "o", color=_ORANGE)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.update_datalim([(first, 0)])
    axes.autoscale_view()
    axes.set_ylim(bottom=0)


def plot_elbow(figure: Figure, phenotypes: PhenotypeResult) -> None:
    axes = figure.add_subplot(xlabel="Clusters", ylabel="Share of the scatter left")
    relative_inertia = [inertia / phenotypes.inertia[0] for inertia in phenotypes.inertia]
    _plot_curve_with_optimum(axes, relative_inertia, 1, phenotypes.chosen)


def plot_learning_curve(figure: Figure, training: Training) -> None:
    axes = figure.add_subplot(xlabel="Epoch", ylabel="Loss on the development set")
    losses = [row["development_loss"] for row in training.history]
    _plot_curve_with_optimum(axes, losses, 0, training.best_epoch)


def plot_forest(
    axes: Axes, labels: Sequence[str], intervals: Sequence[Interval], flagged: Collection[int]
) -> None:
    """Draw one confidence interval per row, from the top. Rows in `flagged` are red.

    `labels` is empty for a panel beside the labelled one: ticks are the slowest part to draw.
    """
    rows = range(len(intervals))
    colours = [_ALARM if row in flagged else _INK for row in rows]
    axes.hlines(rows, [x.low for x in intervals], [x.high for x in intervals], colours, linewidth=1)
    axes.scatter([x.value for x in intervals], rows, 14, colours)
    grid_style: dict = {"transform": axes.get_yaxis_transform(), "linewidth": 0.8, "zorder": 0.5}
    axes.hlines(rows, 0, 1, "#eef1f4", **grid_style)
    axes.set_yticks(rows if labels else [], labels)
    axes.set_ylim(len(rows) - 0.5, -0.5)


def plot_subgroup_forest(figure: Figure, performance: PerformanceResult) -> None:
    rows, axes = performance.subgroups, figure.add_subplot(xlabel="AUROC")
    # A long label would leave constrained layout no room for the axes.
    labels = [f"{row.variable:.40}: {row.level:.30}" for row in rows]
    flagged = [index for index, row in enumerate(rows) if row.p < 0.05 and row.gap < 0]
    plot_forest(axes, labels, [row.auroc for row in rows], flagged)
    axes.axvline(performance.auroc.value, **_GUIDE)


def plot_corruption_forest(figure: Figure, rows: Sequence[CorruptionResult]) -> None:
    panels = figure.subplots(1, len(CHANGE_TITLES))
    for axes, (name, title) in zip(panels, CHANGE_TITLES.items(), strict=True):
        changes = [getattr(row, name).scale(100) for row in rows]
        flagged = [index for index, row in enumerate(rows) if name in row.harms]
        plot_forest(
            axes, [f"{row.title:.60}" for row in rows if axes is panels[0]], changes, flagged
        )
        # A minimum range, so that negligible changes are not magnified.
        axes.update_datalim([(-5, 0), (5, 0)])
        axes.autoscale_view(scaley=False)
        axes.axvline(0, **_GUIDE)
        axes.set_xlabel(f"{title}, points")


def plot_absolute_auroc(figure: Figure, dossier: Dossier) -> None:
    """Figure 5 of the LVSD study: electrode placements on the left and noise on the right."""
    assert dossier.robustness is not None and dossier.performance is not None
    groups = {
        "Electrode placement": dossier.robustness.reversals,
        "Noise": dossier.robustness.noise,
    }
    groups = {name: rows for name, rows in groups.items() if rows}
    panels = figure.subplots(1, max(len(groups), 1), sharex=True, squeeze=False)[0]
    for axes, (name, rows) in zip(panels, groups.items(), strict=False):
        flagged = [index for index, row in enumerate(rows) if "auroc_change" in row.harms]
        plot_forest(
            axes, [f"{row.title:.60}" for row in rows], [row.auroc for row in rows], flagged
        )
        for guide in (0.85, 0.9, 0.95):
            axes.axvline(guide, **_GUIDE)
        axes.axvline(dossier.performance.auroc.value, color=_BLUE, linewidth=1)
        axes.set(title=name, xlabel="AUROC")


def plot_output_changes(figure: Figure, rows: Sequence[OutputChange]) -> None:
    titles = {
        "output_change": "Mean change of the output",
        "flipped_fraction": "Share of calls flipped",
        "mae_change": "Change in MAE",
    }
    titles = {k: x for k, x in titles.items() if not np.isnan(getattr(rows[0], k).value)}
    panels = figure.subplots(1, len(titles), squeeze=False)[0]
    for axes, (name, title) in zip(panels, titles.items(), strict=True):
        flagged = [index for index, row in enumerate(rows) if name in row.harms]
        intervals = [getattr(row, name) for row in rows]
        plot_forest(
            axes, [f"{row.title:.60}" for row in rows if axes is panels[0]], intervals, flagged
        )
        axes.axvline(0, **_GUIDE)
        axes.set_xlabel(title)


def plot_label_forest(figure: Figure, rows: Sequence[LabelPerformance]) -> None:
    titles = {"auroc": "AUROC", "sensitivity": "Sensitivity", "ppv": "PPV"}
    panels = figure.subplots(1, len(titles))
    for axes, name in zip(panels, titles, strict=True):
        labels = [f"{row.target:.40}" for row in rows if axes is panels[0]]
        plot_forest(axes, labels, [getattr(x, name) for x in rows], ())
        axes.set_xlabel(titles[name])


def plot_tcav(figure: Figure, transparency: TransparencyResult) -> None:
    blocks = transparency.layer_descriptions
    panels = figure.subplots(1, len(blocks), squeeze=False)[0]
    for axes, (block, layer) in zip(panels, blocks.items(), strict=True):
        rows = [row for row in transparency.tcav if row.block == block]
        labels = [f"{row.concept:.40}" for row in rows if axes is panels[0]]
        plot_forest(axes, labels, [row.score for row in rows], ())
        fills = [{"raises": _ORANGE, "lowers": _BLUE}.get(row.verdict, "white") for row in rows]
        axes.scatter(
            [row.score.value for row in rows], range(len(rows)), 40, fills, edgecolors=_INK
        )
        axes.axvline(0.5, **_GUIDE)
        axes.set(xlim=(-0.05, 1.05), xlabel="TCAV score")
        axes.set_title(f"{block}\n{layer.partition(' (')[0][-30:]}", fontsize="medium")
