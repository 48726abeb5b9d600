"""Matplotlib figures of explanations. They avoid pyplot, so they create no global state."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure

from heartglass.clinical.vocabulary import get_display_name
from heartglass.ecg import Ecg
from heartglass.reports.explanation import get_attribution_unit, select_largest_parts
from heartglass.reports.figures import create_figure, escape_mathtext
from heartglass.reports.paper import choose_rhythm_lead, compute_colour_limit

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from heartglass.explainers.aggregation import FoldedMap
    from heartglass.explainers.cohort.mean_attribution import CohortExplanation
    from heartglass.explainers.cohort.neighbours import NeighboursExplanation
    from heartglass.explainers.cohort.permutation import PartImportance
    from heartglass.explainers.cohort.tree import MeasurementTree
    from heartglass.explainers.comparison import MethodComparison
    from heartglass.explainers.result import Explanation

POSITIVE_COLOUR, NEGATIVE_COLOUR, _GRID_COLOUR = "#e69f00", "#0072b2", "#e9b4b4"
_COLOURMAP = LinearSegmentedColormap.from_list(
    "evidence", [NEGATIVE_COLOUR, "white", POSITIVE_COLOUR]
)
_ROW_MV, _ROW_INCHES = 2.0, 0.55
_MAX_GRID_SECONDS = 30
_SHADING_OPACITY, _IMAGE_ROWS_PER_LEAD = 0.75, 8
GRID_CAPTION = "Traces are 2 mV apart; a grid cell is 0.2 s by 0.5 mV."


def _add_colour_bar(axes: Axes, limit: float, label: str) -> None:
    scale = ScalarMappable(Normalize(-limit, limit), _COLOURMAP)
    bar = axes.inset_axes((1.01, 0.2, 0.15 * axes.figure.dpi / axes.bbox.width, 0.6))
    axes.figure.colorbar(scale, cax=bar, label=label, alpha=_SHADING_OPACITY)


def _plot_traces(
    axes: Axes, ecgs: Sequence[Ecg], names: Sequence[str], heatmap: np.ndarray | None = None
) -> None:
    """Plot single-lead ECGs in rows, on a grid of 0.2 s and 0.5 mV."""
    seconds, offsets = max(ecg.seconds for ecg in ecgs), -_ROW_MV * np.arange(len(ecgs))
    extent = (0, seconds, offsets[-1] - _ROW_MV / 2, _ROW_MV / 2)
    if heatmap is not None:
        options: Any = {"aspect": "auto", "interpolation": "none", "alpha": _SHADING_OPACITY}
        # SVG and PDF embed the array without resampling. Repeated rows keep a viewer that
        # interpolates from blending adjacent leads.
        image = np.repeat(heatmap, _IMAGE_ROWS_PER_LEAD, axis=0)
        axes.imshow(image, _COLOURMAP, vmin=-1, vmax=1, extent=extent, **options)
    for ecg, offset in zip(ecgs, offsets, strict=True):
        (trace,) = ecg.signal
        level = np.median(trace[~np.isnan(trace)]) if not np.isnan(trace).all() else 0
        axes.plot(np.arange(ecg.samples) / ecg.fs, trace - level + offset, "k", linewidth=0.7)
    axes.set_yticks(offsets, [escape_mathtext(name) for name in names])
    axes.set(xlim=extent[:2], ylim=extent[2:], xlabel="seconds")
    if seconds <= _MAX_GRID_SECONDS:
        # Two line collections draw ten times faster than a minor tick per line.
        style: Any = {"colors": _GRID_COLOUR, "linewidth": 0.3, "zorder": 1.5}
        axes.vlines(np.arange(0, seconds + 1e-6, 0.2), *extent[2:], **style)
        axes.hlines(np.arange(extent[2], extent[3] + 1e-6, 0.5), *extent[:2], **style)


def _plot_all_leads(
    axes: Axes, ecg: Ecg, evidence: np.ndarray | None, share: float = 1, unit: str = "relative"
) -> None:
    """`share` is the fraction of the score that `evidence` explains. It widens the scale."""
    heatmap = None
    if evidence is not None:
        limit = compute_colour_limit(evidence) / max(share, 1e-6)
        heatmap = evidence / limit
        _add_colour_bar(axes, limit, f"Attribution ({unit})")
    _plot_traces(axes, [ecg.select([lead]) for lead in ecg.leads], ecg.leads, heatmap)


def draw_ecg(
    figure: Figure, ecg: Ecg, evidence: np.ndarray | None = None, share: float = 1
) -> None:
    _plot_all_leads(figure.subplots(), ecg, evidence, share, "per sample")


def plot_bars(
    axes: Axes, values: pd.Series, errors: pd.Series, limb_names: Mapping[str, str], label: str
) -> None:
    values, errors = select_largest_parts(values, errors, limb_names)
    names = [escape_mathtext(name) for name in values.index]
    colours = np.where(values >= 0, POSITIVE_COLOUR, NEGATIVE_COLOUR)
    error_bars = errors.fillna(0) if errors.any() else None
    axes.barh(names, values.fillna(0), xerr=error_bars, color=colours)
    axes.axvline(0, color="grey", linewidth=0.8)
    axes.invert_yaxis()
    axes.set_xlabel(label)


def format_title(result: Explanation) -> str:
    return f"{get_display_name(result.target)}: {result.output:.3g}"


def build_caption(result: Explanation) -> str:
    """The caveats that the result's page shows."""
    sentences = [
        *result.notes,
        "An explanation shows what the model does, not whether it is right.",
    ]
    if result.removal:
        sentences.append(f"Removal rule: {result.removal}; another rule can give another answer.")
    if result.map is not None and not result.by_lead:
        sentences.append("This method cannot tell the leads apart.")
    return " ".join(sentences)


