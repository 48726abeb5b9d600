"""Parser for a table of user-annotated reference regions, with one row per span."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path, PureWindowsPath

from heartglass.clinical.vocabulary import get_display_name
from heartglass.ecg.leads import TERRITORIES, normalize_lead_name
from heartglass.errors import HeartglassError
from heartglass.grading.cells import Span
from heartglass.tables.cells import normalize_cell, normalize_column_name, parse_number
from heartglass.tables.reader import read_cells

_REQUIRED_COLUMNS = "record (or path), label, lead, start and end, in seconds"
_MAX_REASONS_LISTED = 8
_COLUMN_PATTERN = re.compile(r"(record|path|label|lead|start|end)(s|sec|seconds)?")


def read_annotations(
    path: Path, labels: Collection[str], files: Mapping[str, Path | None]
) -> tuple[dict[str, list[Span]], tuple[str, ...]]:
    """Return the spans by record, and a note that counts the skipped rows.

    A row is kept if its label is empty or in `labels`.
    """
    try:
        label_keys = {
            _normalize_name(name) for label in labels for name in (label, get_display_name(label))
        }
        spans, skipped = _read_spans(path, label_keys, files)
        counts = "; ".join(
            f"{count} {reason}" for reason, count in skipped.most_common(_MAX_REASONS_LISTED)
        )
        notes = (f"Rows of annotations left out: {counts}.",) if skipped else ()
        if not spans:
            raise HeartglassError(" ".join(["no row marks the target in this cohort.", *notes]))
    except HeartglassError as error:
        raise HeartglassError(f"{path}: {error}") from None
    except OSError as error:
        raise HeartglassError(
            f"{path}: cannot be read ({error.strerror}). Check the path."
        ) from None
    return spans, notes


def _normalize_name(text: str) -> str:
    return normalize_column_name(unicodedata.normalize("NFC", text))


def _resolve_column_name(name: str) -> str:
    match = _COLUMN_PATTERN.fullmatch(_normalize_name(name))
    return match[1] if match else name


def _is_header(row: list[str]) -> bool:
    names = set(map(_resolve_column_name, row))
    return {"start", "end"} <= names and bool({"record", "path"} & names)


def _read_spans(
    path: Path, labels: set[str], files: Mapping[str, Path | None]
) -> tuple[dict[str, list[Span]], Counter[str]]:
    cells = read_cells(path, _is_header)
    if cells is None or cells.columns.map(_resolve_column_name).has_duplicates:
        raise HeartglassError(f"it needs a header row that names, once each, {_REQUIRED_COLUMNS}.")
    records_by_name, spans = _index_records_by_name(files), defaultdict(list)
    skipped: Counter[str] = Counter()
    for line, row in cells.rename(columns=_resolve_column_name).map(normalize_cell).iterrows():
        start, end = parse_number(row["start"]), parse_number(row["end"])
        names = _list_path_suffixes(row.get("path", "")) + _list_path_suffixes(
            row.get("record", "")
        )
        records = next((records_by_name[name] for name in names if name in records_by_name), set())
        if _normalize_name(row.get("label", "")) not in ("", *labels):
            skipped[f"labelled {row['label']:.30}"] += 1
        elif not records:
            skipped["that name no ECG of the cohort by its file or record"] += 1
        elif len(records) > 1:
            raise HeartglassError(f"{line} fits several ECGs. Give more of the file's path.")
        elif start is None or end is None or not 0 <= start < end < math.inf:
            raise HeartglassError(f"{line} needs a start and a later end, in seconds.")
        else:
            spans[min(records)].append(Span(start, end, _parse_leads(row.get("lead", ""))))
    return dict(spans), skipped


def _split_path(text: str) -> list[str]:
    return [part for part in PureWindowsPath(text.casefold()).parts if part != ".."]


def _list_path_suffixes(text: str) -> list[str]:
    """List the path, then its suffixes that include a directory, to match a moved cohort."""
    parts = _split_path(text)
    return ["/".join(parts[index:]) for index in range(max(len(parts) - 1, 1))]


def _index_records_by_name(files: Mapping[str, Path | None]) -> dict[str, set[str]]:
    """Map each record name and each suffix of its path to the records that it matches."""
    records_by_name = defaultdict(set)
    for record, file in files.items():
        for path in (file, file.with_suffix("")) if file else ():
            parts = _split_path(str(path))
            for index in range(len(parts)):
                records_by_name["/".join(parts[index:])].add(record)
    return {**records_by_name, **{record.casefold(): {record} for record in files}}


def _parse_leads(cell: str) -> tuple[str, ...]:
    names = [
        name.strip()
        for name in re.split(r"[,;|+]", cell)
        if name.strip().lower() not in ("", "all")
    ]
    return tuple(
        lead for n in names for lead in TERRITORIES.get(n.lower(), [normalize_lead_name(n)])
    )
