"""Flutter against fibrillation, from the atrial spectrum and the RR intervals."""

import numpy as np
from scipy import ndimage

from heartglass.clinical.measurements import Measurements
from heartglass.ecg.filters import interpolate_gaps, resample, smooth_triangular

_FS, _FFT_SAMPLES = 100, 2048
_LEADS = ("II", "III", "aVF", "V1")
_MIN_BEATS = 5
# A logistic regression on the training splits of Chapman-Shaoxing and Georgia (AUROC 0.88).
_WEIGHTS, _INTERCEPT = (3.11, 0.78, 1.19, 0.42), 6.05


def compute_flutter_logit(measurements: Measurements) -> float | None:
    """The log-odds of flutter in the first 10 s; None without two gap-free leads of `_LEADS`.

    Flutter waves are large and have one narrow spectral peak, and their RR intervals repeat.
    """
    ecg, beats = measurements.ecg.crop(0, 10), measurements.beats.crop(0, 10)
    leads = [k for k in _LEADS if k in ecg.leads and np.isnan(ecg.lead(k)).mean() < 0.1]
    if len(leads) < 2 or len(beats) < _MIN_BEATS:
        return None
    signal = resample(interpolate_gaps(ecg.select(leads).signal), ecg.fs, _FS)
    times = np.arange(signal.shape[1])[:, None] / _FS
    is_qrs = ((times > beats.qrs_on - 0.02) & (times < beats.qrs_off + 0.02)).any(axis=1)
    signal = interpolate_gaps(np.where(is_qrs, np.nan, signal))
    atrial = (signal - smooth_triangular(signal, _FS, 0.35)) * ~is_qrs

    frequencies = np.fft.rfftfreq(_FFT_SAMPLES, 1 / _FS)
    band = (frequencies > 2.5) & (frequencies < 12)
    power = np.abs(np.fft.rfft(atrial, _FFT_SAMPLES))[:, band] ** 2 + 1e-12
    shares = 7 * ndimage.uniform_filter1d(power, 7) / power.sum(axis=1, keepdims=True)
    shares = shares[:, frequencies[band] <= 9]
    rr_s = np.diff(beats.r_peak)
    repeats = np.abs(rr_s[:, None] - rr_s)[np.triu_indices(len(rr_s), 1)] < 0.012
    features = (
        np.log(shares.max()),
        np.log(repeats.mean() + 0.03),
        np.log(atrial[:, ~is_qrs].std(axis=1).max() + 1e-3),
        frequencies[band][shares.mean(axis=0).argmax()],
    )
    return float(np.dot(_WEIGHTS, features) + _INTERCEPT)
