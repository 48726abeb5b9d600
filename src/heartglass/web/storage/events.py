"""Each exam's change log, and the optimistic concurrency check that rests on it."""

import sqlalchemy as sa

from heartglass.web.schemas import Event, EventKind, Exam
from heartglass.web.storage.database import ConflictError, Database, make_timestamp


class StaleRevisionError(ConflictError):
    """The exam changed after the client fetched it."""

    def __init__(self, exam: Exam, changes: list[Event]) -> None:
        texts = " ".join(f"{change.text}." for change in changes)
        super().__init__(f"exam {exam.id} changed after you opened it. {texts} Nothing was saved.")
        self.changes = changes


def record_event(
    db: Database,
    connection: sa.Connection,
    exam_id: int,
    kind: EventKind,
    reader: str | None,
    text: str,
) -> None:
    """Log a change, and increment the exam's revision."""
    column = db.exams.c.revision
    update = db.exams.update().where(db.exams.c.id == exam_id).values(revision=column + 1)
    row = {"kind": kind, "reader": reader, "text": text.rstrip("."), "created": make_timestamp()}
    revision = connection.scalar(update.returning(column))
    connection.execute(db.events.insert(), {"exam_id": exam_id, "revision": revision, **row})


def list_events(db: Database, exam_id: int, after: int = 0) -> list[Event]:
    columns = db.events.c
    query = sa.select(db.events).where(columns.exam_id == exam_id, columns.revision > after)
    return [Event.model_validate(row) for row in db.fetch_all(query.order_by(columns.revision))]


def _get_viewed_revision(db: Database, exam_id: int, reader: str) -> int | None:
    columns = db.views.c
    query = sa.select(columns.revision).where(columns.exam_id == exam_id, columns.reader == reader)
    row = db.fetch_first(query)
    return None if row is None else int(row.revision)


def record_view(db: Database, exam: Exam, reader: str) -> None:
    if _get_viewed_revision(db, exam.id, reader) != exam.revision:
        # INSERT ... SELECT, so that a concurrently removed exam violates no foreign key.
        row = sa.select(db.exams.c.id, sa.literal(reader), sa.literal(exam.revision))
        insert = db.views.insert().prefix_with("OR REPLACE")
        with db.begin_transaction() as connection:
            connection.execute(
                insert.from_select(list(db.views.c), row.where(db.exams.c.id == exam.id))
            )


def check_revision(db: Database, exam: Exam, reader: str, revision: int | None) -> None:
    """Raise if `exam` changed after `revision`. Call this inside the write transaction.

    Without `revision`, raise if another reader changed it after `reader` last fetched it.
    """
    if revision is not None:
        changes = list_events(db, exam.id, revision)
    else:
        viewed = _get_viewed_revision(db, exam.id, reader)
        changes = [] if viewed is None else list_events(db, exam.id, viewed)
        if all(change.reader in (reader, None) for change in changes):
            return
    if changes:
        raise StaleRevisionError(exam, changes)
