"""A manifest: a table with a row per ECG, its `path`, `patient`, labels and any covariates."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd

from heartglass.clinical.vocabulary import LABELS, get_display_name
from heartglass.datasets import snomed
from heartglass.datasets.cohort import STRUCTURAL_COLUMNS, Cohort, ExclusionKind
from heartglass.errors import HeartglassError
from heartglass.tables.ages import parse_ages
from heartglass.tables.cells import normalize_column_name
from heartglass.tables.columns import SEX_SYNONYMS, infer_column_type, is_missing, parse_timestamps
from heartglass.tables.reader import iter_cell_blocks, read_cells
from heartglass.tables.schema.identifiers import is_patient_id_name
from heartglass.tables.schema.value_ranges import find_sentinels, infer_valid_range

# Accepted header names for each canonical column, in order of preference.
_SPELLINGS = {
    "path": ("path", "filepath", "ecgpath", "file", "filename", "ecgfile"),
    "patient": ("patient", "patientid", "subject", "subjectid", "mrn"),
    "age": ("age", "ageyears", "ageinyears", "ageyrs", "agey", "patientage", "ageatecg"),
    "sex": ("sex", "gender"),
    "labels": ("labels", "label", "dx", "diagnosis", "diagnoses"),
    "fold": ("fold",),
    "split": ("split",),
    "ecg_time": ("ecgtime", "ecgdatetime", "ecgdate"),
    "reference_time": ("referencetime", "referencedate", "reftime", "echotime", "echodate"),
}
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("development", "dev", "validation", "valid", "val", "tuning"), "development"),
    **dict.fromkeys(("test", "testing", "holdout"), "test"),
}
_TIME_COLUMNS = ["ecg_time", "reference_time"]
_BLOCK_ROWS = 10_000


def _map_canonical_names(header: list[str]) -> dict[str, str]:
    by_key = {normalize_column_name(name): name for name in header}
    header_by_canonical = {
        canonical: next((by_key[s] for s in spellings if s in by_key), None)
        for canonical, spellings in _SPELLINGS.items()
    }
    header_by_canonical["patient"] = header_by_canonical["patient"] or next(
        filter(is_patient_id_name, header), None
    )
    return {name: canonical for canonical, name in header_by_canonical.items() if name}


def _is_header(names: list[str]) -> bool:
    return "path" in _map_canonical_names(names).values()


def iter_manifest_blocks(path: Path) -> Iterator[Cohort]:
    """A manifest as consecutive cohorts, so that memory does not grow with its length."""
    is_loaded = False
    for cells in iter_cell_blocks(path, _is_header, _BLOCK_ROWS):
        # An ECG may be paired with a reference test in any other row.
        if set(_TIME_COLUMNS) <= set(_map_canonical_names(list(cells.columns)).values()):
            break
        if not cells.empty:
            is_loaded = True
            yield _build_cohort(cells, path)
    if not is_loaded:
        yield load_manifest(path)


def load_manifest(path: Path, *, window_hours: float = 24) -> Cohort:
    """Load a manifest. Relative ECG paths are resolved against its directory."""
    cells = read_cells(path, _is_header)
    if cells is None or cells.empty:
        raise HeartglassError(
            "a manifest needs a header row with a column named path, then a row for each ECG. "
            "Save it as CSV with the columns path, patient and your labels."
        )
    return _build_cohort(cells, path, window_hours)


def _build_cohort(cells: pd.DataFrame, path: Path, window_hours: float = 24) -> Cohort:
    canonical_names = _map_canonical_names(list(cells.columns))
    # The label-list column is not renamed, since a target may refer to it.
    label_list_column = next(
        (name for name, canonical in canonical_names.items() if canonical == "labels"), None
    )
    cells = cells.rename(
        columns={k: v for k, v in canonical_names.items() if k != label_list_column}
    )
    notes = []
    if "patient" not in cells:
        cells["patient"] = cells["path"]
        notes.append("The manifest has no patient column, so each ECG counts as its own patient.")
    time_columns = [name for name in _TIME_COLUMNS if name in cells]
    # Blank the rows without a patient (units, totals), so that numeric columns stay numeric.
    cells = cells.mask(cells["patient"].map(is_missing), "", axis=0)
    table = pd.DataFrame({name: infer_column_type(column) for name, column in cells.items()})
    if "age" in table and not pd.api.types.is_float_dtype(table["age"]):
        table["age"] = parse_ages(cells["age"])
    table["path"] = [
        None if is_missing(c) else _resolve_ecg_path(c, path.parent) for c in cells["path"]
    ]
    table["patient"] = [
        None if is_missing(c) else _normalize_identifier(c) for c in cells["patient"]
    ]
    for name in table.columns.difference(
        [*STRUCTURAL_COLUMNS, "sex", label_list_column], sort=False
    ):
        if not pd.api.types.is_float_dtype(column := table[name]):
            table[name] = column.groupby(column.str.casefold()).transform("first")
        elif len(invalid := _find_invalid_values(name, column)):
            table[name] = column.mask(column.isin(invalid))
            examples = ", ".join(f"{value:g}" for value in invalid.unique()[:3])
            notes.append(f"{name} = {examples} counts as missing, in {len(invalid)} of the rows.")
    if "sex" in table:
        # Numeric codes stay categorical, since tables differ in which sex is 1.
        sexes = cells["sex"].str.casefold().mask(cells["sex"].map(is_missing))
        table["sex"] = sexes.map(
            lambda sex: SEX_SYNONYMS.get(sex) or _normalize_identifier(sex), "ignore"
        )
    if "split" in table:
        table["split"] = cells["split"].str.lower().map(_SPLITS).fillna(table["split"])
    if time_columns == _TIME_COLUMNS:
        table[_TIME_COLUMNS] = parse_timestamps(cells[_TIME_COLUMNS])
    coded = [name for name in table if name in LABELS and table[name].dropna().isin([0, 1]).all()]
    cohort = Cohort(table, path.name, tuple(coded), notes=tuple(notes))
    cohort = cohort.exclude_rows(table["patient"].isna(), "No patient given")
    if time_columns == _TIME_COLUMNS:
        cohort = _pair_with_reference_tests(cohort, window_hours)
    cohort = cohort.exclude_rows(cohort.table["path"].isna(), "No ECG file given")
    if label_list_column is None or pd.api.types.is_numeric_dtype(table[label_list_column]):
        return cohort
    listed_labels = _parse_label_lists(cohort.table[label_list_column].fillna(""))
    raw_labels = cells[label_list_column][cohort.table.index].str.casefold()
    unknown = cohort.table[label_list_column].isna() & ~raw_labels.isin(["", "-", "none"])
    if unknown.any():
        listed_labels = listed_labels.astype(float).mask(unknown, axis=0)
    listed_labels = listed_labels.drop(columns=list(cohort.table), errors="ignore")
    return replace(
        cohort,
        table=cohort.table.join(listed_labels),
        labels=(*coded, *listed_labels),
        label_list_column=label_list_column,
    )


def _find_invalid_values(name: str, column: pd.Series) -> pd.Series:
    """Return sentinel and out-of-range values: an LVEF of -999 or 0 must not become a case."""
    values = column.dropna()
    coded = values.isin(find_sentinels(values.to_numpy()))
    if name == "age":
        coded &= values != 9  # A child among adults must keep their age.
    possible = values.between(*infer_valid_range(name, values[~coded].to_numpy(), ()))
    return values[coded | ~possible]


def _resolve_ecg_path(cell: str, directory: Path) -> Path:
    path = Path(cell.strip("'\"").replace("\\", "/"))
    resolved = directory.absolute() / path
    # Fall back to the working directory if the file exists only there.
    return path.absolute() if path.exists() and not resolved.exists() else resolved


def _normalize_identifier(cell: str) -> str:
    """Normalise letter case ("P07" to "p07") and float formatting ("12.0" to "12")."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", cell.strip("'\" ").casefold())


