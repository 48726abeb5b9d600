"""Build the normal beat that edits and the `normal` removal rule use."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from heartglass.clinical.measurements import measure
from heartglass.datasets.layouts import ptbxl
from heartglass.ecg.filters import interpolate_samples, resample
from heartglass.ecg.leads import INDEPENDENT
from heartglass.files import write_atomically
from heartglass.formats import read

_POINTS = {"p": 16, "qrs": 32, "st_t": 32}


def _extract_median_waves(path: Path) -> np.ndarray:
    """One ECG's median P, QRS and ST-T, each on an even grid, side by side."""
    median = measure(read(path).select(INDEPENDENT)).median
    if median is None or np.isnan(median.p_on + median.t_off):
        return np.full((len(INDEPENDENT), sum(_POINTS.values())), np.nan)
    spans = [
        (median.p_on, median.p_off),
        (median.qrs_on, median.qrs_off),
        (median.qrs_off, median.t_off),
    ]
    times = np.concatenate(
        [np.linspace(*s, n) for s, n in zip(spans, _POINTS.values(), strict=True)]
    )
    return interpolate_samples(resample(median.ecg.signal, median.ecg.fs, 500), times * 500)


def build_normal_beat(
    settings: dict[str, Any], data_directory: Path, output_directory: Path
) -> None:
    """Average the normal ECGs nearest to the median one: a mean of all would blur the QRS."""
    directory = data_directory / "ptbxl"
    table = ptbxl.read_record_table(directory).query(
        f"fold <= {max(ptbxl.TRAIN_FOLDS)} and 30 <= age <= 70"
    )
    labels = ptbxl.read_label_table(directory, table)
    is_normal = labels["NORM"] & labels["SR"] & (labels.sum(axis=1) == 2)
    beats = np.stack(
        [
            _extract_median_waves(path)
            for path in table["path"][is_normal].sample(settings["records"], random_state=0)
        ]
    )
    distance = np.linalg.norm(beats - np.nanmedian(beats, axis=0), axis=(1, 2))
    mean = beats[np.argsort(distance)[: settings["nearest"]]].mean(axis=0)
    waves = dict(
        zip(_POINTS, np.split(mean, np.cumsum([*_POINTS.values()])[:-1], axis=1), strict=True)
    )
    # Each wave starts and ends on the isoelectric line, except at J, where QRS meets ST.
    for name, first, last in (("p", 1, 1), ("qrs", 1, 0), ("st_t", 0, 1)):
        wave = waves[name]
        wave -= np.linspace(first * wave[:, 0], last * wave[:, -1], wave.shape[1], axis=1)
    microvolts = {name: np.round(1000 * wave).astype(int).tolist() for name, wave in waves.items()}
    write_atomically(
        output_directory / "normal_beat.json",
        json.dumps({"leads": INDEPENDENT, "microvolts": microvolts}),
    )
