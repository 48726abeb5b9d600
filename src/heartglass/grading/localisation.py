"""Overlap of an attribution map with a reference region. Higher is better; the maximum is 1."""

import numpy as np


def compute_jaccard(ranks: np.ndarray, region: np.ndarray) -> float:
    """Return the intersection over union of `region` and an equal number of top-ranked cells."""
    top = ranks < region.sum()
    return float((top & region).sum() / (top | region).sum())


def compute_share_inside(evidence: np.ndarray, region: np.ndarray) -> float:
    """Return the fraction of positive evidence in `region`, scaled so that a uniform map gets 0."""
    support, region_fraction = np.maximum(evidence, 0), region.mean()
    return (
        float((support[region].sum() / support.sum() - region_fraction) / (1 - region_fraction))
        if support.any()
        else 0
    )
