"""Shapley values, LIME and occlusion over the parts of an ECG."""

from collections.abc import Callable, Sequence
from functools import partial
from numbers import Integral
from typing import Any, Unpack
from weakref import WeakKeyDictionary

import numpy as np

from heartglass import games
from heartglass.errors import check_choice
from heartglass.explainers.context import ExplanationContext
from heartglass.explainers.masking.masked_scorer import MaskedScorer
from heartglass.explainers.partition import AggregationOptions, Partition, partition_ecg
from heartglass.explainers.removal import build_baseline
from heartglass.explainers.result import Explanation
from heartglass.explainers.tabular_parts import add_signal_share, find_tabular_parts

_ESTIMATORS: dict[str, Callable[..., games.GameEstimate]] = {
    "shapley": games.compute_shapley,
    "lime": games.compute_lime,
    "occlusion": games.compute_occlusion,
}
_DEFAULT_PASSES = 1024
_MIN_R_SQUARED, _MAX_RELATIVE_ERROR = 0.5, 0.1

# Cached scores of all labels by mask, shared by every method and target of a context.
_SCORE_CACHES: WeakKeyDictionary[ExplanationContext, dict[tuple, games.ScoreCache]] = (
    WeakKeyDictionary()
)


def explain_shapley(
    context: ExplanationContext,
    target: str,
    *,
    removal: str = "isoelectric",
    evaluations: int | None = None,
    tolerance: float | None = None,
    **options: Unpack[AggregationOptions],
) -> Explanation:
    """Compute each part's Shapley value for the score change from the baseline to the ECG.

    Exact up to 11 parts. Above that, sampling stops after about `evaluations` forward passes, or
    once every standard error is below `tolerance` times the largest value.
    """
    settings: dict[str, Any] = {"evaluations": evaluations, "tolerance": tolerance, **options}
    return explain_targets(context, [target], method="shapley", removal=removal, **settings)[target]


def explain_lime(
    context: ExplanationContext,
    target: str,
    *,
    removal: str = "isoelectric",
    evaluations: int | None = None,
    kernel_width: float = 0.25,
    **options: Unpack[AggregationOptions],
) -> Explanation:
    """Compute the coefficients of a local linear surrogate. `checks["r_squared"]` is its fit."""
    settings: dict[str, Any] = {"evaluations": evaluations, "kernel_width": kernel_width, **options}
    return explain_targets(context, [target], method="lime", removal=removal, **settings)[target]


def explain_occlusion(
    context: ExplanationContext,
    target: str,
    *,
    removal: str = "isoelectric",
    **options: Unpack[AggregationOptions],
) -> Explanation:
    """Compute the score minus the score with one part removed, for each part."""
    return explain_targets(context, [target], method="occlusion", removal=removal, **options)[
        target
    ]


def explain_targets(
    context: ExplanationContext,
    targets: Sequence[str],
    *,
    method: str = "shapley",
    over: str = "waves",
    removal: str = "isoelectric",
    window_ms: float = 100.0,
    derive_limbs: bool = True,
    join_limbs: bool = False,
    **options: Any,
) -> dict[str, Explanation]:
    """Explain each target from one set of evaluations. `options` are passed to the estimator."""
    import pandas as pd

    check_choice("method", method, _ESTIMATORS)
    if not targets:
        return {}
    partition_options: dict[str, Any] = {"over": over, "derive_limbs": derive_limbs}
    partition_options["join_limbs"] = join_limbs
    if over == "windows":
        partition_options["window_ms"] = window_ms
    model = context.model
    labels = [model.index(target) for target in targets]
    partition = partition_ecg(context, **partition_options)
    estimate, is_occlusion = _ESTIMATORS[method], method == "occlusion"
    tabular = find_tabular_parts(context)
    names = [*partition.names, *tabular.names]
    passes = len(names)
    if not is_occlusion:
        requested = options.get("evaluations")
        default_passes = max(_DEFAULT_PASSES, 8 * len(names))
        passes = min(
            2 ** len(names),
            int(requested) if isinstance(requested, Integral) else default_passes,
        )
        estimate = partial(estimate, seed=context.seed)
    game = build_game(
        context, partition, removal, passes=passes, is_occlusion=is_occlusion
    ).select_labels(labels)
    estimates = estimate(game, **options)
    provenance = context.build_provenance(**partition_options, removal=removal, **options)
    explanations = {}
    for column, (target, score) in enumerate(zip(targets, context.scores[labels], strict=True)):
        checks = {
            name: float(check_values[column]) for name, check_values in estimates.checks.items()
        }
        signal_values, tabular_values = np.split(estimates.values[:, column], [len(partition)])
        explanation = Explanation(
            method=method,
            target=target,
            score=float(score),
            output=float(model.to_outputs(score)),
            values=pd.Series(estimates.values[:, column], names, name=target),
            errors=pd.Series(estimates.errors[:, column], names, name=target),
            checks=checks | {"evaluations": game.evaluation_count},
            provenance=provenance,
            map=partition.expand_values(signal_values) * (context.valid is None or context.valid),
            context=context,
            notes=_build_notes(checks),
            partition=partition,
            is_piecewise_constant=True,
            removal=removal,
            baseline_score=checks.get("baseline_score"),
        )
        if tabular.names:
            explanation = add_signal_share(explanation, np.abs(signal_values).sum(), tabular_values)
        explanations[target] = explanation
    return explanations


def build_game(
    context: ExplanationContext,
    partition: Partition,
    removal: str,
    *,
    passes: int,
    is_occlusion: bool = False,
) -> games.Game:
    """Build the game of all labels on `partition` and the tabular parts, cached per context."""
    baseline = build_baseline(context, removal)
    tabular = find_tabular_parts(context)
    masked_scorer = MaskedScorer(
        context.model,
        context.ecg,
        partition,
        baseline,
        passes=passes,
        is_occlusion=is_occlusion,
        tabular=tabular,
    )
    key = (
        removal,
        *(
            a.tobytes()
            for a in (partition.segment_indices.astype(np.int32), partition.group_indices)
        ),
    )
    cache = _SCORE_CACHES.setdefault(context, {}).setdefault(key, games.ScoreCache())
    return games.Game(masked_scorer, len(partition) + len(tabular.names), cache=cache)


def _build_notes(checks: dict[str, float]) -> tuple[str, ...]:
    if (fit := checks.get("r_squared", 1)) < _MIN_R_SQUARED:
        return (f"The linear surrogate explains only {fit:.0%} of the model's behaviour here.",)
    if (error := checks.get("relative_error", 0)) > _MAX_RELATIVE_ERROR:
        return (f"Standard errors reach {error:.0%} of the largest value. Raise evaluations.",)
    return ()
