"""Charts for the risk pages: Matplotlib figures, and the geometry of bars inside HTML tables."""

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from markupsafe import Markup
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from heartglass.reports.figures import Chart
from heartglass.reports.inline_figures import render_inline_figure
from heartglass.stats.diagnostic import count_positives_by_threshold

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from heartglass.tabular.data.columns import FeatureColumn
    from heartglass.tabular.explain.cases import CaseExplanation
    from heartglass.tabular.explain.importance import FeatureImportance
    from heartglass.tabular.study import RiskStudy

MAX_FEATURES = 15
_SHAP_CAPTION = (
    "A dot is a patient, coloured from blue (low value) to orange (high), or grey (missing). "
    "An explanation shows what the model does, not what causes disease."
)
_MAX_POINTS, _MAX_CASE_FEATURES, _MAX_DISCRETE_VALUES = 400, 10, 8
_BLUE, _ORANGE, _GREY = "#0072b2", "#e69f00", "#9aa3ad"
# The midpoint is purple, because blue and orange would blend to the grey of a missing value.
_COLORMAP = LinearSegmentedColormap.from_list("rank", [_BLUE, "#aa5096", _ORANGE]).with_extremes(
    bad=_GREY
)


class TableBar(NamedTuple):
    """`left` and `width` are percentages of the table cell's width."""

    label: str
    left: float
    width: float
    value: float
    error: float


def compute_bars(
    values: pd.Series, errors: Any = 0.0, starts: pd.Series | float = 0.0
) -> list[TableBar]:
    ends = np.array([0 * values + starts, values + starts])
    percent = 100 * (ends - ends.min()) / (np.ptp(ends) or 1)
    left, width = percent.min(axis=0).round(1), np.ptp(percent, axis=0).round(1)
    return list(
        map(
            TableBar, values.index, left, width, values, np.zeros(len(values)) + errors, strict=True
        )
    )


def select_top_features(case: CaseExplanation, method: str) -> pd.DataFrame:
    ranked = case.columns.sort_values(method, key=lambda values: -values.abs(), kind="stable")
    return ranked[:_MAX_CASE_FEATURES]


def compute_waterfall(case: CaseExplanation) -> list[TableBar]:
    """Stack the SHAP values, largest first, from the base value to the row's score."""
    top = select_top_features(case, "shap")
    top = top.set_axis([f"{name} = {value}" for name, value in top["value"].items()])
    if rest := len(case.columns) - len(top):
        remainder = case.columns["shap"].sum() - top["shap"].sum()
        top.loc[f"{rest} other column{'s' * (rest > 1)}", ["shap", "shap_error"]] = remainder, 0
    return compute_bars(top["shap"], top["shap_error"], top["shap"].cumsum() - top["shap"])


def _build_performance_chart(study: RiskStudy) -> Chart:
    caption = (
        "On held-out rows. ROC curves: each model in grey, and the picked ones in blue. "
        "Calibration: on the dotted line, a stated risk comes true."
    )
    return Chart(_plot_performance, study, "ROC curves and calibration", caption, (11, 3.3))


def _build_beeswarm_chart(importance: FeatureImportance) -> Chart:
    size = 11, 0.7 + 0.27 * min(len(importance.table), MAX_FEATURES)
    caption = f"In {importance.unit}. {_SHAP_CAPTION}"
    return Chart(_plot_beeswarm, importance, "SHAP values by column", caption, size)


def _build_dependence_chart(
    importance: FeatureImportance, columns: Sequence[FeatureColumn]
) -> Chart:
    draw = partial(_plot_dependence, columns={column.name: column for column in columns})
    size = 11, 2.6 * math.ceil(len(importance.interactions) / 3)
    caption = f"In {importance.unit}. {_SHAP_CAPTION}"
    return Chart(draw, importance, "SHAP value against column value", caption, size)


def _render_image(chart: Chart) -> Markup:
    return render_inline_figure(chart.draw, chart.data, height=chart.size[1], alt=chart.title)


def render_performance(study: RiskStudy) -> Markup:
    return _render_image(_build_performance_chart(study))


def render_beeswarm(importance: FeatureImportance) -> Markup:
    return _render_image(_build_beeswarm_chart(importance))


def render_dependence(importance: FeatureImportance, columns: Sequence[FeatureColumn]) -> Markup:
    return _render_image(_build_dependence_chart(importance, columns))


def list_charts(study: RiskStudy) -> dict[str, Chart]:
    charts = {"performance": _build_performance_chart(study)}
    for name, importance in study.importance.items():
        charts[f"shap-summary-{name}"] = _build_beeswarm_chart(importance)
        charts[f"shap-dependence-{name}"] = _build_dependence_chart(importance, study.model.columns)
        caption = "Each method is on its own scale. The values describe the model, not causes."
        size = 11, 0.7 + 0.27 * min(len(importance.table), MAX_FEATURES)
        chart = Chart(_plot_importance, importance, "Importance by method", caption, size)
        charts[f"importance-{name}"] = chart
    return charts


def _plot_importance(figure: Figure, importance: FeatureImportance) -> None:
    table, methods = importance.table[:MAX_FEATURES][::-1], list(importance.agreement)
    panels = figure.subplots(1, len(methods), sharey=True, squeeze=False)[0]
    for axes, method in zip(panels, methods, strict=True):
        axes.barh(range(len(table)), table[method], xerr=table.get(f"{method}_sd"), color=_BLUE)
        axes.set_yticks(range(len(table)), [_truncate_label(name) for name in table.index])
        axes.set_xlabel(method.replace("_", "-"))


