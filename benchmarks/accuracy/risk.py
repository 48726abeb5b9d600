"""The risk study on the 1,025-row heart table: honest, naive and with shuffled labels."""

import numpy as np
import pandas as pd

import heartglass as hg

SHUFFLE_COUNT = 3
COLUMNS = ["accuracy", "AUROC", "AUROC from", "to", "naive accuracy"]


def get_metrics(result):
    return [result.accuracy, result.auroc, *result.intervals["auroc"]]


def run_benchmark(data):
    table = pd.read_csv(data / "tables/heart.csv")
    # In this file, 0 is disease.
    study = hg.risk(table, "target", 0)
    rows = {
        n: [*get_metrics(result), study.naive.accuracy[n]] for n, result in study.models.items()
    }
    rows[f"picked in each fold ({study.duplicate_rows} duplicate rows)"] = get_metrics(study.honest)
    patient = table.groupby(list(table)).ngroup().to_numpy()
    labels = table.groupby(patient)["target"].first().to_numpy()
    for seed in range(SHUFFLE_COUNT):
        # Duplicate rows keep the same label, so the leakage remains after shuffling.
        shuffled = table.assign(target=np.random.default_rng(seed).permutation(labels)[patient])
        study = hg.risk(shuffled, "target", 0)
        naive = study.naive.accuracy["xgboost"]
        rows[f"labels shuffled, seed {seed} (naive: xgboost)"] = [*get_metrics(study.honest), naive]
    return pd.DataFrame(rows.values(), rows, COLUMNS).round(3)
