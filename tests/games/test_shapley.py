import tracemalloc

import numpy as np
import pytest

from heartglass import HeartglassError
from heartglass.games import Game, compute_shapley
from heartglass.games.sampling import PairSampler
from tests.games.toy_games import (
    build_tanh_game,
    build_unanimity_game,
    compute_shapley_by_permutations,
)


@pytest.mark.parametrize("part_count", [1, 2, 3, 6])
def test_exact_values_match_the_definition(part_count):
    score_masks = build_tanh_game(part_count)
    result = compute_shapley(Game(score_masks, part_count))
    np.testing.assert_allclose(
        result.values, compute_shapley_by_permutations(score_masks, part_count), atol=1e-12
    )
    assert not result.errors.any()


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_exact_values_match_shap():
    import shap

    score_masks = build_tanh_game(9)
    explainer = shap.KernelExplainer(score_masks, np.zeros((1, 9)))
    expected = explainer.shap_values(np.ones(9), nsamples=2**9, l1_reg=False, silent=True)
    np.testing.assert_allclose(compute_shapley(Game(score_masks, 9)).values, expected, atol=1e-8)


@pytest.mark.parametrize(
    ("part_count", "evaluations"), [(11, 700), (25, 150), (24, 600), (60, 600)]
)
def test_sampled_values_are_efficient_with_calibrated_errors(part_count, evaluations):
    z_scores = []
    for seed in range(10):
        score_masks, expected = build_unanimity_game(part_count, seed)
        game = Game(score_masks, part_count)
        result = compute_shapley(game, evaluations=evaluations, seed=seed)
        np.testing.assert_allclose(result.values.sum(axis=0), expected.sum(axis=0), atol=1e-8)
        assert game.evaluation_count <= evaluations
        z_scores.append((result.values - expected) / result.errors)
    assert 0.6 < np.sqrt(np.mean(np.square(z_scores))) < 1.25
    assert np.mean(np.abs(z_scores) < 2) > 0.9


def test_errors_are_calibrated_above_max_training_pairs():
    score_masks, expected = build_unanimity_game(40, labels=6)
    result = compute_shapley(Game(score_masks, 40), evaluations=8000)
    assert 0.7 < np.sqrt(np.mean(((result.values - expected) / result.errors) ** 2)) < 1.25


def test_surrogate_halves_the_variance(monkeypatch):
    score_masks, expected = build_unanimity_game(24)

    def compute_error():
        return np.linalg.norm(
            compute_shapley(Game(score_masks, 24), evaluations=1000).values - expected
        )

    surrogate_error = compute_error()
    monkeypatch.setitem(compute_shapley.__globals__, "MAX_TRAINING_PAIRS", 0)
    assert surrogate_error**2 < compute_error() ** 2 / 2


def test_pairing_makes_a_game_of_pairwise_interactions_exact():
    coupling = np.random.default_rng(0).standard_normal((30, 30))
    game = Game(lambda keep: ((keep @ coupling) * keep).sum(axis=1), 30)
    expected = (coupling.sum(axis=0) + coupling.sum(axis=1)) / 2
    np.testing.assert_allclose(
        compute_shapley(game, evaluations=120).values[:, 0], expected, atol=1e-6
    )


def test_sampling_stops_at_tolerance():
    score_masks, expected = build_unanimity_game(30)
    evaluation_counts = []
    for tolerance in (0.1, 0.02):
        game = Game(score_masks, 30)
        result = compute_shapley(game, tolerance=tolerance)
        assert (result.checks["relative_error"] <= tolerance).all()
        assert np.abs(result.values - expected).max() < 4 * tolerance * np.abs(expected).max()
        evaluation_counts.append(game.evaluation_count)
    assert evaluation_counts[0] < evaluation_counts[1] < 4000


@pytest.mark.parametrize("active", [0, 1, 5, 20])
def test_null_player_gets_exactly_zero(active):
    score_masks = build_tanh_game(max(active, 1))
    game = Game(
        lambda keep: score_masks(keep[:, :active] if active else np.ones((len(keep), 1))), 40
    )
    result = compute_shapley(game, evaluations=400)
    assert not result.values[active:].any()
    assert result.values[:active].all()


def test_interaction_only_part_is_not_a_null_player():
    def score_masks(keep):
        return build_tanh_game(14)(keep[:, :14]) + 5 * (
            keep[:, [14]] & keep[:, [0]] & ~keep[:, [1]]
        )

    result = compute_shapley(Game(score_masks, 20), evaluations=2000)
    np.testing.assert_allclose(result.values[14], 5 / 6, atol=0.1)
    assert not result.values[15:].any()


def test_eight_hundred_parts_in_bounded_memory():
    score_masks, expected = build_unanimity_game(800, labels=1)
    tracemalloc.start()
    result = compute_shapley(Game(score_masks, 800))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6
    assert 0.7 < np.linalg.norm(result.values - expected) / np.linalg.norm(result.errors) < 1.3


def test_seed_fixes_the_result():
    first, repeated, other = (
        compute_shapley(Game(build_tanh_game(20), 20), evaluations=200, seed=seed).values
        for seed in (1, 1, 2)
    )
    assert (first == repeated).all()
    assert (first != other).any()


@pytest.mark.parametrize("part_count", [2, 7, 8])
def test_pairs_are_unique_and_exhaustive(part_count):
    pairs = PairSampler(
        Game(build_tanh_game(part_count), part_count), np.random.default_rng(0), np.ones_like
    )
    for total in (10, 40, 1000):
        pairs.extend(total, pairs.pair_factors, np.ones(part_count // 2, int))
        both = np.vstack([pairs.masks, ~pairs.masks])
        assert len(np.unique(both, axis=0)) == len(both) <= 2 * total
    assert len(both) == 2**part_count - 2


@pytest.mark.parametrize(
    ("part_count", "options", "message"),
    [
        (30, {"evaluations": 50}, "at least 120 for 30 parts"),
        (30, {"evaluations": 500.5}, "an integer"),
        (30, {"tolerance": 0}, "tolerance must be above 0"),
        (5000, {}, "fewer, larger parts"),
    ],
)
def test_invalid_options_raise(part_count, options, message):
    with pytest.raises(HeartglassError, match=message):
        compute_shapley(Game(build_tanh_game(part_count), part_count), **options)
