import numpy as np
import pytest
from lime.lime_base import LimeBase
from sklearn.linear_model import LinearRegression
from sklearn.metrics import pairwise_distances

from heartglass import HeartglassError
from heartglass.games import Game, compute_lime
from heartglass.games.game import enumerate_masks
from tests.games.toy_games import build_tanh_game


def run_lime_package(score_masks, part_count):
    masks = enumerate_masks(part_count)[::-1].astype(float)
    distances = pairwise_distances(masks, masks[:1], metric="cosine").ravel()
    base = LimeBase(lambda d: np.sqrt(np.exp(-(d**2) / 0.25**2)))
    _, slopes, r_squared, _ = base.explain_instance_with_data(
        masks, score_masks(masks), distances, 0, part_count, "none", LinearRegression()
    )
    return np.array([slope for _, slope in sorted(slopes)]), r_squared


def test_slopes_and_fit_match_the_lime_package():
    score_masks = build_tanh_game(8)
    slopes, r_squared = run_lime_package(score_masks, 8)
    result = compute_lime(Game(score_masks, 8))
    np.testing.assert_allclose(result.values[:, 0], slopes, atol=1e-8)
    assert result.checks["r_squared"][0] == pytest.approx(r_squared)
    assert not result.errors.any()


@pytest.mark.parametrize("part_count", [13, 14])
def test_sampled_slopes_are_unbiased_with_calibrated_errors(part_count):
    score_masks = build_tanh_game(part_count)
    slopes, _ = run_lime_package(score_masks, part_count)
    runs = [
        compute_lime(Game(score_masks, part_count), evaluations=300, seed=seed)
        for seed in range(40)
    ]
    z_scores = np.array([(run.values[:, 0] - slopes) / run.errors[:, 0] for run in runs])
    assert 0.75 < z_scores.std() < 1.25
    assert np.abs(z_scores.mean(axis=0)).max() < 0.7


@pytest.mark.parametrize("part_count", [1, 12, 300])
def test_additive_game_is_recovered_exactly(part_count):
    slopes = np.random.default_rng(0).standard_normal(part_count)
    game = Game(lambda keep: keep @ slopes + 3, part_count)
    result = compute_lime(game, evaluations=4 * part_count)
    np.testing.assert_allclose(result.values[:, 0], slopes, atol=1e-6)
    assert result.checks["r_squared"][0] == pytest.approx(1)
    assert game.evaluation_count <= 4 * part_count


@pytest.mark.parametrize("part_count", [8, 30])
def test_null_player_gets_exactly_zero(part_count):
    result = compute_lime(Game(lambda keep: build_tanh_game(5)(keep[:, :5]), part_count))
    assert result.values[:5].all()
    assert not result.values[5:].any()


def test_zero_kernel_width_raises():
    with pytest.raises(HeartglassError, match="kernel_width"):
        compute_lime(Game(build_tanh_game(4), 4), kernel_width=0)
