"""The headline of `scan` on MIT-BIH, VFDB and CUDB, against each record's annotated rhythms.

A record is quiet if its annotations have no rhythm other than sinus, bigeminy, trigeminy and
pre-excitation, and no RR interval of 2 s. An episode of 10 s or more is flagged if a VT or VF flag
overlaps it.
"""

import numpy as np
import pandas as pd

import heartglass as hg
from recipes.datasets import mitdb, ventricular

_VENTRICULAR_RHYTHMS = ("VT", "VF", "VFL", "VFIB")
_QUIET_RHYTHMS = {"N", "B", "T", "PREX"}


def compare_flags(header):
    dataset, scan = header.parent.name, hg.scan(header)
    rhythms = [span for span in ventricular.read_rhythm_spans(header, scan) if span[1] > span[0]]
    episodes = [(a, b) for a, b, name in rhythms if name in _VENTRICULAR_RHYTHMS and b - a >= 10]
    flags = [f for f in scan.red_flags if f.code in ("VT", "VF")]
    if dataset == "mitdb":
        split = "DS2" if int(header.stem) in mitdb.DS2 else "DS1"
        max_rr_s = np.diff(mitdb.read_beat_times(header.parent, header.stem)).max()
        is_quiet = {name for *_, name in rhythms} <= _QUIET_RHYTHMS and max_rr_s < 2
    else:
        split, is_quiet = ventricular.get_split(dataset, header.stem), False
    return {
        "split": split,
        "quiet": is_quiet,
        "VT or VF of 10 s": len(episodes),
        "flagged": sum(any(f.start < b and f.stop > a for f in flags) for a, b in episodes),
        "red flags": len(scan.red_flags),
        "headline": scan.summary[0].partition(". ")[0],
    }


def run_benchmark(data):
    headers = [h for name in ("mitdb", "vfdb", "cudb") for h in sorted((data / name).glob("*.hea"))]
    return pd.DataFrame.from_dict({h.stem: compare_flags(h) for h in headers}, orient="index")
