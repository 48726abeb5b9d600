"""Two-lead recordings built from formulas, so that every beat and event is known."""

import numpy as np

import heartglass as hg

FS = 200
# Each wave as (seconds from the R peak, width in seconds, mV in II, mV in V1).
_P = [(-0.17, 0.022, 0.14, 0.07)]
_NARROW = [(-0.025, 0.008, -0.1, 0.2), (0, 0.011, 1.2, -0.8), (0.028, 0.009, -0.25, -0.1),
           (0.26, 0.045, 0.3, 0.1)]  # fmt: skip
_WIDE = [(0, 0.034, -1.6, 1.5), (0.06, 0.025, -0.5, 0.5), (0.28, 0.065, 0.6, -0.5)]
_ECTOPIC_P = [(-0.14, 0.02, -0.1, 0.08)]
_WAVES = {"N": _P + _NARROW, "A": _NARROW, "V": _WIDE, "S": _ECTOPIC_P + _NARROW, "P": _P}
_WAVES |= {"J": _NARROW, "L": _NARROW, "R": [(-0.14, *_P[0][1:]), *_NARROW]}
FLUTTER_CYCLE_S = 0.22


def make_sinus_beats(start, stop, rr=0.8):
    return [(time, "N") for time in np.arange(start, stop, rr)]


def make_af_beats(start, stop):
    times = start + np.cumsum(0.38 + np.random.default_rng(1).gamma(2.5, 0.12, 10_000))
    return [(time, "A") for time in times[times < stop]]


def synthesize_recording(beats, seconds):
    """`beats` are (time, kind).

    The kinds are "N" in sinus rhythm, "A" in AF, "L" in flutter, "V", "S", "J" for a junctional
    beat, "R" for a sinus beat with a shorter PR interval, and "P" for a non-conducted P wave.
    """
    times = np.arange(seconds * FS) / FS
    rng = np.random.default_rng(0)
    signal = rng.normal(0, 0.008, (2, len(times)))
    for r_peak, kind in beats:
        window = slice(max(int((r_peak - 0.4) * FS), 0), int((r_peak + 0.6) * FS))
        for offset, width, *heights in _WAVES[kind]:
            bump = np.exp(-0.5 * ((times[window] - r_peak - offset) / width) ** 2)
            signal[:, window] += np.outer(heights, bump)
    if in_af := [time for time, kind in beats if kind == "A"]:
        phase = np.cumsum(rng.normal(6.5, 12, len(times))) / FS
        signal += 0.04 * np.sin(2 * np.pi * phase) * (times > in_af[0]) * (times < in_af[-1])
    if in_flutter := [time for time, kind in beats if kind == "L"]:
        sawtooth = np.interp(times / FLUTTER_CYCLE_S % 1, [0, 0.3, 1], [-1, 1, -1])
        signal += np.outer(
            [0.08, -0.05], sawtooth * (times > in_flutter[0]) * (times < in_flutter[-1])
        )
    return hg.Ecg(signal, FS, ["II", "V1"])


def write_wfdb_record(ecg, directory):
    (ecg.signal.T * 1000).round().astype("<i2").tofile(directory / "day.dat")
    lines = [f"day.dat 16 1000/mV 16 0 0 0 0 {lead}" for lead in ecg.leads]
    (directory / "day.hea").write_text("\n".join([f"day 2 {FS} {ecg.samples}", *lines, ""]))
    return directory / "day.hea"
