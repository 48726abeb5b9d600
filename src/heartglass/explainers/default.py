"""The default explanation: the method and options that ranked first in the planted benchmark."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from heartglass.explainers.cohort_inputs import apply_threshold
from heartglass.explainers.context import ExplanationContext
from heartglass.explainers.removal import build_baseline
from heartglass.explainers.result import Explanation

METHOD, OVER, EVALUATIONS = "shapley", "clinical", 384
_MIN_SCORE_DROP = 0.5
_MAX_COHORT_VOTERS = 15


def choose_removals(context: ExplanationContext, targets: Sequence[str]) -> dict[str, str]:
    """Return the removal rule for each target.

    The rule is "healthy" if the healthy baseline withdraws the positive prediction or lowers the
    score by `_MIN_SCORE_DROP` logits. Otherwise (a normal label, a regression) there is no score
    difference to attribute, and the rule is "isoelectric".
    """
    model, removals = context.model, dict.fromkeys(targets, "isoelectric")
    if not model.is_classifier or len(context.beats) < 2:
        return removals
    scores = np.stack(
        [
            context.scores,
            model.scores(context.ecg.with_signal(build_baseline(context, "healthy")))[0],
        ]
    )
    for target in set(targets) - set(model.card.normal_labels):
        score, baseline_score = pair = scores[:, model.index(target)]
        is_withdrawn = np.array_equal(
            np.asarray(apply_threshold(model, pair, target)), [True, False]
        )
        if is_withdrawn or score - baseline_score >= _MIN_SCORE_DROP:
            removals[target] = "healthy"
    return removals


def choose_cohort_removal(
    contexts: Sequence[ExplanationContext], target: str, fallback: str
) -> str:
    """Return "healthy" if most predicted positives (or else the top-scoring ECG) select it.

    Means over a cohort are comparable only if all ECGs have the same rule.
    """
    model = contexts[0].model
    scores = np.array([context.scores[model.index(target)] for context in contexts])
    is_positive = apply_threshold(model, scores, target)
    positive_count = 0 if is_positive is None else int(np.sum(is_positive))
    voters = np.argsort(-scores)[: np.clip(positive_count, 1, _MAX_COHORT_VOTERS)]
    rules = [choose_removals(contexts[index], [target])[target] for index in voters]
    return "healthy" if 2 * rules.count("healthy") >= len(rules) else fallback


def fill_default_options(context: ExplanationContext, options: dict[str, Any]) -> dict[str, Any]:
    """Return `options` with defaults for `over` and `evaluations`."""
    if "over" in options:
        return options
    budget = {} if "tolerance" in options else {"evaluations": EVALUATIONS}
    return {"over": OVER if len(context.beats) else "leads", **budget, **options}


def fill_removal(
    context: ExplanationContext, target: str, options: dict[str, Any]
) -> dict[str, Any]:
    """Add the "healthy" rule where `choose_removals` selects it and `options` set no baseline."""
    if "removal" in options or options.get("background") is not None:
        return options
    is_healthy = choose_removals(context, [target])[target] == "healthy"
    return {**options, "removal": "healthy"} if is_healthy else options


def fill_wave_parts(options: dict[str, Any]) -> dict[str, Any]:
    """Give a restored P wave and an atypical beat their own parts, if `options` name no parts."""
    return {"over": "clinical-waves", **options} if options.get("removal") == "healthy" else options


def choose_band_removal(contexts: Sequence[ExplanationContext], target: str) -> str:
    """Compare a classifier with a plausible ECG, since its score for a flat line is arbitrary."""
    fallback = "sinus" if contexts[0].model.is_classifier else "band-stop"
    return choose_cohort_removal(contexts, target, fallback)


def add_baseline_note(result: Explanation) -> Explanation:
    """Add a note if the healthy baseline is also predicted positive for the target."""
    baseline_score = result.checks.get("baseline_score")
    if result.removal != "healthy" or baseline_score is None:
        return result
    if not apply_threshold(result.context.model, np.array(baseline_score), result.target):
        return result
    note = (
        "Healthy beats at the same times get this call too, so these values are not its main "
        "cause. That may be the rate or rhythm, which the contextual method tests."
    )
    return replace(result, notes=(*result.notes, note))
