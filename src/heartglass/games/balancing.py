"""Balance a sample of masks, so that no two parts are correlated by chance.

Such correlations multiply a regression's variance by about n / (n - parts) for n random masks.
Every part is treated alike, so each balanced mask is still uniform among those of its size.
"""

import numpy as np

_SWEEP_COUNT = 6
# The masks of one group move at once, and would overshoot if they outnumbered the parts.
_MASKS_PER_PART = 0.5
# Masks times parts squared. Above it, balancing takes longer than the passes that it saves.
_MAX_WORK = 1 << 29


def balance_masks(
    masks: np.ndarray, weights: np.ndarray, movable: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Swap kept and removed parts in the rows `movable` to whiten the weighted Gram matrix."""
    part_count = masks.shape[1]
    if not len(movable) or masks.size * part_count > _MAX_WORK:
        return masks
    masks = masks.copy()
    scales = np.sqrt(weights)[:, None]
    design = (masks - masks.mean(axis=1, keepdims=True)) * scales
    gram = design.T @ design
    group_count = -(-len(movable) // max(round(_MASKS_PER_PART * part_count), 1))
    for _ in range(_SWEEP_COUNT):
        for rows in np.array_split(rng.permutation(movable), group_count):
            before = design[rows]
            squared_norms = (before**2).sum(axis=1, keepdims=True)
            # The gradient of each row's overlap with all other rows. Noise breaks ties fairly.
            gradient = (before @ gram - squared_norms * before) / scales[rows]
            gradient *= 1 + 1e-9 * rng.random(gradient.shape)
            kept = np.where(masks[rows], gradient, -np.inf).argmax(axis=1)
            removed = np.where(masks[rows], np.inf, gradient).argmin(axis=1)
            index = np.arange(len(rows))
            curvature = gram[kept, kept] + gram[removed, removed] - 2 * gram[kept, removed]
            gain = (
                2 * (gradient[index, kept] - gradient[index, removed]) - curvature + weights[rows]
            )
            moved, kept, removed = rows[gain > 0], kept[gain > 0], removed[gain > 0]
            masks[moved, kept], masks[moved, removed] = False, True
            design[moved, kept] -= scales[moved, 0]
            design[moved, removed] += scales[moved, 0]
            gram += design[rows].T @ design[rows] - before.T @ before
    return masks
