"""The analysis of one exam. It runs in a worker process, without database access."""

import io
import json
import zlib
from typing import NamedTuple

import numpy as np

from heartglass.ecg import Ecg
from heartglass.interpretation.interpret import Interpretation, interpret
from heartglass.interpretation.quality_gate import load_default_model
from heartglass.models.model import Model
from heartglass.reports.interpretation import build_template_context
from heartglass.reports.templating import get_environment, render_template
from heartglass.waves.beats import Beats
from heartglass.web.schemas import AnalysisOutcome, ReportFragments
from heartglass.web.storage.terms import build_search_text


class AnalysisJob(NamedTuple):
    ecg: Ecg
    explain: bool
    beats: Beats | None = None
    corrected_by: str | None = None


def make_failure(reason: str) -> AnalysisOutcome:
    return AnalysisOutcome({"state": "failed", "error": reason})


def analyse_exam(model: Model | None, job: AnalysisJob) -> AnalysisOutcome:
    model = model or load_default_model(job.ecg)
    note = describe_correction(job.corrected_by)
    result = interpret(job.ecg, model, beats=job.beats, note=note, evidence=job.explain)
    exam = {
        "error": None,
        "headline": result.headline,
        "search_text": build_search_text(result.headline, (s.code for s in result.statements)),
        "red_flags": len(result.red_flags),
        "disagreements": sum(f.disagrees for f in result.findings) + len(result.uncalled),
    }
    if not job.explain and any(f.label not in model.card.normal_labels for f in result.findings):
        return AnalysisOutcome(exam | {"state": "triaged"})
    maps = {
        str(index): np.asarray(finding.evidence.by_lead.map, np.float32)
        for index, finding in enumerate(result.findings)
        if finding.evidence
    }
    buffer = io.BytesIO()
    np.savez_compressed(buffer, allow_pickle=False, **maps)
    analysis = {
        "model_hash": model.digest,
        "corrected_by": job.corrected_by,
        "beats": result.measurements.beats.to_dict(),
        "result": result.to_dict(),
        "maps": buffer.getvalue(),
        **compress_report(*render_report(result)),
    }
    return AnalysisOutcome(exam | {"state": "done"}, analysis)


def compress_report(html: str, fragments: ReportFragments) -> dict[str, bytes]:
    texts = {"report": html, "fragments": json.dumps(fragments)}
    return {column: zlib.compress(text.encode(), 3) for column, text in texts.items()}


def describe_correction(reader: str | None) -> str:
    return f"Wave boundaries corrected by {reader}." if reader else ""


def render_report(result: Interpretation) -> tuple[str, ReportFragments]:
    """Return the standalone report, and the template blocks that the exam page embeds."""
    template = get_environment().get_template("interpretation.html")
    context = template.new_context(build_template_context(result))
    # Rendering the page first defines the template's macros in `context`; the blocks use them.
    html = "".join(template.root_render_func(context))
    style, summary, details = (
        "".join(template.blocks[name](context)) for name in ReportFragments._fields
    )
    return html, ReportFragments(render_template("style.css") + style, summary, details)
