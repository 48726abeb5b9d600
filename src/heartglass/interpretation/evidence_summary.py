"""The one sentence of evidence that the first page of a report prints beside a statement."""

from typing import TYPE_CHECKING

import numpy as np

from heartglass.clinical.reference_ranges import format_measurement_rows
from heartglass.explainers.partition import Partition
from heartglass.interpretation.evidence import FindingEvidence, Reliance
from heartglass.interpretation.finding_text import (
    QUANTITY_BY_FEATURE,
    WAVE_NAMES,
    capitalize_initial,
    describe_limit,
    format_probability,
    join_words,
    select_distinct_checks,
)
from heartglass.interpretation.findings import Finding
from heartglass.interpretation.statements.statement import Statement, lowercase_initial

if TYPE_CHECKING:
    from heartglass.interpretation.interpret import Interpretation

_MAX_CHECKS, _MAX_LEADS, _MAX_STEPS = 3, 3, 2
# By unit. A reader cannot check a smaller change on the tracing.
_MIN_VISIBLE_CHANGES = {"mV": 0.025, "ms": 5, "°": 5, "bpm": 3, "%": 2}
# The measured rate decides these statements, whatever the model's own limit is.
_RATE_CODES = ("SBRAD", "STACH")
_WAVE_BY_FEATURE = {"p_wave": "P", "qrs_shape": "QRS", "st_segment": "ST", "t_wave": "T"}


def get_finding(result: Interpretation, statement: Statement) -> Finding | None:
    return next((f for f in result.findings if f.label == statement.label), None)


def describe_location(values: np.ndarray, partition: Partition) -> str:
    """Name the wave with the largest attribution and its main leads: "the QRS in V1 and V2"."""
    by_lead_and_wave = np.reshape(values[: len(partition)], partition.shape)
    wave_index = by_lead_and_wave.sum(axis=0).argmax()
    by_lead = by_lead_and_wave[:, wave_index]
    cutoff = max(np.sort(by_lead)[-_MAX_LEADS:][0], 0.4 * by_lead.max())
    leads = [
        "the limb leads" if lead == "limb" else lead
        for lead, value in zip(partition.group_names, by_lead, strict=True)
        if value >= cutoff
    ]
    wave = WAVE_NAMES[partition.segment_names[wave_index]]
    return f"the {wave} in {join_words(leads)}" if leads and len(by_lead) > 1 else f"the {wave}"


def _is_visible(change: float, unit: str) -> bool:
    return abs(change) >= _MIN_VISIBLE_CHANGES.get(unit, 0)


def _describe_withdrawal(evidence: FindingEvidence, statement: Statement) -> str:
    """Return the limit in clinical units at which the model's call is withdrawn, or ""."""
    top_wave = max(evidence.waves, key=evidence.waves.__getitem__)

    def rank_reliance(reliance: Reliance) -> tuple[bool, bool]:
        # Prefer the statement's own quantity, and then the wave that the sentence names.
        is_stated = QUANTITY_BY_FEATURE.get(reliance.feature) in statement.quantities
        return not is_stated, _WAVE_BY_FEATURE.get(reliance.feature, top_wave) != top_wave

    for reliance in sorted(evidence.reliances, key=rank_reliance):
        curve = reliance.curve
        if reliance.withdraws and curve.crossing is not None:
            # The limit is one amplitude of an edit that can change several waves and leads.
            text = f"with more normal {reliance.waves} " if reliance.waves else ""
            text += "the model withdraws the call"
            if _is_visible(curve.crossing - curve.recorded, curve.unit):
                return f"{text} {describe_limit(curve, named=True)}"
            if reliance.waves:
                return text
    steps = evidence.counterfactual.steps
    if 0 < len(steps) <= _MAX_STEPS and all(_is_visible(s.end - s.start, s.unit) for s in steps):
        return f"the model withdraws the call with {join_words([step.text for step in steps])}"
    return ""


def _describe_source(evidence: FindingEvidence) -> str:
    if evidence.reliances and (first := evidence.reliances[0]).feature in ("rate", "rhythm"):
        return "" if first.withdraws else f", mainly from the {first.feature}"
    if max(evidence.waves.values()) <= 0 or (partition := evidence.by_lead.partition) is None:
        return ""
    return f", mainly from {describe_location(evidence.by_lead.values.to_numpy(), partition)}"


def _describe_model_support(statement: Statement, finding: Finding | None) -> list[str]:
    if statement.probability is None or statement.source == "measurement":
        return []
    text = f"model output {format_probability(statement.probability)}"
    if finding is None or (evidence := finding.evidence) is None or statement.code in _RATE_CODES:
        return [text]
    withdrawal = _describe_withdrawal(evidence, statement)
    return [text + _describe_source(evidence), *filter(None, [withdrawal])]


def summarize_evidence(result: Interpretation, statement: Statement) -> str:
    """Return the measurements behind `statement`, then the model's support; "" if it has none."""
    finding, parts = get_finding(result, statement), []
    criterion = next((c for c in result.criteria if c.name == statement.criterion), None)
    if finding and finding.criterion and finding.criterion.name == statement.criterion:
        # In a long recording this one was checked on the window in which the model saw it.
        criterion = finding.criterion
    if any(flag.text == statement.facts for flag in result.red_flags):
        parts.append("see the red flag")
    elif statement.facts:
        parts.append(statement.facts.removesuffix(".").replace(". ", "; "))
    elif criterion and criterion.met is not None and not criterion.qualified_by:
        shown = select_distinct_checks(criterion)
        checks = "; ".join(lowercase_initial(check.text) for check in shown[:_MAX_CHECKS])
        parts.append(checks if criterion.met else f"textbook criterion not met: {checks}")
    elif statement.quantities:
        rows = format_measurement_rows(result.measurements)
        quantities = [rows[key] for key in statement.quantities if key in rows]
        parts += [f"{row.name} {row.value}" for row in quantities]
    parts += _describe_model_support(statement, finding)
    return f"{capitalize_initial('; '.join(parts))}." if parts else ""
