"""LIME: a linear surrogate of the game, weighted towards the unperturbed input."""

import math

import numpy as np

from heartglass.errors import HeartglassError
from heartglass.games.game import Game, GameEstimate, enumerate_masks
from heartglass.games.null_players import find_null_players
from heartglass.games.regression import fit_weighted_regression
from heartglass.games.sampling import PairSampler, check_budget


def compute_lime(
    game: Game, *, evaluations: int | None = None, kernel_width: float = 0.25, seed: int = 0
) -> GameEstimate:
    """The surrogate's coefficients, with its weighted R² as the check `r_squared`.

    Masks are sampled uniformly and weighted by a Gaussian kernel of their cosine distance from the
    full mask, as for images in the `lime` package. That package's ridge penalty is omitted: it
    only shrinks the coefficients by an amount that depends on the sample size.
    """
    part_count = game.part_count
    evaluations = max(1024, 8 * part_count) if evaluations is None else evaluations
    check_budget(part_count, evaluations)
    if not 0.05 <= kernel_width < math.inf:
        raise HeartglassError(f"kernel_width must be 0.05 or more; got {kernel_width!r}.")
    rng, initial_count = np.random.default_rng(seed), game.evaluation_count
    if 2**part_count <= evaluations:
        masks = enumerate_masks(part_count)[None]
        scores = game(masks[0])[None]
        is_active = ~find_null_players(game, rng)
        weights, population_correction = np.ones(2**part_count), np.zeros(2**part_count)
    else:
        is_active = ~find_null_players(game, rng)
        used_count = min(game.evaluation_count - initial_count, evaluations // 3)
        pairs = _sample_pairs(game, rng, (evaluations - used_count) // 2)
        masks, scores = np.stack([pairs.masks, ~pairs.masks]), np.stack(pairs.score_pairs())
        weights, population_correction = pairs.weights, pairs.compute_population_correction()
    distance = 1 - np.sqrt(masks.mean(axis=2))
    weights = weights * np.exp(-0.5 * (distance / kernel_width) ** 2)

    def build_design(chunk: slice) -> np.ndarray:
        kept = masks[:, chunk][..., is_active] - 0.5
        return np.concatenate([kept, np.ones((*kept.shape[:2], 1))], axis=2)

    fit = fit_weighted_regression(build_design, scores, weights, population_correction)
    values, errors = np.zeros((2, part_count, scores.shape[2]))
    values[is_active], errors[is_active] = fit.coefficients[:-1], fit.errors[:-1]
    normalized_weights = weights / weights.sum()
    total_variance = np.tensordot(
        normalized_weights, (scores - np.tensordot(normalized_weights, scores)) ** 2
    )
    residual_variance = np.tensordot(normalized_weights, fit.residuals**2)
    varies = np.ptp(scores, axis=(0, 1)) > 0
    r_squared = 1 - np.divide(
        residual_variance, total_variance, out=np.zeros_like(total_variance), where=varies
    )
    return GameEstimate(
        values, errors, {"baseline_score": game.score_empty_and_full()[0], "r_squared": r_squared}
    )


def _sample_pairs(game: Game, rng: np.random.Generator, pair_count: int) -> PairSampler:
    """Sample pairs in proportion to each stratum's size."""

    def compute_relative_counts(sizes: np.ndarray) -> np.ndarray:
        log_combinations = np.cumsum(np.log((game.part_count + 1 - sizes) / sizes))
        return np.exp(log_combinations - log_combinations.max())

    pairs = PairSampler(game, rng, compute_relative_counts)
    pairs.extend(pair_count, pairs.mass, np.zeros_like(pairs.stratum_sizes))
    return pairs
