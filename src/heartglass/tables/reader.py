"""The table reader: delimited text, Excel workbooks and Parquet files as rows of string cells.

Rows are tokenized with `csv` rather than `pandas.read_csv`, because errors need the source line
number and title rows may have any width. pandas is imported lazily to keep `hg.read` fast.
"""

import codecs
import csv
import io
import math
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from functools import partial
from itertools import batched, chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from heartglass.errors import HeartglassError, require_extra
from heartglass.parsing import (
    MAX_TEXT_MB,
    check_decompressed_size,
    check_file_size,
    check_gap_size,
    translate_parser_errors,
)
from heartglass.tables.cells import (
    format_typed_cell,
    get_filled_width,
    is_comment_row,
    normalize_cell,
)

if TYPE_CHECKING:
    import pandas as pd

DELIMITERS = "\t;|,"  # In order of precedence.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_MAX_TITLE_ROWS = 50
_MAX_SHEET_ROWS = 1 << 20  # Excel's row limit
_MAX_SHEET_COLUMNS = 2000
_MAX_PARQUET_CELLS = 50_000_000
_PARQUET_SUFFIXES, _TEXT_SUFFIXES = (".parquet", ".pq"), (".csv", ".tsv", ".txt")
_CHUNK_BYTES, _PARQUET_BATCH_ROWS = 1 << 20, 8192
_SPACE_DELIMITED_NUMBERS = re.compile(r"-?\d+(,\d+)?( -?\d+(,\d+)?)+")
_HASH_PREFIXED_ID = re.compile(r"#\w*\d\S*")

Row = tuple[int, list[str]]  # line number and cells


def read_cells(
    path: Path, is_header: Callable[[list[str]], bool], *, names: Sequence[str] = ()
) -> pd.DataFrame | None:
    """The string cells below the first row that `is_header` accepts, indexed by "line N".

    If `names` is given, the file has no header and the accepted row is the first data row.
    Returns None if `is_header` accepts no row.
    """
    for table in _read_tables(path):
        for header, rows in iter_header_candidates(table, include_header=bool(names)):
            if is_header(header):
                return _build_frame([*names] or header, rows)
    return None


def iter_cell_blocks(
    path: Path, is_header: Callable[[list[str]], bool], block_rows: int
) -> Iterator[pd.DataFrame]:
    """`read_cells` in blocks of up to `block_rows`; nothing if `is_header` accepts no row.

    Parquet and UTF-8 text are streamed, so they have no size limit. Other tables are one block.
    """
    rows: Iterator[Row]
    if path.suffix.lower() in _PARQUET_SUFFIXES:
        rows = enumerate(_iter_parquet_rows(path, max_cells=math.inf), 1)
        header = [normalize_cell(cell) for cell in next(rows)[1]]
        for block in batched(rows if is_header(header) else (), block_rows, strict=False):
            yield _build_frame(header, block)
    elif path.suffix.lower() in _TEXT_SUFFIXES and _is_streamable(path):
        with path.open(encoding="utf-8-sig") as file:
            lines = (line.replace("\x1a", "") for line in file)
            head = list(islice(lines, _MAX_TITLE_ROWS + 1))
            for header, rows in _iter_text_candidates(head, chain(head, lines), 1):
                if is_header(header):
                    for block in batched(rows, block_rows, strict=False):
                        yield _build_frame(header, block)
                    return
    elif (cells := read_cells(path, is_header)) is not None:
        yield cells


