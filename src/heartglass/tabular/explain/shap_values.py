"""SHAP values per original feature: exact for trees and linear models, otherwise sampled."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from heartglass.games import Game, compute_shapley
from heartglass.games.game import MAX_CHUNK_ELEMENTS, enumerate_masks
from heartglass.tabular.modeling.pipeline import RiskPipeline
from heartglass.tabular.modeling.predictors import LinearPredictor
from heartglass.tabular.modeling.trees import TreeEnsemble

BACKGROUND_ROWS = 24
# Coalitions sampled per row: for global summaries, and for rows explained individually.
EVALUATIONS, CASE_EVALUATIONS = 192, 2048
_ROWS_PER_GAME, _TYPICAL_FEATURE_COUNT = 32, 30


class ShapResult(NamedTuple):
    """`values` (rows, features) sum to each row's score minus `base`. `errors` are SEs."""

    values: np.ndarray
    errors: np.ndarray
    base: float


def is_exact(model: RiskPipeline) -> bool:
    return isinstance(model.predictor, TreeEnsemble | LinearPredictor)


def limit_row_count(max_rows: int, feature_count: int) -> int:
    """Reduce `max_rows` for a wide table, where each row needs more coalitions."""
    return int(np.clip(max_rows * _TYPICAL_FEATURE_COUNT // feature_count, max_rows // 6, max_rows))


def select_background(model: RiskPipeline, values: np.ndarray) -> np.ndarray:
    """Select background rows at evenly spaced quantiles of the model's score."""
    if is_exact(model):
        return values[:0]
    indices = (np.arange(BACKGROUND_ROWS) + 0.5) / BACKGROUND_ROWS * len(values)
    return values[np.argsort(model.score(values), kind="stable")[indices.astype(int)]]


def compute_shap_values(
    model: RiskPipeline,
    rows: np.ndarray,
    background: np.ndarray,
    *,
    evaluations: int = EVALUATIONS,
    seed: int = 0,
) -> ShapResult:
    predictor, feature_count = model.predictor, rows.shape[1]
    if isinstance(predictor, TreeEnsemble):
        values = predictor.compute_shap(model.encode(rows))[0]
        errors = np.zeros_like(values)
    elif isinstance(predictor, LinearPredictor):
        terms = (model.encode(rows) - predictor.means) * predictor.slopes
        starts = np.searchsorted(model.preprocessor.source_features, np.arange(feature_count))
        values, errors = np.add.reduceat(terms, starts, axis=1), np.zeros(rows.shape)
    else:
        results = [
            compute_shapley(
                _build_game(model, batch, background, np.arange(feature_count)),
                evaluations=max(evaluations, 6 * feature_count),
                seed=seed,
            )
            for batch in np.array_split(rows, -(-len(rows) // _ROWS_PER_GAME))
        ]
        values = np.vstack([result.values.T for result in results])
        errors = np.vstack([result.errors.T for result in results])
    return ShapResult(values, errors, float(model.score(rows[:1])[0] - values[0].sum()))


def compute_shap_interactions(
    model: RiskPipeline, rows: np.ndarray, background: np.ndarray, paired: Sequence[int]
) -> np.ndarray:
    """Compute SHAP interaction values (rows, paired, paired), with a zero diagonal.

    Except for trees and linear models, all features outside `paired` form one player.
    """
    if isinstance(model.predictor, TreeEnsemble):
        return model.predictor.compute_shap(model.encode(rows), paired)[1]
    values = np.zeros((len(rows), len(paired), len(paired)))
    if isinstance(model.predictor, LinearPredictor):
        return values
    player_of = np.full(rows.shape[1], len(paired))
    player_of[list(paired)] = np.arange(len(paired))
    game = _build_game(model, rows, background, player_of)
    masks = enumerate_masks(game.part_count)
    scores = game(masks)
    for first, second in combinations(range(len(paired)), 2):
        # Half of `second`'s Shapley value in the game of `first`'s marginal contributions.
        marginals = scores[masks[:, first]] - scores[~masks[:, first]]
        marginal_game = Game(
            lambda keep, v=marginals: v[keep @ (1 << np.arange(keep.shape[1]))],  # type: ignore[misc]
            game.part_count - 1,
        )
        values[:, first, second] = values[:, second, first] = (
            compute_shapley(marginal_game).values[second - 1] / 2
        )
    return values


def _build_game(
    model: RiskPipeline, rows: np.ndarray, background: np.ndarray, player_of: np.ndarray
) -> Game:
    """Build a game with one output per row. Rows are encoded once, before masking."""
    encoded_rows, encoded_background = model.encode(rows), model.encode(background)
    player_of_input = player_of[model.preprocessor.source_features]

    def score_coalitions(keep: np.ndarray) -> np.ndarray:
        scores = []
        batch_count = (
            8 * len(keep) * len(encoded_rows) * encoded_background.size // MAX_CHUNK_ELEMENTS + 1
        )
        for masks in np.array_split(keep[:, player_of_input], min(batch_count, len(keep))):
            mixed = np.where(masks[:, None, None], encoded_rows[:, None], encoded_background)
            batch_scores = model.predictor.score(mixed.reshape(-1, encoded_rows.shape[1]))
            scores.append(batch_scores.reshape(mixed.shape[:3]).mean(axis=2))
        return np.vstack(scores)

    return Game(score_coalitions, int(player_of.max()) + 1)
