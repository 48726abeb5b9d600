"""Pages and figures of frequency-band explanations, for one ECG and for a cohort."""

from typing import TYPE_CHECKING

import numpy as np
from scipy import ndimage

from heartglass.clinical.vocabulary import get_display_name
from heartglass.reports import paper
from heartglass.reports.explanation import CHECK_DESCRIPTIONS, get_attribution_unit
from heartglass.reports.explanation_figures import (
    NEGATIVE_COLOUR,
    POSITIVE_COLOUR,
    build_caption,
    format_title,
    plot_bars,
)
from heartglass.reports.figures import create_figure
from heartglass.reports.inline_figures import render_inline_figure
from heartglass.reports.templating import render_template

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from heartglass.explainers.cohort.band_attribution import BandCohort
    from heartglass.explainers.masking.bands import BandExplanation
    from heartglass.explainers.masking.spectra import Spectrum

_COLOURS = {"all": "black", "with": "#b3261e", "without": "#5a6470"}
_MAX_POINT_COUNT = 500


def _plot_spectra(axes: Axes, spectra: dict[str, Spectrum], edges: np.ndarray) -> None:
    for name, spectrum in spectra.items():
        # Smooth over 0.5 Hz to suppress the harmonics of the heart rate.
        smoothed = ndimage.uniform_filter1d(spectrum.magnitude, 5)
        axes.plot(spectrum.hz, 1000 * smoothed, color=_COLOURS[name], linewidth=1, label=name)
    # Equal-area bands widen with frequency; a square-root axis keeps the narrow ones visible.
    axes.set_xscale("function", functions=(lambda hz: np.sqrt(np.abs(hz)), np.square))
    axes.set_xticks(edges, [f"{edge:g}" for edge in edges])
    axes.grid(axis="x", color="#9aa3ad", linestyle=":")
    axes.set(xlim=(0, edges[-1]), ylim=(0, None), xlabel="Hz", ylabel="Magnitude, µV per √Hz")


def _draw_bands(figure: Figure, result: BandExplanation) -> None:
    left, right = figure.subplots(1, 2, width_ratios=[2, 3])
    plot_bars(
        left, result.values, result.errors, {}, get_attribution_unit(result, result.context.model)
    )
    _plot_spectra(right, {"all": result.spectrum}, result.edges)
    max_magnitude = result.values.abs().max() or 1
    for low, high, value in zip(result.edges, result.edges[1:], result.values, strict=False):
        colour = POSITIVE_COLOUR if value > 0 else NEGATIVE_COLOUR
        right.axvspan(low, high, color=colour, alpha=0.5 * abs(value) / max_magnitude, linewidth=0)


def _draw_cohort_bands(figure: Figure, result: BandCohort) -> None:
    left, right = figure.subplots(1, 2)
    values, rows = result.values, np.arange(result.values.shape[1])
    subsample = slice(None, None, -(-len(values) // _MAX_POINT_COUNT))
    shown, classes = values.to_numpy()[subsample], result.classes[subsample]
    y_positions = rows + np.random.default_rng(0).uniform(-0.3, 0.3, shown.shape)
    for name in np.unique(classes):
        in_class = classes == name
        left.scatter(
            shown[in_class], y_positions[in_class], 7, _COLOURS[name], alpha=0.45, linewidths=0
        )
    quartiles = result.summary[["lower_quartile", "upper_quartile"]].to_numpy().T
    left.hlines(rows, *quartiles, color="black", linewidth=2)
    left.plot(result.summary["median"], rows, "o", color="black", markerfacecolor="white")
    left.axvline(0, color="grey", linewidth=0.8)
    left.set_yticks(rows, list(values.columns))
    left.invert_yaxis()
    left.set_xlabel("logits" if result.model.is_classifier else "the model's own unit")
    _plot_spectra(
        right, {name: result.spectra[name] for name in np.unique(result.classes)}, result.edges
    )
    right.legend()


def plot_bands(result: BandExplanation, ax: Axes | None = None) -> Figure:
    figure = create_figure(
        f"{format_title(result)}, by frequency band", 11, 3, caption=build_caption(result), ax=ax
    )
    _draw_bands(figure, result)
    return figure


def plot_cohort_bands(result: BandCohort, ax: Axes | None = None) -> Figure:
    figure = create_figure(f"{get_display_name(result.target)}, by frequency band", 11, 4, ax=ax)
    _draw_cohort_bands(figure, result)
    return figure


def render_page(result: BandExplanation) -> str:
    model, traces = result.context.model, result.traces.crop(0, paper.SHEET_SECONDS)
    evidence = np.repeat(result.values.to_numpy()[:, None], traces.samples, axis=1)
    sheet = (
        paper.build_strip_sheet(traces, traces.leads, row_mm=15)
        .add_shading(traces, evidence)
        .draw(traces)
    )
    return render_template(
        "bands.html",
        result=result,
        model=model,
        threshold=model.threshold(result.target),
        provenance=result.provenance,
        check_descriptions=CHECK_DESCRIPTIONS,
        chart=render_inline_figure(
            _draw_bands, result, height=3, alt="The value of each band, and the spectrum"
        ),
        sheet=sheet.to_svg(),
    )


def render_cohort_page(result: BandCohort) -> str:
    alt = "The values of each band over the cohort, and the mean spectra"
    return render_template(
        "band_cohort.html",
        result=result,
        provenance=result.provenance,
        check_descriptions=CHECK_DESCRIPTIONS,
        chart=render_inline_figure(_draw_cohort_bands, result, height=4, alt=alt),
    )
