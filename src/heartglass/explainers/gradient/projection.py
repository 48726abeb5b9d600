"""Projection of maps from the network's input axes onto the ECG's leads and samples."""

import numpy as np
from scipy import ndimage

from heartglass.ecg import Ecg
from heartglass.ecg.filters import compute_resampled_length, resample_transposed
from heartglass.ecg.leads import build_derivation_matrix
from heartglass.models import preprocessing
from heartglass.models.card import Card


def rebin_values(values: np.ndarray, offset: float, stride: float, samples: int) -> np.ndarray:
    """Rebin value j to `stride` samples centred at `offset + j * stride`, preserving the sum."""
    bin_count = values.shape[-1]
    if (offset, stride, bin_count) == (0, 1, samples):
        return values
    edges = np.clip(offset + (np.arange(bin_count + 1) - 0.5) * stride, -0.5, samples - 0.5)
    positions = np.interp(np.arange(samples + 1) - 0.5, edges, np.arange(bin_count + 1))
    positions[[0, -1]] = 0, bin_count
    bin_indices = np.minimum(positions.astype(int), bin_count - 1)
    cumulative = np.cumsum(values, axis=-1, dtype=float) - values
    return np.diff(
        cumulative[..., bin_indices] + (positions - bin_indices) * values[..., bin_indices], axis=-1
    )


def upsample_values(values: np.ndarray, offset: float, stride: float, samples: int) -> np.ndarray:
    """Upsample a coarse layer's values with linear interpolation, preserving the sum."""
    blocks = rebin_values(values, offset, stride, samples)
    return ndimage.uniform_filter1d(blocks, 2 * int(stride / 2) + 1, axis=-1, mode="reflect")


def project_attribution(ecg: Ecg, card: Card, attribution: np.ndarray) -> np.ndarray:
    """Project a map (model leads, model samples) onto the ECG's axes, preserving the sum.

    The attribution of a derived lead is split among the recorded leads that it is derived from.
    """
    weights = np.abs(build_derivation_matrix(ecg.leads, card.leads))
    by_lead = (weights / weights.sum(axis=1, keepdims=True)).T @ attribution
    return rebin_values(by_lead, 0, ecg.fs / card.fs, ecg.samples)


def project_gradient(ecg: Ecg, card: Card, gradient: np.ndarray) -> np.ndarray:
    """Apply the transpose of the model's preprocessing, giving a gradient per mV of the ECG.

    A zero-phase filter is its own transpose (a Butterworth filter, except at the record's ends).
    """
    by_lead = (
        build_derivation_matrix(ecg.leads, card.leads) / card.millivolts_per_unit
    ).T @ gradient
    step = card.decimation or 1
    length = compute_resampled_length(ecg.samples, ecg.fs, step * card.fs)
    undecimated = np.zeros((len(by_lead), length), by_lead.dtype)
    undecimated[:, ::step] = preprocessing.apply_card_filters(card, by_lead)
    return resample_transposed(undecimated, ecg.fs, step * card.fs, ecg.samples)


def project_profile(ecg: Ecg, card: Card, profile: np.ndarray) -> np.ndarray:
    """Project a time profile onto the ECG's axes, split equally among the model's input leads."""
    is_used = build_derivation_matrix(ecg.leads, card.leads).any(axis=0)
    return np.outer(
        is_used / is_used.sum(), rebin_values(profile, 0, ecg.fs / card.fs, ecg.samples)
    )
