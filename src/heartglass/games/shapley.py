"""Shapley values: exact where the budget allows, and otherwise sampled, with standard errors."""

import math

import numpy as np

from heartglass.errors import HeartglassError
from heartglass.games.game import Game, GameEstimate, enumerate_masks
from heartglass.games.null_players import find_null_players
from heartglass.games.regression import fit_weighted_regression
from heartglass.games.sampling import PairSampler, check_budget
from heartglass.games.surrogate import MAX_TRAINING_PAIRS, fit_surrogate

_DEFAULT_TOLERANCE = 0.01
_DEFAULT_EVALUATIONS, _EVALUATIONS_PER_PART = 2048, 8
# The budget is multiplied by this when the caller passes `tolerance`.
_TOLERANCE_BUDGET_FACTOR = 16
_MIN_SURROGATE_PAIRS_PER_PART = 2


def compute_shapley(
    game: Game, *, evaluations: int | None = None, tolerance: float | None = None, seed: int = 0
) -> GameEstimate:
    """Shapley values, which sum to the full mask's score minus the empty mask's.

    Sampling stops after about `evaluations`, or once every standard error is under `tolerance`
    times its label's largest value. The defaults are 1% and max(2,048, 8 per part) evaluations, so
    up to 11 parts are exact. The check `relative_error` is the achieved ratio.
    """
    if tolerance is not None and not 0 < tolerance < math.inf:
        raise HeartglassError(f"tolerance must be above 0, such as 0.02; got {tolerance!r}.")
    default_budget = max(_DEFAULT_EVALUATIONS, _EVALUATIONS_PER_PART * game.part_count)
    exact_budget = default_budget if evaluations is None else evaluations
    if evaluations is None:
        evaluations = (
            default_budget if tolerance is None else _TOLERANCE_BUDGET_FACTOR * default_budget
        )
        tolerance = tolerance or _DEFAULT_TOLERANCE
    check_budget(game.part_count, evaluations)

    rng = np.random.default_rng(seed)
    is_active = np.ones(game.part_count, bool)
    if 2**game.part_count > exact_budget:
        is_active = ~find_null_players(game, rng)
    active_game = game if is_active.all() else game.restrict_parts(is_active)
    if 2**active_game.part_count <= exact_budget:
        exact_values = _compute_exact(active_game)
        estimate = exact_values, np.zeros_like(exact_values)
    else:
        estimate = _estimate_by_sampling(active_game, rng, evaluations // 2 - 1, tolerance)
    empty, full = game.score_empty_and_full()
    values, errors = np.zeros((2, game.part_count, len(full)))
    values[is_active], errors[is_active] = estimate
    checks = {
        "baseline_score": empty,
        "completeness_error": np.abs(values.sum(axis=0) - (full - empty)),
        "relative_error": _compute_relative_error(values, errors),
    }
    return GameEstimate(values, errors, checks)


def _compute_exact(game: Game) -> np.ndarray:
    masks = enumerate_masks(game.part_count)
    scores, sizes = game(masks), masks.sum(axis=1)
    size_weights = np.array(
        [1 / (game.part_count * math.comb(game.part_count - 1, k)) for k in range(game.part_count)]
    )
    values = np.empty((game.part_count, scores.shape[1]))
    for part, kept in enumerate(masks.T):
        values[part] = size_weights[sizes[~kept]] @ (scores[kept] - scores[~kept])
    return values


def _compute_relative_error(values: np.ndarray, errors: np.ndarray) -> np.ndarray:
    return errors.max(axis=0) / np.maximum(np.abs(values).max(axis=0), np.finfo(float).tiny)


def _estimate_by_sampling(
    game: Game, rng: np.random.Generator, max_pairs: int, tolerance: float | None
) -> tuple[np.ndarray, np.ndarray]:
    pairs = PairSampler(game, rng, lambda sizes: 1 / (sizes * (game.part_count - sizes)))
    # The first stratum has the largest weight, and null-player detection has cached half of it.
    min_counts = np.where(pairs.stratum_sizes == 1, game.part_count, 1)
    pair_count = max_pairs if tolerance is None else min(max(4 * game.part_count, 128), max_pairs)
    while True:
        # Equal counts per size, which is leverage-score sampling.
        pairs.extend(pair_count, pairs.pair_factors, min_counts)
        values, errors = _estimate_from_pairs(game, pairs, pairs.weights)
        error_ratio = _compute_relative_error(values, errors).max() / (tolerance or math.inf)
        if error_ratio <= 1 or pair_count >= max_pairs:
            return values, errors
        pair_count = min(round(pair_count * np.clip(error_ratio**2, 1.3, 3)), max_pairs)


def _estimate_from_pairs(
    game: Game, pairs: PairSampler, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    empty, full = game.score_empty_and_full()
    kept, removed = pairs.score_pairs()
    odd = (kept - removed) / 2
    values, errors = _fit_kernel_shap(pairs, weights, odd, full - empty)
    if min(len(odd), MAX_TRAINING_PAIRS) < _MIN_SURROGATE_PAIRS_PER_PART * game.part_count:
        return values, errors
    surrogate = fit_surrogate(pairs.masks, odd, weights, np.hypot(values, errors))
    remainder = full - empty - surrogate.values.sum(axis=0)
    residual_values, _ = _fit_kernel_shap(pairs, weights, surrogate.residuals, remainder)
    _, residual_errors = _fit_kernel_shap(pairs, weights, surrogate.loo_residuals, remainder)
    # Leave-one-out residuals already correct for leverage; undo the regression's own correction.
    residual_errors *= math.sqrt(1 - game.part_count / len(odd))
    is_improved = np.linalg.norm(residual_errors, axis=0) < np.linalg.norm(errors, axis=0)
    return np.where(is_improved, surrogate.values + residual_values, values), np.where(
        is_improved, residual_errors, errors
    )


def _fit_kernel_shap(
    pairs: PairSampler, weights: np.ndarray, odd: np.ndarray, total: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """KernelSHAP: weighted regression with the coefficients constrained to sum to `total`."""
    kept_fraction = pairs.masks.mean(axis=1, keepdims=True)
    targets = odd - (kept_fraction - 0.5) * total

    def build_design(chunk: slice) -> np.ndarray:
        return (pairs.masks[chunk] - kept_fraction[chunk])[None]

    fit = fit_weighted_regression(
        build_design,
        targets[None],
        weights[None],
        pairs.compute_population_correction(),
        sum_to_zero=True,
    )
    slopes = fit.coefficients - fit.coefficients.mean(axis=0)
    return slopes + total / len(slopes), fit.errors
