"""`Game`, a memoized score function of keep-masks, and the result type of the estimators."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from heartglass.errors import HeartglassError

# Masks are processed in chunks of this many elements, which bounds memory.
MAX_CHUNK_ELEMENTS = 1 << 21


@dataclass(frozen=True, eq=False)
class GameEstimate:
    """`values` and their standard `errors` are (parts, labels). Each check is (labels,)."""

    values: np.ndarray
    errors: np.ndarray
    checks: Mapping[str, np.ndarray]


class ScoreCache:
    """The scores of the masks evaluated so far, sorted by mask hash."""

    def __init__(self) -> None:
        self.hashes = np.empty(0, np.uint64)
        self._scores = np.empty(0, np.float32)

    def add(self, hashes: np.ndarray, scores: np.ndarray) -> None:
        all_hashes = np.concatenate([self.hashes, hashes])
        order = np.argsort(all_hashes)
        self.hashes = all_hashes[order]
        self._scores = np.vstack([self._scores.reshape(-1, scores.shape[1]), scores])[order]

    def get_scores(self, hashes: np.ndarray) -> np.ndarray:
        return self._scores[np.searchsorted(self.hashes, hashes)].astype(float)


class Game:
    """Memoizes `score_masks`, which maps boolean keep-masks (n, parts) to scores (n, labels).

    Games that are given the same `cache` share their evaluations.
    """

    def __init__(
        self,
        score_masks: Callable[[np.ndarray], np.ndarray],
        part_count: int,
        *,
        cache: ScoreCache | None = None,
    ) -> None:
        self.part_count = part_count
        self._score_masks = score_masks
        self._cache = cache or ScoreCache()
        # Two masks have the same hash with probability below 2^-56.
        self._hash_weights = np.random.default_rng(0).integers(
            2**64, size=-(-part_count // 8), dtype=np.uint64
        )

    @property
    def evaluation_count(self) -> int:
        """The number of distinct masks evaluated."""
        return len(self._cache.hashes)

    def __call__(self, keep: np.ndarray) -> np.ndarray:
        hashes = self.hash_masks(keep)
        unique_hashes, first_indices = np.unique(hashes, return_index=True)
        # Preserve the input order, because adjacent masks tend to share computation.
        uncached = np.sort(
            first_indices[~np.isin(unique_hashes, self._cache.hashes, assume_unique=True)]
        )
        if len(uncached):
            scores = np.reshape(self._score_masks(keep[uncached]), (len(uncached), -1))
            if not np.isfinite(scores).all():
                raise HeartglassError(
                    "the model returned NaN or infinity with some parts removed. "
                    "Try another way of removing them."
                )
            self._cache.add(hashes[uncached], scores)
        return self._cache.get_scores(hashes)

    def hash_masks(self, keep: np.ndarray) -> np.ndarray:
        """A 64-bit hash of each mask."""
        return np.packbits(keep, axis=1) @ self._hash_weights

    def score_empty_and_full(self) -> np.ndarray:
        """The scores with every part removed and with every part kept."""
        return self(np.repeat([[False], [True]], self.part_count, axis=1))

    def score_flips(self, context: np.ndarray, part_indices: np.ndarray) -> np.ndarray:
        """The scores of the mask `context` with each of `part_indices` flipped in turn."""
        chunks = np.array_split(
            part_indices, len(part_indices) * self.part_count // MAX_CHUNK_ELEMENTS + 1
        )
        return np.vstack(
            [self(context ^ (chunk[:, None] == np.arange(self.part_count))) for chunk in chunks]
        )

    def select_labels(self, labels: Sequence[int]) -> Game:
        """This game restricted to `labels`. It shares this game's evaluations."""
        return Game(lambda keep: self(keep)[:, labels], self.part_count)

    def restrict_parts(self, is_active: np.ndarray) -> Game:
        """The game over the parts where `is_active` is true; all other parts are always kept."""

        def score_masks(keep: np.ndarray) -> np.ndarray:
            full_masks = np.ones((len(keep), self.part_count), bool)
            full_masks[:, is_active] = keep
            return self(full_masks)

        return Game(score_masks, int(is_active.sum()))


def enumerate_masks(part_count: int) -> np.ndarray:
    """Mask `k` keeps the parts whose bits are set in `k`."""
    return (np.arange(2**part_count)[:, None] >> np.arange(part_count) & 1).astype(bool)
