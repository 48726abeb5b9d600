"""Detect null players, to which a sampled regression would assign noise instead of zero."""

import numpy as np

from heartglass.games.game import Game

# The relative rounding difference of a float32 score between two batches.
_RELATIVE_TOLERANCE = 2e-6
_CONTEXT_COUNT = 48
_MAX_ATTEMPTS = 3


def find_null_players(game: Game, rng: np.random.Generator) -> np.ndarray:
    """A mask of the parts that change no score, alone or jointly, in any tested context."""
    tolerance = _RELATIVE_TOLERANCE * np.abs(game.score_empty_and_full()).max(axis=0)

    def is_unchanged(scores: np.ndarray, other_scores: np.ndarray) -> np.ndarray:
        return (np.abs(scores - other_scores) <= tolerance).all(axis=1)

    is_null = np.ones(game.part_count, bool)
    screening_contexts = [np.ones(game.part_count, bool), np.zeros(game.part_count, bool)]
    for _ in range(_MAX_ATTEMPTS):
        for context in screening_contexts:
            flipped = game.score_flips(context, np.flatnonzero(is_null))
            is_null[is_null] = is_unchanged(flipped, game(context[None]))
            if not is_null.any():
                return is_null
        # Other parts can mask an effect (as in a maximum), so flip all candidates together in
        # random contexts.
        keep_probability = np.linspace(0.1, 0.9, _CONTEXT_COUNT)[:, None]
        contexts = rng.random((_CONTEXT_COUNT, game.part_count)) < keep_probability
        counterexamples = contexts[~is_unchanged(game(contexts), game(contexts ^ is_null))]
        if not len(counterexamples):
            return is_null
        screening_contexts = [*counterexamples[:2], *counterexamples[:2] ^ is_null]
    return np.zeros(game.part_count, bool)
