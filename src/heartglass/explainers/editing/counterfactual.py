"""Search for the smallest set of clinical edits that flips a prediction, in either direction."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import numpy as np

from heartglass.clinical.measurements import Measurements, measure
from heartglass.ecg import Ecg
from heartglass.edits.trace import InfeasibleEditError, Trace
from heartglass.errors import HeartglassError, check_choice
from heartglass.explainers.context import ExplanationContext
from heartglass.explainers.editing.dose_response import get_threshold_score
from heartglass.explainers.editing.edit_scorer import (
    EditScorer,
    Interventions,
    MarginFunction,
    sort_interventions,
)
from heartglass.explainers.editing.interventions import (
    Intervention,
    list_abnormal_interventions,
    list_normalizing_interventions,
)
from heartglass.explainers.result import Explanation
from heartglass.results import NOT_SERIALIZED

MAX_EDITS = 5
_MAX_PAIR_CANDIDATES, _MAX_MINIMIZED_SETS = 10, 3
_QRS_SHAPE_STEP = 0.3
_FRACTIONS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8)


@dataclass(frozen=True)
class CounterfactualStep:
    """One edit of a counterfactual, as text and in clinical units, measured in `lead`."""

    feature: str
    text: str
    start: float
    end: float
    unit: str
    lead: str | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Counterfactual(Explanation):
    """If `found`, `ecg` is the edited ECG, `after` its output and `achieved` its measurements.

    Otherwise `after` is the single-edit output nearest to the threshold. `values` is the score
    change from omitting each edit, so that positive values support the target.
    """

    called: bool
    found: bool
    threshold: float
    after: float
    steps: tuple[CounterfactualStep, ...]
    statement: str
    ecg: Ecg | None = field(default=None, repr=False, metadata=NOT_SERIALIZED)
    achieved: Measurements | None = field(default=None, repr=False)


def explain_counterfactual(
    context: ExplanationContext, target: str, *, kind: str = "clinical", **options: Any
) -> Explanation:
    """Find edits that flip the thresholded prediction of `target`.

    `kind="raw"` finds the smallest perturbation of the samples instead. `threshold` overrides the
    card's threshold.
    """
    check_choice("kind", kind, ("clinical", "raw"))
    if kind == "raw":
        from heartglass.explainers.gradient.adversarial import find_adversarial_example

        return find_adversarial_example(context, target, **options)
    for name in options:
        check_choice("an option of counterfactual", name, ("kind", "threshold"))
    return search_counterfactual(EditScorer(context), target, **options)


def search_counterfactual(
    scorer: EditScorer, target: str, *, threshold: float | None = None, widen: bool = True
) -> Counterfactual:
    """Find the flipping set with the fewest edits, and then the smallest ones.

    For a predicted abnormality, normalising interventions are tried first. If they fail and `widen`
    is true, all interventions are tried.
    """
    model = scorer.context.model
    column = model.index(target)
    boundary = (
        get_threshold_score(scorer, target)
        if threshold is None
        else model.to_scores(np.array(threshold))
    )
    if boundary is None:
        raise HeartglassError(f"target {target} has no decision threshold. Pass `threshold`.")
    boundary = float(boundary)
    is_predicted = bool(scorer.context.scores[column] >= boundary)

    def get_margins(sets: Sequence[Sequence[Intervention]]) -> np.ndarray:
        above = scorer.score_interventions(sets)[:, column] - boundary
        return np.nan_to_num(above if is_predicted else -above, nan=np.inf)

    normalising = list_normalizing_interventions(scorer.trace, target)
    pools = [normalising] if is_predicted != (target in model.card.normal_labels) else []
    pools += [normalising + list_abnormal_interventions(target)] if widen or not pools else []
    for pool in pools:
        if flipping := _find_flipping_sets(get_margins, pool):
            # Rank before localizing, since an edit in fewer leads needs a larger fraction.
            ranked = sorted(
                flipping[:_MAX_MINIMIZED_SETS],
                key=lambda edits: _compute_edit_cost(
                    scorer, _minimize_fractions(get_margins, edits)
                ),
            )
            for complete in ranked:
                edits = _minimize_fractions(get_margins, scorer.localize(complete, get_margins))
                if confirmed := _verify_flip(scorer.context, edits, column, boundary, is_predicted):
                    return _build_result(scorer, target, boundary, is_predicted, *confirmed)
    nearest = get_margins([[edit] for edit in pools[-1]]).min(
        initial=abs(scorer.base_scores[column] - boundary)
    )
    return _build_result(
        scorer,
        target,
        boundary,
        is_predicted,
        (),
        None,
        boundary + (nearest if is_predicted else -nearest),
    )


def _are_compatible(edits: Sequence[Intervention]) -> bool:
    return len({(edit.feature, edit.leads) for edit in edits}) == len(edits)


def _find_flipping_sets(
    get_margins: MarginFunction, pool: list[Intervention]
) -> list[Interventions]:
    """Try each intervention, then each pair of the ten best, then grow the best set greedily."""
    ranked = [pool[i] for i in np.argsort(get_margins([[edit] for edit in pool]), kind="stable")]
    sets: list[Interventions] = [(edit,) for edit in ranked]
    for size in range(2, MAX_EDITS + 2):
        if not sets:
            break
        margins = get_margins(sets)
        sets = [sets[i] for i in np.argsort(margins, kind="stable")]
        if margins.min() < 0:
            return [
                _prune_interventions(get_margins, edits) for edits in sets[: (margins < 0).sum()]
            ]
        extended = (
            combinations(ranked[:_MAX_PAIR_CANDIDATES], 2)
            if size == 2
            else ((*sets[0], m) for m in ranked)
        )
        sets = [edits for edits in extended if _are_compatible(edits) and size <= MAX_EDITS]
    return []


def _prune_interventions(get_margins: MarginFunction, edits: Interventions) -> Interventions:
    subsets = list(combinations(edits, len(edits) - 1)) if len(edits) > 2 else []
    return (
        _prune_interventions(get_margins, subsets[get_margins(subsets).argmin()])
        if subsets and get_margins(subsets).min() < 0
        else edits
    )


def _minimize_fractions(get_margins: MarginFunction, edits: Interventions) -> Interventions:
    """Bisect each intervention's fraction in turn to the smallest that flips the prediction."""
    for index, edit in enumerate(edits):
        low, high = -1, len(_FRACTIONS)
        best = edits
        while high - low > 1:
            middle = (low + high) // 2
            candidate = (
                *edits[:index],
                replace(edit, fraction=_FRACTIONS[middle]),
                *edits[index + 1 :],
            )
            if get_margins([candidate])[0] < 0:
                high, best = middle, candidate
            else:
                low = middle
        edits = best
    return edits


