"""Changes reported between consecutive PTB-XL ECGs of a patient with identical labels.

Each finding is planted in the later ECG of the pairs in sinus rhythm that do not have it yet.
"""

from itertools import pairwise

import numpy as np
import pandas as pd

import heartglass as hg
from benchmarks.accuracy.records import read_ecgs
from heartglass.datasets.layouts import ptbxl
from heartglass.edits.trace import InfeasibleEditError
from heartglass.interpretation.reading import read_statements
from heartglass.interpretation.serial.comparison import compare_readings
from heartglass.interpretation.statements.codes import BUNDLE_BLOCKS, INFARCTS

_LEADS = ["I", "II", "V1", "V2", "V3", "V4", "V5", "V6"]


def load_pairs(data, folds):
    """Yield (previous ECG, current ECG, their labels)."""
    table = ptbxl.read_record_table(data / "ptbxl").query("fold in @folds")
    table = table.sort_values("recording_date", kind="stable")
    labels = ptbxl.read_label_table(data / "ptbxl", table)
    for ids in table.groupby("patient").groups.values():
        for pair in map(list, pairwise(ids)):
            if labels.loc[pair[0]].equals(labels.loc[pair[1]]):
                yield *read_ecgs(table.loc[pair]), set(labels.columns[labels.loc[pair[0]]])


def plant_q_waves(ecg, depths_mv, r_gain):
    """Scale the positive QRS deflections of the leads in `depths_mv`, and add a 50 ms Q wave."""
    beats, source = hg.delineate(ecg), ecg.select(_LEADS)
    signal, times = source.signal.copy(), np.arange(ecg.samples) / ecg.fs
    for onset, offset in zip(beats.qrs_on, beats.qrs_off, strict=True):
        inside = np.flatnonzero((times >= onset) & (times <= offset))
        phase = np.clip((times[inside] - onset) / 0.05, 0, 1)
        for lead, depth in depths_mv.items():
            row = signal[_LEADS.index(lead)]
            positive = np.maximum(row[inside] - row[inside[0]], 0)
            row[inside] -= positive * (1 - r_gain * (phase == 1)) + depth * np.sin(np.pi * phase)
    return source.with_signal(signal).completed()


_INFARCTION = {*INFARCTS, "MI", "QWAVE"}
# The plant, the labels that exclude a pair, and the codes of a change that names the finding.
PLANTS = {
    "first-degree AV block": (lambda ecg: hg.edit(ecg, pr=250), {"1AVB", "LPR"}, {"1AVB", "LPR"}),
    "wide QRS": (lambda ecg: hg.edit(ecg, qrs=150), {"CD"}, {*BUNDLE_BLOCKS, "IVCD"}),
    "inferior infarct": (
        lambda ecg: plant_q_waves(ecg, {"II": 0.3}, 0.6),
        {"MI", "CLBBB", "WPW"},
        _INFARCTION,
    ),
    "anteroseptal infarct": (
        lambda ecg: plant_q_waves(ecg, {"V1": 0.4, "V2": 0.7, "V3": 0.6}, 0),
        {"MI", "CLBBB", "WPW"},
        _INFARCTION,
    ),
    "atrial fibrillation": (
        lambda ecg: hg.edit(ecg, rhythm="irregular", p_wave="absent"),
        set(),
        {"AFIB"},
    ),
}


def iter_cases(data, folds):
    """Yield (name, current reading, previous reading, codes that name the planted finding)."""
    for previous, current, labels in load_pairs(data, folds):
        earlier = read_statements(previous)
        yield "nothing", read_statements(current), earlier, set()
        for name, (plant, excluding, codes) in PLANTS.items():
            if labels & {"SR", "SBRAD", "SARRH"} and not labels & excluding:
                try:
                    planted = plant(current)
                except InfeasibleEditError:
                    continue
                yield name, read_statements(planted), earlier, codes


def run_benchmark(data, folds=(ptbxl.TEST_FOLD,)):
    rows = []
    for name, current, previous, codes in iter_cases(data, folds):
        changes = compare_readings(current, previous, explain=False).changes
        is_named = any(change.kind == "new" and change.code in codes for change in changes)
        is_compared = current.quality.readable and previous.quality.readable
        rows.append((name, 1, is_compared, bool(changes), is_named))
    columns = ["planted", "pairs", "both readable", "any change", "named as new"]
    return pd.DataFrame(rows, columns=columns).groupby("planted", sort=False).sum()
