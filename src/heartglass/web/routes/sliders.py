"""The what-if sliders: their initial values, and the model outputs after each step."""

from statistics import fmean
from typing import Any

from heartglass.clinical.vocabulary import get_display_name
from heartglass.ecg import Ecg
from heartglass.ecg.leads import TERRITORIES
from heartglass.errors import HeartglassError
from heartglass.explainers.editing.what_if import WhatIf, what_if
from heartglass.interpretation.finding_text import format_probability
from heartglass.models.model import Model
from heartglass.reports.interpretation import format_measurement_line
from heartglass.web.routes.documents import get_corrected_beats
from heartglass.web.schemas import Analysis, Changes

# `what_if` keyword: (label, measurement, unit, minimum, maximum).
_TIMING_SLIDERS = {
    "pr": ("PR", "pr", "ms", 80, 400),
    "qrs": ("QRS", "qrs", "ms", 50, 200),
    "qt": ("QT", "qt", "ms", 240, 640),
    "rate": ("Rate", "heart_rate", "bpm", 30, 180),
}
_MAX_CHANGED_LABELS, _MIN_OUTPUT_CHANGE = 4, 0.02


def _has_diagnosis(analysis: Analysis) -> bool:
    """False for a Holter, and for an ECG that failed the quality gate."""
    return "quality" in analysis.result and bool(analysis.result["quality"]["readable"])


def build_slider_settings(analysis: Analysis | None) -> dict[str, Any] | None:
    """Return None if there is no analysis, or if the ECG failed the quality gate."""
    if analysis is None or not _has_diagnosis(analysis):
        return None
    measured = analysis.result["measurements"]
    leads = measured["leads"]
    lead_groups = {name: group for name, group in TERRITORIES.items() if set(group) <= set(leads)}
    lead_groups.pop("limb", None)
    lead_groups |= {lead: (lead,) for lead in leads}
    return {
        "timing": [
            {
                "key": key,
                "name": name,
                "unit": unit,
                "low": low,
                "high": high,
                "value": measured[measurement],
            }
            for key, (name, measurement, unit, low, high) in _TIMING_SLIDERS.items()
        ],
        "st": {
            name: fmean(leads[k]["st_60"] for k in group) for name, group in lead_groups.items()
        },
    }


def get_what_if_arguments(changes: Changes) -> dict[str, Any]:
    """Return the fields of `changes` that are set, as keyword arguments of `what_if`."""
    unused = {"leads"} if changes.st is None else set()
    return changes.model_dump(include=set(Changes.model_fields) - unused, exclude_none=True)


def run_what_if(model: Model, ecg: Ecg, analysis: Analysis, changes: Changes) -> WhatIf:
    """Uses the reader's wave boundaries, if there is a correction."""
    if not _has_diagnosis(analysis):
        raise HeartglassError("this exam has no diagnosis of the model to change.")
    if not get_what_if_arguments(changes):
        raise HeartglassError(f"name at least one change: {', '.join(_TIMING_SLIDERS)} or st.")
    return what_if(
        model, ecg, beats=get_corrected_beats(analysis), **get_what_if_arguments(changes)
    )


def summarize_what_if(result: WhatIf, analysis: Analysis) -> dict[str, Any]:
    """List the outputs of the findings, the flipped labels and the most changed labels."""
    names = {finding["label"]: finding["name"] for finding in analysis.result["findings"]}
    deltas = (result.after - result.before).abs().drop(list(result.unvalidated))
    changed_labels = deltas[deltas >= _MIN_OUTPUT_CHANGE].nlargest(_MAX_CHANGED_LABELS).index
    outputs = [
        {
            "name": names.get(label) or get_display_name(label),
            "before": format_probability(result.before[label]),
            "after": format_probability(result.after[label]),
            "flipped": label in result.flipped,
        }
        for label in dict.fromkeys([*names, *result.flipped, *changed_labels])
        if label in deltas
    ]
    note = f"Measured on the edited copy: {format_measurement_line(result.achieved)}"
    if result.provenance.model_hash != analysis.model_hash:
        note += ". These outputs are from the server's present model, not that of the report."
    return {"outputs": outputs, "note": note}
