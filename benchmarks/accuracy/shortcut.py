"""Whether the audit exposes a model trained with mains hum on its positives, on Chapman's AF."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import heartglass as hg
from heartglass.edits import noise
from tests.cohorts import write_record

HUM_MV = 0.1
CARD = {"fs": 250, "seconds": 10, "baseline_seconds": 1}


def add_mains_hum(cohort, rows, directory):
    rng, paths = np.random.default_rng(0), cohort.table["path"].copy()
    for row in np.flatnonzero(rows):
        paths.iloc[row] = directory / f"r{row}.hea"
        write_record(paths.iloc[row], noise.add_power_line_noise(cohort.read(row), HUM_MV, rng))
    return replace(cohort, table=cohort.table.assign(path=paths))


def run_benchmark(data):
    """Train without noise augmentation, which would weaken the shortcut; audit held-out ECGs."""
    clean, rows = hg.load_cohort(data / "chapman"), {}
    with tempfile.TemporaryDirectory() as directory:
        planted = add_mains_hum(clean, clean.truth("AFIB") == 1, Path(directory))
        for trained_on, audited in (("planted", ("planted", "clean")), ("clean", ("clean",))):
            cohorts = {"planted": planted, "clean": clean}
            options = {"card": CARD, "noisy_share": 0, "test": 0.3, "crop_seconds": 3, "epochs": 8}
            training = hg.train(cohorts[trained_on], target="AFIB", **options)
            for name in audited:
                test = cohorts[name].exclude_rows(training.splits != "test", "Trained on")
                skip = ["concepts", "cases", "grading", "phenotypes"]
                dossier = hg.audit(test, training.model, target="AFIB", skip=skip)
                turned = {row.title: row.turned_positive for row in dossier.robustness.noise}
                rows[f"trained on {trained_on}, audited on {name}"] = {
                    "AUROC": f"{dossier.performance.auroc}",
                    "turned positive by 0.05 mV of hum": turned["Mains hum, 50 Hz, 0.05 mV"],
                    "of negative calls": int((dossier.ecgs["call"] == 0).sum()),
                    "shortcut verdicts": sum(v.topic == "Shortcut" for v in dossier.verdicts),
                }
    return pd.DataFrame.from_dict(rows, orient="index")
