"""The training and development records as arrays, cached on disk. Test records are not read."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from joblib import Parallel, delayed
from torch import Tensor

from heartglass.clinical.measurements import measure
from heartglass.ecg import Ecg
from heartglass.ecg.filters import interpolate_gaps, resample
from heartglass.ecg.leads import INDEPENDENT
from heartglass.files import write_atomically
from heartglass.formats import read
from recipes.hospitals import side_targets
from recipes.hospitals.labels import load_records

FS, SECONDS = 100, 10


@dataclass(frozen=True)
class Corpus:
    """`signals` is (records, the 8 independent leads, samples) in mV. `values` holds age, sex and
    the measurements, standardized."""

    records: pd.DataFrame
    labels: pd.DataFrame
    signals: Tensor
    values: Tensor
    beat_features: Tensor

    def find_rows(self, split: str, hospitals: Sequence[str]) -> np.ndarray:
        records = self.records
        return np.flatnonzero((records["split"] == split) & records["hospital"].isin(hospitals))


def map_cached(
    function: Callable[[Any], tuple[np.ndarray, ...]], items: Sequence[Any], cache: Path
) -> list[np.ndarray]:
    """Apply `function` to `items` on every core, and stack each of its outputs."""
    if not cache.exists():
        results = Parallel(n_jobs=-1 if len(items) > 500 else 1)(map(delayed(function), items))
        buffer = io.BytesIO()
        np.savez(buffer, *map(np.stack, zip(*results, strict=True)))
        write_atomically(cache, buffer.getvalue())
    with np.load(cache) as arrays:
        return list(arrays.values())


def _read_record(path: Path) -> tuple[np.ndarray, ...]:
    ecg = read(path).select(INDEPENDENT)
    signal = resample(interpolate_gaps(ecg.signal), ecg.fs, FS)
    padded = np.pad(signal, ((0, 0), (0, FS * SECONDS - signal.shape[1])))
    measurements = measure(Ecg(padded, FS, INDEPENDENT).completed())
    return (
        np.array(signal.shape == padded.shape),
        padded,
        side_targets.list_measurements(measurements),
        side_targets.compute_beat_features(measurements.beats, SECONDS),
    )


def load_corpus(settings: dict[str, Any], data_directory: Path, output_directory: Path) -> Corpus:
    """`settings` may give `max_records` for a quick trial."""
    records, labels = load_records(data_directory)
    records = records[records["split"] != "test"]
    if "max_records" in settings:
        records = records.sample(settings["max_records"], random_state=0)
    cache = output_directory / f"hospitals-{len(records)}.npz"
    is_full_length, signals, values, beat_features = map_cached(
        _read_record, list(records["path"]), cache
    )
    demographics = records[["age", "is_female"]].to_numpy(np.float32)
    values = side_targets.standardize_columns(np.hstack([demographics, values]))
    records = records[is_full_length]
    tensors = [
        torch.from_numpy(array[is_full_length]) for array in (signals, values, beat_features)
    ]
    return Corpus(records, labels.loc[records.index], *tensors)
