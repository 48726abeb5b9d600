"""Cluster bootstrap by patient, expressed as sample weights so that statistics vectorize."""

import numpy as np


def draw_bootstrap_weights(
    patient_ids: np.ndarray, *, draws: int = 1000, seed: int = 0
) -> np.ndarray:
    """Return (draws, samples) counts of each sample when patients are drawn with replacement."""
    unique_ids, patient_index = np.unique(patient_ids, return_inverse=True)
    probabilities = np.full(len(unique_ids), 1 / len(unique_ids))
    counts = np.random.default_rng(seed).multinomial(len(unique_ids), probabilities, draws)
    return counts.astype(np.float32)[:, patient_index]


def compute_percentile_interval(draws: np.ndarray) -> tuple[float, float]:
    """Return the 2.5th and 97.5th percentiles of `draws`, ignoring NaN."""
    low, high = np.nanpercentile(draws, [2.5, 97.5])
    return float(low), float(high)
