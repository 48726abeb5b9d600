"""Intake from a directory that carts export to. Its files are read, never moved or deleted.

The directory is polled, because network shares do not deliver file system events reliably.
"""

import hashlib
import logging
import os
import stat
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sa

from heartglass.batch.sources import list_record_files
from heartglass.errors import HeartglassError
from heartglass.formats.registry import read_identifiers
from heartglass.web.schemas import Accepted, Refused
from heartglass.web.services import uploads
from heartglass.web.storage import events, exams
from heartglass.web.storage.database import ConflictError, Database, NotFoundError, sanitize_line

SETTLE_TIME_S, _POLL_INTERVAL_S = 5, 1
_TEMPORARY_SUFFIXES = (".tmp", ".part", ".partial", ".filepart", ".crdownload", "~")
_MAX_LISTED_PROBLEMS = 20
_log = logging.getLogger(__name__)


class FileVersion(NamedTuple):
    size: int
    modified_ns: int


def list_problems(db: Database) -> list[Refused]:
    """Return the most recently modified files that need attention."""
    columns = db.watched_files.c
    query = sa.select(columns.name, columns.problem).where(columns.problem.is_not(None))
    rows = db.fetch_all(query.order_by(columns.modified_ns.desc()).limit(_MAX_LISTED_PROBLEMS))
    return [Refused(name=row.name, reason=row.problem) for row in rows]


def _hash_prefix(path: Path, length: int | None = None) -> tuple[int, str]:
    """Return the length and SHA-256 of the first `length` bytes.

    By default that is the file without its trailing zeros, as a copy may preallocate its size.
    """
    with path.open("rb") as file:
        content = file.read().rstrip(b"\0") if length is None else file.read(length)
    return len(content), hashlib.sha256(content).hexdigest()


