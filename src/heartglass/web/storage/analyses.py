"""Stored analyses. `exams.state` is the persistent job queue, so a restart loses no work."""

import io
import json
import zlib
from typing import Any

import numpy as np
import sqlalchemy as sa

from heartglass.web.schemas import Analysis, AnalysisOutcome, Exam, ReportFragments
from heartglass.web.storage import events
from heartglass.web.storage.database import ConflictError, Database, NotFoundError, make_timestamp

PENDING_STATES = ("queued", "triaged")


def _fetch_analysis_row(
    db: Database, exam: Exam, analysis_id: int | None, *columns: str
) -> sa.Row[Any]:
    # Every read of an analysis passes through here, so no route can reveal a blinded one.
    if exam.blinded:
        raise ConflictError(f"exam {exam.id} needs its blind first read before this is shown.")
    requested_id, table = analysis_id or exam.analysis_id, db.analyses
    if requested_id is None:
        raise ConflictError(
            f"exam {exam.id} has no analysis yet. {exam.error or 'Try again shortly.'}"
        )
    query = sa.select(*table.c[columns]).where(
        table.c.id == requested_id, table.c.exam_id == exam.id
    )
    row = db.fetch_first(query)
    if row is None:
        raise NotFoundError(f"exam {exam.id} has no analysis {requested_id}.")
    return row


def get_analysis(db: Database, exam: Exam, analysis_id: int | None = None) -> Analysis:
    """Return analysis `analysis_id` of `exam`, or its latest analysis if that is None."""
    return Analysis.model_validate(
        _fetch_analysis_row(db, exam, analysis_id, *Analysis.model_fields)
    )


def get_previous_analysis_id(db: Database, exam: Exam) -> int | None:
    columns = db.analyses.c
    is_earlier = columns.exam_id == exam.id, columns.id < (exam.analysis_id or 0)
    previous_id: int | None = db.fetch_all(sa.select(sa.func.max(columns.id)).where(*is_earlier))[
        0
    ][0]
    return previous_id


def load_holter_pdf(db: Database, exam_id: int) -> bytes:
    row = db.fetch_first(db.holter_reports.select().where(db.holter_reports.c.exam_id == exam_id))
    if row is None:
        raise NotFoundError(f"exam {exam_id} has no Holter report.")
    return bytes(row.pdf)


def load_report(db: Database, exam: Exam, analysis_id: int | None = None) -> str:
    return zlib.decompress(_fetch_analysis_row(db, exam, analysis_id, "report").report).decode()


def load_report_fragments(db: Database, exam: Exam) -> ReportFragments:
    row = _fetch_analysis_row(db, exam, None, "fragments")
    return ReportFragments(*json.loads(zlib.decompress(row.fragments)))


def load_evidence_map(
    db: Database, exam: Exam, analysis_id: int, finding: int
) -> np.ndarray | None:
    """Return the attribution, shape (leads, samples), over the window of finding `finding`."""
    with np.load(io.BytesIO(_fetch_analysis_row(db, exam, analysis_id, "maps").maps)) as maps:
        return maps.get(str(finding))


def save_outcome(db: Database, exam_id: int, outcome: AnalysisOutcome) -> None:
    exam_columns, is_this_exam = dict(outcome.exam), db.exams.c.id == exam_id
    with db.begin_transaction() as connection:
        if (exam := connection.execute(db.exams.select().where(is_this_exam)).first()) is None:
            return  # The exam was deleted while the job ran.
        if exam.reviewed:  # The search finds a signed exam by the reader's conclusion only.
            exam_columns.pop("search_text", None)
        if outcome.analysis and (exam.analysis_id or exam.reviewed):
            text = "New analysis" + ("" if exam.blinded else f": {exam_columns['headline']}")
            events.record_event(db, connection, exam_id, "analysis", None, text)
        if outcome.analysis:
            row = {"exam_id": exam_id, "created": make_timestamp(), **outcome.analysis}
            exam_columns["analysis_id"] = connection.execute(db.analyses.insert(), row).lastrowid
        if exam_columns["state"] not in PENDING_STATES:
            connection.execute(db.corrections.delete().where(db.corrections.c.exam_id == exam_id))
        connection.execute(db.exams.update().where(is_this_exam), exam_columns)


def requeue_failed(db: Database) -> None:
    """Retry exams whose first analysis failed, since the cause may be transient."""
    never_analysed = db.exams.c.state == "failed", db.exams.c.analysis_id.is_(None)
    with db.begin_transaction() as connection:
        connection.execute(db.exams.update().where(*never_analysed), {"state": "queued"})
