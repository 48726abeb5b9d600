"""Beats and their classes from `scan` against the MIT-BIH records of DS2, matched within 150 ms.

Whole records count, unreadable spans included. As ANSI/AAMI EC57 has it, a fusion beat that is
classified as V is not scored; the last row counts it as a false positive.
"""

import numpy as np
import pandas as pd

import heartglass as hg
from heartglass.stats.matching import match_events
from recipes.datasets import mitdb

NO_BEAT = "-"


def match_beat_classes(directory, number):
    """Return the annotated and the predicted class of each annotated or detected beat."""
    times, classes = mitdb.read_beats(directory, number)
    beats = hg.scan(directory / str(number)).beats
    match_index = match_events(beats["r_peak"].to_numpy(), times, within=0.15)
    missed = np.delete(classes, match_index[match_index >= 0])
    y_true = [*np.append(classes, NO_BEAT)[match_index], *missed]
    y_pred = [*beats["class"], *[NO_BEAT] * len(missed)]
    return pd.DataFrame({"record": number, "y_true": y_true, "y_pred": y_pred})


def compute_metrics(table):
    y_true, y_pred = table["y_true"], table["y_pred"]
    tasks = {
        "any beat": (y_true != NO_BEAT, y_pred != NO_BEAT),
        **{name: (y_true == name, y_pred == name) for name in "NSF"},
        "V": (y_true == "V", (y_pred == "V") & ~y_true.isin(["F", "Q"])),
        "V, with fusion beats as errors": (y_true == "V", y_pred == "V"),
    }
    rows = {
        name: {
            "beats": is_true.sum(),
            "sensitivity, %": 100 * is_predicted[is_true].mean(),
            "PPV, %": 100 * is_true[is_predicted].mean(),
        }
        for name, (is_true, is_predicted) in tasks.items()
    }
    return pd.DataFrame.from_dict(rows, orient="index")


def run_benchmark(data, numbers=mitdb.DS2):
    directory = data / "mitdb"
    available = [number for number in numbers if (directory / f"{number}.hea").exists()]
    return compute_metrics(
        pd.concat(
            [match_beat_classes(directory, number) for number in available], ignore_index=True
        )
    )
