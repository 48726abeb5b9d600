import numpy as np

from heartglass.games import Game, compute_lime, sampling
from heartglass.games.balancing import balance_masks


def test_balancing_decorrelates_parts_and_preserves_sizes_and_fixed_rows():
    rng = np.random.default_rng(0)
    masks = rng.random((120, 40)) < 0.5
    balanced = balance_masks(masks, np.ones(120), np.arange(10, 120), rng)
    assert np.array_equal(balanced.sum(axis=1), masks.sum(axis=1))
    assert np.array_equal(balanced[:10], masks[:10])
    before, after = (np.corrcoef(x.T)[np.triu_indices(40, 1)].std() for x in (masks, balanced))
    assert after < before / 2


def test_balanced_mask_keeps_every_part_equally_often():
    rng = np.random.default_rng(0)
    ordered = np.tile(np.arange(12) < 3, (8, 1))
    first_masks = [
        balance_masks(rng.permuted(ordered, axis=1), np.ones(8), np.arange(8), rng)[0]
        for _ in range(600)
    ]
    np.testing.assert_allclose(np.mean(first_masks, axis=0), 3 / 12, atol=0.06)


def test_balancing_lowers_the_variance_of_lime(monkeypatch):
    weights = np.random.default_rng(0).standard_normal((40, 30)) / 2

    def estimate_variance():
        game = Game(lambda keep: np.tanh((keep - 0.5) @ weights), 40)
        runs = [compute_lime(game, evaluations=240, seed=seed).values for seed in range(8)]
        return np.var(runs, axis=0).mean()

    balanced_variance = estimate_variance()
    monkeypatch.setattr(sampling, "balance_masks", lambda masks, *_: masks)
    assert balanced_variance < 0.8 * estimate_variance()
