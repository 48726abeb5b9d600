"""Games with known Shapley values."""

import itertools

import numpy as np


def compute_shapley_by_permutations(score_masks, part_count):
    """Shapley values by definition: the mean marginal contribution over all permutations."""
    ranks = np.array(list(itertools.permutations(range(part_count))))
    gains = [
        score_masks(ranks <= ranks[:, [i]]) - score_masks(ranks < ranks[:, [i]])
        for i in range(part_count)
    ]
    return np.mean(gains, axis=1)


def build_unanimity_game(part_count, seed=0, *, terms=60, labels=2):
    """A sum of unanimity games, and its Shapley values: each payoff is split equally."""
    rng = np.random.default_rng(seed)
    inclusion_rates = rng.exponential(size=part_count)
    ranks = np.argsort(
        np.argsort(rng.exponential(size=(terms, part_count)) / inclusion_rates), axis=1
    )
    coalitions = np.vstack([np.eye(part_count), ranks < rng.integers(2, 6, (terms, 1))]).astype(
        float
    )
    payoffs, sizes = rng.standard_normal((len(coalitions), labels)), coalitions.sum(axis=1)
    return (lambda keep: (keep @ coalitions.T == sizes) @ payoffs), (coalitions.T / sizes) @ payoffs


def build_tanh_game(part_count, seed=0):
    """A small neural network, with interactions of every order."""
    rng = np.random.default_rng(seed)
    hidden_weights = rng.standard_normal((part_count, 8)) * rng.exponential(size=(part_count, 1))
    output_weights = rng.standard_normal((8, 2))
    return lambda keep: np.tanh(keep @ hidden_weights / part_count**0.5) @ output_weights
