"""The data types and ground-truth builders that all tasks share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal

import numpy as np

from heartglass.datasets.layouts import ptbxl
from heartglass.ecg import Ecg
from heartglass.edits.trace import Trace
from heartglass.explainers.partition import WAVES, label_wave_samples
from heartglass.formats import read
from heartglass.grading.cells import Span
from heartglass.grading.textbook import find_wave_spans
from heartglass.waves.beats import Beats

FS, SECONDS, LABEL = 100, 10, "finding"
Split = Literal["train", "development", "test"]
FOLDS = {
    "train": list(ptbxl.TRAIN_FOLDS),
    "development": [ptbxl.DEVELOPMENT_FOLD],
    "test": [ptbxl.TEST_FOLD],
}


@dataclass(frozen=True, eq=False)
class GroundTruth:
    """The location of a finding. `zones` gives the wave or beat index of each sample."""

    spans: Sequence[Span]
    zones: np.ndarray
    target_zones: Sequence[int]


@dataclass(frozen=True, eq=False)
class Example:
    """`value` is the training target. `truth` is None for a negative."""

    ecg: Ecg
    value: float
    truth: GroundTruth | None = None


@dataclass(frozen=True)
class Task:
    """`generate_examples(data, split, count, seed)` samples `count` records.

    `features` are the contextual features, and `hz` is the frequency, that identify the finding.
    """

    generate_examples: Callable[[Path, Split, int, int], list[Example]]
    features: tuple[str, ...] = ()
    hz: float | None = None
    outputs: Literal["logits", "values"] = "logits"
    pooling: Literal["mean", "mean-max", "attention"] = "mean"
    steps: int = 200


def build_wave_truth(
    ecg: Ecg, beats: Beats, waves: Sequence[str], leads: tuple[str, ...] = ()
) -> GroundTruth:
    target_zones = [WAVES.index(wave) for wave in waves]
    return GroundTruth(
        find_wave_spans(ecg, beats, waves, leads), label_wave_samples(ecg, beats), target_zones
    )


def build_beat_truth(ecg: Ecg, peaks: np.ndarray, beat: int, span: Span) -> GroundTruth:
    """A beat's zone runs from just before its P wave to just before the next one's."""
    borders = peaks[1:] - np.minimum(0.25, np.diff(peaks) / 3)
    return GroundTruth([span], np.searchsorted(borders, np.arange(ecg.samples) / ecg.fs), [beat])


@lru_cache(maxsize=2)
def load_normal_traces(data: Path, split: Split, count: int, seed: int) -> list[Trace]:
    """Load normal sinus ECGs of PTB-XL with complete delineation, one per patient."""
    table = ptbxl.read_record_table(data / "ptbxl")
    table = table[table["fold"].isin(FOLDS[split])]
    normal = table["scp_codes"].str.fullmatch(r"\{'NORM': 100\.0, 'SR': 0\.0\}")
    traces = []
    for path in table[normal].drop_duplicates("patient")["path"].sample(frac=1, random_state=seed):
        trace = Trace.from_ecg(read(path))
        beats = trace.beats
        if beats.typical.all() and not np.isnan(beats.p_on[1:] + beats.t_off[:-1]).any():
            traces.append(trace)
        if len(traces) == count:
            break
    return traces
