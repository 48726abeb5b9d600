"""The figure and the page of a network's learned filters."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

from heartglass.reports.figures import Chart
from heartglass.reports.inline_figures import render_chart
from heartglass.reports.templating import render_template

if TYPE_CHECKING:
    from heartglass.explainers.gradient.learned_filters import LearnedFilters

_MAX_FILTERS = 24


def list_charts(result: LearnedFilters) -> dict[str, Chart]:
    count = min(len(result.table), _MAX_FILTERS)
    caption = (
        f"The {count} largest of {len(result.table)} filters, by peak frequency, each on its own "
        "scale. Black is the kernel of its main input, and grey the others. A filter shows what "
        "the network can extract, not whether a score depends on it."
    )
    title = f"First-layer filters of {result.model}"
    return {"filters": Chart(_draw_filters, result, title, caption, (8, 0.35 * count + 0.8))}


def render_page(result: LearnedFilters) -> str:
    chart = render_chart(list_charts(result)["filters"])
    return render_template("filters.html", result=result, chart=chart, provenance=result.provenance)


def _draw_filters(figure: Figure, result: LearnedFilters) -> None:
    table = result.table.nlargest(_MAX_FILTERS, "norm").sort_values("peak_hz", ascending=False)
    kernel_axes, response_axes = figure.subplots(1, 2, sharey=True)
    times_ms = 1000 * np.arange(result.kernels.shape[2]) / result.fs
    for row, (index, main_input) in enumerate(table["main_input"].items()):
        kernels, response = result.kernels[index], result.responses[index]
        traces = row + 0.45 * kernels / (np.abs(kernels).max() or 1)
        kernel_axes.plot(times_ms, traces.T, color="#c3cad2", linewidth=0.5)
        kernel_axes.plot(times_ms, traces[result.inputs.index(main_input)], "k", linewidth=1)
        curve = row - 0.4 + 0.8 * response / (response.max() or 1)
        response_axes.fill_between(result.frequencies, row - 0.4, curve, color="#0072b2")
    labels = [f"{index}: {name}" for index, name in table["main_input"].items()]
    kernel_axes.set_yticks(range(len(table)), labels)
    kernel_axes.set(xlabel="Kernel, ms", ylabel="Filter and its main input")
    response_axes.set_xlabel("Frequency response, Hz")
