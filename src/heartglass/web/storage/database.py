"""The SQLite connection pool, with schema migration and an fsync on every commit."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.util import CommandError

from heartglass.errors import HeartglassError

DATABASE_FILENAME = "room.sqlite"
_PRAGMAS = ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON", "secure_delete = ON")


class NotFoundError(HeartglassError):
    """The record does not exist (HTTP 404)."""


class ConflictError(HeartglassError):
    """The record's current state does not allow the request (HTTP 409)."""


def make_timestamp(offset: timedelta = timedelta()) -> str:
    return (datetime.now(UTC) + offset).strftime("%Y-%m-%dT%H:%M:%SZ")


def sanitize_line(text: str) -> str:
    """Remove control characters, which are unsafe in terminals and CSV; collapse whitespace."""
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


class Database:
    """Tables are reflected from the file, so only the migrations define the schema."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory.expanduser().absolute()
        path = self.directory / DATABASE_FILENAME
        self._engine = sa.create_engine(
            sa.URL.create("sqlite", database=str(path)),
            connect_args={"isolation_level": None, "timeout": 30},
            max_overflow=-1,
            hide_parameters=True,
        )
        sa.event.listen(self._engine, "connect", _apply_pragmas)
        # SQLite's busy handler sleeps and retries, which is slow and can starve a writer.
        self._write_lock = threading.Lock()
        try:
            self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not path.exists():
                path.touch(mode=0o600)
            tables = self._migrate_schema()
        except (OSError, sa.exc.DatabaseError, CommandError) as error:
            self.close()
            raise HeartglassError(f"{path}: {_describe_open_error(error)}") from error
        self.readers, self.sessions = tables["readers"], tables["sessions"]
        self.exams, self.signals = tables["exams"], tables["signals"]
        self.analyses, self.corrections = tables["analyses"], tables["corrections"]
        self.reviews, self.tallies = tables["reviews"], tables["tallies"]
        self.signatures, self.claims = tables["signatures"], tables["claims"]
        self.events, self.views = tables["events"], tables["views"]
        self.first_reads, self.holter_reports = tables["first_reads"], tables["holter_reports"]
        self.watched_files = tables["watched_files"]

    def _migrate_schema(self) -> dict[str, sa.Table]:
        config, schema = Config(), sa.MetaData()
        config.set_main_option("script_location", "heartglass.web.storage:migrations")
        with self.begin_transaction() as connection:
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
            schema.reflect(connection, only=lambda name, _: not name.startswith("search"))
        return dict(schema.tables)

    @contextmanager
    def begin_transaction(self) -> Iterator[sa.Connection]:
        """Run one write transaction, which is durable when the block exits."""
        with self._write_lock, self._engine.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def fetch_all(self, query: sa.Select[Any]) -> list[sa.Row[Any]]:
        with self._engine.connect() as connection:
            return list(connection.execute(query))

    def fetch_first(self, query: sa.Select[Any]) -> sa.Row[Any] | None:
        return next(iter(self.fetch_all(query)), None)

    def close(self) -> None:
        self._engine.dispose()


def _apply_pragmas(connection: Any, _: object) -> None:
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def _describe_open_error(error: Exception) -> str:
    if isinstance(error, CommandError):
        return "a newer Heartglass wrote this database. Upgrade Heartglass."
    cause = error.strerror if isinstance(error, OSError) else getattr(error, "orig", error)
    return f"cannot be opened ({cause}). Restore it from a backup, or choose another --data."
