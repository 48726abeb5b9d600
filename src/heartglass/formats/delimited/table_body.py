"""Parsing the data rows of a signal table.

A chunk of plain rows goes through pandas' C parser. Any other chunk is parsed cell by cell, which
handles comments and footers and gives the line number of an error.
"""

import io
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from statistics import mode
from typing import NamedTuple

import numpy as np

from heartglass.errors import HeartglassError
from heartglass.formats.channel_names import parse_lead_name
from heartglass.tables.cells import (
    get_filled_width,
    is_clock_time,
    is_comment_row,
    is_numeric_value,
    normalize_cell,
    parse_numbers,
)
from heartglass.tables.reader import Row, split_line

_MAX_LINE_LENGTH = 20_000
_LINE = re.compile(r"([^\r\n]*)(?:\r*\n|\r+|\Z)")
# A header such as "Lead II (mV)" is one cell, and so is the spreadsheet error "#N/A".
_SPACE_DELIMITED_CELL = re.compile(
    r"(?i:lead )?[^\s#]\S*(?: [(\[]\S+[)\]])?|#(?:N/A|[A-Z/0]+[!?])?"
)
_BLOCK_CELLS = 200_000
_CHUNK_CHARACTERS = 1 << 21


Block = tuple[np.ndarray, list[np.ndarray]]  # line numbers, and the values of each column


class BodyLayout(NamedTuple):
    delimiter: str
    numeric_indices: list[int]
    column_indices: list[int]  # the columns to return
    sampled_rows: list[list[str]]
    kind_index: int | None  # a column such as "source", whose other values mark non-ECG rows

    @property
    def width(self) -> int:
        return mode(map(len, self.sampled_rows))


def iter_numbered_lines(text: str, first_line: int = 1) -> Iterator[tuple[int, str]]:
    """Yield the line number and content of each non-blank line."""
    for line_number, match in enumerate(_LINE.finditer(text), first_line):
        if len(line := match[1]) > _MAX_LINE_LENGTH:
            raise HeartglassError(
                f"line {line_number} is over {_MAX_LINE_LENGTH:,} characters long. "
                "Save a row for each sample and a column for each lead."
            )
        if line.strip(" \x1a"):
            yield line_number, line


def split_rows(lines: Iterable[tuple[int, str]], delimiter: str) -> Iterator[Row]:
    for line_number, line in lines:
        if '"' in line:
            cells = split_line(line.strip() if delimiter == " " else line, delimiter)
        elif delimiter == " ":
            cells = _SPACE_DELIMITED_CELL.findall(line)
        else:
            cells = line.split(delimiter)
        yield line_number, cells


def is_ecg_kind(cell: str) -> bool:
    return bool(re.match("(?i)e[ck]g", cell)) or parse_lead_name(cell) not in (None, "V", "v")


def parse_body(
    text: str, first_line: int, layout: BodyLayout
) -> tuple[list[np.ndarray], np.ndarray, dict[int, str]]:
    """The values of each column, each row's line number, and the first error of each column."""
    errors: dict[int, str] = {}
    blocks = list(_iter_blocks(text, first_line, layout, errors)) if first_line else []
    if not blocks or not layout.column_indices:
        raise HeartglassError("it holds no samples. Export the ECG again.")
    line_numbers = np.concatenate([numbers for numbers, _ in blocks])
    values = [np.concatenate(parts) for parts in zip(*(block for _, block in blocks), strict=True)]
    return values, line_numbers, errors


def _iter_blocks(
    text: str, line_number: int, layout: BodyLayout, errors: dict[int, str]
) -> Iterator[Block]:
    # Text from `pending_start` to `start` was not plain, and is yet to be parsed.
    pending_start = start = next(islice(_LINE.finditer(text), line_number - 1, None)).start()
    # A small file is parsed cell by cell in less time than pandas takes to import.
    while start < len(text) and len(text) > _CHUNK_CHARACTERS // 2:
        stop = text.find("\n", start + _CHUNK_CHARACTERS) + 1 or len(text)
        if (values := _parse_plain_chunk(text[start:stop], layout)) is not None:
            if pending := text[pending_start:start]:
                yield from _parse_cells(pending, line_number, layout, errors, is_last=False)
                line_number += len(_LINE.findall(pending)) - 1
            yield np.arange(line_number, line_number := line_number + len(values[0])), values
            pending_start = stop
        start = stop
    yield from _parse_cells(text[pending_start:], line_number, layout, errors, is_last=True)


