"""Statements and red flags with the default delineation, against those with the per-lead one.

The ECGs are development records of three hospitals, which neither segmenter was trained on.
"""

import numpy as np
import pandas as pd

import heartglass as hg
from heartglass.interpretation.reading import read_statements
from heartglass.waves import segmenter
from recipes.hospitals.labels import load_records

RARE_LABELS = ["PACE", "WPW", "AFLT", "SVTAC", "CLBBB"]


def _compare_readings(path):
    ecg = hg.read(path)
    actual = read_statements(ecg)
    expected = read_statements(ecg, beats=hg.delineate(ecg, network=segmenter.load_network()))
    codes, flags = (
        [{getattr(item, key) for item in getattr(reading, name)} for reading in (actual, expected)]
        for name, key in (("statements", "code"), ("red_flags", "kind"))
    )
    first, second = actual.measurements, expected.measurements
    return {
        "multi-lead, %": 100 * (first.provenance != second.provenance),
        "same status, %": 100 * (actual.status == expected.status),
        "same statements, %": 100 * (codes[0] == codes[1]),
        "flags": len(flags[1]),
        "flags lost": len(flags[1] - flags[0]),
        "flags added": len(flags[0] - flags[1]),
        **{
            f"{name.upper()}, ms": abs(
                (getattr(first, name) or np.nan) - (getattr(second, name) or np.nan)
            )
            for name in ("pr", "qrs", "qt")
        },
    }


def run_benchmark(data):
    records, labels = load_records(data)
    paths = records["path"][records["split"] == "development"]
    has_label = labels.loc[paths.index] == 1
    groups = {
        "random": paths.sample(500, random_state=0),
        "rare rhythms": paths[has_label[RARE_LABELS].any(axis=1)].sample(150, random_state=0),
        "AV block": paths[has_label[["2AVB", "3AVB"]].any(axis=1)],
    }
    rows = {}
    for group, selected in groups.items():
        table = pd.DataFrame(map(_compare_readings, selected))
        rows[group] = {
            "ECGs": len(table),
            **table.filter(like="%").mean(),
            **table.filter(like="flags").sum(),
            **table.filter(like=", ms").quantile(0.95),
        }
    return pd.DataFrame(rows).T
