"""Pages of one ECG's explanation: single method, comparison, folded map and neighbours."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from markupsafe import Markup

from heartglass.ecg import Ecg
from heartglass.ecg.filters import compute_moving_average
from heartglass.explainers.aggregation import get_map_resolution, sum_by_lead_and_wave
from heartglass.reports import charts, paper
from heartglass.reports.templating import render_template

if TYPE_CHECKING:
    import pandas as pd

    from heartglass.explainers.aggregation import FoldedMap
    from heartglass.explainers.cohort.neighbours import NeighboursExplanation
    from heartglass.explainers.comparison import MethodComparison
    from heartglass.explainers.result import Explanation
    from heartglass.models.model import Model

MAX_BAR_COUNT = 14
CHECK_DESCRIPTIONS = {
    "absorbed_by_biases": "the part of the score that no sample accounts for",
    "additivity_gap": "how far the single removals are from adding up, as parts interact",
    "agreement": "the share of held-out ECGs on which the rules agree",
    "amplitude_correlation": "near 1, the map is little more than the size of the tracing",
    "auroc": "of the rules, on held-out ECGs",
    "baseline_score": "the score of the baseline, from which the values count",
    "completeness_error": "how far the values are from their due total, as a share of it",
    "conservation_error": "the share of the score that was lost or gained on the way back",
    "distance_from_threshold": "how far from the threshold the changed ECG lands",
    "evaluations": "passes through the model",
    "evenness": "1 if attention is spread evenly, near 0 if it is on one spot",
    "gradient_fit": "the share of the layer's gradient that one weight per channel captures",
    "majority_agreement": "what always giving the commoner answer would reach",
    "r_squared": "the share of the variation that the surrogate captures",
    "relative_error": "the standard error, as a share of the result's size",
    "remoteness": "near 1, this ECG is farther from the reference than its members are",
    "saliency_correlation": "between attention and the score's sensitivity",
    "slope_error": "the gradient against a finite difference of the model itself",
    "steps": "points on the path from the baseline",
}
_REMOVAL_DESCRIPTIONS = {
    "healthy": "healthy beats at the same times",
    "isoelectric": "the isoelectric line",
    "normal": "normal waves between this ECG's own boundaries",
    "zero": "a flat line at 0 mV",
}


class BarChart(NamedTuple):
    """`part_count` is the total number of parts if only the largest are drawn, else None."""

    markup: Markup
    scale: float
    part_count: int | None
    has_limb: bool


def get_attribution_unit(result: Any, model: Model) -> str:
    return result.unit or ("logits" if model.is_classifier else "the model's own unit")


def merge_limb_leads(table: Any, limb_names: Mapping[str, str]) -> Any:
    """Sum the rows of leads I and II as "limb", since the other limb leads derive from both."""
    merged = table.groupby(lambda name: limb_names.get(name, name), sort=False).sum()
    return merged if len(merged) < len(table) else table


def select_largest_parts(
    values: pd.Series, errors: pd.Series, limb_names: Mapping[str, str]
) -> tuple[pd.Series, pd.Series]:
    """Return all parts in order, or the `MAX_BAR_COUNT` largest if there are more."""
    values, errors = (merge_limb_leads(series, limb_names) for series in (values, errors))
    if len(values) > MAX_BAR_COUNT:
        values = values[values.abs().nlargest(MAX_BAR_COUNT).index]
    return values, errors[values.index]


def build_bar_chart(
    values: pd.Series, errors: pd.Series, limb_names: Mapping[str, str]
) -> BarChart:
    """Render the bars, scaled by a power of ten if two decimals cannot show the values."""
    shown, shown_errors = select_largest_parts(values, errors, limb_names)
    max_magnitude = shown.abs().max()
    scale = (
        10.0 ** np.floor(np.log10(max_magnitude))
        if 0 < max_magnitude < 0.1 or max_magnitude >= 1000
        else 1.0
    )
    return BarChart(
        markup=charts.render_bar_chart(
            (shown / scale).to_dict(), (shown_errors / scale).to_dict(), label="Values by part"
        ),
        scale=scale,
        part_count=len(values) if len(values) > MAX_BAR_COUNT + 1 else None,
        has_limb=any(name.endswith("limb") for name in shown.index),
    )


def find_evidence_window_start(ecg: Ecg, evidence: np.ndarray) -> float:
    """Return the start, in seconds, of the 10 s window with the most absolute evidence."""
    if ecg.seconds <= paper.SHEET_SECONDS:
        return 0.0
    centre_sample = compute_moving_average(
        np.abs(evidence).sum(axis=0), ecg.fs, paper.SHEET_SECONDS
    ).argmax()
    start_s = centre_sample / ecg.fs - paper.SHEET_SECONDS / 2
    return round(float(np.clip(start_s, 0, ecg.seconds - paper.SHEET_SECONDS)), 1)


def render_beat_grid(beat: Ecg, evidence: np.ndarray, share: float = 1.0) -> Markup:
    return (
        paper.build_beat_grid(beat)
        .add_shading(beat, evidence, share=share)
        .draw(beat, centre=False)
        .to_svg("enlarged")
    )


def _render_rhythm_strip(
    ecg: Ecg, evidence: np.ndarray | None = None, start_s: float = 0, share: float = 1.0
) -> Markup:
    """Render the rhythm lead, shaded by the evidence summed over leads."""
    strip = ecg.select([paper.choose_rhythm_lead(ecg)]).crop(start_s, start_s + paper.SHEET_SECONDS)
    sheet = paper.build_strip_sheet(strip, strip.leads)
    if evidence is not None:
        start_sample = round(start_s * ecg.fs)
        sheet.add_shading(
            strip,
            evidence.sum(axis=0, keepdims=True)[:, start_sample : start_sample + strip.samples],
            share=share,
        )
    return sheet.draw(strip).to_svg()


def _build_base_context(result: Explanation) -> dict[str, Any]:
    model = result.context.model
    return {
        "result": result,
        "model": model,
        "unit": get_attribution_unit(result, model),
        "threshold": model.threshold(result.target),
        "provenance": result.provenance,
        "check_descriptions": CHECK_DESCRIPTIONS,
    }


def render_page(result: Explanation) -> str:
    ecg, evidence, limb_names = result.context.display_ecg, result.map, result.limb_names
    variables: dict[str, Any] = dict.fromkeys(("sheet", "all_leads_svg", "fold", "table"))
    if evidence is not None:
        share = result.signal_share
        start_s = variables["start_s"] = find_evidence_window_start(ecg, evidence)
        sheet = (
            paper.build_standard_sheet(ecg, start_s=start_s)
            .add_shading(ecg, evidence, share=share)
            .draw(ecg)
        )
        if edited_ecg := getattr(result, "ecg", None):
            sheet.draw(edited_ecg, "edited", centre=ecg)
        variables["sheet"] = sheet.to_svg()
        by_lead, by_wave = get_map_resolution(result)
        if by_lead and len(sheet.panels) > len({panel.y for panel in sheet.panels}):
            start_sample, shown = (
                round(start_s * ecg.fs),
                ecg.crop(start_s, start_s + paper.SHEET_SECONDS),
            )
            strips = paper.build_strip_sheet(shown, shown.leads)
            strips.add_shading(
                shown, evidence[:, start_sample : start_sample + shown.samples], share=share
            )
            variables["all_leads_svg"] = strips.draw(shown).to_svg()
        if by_wave and len(result.context.beats):
            folded_map = variables["fold"] = result.folded()
            variables["beat"] = render_beat_grid(folded_map.median.ecg, folded_map.map, share)
            if by_lead:
                variables["table"] = merge_limb_leads(sum_by_lead_and_wave(result), limb_names)
    bars = build_bar_chart(result.values, result.errors, limb_names)
    variables["removal_description"] = _REMOVAL_DESCRIPTIONS.get(result.removal or "")
    return render_template(
        "explanation.html", bars=bars, **variables, **_build_base_context(result)
    )


def render_neighbours_page(result: NeighboursExplanation) -> str:
    return render_template(
        "neighbours.html",
        query_strip=_render_rhythm_strip(result.context.ecg),
        rows=list(
            zip(result.table.itertuples(), map(_render_rhythm_strip, result.ecgs), strict=True)
        ),
        **_build_base_context(result),
    )


def render_folded_page(result: FoldedMap) -> str:
    beat = render_beat_grid(result.median.ecg, result.map, result.signal_share)
    return render_template("folded.html", result=result, beat=beat, provenance=result.provenance)


def render_comparison_page(result: MethodComparison) -> str:
    explanations = list(result.explanations.values())
    ecg, model = explanations[0].context.ecg, explanations[0].context.model
    maps = [explanation.map for explanation in explanations if explanation.map is not None]
    start_s = find_evidence_window_start(ecg, maps[0]) if maps else 0
    cards = [
        {
            "result": explanation,
            "unit": get_attribution_unit(explanation, model),
            "strip": None
            if explanation.map is None
            else _render_rhythm_strip(ecg, explanation.map, start_s, explanation.signal_share),
            "bars": build_bar_chart(explanation.values, explanation.errors, explanation.limb_names),
        }
        for explanation in explanations
    ]
    variables = _build_base_context(explanations[0]) | {"provenance": result.provenance}
    return render_template(
        "comparison.html", comparison=result, cards=cards, start_s=start_s, **variables
    )
