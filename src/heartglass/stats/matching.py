"""One-to-one matching of detected events to reference annotations."""

import numpy as np


def _find_nearest(times: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    return np.searchsorted((candidates[1:] + candidates[:-1]) / 2, times)


def match_events(detected: np.ndarray, reference: np.ndarray, *, within: float) -> np.ndarray:
    """Return the index of each detected time's mutual nearest reference time, or -1.

    Both arrays must be sorted. `within` is the maximum distance of a match.
    """
    if not len(detected) or not len(reference):
        return np.full(len(detected), -1)
    nearest = _find_nearest(detected, reference)
    is_mutual = _find_nearest(reference, detected)[nearest] == np.arange(len(detected))
    return np.where(is_mutual & (np.abs(reference[nearest] - detected) <= within), nearest, -1)