def _is_streamable(path: Path) -> bool:
    """Whether the file is UTF-8 in lines of bounded length. UTF-16 without a BOM has NUL bytes."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    with path.open("rb") as file, suppress(UnicodeDecodeError):
        for chunk in iter(partial(file.read, _CHUNK_BYTES), b""):
            if "\0" in decoder.decode(chunk) or (len(chunk) == _CHUNK_BYTES and b"\n" not in chunk):
                return False
        return not decoder.decode(b"", final=True)
    return False


def read_text(path: Path) -> str:
    """The contents of a text file, with its encoding detected."""
    from charset_normalizer import from_bytes

    check_file_size(path, MAX_TEXT_MB)
    # A table is mostly punctuation, which the default `threshold` rejects as a wrong decoding.
    match = from_bytes(path.read_bytes(), cp_isolation=_ENCODINGS, threshold=10).best()
    if match is None:
        raise HeartglassError("it is not text in a known encoding. Save it as CSV in UTF-8.")
    return str(match)


def read_sheets(path: Path, name: str = "", max_rows: int = _MAX_SHEET_ROWS) -> list[str]:
    """Each visible sheet of a workbook, or the sheet called `name`, as tab-delimited text."""
    import openpyxl

    with translate_parser_errors("an Excel workbook"), path.open("rb") as file:
        check_decompressed_size(
            sum(item.file_size for item in zipfile.ZipFile(file).infolist()), path
        )
        workbook = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        return [
            _format_sheet(sheet, max_rows)
            for sheet in workbook.worksheets
            if (sheet.title == name if name else sheet.sheet_state == "visible")
        ]


def detect_delimiter(lines: Sequence[str], *, is_header: bool = False) -> str:
    """The delimiter of a header line, or of a sample of numeric `lines`.

    A header is split wherever it gives the most cells. That rule fails on numeric lines, which may
    contain decimal commas, so they use the first of `DELIMITERS` with a consistent count.
    """
    if is_header:
        return max(DELIMITERS, key=lambda delimiter: len(split_line(lines[0], delimiter)))
    sniffer = csv.Sniffer()
    sniffer.preferred = [*DELIMITERS, " "]
    try:
        return sniffer.sniff(
            "\n".join(map(_mask_non_delimiters, lines)), DELIMITERS + " "
        ).delimiter
    except csv.Error:  # A single column has no delimiter.
        return " "


def split_line(line: str, delimiter: str) -> list[str]:
    """The cells of one line, with CSV quoting removed."""
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))


def iter_header_candidates(
    table: str | list[list[str]], *, include_header: bool = False
) -> Iterator[tuple[list[str], Iterator[Row]]]:
    """Yield the normalized cells of each leading row, with a lazy iterator over the rows below.

    `table` is delimited text or a list of rows. Text is split at the candidate's own delimiter.
    """
    offset = 0 if include_header else 1
    if not isinstance(table, str):
        for index, cells in enumerate(table[: _MAX_TITLE_ROWS + 1]):
            header = [
                normalize_cell(cell if column else cell.lstrip("# "))
                for column, cell in enumerate(cells)
            ]
            yield header, islice(enumerate(table, 1), index + offset, None)
        return
    lines = list(io.StringIO(table.replace("\x1a", ""), newline=None))
    yield from _iter_text_candidates(lines[: _MAX_TITLE_ROWS + 1], lines, offset)


def _iter_text_candidates(
    head: list[str], lines: Iterable[str], offset: int
) -> Iterator[tuple[list[str], Iterator[Row]]]:
    for index, line in enumerate(head):
        line = line[: csv.field_size_limit()].lstrip("# ")
        delimiter = detect_delimiter([line], is_header=True)
        header = [normalize_cell(cell) for cell in split_line(line, delimiter)]
        yield header, _iter_csv_rows(lines, index + offset, delimiter)


def _read_tables(path: Path) -> Sequence[str | list[list[str]]]:
    """One table per file, or one per visible sheet of a workbook."""
    suffix = path.suffix.lower()
    path.stat()  # Raise FileNotFoundError here, so that a missing file is not reported as corrupt.
    if suffix in (".xls", ".ods", ".numbers"):
        raise HeartglassError(f"{suffix} files are not read. Save the table as .xlsx or CSV.")
    if suffix in (".xlsx", ".xlsm"):
        return read_sheets(path)
    return [list(_iter_parquet_rows(path)) if suffix in _PARQUET_SUFFIXES else read_text(path)]


def _iter_parquet_rows(path: Path, max_cells: float = _MAX_PARQUET_CELLS) -> Iterator[list[str]]:
    """The column names, followed by the data rows. A null becomes an empty cell."""
    require_extra("pyarrow", "risk", "Reading Parquet")
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            if file.metadata.num_rows * file.metadata.num_columns > max_cells:
                raise HeartglassError(
                    f"it has over {max_cells:,} cells. Save only the rows and columns you need."
                )
            yield file.schema_arrow.names
            for batch in file.iter_batches(_PARQUET_BATCH_ROWS):
                columns = [
                    # Arrow formats float32 2.3 as "2.3", and Python as "2.299999952316284".
                    [x and Decimal(x) for x in column.cast("string").to_pylist()]
                    if pyarrow.types.is_floating(column.type)
                    else column.to_pylist()
                    for column in batch.columns
                ]
                for row in zip(*columns, strict=True):
                    yield ["" if value is None else format_typed_cell(value) for value in row]
    except (pyarrow.ArrowException, OSError) as error:
        raise HeartglassError("it is not an intact Parquet file. Save it again.") from error


def _format_sheet(sheet: Any, max_rows: int) -> str:
    sheet.reset_dimensions()  # Some writers store wrong dimensions.
    lines = []
    for row in islice(sheet.iter_rows(values_only=True), max_rows):
        if len(row) > _MAX_SHEET_COLUMNS:
            raise HeartglassError(
                f"it has over {_MAX_SHEET_COLUMNS:,} columns. Save one column per lead or variable."
            )
        lines.append("\t".join(map(_format_sheet_cell, row)).rstrip("\t"))
    while lines and not lines[-1]:
        lines.pop()
    tab_count = max((line.count("\t") for line in lines), default=0)
    check_gap_size(tab_count * len(lines), sum(map(len, lines)))
    # An empty row is a gap in a signal. The quotes prevent it from being skipped as a blank line.
    return "\n".join((line or '""') + "\t" * (tab_count - line.count("\t")) for line in lines)


def _format_sheet_cell(value: Any) -> str:
    if isinstance(value, str):
        return re.sub(r'[\s"]+', " ", value).strip()
    if isinstance(value, timedelta):
        minutes, seconds = divmod(value.total_seconds(), 60)
        return f"{minutes:.0f}:{seconds:09.6f}"
    return "" if value is None else format_typed_cell(value)


def _mask_non_delimiters(line: str) -> str:
    """Remove quoted text, padding, and the decimal commas of "0,1 0,2"."""
    line = re.sub(" +", " ", re.sub('"[^"]*"', "0", line)).strip(" ")
    return line.replace(",", ".") if _SPACE_DELIMITED_NUMBERS.fullmatch(line) else line


def _iter_csv_rows(lines: Iterable[str], start: int, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(islice(lines, start, None), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            yield start + reader.line_num, cells
    except csv.Error as error:
        raise HeartglassError(f"it is not valid CSV ({error}). Check its quotes.") from None


def _build_frame(header: list[str], rows: Iterable[Row]) -> pd.DataFrame:
    """Drop empty rows, comment rows, repeated headers and unnamed columns."""
    import pandas as pd

    width = get_filled_width(header)
    names = [name for name in header if name]
    if duplicates := [name for name in names if names.count(name) > 1]:
        raise HeartglassError(f"two columns are named {duplicates[0]}. Rename or delete one.")
    records = {}
    for line_number, cells in rows:
        row_width = get_filled_width(cells)
        # A first cell such as "#1042" is a patient ID, not a comment.
        if not row_width or (
            is_comment_row(cells) and not _HASH_PREFIXED_ID.fullmatch(cells[0].strip())
        ):
            continue
        if (
            normalize_cell(cells[0]) == header[0]
            and [normalize_cell(cell) for cell in cells] == header
        ):
            continue
        if row_width > width:
            raise HeartglassError(
                f"line {line_number} has more cells ({row_width}) than the header has names "
                f"({width}). Put quotes around any value that contains the delimiter."
            )
        padding = [""] * (width - len(cells))
        records[f"line {line_number}"] = [cell.strip() for cell in cells[:width]] + padding
    frame = pd.DataFrame(
        list(records.values()), index=list(records), columns=header[:width], dtype=object
    )
    return frame[names].rename_axis("record")
