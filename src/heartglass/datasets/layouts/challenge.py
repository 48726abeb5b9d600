"""The layout of the PhysioNet Challenges of 2020 and 2021, such as Chapman-Shaoxing.

Each WFDB header lists SNOMED CT codes in a "Dx:" comment.
"""

import re
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from heartglass.datasets import snomed
from heartglass.datasets.cohort import Cohort
from heartglass.errors import HeartglassError
from heartglass.formats.wfdb.header import read_header
from heartglass.formats.wfdb.record import parse_age_and_sex
from heartglass.tables.columns import infer_column_type
from heartglass.tables.reader import read_cells

_MEASUREMENTS_FILE = "device_measurements.csv"
_MAX_HEADERS_PROBED = 20
CHAPMAN, GEORGIA = "Chapman-Shaoxing", "Georgia"
TEST_FOLDS, DEVELOPMENT_FOLDS, TRAIN_FOLDS = range(3), range(3, 5), range(5, 20)
_RECORD_NAMES = {CHAPMAN: ("JS", 10646), GEORGIA: ("E", 10344)}
# The first 500 records serve the benchmarks at 500 Hz, so they neither train nor test a model.
_LAST_RESERVED_CHAPMAN_NUMBER = 517
_LBBB_CODE = "164909002"
_FASCICULAR_BLOCKS = {"LFBBB": "LAFB", "LBBBB": "LPFB"}


def _read_comments(header: Path) -> list[str]:
    try:
        return read_header(header).comments
    except HeartglassError, OSError:
        return []


def _parse_diagnosis_codes(comments: list[str]) -> list[str]:
    return [code for line in comments if line[:3] == "Dx:" for code in re.findall(r"\d+", line)]


def _correct_fascicular_block(codes: list[str], conditions: list[str]) -> list[str]:
    """Chapman's headers code fascicular blocks as LBBB; its own condition names tell them apart."""
    fascicles = [label for name, label in _FASCICULAR_BLOCKS.items() if name in conditions]
    if fascicles and "LBBB" not in conditions:
        codes = [code for code in codes if code != _LBBB_CODE]
    return codes + fascicles


def _identify_dataset(names: pd.Index) -> str | None:
    """Ningbo's record names continue Chapman's, so the numbers matter too."""
    for dataset, (prefix, last_number) in _RECORD_NAMES.items():
        is_match = names.str.fullmatch(rf"{prefix}\d{{5}}")
        if is_match.all() and names.max() <= f"{prefix}{last_number}":
            return dataset
    return None


def _assign_folds(names: pd.Index, dataset: str) -> np.ndarray:
    """The record number modulo 20; the bundled models are tested on `TEST_FOLDS`."""
    numbers = names.str[-5:].astype(int).to_numpy()
    is_reserved = (dataset == CHAPMAN) & (numbers <= _LAST_RESERVED_CHAPMAN_NUMBER)
    return np.where(is_reserved, DEVELOPMENT_FOLDS[0], numbers % 20)


def matches_layout(directory: Path) -> bool:
    return any(
        _parse_diagnosis_codes(_read_comments(h))
        for h in islice(directory.rglob("*.hea"), _MAX_HEADERS_PROBED)
    )


def load_layout(directory: Path) -> Cohort:
    """Load every record under `directory`, joined with device_measurements.csv if it exists."""
    paths = sorted(directory.rglob("*.hea"))
    comments = [_read_comments(path) for path in paths]
    names = pd.Index([path.stem for path in paths])
    if names.has_duplicates:
        names = pd.Index([path.relative_to(directory).with_suffix("").as_posix() for path in paths])
    table = pd.DataFrame(map(parse_age_and_sex, comments), index=names, columns=["age", "sex"])
    table = table.astype({"age": float}).assign(path=paths, patient=names)
    codes = dict(zip(names, map(_parse_diagnosis_codes, comments), strict=True))
    if (directory / _MEASUREMENTS_FILE).is_file():
        cells = read_cells(directory / _MEASUREMENTS_FILE, lambda header: "record" in header)
        if cells is not None:
            cells = cells.drop_duplicates("record").set_index("record")
            for name, conditions in cells.get("Beat", pd.Series()).items():
                if name in codes:
                    codes[name] = _correct_fascicular_block(codes[name], str(conditions).split())
            redundant_columns = [*table, "PatientAge", "Gender", "Rhythm", "Beat"]
            table = table.join(
                cells.drop(columns=redundant_columns, errors="ignore").apply(infer_column_type)
            )
    labels = snomed.build_label_table(codes.values()).set_axis(names)
    note = "The folder does not identify patients, so each ECG counts as its own patient."
    dataset = _identify_dataset(names)
    if dataset:
        table["fold"] = _assign_folds(names, dataset)
    table = table.join(labels).rename_axis("record")
    loaded = Cohort(table, directory.name, (*labels,), notes=(note,), dataset=dataset)
    return loaded.exclude_rows(
        ~np.any(labels, axis=1), "The header is unreadable or has no diagnosis"
    )
