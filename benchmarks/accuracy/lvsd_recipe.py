"""The LVSD recipe on proxy targets: Chapman's QRSDuration>=120, and PTB-XL's CD."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold

import heartglass as hg
from heartglass.datasets.layouts.challenge import TEST_FOLDS
from heartglass.stats.diagnostic import compute_accuracy

TARGET = "QRSDuration>=120"
PTBXL_ECGS, PTBXL_EPOCHS = 3000, 6


def cross_validate(data, **options):
    """Use 3-fold out-of-fold predictions, because few ECGs are positive."""
    cohort = hg.load_cohort(data / "chapman100")
    # twelve-lead was fitted on the other folds, so `train` would refuse to test on them.
    cohort = cohort.exclude_rows(~cohort.table["fold"].isin(TEST_FOLDS), "Not in the test folds")
    y_true = cohort.truth(TARGET) == 1
    outputs, y_pred = np.zeros(len(cohort)), np.zeros(len(cohort), bool)
    for _, test in StratifiedKFold(3, shuffle=True, random_state=0).split(y_true, y_true):
        is_test = np.isin(np.arange(len(cohort)), test)
        table = cohort.table.assign(split=np.where(is_test, "test", "train"))
        training = hg.train(replace(cohort, table=table), target=TARGET, development=0.3, **options)
        outputs[test] = training.model.predict(map(cohort.read, test))[TARGET]
        y_pred[test] = outputs[test] >= training.threshold
    return compute_accuracy(y_true, outputs, y_pred, cohort.patients)


def train_conduction_model(data):
    cohort = hg.load_cohort(data / "ptbxl").sample(PTBXL_ECGS)
    return hg.train(cohort, target="CD", recipe="lvsd", epochs=PTBXL_EPOCHS).test


RUNS = {
    "Chapman, lvsd": partial(cross_validate, recipe="lvsd"),
    "Chapman, from twelve-lead": partial(cross_validate, recipe="lvsd", start_from="twelve-lead"),
    "PTB-XL, lvsd": train_conduction_model,
}


def run_benchmark(data, runs=RUNS):
    rows = {}
    for name, experiment in runs.items():
        metrics = vars(experiment(data))
        rows[name] = {key: f"{metrics[key]}" for key in ("auroc", "sensitivity", "specificity")}
        rows[name]["test cases"] = metrics["true_positives"] + metrics["false_negatives"]
    return pd.DataFrame.from_dict(rows, orient="index")
