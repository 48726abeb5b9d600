"""Percent of the bundled model's confident predictions (>= 0.8) that each sham edit flips."""

import numpy as np
import pandas as pd

import heartglass as hg
from benchmarks.accuracy.records import load_ptbxl_fold, read_ecgs
from heartglass.edits.trace import InfeasibleEditError, Trace
from heartglass.explainers.editing.features import FEATURES

SHAMS = ("pr_interval", "qrs_duration", "qt_interval", "rate", "rhythm", "st_segment")


def run_benchmark(data, fold=10, records=400):
    model, rng = hg.load_model(), np.random.default_rng(0)
    thresholds, rows = pd.Series(model.card.thresholds), []
    for ecg in read_ecgs(load_ptbxl_fold(data, fold).sample(records, random_state=0)):
        confident, trace = model.predict(ecg).iloc[0] >= 0.8, Trace.from_ecg(ecg)
        for name in SHAMS:
            amount = 1.5 if FEATURES[name].is_one_sided(trace) else rng.choice([-1.5, 1.5])
            try:
                after = model.predict(FEATURES[name].sham(trace, amount, rng).ecg).iloc[0]
            except InfeasibleEditError:
                continue
            sham = "shape and axis" if name == "st_segment" else name
            rows += [(sham, flipped) for flipped in (after < thresholds)[confident]]
    flips = pd.DataFrame(rows, columns=["sham", "flipped"]).groupby("sham", sort=False)["flipped"]
    return pd.DataFrame({"calls": flips.size(), "withdrawn": (100 * flips.mean()).round(2)})
