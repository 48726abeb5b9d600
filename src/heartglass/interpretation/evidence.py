"""Evidence for findings: attributions, feature reliance and counterfactuals."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from heartglass.explainers import default
from heartglass.explainers.context import ExplanationContext
from heartglass.explainers.editing.contextual import (
    PAPER_DRAWS,
    ContextualExplanation,
    PerturbationSampler,
)
from heartglass.explainers.editing.counterfactual import Counterfactual, search_counterfactual
from heartglass.explainers.editing.dose_response import (
    DoseResponse,
    compute_dose_response,
    get_threshold_score,
)
from heartglass.explainers.editing.edit_scorer import EditScorer
from heartglass.explainers.editing.features import FEATURES
from heartglass.explainers.editing.interventions import (
    PATTERN_FEATURES,
    SHAPE_FEATURES,
    Intervention,
    list_normalizing_interventions,
)
from heartglass.explainers.masking.perturbation import explain_targets
from heartglass.explainers.result import Explanation

REMOVALS = ("isoelectric", "normal", "zero")
_SCREENING_DRAWS, _REFINEMENT_DRAWS, _REFINED_FEATURE_COUNT = 6, 18, 3
_THOROUGH_MAP_PASSES = 10 * default.EVALUATIONS
_MAX_RELIANCES = 2
# Logit changes: 1.1 divides the odds by 3 and is material; under 0.4 is negligible.
_MATERIAL_LOGITS, _NEGLIGIBLE_LOGITS = 1.1, 0.4
_MIN_CERTAINTY = 0.6


@dataclass(frozen=True)
class Reliance:
    """Normalizing `feature`, to the dose `normal`, lowers the model's output to `output`.

    For a shape feature, `waves` names what was normalized, such as "R waves in V1, V2, V3 and V4".
    """

    feature: str
    normal: float
    output: float
    withdraws: bool
    curve: DoseResponse
    waves: str | None = None


@dataclass(frozen=True, eq=False)
class FindingEvidence:
    """The explanations of one finding.

    `by_lead` attributes the score to each wave in each lead, under the rule `removal`; `waves` and
    `leads` are its marginal sums. `masks` has the waves' Shapley values under each of `REMOVALS`.

    `indifferent` features change the score neither when perturbed nor when normalized. `unsure`
    ones depend on waves with low delineation certainty.
    """

    by_lead: Explanation
    masks: dict[str, Explanation]
    waves: dict[str, float]
    leads: dict[str, float]
    contextual: ContextualExplanation
    reliances: tuple[Reliance, ...]
    indifferent: tuple[str, ...]
    unsure: tuple[str, ...]
    counterfactual: Counterfactual

    @property
    def removal(self) -> str:
        return str(self.by_lead.removal)


def compute_evidence(
    context: ExplanationContext, labels: Sequence[str], *, thorough: bool = False
) -> dict[str, FindingEvidence]:
    """Compute the evidence for each of `labels`. All labels share the model's forward passes."""
    masks = {rule: explain_targets(context, labels, removal=rule) for rule in REMOVALS}
    removals = default.choose_removals(context, labels)
    by_lead = _compute_attributions(
        context, removals, _THOROUGH_MAP_PASSES if thorough else default.EVALUATIONS
    )
    scorer = EditScorer(context)
    sampler = PerturbationSampler(scorer)
    sampler.extend(FEATURES, PAPER_DRAWS if thorough else _SCREENING_DRAWS)
    for label in labels:
        screening = sampler.build_explanation(label)
        candidates = screening.values[screening.values + screening.errors > screening.line]
        sampler.extend(candidates.nlargest(_REFINED_FEATURE_COUNT).index, _REFINEMENT_DRAWS)

    evidence_by_label = {}
    for label in labels:
        contextual, drops = sampler.build_explanation(label), _compute_score_drops(scorer, label)
        reliances = _find_reliances(scorer, label, drops)
        counterfactual = search_counterfactual(scorer, label, widen=thorough)
        used = {r.feature for r in reliances} | {step.feature for step in counterfactual.steps}
        influential = used | {key.feature for key in drops if abs(drops[key]) > _NEGLIGIBLE_LOGITS}
        insignificant = (contextual.values <= contextual.line) & (contextual.table["draws"] > 0)
        attributions, partition = by_lead[label].signal_values, by_lead[label].partition
        assert partition is not None
        evidence_by_label[label] = FindingEvidence(
            by_lead=by_lead[label],
            masks={rule: masks[rule][label] for rule in REMOVALS},
            waves=attributions.groupby(partition.part_segments, sort=False).sum().to_dict(),
            leads=attributions.groupby(partition.part_groups, sort=False).sum().to_dict(),
            contextual=contextual,
            reliances=reliances,
            indifferent=tuple(
                name for name in FEATURES if insignificant[name] and name not in influential
            ),
            unsure=tuple(
                name
                for name, feature in FEATURES.items()
                if name in used and context.beats.certainty[feature.wave] < _MIN_CERTAINTY
            ),
            counterfactual=counterfactual,
        )
    return evidence_by_label


