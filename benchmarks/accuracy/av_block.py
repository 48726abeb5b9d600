"""The name given to real and synthetic AV block, and to ECGs without block, in counts."""

import numpy as np
import pandas as pd

import heartglass as hg
from benchmarks.accuracy.records import read_resting_ecgs
from heartglass.clinical.quality import assess_quality
from heartglass.clinical.red_flags import detect_red_flags
from heartglass.clinical.red_flags.av_block import BlockPattern, analyze_av_conduction
from heartglass.waves.atrial import FS
from recipes.atrial.synthesis import extract_waves, render_rhythm, sample_timing
from recipes.datasets.resting import DATASETS, load_split_table


def synthesize_blocks(ecgs, seed=0):
    """Yield each pattern in turn, with an ECG of it built from the waves of one of `ecgs`."""
    rng, patterns = np.random.default_rng(seed), [*BlockPattern, "sinus", "pause"]
    sources = ((ecg, extract_waves(ecg, hg.delineate(ecg))) for ecg in ecgs)
    for index, (ecg, waves) in enumerate(pair for pair in sources if pair[1]):
        pattern = patterns[index % len(patterns)]
        signal = render_rhythm(waves, *sample_timing(pattern, rng), rng)[0]
        yield pattern, hg.Ecg(signal + rng.normal(0, 0.01, signal.shape), FS, ecg.leads)


def iter_cases(data):
    """No real block is trained on. Records with an odd number were used to set limits."""
    for dataset in DATASETS:
        table = load_split_table(data, dataset, "train", "development", "test")
        is_odd = table.index.str[-1].astype(int) % 2 == 1
        for split, rows in (("development", table[is_odd]), ("test", table[~is_odd])):
            blocks = rows[rows["2AVB"] | rows["3AVB"]]
            for is_complete, ecg in zip(blocks["3AVB"], read_resting_ecgs(blocks), strict=True):
                yield f"real {'3AVB' if is_complete else '2AVB'}, {split}", ecg
        others = table[(table["split"] == "test") & ~table["2AVB"] & ~table["3AVB"]]
        yield from (("real, no block label", ecg) for ecg in read_resting_ecgs(others[:200]))
        if dataset == "ptbxl":
            for pattern, ecg in synthesize_blocks(read_resting_ecgs(others[others["SR"]][:170])):
                yield f"synthetic {pattern}", ecg


def run_benchmark(data):
    rows = []
    for truth, ecg in iter_cases(data):
        measurements = hg.measure(ecg)
        kinds = {f.kind for f in detect_red_flags(measurements, assess_quality(measurements))}
        conduction = analyze_av_conduction(measurements)
        is_named = conduction and ("blocked-p" in kinds or conduction.code == "JUNCTIONAL")
        rows.append(
            (truth, conduction.pattern if is_named else "none", "blocked-p" in kinds, bool(kinds))
        )
    table = pd.DataFrame(rows, columns=["truth", "name", "block flag", "any flag"])
    names = pd.crosstab(table["truth"], table["name"]).reindex(
        columns=[*BlockPattern, "none"], fill_value=0
    )
    groups = table.groupby("truth")
    return groups.size().to_frame("ECGs").join([groups[["block flag", "any flag"]].sum(), names])
