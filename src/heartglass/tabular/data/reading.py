"""Reading patient tables from files or a DataFrame as string cells, indexed by source row."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from heartglass.errors import HeartglassError, check_choice
from heartglass.files import PathLike
from heartglass.tables.cells import (
    format_typed_cell,
    get_filled_width,
    is_numeric_value,
    normalize_column_name,
    parse_number,
)
from heartglass.tables.columns import is_missing, normalize_labels
from heartglass.tables.reader import read_cells
from heartglass.tables.schema.column_names import UCI_COLUMNS

type TableSource = PathLike | Sequence[PathLike] | pd.DataFrame
# The column added to identify the source file when several are concatenated.
SOURCE_COLUMN = "source"
_SUMMARY_ROW = re.compile(r"(?i)((grand |sub-?)?totals?|sum|summe|mean|average|median)\b:?")


def list_source_paths(source: TableSource) -> list[Path]:
    if isinstance(source, pd.DataFrame):
        return []
    paths = [source] if isinstance(source, str | os.PathLike) else source
    if not isinstance(paths, Sequence) or not paths:
        raise HeartglassError(
            f"`table` must be a file, a list of files or a DataFrame; got {type(source).__name__}."
        )
    return [Path(path).expanduser() for path in paths]


def find_column(option: str, name: str, columns: Iterable[str]) -> str:
    """The member of `columns` that matches `name`, ignoring case and punctuation."""
    columns = list(columns)
    matches = [
        column for column in columns if normalize_column_name(column) == normalize_column_name(name)
    ]
    if len(matches) == 1:
        return matches[0]
    check_choice(option, name, columns)
    return name


@contextmanager
def prefix_errors_with_source(source: TableSource) -> Iterator[None]:
    """Prefix errors with the path of `source`, if it is a single file."""
    prefix = "".join(
        f"{path}: " for path in list_source_paths(source) if len(list_source_paths(source)) == 1
    )
    try:
        yield
    except OSError as error:
        raise HeartglassError(f"{prefix}{error.strerror}. Check the path.") from error
    except HeartglassError as error:
        raise HeartglassError(f"{prefix}{error}") from error


def read_patient_cells(
    source: TableSource,
    expected_columns: Sequence[str],
    names: Sequence[str] = (),
    missing: Sequence[str | float] = (),
) -> pd.DataFrame:
    """Read `source` as string cells. Cells equal to a code in `missing` become empty.

    The header is the first row with at least half of `expected_columns`. Pass `names` for a file
    without a header.
    """
    paths = list_source_paths(source)
    tables = [_convert_frame(source)] if isinstance(source, pd.DataFrame) else []
    for path in paths:
        with prefix_errors_with_source(path):
            tables.append(_read_file(path, expected_columns, names))
    cells = tables[0] if len(tables) == 1 else _concatenate_tables(paths, tables)
    if not len(missing):
        return cells
    codes = normalize_labels(pd.Series([str(code) for code in missing], dtype=object)).dropna()
    return cells.mask(cells.apply(normalize_labels).isin(list(codes)), "")


def _convert_frame(frame: pd.DataFrame) -> pd.DataFrame:
    if any(frame.index.names) and not set(frame.index.names) & set(frame.columns):
        frame = frame.reset_index()
    names = [str(name) for name in frame.columns]
    if len(set(names)) < len(names):
        raise HeartglassError("two columns have the same name. Rename or delete one.")
    # `to_numpy` keeps float32 scalars, which format without spurious digits.
    texts = {
        name: [
            format_typed_cell(value)
            for value in column.to_numpy(None if column.dtype.kind == "f" else object)
        ]
        for name, (_, column) in zip(names, frame.items(), strict=True)
    }
    cells = pd.DataFrame(texts, dtype=object).where(frame.notna().to_numpy(), "")
    return cells.set_axis([f"row {row + 1}" for row in range(len(cells))])


def _read_file(path: Path, expected_columns: Sequence[str], names: Sequence[str]) -> pd.DataFrame:
    keys, seen_rows = set(map(normalize_column_name, expected_columns)), []

    def is_header(row: list[str]) -> bool:
        seen_rows.append(row)
        has_expected_columns = 2 * len(keys & set(map(normalize_column_name, row))) >= len(keys)
        return has_expected_columns and sum(map(bool, row)) > 1

    def read_without_header(names: Sequence[str]) -> pd.DataFrame | None:
        def is_first_data_row(row: list[str]) -> bool:
            seen_rows.append(row)
            return get_filled_width(row) == len(names) and any(map(is_numeric_value, row))

        return read_cells(path, is_first_data_row, names=names)

    cells = read_without_header(names) if names else read_cells(path, is_header)
    widest_row = max(seen_rows, key=lambda row: sum(map(bool, row)), default=[])
    if cells is None and not names and _is_uci_table(path, widest_row, keys):
        cells = read_without_header(UCI_COLUMNS)
    if cells is None:
        raise HeartglassError(_describe_missing_header(widest_row, expected_columns, names))
    if cells.empty:
        raise HeartglassError("it has a header but no rows. Add a row for each patient.")
    is_summary = cells.iloc[:, 0].map(
        {c: bool(_SUMMARY_ROW.fullmatch(c)) for c in cells.iloc[-5:, 0]}
    )
    # Drop only unique labels in the last rows, because "average" can also be a category.
    is_footer = is_summary.eq(True) & ~cells.iloc[:, 0].duplicated(keep=False)
    return cells[~is_footer]


def _is_uci_table(path: Path, row: list[str], expected_columns: set[str]) -> bool:
    is_plausible = path.suffix.lower() == ".data" or expected_columns == {UCI_COLUMNS[-1]}
    return is_plausible and len(row) == len(UCI_COLUMNS) and None not in map(parse_number, row)


def _describe_missing_header(
    widest_row: list[str], expected_columns: Sequence[str], names: Sequence[str]
) -> str:
    if get_filled_width(widest_row) < 2 and not names:
        return (
            "it holds no table. Save a header and a row for each patient, as .xlsx, Parquet, or "
            "text with commas, semicolons or tabs between the cells."
        )
    if names:
        return f"--columns has {len(names)} names, but the rows have {len(widest_row)} cells."
    # A row that contains values is patient data, and must not appear in the message.
    if any(is_numeric_value(cell) or (cell and is_missing(cell)) for cell in widest_row):
        return (
            f"no header row has {', '.join(expected_columns)}. If the file has no header, name "
            "every column in order: --columns age,sex,..."
        )
    return (
        f"no header row has {', '.join(expected_columns)}. The columns are {', '.join(widest_row)}."
    )


def _concatenate_tables(paths: list[Path], tables: list[pd.DataFrame]) -> pd.DataFrame:
    name_by_key = {normalize_column_name(name): name for name in tables[0]}
    stems = [path.stem.removeprefix("processed.") for path in paths]
    sources = stems if len(set(stems)) == len(stems) else [str(path) for path in paths]
    frames = []
    for path, label, table in zip(paths, sources, tables, strict=True):
        if mismatched := set(map(normalize_column_name, table)) ^ set(name_by_key):
            raise HeartglassError(
                f"{path} and {paths[0]} differ in the columns {', '.join(sorted(mismatched))}. "
                "Give every file the same columns."
            )
        table = table.rename(columns=lambda name: name_by_key[normalize_column_name(name)])
        if SOURCE_COLUMN not in name_by_key:
            table[SOURCE_COLUMN] = label
        frames.append(table.set_axis([f"{line} of {path.name}" for line in table.index]))
    return pd.concat(frames)
