"""A learned score for recent infarction, from the amplitudes of the twelve-lead median beat.

After reperfusion the ST segment is usually back under its limits. The combination of residual
elevation, Q waves and T-wave shape still separates such an ECG from a normal one.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from heartglass.clinical.measurements import Measurements
from heartglass.ecg.filters import interpolate_samples
from heartglass.ecg.leads import STANDARD
from heartglass.runtime import Network
from heartglass.runtime.bundled_network import BundledNetwork

# The T wave is sampled at these fractions of the interval from the J point to its end.
_T_FRACTIONS = np.array([0.35, 0.5, 0.62, 0.74, 0.86])
# The typical size of each feature of a lead, in its own unit.
_SCALES = np.array([0.05, 0.05, 0.1, 0.1, 0.2, 0.2, 20, 10, *[0.1] * len(_T_FRACTIONS)])
FEATURE_SHAPE = (len(STANDARD), len(_SCALES))


class InfarctScore(NamedTuple):
    """`logit` rises with the odds of a recent infarct, and `wall` is where it would be."""

    logit: float
    wall: str


@cache
def load_network() -> Network:
    return BundledNetwork.load("heartglass.clinical.red_flags", "infarct_score.onnx")


def extract_features(measurements: Measurements) -> np.ndarray | None:
    """An array of `FEATURE_SHAPE`; None without a T wave in each of the twelve leads."""
    median, leads = measurements.median, measurements.leads
    if median is None or np.isnan(median.t_off) or not leads.keys() >= set(STANDARD):
        return None
    waves = [leads[lead] for lead in STANDARD]
    amplitudes = [[w.st, w.st_60, w.t, w.q, w.r, w.s, w.q_ms, w.qrs_area] for w in waves]
    times = median.qrs_off + _T_FRACTIONS * (median.t_off - median.qrs_off)
    t_waves = interpolate_samples(median.ecg.signal, times * median.ecg.fs)
    rows = [median.ecg.leads.index(lead) for lead in STANDARD]
    return (np.hstack([np.array(amplitudes), t_waves[rows]]) / _SCALES).astype(np.float32)


def compute_infarct_score(measurements: Measurements) -> InfarctScore | None:
    features = extract_features(measurements)
    if features is None:
        return None
    logit, anterior_logit = load_network()(features[None])[0].tolist()
    return InfarctScore(logit, "anterior" if anterior_logit > 0 else "inferior")
