"""Pages of `what_if` and counterfactual results, with the edited ECG over the original."""

from typing import TYPE_CHECKING, Any

import numpy as np
from markupsafe import Markup

from heartglass.clinical.measurements import measure
from heartglass.clinical.reference_ranges import format_measurement_rows
from heartglass.ecg import Ecg
from heartglass.reports import paper
from heartglass.reports.templating import render_template

if TYPE_CHECKING:
    from heartglass.clinical.measurements import Measurements
    from heartglass.explainers.editing.counterfactual import Counterfactual
    from heartglass.explainers.editing.what_if import WhatIf

_MAX_LABEL_COUNT = 8


def render_overlay(sheet: paper.EcgSheet, original: Ecg, edited: Ecg) -> Markup:
    return sheet.draw(edited, "edited", centre=original).draw(original).to_svg()


def select_edited_lead(result: Counterfactual) -> str:
    """Return the lead that the counterfactual names, or else the one with the largest change."""
    original, edited = result.context.recorded, result.ecg
    assert edited is not None
    change = np.square(np.nan_to_num(edited.signal - original.signal)).sum(axis=1)
    named = [original.leads.index(step.lead) for step in result.steps if step.lead]
    return original.leads[max(named or range(len(change)), key=change.__getitem__)]


def render_edited_strip(result: Counterfactual) -> Markup | None:
    if result.ecg is None:
        return None
    original = result.context.recorded
    sheet = paper.build_strip_sheet(original, [select_edited_lead(result)])
    return render_overlay(sheet, original, result.ecg)


def _build_comparison_context(original: Measurements, edited: Measurements) -> dict[str, Any]:
    before, after = format_measurement_rows(original), format_measurement_rows(edited)
    return {
        "sheet": render_overlay(paper.build_standard_sheet(original.ecg), original.ecg, edited.ecg),
        "rows": [(before[key], after[key]) for key in before],
    }


def render_page(result: WhatIf) -> str:
    change = (result.after - result.before).abs().drop(list(result.unvalidated))
    labels = dict.fromkeys([*result.flipped, *change.nlargest(_MAX_LABEL_COUNT).index])
    variables = _build_comparison_context(result.recorded, result.achieved)
    return render_template(
        "what_if.html", result=result, labels=labels, provenance=result.provenance, **variables
    )


def render_counterfactual_page(result: Counterfactual) -> str:
    request = result.context
    variables: dict[str, Any] = {
        "sheet": paper.build_standard_sheet(request.recorded).draw(request.recorded).to_svg(),
        "rows": [],
    }
    if result.achieved:
        variables = _build_comparison_context(
            measure(request.recorded, beats=request.beats), result.achieved
        )
    return render_template(
        "counterfactual.html",
        result=result,
        model=request.model,
        provenance=result.provenance,
        **variables,
    )
