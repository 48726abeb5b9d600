"""Sample masks in complementary pairs, stratified by size and without replacement.

Pairing a mask with its complement cancels all even-order interactions, and most of the variance.
"""

import math
from collections.abc import Callable
from numbers import Integral

import numpy as np

from heartglass.errors import HeartglassError
from heartglass.games.balancing import balance_masks
from heartglass.games.game import Game

# The regression inverts a matrix of this order, in cubic time.
MAX_PARTS = 4096
_MIN_EVALUATIONS_PER_PART = 4
_MAX_STRATUM_CAPACITY = 10**15
_MIN_CAPACITY_RATIO = 16

# Maps the sizes 1, 2, ... to the total regression weight of the masks of each size.
type SizeWeight = Callable[[np.ndarray], np.ndarray]


def check_budget(part_count: int, evaluations: object) -> None:
    if part_count > MAX_PARTS:
        raise HeartglassError(
            f"there are {part_count} parts, but this method takes up to {MAX_PARTS}. "
            "Use fewer, larger parts, or occlusion."
        )
    min_evaluations = min(_MIN_EVALUATIONS_PER_PART * part_count, 2**part_count)
    if not isinstance(evaluations, Integral) or int(evaluations) < min_evaluations:
        raise HeartglassError(
            f"evaluations must be an integer, at least {min_evaluations} for {part_count} parts; "
            f"got {evaluations!r}."
        )


class PairSampler:
    """An extensible sample of complementary pairs. `masks` holds the smaller side of each.

    Stratum `k` has the `capacity[k]` pairs whose smaller side keeps `k + 1` parts.
    """

    def __init__(self, game: Game, rng: np.random.Generator, size_weight: SizeWeight) -> None:
        self._game, self._rng = game, rng
        part_count = game.part_count
        self.stratum_sizes = np.arange(1, part_count // 2 + 1)
        # The masks that keep exactly half of the parts count each pair twice.
        self.pair_factors = np.where(2 * self.stratum_sizes == part_count, 0.5, 1.0)
        self.mass = size_weight(self.stratum_sizes) * self.pair_factors
        combinations = [
            min(math.comb(part_count, size), _MAX_STRATUM_CAPACITY) for size in self.stratum_sizes
        ]
        self.capacity = (np.array(combinations) * self.pair_factors).astype(np.int64)
        self.masks = np.empty((0, part_count), bool)
        self.stratum = np.empty(0, int)

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.stratum, minlength=len(self.capacity))

    @property
    def weights(self) -> np.ndarray:
        """The weight of each pair: its stratum's mass divided by the stratum's sample size."""
        return self.mass[self.stratum] / self.counts[self.stratum]

    def compute_population_correction(self) -> np.ndarray:
        """The finite-population correction of each pair: zero if its stratum is exhausted."""
        return (1 - self.counts / self.capacity)[self.stratum]

    def extend(self, total: int, allocation: np.ndarray, min_counts: np.ndarray) -> None:
        """Sample up to `total` pairs, proportional to `allocation`, with `min_counts` each."""
        min_counts = np.maximum(min_counts, self.counts)
        low, high = -50.0, 100.0
        for _ in range(50):  # Bisect the log scale factor, because counts are clipped.
            middle = (low + high) / 2
            counts = np.clip(np.round(np.exp(middle) * allocation), min_counts, self.capacity)
            low, high = (middle, high) if counts.sum() <= total else (low, middle)
        target_counts = np.clip(
            np.round(np.exp(low) * allocation), min_counts, self.capacity
        ).astype(int)
        initial_count = len(self.masks)
        while (missing := target_counts - self.counts).any():
            self._draw(missing)
        self._balance(initial_count)

    def score_pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """The scores of the masks and of their complements."""
        both = self._game(np.vstack([self.masks, ~self.masks]))
        return both[: len(self.masks)], both[len(self.masks) :]

    def _balance(self, start: int) -> None:
        """Balance the masks from index `start`, in the strata that are sparsely sampled."""
        is_sparse = self.capacity > _MIN_CAPACITY_RATIO * self.counts
        movable = start + np.flatnonzero(is_sparse[self.stratum[start:]])
        masks = balance_masks(self.masks, self.weights, movable, self._rng)
        masks ^= masks[:, :1] & (self.pair_factors[self.stratum, None] < 1)
        if len(np.unique(self._game.hash_masks(masks))) == len(masks):
            self.masks = masks

    def _draw(self, missing: np.ndarray) -> None:
        # Oversample to compensate for duplicates, which increase as a stratum fills.
        draw_counts = np.ceil(missing * self.capacity / np.maximum(self.capacity - self.counts, 1))
        stratum = np.repeat(np.arange(len(missing)), draw_counts.astype(int))
        ordered = np.arange(self._game.part_count) < self.stratum_sizes[stratum, None]
        masks = self._rng.permuted(ordered, axis=1)
        masks ^= masks[:, :1] & (self.pair_factors[stratum, None] < 1)
        hashes, first_indices = np.unique(self._game.hash_masks(masks), return_index=True)
        new = np.sort(first_indices[~np.isin(hashes, self._game.hash_masks(self.masks))])
        rank = np.arange(len(new)) - np.searchsorted(stratum[new], stratum[new])
        new = new[rank < missing[stratum[new]]]
        self.masks = np.vstack([self.masks, masks[new]])
        self.stratum = np.concatenate([self.stratum, stratum[new]])
