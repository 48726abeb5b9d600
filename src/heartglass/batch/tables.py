"""Streaming output of batch rows to CSV or Parquet, in constant memory."""

from collections.abc import Iterable, Iterator
from itertools import batched
from pathlib import Path
from typing import IO, Any

from heartglass.files import escape_csv_cell, format_csv_rows, open_atomically

TableRow = dict[str, Any]
_BLOCK_ROWS = 1024


class TableSchema:
    """The columns of rows that may differ, and that may be added in any order."""

    def __init__(self) -> None:
        self._first_indices: dict[tuple[tuple[str, ...], tuple[str, ...]], int] = {}

    def add_row(self, index: int, row: TableRow) -> None:
        layout = tuple(row), tuple([name for name, cell in row.items() if isinstance(cell, str)])
        self._first_indices[layout] = min(index, self._first_indices.get(layout, index))

    def get_columns(self) -> dict[str, bool]:
        """Whether each column has text, in the order of first occurrence in the table."""
        layouts = sorted(self._first_indices, key=self._first_indices.__getitem__)
        text_names = {name for _, names in layouts for name in names}
        return {name: name in text_names for names, _ in layouts for name in names}


def write_table(path: Path, rows: Iterable[TableRow], is_text: dict[str, bool]) -> None:
    """Write `path` atomically, with the columns of `is_text`."""
    blocks = batched(rows, _BLOCK_ROWS, strict=False)
    with open_atomically(path, temporary_name=path.name) as file:
        if path.suffix.lower() == ".parquet":
            _write_parquet(file, blocks, is_text)
        else:
            file.write(format_csv_rows([map(escape_csv_cell, is_text)]).encode())
            text_names = [name for name in is_text if is_text[name]]
            for block in blocks:
                escaped = (
                    row | {k: escape_csv_cell(row.get(k)) for k in text_names} for row in block
                )
                file.write(format_csv_rows(map(row.get, is_text) for row in escaped).encode())


def _write_parquet(
    file: IO[bytes], blocks: Iterator[tuple[TableRow, ...]], is_text: dict[str, bool]
) -> None:
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    schema = pa.schema({k: pa.string() if text else pa.float64() for k, text in is_text.items()})
    with ParquetWriter(file, schema) as writer:
        for block in blocks:
            writer.write_table(pa.Table.from_pylist(list(block), schema))
