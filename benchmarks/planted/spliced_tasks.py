"""Tasks that splice real waves of one patient into another's normal ECG, without the edits.

A positive has the waves of a donor with the diagnosis, and its negative those of a normal donor.
"""

from functools import cache
from pathlib import Path

import numpy as np
from scipy.ndimage import median_filter, uniform_filter1d
from scipy.signal import find_peaks
from scipy.signal.windows import tukey

from benchmarks.planted.examples import (
    FOLDS,
    FS,
    Example,
    Split,
    Task,
    build_beat_truth,
    build_wave_truth,
    load_normal_traces,
)
from heartglass.datasets.layouts import ptbxl
from heartglass.ecg import Ecg
from heartglass.ecg.leads import STANDARD
from heartglass.formats import read
from heartglass.grading.cells import Span

_MAX_DONORS = 80
_INFERIOR = ("II", "III", "aVF")
# The change in the six limb leads for a unit change in aVF at constant lead I.
_LIMB_FROM_AVF = np.array([0, 1, 1, -0.5, -0.5, 1])


def _detect_qrs_centres(signal: np.ndarray) -> np.ndarray:
    energy = uniform_filter1d(uniform_filter1d((np.gradient(signal, axis=1) ** 2).sum(0), 9), 5)
    peaks = find_peaks(energy, height=0.3 * np.percentile(energy, 98), distance=0.35 * FS)[0]
    return np.asarray(peaks)


def _remove_wander(signal: np.ndarray) -> np.ndarray:
    return np.asarray(signal - median_filter(signal, (1, 81), mode="nearest"))


@cache
def _load_donors(data: Path, split: Split, code: str) -> list[np.ndarray]:
    """One ECG per patient, without baseline wander. Splits share no patient."""
    table = ptbxl.read_record_table(data / "ptbxl")
    has_code = table["scp_codes"].str.contains(f"'{code}': 100")
    rows = table[has_code & table["fold"].isin(FOLDS[split])].drop_duplicates("patient")
    return [_remove_wander(read(path).signal) for path in rows["path"][:_MAX_DONORS]]


def splice_waves(
    host: Ecg, donor: np.ndarray, centres: np.ndarray, window: range, leads: tuple[str, ...]
) -> Ecg:
    """Cross-fade the donor's beats into `leads`, over `window` samples from each of `centres`."""
    offsets, change = np.array(window), np.zeros_like(host.signal)
    donor_centres = _detect_qrs_centres(donor)[1:-1]
    detrended, taper = _remove_wander(host.signal), tukey(len(window) + 2, 0.3)[1:-1]
    for centre, donor_centre in zip(centres, np.resize(donor_centres, len(centres)), strict=True):
        columns = centre + offsets
        inside = (columns >= 0) & (columns < host.samples)
        waves = donor.take(donor_centre + offsets, axis=1, mode="clip")
        difference = waves - detrended.take(columns, axis=1, mode="clip")
        change[:, columns[inside]] = (taper * difference)[:, inside]
    selected = change * np.isin(STANDARD, leads or STANDARD)[:, None]
    if leads == _INFERIOR:
        selected[:6] = np.outer(_LIMB_FROM_AVF, change[STANDARD.index("aVF")])
    return host.with_signal(host.signal + selected)


def build_spliced_task(
    code: str, window_ms: tuple[int, int], waves: tuple[str, ...], leads: tuple[str, ...] = ()
) -> Task:
    """Splice `window_ms` around every QRS in `leads`, or one whole beat if `waves` is empty."""
    window = range(window_ms[0] * FS // 1000, window_ms[1] * FS // 1000 + 1)

    def generate_examples(data: Path, split: Split, count: int, seed: int) -> list[Example]:
        rng, examples = np.random.default_rng(seed), []
        abnormal, normal = _load_donors(data, split, code), _load_donors(data, split, "NORM")
        for trace in load_normal_traces(data, split, count, seed):
            host, centres = trace.ecg, _detect_qrs_centres(trace.ecg.signal)
            if waves:
                truth = build_wave_truth(host, trace.beats, waves, leads)
            else:
                index = int(rng.integers(1, len(centres) - 1))
                span = Span(*(centres[index] / FS + np.array(window_ms) / 1000))
                truth = build_beat_truth(host, centres / FS, index, span)
                centres = centres[[index]]
            positive, negative = (
                splice_waves(host, donors[rng.integers(len(donors))], centres, window, leads)
                for donors in (abnormal, normal)
            )
            examples += [Example(positive, 1, truth), Example(negative, 0)]
        return examples

    return Task(generate_examples, pooling="mean" if waves else "mean-max")