class DirectoryWatcher:
    """Imports a record once all its files have been unchanged for `SETTLE_TIME_S`.

    A writer may stall for longer, and a truncated file may be valid. So when a file grows after
    its import, the complete version replaces the exams of the partial one.
    """

    def __init__(
        self,
        db: Database,
        directory: Path,
        on_import: Callable[[], None],
        *,
        blind: bool = False,
        patient_ids: bool = False,
    ) -> None:
        self._db, self._directory, self._on_import = db, directory.resolve(), on_import
        self._blind, self._patient_ids = blind, patient_ids
        if db.directory.resolve().is_relative_to(self._directory):
            raise HeartglassError(f"{directory}: --watch must not contain the --data directory.")
        rows = {Path(os.fsdecode(row.path)): row for row in db.fetch_all(db.watched_files.select())}
        self._processed = {path: FileVersion(r.size, r.modified_ns) for path, r in rows.items()}
        self._problem_paths = {path for path, row in rows.items() if row.problem}
        self._first_seen_s: dict[tuple[Path, FileVersion], float] = {}
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._poll_until_stopped, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._stopping.set()
        self._thread.join()

    def _poll_until_stopped(self) -> None:
        while not self._stopping.wait(_POLL_INTERVAL_S):
            try:
                self.poll_directory(time.monotonic())
            except Exception:  # For example a full disk. The thread must keep running.
                _log.exception("The watched directory could not be imported, and will be retried.")
                self._stopping.wait(SETTLE_TIME_S)

    def _list_files(self) -> dict[Path, FileVersion]:
        versions = {}
        for parent, directory_names, file_names in self._directory.walk():
            directory_names[:] = [name for name in directory_names if not name.startswith(".")]
            for name in file_names:
                if not (name.startswith((".", "~")) or name.lower().endswith(_TEMPORARY_SUFFIXES)):
                    with suppress(OSError):
                        if stat.S_ISREG((status := (parent / name).lstat()).st_mode):
                            versions[parent / name] = FileVersion(
                                status.st_size, status.st_mtime_ns
                            )
        return versions

    def poll_directory(self, now_s: float) -> None:
        """Import what has settled. `now_s` is monotonic, since a cart's clock may be wrong."""
        if not os.access(self._directory, os.R_OK | os.X_OK):
            if self._directory not in self._problem_paths:
                text = "The watched directory cannot be read, so no ECG arrives from it."
                self._store_file(self._directory, FileVersion(0, time.time_ns()), text)
            return
        versions = self._list_files()
        for path in self._problem_paths - versions.keys():
            self._forget_file(path)
        changed = [item for item in versions.items() if self._processed.get(item[0]) != item[1]]
        self._first_seen_s = {item: self._first_seen_s.get(item, now_s) for item in changed}
        settled = {p for (p, _), s in self._first_seen_s.items() if now_s - s >= SETTLE_TIME_S}
        if not settled:
            return
        unsettled = {path for path, _ in changed} - settled
        # A signal file can arrive after its header, which was then refused.
        headers = {path.with_suffix(".hea") for path in settled} & versions.keys()
        headers |= {path for path in self._problem_paths if path.suffix == ".hea"}
        remaining = set(settled)
        records = {
            path: {path, *list_record_files(path)} & versions.keys()
            for path in uploads.select_record_paths(sorted(settled | headers))
        }
        # Smallest first, so that a Holter's scan does not delay the ECGs that arrived with it.
        for path, files in sorted(
            records.items(), key=lambda r: max(map(versions.__getitem__, r[1]))
        ):
            if self._stopping.is_set():
                return
            remaining -= files
            if files & settled and not files & unsettled:
                problem, imported = self._import_record(path, max(files, key=versions.__getitem__))
                self._store_file(path, versions[path], problem, imported)
                for file in files - {path}:
                    self._store_file(file, versions[file])
                self._on_import()
        for path in remaining:  # Annotation files, which belong to a record but are not read.
            self._store_file(path, versions[path])

    def _format_name(self, path: Path) -> str:
        return sanitize_line(str(path.relative_to(self._directory)))[-uploads.MAX_NAME_LENGTH :]

    def _import_record(
        self, path: Path, signal_file: Path
    ) -> tuple[str | None, dict[str, Any] | None]:
        """Return the problem, if any, and the exams with the hash of the bytes behind them."""
        db, patient = self._db, None
        row = db.fetch_first(
            db.watched_files.select().where(db.watched_files.c.path == os.fsencode(path))
        )
        earlier = row.imported if row else None
        try:
            length, digest = _hash_prefix(signal_file)
            has_grown = (
                earlier and _hash_prefix(signal_file, earlier["length"])[1] == earlier["digest"]
            )
            if self._patient_ids:
                with suppress(HeartglassError):  # The import reports it.
                    patient = sanitize_line(read_identifiers(path).patient_id or "")[:200] or None
            name = self._format_name(path)
            outcomes = list(uploads.import_record(db, path, name, patient, blinded=self._blind))
        except OSError as error:
            return f"It cannot be read ({error.strerror}).", earlier
        except sa.exc.OperationalError:
            raise
        except Exception:  # One file must not block the files after it.
            _log.exception("A watched file could not be imported.")
            return "Its import failed. The server's log has the cause.", earlier
        accepted = [outcome for outcome in outcomes if isinstance(outcome, Accepted)]
        problems = [o.reason if isinstance(o, Refused) else o.note for o in outcomes]
        if not accepted:
            return problems[0], earlier
        earlier_ids = set(earlier["exam_ids"]) if earlier and has_grown else set()
        for exam_id in earlier_ids - {exam.id for exam in accepted}:
            problems.append(self._supersede_exam(exam_id, accepted[0].id))
        exam_ids = [exam.id for exam in accepted if not exam.duplicate or exam.id in earlier_ids]
        imported = {"length": length, "digest": digest, "exam_ids": exam_ids}
        return " ".join(filter(None, problems)) or None, imported

    def _supersede_exam(self, exam_id: int, complete_id: int) -> str | None:
        """Remove the exam of a partial file. If it is signed or open, mark it instead."""
        try:
            with suppress(NotFoundError):
                exams.remove_exam(self._db, exam_id)
        except ConflictError:
            text = f"Exam {exam_id} came from an incomplete file. Read exam {complete_id} instead."
            with self._db.begin_transaction() as connection:
                update = self._db.exams.update().where(self._db.exams.c.id == exam_id)
                connection.execute(update, {"error": text})
                events.record_event(self._db, connection, exam_id, "superseded", None, text)
            return text
        return None

    def _store_file(
        self,
        path: Path,
        version: FileVersion,
        problem: str | None = None,
        imported: dict[str, Any] | None = None,
    ) -> None:
        row = {"path": os.fsencode(path), "name": self._format_name(path), **version._asdict()}
        with self._db.begin_transaction() as connection:
            insert = self._db.watched_files.insert().prefix_with("OR REPLACE")
            connection.execute(insert, row | {"problem": problem, "imported": imported})
        self._processed[path] = version
        (self._problem_paths.add if problem else self._problem_paths.discard)(path)

    def _forget_file(self, path: Path) -> None:
        table = self._db.watched_files
        with self._db.begin_transaction() as connection:
            connection.execute(table.delete().where(table.c.path == os.fsencode(path)))
        self._problem_paths.discard(path)
        del self._processed[path]
