"""The bundled model and the measurements on 500 development records of Chapman-Shaoxing."""

import numpy as np
import pandas as pd

import heartglass as hg
from heartglass.datasets.layouts import challenge
from heartglass.stats.bootstrap import compute_percentile_interval, draw_bootstrap_weights
from heartglass.stats.roc import compute_auroc

LABELS = ("AFIB", "SBRAD", "STACH", "CRBBB", "1AVB")
DEVICE_COLUMNS = {
    "heart_rate": "VentricularRate",
    "qrs": "QRSDuration",
    "qt": "QTInterval",
    "axis": "RAxis",
}


def compute_aurocs(cohort):
    outputs, weights = hg.load_model().predict(cohort), draw_bootstrap_weights(cohort.patients)
    pairs = {label: (cohort.truth(label), outputs[label].to_numpy()) for label in LABELS}
    values = {label: compute_auroc(*pair) for label, pair in pairs.items()}
    bootstrap_values = {label: compute_auroc(*pair, weights) for label, pair in pairs.items()}
    values["mean"], bootstrap_values["mean"] = (
        np.mean([*values.values()]),
        np.mean([*bootstrap_values.values()], axis=0),
    )
    return {
        f"AUROC, {k}": (float(values[k]), *compute_percentile_interval(bootstrap_values[k]))
        for k in values
    }


def compare_with_device(cohort):
    measured = pd.DataFrame(
        [hg.measure(ecg).to_row() for ecg in cohort], cohort.table.index, dtype=float
    )
    rows = {}
    for name, column in DEVICE_COLUMNS.items():
        difference = measured[name] - cohort.table[column]
        difference = (difference + 180) % 360 - 180 if name == "axis" else difference
        # A missing measurement counts as an infinite error.
        rows[f"median absolute difference from the cart, {name}"] = (
            difference.abs().fillna(np.inf).median(),
        )
        rows[f"median signed difference, {name}"] = (difference.median(),)
    return rows


def run_benchmark(data):
    cohort = challenge.load_layout(data / "chapman")
    rows = compute_aurocs(cohort) | compare_with_device(cohort)
    return pd.DataFrame(rows.values(), rows, ["value", "95% from", "to"])
