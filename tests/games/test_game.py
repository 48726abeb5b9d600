import numpy as np
import pytest

from heartglass import HeartglassError
from heartglass.games import Game, compute_lime, compute_occlusion, compute_shapley
from tests.games.toy_games import build_tanh_game


def test_no_mask_is_evaluated_twice_across_methods_and_labels():
    scored_masks, score_masks = [], build_tanh_game(7)
    game = Game(lambda keep: scored_masks.append(keep) or score_masks(keep), 7)
    for method in (compute_occlusion, compute_shapley, compute_lime):
        for label in (0, 1):
            method(game.select_labels([label]))
    assert len(np.vstack(scored_masks)) == game.evaluation_count == 2**7


def test_cached_scores_match_direct_evaluation():
    rng, score_masks = np.random.default_rng(0), build_tanh_game(70)
    game, masks = Game(score_masks, 70), rng.random((300, 70)) < 0.5
    for _ in range(5):
        requested = masks[rng.integers(300, size=100)]
        np.testing.assert_allclose(game(requested), score_masks(requested), atol=1e-12)


def test_occlusion_is_the_loss_from_removing_one_part():
    slopes = np.arange(3000.0)
    game = Game(lambda keep: keep @ slopes + 10 * (keep[:, 0] & keep[:, 1]), 3000)
    result = compute_occlusion(game)
    np.testing.assert_allclose(result.values[:, 0], slopes + 10 * (slopes < 2))
    assert result.checks["additivity_gap"][0] == pytest.approx(10)


def test_non_finite_score_raises():
    with pytest.raises(HeartglassError, match="NaN or infinity"):
        compute_shapley(Game(lambda keep: np.where(keep.any(axis=1), 1, np.nan), 3))
