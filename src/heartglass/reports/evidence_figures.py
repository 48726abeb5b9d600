"""The ECG figures that explain a finding or a change, for both HTML and PDF."""

from heartglass.explainers.aggregation import fold_attribution
from heartglass.interpretation.evidence import FindingEvidence
from heartglass.interpretation.extra_models import ExtraScore
from heartglass.interpretation.finding_text import WAVE_NAMES, capitalize_initial
from heartglass.reports import paper
from heartglass.reports.explanation import select_largest_parts


def build_shaded_beats(evidence: FindingEvidence) -> paper.EcgSheet:
    folded = fold_attribution(evidence.by_lead, evidence.by_lead.map)
    beat = folded.median.ecg
    sheet = paper.build_beat_grid(beat)
    sheet.add_shading(beat, folded.map, share=evidence.by_lead.signal_share)
    return sheet.draw(beat, centre=False)


def select_extra_parts(extra: ExtraScore) -> dict[str, float]:
    """Return the largest attributions of an additional model's score; empty if it has none."""
    if (explanation := extra.explanation) is None:
        return {}
    values, _ = select_largest_parts(explanation.values, explanation.errors, explanation.limb_names)
    return dict(values.items())


def rename_wave_keys(values: dict[str, float]) -> dict[str, float]:
    return {capitalize_initial(WAVE_NAMES[wave]): value for wave, value in values.items()}


def rename_lead_keys(values: dict[str, float]) -> dict[str, float]:
    return {"Limb leads" if lead == "limb" else lead: value for lead, value in values.items()}
