"""Percent of normal ECGs on which `contextual` ranks first the feature that a rule reads.

Each rule is written on SciPy alone, and shares nothing with the package's delineator.
"""

import numpy as np
import pandas as pd
from scipy.ndimage import uniform_filter1d
from scipy.signal import find_peaks

import heartglass as hg
from benchmarks.accuracy.records import load_ptbxl_fold, read_ecgs
from heartglass.explainers.context import ExplanationContext
from heartglass.explainers.editing.contextual import PerturbationSampler
from heartglass.explainers.editing.edit_scorer import EditScorer
from heartglass.explainers.editing.features import FEATURES

FS, LEADS = 250, ["I", "II", "aVF", "V2", "V5"]
I, II, AVF, V2, V5 = range(5)  # noqa: E741
_R = round(0.36 * FS)


def _get_window(start, stop):
    return slice(_R + round(start * FS / 1000), _R + round(stop * FS / 1000))


def _find_peak_time_ms(wave):
    """Return the centroid of the top 20% of `wave`, which is more stable than its argmax."""
    top = np.maximum(wave - (0.8 * wave.max() + 0.2 * wave.min()), 0) + 1e-12
    return top @ np.arange(len(wave)) / top.sum() * 1000 / FS


def extract_features(signal):
    """Return ten features of a (leads, samples) signal, each scaled to an SD near 1."""
    slope = np.linalg.norm(np.gradient(uniform_filter1d(signal, 3), axis=1), axis=0)
    energy = uniform_filter1d(uniform_filter1d(slope**2, 19), 19)
    peaks = find_peaks(energy, height=0.3 * np.percentile(energy, 98), distance=0.28 * FS)[0]
    rr = np.diff(peaks) / FS
    complete_peaks = peaks[(peaks >= _R) & (peaks < signal.shape[1] - 0.5 * FS)]
    index = complete_peaks[:, None] + np.arange(-_R, round(0.5 * FS))
    beat = signal[:, index].mean(axis=1)
    beat -= beat[:, _get_window(-76, -60)].mean(axis=1, keepdims=True)
    steep = slope[index].mean(axis=0)[_get_window(-100, 100)]
    p_wave = uniform_filter1d(beat[II], 5)[_get_window(-280, -64)]
    t_wave = uniform_filter1d(np.linalg.norm(beat, axis=0), 5)[_get_window(130, 420)]
    area = beat[:, _get_window(-48, 48)].sum(axis=1)
    return {
        "rate": (60 / rr.mean() - 70) / 10,
        "rhythm": (rr.std() / rr.mean() - 0.05) / 0.05,
        "pr_interval": (170 - _find_peak_time_ms(p_wave)) / 25,
        "qrs_duration": (np.clip(steep / steep.max() / 0.25, 0, 1).sum() * 1000 / FS - 80) / 12,
        "qt_interval": (_find_peak_time_ms(t_wave) - 130) / 25,
        "axis": (np.degrees(np.arctan2(area[AVF], area[I])) - 40) / 30,
        "st_segment": beat[[II, V2, V5], _get_window(72, 100)].mean() / 0.05,
        "t_wave": (t_wave.max() - 0.7) / 0.25,
        "p_wave": (p_wave.max() - np.percentile(p_wave, 25) - 0.1) / 0.04,
        "qrs_shape": (np.ptp(beat[V5, _get_window(-60, 60)]) - 1.5) / 0.5,
    }


def build_planted_model():
    """A model with a label per feature, each of which reads only that feature."""

    def predict_features(batch):
        return np.array(
            [[features[name] for name in FEATURES] for features in map(extract_features, batch)]
        )

    return hg.wrap(predict_features, fs=FS, seconds=10, leads=LEADS, labels=[*FEATURES])


def find_top_features(model, ecg, draws=16):
    """Return the top-ranked feature for each label. All labels share one set of perturbations."""
    sampler = PerturbationSampler(EditScorer(ExplanationContext(model, ecg)))
    sampler.extend(FEATURES, draws)
    return {label: sampler.build_explanation(label).values.idxmax() for label in FEATURES}


def run_benchmark(data, fold=10, records=60):
    table, model = load_ptbxl_fold(data, fold).query("NORM and SR")[:records], build_planted_model()
    top_features = pd.DataFrame([find_top_features(model, ecg) for ecg in read_ecgs(table)])
    wrong = {k: ", ".join(top_features[k][top_features[k] != k].unique()) for k in FEATURES}
    hits = 100 * (top_features == top_features.columns.to_numpy()).mean()
    return pd.DataFrame({"ranked first": hits.round(0), "taken for": wrong}).rename_axis("feature")