def _compute_attributions(
    context: ExplanationContext, rules: dict[str, str], passes: int
) -> dict[str, Explanation]:
    """Attribute each label in `rules` to waves and leads, under that label's removal rule."""
    attributions: dict[str, Explanation] = {}
    for rule in dict.fromkeys(rules.values()):
        labels = [label for label in rules if rules[label] == rule]
        attributions |= explain_targets(
            context, labels, over=default.OVER, removal=rule, evaluations=passes
        )
    return {
        label: default.add_baseline_note(attribution) for label, attribution in attributions.items()
    }


def _compute_score_drops(scorer: EditScorer, label: str) -> dict[Intervention, float]:
    """The decrease in the score when each feature alone is normalized."""
    column, interventions = (
        scorer.context.model.index(label),
        list_normalizing_interventions(scorer.trace, label),
    )
    drops = (
        scorer.base_scores[column]
        - scorer.score_interventions([[intervention] for intervention in interventions])[:, column]
    )
    return {
        intervention: drop
        for intervention, drop in zip(interventions, drops, strict=True)
        if not np.isnan(drop)
    }


def _find_reliances(
    scorer: EditScorer, label: str, drops: dict[Intervention, float]
) -> tuple[Reliance, ...]:
    model = scorer.context.model
    column = model.index(label)
    base, threshold = scorer.base_scores[column], get_threshold_score(scorer, label)

    def get_margins(sets: Sequence[Sequence[Intervention]]) -> np.ndarray:
        margins = scorer.score_interventions(sets)[:, column] - (threshold or 0)
        return np.nan_to_num(margins, nan=np.inf)

    def is_withdrawn(intervention: Intervention) -> bool:
        return threshold is not None and bool(base - drops[intervention] < threshold)

    # A pattern is the more specific reason: normalizing every QRS also removes an ectopic one.
    patterns = [key for key in drops if key.feature in PATTERN_FEATURES and is_withdrawn(key)]
    ranked = dict.fromkeys([*patterns, *sorted(drops, key=lambda key: -drops[key])])
    min_drop = 0.4 * max(drops.values(), default=0)
    reliances = []
    for intervention in list(ranked)[:_MAX_RELIANCES]:
        drop, withdraws = drops[intervention], is_withdrawn(intervention)
        material = model.is_classifier and drop >= _MATERIAL_LOGITS
        if intervention in patterns or ((withdraws or material) and drop >= min_drop > 0):
            if withdraws:
                (intervention,) = scorer.localize((intervention,), get_margins)
            score = scorer.score_interventions([[intervention]])[0, column]
            curve = compute_dose_response(scorer, label, intervention)
            is_shape = intervention.feature in SHAPE_FEATURES
            waves = intervention.name_waves(scorer.trace) if is_shape else None
            output = float(model.to_outputs(score))
            reliances.append(
                Reliance(intervention.feature, curve.end, output, withdraws, curve, waves)
            )
    return tuple(reliances)
