"""Exams: each ECG's samples and metadata. The uploaded file is not stored."""

from typing import Any

import sqlalchemy as sa

from heartglass.ecg import Ecg
from heartglass.reports.measurements import describe_ecg
from heartglass.web.schemas import Accepted, Exam, HolterReport
from heartglass.web.storage import events, signals
from heartglass.web.storage.database import (
    ConflictError,
    Database,
    NotFoundError,
    make_timestamp,
    sanitize_line,
)


def select_claim_holder(db: Database) -> sa.ScalarSelect[Any]:
    """A correlated subquery for the reader with an unexpired claim on the exam."""
    claims = db.claims.c
    is_active = claims.exam_id == db.exams.c.id, claims.expires > make_timestamp()
    return sa.select(claims.reader).where(*is_active).scalar_subquery()


def select_exams(db: Database) -> sa.Select[Any]:
    return sa.select(db.exams, select_claim_holder(db).label("claimed_by"))


def _find_copy(db: Database, ecg: Ecg, signature: signals.Signature) -> int | None:
    columns, tolerance = db.signatures.c, signals.TOLERANCE_MV
    query = sa.select(columns.exam_id).where(
        columns.layout == signature.layout,
        columns.maximum.between(signature.maximum - tolerance, signature.maximum + tolerance),
        columns.minimum.between(signature.minimum - tolerance, signature.minimum + tolerance),
    )
    candidate_ids = sorted(row.exam_id for row in db.fetch_all(query))
    return next((i for i in candidate_ids if signals.is_same_recording(load_ecg(db, i), ecg)), None)


def _describe_duplicate(
    db: Database, exam_id: int, ecg: Ecg, name: str, patient: str | None
) -> Accepted:
    """An upload never changes an existing exam, so `note` names what it did not apply."""
    existing, stored = get_exam(db, exam_id), load_ecg(db, exam_id)
    if patient and existing.patient and existing.patient.casefold() != patient.casefold():
        raise ConflictError(f"this signal is exam {exam_id}, of another patient. Check the code.")
    notes = [
        f"Exam {exam_id} has no {key}. To use this file's, remove the exam and send the file again."
        for key in ("age", "sex")
        if getattr(stored, key) is None and getattr(ecg, key) is not None
    ]
    if patient and not existing.patient:
        notes.append(f"The code {patient} was not put on exam {exam_id}. Set it on the exam.")
    return Accepted(id=exam_id, name=name, duplicate=True, note=" ".join(notes) or None)


def add_exam(
    db: Database,
    ecg: Ecg,
    name: str,
    patient: str | None = None,
    *,
    blinded: bool = False,
    holter: HolterReport | None = None,
) -> Accepted:
    """Insert an exam, or return the existing one of this recording.

    With `holter`, `ecg` is an excerpt, and the exam is stored with its finished analysis.
    """
    signature, signal_columns = signals.compute_signature(ecg), signals.encode_ecg(ecg)
    row = {
        "fingerprint": f"{ecg.digest()} {ecg.age} {ecg.sex}",
        "name": name,
        "patient": patient,
        "about": describe_ecg(ecg),
        "received": make_timestamp(),
        "recorded": ecg.recorded_at and f"{ecg.recorded_at:%Y-%m-%dT%H:%M:%S}",
        "blinded": blinded and not holter,
    }
    if holter:
        # Different recordings can have the same excerpt, such as a flat one.
        signature = signature._replace(layout=f"{signature.layout} {holter.input_hash}")
        row |= holter.exam | {"fingerprint": f"{row['fingerprint']} {holter.input_hash}"}
    with db.begin_transaction() as connection:
        if copy_id := _find_copy(db, ecg, signature):
            return _describe_duplicate(db, copy_id, ecg, name, patient)
        exam_id = connection.execute(db.exams.insert(), row).lastrowid
        key = {"exam_id": exam_id}
        connection.execute(db.signals.insert(), key | signal_columns)
        connection.execute(db.signatures.insert(), key | signature._asdict())
        if holter:
            connection.execute(db.holter_reports.insert(), {**key, "pdf": holter.pdf})
            analysis = {**key, "created": make_timestamp(), **holter.analysis}
            analysis_id = connection.execute(db.analyses.insert(), analysis).lastrowid
            update = db.exams.update().where(db.exams.c.id == exam_id)
            connection.execute(update, {"analysis_id": analysis_id})
    return Accepted(id=exam_id, name=name, duplicate=False)


def _fetch_exam_row(db: Database, exam_id: int, query: sa.Select[Any]) -> sa.Row[Any]:
    row = db.fetch_first(query)
    if row is None:
        raise NotFoundError(f"there is no exam {exam_id}.")
    return row


def get_exam(db: Database, exam_id: int) -> Exam:
    query = select_exams(db).where(db.exams.c.id == exam_id)
    return Exam.model_validate(_fetch_exam_row(db, exam_id, query))


def load_ecg(db: Database, exam_id: int) -> Ecg:
    row = _fetch_exam_row(db, exam_id, sa.select(db.signals).where(db.signals.c.exam_id == exam_id))
    return signals.decode_ecg(row.samples, row.facts)


def list_patient_exams(db: Database, patient: str | None) -> list[Exam]:
    """Return the patient's exams by recording time, or by arrival where a file states none."""
    if not patient:
        return []
    columns = db.exams.c
    query = select_exams(db).where(columns.patient.collate("NOCASE") == patient)
    ordered = query.order_by(sa.func.coalesce(columns.recorded, columns.received), columns.id)
    return [Exam.model_validate(row) for row in db.fetch_all(ordered)]


def set_patient(
    db: Database, exam_id: int, reader: str, patient: str | None, revision: int | None = None
) -> Exam:
    patient = sanitize_line(patient or "") or None
    with db.begin_transaction() as connection:
        exam = get_exam(db, exam_id)
        if exam.patient != patient:
            events.check_revision(db, exam, reader, revision)
            update = db.exams.update().where(db.exams.c.id == exam_id)
            connection.execute(update, {"patient": patient})
            text = f"{reader} changed the patient code from {exam.patient or 'none'} to "
            text += patient or "none"
            events.record_event(db, connection, exam_id, "patient", reader, text)
    return get_exam(db, exam_id)


def remove_exam(db: Database, exam_id: int, reader: str = "", revision: int | None = None) -> None:
    with db.begin_transaction() as connection:
        exam = get_exam(db, exam_id)
        events.check_revision(db, exam, reader, revision)
        first_read = db.first_reads.select().where(db.first_reads.c.exam_id == exam_id)
        if exam.reviewed or db.fetch_first(first_read):
            raise ConflictError(f"exam {exam_id} has a review, and reviews are never removed.")
        if exam.claimed_by not in (None, reader):
            raise ConflictError(f"{exam.claimed_by} is reading exam {exam_id}. It was not removed.")
        connection.execute(db.exams.delete().where(db.exams.c.id == exam_id))


def unblind_exams(db: Database) -> None:
    with db.begin_transaction() as connection:
        connection.execute(db.exams.update().where(db.exams.c.blinded), {"blinded": False})