def _plot_performance(figure: Figure, study: RiskStudy) -> None:
    roc, calibration, *age = figure.subplots(1, 2 if study.by_age is None else 3)
    y_true = study.predictions["disease"].to_numpy(bool)
    for name in [*study.models, "risk"]:
        tp, fp, _ = count_positives_by_threshold(y_true, study.predictions[name].to_numpy())
        color, width = (_BLUE, 2) if name == "risk" else (_GREY, 0.6)
        roc.plot(np.r_[0, fp / fp[-1]], np.r_[0, tp / tp[-1]], color=color, linewidth=width)
    roc.set(title="ROC curve", xlabel="False positive rate", ylabel="Recall")
    bins = study.honest.reliability
    calibration.vlines(bins["predicted"], bins["low"], bins["high"], _BLUE)
    calibration.scatter(bins["predicted"], bins["observed"], color=_BLUE)
    calibration.set(title="Calibration", xlabel="Predicted risk", ylabel="Share with disease")
    for axes in (roc, calibration):
        axes.plot([0, 1], [0, 1], ":", color=_GREY)
    if study.by_age is not None:
        _plot_cases_by_age(age[0], study.by_age)


def _plot_cases_by_age(axes: Axes, counts: pd.DataFrame) -> None:
    x = np.arange(len(counts))
    for name, offset, color in (("actual", -0.2, _BLUE), ("predicted", 0.2, _ORANGE)):
        bars = axes.bar(x + offset, counts[name], 0.4, color=color, label=name)
        axes.bar_label(bars, fontsize=7, padding=1, rotation=90 * (counts[name].max() > 999))
    _set_category_ticks(axes, list(counts.index))
    axes.set(title="Predicted against actual, by age", xlabel="Age", ylabel="Cases", ymargin=0.2)
    axes.legend(frameon=False, fontsize=8)


def _set_category_ticks(axes: Axes, labels: list[str]) -> None:
    labels = list(map(_truncate_label, labels))
    is_crowded = len(labels) * max(map(len, labels), default=0) > 36
    style: Any = {"rotation": 45, "ha": "right"} if is_crowded else {}
    axes.set_xticks(range(len(labels)), labels, **style)


def _truncate_label(text: str, max_length: int = 24) -> str:
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def _sample_points(importance: FeatureImportance) -> tuple[pd.DataFrame, pd.DataFrame]:
    step = -(-len(importance.values) // _MAX_POINTS)
    return importance.values[::step], importance.shap_values[::step]


def _plot_points(axes: Axes, x: Any, y: Any, color_by: pd.Series | None) -> None:
    colors: Any = _BLUE
    if color_by is not None:
        ranks = color_by.rank(method="dense") - 1
        colors = _COLORMAP((ranks / max(ranks.max(), 1)).to_numpy())
    # As vector markers, the points would add about 2 MB to the page.
    axes.scatter(x, y, s=12, c=colors, alpha=0.7, linewidths=0, rasterized=True)


def _plot_beeswarm(figure: Figure, importance: FeatureImportance) -> None:
    values, shap = _sample_points(importance)
    names, axes = importance.table.index[:MAX_FEATURES], figure.subplots()
    bin_width = np.ptp(shap[names].to_numpy()) / 150 or 1
    for row, name in enumerate(names):
        # Points in the same bin are offset alternately above and below the row.
        rank = shap[name].groupby(shap[name] // bin_width).cumcount().to_numpy()
        offsets = (rank + 1) // 2 * (-1) ** rank * min(0.08, 0.8 / (rank.max() + 1))
        _plot_points(axes, shap[name], row + offsets, values[name])
    axes.axvline(0, color=_GREY, linewidth=0.8, zorder=0)
    axes.set_yticks(range(len(names)), [_truncate_label(name, 40) for name in names])
    axes.set(xlabel="SHAP value", ylim=(len(names) - 0.5, -0.5))


def _plot_dependence(
    figure: Figure, importance: FeatureImportance, columns: dict[str, FeatureColumn]
) -> None:
    """Colour each feature's points by the feature that it interacts with most."""
    values, shap = _sample_points(importance)
    panels = figure.subplots(math.ceil(len(importance.interactions) / 3), 3).ravel()
    for axes in panels[len(importance.interactions) :]:
        axes.set_visible(False)
    for index, name in enumerate(importance.interactions.index):
        axes, column = panels[index], columns[name]
        rows, strengths = values.dropna(subset=[name]), importance.interactions[name]
        partner = strengths.idxmax() if strengths.max() > 0 else None
        x, distinct = rows[name].to_numpy(), np.unique(importance.values[name].dropna())
        if column.levels or len(distinct) <= _MAX_DISCRETE_VALUES:
            x = np.searchsorted(distinct, x) + np.random.default_rng(0).uniform(-0.2, 0.2, len(x))
            _set_category_ticks(axes, [column.format_value(value) for value in distinct])
        _plot_points(axes, x, shap.loc[rows.index, name], rows[partner] if partner else None)
        axes.axhline(0, color=_GREY, linewidth=0.8, zorder=0)
        suffix = f", coloured by {_truncate_label(str(partner))}" if partner else ""
        axes.set(xlabel=_truncate_label(name) + suffix, ylabel="SHAP value")
