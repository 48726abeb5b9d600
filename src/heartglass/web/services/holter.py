"""The Holter report of a long recording, made at intake while the file still exists."""

from concurrent.futures import BrokenExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from heartglass.ecg import Ecg
from heartglass.errors import HeartglassError
from heartglass.execution.pool import ProcessPool
from heartglass.web.schemas import HolterReport, ReportFragments
from heartglass.web.services.job import compress_report
from heartglass.web.storage.terms import build_search_text

_EXCERPT_S, _EXCERPT_LEAD_IN_S = 30, 3


def scan_recording(location: str, **read_options: Any) -> tuple[Ecg, HolterReport]:
    """Return an excerpt around the worst event, and the report of the whole recording."""
    from heartglass.holter.scanning import scan
    from heartglass.holter.spans import format_duration
    from heartglass.reports.registry import render_pdf
    from heartglass.reports.templating import render_template

    result = scan(location, **read_options)
    starts_s = [flag.start or 0 for flag in result.red_flags] + [s.start for s in result.strips]
    start_s = min(max(next(iter(starts_s), 0) - _EXCERPT_LEAD_IN_S, 0), result.seconds - _EXCERPT_S)
    excerpt = result.open_stream().crop(start_s, start_s + _EXCERPT_S).completed()
    exam = {
        "kind": "holter",
        "state": "done",
        "about": f"Holter · {format_duration(result.seconds)} at {result.fs:g} Hz",
        "headline": result.summary[0],
        "search_text": build_search_text(";".join(["Holter", *result.summary]), ()),
        "red_flags": len({flag.name for flag in result.red_flags}),
    }
    stored_result = {
        "scan": replace(result, beats=result.beats[:0]).to_dict(),
        "excerpt_start_s": start_s,
        "findings": [],
        "statements": [{"code": None, "text": line} for line in result.summary],
    }
    fragments = ReportFragments(render_template("style.css"), "", "")
    analysis = {
        "model_hash": result.provenance.model_hash or "",
        "beats": {},
        "maps": b"",
        "result": stored_result,
        **compress_report(result.to_html(), fragments),
    }
    report = HolterReport(result.provenance.input_hash, exam, analysis, render_pdf(result))
    return replace(excerpt, recorded_at=result.recorded_at), report


def scan_in_subprocess(location: str, read_options: dict[str, Any]) -> tuple[Ecg, HolterReport]:
    """Keeps the scan's CPU time and memory out of the server's process."""
    with closing(ProcessPool(partial(scan_recording, **read_options), 1)) as pool:
        try:
            outcome: tuple[Ecg, HolterReport] = pool.submit(location).result()
        except BrokenExecutor:
            raise HeartglassError("its scan crashed, perhaps for lack of memory.") from None
    return outcome
