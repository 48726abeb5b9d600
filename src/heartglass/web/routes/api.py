"""The JSON API. Handler names and docstrings are published in the OpenAPI document."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, File, Form, Query, Response, UploadFile
from fastapi.responses import StreamingResponse
from fastapi.security import HTTPBearer

from heartglass.results import to_json_data
from heartglass.web import schemas
from heartglass.web.routes import documents, sliders
from heartglass.web.services import export, scheduler, statistics, uploads
from heartglass.web.state import CurrentReader, CurrentState, ExamId
from heartglass.web.storage import analyses, claims, events, exams, reviews, terms, worklist

# SecurityMiddleware authenticates. This only declares the scheme in the OpenAPI document.
_TOKEN = HTTPBearer(auto_error=False, description="A reader's token.")
_PDF_RESPONSE: dict[int | str, dict[str, Any]] = {200: {"content": {"application/pdf": {}}}}
router = APIRouter(
    prefix="/api",
    dependencies=[Depends(_TOKEN)],
    responses={"4XX": {"model": schemas.Problem, "description": "Refused"}},
)


@router.post(
    "/exams",
    status_code=201,
    responses={
        200: {"model": schemas.Receipt, "description": "The room had them all already"},
        422: {"model": schemas.Receipt | schemas.Problem, "description": "No file was taken"},
    },
)
def upload(
    state: CurrentState,
    response: Response,
    files: Annotated[list[UploadFile], File(description="With all the files of each record.")],
    patient: Annotated[
        str | None, Form(max_length=200, description="A code that groups one patient's ECGs.")
    ] = None,
    fs: Annotated[float | None, Form(description="Hz, if the files give no rate.")] = None,
    unit: Annotated[
        str | None, Form(max_length=50, description="mV, uV or such as 4.88uV.")
    ] = None,
    leads: Annotated[str | None, Form(max_length=500, description="In order: I,II,V1")] = None,
) -> schemas.Receipt:
    """Take in ECG files and queue their analyses. Look at `refused` even after a 201."""
    streams = [(file.filename or "", file.file) for file in files]
    names = [name.strip() for name in leads.split(",")] if leads else None
    try:
        with state.upload_semaphore:
            receipt = uploads.import_uploads(
                state.db, streams, patient, blinded=state.blind, fs=fs, unit=unit, leads=names
            )
    finally:
        state.scheduler.notify()
    if all(exam.duplicate for exam in receipt.exams):
        response.status_code = 200 if receipt.exams else 422
    return receipt


@router.get("/exams")
def list_exams(
    state: CurrentState, query: Annotated[schemas.WorklistQuery, Query()]
) -> schemas.Worklist:
    """The worklist: unread first, then by red flags, disagreements and arrival."""
    return worklist.query_worklist(state.db, query)


@router.get("/exams/{exam_id}")
def get_exam(state: CurrentState, reader: CurrentReader, exam_id: ExamId) -> schemas.ExamInFull:
    """An exam with its newest analysis, all its reviews and its change log."""
    db, exam = state.db, exams.get_exam(state.db, exam_id)
    events.record_view(db, exam, reader)
    return schemas.ExamInFull(
        **exam.model_dump(),
        analysis=analyses.get_analysis(db, exam) if exam.analysis_id and not exam.blinded else None,
        reviews=reviews.list_reviews(db, exam_id=exam_id),
        first_read=reviews.get_first_read(db, exam_id),
        events=events.list_events(db, exam_id),
    )


@router.patch("/exams/{exam_id}")
def set_patient(
    state: CurrentState, reader: CurrentReader, exam_id: ExamId, change: schemas.PatientChange
) -> schemas.Exam:
    """Set, change or remove the patient code."""
    return exams.set_patient(state.db, exam_id, reader, change.patient, change.revision)


@router.delete("/exams/{exam_id}", status_code=204)
def remove_exam(
    state: CurrentState,
    reader: CurrentReader,
    exam_id: ExamId,
    query: Annotated[schemas.VersionedRequest, Query()],
) -> None:
    """Remove an exam that has no review, and that no other reader has claimed."""
    exams.remove_exam(state.db, exam_id, reader, query.revision)


@router.post("/next")
def claim_next_exam(state: CurrentState, reader: CurrentReader) -> schemas.Exam | None:
    """Claim the first unread exam that no other reader holds. Null if there is none."""
    exam = claims.claim_next_exam(state.db, reader, schemas.WorklistQuery())
    if exam and exam.state in analyses.PENDING_STATES:
        state.scheduler.notify(exam.id)
    return exam


@router.post("/exams/{exam_id}/claim")
def claim_exam(state: CurrentState, reader: CurrentReader, exam_id: ExamId) -> schemas.Exam:
    """Claim an unread exam or renew the claim. `claimed_by` tells who holds it."""
    return claims.claim_exam(state.db, exam_id, reader)


@router.get("/alerts")
def list_alerts(state: CurrentState) -> schemas.Alerts:
    """The unread exams that have a red flag."""
    return worklist.list_alerts(state.db)


@router.get("/statistics")
def get_statistics(state: CurrentState) -> statistics.Statistics:
    """Turnaround times, agreement by statement, and explanation ratings."""
    return statistics.compute_statistics(state.db)


def _build_pdf_response(content: bytes, stem: str) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{stem}.pdf"'}
    return Response(content, media_type="application/pdf", headers=headers)


@router.get("/exams/{exam_id}/report.pdf", response_class=Response, responses=_PDF_RESPONSE)
def download_pdf(
    state: CurrentState, exam_id: ExamId, query: Annotated[documents.ReportQuery, Query()]
) -> Response:
    """The signed conclusion on one page. Before a review, the unconfirmed report."""
    content = documents.render_report_pdf(state, exams.get_exam(state.db, exam_id), query)
    return _build_pdf_response(content, f"exam{exam_id}")


@router.get("/exams/{exam_id}/holter.pdf", response_class=Response, responses=_PDF_RESPONSE)
def download_holter_pdf(state: CurrentState, exam_id: ExamId) -> Response:
    """The software's report of a long recording."""
    return _build_pdf_response(analyses.load_holter_pdf(state.db, exam_id), f"holter{exam_id}")


