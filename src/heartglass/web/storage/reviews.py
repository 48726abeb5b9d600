"""Reviews and blind first reads. Both are append-only, which database triggers enforce."""

import re
from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa

from heartglass.clinical.vocabulary import LABELS, get_display_name
from heartglass.ecg import Ecg
from heartglass.ecg.leads import normalize_lead_name
from heartglass.errors import HeartglassError, check_choice
from heartglass.interpretation.statements.codes import BENIGN, MINOR
from heartglass.web.schemas import (
    Analysis,
    Exam,
    FirstRead,
    NewFirstRead,
    NewReview,
    ReaderStatement,
    Region,
    Review,
)
from heartglass.web.storage import analyses, events, exams, terms
from heartglass.web.storage.database import ConflictError, Database, make_timestamp, sanitize_line

_CONTROL_CHARACTER = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def list_conclusion_lines(review: Review) -> list[str]:
    lines = ["Unreadable"] * review.unreadable + [item.text for item in review.statements]
    return lines or ["No finding confirmed"]


def _list_codes(statements: Sequence[ReaderStatement]) -> list[str]:
    return list(dict.fromkeys(statement.code for statement in statements if statement.code))


def _get_signed_analysis(db: Database, exam: Exam, analysis_id: int | None) -> Analysis | None:
    """An exam whose analysis failed can still be reviewed."""
    if exam.state == "failed" and not (analysis_id or exam.analysis_id):
        return None
    return analyses.get_analysis(db, exam, analysis_id)


def _build_content(
    review: NewReview, analysis: Analysis | None, ecg: Ecg, allowed_labels: Collection[str]
) -> dict[str, Any]:
    """Return the columns that follow from the request, in both forms of the conclusion."""
    findings = [finding["label"] for finding in analysis.result["findings"]] if analysis else []
    if review.statements is None:
        _check_decisions(review, findings, allowed_labels)
        codes, decisions = [*review.confirmed, *review.added], {}
        statements = [ReaderStatement(code=code, text=get_display_name(code)) for code in codes]
        model_codes = findings
    else:
        if review.confirmed or review.rejected or review.added:
            raise HeartglassError("give either statements, or confirmed, rejected and added.")
        model_codes = _list_codes(analysis.list_statements()) if analysis else []
        statements = _validate_statements(review.statements, [*allowed_labels, *model_codes])
        if not (statements or review.unreadable):
            raise HeartglassError("add a statement, or mark the ECG as unreadable.")
        if review.unreadable and "NORM" in _list_codes(statements):
            raise HeartglassError('an unreadable ECG cannot be "Normal ECG". Remove one of them.')
        codes = [code for code in _list_codes(statements) if code not in terms.SUMMARY_NAMES]
        decisions = {
            "confirmed": [label for label in findings if label in codes],
            "rejected": [label for label in findings if label not in codes],
            "added": [code for code in codes if code not in findings],
        }
    return review.model_dump(exclude={"revision"}) | {
        **decisions,
        "statements": [statement.model_dump() for statement in statements],
        "model_codes": model_codes if analysis else None,
        "analysis_id": analysis and analysis.id,
        "model_hash": analysis and analysis.model_hash,
        "comment": _CONTROL_CHARACTER.sub(" ", "\n".join(review.comment.splitlines())).strip(),
        "regions": [_validate_region(region, ecg, codes).model_dump() for region in review.regions],
    }


def add_review(
    db: Database, exam_id: int, reader: str, review: NewReview, allowed_labels: Collection[str]
) -> Review:
    """Validate and insert `review`. A repeat of the reader's newest review returns that one."""
    ecg = exams.load_ecg(db, exam_id)
    with db.begin_transaction() as connection:
        exam = exams.get_exam(db, exam_id)
        analysis = _get_signed_analysis(db, exam, review.analysis_id)
        if exam.blinded:
            raise ConflictError(f"exam {exam_id} needs its blind first read before a review.")
        row = _build_content(review, analysis, ecg, allowed_labels)
        row |= {"exam_id": exam_id, "reader": reader}
        for newest in list_reviews(db, exam_id=exam_id)[-1:] if exam.reviewed else ():
            if newest == Review(id=newest.id, created=newest.created, **row):
                return newest
        events.check_revision(db, exam, reader, review.revision)
        if exam.state in analyses.PENDING_STATES or row["analysis_id"] != exam.analysis_id:
            raise ConflictError(f"exam {exam_id} has a newer analysis. Read it before you sign.")
        row["created"] = make_timestamp()
        stored = Review(id=connection.execute(db.reviews.insert(), row).lastrowid, **row)
        conclusion = "; ".join(line.rstrip(".") for line in list_conclusion_lines(stored))
        exam_columns = {
            "conclusion": conclusion,
            "search_text": terms.build_search_text(conclusion, _list_codes(stored.statements)),
            "signed_by": reader,
            "signed": stored.created,
        }
        connection.execute(db.exams.update().where(db.exams.c.id == exam_id), exam_columns)
        connection.execute(db.claims.delete().where(db.claims.c.exam_id == exam_id))
        comment = f". Comment: {stored.comment}" if stored.comment else ""
        text = f"{reader} signed: {conclusion}{comment}"
        events.record_event(db, connection, exam_id, "review", reader, text)
    return stored


