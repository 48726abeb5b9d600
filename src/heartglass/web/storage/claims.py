"""Claims, which give each reader a different unread exam. A reader holds at most one."""

from datetime import timedelta

import sqlalchemy as sa

from heartglass.web.schemas import Exam, WorklistQuery
from heartglass.web.storage import exams, worklist
from heartglass.web.storage.database import Database, make_timestamp

CLAIM_LIFETIME = timedelta(minutes=5)


def _insert_claim(db: Database, connection: sa.Connection, exam_id: int, reader: str) -> None:
    """Replaces the reader's earlier claim, and an expired claim on the exam."""
    row = {"exam_id": exam_id, "reader": reader, "expires": make_timestamp(CLAIM_LIFETIME)}
    connection.execute(db.claims.insert().prefix_with("OR REPLACE"), row)


def claim_exam(db: Database, exam_id: int, reader: str) -> Exam:
    """Create or renew a claim, unless the exam is signed or another reader holds it."""
    with db.begin_transaction() as connection:
        exam = exams.get_exam(db, exam_id)
        if exam.reviewed or exam.claimed_by not in (None, reader):
            return exam
        _insert_claim(db, connection, exam_id, reader)
    return exam.model_copy(update={"claimed_by": reader})


def claim_next_exam(db: Database, reader: str, query: WorklistQuery) -> Exam | None:
    """Claim the first unread exam that matches `query` and that no other reader holds."""
    unread = query.model_copy(update={"show": "unread", "limit": 1, "before": None})
    with db.begin_transaction() as connection:
        rows = worklist.fetch_exams(db, unread, available_to=reader)
        if not rows:
            connection.execute(db.claims.delete().where(db.claims.c.reader == reader))
            return None
        _insert_claim(db, connection, rows[0].id, reader)
    return rows[0].model_copy(update={"claimed_by": reader})
