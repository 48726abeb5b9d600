"""Parsing the header and numeric columns of a signal table with title, comment and empty rows.

Errors give line and column numbers, never cell text, which may identify a patient.
"""

import re
from dataclasses import dataclass, field
from itertools import islice
from statistics import mode

import numpy as np

from heartglass.errors import HeartglassError
from heartglass.formats.channel_names import (
    parse_lead_name,
    parse_voltage_unit,
    split_name_and_unit,
)
from heartglass.formats.delimited.table_body import (
    BodyLayout,
    is_ecg_kind,
    iter_numbered_lines,
    parse_body,
    split_rows,
)
from heartglass.formats.delimited.time_column import parse_time_unit
from heartglass.parsing import MAX_CHANNELS
from heartglass.tables.cells import (
    get_filled_width,
    is_clock_time,
    is_comment_row,
    is_numeric_value,
    normalize_cell,
    parse_number,
)
from heartglass.tables.reader import DELIMITERS, Row, detect_delimiter

_HEAD_ROWS = 400
_MAX_SAMPLED_ROWS = 20
_TIME_UNIT_SUFFIX = re.compile(r"""(?<=\d) ?m?s(?=["']?[,;\t|])""")
_MAX_BLANK_LINES = 4
_INVALID_SAMPLE = re.compile(
    r"(?i)|#?n/?a|null|none|#[A-Z/0]+[!?]|(?!fs)([a-z.~<>]+ ?)?-?\d*[.,]\d+\W?"
)


@dataclass
class SignalColumn:
    position: int  # 1-based
    name: str | None
    unit: str | None
    values: np.ndarray = field(default_factory=lambda: np.empty(0))
    error: str | None = None


@dataclass(frozen=True)
class SignalTable:
    titles: list[str]
    columns: list[SignalColumn]
    line_numbers: np.ndarray  # one per row


def parse_signal_table(text: str, delimiter: str | None = None) -> SignalTable:
    if delimiter is None:
        delimiter = detect_delimiter(_sample_data_lines(text))
    # A cell such as "0.004 s" is a number. Its unit is taken from the header or from the step.
    if len(_TIME_UNIT_SUFFIX.findall(text[:10_000])) > _MAX_SAMPLED_ROWS:
        text = _TIME_UNIT_SUFFIX.sub("", text)
    head = list(islice(split_rows(iter_numbered_lines(text), delimiter), _HEAD_ROWS))
    sampled_rows = [
        cells for _, cells in _sample_middle([row for row in head if get_filled_width(row[1])])
    ]
    numeric_indices = _find_numeric_columns(sampled_rows)
    start = _find_first_data_row(head, numeric_indices)
    if len(sampled_rows[0]) == 1 and all(_is_invalid_sample(cells) for _, cells in head[:start]):
        start = 0
    header_rows = [cells for _, cells in head[:start] if get_filled_width(cells)]
    if _is_default_pandas_header(head[start][1], sampled_rows[0]):
        header_rows, start = [*header_rows, []], start + 1

    if delimiter == "," and _is_single_decimal_comma_column(
        header_rows[-1] if header_rows else [], head[start:]
    ):
        delimiter, numeric_indices, sampled_rows = (
            ";",
            [0],
            [[",".join(cells)] for cells in sampled_rows],
        )
    columns = _build_columns(header_rows, numeric_indices, sampled_rows)
    layout = BodyLayout(
        delimiter,
        numeric_indices,
        [column.position - 1 for column in columns],
        sampled_rows,
        _find_kind_column([cells for _, cells in head[start:]], numeric_indices),
    )
    values, line_numbers, errors = parse_body(text, head[start][0] if head[start:] else 0, layout)
    for column, column_values in zip(columns, values, strict=True):
        column.values, column.error = column_values, errors.get(column.position - 1)
    if len(sampled_rows[0]) == 1:
        _check_blank_lines(line_numbers)
    # A trailing delimiter does not add a column.
    while len(columns) > 1 and not columns[-1].name and np.isnan(columns[-1].values).all():
        columns.pop()
    return SignalTable([" ".join(cells) for cells in header_rows], columns, line_numbers)


