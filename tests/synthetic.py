"""A 12-lead ECG built from formulas, so that its true intervals are known."""

import numpy as np

import heartglass as hg

LEADS = ["I", "II", "V1", "V2", "V3", "V4", "V5", "V6"]
_P = np.array([0.08, 0.13, 0.04, 0.05, 0.06, 0.06, 0.06, 0.06])
_T = np.array([0.2, 0.3, 0.05, 0.45, 0.45, 0.4, 0.3, 0.25])
_CHEST_R = [0.2, 0.45, 0.8, 1.3, 1.4, 1.1]
_CHEST_S = [0.9, 1.3, 0.9, 0.5, 0.25, 0.1]


def _make_half_sine(times, start, length):
    return np.sin(np.pi * np.clip((times - start) / length, 0, 1))


def make_onsets(rate, seconds=10):
    return np.arange(0.45, seconds - 0.25, 60 / rate)


def synthesize_ecg(
    rate=70, *, pr=160, qrs=90, qt=None, axis=50, st=0.0, fs=500, seconds=10, onsets=None,
    p_onsets=None, noise=0.004,
):  # fmt: skip
    """`pr=None` omits P waves. `st` is a level, or one for each of `LEADS`."""
    times = np.arange(round(seconds * fs)) / fs
    onsets = make_onsets(rate, seconds) if onsets is None else np.asarray(onsets)
    qt = (qt or max(400 * (60 / rate) ** 0.4, qrs + 110)) / 1000
    width = qrs / 1000
    limb = 1.2 * np.cos(np.radians(axis - np.array([0, 60])))
    r, s = np.r_[limb, _CHEST_R], np.r_[0.2 * limb, _CHEST_S]
    signal = np.random.default_rng(0).normal(0, noise, (8, len(times)))
    for onset in onsets:
        j, jt = onset + width, qt - width
        signal += np.outer(r, _make_half_sine(times, onset, 0.65 * width) ** 1.5)
        signal -= np.outer(s, _make_half_sine(times, onset + 0.5 * width, 0.5 * width) ** 1.5)
        signal += np.outer(_T, _make_half_sine(times, j + 0.3 * jt, 0.7 * jt) ** 1.5)
        plateau = np.interp(times, [j - 0.02, j, j + 0.6 * jt, j + jt], [0, 1, 1, 0])
        signal += np.outer(np.broadcast_to(st, 8), plateau)
    if p_onsets is None:
        p_onsets = [] if pr is None else onsets - pr / 1000
    for onset in p_onsets:
        signal += np.outer(_P, _make_half_sine(times, onset, 0.095))
    return hg.Ecg(signal, fs, LEADS).completed()


def mask_as_printout(ecg):
    """Keep the samples of a 3x4 layout with a lead II rhythm strip; the others become NaN."""
    valid = np.arange(12)[:, None] // 3 == np.arange(ecg.samples) * 4 // ecg.samples
    valid[1] = True
    return ecg.with_signal(np.where(valid, ecg.signal, np.nan))
