"""Points lost by the bundled model on PTB-XL fold 10 under recorded muscle noise at 6 dB SNR."""

import numpy as np
import pandas as pd

import heartglass as hg
from heartglass.datasets.layouts import ptbxl
from heartglass.datasets.recorded_noise import load_noise_recordings
from heartglass.edits import noise
from heartglass.stats.intervals import estimate_paired_difference

REPORTED_LABELS = (*ptbxl.SUPERCLASSES, "AFIB", "CLBBB", "CRBBB", "1AVB")
SNR_DB = 6


def run_benchmark(data, fold=ptbxl.TEST_FOLD, model="twelve-lead"):
    """Use the noise segment that was held out from training, without the quality gate."""
    model, cohort = hg.load_model(model), hg.load_cohort(data / "ptbxl", folds=fold)
    muscle = load_noise_recordings(data / "nstdb", "test")["Recorded muscle noise"]
    ecgs, rng = list(cohort), np.random.default_rng(0)
    noisy = (
        noise.add_recorded_noise(ecg, SNR_DB, rng, noise_signal=muscle.resample_to(ecg.fs))
        for ecg in ecgs
    )
    before, after = (model.predict(x) >= pd.Series(model.card.thresholds) for x in (ecgs, noisy))
    rows = {}
    for label in (x for x in model.labels if x not in model.card.unvalidated):
        y_true, row = cohort.truth(label) == 1, []
        is_correct = [y_pred[label].to_numpy() == y_true for y_pred in (before, after)]
        for mask in (~y_true, y_true):
            loss = -estimate_paired_difference(
                is_correct[0][mask], is_correct[1][mask], cohort.patients[mask]
            )
            row += [round(100 * x, 1) for x in vars(loss).values()]
        rows[label] = row
    columns = [f"{x}{end}" for x in ("specificity", "sensitivity") for end in ("", " from", " to")]
    table = pd.DataFrame(rows.values(), rows, columns)
    worst = table["specificity"].idxmax()
    table.loc[f"worst of {len(rows)} validated labels: {worst}"] = table.loc[worst]
    return table.loc[[*REPORTED_LABELS, table.index[-1]]]