def _validate_statements(
    statements: Sequence[ReaderStatement], allowed_codes: Collection[str]
) -> list[ReaderStatement]:
    codes = _list_codes(statements)
    for code in codes:
        check_choice("a statement's code", code, [*allowed_codes, *terms.SUMMARY_NAMES])
    compatible = (*BENIGN, *MINOR, "NORM")
    abnormal = [code for code in codes if code in LABELS and code not in compatible]
    if abnormal and "NORM" in codes:
        raise HeartglassError(
            f'"Normal ECG" contradicts "{get_display_name(abnormal[0])}". Remove one of them.'
        )
    texts = [sanitize_line(s.text) or get_display_name(s.code or "") for s in statements]
    if not all(texts):
        raise HeartglassError("a statement is empty. Write its text, or remove it.")
    return [s.model_copy(update={"text": text}) for s, text in zip(statements, texts, strict=True)]


def _check_decisions(
    review: NewReview, findings: list[str], allowed_labels: Collection[str]
) -> None:
    decided = [*review.confirmed, *review.rejected]
    if unknown := [label for label in decided if label not in findings]:
        raise HeartglassError(
            f"{unknown[0]!r} is not among the findings ({', '.join(findings) or 'none'}), "
            "so it can only be added."
        )
    for label in review.added:
        check_choice("an added finding", label, allowed_labels)
    mentioned = [*decided, *review.added]
    if duplicates := [label for label in mentioned if mentioned.count(label) > 1]:
        raise HeartglassError(f"{get_display_name(duplicates[0])} is given twice. Give it once.")
    if review.unreadable:
        return
    # An export treats unlisted labels as negative, so every finding needs an explicit decision.
    if undecided := [get_display_name(label) for label in findings if label not in decided]:
        raise HeartglassError(
            f"confirm or reject each finding. Still open: {'; '.join(undecided)}."
        )
    if not mentioned:
        raise HeartglassError("the review is empty. Add a finding, or mark the ECG as unreadable.")


def _validate_region(region: Region, ecg: Ecg, positive_labels: list[str]) -> Region:
    if region.label not in positive_labels:
        raise HeartglassError(
            f"a region is marked for {get_display_name(region.label)}, which is neither "
            "confirmed nor added. Remove the region, or keep the finding."
        )
    lead = region.lead and normalize_lead_name(region.lead)
    if lead is not None:
        check_choice("a region's lead", lead, ecg.leads)
    # The client rounds to 1 ms, so `end` may slightly exceed the duration.
    end = min(region.end, ecg.seconds)
    if region.start >= end or region.end > ecg.seconds + 0.001:
        raise HeartglassError(
            f"a region must end after it starts, within the ECG's {ecg.seconds:g} s; "
            f"got {region.start:g} to {region.end:g}."
        )
    return region.model_copy(update={"lead": lead, "end": end})


def list_reviews(
    db: Database, *, exam_id: int | None = None, after: int = 0, limit: int | None = None
) -> list[Review]:
    """Return the reviews with an ID greater than `after`, oldest first."""
    table = db.reviews
    query = sa.select(table).where(table.c.id > after).order_by(table.c.id).limit(limit)
    if exam_id is not None:
        query = query.where(table.c.exam_id == exam_id)
    return [Review.model_validate(row._asdict()) for row in db.fetch_all(query)]


def get_first_read(db: Database, exam_id: int) -> FirstRead | None:
    row = db.fetch_first(db.first_reads.select().where(db.first_reads.c.exam_id == exam_id))
    return None if row is None else FirstRead.model_validate(row._asdict())


def add_first_read(
    db: Database, exam_id: int, reader: str, read: NewFirstRead, allowed_labels: Collection[str]
) -> FirstRead:
    """Store the statements that the reader made without the model's, and unblind the exam."""
    statements = _validate_statements(read.statements, allowed_labels)
    with db.begin_transaction() as connection:
        exam, stored = exams.get_exam(db, exam_id), get_first_read(db, exam_id)
        if stored and (stored.reader, stored.statements) == (reader, statements):
            return stored
        events.check_revision(db, exam, reader, read.revision)
        if not exam.blinded:
            raise ConflictError(f"exam {exam_id} is not blinded, so it takes no first read.")
        analysis = _get_signed_analysis(db, exam.model_copy(update={"blinded": False}), None)
        stored = FirstRead(
            reader=reader,
            created=make_timestamp(),
            statements=statements,
            model_codes=_list_codes(analysis.list_statements()) if analysis else None,
        )
        connection.execute(db.first_reads.insert(), {"exam_id": exam_id, **stored.model_dump()})
        connection.execute(db.exams.update().where(db.exams.c.id == exam_id), {"blinded": False})
        text = f"{reader} recorded a blind first read: {'; '.join(s.text for s in statements)}"
        events.record_event(db, connection, exam_id, "first-read", reader, text)
    return stored
