"""Red flags on 10 s strips of VF, VT and other rhythms, and on monitor alarms, in percent."""

import numpy as np
import pandas as pd

import heartglass as hg
from benchmarks.accuracy.records import find_red_flags
from heartglass.datasets.layouts import cinc2017
from recipes.datasets import ventricular

_SECONDS = 10
_GROUPS = {
    **dict.fromkeys(("VF", "VFIB", "VFL"), "VF or flutter"),
    **dict.fromkeys(("N", "NSR"), "normal"),
    "VT": "VT",
    "ASYS": "asystole",
    "NOISE": "noise",
}


def iter_strips(data, split):
    """Consecutive strips inside one annotated rhythm; at most 40 per record of other rhythms."""
    for dataset in ("vfdb", "cudb"):
        for header in ventricular.list_headers(data / dataset, split):
            ecg, starts = hg.read(header), {}
            for start, stop, rhythm in ventricular.read_rhythm_spans(header, ecg):
                group = _GROUPS.get(rhythm)
                if group == "normal" and dataset == "cudb":
                    group = "unmarked"
                starts.setdefault(group, []).extend(np.arange(start, stop - _SECONDS, _SECONDS))
            for group in filter(None, starts):
                step = 1 if group in ("VT", "VF or flutter") else 1 + len(starts[group]) // 40
                for start in starts[group][::step]:
                    yield f"{dataset}: {group}", header.stem, ecg.crop(start, start + _SECONDS)
    for header in ventricular.list_headers(data / "cinc2015", split):
        truth = "true" if ventricular.is_true_alarm(header) else "false"
        yield f"cinc2015: {truth} alarms", header.stem, hg.read(header).crop(10, 20)
    handheld = cinc2017.read_record_table(data / "cinc2017")
    for path in handheld[(handheld["part"] == split) & (handheld["label"] == "NORM")]["path"]:
        yield "cinc2017: normal", path, hg.read(path)


def run_benchmark(data, split="test"):
    rows = []
    for group, record, ecg in iter_strips(data, split):
        kinds = {flag.kind for flag in find_red_flags(ecg)}
        is_vf = "ventricular-fibrillation" in kinds
        rows.append((group, record, bool(kinds), is_vf or "wide-tachycardia" in kinds, is_vf))
    columns = ["any flag", "VF or VT flag", "VF flag"]
    groups = pd.DataFrame(rows, columns=["strips of", "record", *columns]).groupby("strips of")
    counts = {"strips": groups.size(), "records": groups["record"].nunique()}
    return pd.DataFrame(counts).join((100 * groups[columns].mean()).round(1))
