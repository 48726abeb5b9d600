"""Contextual importance: the score's sensitivity to perturbations of each clinical feature."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np

from heartglass.explainers.context import ExplanationContext
from heartglass.explainers.editing.dose_response import (
    DoseResponse,
    compute_dose_response,
    get_threshold_score,
)
from heartglass.explainers.editing.edit_scorer import EditScorer
from heartglass.explainers.editing.features import FEATURES, Perturbation
from heartglass.explainers.editing.interventions import build_opposite_intervention
from heartglass.explainers.options import check_count
from heartglass.explainers.result import Explanation

if TYPE_CHECKING:
    import pandas as pd

PAPER_DRAWS = 100
_MAX_DRAWS = 10_000
_DRAWS_PER_SHAM = 3
_MAX_CURVES, _MAX_PAIRS = 4, 3
_GOLDEN_RATIO_CONJUGATE = 0.6180339887


@dataclass(frozen=True)
class FeatureInteraction:
    """Two features with a non-additive effect. `alone` and `together` are score changes."""

    features: tuple[str, str]
    edits: tuple[str, str]
    alone: tuple[float, float]
    together: float


@dataclass(frozen=True, eq=False, kw_only=True)
class ContextualExplanation(Explanation):
    """`values` are mean absolute score changes minus the sham's; `errors` are standard errors.

    A feature is significant if its value exceeds `line` by two standard errors. `table` has a row
    per feature: `mean`, `sd`, `sham`, `direction` (the mean change when the feature is made
    `more`), `size`, `draws` and `significant`. If the ECG lacks a feature, its `draws` and value
    are 0.
    """

    table: pd.DataFrame
    line: float
    pairs: tuple[FeatureInteraction, ...] = ()
    curves: tuple[DoseResponse, ...] = ()

    @property
    def significant(self) -> list[str]:
        """The significant features, by descending value."""
        return list(self.values[self.table["significant"]].sort_values(ascending=False).index)


class PerturbationSampler:
    """Samples perturbations and shams, and stores the score change of every label."""

    def __init__(self, scorer: EditScorer) -> None:
        self.scorer = scorer
        self._samples: dict[Perturbation, tuple[np.ndarray, np.ndarray]] = {}
        self._rng = np.random.default_rng(scorer.context.seed)

    def extend(self, features: Iterable[str], draws: int) -> None:
        """Sample until each of `features` has `draws` perturbations."""
        for feature in (FEATURES[name] for name in features):
            is_one_sided = feature.is_one_sided(self.scorer.trace)
            self._extend(feature.perturb, draws, is_one_sided)
            self._extend(feature.sham, max(draws // _DRAWS_PER_SHAM, 4), is_one_sided)

    def _extend(self, perturb: Perturbation, draws: int, is_one_sided: bool) -> None:
        scorer = self.scorer
        amounts, changes = self._samples.get(
            perturb, (np.empty(0), np.empty((0, len(scorer.base_scores))))
        )
        # Antithetic pairs from a low-discrepancy sequence converge faster than independent draws.
        draw_indices = np.arange(len(amounts), draws)
        sizes = (
            0.5
            + (
                self._rng.random()
                + (draw_indices if is_one_sided else draw_indices // 2) * _GOLDEN_RATIO_CONJUGATE
            )
            % 1
        )
        new_amounts = sizes if is_one_sided else sizes * (-1.0) ** draw_indices
        scores = scorer.score(
            [partial(perturb, scorer.trace, k, self._rng) for k in new_amounts.tolist()]
        )
        self._samples[perturb] = (
            np.append(amounts, new_amounts),
            np.vstack([changes, scores - scorer.base_scores]),
        )

    def _get_changes(self, perturb: Perturbation, column: int) -> tuple[np.ndarray, np.ndarray]:
        amounts, changes = self._samples[perturb]
        possible = ~np.isnan(changes[:, column])
        return amounts[possible], changes[possible, column]

    def build_explanation(self, target: str) -> ContextualExplanation:
        import pandas as pd

        context = self.scorer.context
        column = context.model.index(target)
        score = float(context.scores[column])
        shams = {f.sham: np.abs(self._get_changes(f.sham, column)[1]) for f in FEATURES.values()}
        pooled = np.concatenate([[0.0], *shams.values()])
        # The floor covers rounding error in a model that is invariant to the shams.
        line = max(float(pooled.mean() + 2 * pooled.std()), 1e-4 * (1 + abs(score)))
        rows = {}
        for name, feature in FEATURES.items():
            amounts, changes = self._get_changes(feature.perturb, column)
            sizes, draws = np.abs(changes), len(changes)
            sham = float(shams[feature.sham].mean()) if draws and len(shams[feature.sham]) else 0.0
            rows[name] = {
                "mean": sizes.sum() / max(draws, 1),
                "sd": sizes.std(ddof=1) if draws > 1 else 0.0,
                "sham": sham,
                "direction": np.sign(amounts) @ changes / max(draws, 1),
                "more": feature.positive_effect,
                "size": feature.size,
                "draws": draws,
            }
        table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("feature")
        values = (table["mean"] - table["sham"]).rename(target)
        errors = (table["sd"] / np.sqrt(table["draws"].clip(lower=1))).rename(target)
        table["significant"] = (values - 2 * errors > line) & (table["draws"] > 1)
        return ContextualExplanation(
            method="contextual",
            target=target,
            score=score,
            output=float(context.model.to_outputs(np.array(score))),
            values=values,
            errors=errors,
            checks={"sham_mean": float(pooled.mean()), "evaluations": self.scorer.passes},
            provenance=context.build_provenance(draws=int(table["draws"].max())),
            context=context,
            table=table,
            line=line,
        )


def find_interactions(
    scorer: EditScorer, target: str, features: Sequence[str], line: float
) -> list[FeatureInteraction]:
    """Find pairs that flip the prediction only jointly, or whose effect is superadditive."""
    column, threshold = (scorer.context.model.index(target), get_threshold_score(scorer, target))
    edits = [build_opposite_intervention(scorer.trace, feature) for feature in features]
    base = scorer.base_scores[column]
    alone = dict(
        zip(
            edits,
            scorer.score_interventions([[edit] for edit in edits])[:, column] - base,
            strict=True,
        )
    )
    pairs = list(combinations([edit for edit in edits if not np.isnan(alone[edit])], 2))

    def is_flipped(change: float) -> bool:
        return threshold is not None and (base >= threshold) != (base + change >= threshold)

    interactions = []
    for (a, b), change in zip(
        pairs, scorer.score_interventions(pairs)[:, column] - base, strict=True
    ):
        only_together = is_flipped(change) and not is_flipped(alone[a]) and not is_flipped(alone[b])
        is_superadditive = abs(change) > 2 * (abs(alone[a]) + abs(alone[b])) + 4 * line
        if not np.isnan(change) and (only_together or is_superadditive):
            descriptions = (
                a.describe(scorer.trace, scorer.get_range(a)),
                b.describe(scorer.trace, scorer.get_range(b)),
            )
            interactions.append(
                FeatureInteraction(
                    (a.feature, b.feature), descriptions, (alone[a], alone[b]), change
                )
            )
    return sorted(interactions, key=lambda pair: -abs(pair.together))[:_MAX_PAIRS]


def explain_contextual(
    context: ExplanationContext, target: str, *, draws: int = 32
) -> ContextualExplanation:
    """Perturb each of ten clinical features `draws` times. The model may be a black box."""
    check_count("draws", draws, 2, _MAX_DRAWS)
    scorer = EditScorer(context)
    sampler = PerturbationSampler(scorer)
    sampler.extend(FEATURES, draws)
    result = sampler.build_explanation(target)
    testable = list(result.table.index[result.table["draws"] > 0])
    pairs = find_interactions(scorer, target, testable, result.line)
    edits = [
        build_opposite_intervention(scorer.trace, feature)
        for feature in result.significant[:_MAX_CURVES]
    ]
    possible = ~np.isnan(scorer.score_interventions([[edit] for edit in edits])[:, 0])
    curves = [
        compute_dose_response(scorer, target, m)
        for m, is_possible in zip(edits, possible, strict=True)
        if is_possible
    ]
    notes = [
        f"{FEATURES[pair.features[0]].title} and {FEATURES[pair.features[1]].phrase} act together: "
        f"changing both moves the score by {pair.together:+.2f}, against {pair.alone[0]:+.2f} "
        f"and {pair.alone[1]:+.2f} alone."
        for pair in pairs
    ]
    if untestable := [FEATURES[name].phrase for name in FEATURES if name not in testable]:
        notes.append(f"Not testable on this ECG: {', '.join(untestable)}.")
    return replace(result, pairs=tuple(pairs), curves=tuple(curves), notes=tuple(notes))
