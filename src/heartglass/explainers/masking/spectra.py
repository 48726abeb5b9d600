"""Magnitude spectra and frequency band edges."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import fft

from heartglass.ecg import Ecg
from heartglass.ecg.filters import interpolate_gaps
from heartglass.errors import HeartglassError
from heartglass.explainers.options import check_count

# The largest player count for which Shapley values are exact.
MAX_BANDS = 11
_STEP_HZ = 0.1


@dataclass(frozen=True, eq=False)
class Spectrum:
    """`magnitude` is in mV/√Hz, in bins of 0.1 Hz whose upper edges are `hz`."""

    hz: np.ndarray
    magnitude: np.ndarray


def compute_mean_spectrum(ecgs: Sequence[Ecg], leads: Sequence[str]) -> Spectrum:
    """Average over ECGs and leads, up to the highest Nyquist frequency. Lengths may differ."""
    bin_count = int(np.ceil(max(ecg.fs for ecg in ecgs) / 2 / _STEP_HZ - 1e-6))
    bin_edges, total = np.arange(bin_count + 1) * _STEP_HZ, np.zeros(bin_count)
    for ecg in ecgs:
        signal = interpolate_gaps(ecg.select(leads).signal)
        bins = np.abs(fft.rfft(signal - signal.mean(axis=1, keepdims=True))).mean(axis=0)
        area = np.cumsum(bins, dtype=float) * np.sqrt(2 / (ecg.samples * ecg.fs)) / ecg.seconds
        total += np.diff(np.interp(bin_edges, (np.arange(len(bins)) + 0.5) / ecg.seconds, area))
    return Spectrum(bin_edges[1:].round(1), total / (len(ecgs) * _STEP_HZ))


def compute_equal_area_edges(spectrum: Spectrum, bands: int) -> np.ndarray:
    """Return edges in Hz with equal spectral area. A dominant bin can make fewer than `bands`."""
    check_count("bands", bands, 2, MAX_BANDS)
    area = np.cumsum(spectrum.magnitude)
    if not area[-1] > 0:
        raise HeartglassError("the spectrum is zero, as the signal is flat. Pass `edges` in Hz.")
    inner = np.searchsorted(area, area[-1] * np.arange(1, bands) / bands)
    return np.unique([0, *spectrum.hz[inner], spectrum.hz[-1]])


def extend_edges(requested: Any, max_hz: float) -> np.ndarray:
    """Validate `edges` and extend them to [0, max_hz], so that the bands cover the spectrum."""
    try:
        edges = np.array(requested, float)
    except TypeError, ValueError:
        edges = np.empty(0)
    is_valid = edges.ndim == 1 and edges.size and np.isfinite(edges).all() and edges[0] >= 0
    if not is_valid or (np.diff(edges) <= 0).any():
        raise HeartglassError(
            f"edges must be rising frequencies in Hz, such as [0, 5, 15, 40]; "
            f"got {requested!r:.60}."
        )
    edges = np.unique([0, *edges, max(edges[-1], max_hz)])
    if not 2 <= len(edges) - 1 <= MAX_BANDS:
        raise HeartglassError(
            f"edges must cut 0 to {edges[-1]:g} Hz into 2 to {MAX_BANDS} bands; "
            f"these make {len(edges) - 1}."
        )
    return edges


def format_band_names(edges: np.ndarray) -> list[str]:
    return [f"{low:g}-{high:g} Hz" for low, high in pairwise(edges)]


def split_into_bands(signal: np.ndarray, fs: float, edges: np.ndarray) -> np.ndarray:
    """Split `signal` into zero-phase components (bands, ...) that sum to it, by FFT masking."""
    samples = signal.shape[-1]
    band_of_bin = np.searchsorted(edges[1:-1], fft.rfftfreq(samples, 1 / fs) - 1e-9)
    bins = fft.rfft(signal)
    return np.stack([fft.irfft(bins * (band_of_bin == k), samples) for k in range(len(edges) - 1)])
