"""Export of reviews as a cohort: a streamed ZIP file with manifest, regions and signals."""

import io
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np

from heartglass.ecg import Ecg
from heartglass.files import format_csv
from heartglass.formats.channel_names import parse_lead_name
from heartglass.web.schemas import FirstRead, Review
from heartglass.web.storage import exams, reviews
from heartglass.web.storage.database import ConflictError, Database, sanitize_line

_ADC_UNITS_PER_MV, _MAX_SAMPLE, _INVALID_SAMPLE = 1000, 32767, -32768
_REGION_COLUMNS = "path,label,lead,start,end\n"


class _StreamBuffer(io.RawIOBase):
    """A write-only stream that buffers data until `pop_bytes`, for streaming in constant memory."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []

    def write(self, data: Any) -> int:
        self._chunks.append(bytes(data))
        return len(data)

    def pop_bytes(self) -> bytes:
        chunks, self._chunks = self._chunks, []
        return b"".join(chunks)


def export_archive(db: Database, *, names: bool = False) -> Iterator[bytes]:
    """Labels come from each exam's latest review. `names` adds file names and patient codes."""
    all_reviews = reviews.list_reviews(db)
    if not all_reviews:
        raise ConflictError("there is no review to export yet.")
    return _stream_archive(db, all_reviews, names)


def _stream_archive(db: Database, all_reviews: list[Review], names: bool) -> Iterator[bytes]:
    newest = {review.exam_id: review for review in all_reviews}
    exams_by_id = {exam_id: exams.get_exam(db, exam_id) for exam_id in sorted(newest)}
    manifest: list[dict[str, Any]] = []
    regions: list[dict[str, Any]] = []
    first_id_by_patient: dict[str | int, int] = {}
    has_patient_codes = any(exam.patient for exam in exams_by_id.values())
    buffer = _StreamBuffer()
    with ZipFile(buffer, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        for exam in exams_by_id.values():
            review, ecg, stem = newest[exam.id], exams.load_ecg(db, exam.id), f"exam{exam.id}"
            # A Holter's labels apply to the whole recording, of which only an excerpt is stored.
            if review.unreadable or exam.kind == "holter":
                continue
            path, leads = f"signals/{stem}.hea", _map_lead_names(ecg.leads)
            header, samples = _encode_wfdb(ecg, stem, list(leads.values()))
            archive.writestr(path, header)
            archive.writestr(f"signals/{stem}.dat", samples)
            first = first_id_by_patient.setdefault(
                (exam.patient or "").casefold() or exam.id, exam.id
            )
            # Omit the column if there are no codes, so `load_cohort` reports unknown patients.
            patient = {"patient": f"patient{first}"} if has_patient_codes else {}
            age = None if ecg.age is None else int(ecg.age)
            labels = ";".join([*review.confirmed, *review.added])
            manifest.append({"path": path, **patient, "age": age, "sex": ecg.sex, "labels": labels})
            regions += [
                {"path": path, **region.model_dump(), "lead": region.lead and leads[region.lead]}
                for region in review.regions
            ]
            yield buffer.pop_bytes()
        rows = [
            _flatten_review(review, reviews.get_first_read(db, review.exam_id))
            | (exams_by_id[review.exam_id].model_dump(include={"name", "patient"}) if names else {})
            for review in all_reviews
        ]
        archive.writestr("manifest.csv", format_csv(manifest) if manifest else "path,labels\n")
        archive.writestr("regions.csv", format_csv(regions) if regions else _REGION_COLUMNS)
        archive.writestr("reviews.csv", format_csv(rows))
    yield buffer.pop_bytes()


def _flatten_review(review: Review, first_read: FirstRead | None) -> dict[str, Any]:
    first = {key: getattr(review, key) for key in ("id", "exam_id", "reader", "created")}
    lists = {key: ";".join(getattr(review, key)) for key in ("confirmed", "rejected", "added")}
    regions = [f"{r.label} {r.lead or 'all'} {r.start:g}-{r.end:g}" for r in review.regions]
    lists |= {
        "regions": "; ".join(regions),
        "statements": "; ".join(statement.text for statement in review.statements),
        "model_codes": ";".join(review.model_codes or ()),
        "first_read": ";".join(s.code for s in first_read.statements if s.code)
        if first_read
        else "",
    }
    return first | review.model_dump() | lists


def _map_lead_names(leads: Sequence[str]) -> dict[str, str]:
    """Rename nonstandard leads to ECG1, ECG2 and so on, which `read` would otherwise drop."""
    unused_names = (name for number in count(1) if (name := f"ECG{number}") not in leads)
    return {
        lead: lead if parse_lead_name(sanitize_line(lead)) == lead else next(unused_names)
        for lead in leads
    }


def _encode_wfdb(ecg: Ecg, stem: str, leads: list[str]) -> tuple[str, bytes]:
    """Return the header and samples in format 16, at 1 µV resolution unless that overflows."""
    largest = float(np.abs(np.nan_to_num(ecg.signal)).max())
    gain = min(_ADC_UNITS_PER_MV, (_MAX_SAMPLE - 1) / max(largest, 1))
    digital = np.nan_to_num(np.rint(ecg.signal * gain), nan=_INVALID_SAMPLE).astype("<i2")
    checksums = digital.sum(axis=1, dtype=np.int16)
    lines = [f"{stem} {len(leads)} {ecg.fs:.12g} {ecg.samples}"] + [
        f"{stem}.dat 16 {gain:.12g}/mV 16 0 {row[0]} {checksum} 0 {lead}"
        for lead, row, checksum in zip(leads, digital, checksums, strict=True)
    ]
    return "\n".join(lines) + "\n", digital.T.tobytes()
