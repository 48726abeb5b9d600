"""Vector drawings in millimetres, with y pointing down, which render to both SVG and PDF."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from markupsafe import Markup, escape

INK, MUTED, RULE = "#1b1f24", "#5a6470", "#d9dee4"
ORANGE, BLUE, ALARM = "#e69f00", "#0072b2", "#b3261e"
# SVG paths have integer coordinates in this unit, which halves the size of a page.
_SVG_UNIT_MM = 0.02
_FULL_WIDTH_MM = 250


class Style(NamedTuple):
    """`line_mm` applies to `Polylines` and `font_mm` to `Label`."""

    colour: str
    line_mm: float = 0.2
    font_mm: float = 2.6
    bold: bool = False


# The names are also the CSS classes in SVG.
STYLES = {
    "fine": Style("#f6dcdc", 0.08),
    "bold": Style("#e9b4b4", 0.14),
    "trace": Style("#111111", 0.26),
    "edited": Style(BLUE, 0.32),
    "ghost": Style("#9aa3ad", 0.14),
    "disclosure": Style("#111111", 0.1),
    "pulse": Style("#111111"),
    "name": Style("#111111", font_mm=3, bold=True),
    "caliper": Style(BLUE, 0.12, 2, bold=True),
    "plain": Style(INK),
    "note": Style(MUTED),
    "accent": Style(BLUE, 0.3, bold=True),
    "flag": Style(ALARM, 0.4, bold=True),
    "for": Style(ORANGE),
    "against": Style(BLUE),
}


class Polylines(NamedTuple):
    """Each of `lines` is an array (points, 2) of x and y."""

    style: str
    lines: Sequence[np.ndarray]


class Rectangles(NamedTuple):
    """Filled (x, y, width, height) boxes. `layer` has the CSS classes of the enclosing group."""

    style: str
    boxes: Sequence[tuple[float, float, float, float]]
    opacity: float = 1.0
    layer: str = ""


class Label(NamedTuple):
    """One line of text. `y` is its baseline."""

    style: str
    x: float
    y: float
    text: str
    anchor: Literal["start", "middle", "end"] = "start"


Shape = Polylines | Rectangles | Label


@dataclass(frozen=True)
class Drawing:
    """`shapes` are painted in order. `description` is the text alternative."""

    width: float
    height: float
    description: str
    shapes: Sequence[Shape]

    def to_svg(self, css: str = "") -> Markup:
        """Render without style attributes, which a Content Security Policy may block."""
        css += " full" if self.width >= _FULL_WIDTH_MM else ""
        return Markup(
            f'<svg class="paper {css.strip()}" viewBox="0 0 {self.width:g} {self.height:g}" '
            f'width="{self.width:g}mm" height="{self.height:g}mm" role="img" '
            f'aria-label="{escape(self.description)}">'
            f"{''.join(map(_render_svg_shape, self.shapes))}</svg>"
        )


def make_polylines(style: str, *lines: Sequence[tuple[float, float]]) -> Polylines:
    return Polylines(style, [np.array(line, float) for line in lines])


def _render_svg_shape(shape: Shape) -> str:
    match shape:
        case Polylines(style, lines):
            grid_lines = (np.round(line / _SVG_UNIT_MM).astype(int) for line in lines)
            path = "".join(
                f"M{line[0, 0]} {line[0, 1]}l"
                + " ".join(map(str, (line[1:] - line[:-1]).ravel().tolist()))
                for line in grid_lines
            )
            return f'<path class="{style}" transform="scale({_SVG_UNIT_MM})" d="{path}"/>'
        case Rectangles(style, boxes, opacity, layer):
            path = "".join(f"M{x:.2f} {y:.2f}h{w:.2f}v{h:.2f}h{-w:.2f}z" for x, y, w, h in boxes)
            return (
                f'<g class="{layer}"><path class="{style}" opacity="{opacity:.2f}" d="{path}"/></g>'
            )
        case Label(style, x, y, text, anchor):
            return (
                f'<text class="{style}" x="{x:.2f}" y="{y:.2f}" text-anchor="{anchor}">'
                f"{escape(text)}</text>"
            )


def format_drawing_css() -> Markup:
    """Return the CSS rules of `STYLES`. Polylines are the paths that have a transform."""
    return Markup(
        "\n".join(
            f".paper .{name} {{ fill: {style.colour}; font-size: {style.font_mm}px; "
            f"font-weight: {600 if style.bold else 400}; }} .paper .{name}[transform] "
            f"{{ fill: none; stroke: {style.colour}; "
            f"stroke-width: {style.line_mm / _SVG_UNIT_MM:g}; }}"
            for name, style in STYLES.items()
        )
    )
