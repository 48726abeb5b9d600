"""Long WFDB records with beat or rhythm annotations (the MIT-BIH family), split into strips."""

import re
import warnings
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from heartglass.datasets.cohort import Cohort, Exclusion
from heartglass.errors import HeartglassError
from heartglass.formats.wfdb.header import read_header
from heartglass.formats.wfdb.record import parse_age_and_sex

STRIP_S = 10
_ANNOTATORS = (".atr", ".ecg")
_MAX_HEADERS_PROBED = 200
_RHYTHMS = {"N": "SR", "NSR": "SR", "AFIB": "AFIB", "AFL": "AFLT", "SBR": "SBRAD", "P": "PACE"}
_RHYTHMS |= {"SVTA": "SVTAC", "B": "BIGU", "AB": "BIGU", "T": "TRIGU", "BII": "2AVB", "PREX": "WPW"}
_ANY_BEAT_LABELS = {"PVC": "Vr", "PAC": "Aa"}
_MAJORITY_BEAT_LABELS = {"CLBBB": "L", "CRBBB": "R"}
_BEAT_SYMBOLS = list("NLRBAaJSVrFejnE/fQ")
_CPSC_NAME = re.compile(r"(data_\d+)_\d+")


def _find_annotation_file(header: Path) -> Path | None:
    return next(filter(Path.is_file, map(header.with_suffix, _ANNOTATORS)), None)


def matches_layout(directory: Path) -> bool:
    return any(map(_find_annotation_file, islice(directory.rglob("*.hea"), _MAX_HEADERS_PROBED)))


def load_layout(directory: Path) -> Cohort:
    """Load one row per complete strip of `STRIP_S` seconds, named like "100 at 30 s"."""
    tables, unusable = [], []
    for header in sorted(directory.rglob("*.hea")):
        name = header.relative_to(directory).with_suffix("").as_posix()
        try:
            strips = _load_strips(header)
        except HeartglassError, OSError:
            unusable.append(name)
            continue
        strips["patient"] = _infer_patient_id(name, directory)
        tables.append(strips.set_axis([f"{name} at {start} s" for start in strips.index]))
    if not tables:
        raise HeartglassError(
            "no record has both a signal and readable annotations. Download the .dat files too; "
            "a database of RR intervals has none."
        )
    table = pd.concat(tables).rename_axis("record")
    labels = sorted(set(table) - {"path", "patient", "age", "sex", "changes", "rhythm"})
    # Each rhythm label is 0 where another rhythm is annotated, and NaN where none is.
    has_rhythm = table["rhythm"].notna()
    for rhythm in sorted(set(table["rhythm"].dropna())):
        table[rhythm] = (table["rhythm"] == rhythm).astype(float).where(has_rhythm)
        labels.append(rhythm)
    exclusion = Exclusion("The record lacks its signal or readable annotations", tuple(unusable))
    loaded = Cohort(
        table.drop(columns=["changes", "rhythm"]),
        directory.name,
        tuple(labels),
        exclusions=(exclusion,) if unusable else (),
        notes=(f"Each ECG is a strip of {STRIP_S} s from a longer recording.",),
    )
    return loaded.exclude_rows(table["changes"], "The rhythm changes within the strip")


def _infer_patient_id(name: str, directory: Path) -> str:
    # Records 201 and 202 of MIT-BIH are one person, and CPSC 2021 numbers each patient's records.
    if name == "202" and (directory / "201.hea").exists():
        return "201"
    return match[1] if (match := _CPSC_NAME.search(name)) else name


def _load_strips(path: Path) -> pd.DataFrame:
    header = read_header(path)
    files = [path.with_name(Path(signal.file).name) for signal in header.signals]
    if not (header.fs and header.frames and (files or header.segments)):
        raise HeartglassError("no signal")
    if not all(file.is_file() for file in files):
        raise HeartglassError("not downloaded")
    times, symbols, notes = _read_annotations(path, header.fs)
    starts = np.arange(int(header.frames / header.fs // STRIP_S)) * STRIP_S
    age, sex = parse_age_and_sex(header.comments)
    table = pd.DataFrame({"path": [Path(f"{path}#t={s},{s + STRIP_S}") for s in starts]}, starts)
    table["age"] = np.nan if age is None else age
    table["sex"] = sex and ("male" if sex[0] in "Mm" else "female")

    def count_beats(beat_symbols: list[str]) -> np.ndarray:
        beat_times = times[np.isin(symbols, beat_symbols)]
        return np.searchsorted(beat_times, starts + STRIP_S) - np.searchsorted(beat_times, starts)

    if (beats := count_beats(_BEAT_SYMBOLS)).any():
        for label, label_symbols in _ANY_BEAT_LABELS.items():
            table[label] = (count_beats([*label_symbols]) > 0).astype(float)
        for label, label_symbols in _MAJORITY_BEAT_LABELS.items():
            table[label] = (2 * count_beats([*label_symbols]) > beats).astype(float)

    rhythm_changes = [
        (t, m[1]) for t, n in zip(times, notes, strict=True) if (m := re.match(r"\((\w+)", n))
    ]
    # CPSC 2021 marks only AF episodes, and says in the header whether there are any.
    if any(comment.endswith("atrial fibrillation") for comment in header.comments):
        rhythm_changes.insert(0, (0, "N"))
    rhythm_changes = [
        change
        for k, change in enumerate(rhythm_changes)
        if k == 0 or change[1] != rhythm_changes[k - 1][1]
    ]
    # The first annotation is at the first beat, so extend it back to time 0.
    onsets = [0 if time < 1 else time for time, _ in rhythm_changes]
    rhythms = [None, *(_RHYTHMS.get(name, name) for _, name in rhythm_changes)]
    current = np.searchsorted(onsets, starts, side="right")
    table["rhythm"] = [rhythms[k] for k in current]
    table["changes"] = np.searchsorted(onsets, starts + STRIP_S) > current
    return table


def _read_annotations(header: Path, fs: float) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Return the annotations' times in seconds, symbols and auxiliary notes."""
    import wfdb

    try:
        with warnings.catch_warnings(action="ignore"):
            record = wfdb.read_annotations(
                _find_annotation_file(header) or header.with_suffix(".atr")
            )
    except Exception as error:  # wfdb raises many types, including plain Exception
        raise HeartglassError("unreadable annotations") from error
    times = np.asarray(record.sample_indices) / (record.fs or fs)
    return times, np.asarray(record.symbols, str), [note or "" for note in record.notes]
