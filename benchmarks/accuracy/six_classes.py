"""Percent of correct calls in which each feature is significant, for the paper's six classes.

The last rows give the overlap (Jaccard, in percent) of the significant features with those found
with another seed and with 0.02 mV of white noise, and how often the first feature is the same.
"""

import numpy as np
import pandas as pd

import heartglass as hg
from benchmarks.accuracy.records import load_ptbxl_fold, read_ecgs
from heartglass.ecg.leads import INDEPENDENT
from heartglass.explainers.context import ExplanationContext
from heartglass.explainers.editing.contextual import PerturbationSampler
from heartglass.explainers.editing.edit_scorer import EditScorer
from heartglass.explainers.editing.features import FEATURES

CLASSES = ("1AVB", "CRBBB", "CLBBB", "SBRAD", "AFIB", "STACH")


def _explain_label(model, ecg, label, seed):
    sampler = PerturbationSampler(EditScorer(ExplanationContext(model, ecg, seed)))
    sampler.extend(FEATURES, 32)
    return sampler.build_explanation(label)


def _build_row(model, ecg, label):
    free = ecg.select(INDEPENDENT)
    noise = np.random.default_rng(0).normal(0, 0.02, free.signal.shape)
    first = _explain_label(model, ecg, label, 0)
    row = first.table["significant"].to_dict()
    repeats = {"seed": (ecg, 1), "noise": (free.with_signal(free.signal + noise).completed(), 0)}
    for name, (repeat_ecg, seed) in repeats.items():
        other = _explain_label(model, repeat_ecg, label, seed)
        a, b = set(first.significant), set(other.significant)
        row[f"overlap, {name}"] = len(a & b) / len(a | b) if a | b else 1
        row[f"same first, {name}"] = first.values.idxmax() == other.values.idxmax()
    return row


def run_benchmark(data, fold=10, records=20):
    model, table, columns = hg.load_model(), load_ptbxl_fold(data, fold), {}
    for label in CLASSES:
        cases = list(read_ecgs(table[table[label]]))
        is_predicted = model.predict(cases)[label] >= model.threshold(label)
        rows = [_build_row(model, cases[i], label) for i in np.flatnonzero(is_predicted)[:records]]
        columns[f"{label} ({len(rows)})"] = (100 * pd.DataFrame(rows, dtype=float).mean()).round(0)
    return pd.DataFrame(columns)