def _parse_plain_chunk(chunk: str, layout: BodyLayout) -> list[np.ndarray] | None:
    """The values of each column, or None unless every line is a full row of numbers."""
    import pandas as pd

    delimiter, indices, first_row = layout.delimiter, layout.column_indices, layout.sampled_rows[0]
    if layout.kind_index is not None or "#" in chunk or not indices:
        return None
    data = (chunk if delimiter == "," else chunk.replace(",", ".")).encode()
    codes = np.frombuffer(data, np.uint8)
    row_count = np.count_nonzero(codes[:-1] == ord("\n")) + 1
    # pandas pads a short row without an error, so the delimiters are counted.
    delimiter_count = np.count_nonzero(codes == ord(delimiter))
    if delimiter != " " and delimiter_count != row_count * (layout.width - 1):
        return None
    clock_indices = [k for k, cell in enumerate(first_row) if ":" in cell and is_clock_time(cell)]
    try:
        frame = pd.read_csv(
            io.BytesIO(data),
            sep=r"\s+" if delimiter == " " else delimiter,
            header=None,
            dtype={k: object if k in clock_indices else float for k in indices},
            na_values=["", "nan", "NaN"],
            keep_default_na=False,
            low_memory=False,
        )
    except ValueError:
        return None
    if frame.shape != (row_count, layout.width) or (
        delimiter == " " and frame.isna().any(axis=None)
    ):
        return None
    columns = []
    for index in indices:
        values, invalid_index = frame[index].to_numpy(), None
        if index in clock_indices:
            values, invalid_index = parse_numbers(list(map(str, values)))
        if invalid_index is not None:
            return None
        columns.append(values)
    # Rows without numbers at the end of a file are a footer.
    return columns if any(np.isfinite(values[-1]) for values in columns) else None


def _parse_cells(
    text: str, first_line: int, layout: BodyLayout, errors: dict[int, str], *, is_last: bool
) -> Iterator[Block]:
    """Yield the rows in blocks, to limit memory."""
    rows = split_rows(iter_numbered_lines(text, first_line), layout.delimiter)
    if layout.kind_index is not None:
        rows = _select_ecg_rows(rows, layout.kind_index)
    rows = _iter_data_rows(rows, layout, is_last)
    while block := list(islice(rows, _BLOCK_CELLS // (len(layout.column_indices) + 1))):
        columns = []
        for index in layout.column_indices:
            values, invalid_index = parse_numbers([cells[index] for _, cells in block])
            columns.append(values)
            if invalid_index is not None:
                errors.setdefault(
                    index,
                    f"line {block[invalid_index][0]}, column {index + 1} is not a plain number. "
                    "Correct the cell, empty it to mark a gap, or remove the line.",
                )
        yield np.array([line_number for line_number, _ in block]), columns


def _select_ecg_rows(rows: Iterable[Row], kind_index: int) -> Iterator[Row]:
    ecg_kind = None
    for line_number, cells in rows:
        kind = normalize_cell(cells[kind_index]) if kind_index < len(cells) else ""
        if kind == ecg_kind or (ecg_kind is None and is_ecg_kind(kind)):
            ecg_kind = kind
            yield line_number, cells
        elif parse_lead_name(kind):
            raise HeartglassError(
                f"line {line_number} is for another lead than the rows above it. "
                "Save a row for each sample and a column for each lead."
            )


def _iter_data_rows(rows: Iterable[Row], layout: BodyLayout, is_last: bool) -> Iterator[Row]:
    """Yield rows padded to equal width, dropping comments and final rows without numbers."""
    width, min_width = layout.width, min(map(get_filled_width, layout.sampled_rows))
    pending_rows: list[Row] = []

    def flush_rows() -> Iterator[Row]:
        for line_number, cells in pending_rows:
            if len(cells) == width or min_width <= get_filled_width(cells) <= width:
                yield line_number, cells + [""] * (width - len(cells))
            elif get_filled_width(cells):
                raise HeartglassError(
                    f"line {line_number} has {len(cells)} cells, where other rows have "
                    f"{width}. Complete or remove that line, or export the file again."
                )
        pending_rows.clear()

    for line_number, cells in rows:
        if not is_comment_row(cells):
            pending_rows.append((line_number, cells))
            if any(is_numeric_value(cells[k]) for k in layout.numeric_indices if k < len(cells)):
                yield from flush_rows()
    if not is_last:
        yield from flush_rows()
