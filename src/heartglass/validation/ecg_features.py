"""Model-independent features of each ECG: signal quality, measurements and criteria met."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import fft

from heartglass.clinical.criteria import check_criteria
from heartglass.clinical.measurements import measure
from heartglass.clinical.quality import assess_quality
from heartglass.datasets.cohort import Cohort
from heartglass.ecg import Ecg
from heartglass.ecg.filters import interpolate_gaps
from heartglass.execution.progress import Progress

MEASUREMENT_COLUMNS = {
    "heart_rate": "Heart rate, bpm",
    "pr": "PR, ms",
    "qrs": "QRS, ms",
    "qtc": "QTc, ms",
    "axis": "QRS axis, °",
    "rr_irregularity": "RR irregularity, %",
}
HUM_COLUMN = "Mains hum, µV"
MAINS_HZ = (50, 60)
_CHUNK_SIZE = 32
_PROBLEM_DESCRIPTIONS = {
    "not-ecg": "not an ECG",
    "calibration": "a calibration pulse",
    "artefact": "artefact",
    "sampling": "sampled too slowly",
    "missing": "missing samples",
    "unit": "wrong unit or gain",
    "flat": "a flat lead",
    "clipped": "a clipped lead",
    "beats": "no clear heartbeats",
    "noisy": "very noisy",
    "limb-leads": "limb leads contradict each other",
    "reversal": "suspected electrode misplacement",
}


def split_into_chunks(cohort: Cohort) -> list[range]:
    """Return row ranges, which are the unit of parallel work and of checkpointing."""
    return [
        range(len(cohort))[start : start + _CHUNK_SIZE]
        for start in range(0, len(cohort), _CHUNK_SIZE)
    ]


def get_chunk_key(cohort: Cohort, rows: range) -> list[Any]:
    """Return a cache key with every value that `cohort.read` depends on."""
    keys: list[Any] = cohort.table.filter(["fingerprint", "age", "sex"]).iloc[rows].values.tolist()
    return keys


def select_file_columns(cohort: Cohort) -> Cohort:
    """Keep only the columns that a worker process needs to read the ECGs."""
    table = cohort.table.filter(["path", "fingerprint", "age", "sex"])
    return Cohort(table, cohort.name, reading=cohort.reading)


def measure_hum_uv(ecg: Ecg) -> float | None:
    """Return the height of the mains peak (or its alias) above its sidebands, in the worst lead.

    Subtracting the sidebands removes the broadband high-frequency content of the ECG.
    """
    hz = np.fft.rfftfreq(ecg.samples, 1 / ecg.fs)
    aliases = [abs(mains - ecg.fs * round(mains / ecg.fs)) for mains in MAINS_HZ]
    amplitudes = np.abs(fft.rfft(interpolate_gaps(ecg.signal))) * 2000 / ecg.samples
    peaks = [
        (
            amplitudes[:, distance_hz <= 0.5].max(axis=1) - amplitudes[:, is_sideband].max(axis=1)
        ).max()
        for distance_hz in np.abs(hz - np.c_[aliases])
        if (distance_hz <= 0.5).any()
        and (is_sideband := (distance_hz > 1) & (distance_hz < 4)).any()
    ]
    return max(0.0, *map(float, peaks)) if peaks else None


def _extract_chunk_features(cohort: Cohort, rows: range) -> list[dict[str, Any]]:
    records = []
    for ecg in map(cohort.read, rows):
        measurements = measure(ecg)
        quality = assess_quality(measurements)
        kinds = [problem.kind for problem in quality.faults]
        met = [c for c in check_criteria(measurements) if c.met and not c.qualified_by]
        records.append(
            {title: getattr(measurements, name) for name, title in MEASUREMENT_COLUMNS.items()}
            | {HUM_COLUMN: measure_hum_uv(ecg), "age": ecg.age, "sex": ecg.sex}
            | {"problem": _PROBLEM_DESCRIPTIONS.get(kinds[0], kinds[0]) if kinds else None}
            | {"is_paced": quality.pacing is not None}
            | {"criteria": [label for criterion in met for label in criterion.labels]}
        )
    return records


def extract_features(cohort: Cohort, progress: Progress) -> pd.DataFrame:
    """A row per ECG of a screened cohort. `criteria` lists the labels that textbook rules give."""
    extract_chunk, key = (
        partial(_extract_chunk_features, select_file_columns(cohort)),
        partial(get_chunk_key, cohort),
    )
    rows = [
        row
        for chunk in progress.map_resumable(
            "Measuring", extract_chunk, split_into_chunks(cohort), key
        )
        for row in chunk
    ]
    numeric_columns = [*MEASUREMENT_COLUMNS.values(), HUM_COLUMN, "age"]
    return pd.DataFrame(rows, cohort.table.index).astype(dict.fromkeys(numeric_columns, float))
