"""Reading an ECG from a vector PDF, with no vendor-specific rules."""

import mmap
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np

from heartglass.errors import HeartglassError
from heartglass.formats.detection import make_locator
from heartglass.formats.pdf import printed, timeline
from heartglass.formats.pdf.layout import Strip, arrange_strips
from heartglass.formats.pdf.pages import Page, load_pages
from heartglass.formats.pdf.scale import EXPORT_HINT, Scale, resolve_scale
from heartglass.formats.pdf.shapes import classify_polylines
from heartglass.formats.recording import RawChannel, RawRecording
from heartglass.parsing import translate_parser_errors

_MIN_ROW_WIDTH_MM = 40
_MIN_SIMULTANEOUS_CORRELATION = 0.7
_UNLABELLED_MESSAGE = f"a trace has no lead label in the PDF's text. {EXPORT_HINT}"

locate = make_locator(rb"[^<{]{0,64}%PDF-")


def is_heartglass_report(path: Path) -> bool:
    """Whether the PDF's metadata names Heartglass as its creator."""
    with (
        suppress(OSError, ValueError),
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        return content.find(b"/Creator (Heartglass") >= 0
    return False


def read(path: Path) -> RawRecording:
    if is_heartglass_report(path):
        raise HeartglassError(
            "it is a Heartglass report, whose traces are filtered excerpts. "
            "Pass the original recording."
        )
    with translate_parser_errors("an ECG printout"):
        return _build_recording(load_pages(path))


def _build_recording(pages: list[Page]) -> RawRecording:
    text = "\n".join(page.text for page in pages)
    layouts: list[tuple[list[list[Strip]], Scale]] = []
    missing_leads, intervals = [], set()
    for page in pages:
        shapes = classify_polylines(page.polylines)
        rows, leads_without_trace = arrange_strips(shapes, page.phrases)
        # Only the last page of a recording may hold a short trace. Elsewhere it is a logo.
        if any(layouts or row[-1].right - row[0].left > _MIN_ROW_WIDTH_MM for row in rows):
            layouts.append((rows, resolve_scale(shapes, page.text, text)))
            missing_leads += leads_without_trace
            measurements = printed.parse_measurements(page.text)
            intervals.add((measurements.get("qrs"), measurements.get("qt")))
    if not layouts:
        raise HeartglassError(
            "it is a scanned page or a photograph, whose traces are pixels and cannot be measured. "
            "Export the PDF from the ECG system itself, or a signal file such as DICOM."
            if any(page.has_image for page in pages)
            else f"it has no ECG trace that is drawn as a line. {EXPORT_HINT}"
        )
    if len(intervals - {(None, None)}) > 1:
        raise HeartglassError("it holds several ECGs. Save the pages of one as a separate PDF.")
    has_unlabelled_rows = _name_unlabelled_rows([rows for rows, _ in layouts], text)
    fs = timeline.estimate_rate(layouts)
    sampled = [timeline.sample_rows(rows, scale, fs) for rows, scale in layouts]
    if has_unlabelled_rows:
        _check_rows_are_consecutive(sampled[0], fs)
    leads = timeline.assemble_leads(
        sampled, fs, is_simultaneous=printed.has_simultaneous_caption(text)
    )
    if "-aVR" in leads:  # The Cabrera sequence prints aVR inverted.
        leads.setdefault("aVR", -leads.pop("-aVR"))
    if len(leads) > 1:
        empty = np.full_like(next(iter(leads.values())), np.nan)
        leads |= {lead: empty for lead in missing_leads if lead not in (*leads, "-aVR")}
    return RawRecording(
        [RawChannel(lead, values, fs, "mV") for lead, values in leads.items()],
        printed.parse_age(text),
        printed.parse_sex(text),
        printed.parse_measurements(text),
        printed.parse_recording_time(text),
    )


def _name_unlabelled_rows(pages: list[list[list[Strip]]], text: str) -> bool:
    """Set the missing `lead` values. Returns whether rows were taken to be one lead."""
    strips = [strip for rows in pages for row in rows for strip in row]
    leads = {strip.lead for strip in strips}
    if None not in leads:
        return False
    if len(leads - {None}) < 2:
        lead = next(filter(None, leads), None) or printed.parse_single_lead(text)
        for strip in strips:
            strip.lead = lead
        return True
    # A continuation page may omit the labels.
    for previous, rows in pairwise(pages):
        if len(rows) == len(previous) and not any(row[0].lead for row in rows):
            for previous_row, row in zip(previous, rows, strict=True):
                row[0].lead = previous_row[0].lead if len(previous_row) == 1 else None
    if not all(strip.lead for strip in strips):
        raise HeartglassError(_UNLABELLED_MESSAGE)
    return False


def _check_rows_are_consecutive(rows: timeline.Rows, fs: float) -> None:
    """Reject unlabelled rows whose beats coincide: they are different leads, not one strip."""
    if len(rows) < 2 or (rows[0][0].lead and len(rows) < 6):
        return
    correlations = [timeline.correlate_beats(a, b, fs) for a, b in pairwise(rows)]
    if np.nanmedian(correlations) > _MIN_SIMULTANEOUS_CORRELATION:
        raise HeartglassError(_UNLABELLED_MESSAGE)
