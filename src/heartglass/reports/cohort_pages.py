"""Pages of cohort-level explanations: mean attribution, permutation importance and the tree."""

from typing import TYPE_CHECKING

from heartglass.reports.explanation import (
    CHECK_DESCRIPTIONS,
    build_bar_chart,
    get_attribution_unit,
    merge_limb_leads,
    render_beat_grid,
)
from heartglass.reports.templating import render_template

if TYPE_CHECKING:
    from heartglass.explainers.cohort.mean_attribution import CohortExplanation
    from heartglass.explainers.cohort.permutation import PartImportance
    from heartglass.explainers.cohort.tree import MeasurementTree


def render_cohort_page(result: CohortExplanation) -> str:
    limb_names = result.limb_names
    cards = [
        {
            "name": name,
            "count": class_mean.count,
            "beat": render_beat_grid(class_mean.beat, class_mean.map),
            "values": merge_limb_leads(class_mean.values, limb_names),
            "sizes": merge_limb_leads(class_mean.sizes, limb_names),
        }
        # The pooled "all" entry is redundant when there are per-class entries.
        for name, class_mean in result.classes.items()
        if name != "all" or len(result.classes) == 1
    ]
    return render_template(
        "cohort.html",
        result=result,
        cards=cards,
        unit=get_attribution_unit(result, result.model),
        check_descriptions=CHECK_DESCRIPTIONS,
        provenance=result.provenance,
    )


def render_importance_page(result: PartImportance) -> str:
    bars = build_bar_chart(result.values, result.errors, result.limb_names)
    return render_template(
        "importance.html", result=result, bars=bars, provenance=result.provenance
    )


def render_tree_page(result: MeasurementTree) -> str:
    return render_template(
        "tree.html",
        result=result,
        check_descriptions=CHECK_DESCRIPTIONS,
        provenance=result.provenance,
    )
