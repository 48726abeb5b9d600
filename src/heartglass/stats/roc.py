"""The area under the ROC curve."""

import numpy as np


def compute_auroc(
    y_true: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """Return P(positive score > negative score); ties count as 0.5. NaN if a class is absent.

    `weights` of shape (draws, samples) are sample weights, and give one AUROC per draw.
    """
    order = np.argsort(scores)
    tie_starts = np.flatnonzero(np.diff(scores[order], prepend=-np.inf) != 0)
    counts = np.ones(len(order)) if weights is None else weights[..., order]
    is_positive = np.asarray(y_true, bool)[order]
    positives = np.add.reduceat(counts * is_positive, tie_starts, axis=-1, dtype=float)
    negatives = np.add.reduceat(counts * ~is_positive, tie_starts, axis=-1, dtype=float)
    concordant_pairs = (positives * (negatives.cumsum(axis=-1) - negatives / 2)).sum(axis=-1)
    with np.errstate(invalid="ignore"):
        return concordant_pairs / (positives.sum(axis=-1) * negatives.sum(axis=-1))
