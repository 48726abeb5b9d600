"""The scorecard of explanation methods, as a page, a section of another page, or a figure."""

from typing import TYPE_CHECKING

from markupsafe import Markup
from matplotlib.figure import Figure

from heartglass.grading import stability
from heartglass.grading.candidates import CONTROLS
from heartglass.grading.faithfulness import REPLACEMENTS
from heartglass.grading.scorecard import ALPHA, MAX_RANDOMISED_CORRELATION
from heartglass.reports.dossier_charts import plot_forest
from heartglass.reports.figures import Chart
from heartglass.reports.inline_figures import render_inline_figure
from heartglass.reports.templating import render_template

if TYPE_CHECKING:
    from heartglass.grading.scorecard import Scorecard

_COLOURS = ("#e69f00", "#0072b2", "#009e73", "#cc79a7")
_CONTROL_LINE_STYLES = {"random": ":", "amplitude": "--"}


def render_section(result: Scorecard) -> Markup:
    """Render the recommendation and the main table, without a heading."""
    limits = {"alpha": ALPHA, "max_correlation": MAX_RANDOMISED_CORRELATION}
    sizes = {"noise_uv": 1000 * stability.NOISE_MV, "shift_ms": stability.SHIFT_MS}
    return Markup(
        render_template(
            "scorecard_section.html", result=result, controls=CONTROLS, **limits, **sizes
        )
    )


def render_page(result: Scorecard) -> str:
    return render_template(
        "scorecard.html",
        result=result,
        section=render_section(result),
        curves=render_inline_figure(
            _draw_curves, result, height=5.5, alt="Deletion and insertion curves"
        ),
        replacements=list(REPLACEMENTS),
        provenance=result.provenance,
    )


def list_charts(result: Scorecard) -> dict[str, Chart]:
    count = f"on {len(result.records)} ECGs, in {result.unit}"
    curves = f"The mean score {count}. Grey lines are the other methods. {' '.join(result.notes)}"
    faithfulness = f"With 95% intervals, {count}. Red methods failed. {result.recommendation}"
    size = 7, 0.8 + 0.2 * len(result.methods)
    return {
        "deletion-insertion": Chart(
            _draw_curves, result, "Deletion and insertion", curves, (11, 5.5)
        ),
        "faithfulness": Chart(_draw_faithfulness, result, "Faithfulness", faithfulness, size),
    }


def _draw_faithfulness(figure: Figure, result: Scorecard) -> None:
    axes, grades = figure.add_subplot(xlabel="Insertion minus deletion area"), result.methods
    failed = [n for n, name in enumerate(grades) if not (grades[name].passed or name in CONTROLS)]
    plot_forest(axes, list(grades), [grade.faithfulness for grade in grades.values()], failed)


def _draw_curves(figure: Figure, result: Scorecard) -> None:
    """Plot the top methods in colour, the others in grey and the controls in black."""
    grid = figure.subplots(2, len(REPLACEMENTS), sharex=True, sharey=True)
    methods = [name for name in result.methods if name not in CONTROLS]
    styles = {name: {"color": "#c3cad2", "linewidth": 0.8} for name in methods[len(_COLOURS) :]}
    for name, colour in zip(methods, _COLOURS, strict=False):
        styles[name] = {"color": colour, "label": name}
    for name, line_style in _CONTROL_LINE_STYLES.items():
        styles[name] = {"color": "black", "linestyle": line_style, "label": name}
    for row, kind, better in zip(grid, ("deletion", "insertion"), ("lower", "higher"), strict=True):
        row[0].set_ylabel(f"{kind} ({better} is better)")
        for axes, replacement in zip(row, REPLACEMENTS, strict=True):
            for name, style in styles.items():
                axes.plot(result.fractions, result.methods[name].curves[replacement][kind], **style)
    for top, bottom, replacement in zip(*grid, REPLACEMENTS, strict=True):
        top.set_title(f"{replacement} replacement")
        bottom.set_xlabel("share of the ECG, by rank")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside right center")