def _parse_label_lists(cells: pd.Series) -> pd.DataFrame:
    """Return a Boolean column for each code in cells such as "AFIB;CLBBB".

    Codes match case-insensitively, and also by their display names.
    """
    spellings = {
        name.casefold(): code for code in LABELS for name in (get_display_name(code), code)
    }
    spellings |= {code: code for code in snomed.LABELS_BY_CODE}

    def parse_codes(part: str) -> list[str]:
        words = part.casefold().split()
        if part.casefold() not in spellings and all(word in spellings for word in words):
            return [spellings[word] for word in words]
        return [spellings.setdefault(part.casefold(), part)]

    parts = ([part.strip("[]'\" ") for part in re.split(r"[;,|]", cell)] for cell in cells)
    rows = [
        [code for part in row if not is_missing(part) for code in parse_codes(part)]
        for row in parts
    ]
    return snomed.build_label_table(rows).set_axis(cells.index)


def _pair_with_reference_tests(cohort: Cohort, window_hours: float) -> Cohort:
    """Pair each reference test, such as an echocardiogram, with the nearest unused ECG.

    A row may hold an ECG, a test or both. Values come from the test's row; the ECG's row fills the
    missing ones, unless they may belong to another test.
    """
    if not window_hours >= 0:
        raise HeartglassError(f"window_hours must be 0 or more; got {window_hours}.")
    table = cohort.table
    rows = table[["patient", "path", "ecg_time", "reference_time"]].reset_index()
    ecgs = rows.dropna(subset=["path", "ecg_time"]).drop(columns="reference_time")
    tests = rows.dropna(subset="reference_time")[["record", "patient", "reference_time"]]
    pairs = ecgs.merge(tests, on="patient", suffixes=("", "_of_test"))
    pairs["hours"] = (pairs["ecg_time"] - pairs["reference_time"]).abs() / pd.Timedelta(hours=1)
    pairs["apart"] = pairs["record"] != pairs["record_of_test"]
    in_window = pairs[pairs["hours"] <= window_hours].sort_values(["hours", "apart"], kind="stable")

    chosen = []
    used: set[object] = set()
    for pair in in_window.itertuples():
        members = {pair.path, (pair.patient, pair.reference_time)}
        if used.isdisjoint(members):
            used |= members
            chosen.append(pair.Index)
    best = in_window.loc[chosen].set_index("record")
    values = table.loc[best["record_of_test"]].set_axis(best.index)
    values = values.drop(columns=["path", "ecg_time"]).assign(hours_to_reference=best["hours"])
    # Mask results in rows that have their own test, so they do not fill another test's NaNs.
    results = table.columns.difference([*STRUCTURAL_COLUMNS, "age", "sex"])
    ecg_values = table.assign(**table[results].mask(table["reference_time"].notna(), axis=0))
    merged = values.combine_first(ecg_values).reindex(table.index)[[*table, "hours_to_reference"]]

    cohort = replace(cohort, table=merged)
    for kept, reason, kind in (
        (
            rows["record"][rows["path"].notna()],
            "Row holds a reference test but no ECG",
            ExclusionKind.NOT_SELECTED,
        ),
        (ecgs["record"], "No time given for the ECG", ExclusionKind.UNUSABLE),
        (
            in_window["record"],
            f"No reference test within {window_hours:g} hours",
            ExclusionKind.UNUSABLE,
        ),
        (best.index, "A pair closer in time was chosen", ExclusionKind.NOT_SELECTED),
    ):
        cohort = cohort.exclude_rows(~cohort.table.index.isin(kept), reason, kind)
    return cohort
