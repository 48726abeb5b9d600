"""The page of a training run, and its summary for the terminal."""

from typing import TYPE_CHECKING

from heartglass.reports.dossier_charts import (
    AGREEMENT_TITLES,
    METRIC_TITLES,
    plot_calibration,
    plot_learning_curve,
)
from heartglass.reports.figures import Chart
from heartglass.reports.inline_figures import render_chart
from heartglass.reports.templating import render_template

if TYPE_CHECKING:
    from heartglass.training.train import Training


def list_charts(result: Training) -> dict[str, Chart]:
    caption = "The dot marks the epoch that was kept."
    charts = {"learning-curve": Chart(plot_learning_curve, result, "Learning curve", caption)}
    if result.calibration:
        chart = Chart(plot_calibration, result.calibration, "Calibration", "On the test set.")
        charts["calibration"] = chart
    return charts


def _get_metric_titles(result: Training) -> dict[str, str]:
    return METRIC_TITLES if result.model.is_classifier else AGREEMENT_TITLES


def render_page(result: Training) -> str:
    return render_template(
        "dossier_training.html",
        result=result,
        provenance=result.provenance,
        metric_titles=_get_metric_titles(result),
        figures=[render_chart(chart) for chart in list_charts(result).values()],
    )


def format_summary(result: Training) -> str:
    lines = [f"{result.target}: kept epoch {result.best_epoch} of {len(result.history) - 1}"]
    for name, part in result.parts.items():
        cases = "" if part.cases is None else f", {part.cases} with the target"
        lines.append(f"  {name:<12} {part.ecgs} ECGs of {part.patients} patients{cases}")
    lines += [f"  {'excluded':<12} {count}: {reason}" for reason, count in result.excluded.items()]
    for label, target in result.targets.items():
        if target.threshold is not None:
            score = f"a score of {100 * target.threshold:.3g} out of 100"
            lines.append(f"Threshold: {score}, by {result.threshold_rule}")
        lines.append(f"On the test set, for {label}, with 95% intervals:")
        titles = _get_metric_titles(result)
        lines += [f"  {titles[name]:<25} {getattr(target.test, name)}" for name in titles]
    return "\n".join([*lines, *result.notes])
