"""Atomic file writes, and CSV formatting that is safe against formula injection."""

import csv
import io
import os
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from heartglass.errors import HeartglassError

PathLike = str | os.PathLike[str]
_FORMULA_PREFIXES = tuple("=+-@\t\r")


@contextmanager
def open_atomically(path: Path, temporary_name: str | None = None) -> Iterator[IO[bytes]]:
    """Yield a temporary file that replaces `path`, with the same mode, if the block succeeds.

    A caller that holds a lock on `path` may fix `temporary_name`, so that a rerun removes the
    temporary file of a killed process.
    """
    if path.exists() and not path.is_file():
        # A pipe or device must be written to, not replaced. A directory raises here.
        with path.open("wb") as file:
            yield file
        return
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = target.with_name(f".{temporary_name or secrets.token_hex(8)}.part")
    temporary_path.unlink(missing_ok=True)
    try:
        with temporary_path.open("xb") as file:
            if target.exists():
                temporary_path.chmod(target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_atomically(path: PathLike, content: str | bytes) -> Path:
    """Write `content` to `path`, creating its parent directories."""
    try:
        with open_atomically(Path(path)) as file:
            file.write(content.encode() if isinstance(content, str) else content)
    except OSError as error:
        raise HeartglassError(
            f"{path}: cannot be written ({error.strerror}). Choose another output file."
        ) from error
    return Path(path)


def escape_csv_cell(cell: object) -> object:
    """Prefix an apostrophe to a cell that a spreadsheet would evaluate."""
    if type(cell) is float:  # Most cells. The check for `PathLike` is slow.
        return cell
    text = cell if isinstance(cell, str) or not isinstance(cell, os.PathLike) else os.fspath(cell)
    return f"'{text}" if isinstance(text, str) and text.startswith(_FORMULA_PREFIXES) else text


def format_csv_rows(rows: Iterable[Iterable[object]]) -> str:
    """Format `rows` as CSV. Their text cells must come from `escape_csv_cell`."""
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(rows)
    return buffer.getvalue()


def format_csv(rows: Sequence[Mapping[str, object]]) -> str:
    """Format `rows` as CSV, with a header and escaped cells."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    lines: list[list] = [names, *([row.get(name) for name in names] for row in rows)]
    return format_csv_rows(map(escape_csv_cell, line) for line in lines)
