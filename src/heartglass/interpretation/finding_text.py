"""The text of a finding, with separate sentences for the criterion and for the model."""

import math
from collections.abc import Iterator, Sequence

from heartglass.clinical.criteria import Criterion, CriterionCheck
from heartglass.clinical.quantities import format_with_unit
from heartglass.explainers.editing.dose_response import DoseResponse
from heartglass.explainers.editing.features import FEATURES
from heartglass.explainers.editing.interventions import PATTERN_FEATURES
from heartglass.interpretation.evidence import FindingEvidence, Reliance

WAVE_NAMES = {
    "P": "P wave",
    "PR": "PR segment",
    "QRS": "QRS",
    "ST": "ST segment",
    "T": "T wave",
    "TP": "TP segment",
    "absent-P": "missing P wave",
    "atypical-beat": "atypical beat",
}
RULE_NAMES = {
    "healthy": "healthy beats",
    "isoelectric": "a straight line",
    "normal": "a normal wave of the same length",
    "zero": "zero",
}
QUANTITY_BY_FEATURE = {
    "pr_interval": "pr",
    "qrs_duration": "qrs",
    "qt_interval": "qtc",
    "axis": "axis",
    "rate": "rate",
}


def join_words(words: Sequence[str]) -> str:
    return " and ".join([", ".join(words[:-1]), words[-1]] if len(words) > 1 else words)


def capitalize_initial(text: str) -> str:
    return text[:1].upper() + text[1:]


def format_probability(output: float) -> str:
    """Format to two decimals, never rounding a probability to 0.00 or 1.00."""
    if 0.995 <= output <= 1:
        return "over 0.99"
    return "under 0.01" if 0 <= output < 0.005 else f"{output:.2f}"


def select_distinct_checks(criterion: Criterion) -> list[CriterionCheck]:
    """One deciding check per quantity. Of the two checks of a range, the first is the limit."""
    first_checks = {check.quantity: check for check in reversed(criterion.deciding)}
    return [check for check in criterion.deciding if check is first_checks[check.quantity]]


def describe_criterion(criterion: Criterion) -> str:
    facts = " ".join(f"{check.text}." for check in select_distinct_checks(criterion))
    if criterion.qualified_by:
        return f"{facts} This criterion is not valid with {criterion.qualified_by}."
    if criterion.met is False:
        return f"The textbook criterion is not met, so model and criterion disagree. {facts}"
    return facts if criterion.met else f"The criterion cannot be checked. {facts}"


def _get_feature_phrase(feature: str) -> str:
    return FEATURES[feature].phrase if feature in FEATURES else f"the {feature.replace('_', ' ')}"


def _describe_condition(reliance: Reliance) -> str:
    """Return the normalization, such as "at 160 ms" or "with normal T waves"."""
    if reliance.waves:
        return f"with normal {reliance.waves}"
    if reliance.feature == "rhythm":
        return "with a regular rhythm"
    if reliance.feature in PATTERN_FEATURES:
        return "without it" if reliance.feature == "delta_wave" else "without them"
    return f"at {format_with_unit(reliance.normal, reliance.curve.unit)}"


def _describe_reliance(reliance: Reliance, subject: str, noun: str) -> str:
    output = format_probability(reliance.output)
    text = f"{subject}: {_describe_condition(reliance)} the {noun} is {output}"
    if not reliance.withdraws:
        return f"{text}, and the call stands."
    limit = describe_limit(reliance.curve, named=reliance.feature not in QUANTITY_BY_FEATURE)
    return f"{text}, and the call is withdrawn{limit and ' '}{limit}."


def describe_limit(curve: DoseResponse, *, named: bool) -> str:
    """Return text such as "below 212 ms"; "" if there is no crossing distinct from the record.

    If `named`, the text also has the quantity and its recorded value.
    """
    if curve.crossing is None:
        return ""
    # A count has no unit, and its limit is the nearest whole number that withdraws the call.
    crossing = curve.crossing if curve.unit else math.floor(curve.crossing)
    recorded, limit, end = (
        format_with_unit(value, curve.unit).strip()
        for value in (curve.recorded, crossing, curve.end)
    )
    if limit == recorded:
        return ""
    # At the last dose there is no value beyond the limit, as for a depth of 0.00 mV.
    if curve.unit and not (named and limit == end):
        limit = f"{'below' if crossing < curve.recorded else 'above'} {limit}"
    name = f"the {curve.name.lower()}" if curve.name[1].islower() else curve.name
    # The statement has its own count of beats, from a classifier, and two counts would conflict.
    suffix = f" (recorded: {recorded})" if curve.unit else ""
    return f"once {name} is {limit}{suffix}" if named else limit


def describe_model_behavior(
    evidence: FindingEvidence, criterion: Criterion | None, noun: str
) -> Iterator[str]:
    quantities = [check.quantity for check in criterion.deciding] if criterion else []
    for index, reliance in enumerate(evidence.reliances):
        is_repeated = index == 0 and quantities == [QUANTITY_BY_FEATURE.get(reliance.feature)]
        feature = "it" if is_repeated else _get_feature_phrase(reliance.feature)
        subject = f"{'It also' if index else 'The model'} relies on {feature}"
        yield _describe_reliance(reliance, subject, noun)
    counterfactual = evidence.counterfactual
    if not any(reliance.withdraws for reliance in evidence.reliances):
        features = join_words([_get_feature_phrase(step.feature) for step in counterfactual.steps])
        if len(counterfactual.steps) > 1:
            yield f"No single feature withdraws the call, but {features} together do."
        elif not counterfactual.found:
            yield "Making its features normal, alone or together, did not withdraw the call."
    if evidence.indifferent:
        words = join_words([FEATURES[name].phrase for name in evidence.indifferent])
        yield f"{capitalize_initial(words)} made no difference."
    if evidence.unsure:
        words = join_words([FEATURES[name].phrase for name in evidence.unsure])
        yield f"The evidence on {words} is inconclusive, as the wave boundaries are unsure."


def describe_attribution(evidence: FindingEvidence) -> str:
    """Name the top wave and leads by attribution, and whether the removal rules agree."""
    wave = max(evidence.waves, key=lambda name: evidence.waves[name])
    if evidence.waves[wave] <= 0:
        return "No wave supports the call by its presence."
    rule = RULE_NAMES[evidence.removal]
    text = [f"Against {rule}, the {WAVE_NAMES[wave]} gives the most support."]
    top_waves = {
        rule: str(attribution.signal_values.idxmax())
        for rule, attribution in evidence.masks.items()
    }
    if set(top_waves.values()) == {wave}:
        text.append("The other removal rules agree.")
    # `masks` has no value for an absent P wave or an atypical beat.
    elif wave in evidence.masks["zero"].values:
        others = [
            f"the {WAVE_NAMES[w]} against {RULE_NAMES[k]}"
            for k, w in top_waves.items()
            if w != wave
        ]
        text.append(f"That is inconclusive, as other removal rules name {join_words(others)}.")
    max_value = max(evidence.leads.values())
    ranked = sorted(evidence.leads, key=lambda lead: -evidence.leads[lead])
    leads = [lead for lead in ranked[:3] if evidence.leads[lead] >= 0.4 * max_value > 0]
    if leads and len(ranked) > 1:
        where = join_words(["the limb leads" if lead == "limb" else lead for lead in leads])
        text.append(f"By lead, most support lies in {where}.")
    if {reliance.feature for reliance in evidence.reliances} & {"rate", "rhythm"}:
        return " ".join([*text, "No map can show the rate or rhythm, on which the model relies."])
    return " ".join([*text, *evidence.by_lead.notes])
