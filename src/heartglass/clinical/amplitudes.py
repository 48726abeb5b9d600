"""Wave amplitudes in each lead of the median beat."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from heartglass.arrays import get_unit_grid
from heartglass.ecg.filters import resample
from heartglass.waves.median import MedianBeat

# A deflection smaller than this is noise, not a wave.
_MIN_WAVE_MV = 0.03
_UPSAMPLED_FS = 500


@dataclass(frozen=True)
class Amplitudes:
    """One lead, in mV from the isoelectric line. `q` and `s` are depths, so they are positive.

    A QS complex counts as a Q wave. `st` is the level at the J point and `st_60` 60 ms later.
    """

    p: float | None
    q: float
    q_ms: float
    r: float
    r_prime: float
    r_peak_ms: float
    s: float
    s_ms: float
    qrs: float
    qrs_area: float
    st: float
    st_60: float
    t: float | None


class _Deflection(NamedTuple):
    """A part of a QRS with one sign. `deep_count` counts its samples that are clearly negative."""

    peak: float
    sample_count: int
    deep_count: int


_NO_DEFLECTION = _Deflection(0.0, 0, 0)


def _split_deflections(waves: np.ndarray) -> list[list[_Deflection]]:
    """Split each lead's QRS at its zero crossings into deflections of alternating sign."""
    samples, width = waves.ravel(), waves.shape[1]
    is_positive, is_start = samples > 0, np.empty(len(samples) + 1, bool)
    is_start[1:-1] = is_positive[1:] != is_positive[:-1]
    is_start[::width] = True
    edges = is_start.nonzero()[0]
    starts = edges[:-1]
    sizes = np.maximum.reduceat(np.abs(samples), starts)
    deep_counts = np.add.reduceat(samples < -_MIN_WAVE_MV / 2, starts, dtype=int)
    peaks = np.where(is_positive[starts], sizes, -sizes)
    columns = (starts // width, peaks, edges[1:] - starts, deep_counts)
    is_wave = sizes >= _MIN_WAVE_MV
    leads: list[list[_Deflection]] = [[] for _ in waves]
    for row, peak, count, deep_count in zip(*(x[is_wave].tolist() for x in columns), strict=True):
        if leads[row] and leads[row][-1].peak * peak > 0:
            last = leads[row].pop()
            peak = max(last.peak, peak, key=abs)
            count, deep_count = count + last.sample_count, deep_count + last.deep_count
        leads[row].append(_Deflection(peak, count, deep_count))
    return leads


def _find_signed_peaks(waves: np.ndarray) -> list[float | None]:
    return list(waves[np.arange(len(waves)), np.abs(waves).argmax(axis=1)].tolist())


def measure_amplitudes(median: MedianBeat) -> dict[str, Amplitudes]:
    """The amplitudes in each lead that has a valid beat."""
    ecg = median.ecg
    fs = max(ecg.fs, _UPSAMPLED_FS)
    signal, ms_per_sample = resample(ecg.signal, ecg.fs, fs), 1000 / fs

    def slice_interval(start_s: float, stop_s: float) -> np.ndarray:
        first = min(round(start_s * fs), signal.shape[1] - 1)
        return signal[:, first : max(round(stop_s * fs), first) + 1]

    j = median.qrs_off
    p: list[float | None] = [None] * len(signal)
    t = p
    if not np.isnan(median.p_on):
        waves = slice_interval(median.p_on, median.p_off)
        waves = waves - waves[:, :1]
        p = _find_signed_peaks(waves - waves[:, -1:] * get_unit_grid(waves.shape[1]))
    if not np.isnan(median.t_off):
        t = _find_signed_peaks(slice_interval(j + 0.35 * (median.t_off - j), median.t_off))
    # Measure just after the J point, to exclude the terminal slope of the QRS.
    st = slice_interval(j + 0.004, j + 0.016).mean(axis=1).tolist()
    st_60 = slice_interval(j + 0.052, j + 0.068).mean(axis=1).tolist()
    waves = slice_interval(median.qrs_on, j)
    ranges = (waves.max(axis=1) - waves.min(axis=1)).tolist()
    sums, peak_indices = waves.sum(axis=1).tolist(), waves.argmax(axis=1).tolist()

    amplitudes = {}
    for row, deflections in enumerate(_split_deflections(waves)):
        if math.isnan(ranges[row]):
            continue
        q = deflections.pop(0) if deflections and deflections[0].peak < 0 else _NO_DEFLECTION
        heights = [deflection.peak for deflection in deflections[::2]]
        s = min(deflections[1::2], default=_NO_DEFLECTION)
        amplitudes[ecg.leads[row]] = Amplitudes(
            p=p[row],
            q=abs(q.peak),
            q_ms=q.deep_count * ms_per_sample,
            r=max(heights, default=0.0),
            r_prime=max(heights[1:], default=0.0),
            r_peak_ms=peak_indices[row] * ms_per_sample if heights else 0.0,
            s=abs(s.peak),
            s_ms=s.sample_count * ms_per_sample,
            qrs=ranges[row],
            qrs_area=sums[row] * ms_per_sample,
            st=st[row],
            st_60=st_60[row],
            t=t[row],
        )
    return amplitudes