def _compute_edit_cost(scorer: EditScorer, edits: Interventions) -> tuple[int, float]:
    def count_steps(edit: Intervention) -> float:
        # Normalizing the QRS changes several waves and leads, which one amplitude understates.
        if (edit.feature, edit.value) == ("qrs_shape", "normal"):
            return edit.fraction / _QRS_SHAPE_STEP
        value_range = scorer.get_range(edit)
        return abs(value_range.compute_change(edit.fraction)) / value_range.step

    return len(edits), sum(map(count_steps, edits))


def _verify_flip(
    context: ExplanationContext,
    edits: Interventions,
    column: int,
    boundary: float,
    is_predicted: bool,
) -> tuple[Interventions, Ecg, float] | None:
    """Verify the flip at the ECG's own sampling rate, increasing the fractions if necessary."""
    for extra in (0, 0.05, 0.15, 1):
        larger = sort_interventions(
            replace(edit, fraction=min(edit.fraction + extra, 1.0)) for edit in edits
        )
        trace = Trace.from_ecg(context.recorded, context.beats)
        try:
            for edit in larger:
                trace = edit.apply(trace, seed=context.seed)
        except InfeasibleEditError:
            continue
        score = float(context.model.scores(trace.ecg)[0, column])
        if (score >= boundary) != is_predicted:
            return larger, trace.ecg, score
    return None


def _format_output(output: float, threshold: float) -> str:
    """Format `output` with the fewest decimals, from 2, that distinguish it from `threshold`."""
    decimals = next((k for k in range(2, 5) if round(output, k) != round(threshold, k)), 5)
    return f"{output:.{decimals}f}"


def _build_result(
    scorer: EditScorer,
    target: str,
    boundary: float,
    is_predicted: bool,
    edits: Interventions,
    ecg: Ecg | None,
    after: float,
) -> Counterfactual:
    import pandas as pd

    context, model = scorer.context, scorer.context.model
    column = model.index(target)
    score, output = float(context.scores[column]), float(model.to_outputs(np.array(after)))
    steps = tuple(
        CounterfactualStep(
            edit.feature,
            edit.describe(scorer.trace, value_range),
            value_range.start,
            value_range.interpolate(edit.fraction),
            value_range.unit,
            value_range.lead,
        )
        for edit, value_range in zip(edits, map(scorer.get_range, edits), strict=True)
    )
    without = [edits[:i] + edits[i + 1 :] for i in range(len(edits))]
    score_changes = (
        scorer.score_interventions(without)[:, column] - after
        if len(edits) > 1
        else [score - after] * len(edits)
    )
    names = [f"{edit.feature} {edit.leads or ''}".strip() for edit in edits]
    goal = "withdraws the call" if is_predicted else "brings the call about"
    statement = f"No set of up to {MAX_EDITS} clinical edits was found that {goal}."
    if steps:
        statement = (
            f"The smallest change found that {goal}: {'; '.join(step.text for step in steps)}. "
            f"The {'probability' if model.is_classifier else 'output'} is then "
            f"{_format_output(output, float(model.to_outputs(np.array(boundary))))}."
        )
    return Counterfactual(
        method="counterfactual",
        target=target,
        score=score,
        output=float(model.to_outputs(np.array(score))),
        values=pd.Series(score_changes, names, dtype=float, name=target),
        errors=pd.Series(0.0, names, name=target),
        checks={"flipped": float(bool(steps)), "evaluations": scorer.passes},
        provenance=context.build_provenance(kind="clinical"),
        context=context,
        notes=(statement,),
        called=is_predicted,
        found=bool(steps),
        threshold=float(model.to_outputs(np.array(boundary))),
        after=output,
        steps=steps,
        statement=statement,
        ecg=ecg,
        achieved=None if ecg is None else measure(ecg),
    )
