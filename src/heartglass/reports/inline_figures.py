"""Embeds a Matplotlib figure in a page as an SVG data URI."""

import base64
import io
from collections.abc import Callable
from typing import Any

from markupsafe import Markup
from matplotlib.figure import Figure

from heartglass.reports.figures import Chart, apply_chart_style, freeze_layout


def render_data_uri(
    draw: Callable[[Figure, Any], None], result: Any, size: tuple[float, float]
) -> str:
    """Return the figure that `draw` fills as an SVG data URI. `size` is in inches."""
    with apply_chart_style():
        figure, image = Figure(size, layout="constrained"), io.BytesIO()
        draw(figure, result)
        freeze_layout(figure)
        figure.savefig(image, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()


def render_inline_figure(
    draw: Callable[[Figure, Any], None], result: Any, *, height: float, alt: str
) -> Markup:
    return Markup(
        '<div class="scroll"><img alt="{}" style="width:100%;min-width:700px" src="{}"></div>'
    ).format(alt, render_data_uri(draw, result, (11, height)))


def render_chart(chart: Chart) -> Markup:
    """Return a `<figure>` with the chart and its caption."""
    return Markup(
        '<figure class="{}"><img class="plot" alt="{}" src="{}">'
        "<figcaption>{}. {}</figcaption></figure>"
    ).format(
        "scroll" * (chart.size[0] > 5),
        chart.title,
        render_data_uri(chart.draw, chart.data, chart.size),
        chart.title,
        chart.caption,
    )
