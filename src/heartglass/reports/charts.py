"""Inline SVG charts that do not import Matplotlib: bar, dose-response and scatter."""

from collections.abc import Mapping, Sequence

import numpy as np
from markupsafe import Markup, escape

_WIDTH = 320


def _render_svg(height: float, label: str, parts: list[str]) -> Markup:
    return Markup(
        f'<svg class="chart" viewBox="0 0 {_WIDTH} {height:g}" role="img" '
        f'aria-label="{escape(label)}">{"".join(parts)}</svg>'
    )


def _render_text(x: float, y: float, text: str, anchor: str = "start", css: str = "") -> str:
    return (
        f'<text class="{css}" x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'
    )


def render_bar_chart(
    values: Mapping[str, float],
    errors: Mapping[str, float] | None = None,
    *,
    label: str,
    line: float | None = None,
    highlighted: Sequence[str] | None = None,
) -> Markup:
    """Render one bar per value, with error bars and a dotted `line`.

    If `highlighted` is given, the bars that it does not name are grey.
    """
    bar_values = np.nan_to_num([*values.values()])
    bar_errors = np.nan_to_num([(errors or {}).get(name, 0.0) for name in values])
    low = min((bar_values - (bar_errors if line is None else 0)).min(initial=0), 0)
    high = max((bar_values + bar_errors).max(initial=0), line or 0, low + 1e-9)
    left, right, row_height = 92, _WIDTH - 42, 16

    def to_x(value: float) -> float:
        return left + (max(value, low) - low) / (high - low) * (right - left)

    height = row_height * len(values)
    parts = [f'<path class="axis" d="M{to_x(0):.1f} 0v{height}"/>']
    for index, (name, value) in enumerate(values.items()):
        y = index * row_height + row_height / 2
        parts.append(_render_text(left - 6, y + 4, name, "end"))
        if np.isnan(value):
            parts.append(_render_text(to_x(0) + 4, y + 4, "not testable", css="muted"))
            continue
        css = (
            "faint"
            if highlighted is not None and name not in highlighted
            else "for"
            if value >= 0
            else "against"
        )
        parts.append(
            f'<path class="{css}" d="M{to_x(0):.1f} {y - 5}H{to_x(value):.1f}v10H{to_x(0):.1f}z"/>'
        )
        if error := bar_errors[index]:
            start, stop = to_x(value - error), to_x(value + error)
            parts.append(f'<path class="error" d="M{start:.1f} {y - 3}v6m0-3H{stop:.1f}m0-3v6"/>')
        parts.append(_render_text(_WIDTH - 2, y + 4, f"{value:z.2f}", "end", "muted"))
    if line is not None:
        parts.append(f'<path class="limit" d="M{to_x(line):.1f} 0v{height}"/>')
    return _render_svg(height, label, parts)


def render_dose_response_chart(
    doses: Sequence[float],
    outputs: Sequence[float],
    *,
    label: str,
    recorded_point: tuple[float, float],
    threshold: float | None,
    crossing: float | None,
    is_probability: bool = True,
) -> Markup:
    """Render model output against a clinical quantity. `recorded_point` is the unedited ECG."""
    left, right, top, bottom = 32, _WIDTH - 16, 14, 112
    first, last = min(*doses, recorded_point[0]), max(*doses, recorded_point[0])
    low, high = (0.0, 1.0) if is_probability else (min(outputs), max(outputs))
    digits = 0 if last - first > 8 else 2

    def to_pixels(dose: float, output: float) -> tuple[float, float]:
        return (
            left + (dose - first) / (last - first or 1) * (right - left),
            bottom - (output - low) / (high - low or 1) * (bottom - top),
        )

    points = " ".join(
        "{:.1f},{:.1f}".format(*to_pixels(*pair)) for pair in zip(doses, outputs, strict=True)
    )
    parts = [
        f'<path class="axis" d="M{left} {top}V{bottom}H{right}"/>',
        f'<polyline class="response" points="{points}"/>',
        _render_text(left - 4, bottom + 3, f"{low:.3g}", "end", "muted"),
        _render_text(left - 4, top + 4, f"{high:.3g}", "end", "muted"),
        _render_text((left + right) / 2, bottom + 28, label, "middle"),
    ]
    parts += [
        _render_text(to_pixels(dose, 0)[0], bottom + 13, f"{dose:z.{digits}f}", "middle", "muted")
        for dose in np.linspace(first, last, 5)
    ]
    if threshold is not None and low <= threshold <= high:
        y = to_pixels(first, threshold)[1]
        parts.append(f'<path class="limit" d="M{left} {y:.1f}H{right}"/>')
        if crossing is not None:
            x = to_pixels(crossing, 0)[0]
            parts.append(f'<path class="limit" d="M{x:.1f} {top}V{bottom}"/>')
            parts.append(_render_text(x, top - 4, f"{crossing:z.{digits}f}", "middle"))
    parts.append(
        '<circle class="for" r="4" cx="{:.1f}" cy="{:.1f}"/>'.format(*to_pixels(*recorded_point))
    )
    return _render_svg(bottom + 32, label, parts)


def render_scatter_chart(
    xs: np.ndarray,
    ys: np.ndarray,
    *,
    label: str,
    x_range: tuple[float, float],
    y_range: tuple[float, float],
) -> Markup:
    """Render a scatter chart, omitting pairs that contain NaN."""
    left, right, top, bottom = 36, _WIDTH - 16, 8, 132
    is_valid = ~np.isnan(xs + ys)
    x_pixels = np.interp(xs[is_valid], x_range, (left, right))
    y_pixels = np.interp(ys[is_valid], y_range, (bottom, top))
    path = "".join(f"M{x:.1f} {y:.1f}h0" for x, y in zip(x_pixels, y_pixels, strict=True))
    parts = [
        f'<path class="axis" d="M{left} {top}V{bottom}H{right}"/>',
        f'<path class="dots" d="{path}"/>',
        _render_text((left + right) / 2, bottom + 28, label, "middle"),
    ]
    for fraction in (0, 0.5, 1):
        x, y = (np.interp(fraction, (0, 1), limits) for limits in (x_range, y_range))
        parts += [
            _render_text(
                left + fraction * (right - left), bottom + 13, f"{x:.0f}", "middle", "muted"
            ),
            _render_text(
                left - 4, bottom + 3 + fraction * (top - bottom), f"{y:.0f}", "end", "muted"
            ),
        ]
    return _render_svg(bottom + 32, label, parts)
