"""Expansion of directories, manifests, datasets and multi-ECG files into batch items."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from heartglass.errors import HeartglassError
from heartglass.files import PathLike
from heartglass.formats.channel_names import parse_lead_name, split_name_and_unit
from heartglass.formats.delimited import text
from heartglass.formats.pdf.reader import is_heartglass_report
from heartglass.formats.registry import (
    RECORDING_SUFFIXES,
    detect_format,
    prefix_errors_with_path,
    split_member,
)
from heartglass.formats.wfdb import header as wfdb_header
from heartglass.tables.cells import normalize_cell, normalize_column_name, parse_number
from heartglass.tables.reader import iter_header_candidates, read_sheets

if TYPE_CHECKING:
    from heartglass.datasets.cohort import Cohort

# Hidden files, and the notes and label tables that come with public datasets.
_NON_ECG_FILENAME = re.compile(
    r"[.~]|(?i:licen[cs]e|readme|sha256sums|changelog)\b"
    r"|(REFERENCE.*|dx_mapping.*|ConditionNames.*|device_measurements|ludb)\.csv"
)
_PATH_COLUMN = re.compile(r"(ecg|file)?path|(ecg)?file|filename")
_BATCH_TABLE_HEADER = b"file,status,problems"
_HEAD_BYTES = 16_384


class Item(NamedTuple):
    """The input for one table row. If `path` is None, `name` is the reason for its exclusion."""

    path: str | None
    name: str
    record: str | None = None
    age: float | None = None
    sex: str | None = None
    reading: Mapping[str, Any] = {}


@dataclass
class SourceListing:
    """Lists the ECGs of `sources` lazily. Iteration counts non-ECG files in `passed_over`."""

    sources: Iterable[Cohort | PathLike]
    unit: str | None = None
    passed_over: int = 0

    def __iter__(self) -> Iterator[Item]:
        for source in self.sources:
            if not isinstance(source, str | os.PathLike):
                if not hasattr(source, "table"):
                    raise HeartglassError(
                        f"`source` must be a path, a cohort or paths; got {type(source).__name__}."
                    )
                yield from _iter_cohort_items(source, None)
            elif (path := Path(source).expanduser()).is_dir():
                yield from _iter_directory_items(self, path)
            elif is_manifest(path):
                yield from _iter_manifest_items(path)
            else:
                yield from _list_file_items(path, os.fspath(source))


def contains_multiple_ecgs(path: Path) -> bool:
    """Whether `path` is a directory, a manifest or a file of several ECGs."""
    path = Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib's raises on "~lock.csv")
    with prefix_errors_with_path(path):
        return path.is_dir() or is_manifest(path) or bool(_list_members(path))


def is_batch_table(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        from pyarrow.parquet import read_schema

        with suppress(OSError, ValueError):
            return ",".join(read_schema(path).names).encode().startswith(_BATCH_TABLE_HEADER)
    return suffix == ".csv" and _read_head(path).startswith(_BATCH_TABLE_HEADER)


def is_manifest(path: Path) -> bool:
    """Whether `path` is a table with a path column, not an ECG with a title like "File,a.dcm"."""
    suffix = path.suffix.lower()
    if suffix not in (*text.TEXT_SUFFIXES, ".xlsx") or not path.is_file():
        return suffix == ".parquet"
    if suffix == ".xlsx":
        try:
            heads = read_sheets(path, max_rows=100)
        except HeartglassError, OSError:
            return False
    else:
        heads = [
            _read_head(path).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe").decode("latin-1")
        ]
    for head in heads:
        for header, rows in iter_header_candidates(head):
            names = [normalize_column_name(name) for name in header]
            columns = [index for index, name in enumerate(names) if _PATH_COLUMN.fullmatch(name)]
            body = (
                [[normalize_cell(cell) for cell in cells] for _, cells in rows] if columns else []
            )
            for index in columns:
                cells = [row[index] for row in body if row[index:] and row[index]]
                if _are_paths(cells, path.parent, has_lead_columns=any(map(_is_lead, header))):
                    return True
    return False


def _is_lead(column_name: str) -> bool:
    return parse_lead_name(split_name_and_unit(column_name)[0]) is not None


def _are_paths(cells: list[str], directory: Path, *, has_lead_columns: bool) -> bool:
    """A WFDB record name may be numeric. An ECG table may repeat one file name in every row."""
    path_like = [
        c for c in cells[:60] if parse_number(c) is None or (directory / f"{c}.hea").exists()
    ]
    return 2 * len(set(path_like) if has_lead_columns else path_like) > len(cells[:60])


def _read_head(path: Path) -> bytes:
    with suppress(OSError), path.open("rb") as file:
        return file.read(_HEAD_BYTES)
    return b""


def _list_members(path: Path) -> list[str]:
    if path.suffix == ".hea":  # The most common input holds one ECG, and detection is slow.
        return []
    with suppress(HeartglassError, OSError):
        file_format, file, member = detect_format(path)
        return file_format.members(file) if file_format.members and not member else []
    return []


def _list_file_items(path: Path, name: str) -> list[Item]:
    absolute_path = str(path.absolute())
    return [Item(f"{absolute_path}#{m}", f"{name}#{m}") for m in _list_members(path)] or [
        Item(absolute_path, name)
    ]


def _iter_manifest_items(path: Path) -> Iterator[Item]:
    from heartglass.datasets.manifest import iter_manifest_blocks

    with prefix_errors_with_path(path):
        for cohort in iter_manifest_blocks(path):
            yield from _iter_cohort_items(cohort, path.absolute().parent)
            for exclusion in cohort.exclusions:
                yield from (Item(None, exclusion.reason, record) for record in exclusion.records)


def _iter_cohort_items(cohort: Cohort, directory: Path | None) -> Iterator[Item]:
    table, prefix = cohort.table, f"{directory}{os.sep}" if directory else ""
    ages, sexes = (table[k] if k in table else [None] * len(table) for k in ("age", "sex"))
    for record, path, age, sex in zip(table.index, table["path"], ages, sexes, strict=True):
        absolute_path = str(Path(path).absolute())
        age = float(age) if isinstance(age, float | int) and age >= 0 else None
        sex = sex if sex in ("male", "female") else None
        yield Item(
            absolute_path, absolute_path.removeprefix(prefix), str(record), age, sex, cohort.reading
        )


def _iter_directory_items(listing: SourceListing, directory: Path) -> Iterator[Item]:
    from heartglass.datasets.registry import LAYOUTS, find_dataset_root, load_cohort

    with prefix_errors_with_path(directory):
        inner = find_dataset_root(directory)
        is_dataset = any(layout.needs_table and layout.matches_layout(inner) for layout in LAYOUTS)
    if is_dataset:
        cohort = load_cohort(directory, unit=listing.unit)
        yield from _iter_cohort_items(cohort, directory.resolve())
        return
    unreadable: list[Item] = []

    def add_unreadable(error: OSError) -> None:
        unreadable.append(Item(str(Path(error.filename).absolute()), error.filename))

    visited = set()
    for parent, subdirectories, names in os.walk(
        directory, onerror=add_unreadable, followlinks=True
    ):
        yield from unreadable
        unreadable.clear()
        current = Path(parent)
        if (real := current.resolve()) in visited:  # Symlink cycle.
            subdirectories.clear()
            continue
        visited.add(real)
        subdirectories[:] = sorted(
            name for name in subdirectories if name[0] != "." and name != "__MACOSX"
        )
        parts = find_wfdb_part_files(current, set(names))
        relative = current.relative_to(directory)
        # Building `Path` objects would take most of the time of listing WFDB records.
        absolute_prefix = os.path.join(current.absolute(), "")  # noqa: PTH118
        relative_prefix = f"{relative.as_posix()}/" if relative.parts else ""
        for name in sorted(set(names) - parts):
            if name.endswith(".hea") and not _NON_ECG_FILENAME.match(name):
                yield Item(absolute_prefix + name, relative_prefix + name)
            elif _is_ecg(file := current / name):
                yield from _list_file_items(file, relative_prefix + name)
            else:
                listing.passed_over += 1
    yield from unreadable


def find_wfdb_part_files(directory: Path, names: set[str]) -> set[str]:
    """Return the signal and segment files that the WFDB headers among `names` reference."""
    parts = set()
    for name in names:
        stem, _, suffix = name.rpartition(".")
        if suffix != "hea":
            continue
        if signal_files := {f"{stem}.dat", f"{stem}.mat"} & names:
            parts |= signal_files
            continue
        with suppress(HeartglassError, OSError):
            header = wfdb_header.read_header(directory / name)
            parts |= {Path(signal.file).name for signal in header.signals}
            parts |= {f"{segment}.hea" for segment, _ in header.segments}
    return parts


def list_record_files(file: Path) -> list[Path]:
    """`file`, and for a WFDB record every header and signal file, including those of segments."""
    files, headers = [file], [] if file.suffix == ".hea" else [Path(f"{file}.hea")]
    headers += [file.with_suffix(".hea")] if file.name else []
    for path in headers:
        with suppress(HeartglassError, OSError, ValueError):
            header = wfdb_header.read_header(path)
            names = dict.fromkeys(signal.file for signal in header.signals)
            files += [path, *(path.parent / name for name in names)]
            segments = dict.fromkeys(path.parent / f"{name}.hea" for name, _ in header.segments)
            headers += [segment for segment in segments if segment not in headers]
    return files


def read_file_version(item: Item) -> str:
    """The size and modification time of each file of `item`, so that a stale row is not reused."""
    file_stats = []
    for path in list_record_files(split_member(item.path or "")[0]):
        with suppress(OSError):
            stat = path.stat()
            file_stats.append((stat.st_size, stat.st_mtime_ns))
    return repr(file_stats)


def _is_ecg(file: Path) -> bool:
    """Also true for an unreadable file with an ECG suffix, so that it gets an error row."""
    if _NON_ECG_FILENAME.match(file.name):
        return False
    if file.suffix.lower() == ".hea":
        return True
    try:
        file_format, _, _ = detect_format(file)
    except HeartglassError:
        return file.suffix.lower() in (*RECORDING_SUFFIXES, *text.TEXT_SUFFIXES)
    except OSError:
        return True
    if file_format.name == "PDF":
        return not is_heartglass_report(file)
    return file_format.name != "WFDB" and not (is_batch_table(file) or is_manifest(file))
