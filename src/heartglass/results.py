"""The base class of results: provenance, JSON serialization and rendering."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from heartglass.files import PathLike, write_atomically
from heartglass.version import __version__

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

FORMAT_VERSION = 1
# Metadata of a dataclass field that `to_dict()` omits, such as the signal.
NOT_SERIALIZED = {"not_serialized": True}


@dataclass(frozen=True)
class Provenance:
    """The inputs, settings and version needed to reproduce a result."""

    input_hash: str
    model_hash: str | None = None
    seed: int | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    version: str = __version__


def to_json_data(value: Any) -> Any:
    """Convert to strict JSON data: NaN to None, Series to dict, DataFrame to a list of rows."""
    if is_dataclass(value) and not isinstance(value, type):
        names = (f.name for f in fields(value) if "not_serialized" not in f.metadata)
        return {name: to_json_data(getattr(value, name)) for name in names}
    if isinstance(value, np.ndarray | np.generic):
        return to_json_data(value.tolist())
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if hasattr(value, "columns"):
        has_named_index = any(value.index.names)
        return to_json_data((value.reset_index() if has_named_index else value).to_dict("records"))
    if hasattr(value, "items"):
        return {str(key): to_json_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_data(item) for item in value]
    return value


class Result:
    """Base of the frozen dataclasses that the public functions return."""

    def to_dict(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **to_json_data(self)}

    def to_html(self, path: PathLike | None = None, **options: Any) -> str:
        """Render a self-contained HTML page, and write it to `path` if given."""
        from heartglass.reports.registry import render_page

        html = render_page(self, **options)
        if path is not None:
            write_atomically(path, html)
        return html

    def to_pdf(self, path: PathLike | None = None, **options: Any) -> bytes:
        """Render a PDF, and write it to `path` if given. `page_size` is "A4" or "Letter"."""
        from heartglass.reports.registry import render_pdf

        pdf = render_pdf(self, **options)
        if path is not None:
            write_atomically(path, pdf)
        return pdf

    def plot(self, name: str | None = None, *, ax: Axes | None = None) -> Figure:
        """The result as a Matplotlib figure, drawn into `ax` if given.

        A dossier, a scorecard and a risk study have several figures, which `name` selects from.
        """
        from heartglass.reports.registry import plot_result

        return plot_result(self, name, ax)

    def save_figures(self, directory: PathLike) -> None:
        """Write each named figure into `directory`/figures, as SVG and as PDF."""
        from heartglass.reports.registry import save_figures

        save_figures(self, Path(directory).expanduser())

    def _repr_html_(self) -> str | None:
        from heartglass.reports.registry import render_notebook_frame

        return render_notebook_frame(self)