@router.get("/exams/{exam_id}/signal")
def get_signal(state: CurrentState, exam_id: ExamId) -> dict[str, Any]:
    """All that is stored of the recording: the arguments of `hg.Ecg`, with null in gaps."""
    signal: dict[str, Any] = to_json_data(exams.load_ecg(state.db, exam_id))
    return signal


@router.post("/exams/{exam_id}/what-if")
def what_if(state: CurrentState, exam_id: ExamId, changes: schemas.Changes) -> dict[str, Any]:
    """The result of `hg.what_if`: every label `before` and `after`. Nothing is stored."""
    analysis = analyses.get_analysis(state.db, exams.get_exam(state.db, exam_id))
    ecg = exams.load_ecg(state.db, exam_id)
    return sliders.run_what_if(state.get_model(ecg), ecg, analysis, changes).to_dict()


@router.post("/exams/{exam_id}/corrections", status_code=202)
def correct_boundary(
    state: CurrentState, reader: CurrentReader, exam_id: ExamId, correction: schemas.Correction
) -> schemas.Exam:
    """Move a wave boundary, and queue a new analysis. The earlier ones are kept."""
    scheduler.request_reanalysis(state.db, exam_id, reader, correction)
    state.scheduler.notify(exam_id)
    return exams.get_exam(state.db, exam_id)


@router.post("/exams/{exam_id}/analyses", status_code=202)
def analyse_again(
    state: CurrentState,
    reader: CurrentReader,
    exam_id: ExamId,
    request: schemas.Reanalysis | None = None,
) -> schemas.Exam:
    """Queue a new analysis, with automatic or restored boundaries and the present model."""
    scheduler.request_reanalysis(state.db, exam_id, reader, request or schemas.Reanalysis())
    state.scheduler.notify(exam_id)
    return exams.get_exam(state.db, exam_id)


@router.post("/exams/{exam_id}/reviews", status_code=201)
def add_review(
    state: CurrentState, reader: CurrentReader, exam_id: ExamId, review: schemas.NewReview
) -> schemas.Review:
    """Sign a review. To amend one, add another. A repeated request stores one review."""
    return reviews.add_review(state.db, exam_id, reader, review, terms.list_labels(state.model))


@router.post("/exams/{exam_id}/first-read", status_code=201)
def add_first_read(
    state: CurrentState, reader: CurrentReader, exam_id: ExamId, read: schemas.NewFirstRead
) -> schemas.FirstRead:
    """Record a blind first read, which reveals the software's reading of a blinded exam."""
    return reviews.add_first_read(state.db, exam_id, reader, read, terms.list_labels(state.model))


@router.get("/reviews")
def list_reviews(
    state: CurrentState,
    after: Annotated[int, Query(ge=0, le=schemas.MAX_ID, description="The last id seen.")] = 0,
    limit: Annotated[int, Query(ge=1, le=5000)] = 500,
) -> list[schemas.Review]:
    """Every review, oldest first."""
    return reviews.list_reviews(state.db, after=after, limit=limit)


@router.get("/labels")
def list_labels(state: CurrentState) -> dict[str, str]:
    """The codes that a review may add, with their plain names."""
    return terms.list_labels(state.model)


@router.get(
    "/export",
    response_class=StreamingResponse,
    responses={200: {"content": {"application/zip": {}}}},
)
def export_reviews(
    state: CurrentState,
    names: Annotated[bool, Query(description="Add file names and patient codes.")] = False,
) -> StreamingResponse:
    """A ZIP file with manifest.csv, regions.csv, reviews.csv and the reviewed signals."""
    return StreamingResponse(
        export.export_archive(state.db, names=names),
        media_type="application/zip",
        headers={"Content-Disposition": 'attachment; filename="reviews.zip"'},
    )
