"""The charts of contextual features and dose-response curves, and their page."""

import numpy as np
from markupsafe import Markup

from heartglass.explainers.editing.contextual import ContextualExplanation
from heartglass.explainers.editing.dose_response import DoseResponse
from heartglass.explainers.editing.features import FEATURES
from heartglass.explainers.result import Explanation
from heartglass.reports import charts
from heartglass.reports.templating import render_template


def render_feature_chart(result: ContextualExplanation) -> Markup:
    """Render each feature's mean impact and SD, with the significance line from sham edits."""
    table = result.table
    titles = {name: feature.title for name, feature in FEATURES.items()}
    values = result.values.clip(lower=0).where(table["draws"] > 0)
    return charts.render_bar_chart(
        values.rename(titles).to_dict(),
        table["sd"].rename(titles).to_dict(),
        label="The impact of each clinical feature",
        line=result.line,
        highlighted=[titles[name] for name in result.significant],
    )


def render_response_chart(curve: DoseResponse, result: Explanation) -> Markup:
    model = result.context.model
    return charts.render_dose_response_chart(
        curve.doses,
        curve.outputs,
        label=f"{curve.name} ({curve.unit})" if curve.unit else curve.name,
        recorded_point=(
            curve.recorded,
            float(np.interp(curve.recorded, curve.doses, curve.outputs)),
        ),
        threshold=model.threshold(result.target),
        crossing=curve.crossing,
        is_probability=model.is_classifier,
    )


def render_page(result: ContextualExplanation) -> str:
    model = result.context.model
    return render_template(
        "contextual.html",
        result=result,
        model=model,
        features=FEATURES,
        bars=render_feature_chart(result),
        curves=[render_response_chart(curve, result) for curve in result.curves],
        provenance=result.provenance,
    )
