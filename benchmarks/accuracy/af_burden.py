"""AF burden from `scan` against the annotated episodes of CPSC 2021 and MIT-BIH DS2, in percent."""

import numpy as np
import pandas as pd

import heartglass as hg
from recipes.datasets import mitdb
from recipes.datasets.rhythm_annotations import read_af_episodes, read_episodes


def compare_af_burden(header):
    scan = hg.scan(header)
    episodes = read_af_episodes(header.with_suffix(".atr"), scan.fs, scan.seconds)
    flutter = read_episodes(header.with_suffix(".atr"), scan.fs, scan.seconds, "(AFL")
    annotated = 100 * np.diff(episodes).sum() / scan.seconds
    return {
        "seconds": scan.seconds,
        "readable, %": 100 * scan.readable_seconds / scan.seconds,
        "episodes annotated": len(episodes),
        "episodes found": len(scan.episodes),
        "burden annotated": annotated,
        "burden found": scan.af_burden,
        "error, points": scan.af_burden - annotated,
        "flutter annotated": 100 * np.diff(flutter).sum() / scan.seconds,
        "flutter found": scan.flutter_burden,
    }


def run_benchmark(data):
    headers = sorted((data / "cpsc2021").glob("*.hea"))
    headers += [h for n in mitdb.DS2 if (h := data / "mitdb" / f"{n}.hea").exists()]
    return pd.DataFrame.from_dict({h.stem: compare_af_burden(h) for h in headers}, orient="index")
