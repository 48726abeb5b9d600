"""An exam's report as HTML and PDF, and its comparison with the patient's previous ECG."""

from dataclasses import replace
from datetime import datetime
from typing import Any

from pydantic import Field

from heartglass.formats import PatientIdentifiers
from heartglass.interpretation.interpret import Interpretation, interpret
from heartglass.interpretation.reading import Reading, read_statements
from heartglass.interpretation.serial.comparison import compare_readings
from heartglass.reports import paper, serial, summary, tracing
from heartglass.reports.registry import render_pdf
from heartglass.reports.templating import render_template
from heartglass.waves.beats import Beats
from heartglass.web.routes.rendering import render_fragment
from heartglass.web.schemas import Analysis, Exam, Gain, Id, RequestModel, Review, Speed
from heartglass.web.services.boundaries import deserialize_beats
from heartglass.web.services.job import describe_correction
from heartglass.web.state import AppState
from heartglass.web.storage import analyses, exams, reviews


class ReportQuery(RequestModel):
    speed: Speed | None = Field(None, description="mm/s; by default as signed.")
    gain: Gain | None = Field(None, description="mm/mV; by default as signed.")
    identifiers: bool = Field(False, description="Add the patient code and the recording time.")


class HtmlReportQuery(ReportQuery):
    analysis_id: Id | None = None


def get_corrected_beats(analysis: Analysis | None) -> Beats | None:
    return deserialize_beats(analysis.beats) if analysis and analysis.corrected_by else None


def _interpret_stored_exam(state: AppState, exam: Exam, review: Review | None) -> Interpretation:
    """Measure again with the boundaries of the signed analysis, or else of the newest one."""
    ecg = exams.load_ecg(state.db, exam.id)
    ecg = replace(ecg, recorded_at=datetime.fromisoformat(exam.recorded) if exam.recorded else None)
    if review and not review.analysis_id:
        return interpret(ecg, state.model, evidence=False)
    analysis = analyses.get_analysis(state.db, exam, review.analysis_id if review else None)
    if exam.kind == "holter":
        beats, start_s = None, analysis.result["excerpt_start_s"]
        note = f"{exam.about}. The tracing and measurements are of an excerpt from {start_s:.0f} s."
    else:
        beats, note = deserialize_beats(analysis.beats), describe_correction(analysis.corrected_by)
    result = interpret(ecg, state.model, beats=beats, note=note, evidence=False)
    if review is None:
        return result
    return replace(result, provenance=replace(result.provenance, model_hash=analysis.model_hash))


def _build_report_options(
    state: AppState, exam: Exam, query: ReportQuery
) -> tuple[Interpretation, dict[str, Any]]:
    history = reviews.list_reviews(state.db, exam_id=exam.id)
    review, conclusion = history[-1] if history else None, None
    if review:
        signed = f"{datetime.fromisoformat(review.created):%Y-%m-%d %H:%M} UTC"
        signature = f"Exam {exam.id}. Signed by {review.reader}, {signed}."
        if len(history) > 1:
            signature += f" Amended: replaces the report signed by {history[-2].reader}."
        lines = reviews.list_conclusion_lines(review)
        conclusion = summary.ReaderConclusion(lines, review.comment, signature)
    return _interpret_stored_exam(state, exam, review), {
        "conclusion": conclusion,
        "identifiers": PatientIdentifiers(patient_id=exam.patient) if query.identifiers else None,
        "speed": query.speed or (review.speed if review else paper.MM_PER_S),
        "gain": query.gain or (review.gain if review else paper.MM_PER_MV),
    }


def render_report_pdf(state: AppState, exam: Exam, query: ReportQuery) -> bytes:
    """The newest review's conclusion, or the software's reading marked as unconfirmed."""
    if exam.kind == "holter" and not exam.reviewed:
        return analyses.load_holter_pdf(state.db, exam.id)
    result, options = _build_report_options(state, exam, query)
    return render_pdf(result, **options)


def render_signed_report(state: AppState, exam: Exam, query: ReportQuery) -> str:
    result, options = _build_report_options(state, exam, query)
    drawn = tracing.build_tracing(
        result.measurements,
        focus_s=summary.choose_focus_s(result),
        speed=options["speed"],
        gain=options["gain"],
    )
    return render_fragment(
        "signed_report.html",
        style=render_template("style.css"),
        exam=exam,
        patient=summary.format_identifiers(result.ecg.recorded_at, options["identifiers"]),
        conclusion=options["conclusion"],
        remarks=summary.list_signal_rows(result),
        measurements=summary.list_main_measurements(result.measurements),
        tracing=drawn,
    )


def find_previous_exam(exam: Exam, timeline: list[Exam]) -> Exam | None:
    """Return the ECG before `exam` in its patient's `timeline`. Holters are not compared."""
    ecgs = [other for other in timeline if other.kind == "ecg"]
    index = next((i for i, other in enumerate(ecgs) if other.id == exam.id), 0)
    return ecgs[index - 1] if index else None


def build_comparison_context(state: AppState, exam: Exam, previous: Exam) -> dict[str, Any]:
    """Computed on request, so that it follows changed patient codes and corrections."""

    def read_exam(stored: Exam) -> Reading:
        is_shown = stored.analysis_id and not stored.blinded
        beats = get_corrected_beats(analyses.get_analysis(state.db, stored) if is_shown else None)
        return read_statements(exams.load_ecg(state.db, stored.id), state.model, beats=beats)

    current, earlier = read_exam(exam), read_exam(previous)
    comparison = compare_readings(current, earlier, explain=False)
    overlay = serial.build_overlay(current.measurements, earlier.measurements)
    return {
        "previous": previous,
        # The summary names the software's statements for both ECGs.
        "summary": None if exam.blinded or previous.blinded else comparison.summary,
        "limitations": comparison.limitations,
        "header": serial.TABLE_HEADER,
        "rows": serial.build_table(current.measurements, comparison),
        "overlay": overlay and overlay.to_svg(),
        "caption": serial.OVERLAY_CAPTION,
    }
