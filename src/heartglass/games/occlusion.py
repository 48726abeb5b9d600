"""Occlusion: the score drop when one part is removed."""

import numpy as np

from heartglass.games.game import Game, GameEstimate


def compute_occlusion(game: Game) -> GameEstimate:
    """Exact values. `additivity_gap` is their sum minus the drop when all parts are removed.

    The gap is zero for an additive game, and grows with redundancy or interaction between parts.
    """
    occluded_scores = game.score_flips(np.ones(game.part_count, bool), np.arange(game.part_count))
    empty, full = game.score_empty_and_full()
    values = full - occluded_scores
    checks = {"baseline_score": empty, "additivity_gap": values.sum(axis=0) - (full - empty)}
    return GameEstimate(values, np.zeros_like(values), checks)
