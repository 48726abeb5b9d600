"""Attribution estimators for a cooperative game: a function from keep-masks to label scores."""

from collections.abc import Callable

from heartglass.games.game import Game, GameEstimate, ScoreCache
from heartglass.games.lime import compute_lime
from heartglass.games.occlusion import compute_occlusion
from heartglass.games.shapley import compute_shapley

ESTIMATORS: dict[str, Callable[..., GameEstimate]] = {
    "shapley": compute_shapley,
    "lime": compute_lime,
    "occlusion": compute_occlusion,
}

__all__ = [
    "ESTIMATORS",
    "Game",
    "GameEstimate",
    "ScoreCache",
    "compute_lime",
    "compute_occlusion",
    "compute_shapley",
]