def _sample_middle[T](rows: list[T]) -> list[T]:
    """A sample from the middle of `rows`, which avoids title and footer rows."""
    start = len(rows) // 2
    return rows[start : start + max(min(_MAX_SAMPLED_ROWS, len(rows) // 4), 1)]


def _sample_data_lines(text: str) -> list[str]:
    head = (line for _, line in islice(iter_numbered_lines(text), _HEAD_ROWS))
    return _sample_middle(
        [line for line in head if line.strip(DELIMITERS + " ") and line[0] != "#"]
    )


def _find_numeric_columns(sampled_rows: list[list[str]]) -> list[int]:
    """The indices of mostly numeric columns. An empty column counts: it may be a detached lead."""
    width = mode([len(cells) for cells in sampled_rows] or [0])
    if width > MAX_CHANNELS:
        raise HeartglassError(
            f"it has {width:,} columns, and the limit is {MAX_CHANNELS}. "
            "Save a row for each sample and a column for each lead."
        )
    complete_rows = [cells for cells in sampled_rows if len(cells) == width]
    return [
        column_index
        for column_index, cells in enumerate(zip(*complete_rows, strict=True))
        if 2 * sum(parse_number(cell) is None for cell in cells) <= len(cells)
    ]


def _has_lead_name(cells: list[str]) -> bool:
    return any(parse_lead_name(split_name_and_unit(cell)[0]) for cell in cells)


def _find_first_data_row(head: list[Row], numeric_indices: list[int]) -> int:
    rows = [
        [cells[column_index] for column_index in numeric_indices if column_index < len(cells)]
        for _, cells in head
    ]
    value_counts = [sum(map(is_numeric_value, numeric_cells)) for numeric_cells in rows]
    is_data_row = [
        len(numeric_cells) == len(numeric_indices)
        and all(parse_number(cell) is not None for cell in numeric_cells)
        and (count > 0 or "nan" in "".join(numeric_cells).lower())
        for numeric_cells, count in zip(rows, value_counts, strict=True)
    ]
    after_header = False
    for index, numeric_cells in enumerate(rows):
        if _has_lead_name(numeric_cells):
            after_header = not value_counts[index]
        elif is_comment_row(head[index][1]):
            continue
        elif after_header:
            if value_counts[index] or is_data_row[index]:
                return index
        # A title row can be numeric too, but it is mostly empty and no data row follows it.
        elif is_data_row[index] and (
            2 * value_counts[index] > max(value_counts) or all(is_data_row[index : index + 2])
        ):
            return index
    raise HeartglassError(
        "it holds no table of plain numbers, such as -0.25. "
        "Save a row for each sample and a column for each lead."
    )


def _is_invalid_sample(cells: list[str]) -> bool:
    """Whether a first cell such as "n/a" or "about 0.4" is a bad sample rather than a header."""
    return bool(_INVALID_SAMPLE.fullmatch(normalize_cell(" ".join(cells))))


def _check_blank_lines(line_numbers: np.ndarray) -> None:
    """Reject long runs of blank lines, which may be a gap in a single-column spreadsheet."""
    blank_counts = np.diff(line_numbers) - 1
    if len(blank_counts) and blank_counts.max() > _MAX_BLANK_LINES:
        raise HeartglassError(
            f"the {blank_counts.max()} lines after line {line_numbers[blank_counts.argmax()]} hold "
            "no samples. If they are a gap, write NaN in each; otherwise remove them."
        )


def _is_default_pandas_header(cells: list[str], sample: list[str]) -> bool:
    """Whether `cells` is the pandas default header 0, 1, 2, ... rather than a data row."""
    labels = [label for cell in cells if (label := normalize_cell(cell))]
    # "0,1" is a header only above fractional values, or after an empty index header.
    is_distinctive = len(labels) > 2 or (len(labels) == 2 and (not cells[0] or "." in sample[-1]))
    return is_distinctive and labels == [str(i) for i in range(len(labels))]


def _is_single_decimal_comma_column(header: list[str], body: list[Row]) -> bool:
    """Whether rows such as "0,455" are provably one number each, rather than two."""
    lines = [",".join(cells) for _, cells in body[:-1]]
    if not all(re.fullmatch(r"-?\d+(,\d+([eE]-?\d+)?)?", line) for line in lines):
        return False
    named = len(header) == 1 and _has_lead_name(header)
    return named or any(re.search(r"^[^,]*$|,0\d|^-0,", line) for line in lines)


def _is_units_row(cells: list[str], width: int) -> bool:
    if get_filled_width(cells) > width:
        return False
    units = [unit for cell in cells if (unit := _extract_unit(cell))]
    voltages = [unit for unit in units if parse_voltage_unit(unit)]
    leads = [unit for unit in units if parse_lead_name(unit) and unit not in voltages]
    return not leads and (bool(voltages) or all(parse_time_unit(unit) for unit in units))


def _extract_unit(cell: str) -> str:
    return normalize_cell(cell).strip("()[]-")


def _build_columns(
    header_rows: list[list[str]], numeric_indices: list[int], sampled_rows: list[list[str]]
) -> list[SignalColumn]:
    width, min_width = mode(map(len, sampled_rows)), max(map(get_filled_width, sampled_rows))
    rows = [
        cells[1:] if cells[:1] == ["#"] and len(cells) > width else cells for cells in header_rows
    ]
    # Skip comment rows between the header and the data.
    while rows and is_comment_row(rows[-1]) and len(rows[-1]) < min_width:
        rows.pop()
    units: list[str] = []
    if len(rows) > 1 and rows[-1] and len(rows[-2]) >= min_width and _is_units_row(rows[-1], width):
        units = [_extract_unit(cell) for cell in rows.pop()]
    headers = rows[-1] if rows else []
    # R omits the header cell of its row number column.
    counts = np.diff([parse_number(cells[0]) or 0 for cells in sampled_rows])
    if len(headers) == min_width - 1 and len(counts) and (counts == 1).all():
        headers = ["", *headers]
    if len(headers) < min_width or get_filled_width(headers) > width:
        if sum(_has_lead_name([cell]) for cell in headers) > 1:
            raise HeartglassError(
                f"the header has {get_filled_width(headers)} names, but the rows have {min_width} "
                "cells. Give each column one name, and use "
                "semicolons between numbers with decimal commas."
            )
        headers = []
    columns = []
    for column_index in range(width):
        name, unit = (
            split_name_and_unit(headers[column_index])
            if column_index < len(headers)
            else (None, None)
        )
        if column_index < len(units) and units[column_index]:
            unit = units[column_index]
        if column_index < len(sampled_rows[0]) and is_clock_time(sampled_rows[0][column_index]):
            name, unit = "time", "s"
        if column_index in numeric_indices or parse_lead_name(name):
            columns.append(SignalColumn(column_index + 1, name, unit))
    return columns


def _find_kind_column(rows: list[list[str]], numeric_indices: list[int]) -> int | None:
    """The index of a text column that says what each row holds, such as "ECG" or "Heart Rate"."""
    for index in range(min(map(len, rows), default=0)):
        cells = {normalize_cell(row[index]) for row in rows}
        if index not in numeric_indices and all(cells) and any(map(is_ecg_kind, cells)):
            return index
    return None
