"""The resume store: a job's finished results, in SQLite so that they survive SIGKILL."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from heartglass.errors import HeartglassError

RESUME_SUFFIX = ".unfinished"
_SCHEMA_VERSION = 2
_REMEDY_BY_ERROR_NAME = {
    "SQLITE_BUSY": "Another job is writing this output: wait for it, or choose another -o.",
    "SQLITE_NOTADB": "Delete it to restart the job.",
    "SQLITE_CORRUPT": "Delete it to restart the job.",
}


class ResumeStore:
    """Maps a hash of a task's inputs to its JSON-serializable result."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        # The exclusive lock rejects a concurrent job, and is released when this process exits.
        connection.execute("PRAGMA locking_mode = EXCLUSIVE")
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = NORMAL")
        if connection.execute("PRAGMA user_version").fetchone()[0] != _SCHEMA_VERSION:
            connection.execute("DROP TABLE IF EXISTS rows")
        connection.execute(f"PRAGMA user_version = {_SCHEMA_VERSION}")
        connection.execute("CREATE TABLE IF NOT EXISTS rows (key BLOB PRIMARY KEY, result)")

    def get(self, key: bytes) -> Any:
        """Return the stored result, or None."""
        row = self._connection.execute("SELECT result FROM rows WHERE key = ?", [key]).fetchone()
        return row and json.loads(row[0])

    def update(self, results: Iterable[tuple[bytes, Any]]) -> None:
        """Store (key, result) pairs in one transaction."""
        rows = [(key, json.dumps(result)) for key, result in results]
        with self._connection:
            self._connection.executemany("INSERT OR REPLACE INTO rows VALUES (?, ?)", rows)


@contextmanager
def open_resume_store(path: Path | None) -> Iterator[ResumeStore]:
    """Open or create the store at `path`, or an in-memory one if `path` is None."""
    if path is not None:
        path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path or ":memory:", timeout=2)) as connection:
            yield ResumeStore(connection)
    except sqlite3.Error as error:
        remedy = _REMEDY_BY_ERROR_NAME.get(
            getattr(error, "sqlite_errorname", ""), "Check the directory, and run the job again."
        )
        raise HeartglassError(f"{path}: {error}. {remedy}") from error
