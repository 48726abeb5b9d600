"""Matplotlib figures that stand alone: titled, captioned, drawn on a user's axes or saved."""

import io
import textwrap
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from heartglass.errors import HeartglassError
from heartglass.files import write_atomically
from heartglass.reports.reduced_font import use_reduced_font
from heartglass.reports.templating import NOTICE

FIGURES_DIRECTORY = "figures"
_CAPTION_CHARACTERS_PER_INCH, _CAPTION_LINE_INCHES = 17, 0.13
_MIN_WIDTH_INCHES = 4.5
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    # `freeze_layout` falls back to these.
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    # Labels come from the user's columns, so "$" is literal and the viewer supplies the glyphs.
    "text.parse_math": False,
    "svg.fonttype": "none",
    # A fixed salt makes the element IDs reproducible.
    "svg.hashsalt": "heartglass",
    "pdf.fonttype": 42,
    "savefig.dpi": 150,
}
# No dates, so that the files are reproducible.
_METADATA = {
    "svg": {"Creator": "Heartglass", "Date": None},
    "pdf": {"Creator": "Heartglass", "CreationDate": None},
}


class Chart(NamedTuple):
    """`draw(figure, data)` fills a figure of `size` inches."""

    draw: Callable[[Figure, Any], None]
    data: Any
    title: str
    caption: str
    size: tuple[float, float] = (3.2, 2.5)


class _AxesCanvas:
    """The methods of `Figure` that charts use, confined to the grid cell of one `Axes`."""

    def __init__(self, axes: Axes) -> None:
        self.axes = axes

    def add_subplot(self, **properties: Any) -> Axes:
        self.axes.set(**properties)
        return self.axes

    def subplots(
        self,
        rows: int = 1,
        columns: int = 1,
        *,
        squeeze: bool = True,
        sharex: bool = False,
        sharey: bool = False,
        **ratios: Any,
    ) -> Any:
        """The user's axes become the first panel."""
        first, panels = self.axes, np.full((rows, columns), self.axes, object)
        if panels.size > 1:
            if (cell := first.get_subplotspec()) is None:
                raise HeartglassError("this figure has several panels, so ax must be a subplot.")
            grid = cell.subgridspec(rows, columns, **ratios)
            first.set_subplotspec(grid[0])
            shared = {"sharex": first if sharex else None, "sharey": first if sharey else None}
            for index in range(1, panels.size):
                panels.flat[index] = first.figure.add_subplot(grid[index], **shared)
                panels.flat[index].tick_params(labelleft=not (sharey and index % columns))
        return panels.squeeze()[()] if squeeze else panels

    def align_ylabels(self) -> None:
        self.axes.figure.align_ylabels()

    def legend(self, *handles: Any, **_: Any) -> None:
        self.axes.legend(*handles, fontsize="x-small")


def escape_mathtext(text: str) -> str:
    """Escape dollar signs, which Matplotlib would parse as mathtext delimiters."""
    return text.replace("$", r"\$")


def create_figure(
    title: str, width: float, height: float, *, caption: str = "", ax: Axes | None = None
) -> Figure:
    """Return a new figure, or a stand-in that draws into `ax`, with `title` and `caption` set."""
    if ax is not None and not isinstance(ax, Axes):
        raise HeartglassError(f"ax must be one Matplotlib Axes; got {type(ax).__name__}.")
    width = width if ax is None else ax.get_window_extent().width / ax.figure.dpi
    lines = textwrap.wrap(f"{caption} {NOTICE}".strip(), int(width * _CAPTION_CHARACTERS_PER_INCH))
    style: dict[str, Any] = {"fontsize": 7, "color": "#555", "parse_math": False}
    title = textwrap.fill(title, int(10 * width) + 1)
    if ax is not None:
        ax.set_title(title, loc="left", fontsize="medium", parse_math=False, pad=16)
        anchor: Any = (ax.transAxes, ax.xaxis.label)
        ax.annotate("\n".join(lines), (0, 0), (0, -4), anchor, "offset points", va="top", **style)
        return cast("Figure", _AxesCanvas(ax))
    figure = Figure((width, height + 0.6 + _CAPTION_LINE_INCHES * len(lines)), layout="constrained")
    figure.suptitle(title, parse_math=False)
    figure.supxlabel("\n".join(lines), **style)
    return figure


@contextmanager
def apply_chart_style() -> Iterator[None]:
    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def plot_chart(chart: Chart, ax: Axes | None = None) -> Figure:
    width, height = chart.size
    with apply_chart_style():
        size = max(width, _MIN_WIDTH_INCHES), height * max(_MIN_WIDTH_INCHES / width, 1)
        figure = create_figure(chart.title, *size, caption=chart.caption, ax=ax)
        chart.draw(figure, chart.data)
    return figure


def freeze_layout(figure: Figure) -> None:
    """Lay out `figure` once. With a layout engine, each `savefig` would also draw it twice."""
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    figure.set_layout_engine(None)


def save_charts(charts: Mapping[str, Chart], directory: Path) -> None:
    """Write NAME.svg and NAME.pdf into `directory`/figures, and delete earlier runs' charts."""
    root = directory / FIGURES_DIRECTORY
    paths = [path for suffix in _METADATA for path in root.glob(f"*.{suffix}")]
    for path in paths:
        if _is_saved_chart(path):
            path.unlink()
        elif path.stem in charts:
            raise HeartglassError(f"{path}: not an earlier figure. Move it, or choose another -o.")
    for name, chart in charts.items():
        with apply_chart_style():
            figure = plot_chart(chart)
            freeze_layout(figure)
            for suffix, metadata in _METADATA.items():
                buffer = io.BytesIO()
                if suffix == "pdf":
                    use_reduced_font(figure)
                figure.savefig(
                    buffer,
                    format=suffix,
                    metadata=metadata | {"Keywords": _format_chart_keyword(name, suffix)},
                )
                write_atomically(root / f"{name}.{suffix}", buffer.getvalue())


def _format_chart_keyword(name: str, suffix: str) -> Any:
    keyword = f"heartglass-chart:{name};"
    return [keyword] if suffix == "svg" else keyword


def _is_saved_chart(path: Path) -> bool:
    """A chart that the user renamed no longer matches its keyword, and is kept."""
    return _format_chart_keyword(path.stem, "pdf").encode() in path.read_bytes()
