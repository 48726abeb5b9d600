"""The exam page, and the fragments and files that it links to."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import HTMLResponse, JSONResponse

from heartglass.web.routes import documents, sliders, tracing
from heartglass.web.routes.rendering import render_fragment, render_response
from heartglass.web.services import boundaries
from heartglass.web.state import CurrentReader, CurrentState, ExamId
from heartglass.web.storage import analyses, claims, events, exams, reviews, terms
from heartglass.web.storage.database import NotFoundError

router = APIRouter(include_in_schema=False)


@router.get("/exams/{exam_id}")
def show_exam(state: CurrentState, reader: CurrentReader, exam_id: ExamId) -> Response:
    db = state.db
    exam, ecg = claims.claim_exam(db, exam_id, reader), exams.load_ecg(db, exam_id)
    events.record_view(db, exam, reader)
    pending = exam.state in analyses.PENDING_STATES
    if pending:
        state.scheduler.notify(exam_id)
    analysis = analyses.get_analysis(db, exam) if exam.analysis_id and not exam.blinded else None
    findings = analysis.result["findings"] if analysis else []
    history, first_read = (
        reviews.list_reviews(db, exam_id=exam_id),
        reviews.get_first_read(db, exam_id),
    )
    timeline = exams.list_patient_exams(db, exam.patient)
    data = {
        "id": exam.id,
        "key": f"{reader} {exam.id} {exam.received}",
        "reader": reader,
        "revision": exam.revision,
        "events": [event.model_dump() for event in events.list_events(db, exam_id)],
        "pending": pending,
        "blinded": exam.blinded,
        "analysis": exam.analysis_id,
        "previousAnalysis": analyses.get_previous_analysis_id(db, exam),
        "seconds": ecg.seconds,
        "window": tracing.get_window_s(ecg),
        "beats": analysis and analysis.beats,
        "boundaries": boundaries.BOUNDARY_NAMES,
        "findings": [{key: f[key] for key in ("label", "name", "start_s")} for f in findings],
        "statements": [s.model_dump() for s in analysis.list_statements()] if analysis else [],
        "review": history[-1].model_dump() if history else None,
        "firstRead": first_read and first_read.model_dump(),
        "labels": terms.list_labels(state.model) | terms.SUMMARY_NAMES,
        "aliases": terms.ALIASES,
    }
    return render_response(
        "exam.html",
        report=analyses.load_report_fragments(db, exam) if analysis else None,
        reader=reader,
        exam=exam,
        ecg=ecg,
        analysis=analysis,
        findings=findings,
        sliders=sliders.build_slider_settings(analysis),
        reviews=history,
        conclusion=reviews.list_conclusion_lines(history[-1]) if history else None,
        first_read=first_read,
        timeline=timeline,
        previous=documents.find_previous_exam(exam, timeline),
        data=data,
    )


@router.get("/exams/{exam_id}/tracing")
def get_tracing(
    state: CurrentState, exam_id: ExamId, view: Annotated[tracing.TracingQuery, Query()]
) -> Response:
    """Draw the tracing. The page requests this on each slider step or change of settings."""
    exam, ecg = exams.get_exam(state.db, exam_id), exams.load_ecg(state.db, exam_id)
    edited, evidence, outputs = None, None, {}
    if sliders.get_what_if_arguments(view):
        analysis = analyses.get_analysis(state.db, exam, view.analysis_id)
        result = sliders.run_what_if(state.get_model(ecg), ecg, analysis, view)
        edited, outputs = result.ecg, sliders.summarize_what_if(result, analysis)
    elif view.evidence is not None and exam.kind == "ecg":
        analysis = analyses.get_analysis(state.db, exam, view.analysis_id)
        evidence_map = analyses.load_evidence_map(state.db, exam, analysis.id, view.evidence)
        if evidence_map is not None:
            evidence = analysis.result["findings"][view.evidence]["start_s"], evidence_map
    return JSONResponse(tracing.draw_tracing(ecg, view, edited, evidence) | outputs)


@router.get("/exams/{exam_id}/comparison")
def show_comparison(state: CurrentState, exam_id: ExamId) -> Response:
    exam = exams.get_exam(state.db, exam_id)
    previous = documents.find_previous_exam(exam, exams.list_patient_exams(state.db, exam.patient))
    if previous is None:
        raise NotFoundError(f"exam {exam_id} has no earlier ECG of the same patient.")
    context = documents.build_comparison_context(state, exam, previous)
    return JSONResponse({"html": render_fragment("comparison.html", **context)})


@router.get("/exams/{exam_id}/report")
def download_report(
    state: CurrentState, exam_id: ExamId, query: Annotated[documents.HtmlReportQuery, Query()]
) -> Response:
    """The signed report. Before a review, or with `analysis_id`, the software's report."""
    exam = exams.get_exam(state.db, exam_id)
    if exam.reviewed and query.analysis_id is None:
        report = documents.render_signed_report(state, exam, query)
    else:
        report = analyses.load_report(state.db, exam, query.analysis_id)
    headers = {"Content-Disposition": f'attachment; filename="exam{exam_id}.html"'}
    return HTMLResponse(report, headers=headers)
