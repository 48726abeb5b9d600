"""Complete the leads of a printed layout with copies of their own beats."""

import numpy as np

from heartglass.ecg import Ecg
from heartglass.ecg.filters import interpolate_gaps, resample
from heartglass.waves.beats import Beats
from heartglass.waves.median import estimate_isoelectric_line

_MAX_VALID_SHARE = 0.7
# A cycle starts before its P wave: at most this long, and this share of RR, before the QRS.
_MAX_LEAD_IN_S, _MAX_LEAD_IN_SHARE = 0.36, 0.42
_MAX_LEAD_OUT_S = 0.55
# Copies are shifted in steps of 1 ms; linear interpolation at 100 Hz would lower the R waves.
_SHIFT_FS = 1000
_TEMPLATE_OFFSETS_S = np.arange(-0.7, 1.8, 1 / _SHIFT_FS)
# Where no valid cycle is long enough, one is extended by up to this time into its neighbours.
_EXTENSION_S, _EXTENSION_WEIGHT = 0.08, 1e-3


def has_partial_leads(ecg: Ecg, beats: Beats) -> bool:
    """Whether some lead shows typical beats, but at most `_MAX_VALID_SHARE` of them."""
    peaks = np.round(beats.r_peak[beats.typical] * ecg.fs).astype(int)
    valid_counts = np.isfinite(ecg.signal.take(peaks, axis=1, mode="clip")).sum(axis=1)
    return bool(((valid_counts > 0) & (valid_counts <= _MAX_VALID_SHARE * len(peaks))).any())


def repeat_valid_beats(ecg: Ecg, beats: Beats) -> Ecg:
    """Fill each lead's gaps with the mean of its valid typical beats, at the typical beats' times.

    Atypical beats keep their gaps. The isoelectric line of the result is 0 mV.
    """
    lead_in_s = np.minimum(_MAX_LEAD_IN_S, _MAX_LEAD_IN_SHARE * np.diff(beats.r_peak))
    # The first and last cycles stop short of any beat that an end of the record cuts.
    ends_s = beats.qrs_on[[0, -1]] + np.array([-_MAX_LEAD_IN_S, _MAX_LEAD_OUT_S])
    bounds_s = np.r_[ends_s[0], beats.qrs_on[1:] - lead_in_s, ends_s[1]]
    sources = np.flatnonzero(beats.typical)[:, None]
    source_times = beats.r_peak[sources] + _TEMPLATE_OFFSETS_S
    excess_s = np.maximum(bounds_s[sources] - source_times, source_times - bounds_s[sources + 1])
    is_usable = (excess_s < _EXTENSION_S) & (source_times >= 0) & (source_times < ecg.seconds)
    weights = is_usable * np.where(excess_s <= 0, 1, _EXTENSION_WEIGHT)
    indices, shifted_indices = (
        np.round(source_times * fs).astype(int) for fs in (ecg.fs, _SHIFT_FS)
    )

    times = np.arange(ecg.samples) / ecg.fs
    cycles = np.searchsorted(bounds_s[1:-1], times)
    offsets_s = np.where(beats.typical[cycles], times - beats.r_peak[cycles], np.nan)
    signal = ecg.signal - estimate_isoelectric_line(ecg.signal, ecg.fs, beats)
    for lead in signal:
        is_gap = np.isnan(lead)
        if is_gap.any() and not is_gap.all():
            upsampled = resample(interpolate_gaps(lead[None]), ecg.fs, _SHIFT_FS)[0]
            lead_weights = weights * ~is_gap.take(indices, mode="clip")
            total = (lead_weights * upsampled.take(shifted_indices, mode="clip")).sum(axis=0)
            weight_sum = lead_weights.sum(axis=0)
            template = total / np.where(weight_sum > 0, weight_sum, np.nan)
            lead[is_gap] = np.interp(
                offsets_s[is_gap], _TEMPLATE_OFFSETS_S, template, np.nan, np.nan
            )
    return ecg.with_signal(signal)
