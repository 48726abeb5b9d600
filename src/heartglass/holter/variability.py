"""Heart rate variability, as defined by the Task Force of the ESC and NASPE (1996)."""

import numpy as np
import pandas as pd

from heartglass.holter import spans

UNITS = {
    "nn_count": "",
    **dict.fromkeys(["mean_nn", "sdnn", "sdann", "sdnn_index", "rmssd"], "ms"),
    "pnn50": "%",
    "triangular_index": "",
    **dict.fromkeys(["vlf", "lf", "hf"], "ms²"),
    "lf_hf": "",
}
_MIN_INTERVALS = 30
# The largest ratio of an NN interval to the median of its neighbours, or the reverse.
_MAX_NN_RATIO = 1.5
_SEGMENT_S, _MIN_SEGMENT_COVERAGE = 300, 0.8
_HISTOGRAM_BIN_MS = 1000 / 128
_TACHOGRAM_FS = 4
_MAX_SPLINE_GAP_S = 4
_BANDS_HZ = {"vlf": (0.003, 0.04), "lf": (0.04, 0.15), "hf": (0.15, 0.4)}


def select_nn_intervals(beats: pd.DataFrame, not_sinus: np.ndarray) -> np.ndarray:
    """The RR interval in ms before each beat, or NaN unless both of its beats are sinus beats."""
    is_sinus = (beats["class"] == "N") & ~beats["paced"]
    midpoints = (beats["r_peak"] - beats["rr"].fillna(0) / 2).to_numpy()
    is_nn = is_sinus & is_sinus.shift(fill_value=False) & ~spans.sample_mask(not_sinus, midpoints)
    # A missed or misclassified beat would dominate RMSSD.
    ratios = beats["rr"] / beats["rr"].where(is_nn).rolling(9, 1, center=True).median()
    return (
        1000
        * beats["rr"].where(is_nn & ratios.between(1 / _MAX_NN_RATIO, _MAX_NN_RATIO)).to_numpy()
    )


def compute_hrv(times: np.ndarray, nn_ms: np.ndarray) -> dict[str, float | None]:
    """The measures of `UNITS`; None if there are too few intervals for one.

    `nn_ms` is the interval before each beat at `times`, or NaN unless it is normal-to-normal.
    """
    differences = np.diff(nn_ms)
    differences = differences[~np.isnan(differences)]
    times, nn_ms = times[~np.isnan(nn_ms)], nn_ms[~np.isnan(nn_ms)]
    values: dict[str, float] = {}
    if len(differences) >= _MIN_INTERVALS:
        values = {
            "mean_nn": nn_ms.mean(),
            "sdnn": nn_ms.std(ddof=1),
            "rmssd": np.sqrt(np.mean(differences**2)),
            "pnn50": 100 * np.mean(np.abs(differences) > 50),
            "triangular_index": len(nn_ms)
            / np.bincount((nn_ms / _HISTOGRAM_BIN_MS).astype(int)).max(),
            **_measure_segments(times, nn_ms),
        }
    measures = {name: round(float(values[name]), 2) if name in values else None for name in UNITS}
    return measures | {"nn_count": len(nn_ms)}


def _measure_segments(times: np.ndarray, nn_ms: np.ndarray) -> dict[str, float]:
    """The measures over the 5-minute segments that NN intervals mostly cover."""
    bounds = np.searchsorted(times, np.arange(0, times[-1] + 2 * _SEGMENT_S, _SEGMENT_S))
    segments = [
        slice(*pair)
        for pair in spans.from_edges(bounds)
        if nn_ms[slice(*pair)].sum() >= _MIN_SEGMENT_COVERAGE * _SEGMENT_S * 1000
    ]
    if not segments:
        return {}
    powers = np.mean([_compute_band_powers(times[s], nn_ms[s]) for s in segments], axis=0)
    values = dict(zip(_BANDS_HZ, powers, strict=True))
    values["sdnn_index"] = np.mean([nn_ms[s].std(ddof=1) for s in segments])
    if values["hf"] > 0:
        values["lf_hf"] = values["lf"] / values["hf"]
    if len(segments) > 1:
        values["sdann"] = np.std([nn_ms[s].mean() for s in segments], ddof=1)
    return values


def _compute_band_powers(times: np.ndarray, nn_ms: np.ndarray) -> list[float]:
    """The power in ms² of each of `_BANDS_HZ`, from a Hann periodogram of the tachogram."""
    # Linear interpolation would lose a quarter of the HF power, and a spline overshoots in gaps.
    from scipy.interpolate import Akima1DInterpolator

    grid = np.arange(times[0], times[-1], 1 / _TACHOGRAM_FS)
    tachogram, window = Akima1DInterpolator(times, nn_ms)(grid), np.hanning(len(grid))
    # Across a long gap even this spline overshoots, which would add power to the lowest band.
    previous = np.searchsorted(times, grid, "right") - 1
    is_gap = np.diff(times, append=times[-1])[previous] > _MAX_SPLINE_GAP_S
    tachogram[is_gap] = np.interp(grid[is_gap], times, nn_ms)
    power = np.abs(np.fft.rfft(window * (tachogram - tachogram.mean()))) ** 2
    power *= 2 / (len(grid) * (window**2).sum())
    frequencies = np.fft.rfftfreq(len(grid), 1 / _TACHOGRAM_FS)
    return [
        power[(frequencies >= low) & (frequencies < high)].sum() for low, high in _BANDS_HZ.values()
    ]