def plot_explanation(result: Explanation, ax: Axes | None = None) -> Figure:
    ecg, title = result.context.ecg, f"{format_title(result)}, by {result.method}"
    unit, caption = get_attribution_unit(result, result.context.model), build_caption(result)
    if result.map is None:
        figure = create_figure(title, 6, 3.5, caption=caption, ax=ax)
        bar_axes = figure.subplots()
    else:
        height = max(2.5, _ROW_INCHES * len(ecg.leads))
        figure = create_figure(title, 12, height, caption=f"{GRID_CAPTION} {caption}", ax=ax)
        trace_axes, bar_axes = figure.subplots(1, 2, width_ratios=[5, 1])
        extent = "part" if result.is_piecewise_constant else "sample"
        _plot_all_leads(trace_axes, ecg, result.map, result.signal_share, f"{unit}, per {extent}")
    plot_bars(bar_axes, result.values, result.errors, result.limb_names, unit)
    return figure


def _select_rhythm_lead(ecg: Ecg) -> Ecg:
    return ecg.select([choose_rhythm_lead(ecg)])


def plot_neighbours(result: NeighboursExplanation, ax: Axes | None = None) -> Figure:
    ecgs = [_select_rhythm_lead(ecg) for ecg in (result.context.ecg, *result.ecgs)]
    title, caption = f"{format_title(result)}, and its neighbours", build_caption(result)
    height = _ROW_INCHES * len(ecgs) + 1
    figure = create_figure(title, 12, height, caption=f"{GRID_CAPTION} {caption}", ax=ax)
    _plot_traces(figure.subplots(), ecgs, ["this ECG", *result.values.index])
    return figure


def plot_comparison(result: MethodComparison, ax: Axes | None = None) -> Figure:
    first = next(iter(result.explanations.values()))
    profiles = {
        name: x.signal_share * (profile := x.map.sum(axis=0)) / compute_colour_limit(profile)
        for name, x in result.explanations.items()
        if x.map is not None
    }
    if not profiles:
        return plot_explanation(first, ax)
    notes = dict.fromkeys(note for x in result.explanations.values() for note in x.notes)
    caption = " ".join(
        [GRID_CAPTION, "Each map is summed over leads and has its own scale.", *notes]
    )
    height = _ROW_INCHES * len(profiles) + 1
    figure = create_figure(format_title(first), 12, height, caption=caption, ax=ax)
    axes, strips = figure.subplots(), [_select_rhythm_lead(first.context.ecg)] * len(profiles)
    _plot_traces(axes, strips, list(profiles), np.array([*profiles.values()]))
    _add_colour_bar(axes, 1, "Attribution (relative)")
    return figure


def plot_folded(result: FoldedMap, ax: Axes | None = None) -> Figure:
    beat = result.median.ecg
    title = f"{get_display_name(result.target)}: {result.method}, on the median beat"
    caption = f"{GRID_CAPTION} These {result.beats} beats hold {result.coverage:.0%} of the map."
    height = max(2.5, _ROW_INCHES * len(beat.leads))
    figure = create_figure(title, 5, height, caption=caption, ax=ax)
    _plot_all_leads(figure.subplots(), beat, result.map, result.signal_share, "per sample")
    return figure


def plot_cohort(result: CohortExplanation, ax: Axes | None = None) -> Figure:
    height = max(2.5, _ROW_INCHES * len(result.model.card.leads))
    title = f"{get_display_name(result.target)}, by {result.method}"
    figure = create_figure(
        title, 1.5 + 4 * len(result.classes), height, caption=GRID_CAPTION, ax=ax
    )
    columns = figure.subplots(1, len(result.classes), squeeze=False)[0]
    for axes, (name, class_mean) in zip(columns, result.classes.items(), strict=True):
        _plot_all_leads(axes, class_mean.beat, class_mean.map, unit="per sample")
        axes.set_title(f"{name} ({class_mean.count} ECGs)")
    return figure


def plot_importance(result: PartImportance, ax: Axes | None = None) -> Figure:
    title = f"{get_display_name(result.target)}: permutation importance"
    figure = create_figure(title, 6, 3.5, caption="With standard errors over permutations.", ax=ax)
    plot_bars(figure.subplots(), result.values, result.errors, result.limb_names, result.metric)
    return figure


def plot_tree(result: MeasurementTree, ax: Axes | None = None) -> Figure:
    rules = result.rules
    lines = sum(len(rule.conditions) + 1 for rule in rules)
    title = f"{get_display_name(result.target)}: rules for {result.imitates}"
    figure = create_figure(title, 8, 0.2 * lines + 1, ax=ax)
    axes = figure.subplots()
    names = [escape_mathtext("\n".join(rule.conditions) or "any ECG") for rule in rules]
    bars = axes.barh(names, [rule.value for rule in rules], color=POSITIVE_COLOUR)
    axes.bar_label(bars, [f" {rule.count} ECGs" for rule in rules], fontsize="small")
    axes.margins(x=0.2)
    axes.invert_yaxis()
    axes.set_xlabel("share of cases" if result.is_classifier else "mean value")
    return figure
