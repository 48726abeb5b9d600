"""A normal beat, fitted to an ECG's own wave boundaries.

`normal_beat.json` is the mean beat of typical normal ECGs in PTB-XL (Wagner et al., CC BY 4.0).
It holds each wave on an even grid from its onset to its end.
"""

import json
from functools import cache
from importlib.resources import files

import numpy as np

from heartglass.ecg import Ecg
from heartglass.ecg.filters import interpolate_gaps, interpolate_samples
from heartglass.ecg.leads import INDEPENDENT, STANDARD, build_derivation_matrix
from heartglass.edits.trace import Trace
from heartglass.waves.beats import Beats
from heartglass.waves.median import compute_median_beat, estimate_isoelectric_line


@cache
def _load_standard_shapes() -> dict[str, np.ndarray]:
    stored = json.loads(files("heartglass.edits").joinpath("normal_beat.json").read_text())
    twelve = build_derivation_matrix(INDEPENDENT, STANDARD)
    return {wave: twelve @ np.float32(rows) for wave, rows in stored["microvolts"].items()}


def build_normal_shapes(ecg: Ecg, beats: Beats) -> dict[str, np.ndarray]:
    """The "p", "qrs" and "st_t" waves as (leads, points) in mV.

    A lead that is not a standard one gets lead II's shapes, scaled to its own QRS.
    """
    rows = [STANDARD.index(lead if lead in STANDARD else "II") for lead in ecg.leads]
    gains = np.full(len(rows), 1e-3, np.float32)
    if (other := ~np.isin(ecg.leads, STANDARD)).any() and len(beats):
        median = compute_median_beat(ecg, beats)
        qrs = median.slice_interval(median.qrs_on, median.qrs_off)
        peaks = qrs[np.arange(len(qrs)), np.abs(qrs).argmax(axis=1)]
        gains[other] = peaks[other] / _load_standard_shapes()["qrs"][1].max()
    return {wave: gains[:, None] * shape[rows] for wave, shape in _load_standard_shapes().items()}


def render_shape(
    shape: np.ndarray, times: np.ndarray, starts: np.ndarray, stops: np.ndarray
) -> np.ndarray:
    """Rescale `shape` (leads, points) in time to each span. The signal is zero elsewhere."""
    if not len(starts):
        return np.zeros((len(shape), len(times)), np.float32)
    span = np.maximum(np.searchsorted(starts, times, side="right") - 1, 0)
    phase = (times - starts[span]) / (stops - starts)[span]
    return interpolate_samples(shape, phase * (shape.shape[1] - 1)) * ((phase >= 0) & (phase < 1))


def render_normal_signal(ecg: Ecg, beats: Beats) -> np.ndarray:
    """(leads, samples): normal waves at this ECG's own times, on its own isoelectric line."""
    trace, shapes = Trace.from_ecg(ecg, beats), build_normal_shapes(ecg, beats)
    p_on, p_off = beats.p_waves.reshape(-1, 2).T
    spans = {
        "p": (p_on, p_off),
        "qrs": (beats.qrs_on, beats.qrs_off),
        "st_t": (beats.qrs_off, trace.t_ends),
    }
    waves = sum(render_shape(shapes[wave], trace.times, *spans[wave]) for wave in spans)
    return estimate_isoelectric_line(interpolate_gaps(ecg.signal), ecg.fs, beats) + waves
