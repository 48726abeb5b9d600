"""Recordings with marked beats: MIT-BIH DS1, and model-labelled PTB-XL for variety of patients."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from heartglass.datasets.layouts import ptbxl
from heartglass.ecg.filters import resample
from heartglass.formats import read
from heartglass.waves.beat_classes import CLASSES
from heartglass.waves.delineation import delineate
from heartglass.waves.detector import FS
from recipes.datasets import mitdb

_VENTRICULAR = ["PVC", "BIGU", "TRIGU"]
_ATRIAL = ["PAC", "SVARR", "SVTAC", "PSVT", "PRC(S)", "BIGU", "TRIGU"]
_HARD = ["CLBBB", "CRBBB", "WPW", "AFIB", "AFLT", "2AVB", "3AVB", "PACE", "STACH"]
_PREMATURE_RR_RATIO = 0.8


class AnnotatedRecord(NamedTuple):
    """`signal` is in mV at `FS`. `allowed` (beats, classes) marks each beat's possible classes."""

    signal: np.ndarray
    times: np.ndarray
    allowed: np.ndarray


def load_mitdb_records(directory: Path, numbers: Iterable[int]) -> list[AnnotatedRecord]:
    records = []
    for number in numbers:
        ecg, (times, classes) = read(directory / str(number)), mitdb.read_beats(directory, number)
        records.append(
            AnnotatedRecord(resample(ecg.signal, ecg.fs, FS), times, classes[:, None] == CLASSES)
        )
    return records


def load_ptbxl_records(
    directory: Path, folds: Iterable[int], *, per_statement: int
) -> list[AnnotatedRecord]:
    """Beats come from `delineate`, and classes from the ECG's statements, shape and timing."""
    table = ptbxl.read_record_table(directory)
    table = table[table["fold"].isin(folds)]
    labels = ptbxl.read_label_table(directory, table)
    selected = {*labels.index[labels[[*_VENTRICULAR, "PAC"]].any(axis=1)]}
    for statement in (*_HARD, "NORM", "MI", "HYP"):
        selected.update(labels.index[labels[statement]][:per_statement])
    records = []
    for number in sorted(selected):
        ecg, statements = read(table["path"][number]), labels.loc[number]
        beats = delineate(ecg.select(["II", "V2", "V5"]))
        if len(beats) < 4 or beats.certainty["qrs"] < 0.9:
            continue
        typical_classes = "NS" if statements[_ATRIAL].any() else "N"
        atypical_classes = "NSVF"
        if statements["PACE"]:
            typical_classes = atypical_classes = "NSVFQ"
        elif statements["PVC"]:
            atypical_classes = "VF" if statements[_ATRIAL].any() else "V"
            # Without an atypical beat, the premature beat is among the typical ones.
            typical_classes = (
                "NSVF" if beats.typical.all() or beats.typical.mean() < 0.6 else typical_classes
            )
        elif not statements[_VENTRICULAR].any():
            atypical_classes = typical_classes
        beat_classes = np.where(beats.typical, typical_classes, atypical_classes)
        if statements["PAC"] and typical_classes == "NS" and not statements[["AFIB", "AFLT"]].any():
            rr = np.diff(beats.r_peak, prepend=np.nan)
            beat_classes[beats.typical & (rr < _PREMATURE_RR_RATIO * np.nanmedian(rr))] = "S"
        allowed = [np.isin(CLASSES, list(names)) for names in beat_classes]
        records.append(AnnotatedRecord(ecg.signal, beats.r_peak, np.array(allowed)))
    return records
