"""Amplitude checks that detect a wrong unit or gain, in one ECG or over a cohort."""

from collections.abc import Iterable, Sequence

import numpy as np

from heartglass.ecg.leads import INDEPENDENT
from heartglass.ecg.record import Ecg
from heartglass.errors import HeartglassError

_WINDOW_S = 2
# An 8 mV QRS stored in volts is under the minimum; any ECG in microvolts is over the maxima.
_MIN_AMPLITUDE_MV, _MAX_MEDIAN_AMPLITUDE_MV, _MAX_AMPLITUDE_MV = 0.02, 20, 60
# The median of `measure_amplitude_mv` is 1.3 to 1.8 mV in PTB-XL, Chapman, Georgia and PTB, and
# 2.2 mV in PTB-XL's LVH cases. The range excludes twice and half the amplitude of each hospital.
_COHORT_RANGE_MV = (0.9, 2.4)
_MIN_COHORT_SIZE = 20


def _measure_lead_amplitudes(signal: np.ndarray, fs: float) -> np.ndarray:
    """Each row's median peak-to-peak amplitude in 2 s windows; NaN if it has no valid sample."""
    starts = np.arange(0, signal.shape[1], max(round(_WINDOW_S * fs), 1))
    ranges = np.fmax.reduceat(signal, starts, axis=1) - np.fmin.reduceat(signal, starts, axis=1)
    # Flat windows are padding or pauses. NaN sorts last, so the median is among the valid ones.
    ranges = np.sort(np.where(ranges > 0, ranges, np.nan), axis=1)
    medians = ranges[np.arange(len(ranges)), np.isfinite(ranges).sum(axis=1) // 2]
    return np.where(np.isnan(medians) & np.isfinite(signal).any(axis=1), 0, medians)


def find_scale_problem(ecg: Ecg, leads: Sequence[str], *, accepts_masks: bool) -> str | None:
    """Return why `leads` of `ecg` (or all, if it lacks one) are not an ECG in mV, or None."""
    rows = [ecg.leads.index(lead) for lead in leads if lead in ecg.leads]
    signal = ecg.signal[rows] if len(rows) == len(leads) else ecg.signal
    amplitudes = _measure_lead_amplitudes(signal, ecg.fs)
    valid = amplitudes[np.isfinite(amplitudes)]
    if not valid.size or (not accepts_masks and np.isnan(signal).mean() >= 0.5):
        return "its samples are missing (NaN)"
    if valid.max() > _MAX_AMPLITUDE_MV or np.median(valid) > _MAX_MEDIAN_AMPLITUDE_MV:
        return f"its amplitude is {valid.max():.4g} mV, so its unit is probably wrong"
    is_flat = valid < _MIN_AMPLITUDE_MV
    if is_flat.all() or (not accepts_masks and is_flat.mean() >= 0.5):
        return f"it is flat (under {_MIN_AMPLITUDE_MV} mV), or its unit is wrong"
    return None


def measure_amplitude_mv(ecg: Ecg) -> float | None:
    """The mean peak-to-peak amplitude of I, II and V1-V6; None if one of them is absent.

    Other lead sets have no reference range, since their amplitude depends on the device.
    """
    if not set(INDEPENDENT) <= set(ecg.leads):
        return None
    amplitude = _measure_lead_amplitudes(ecg.select(INDEPENDENT).signal, ecg.fs).mean()
    return float(amplitude) if amplitude > 0 else None


def check_cohort_scale(amplitudes: Iterable[float | None], name: str, remedy: str) -> None:
    """Raise if the median of `measure_amplitude_mv` over a cohort is outside the adult range."""
    # Copies of one ECG count once.
    values = np.unique(np.fromiter((value for value in amplitudes if value is not None), float))
    low, high = _COHORT_RANGE_MV
    if len(values) >= _MIN_COHORT_SIZE and not low <= (median := np.median(values)) <= high:
        raise HeartglassError(
            f"{name}: the median amplitude of {len(values)} ECGs is {median:.3g} mV, outside the "
            f"{low} to {high} mV of adult cohorts, so the unit or gain is probably wrong. Pass "
            f"the right one with --unit, such as uV or 0.5mV. If the scale is right, {remedy}."
        )
