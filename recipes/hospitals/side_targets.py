"""Model-labelled regression targets: measurements of each record, and features of each beat."""

import numpy as np

from heartglass.clinical.measurements import Measurements
from heartglass.ecg.leads import STANDARD
from heartglass.waves.beats import Beats

BEAT_FEATURE_COUNT, BEAT_FEATURE_FS = 6, 25
# Feature 0 is this multiple of log RR, plus a constant.
LOG_RR_SCALE = 4
_AMPLITUDE_NAMES = ("p", "q", "q_ms", "r", "s", "st", "st_60", "t")
AMPLITUDE_COUNT = len(STANDARD) * len(_AMPLITUDE_NAMES)


def list_measurements(m: Measurements) -> np.ndarray:
    """Timing and rhythm, then `AMPLITUDE_COUNT` amplitudes. NaN marks what is not measurable."""
    rr_s = np.diff(m.beats.r_peak) if len(m.beats) > 2 else np.full(2, np.nan)
    timing = [m.pr, m.qrs, m.qtc, m.qtc_bazett, m.p_duration, m.p_share, m.axis]
    spread = np.log1p([m.rr_irregularity or 0, 100 * rr_s.std() / rr_s.mean()])
    amplitudes = [
        getattr(m.leads.get(lead), name, None) for lead in STANDARD for name in _AMPLITUDE_NAMES
    ]
    return np.array([*timing, np.log(rr_s.mean()), *spread, *amplitudes], np.float32)


def standardize_columns(values: np.ndarray) -> np.ndarray:
    """Scale each column to a spread near 1, and compress its tails."""
    z = (values - np.nanmedian(values, axis=0)) / (np.nanstd(values, axis=0) + 1e-6)
    return np.arcsinh(1.5 * z, dtype=np.float32)


def compute_beat_features(beats: Beats, seconds: float) -> np.ndarray:
    """(features, frames): the timing and shape of the beat that ends each frame's RR interval."""
    times = np.arange(round(seconds * BEAT_FEATURE_FS)) / BEAT_FEATURE_FS
    if len(beats) < 4:
        return np.full((BEAT_FEATURE_COUNT, len(times)), np.nan, np.float16)
    log_rr = np.log(np.diff(beats.r_peak, prepend=np.nan))
    features = [
        (log_rr + 0.2) * LOG_RR_SCALE,
        np.arcsinh(20 * np.abs(np.diff(log_rr, prepend=np.nan))) - 0.7,
        2.0 * ~beats.typical,
        2.0 * np.isnan(beats.p_on),
        (beats.qrs_off - beats.qrs_on - 0.095) / 0.025,
        (beats.qrs_on - beats.p_on - 0.16) / 0.04,
    ]
    padded = np.pad(np.clip(features, -4, 4), ((0, 0), (0, 1)), constant_values=np.nan)
    return padded[:, np.searchsorted(beats.r_peak, times)].astype(np.float16)
