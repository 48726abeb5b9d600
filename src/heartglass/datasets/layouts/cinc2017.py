"""The PhysioNet/CinC Challenge 2017 (Clifford et al.): short ECGs from a handheld recorder."""

from pathlib import Path

import numpy as np
import pandas as pd

from heartglass.datasets.cohort import Cohort
from heartglass.errors import HeartglassError
from heartglass.tables.reader import read_cells

LABELS = {"N": "NORM", "A": "AFIB", "O": "OTHER", "~": "NOISY"}
# The challenge ranks by the mean F1 of these.
SCORED_LABELS = ("NORM", "AFIB", "OTHER")
_DUPLICATE_OF = {"A01176": "A00227", "A03123": "A02656"}
# Label files, newest first.
_REFERENCE_FILES = [
    f"REFERENCE{version}.csv" for version in ("-v3", "-v2", "-v1", "", "-v0", "-original")
]


def read_record_table(directory: Path) -> pd.DataFrame:
    """Return `path`, `label`, `group`, `fold` and `part` (train, development or test) by record.

    The dataset has no patient IDs, so the split is by record number. A duplicate record shares its
    original's `group`, and therefore its `part`.
    """
    table = pd.read_csv(directory / "REFERENCE-v3.csv", names=["name", "label"], index_col="name")
    table["label"] = table["label"].map(LABELS)
    table["path"] = [directory / "training2017" / f"{name}.hea" for name in table.index]
    table["group"] = [int(_DUPLICATE_OF.get(name, name)[1:]) for name in table.index]
    table["fold"] = fold = table["group"] % 20
    table["part"] = np.select([fold < 3, fold < 5], ["test", "development"], "train")
    return table


def _find_reference_file(directory: Path) -> Path | None:
    candidates = (
        parent / name
        for name in _REFERENCE_FILES
        for parent in (directory, directory / "training2017")
    )
    return next(filter(Path.is_file, candidates), None)


def matches_layout(directory: Path) -> bool:
    return _find_reference_file(directory) is not None and any(directory.rglob("*.hea"))


def load_layout(directory: Path) -> Cohort:
    reference = _find_reference_file(directory) or directory
    cells = read_cells(
        reference, lambda row: len(row) > 1 and row[1] in LABELS, names=["name", "class"]
    )
    if cells is None:
        raise HeartglassError(f"{reference.name} has no rows such as A00001,N. Download it again.")
    headers = {path.stem: path for path in sorted(directory.rglob("*.hea"))}
    # One release prefixes record names with their directory, as in A00/A00001.
    names = pd.Index(cells["name"].str.rpartition("/")[2], name="record")
    paths = [headers.get(name, directory / f"{name}.hea") for name in names]
    table = pd.DataFrame({"path": paths, "patient": names}, names)
    for symbol, label in LABELS.items():
        table[label] = cells["class"].to_numpy() == symbol
    if reference == directory / _REFERENCE_FILES[0] and not cells["name"].str.contains("/").any():
        record_table = read_record_table(directory)
        table = table.assign(
            patient=record_table["group"], split=record_table["part"], fold=record_table["fold"]
        )
    labels = tuple(LABELS.values())
    note = "The dataset does not identify patients, so each ECG counts as its own patient."
    loaded = Cohort(table, "CinC 2017", labels, dataset="CinC 2017", notes=(note,))
    return loaded.exclude_rows(~table[list(labels)].any(axis=1), "No known class")
