"""Ventricular arrhythmias: VFDB (Greenwald), CUDB (Nolle et al.), CinC 2015 (Clifford et al.)."""

import re
from pathlib import Path
from typing import Literal

from heartglass.ecg import Ecg

Split = Literal["train", "development", "test"]
_VFDB_SPLITS: dict[int, Split] = {
    **dict.fromkeys((420, 424, 429, 614), "test"),
    **dict.fromkeys((421, 426, 607), "development"),
}
_BRACKET_RHYTHMS = {"[": "VF", "]": "N"}


def get_split(dataset: str, name: str) -> Split:
    """A VFDB or CUDB record is one patient. CinC 2015 does not identify its patients."""
    number = int(re.sub(r"\D", "", name))
    if dataset == "vfdb":
        return _VFDB_SPLITS.get(number, "train")
    if dataset == "cudb":
        return "test" if number % 4 == 2 else "development" if number % 4 == 3 else "train"
    return "test" if number % 3 == 0 else "development" if number % 6 == 1 else "train"


def list_headers(directory: Path, *splits: str) -> list[Path]:
    headers = sorted(directory.glob("*.hea"))
    return [path for path in headers if get_split(directory.name, path.stem) in splits]


def read_rhythm_spans(header: Path, ecg: Ecg) -> list[tuple[float, float, str]]:
    """(start, stop, rhythm) in seconds. CUDB's brackets give "VF", and its unmarked time "N"."""
    import wfdb

    marks = wfdb.read_annotations(header.with_suffix(".atr"))
    changes = [(0.0, "N")] + [
        (index / ecg.fs, _BRACKET_RHYTHMS.get(symbol) or note.strip("(\0"))
        for index, symbol, note in zip(
            marks.sample_indices, marks.symbols, marks.notes, strict=True
        )
        if symbol in ("+", "[", "]")
    ]
    stops = [start for start, _ in changes[1:]] + [ecg.seconds]
    return [(start, stop, rhythm) for (start, rhythm), stop in zip(changes, stops, strict=True)]


def is_true_alarm(header: Path) -> bool:
    return "True alarm" in header.read_text()
