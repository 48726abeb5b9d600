"""Turnaround times, agreement between the software and the readers, and explanation ratings."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import Any

import numpy as np
import sqlalchemy as sa
from pydantic import BaseModel, Field

from heartglass.clinical.vocabulary import get_display_name
from heartglass.web.storage import terms
from heartglass.web.storage.database import Database


class Turnaround(BaseModel):
    group: str
    count: int
    median_s: float = Field(description="From arrival to the first signature.")
    p90_s: float
    max_s: float


class CodeAgreement(BaseModel):
    code: str
    name: str
    both: int
    model_only: int
    reader_only: int
    positive_agreement: float = Field(description="2 both / (2 both + model_only + reader_only).")


class Statistics(BaseModel):
    turnaround: list[Turnaround]
    turnaround_by_reader: list[Turnaround]
    agreement: list[CodeAgreement] = Field(
        description="From the newest review of each readable ECG."
    )
    blind_agreement: list[CodeAgreement] = Field(description="From the blind first reads.")
    ratings: dict[int, int] = Field(
        description="The count of each rating, one per reader and exam."
    )


def _summarize_turnaround(samples: Iterable[tuple[str, float]]) -> list[Turnaround]:
    durations_s = defaultdict(list)
    for group, seconds in samples:
        durations_s[group].append(seconds)
    return [
        Turnaround(group=group, count=len(values), median_s=median, p90_s=p90, max_s=maximum)
        for group, values in sorted(durations_s.items())
        for median, p90, maximum in [np.percentile(values, [50, 90, 100])]
    ]


def _count_agreement(rows: Iterable[sa.Row[Any]]) -> list[CodeAgreement]:
    both, model_only, reader_only = Counter[str](), Counter[str](), Counter[str]()
    for row in rows:
        if row.model_codes is not None:
            model, reader = set(row.model_codes), {s["code"] for s in row.statements if s["code"]}
            both.update(model & reader)
            model_only.update(model - reader)
            reader_only.update(reader - model)
    totals = both + model_only + reader_only
    return [
        CodeAgreement(
            code=code,
            name=get_display_name(code),
            both=both[code],
            model_only=model_only[code],
            reader_only=reader_only[code],
            positive_agreement=2 * both[code] / (totals[code] + both[code]),
        )
        for code in sorted(totals.keys() - terms.SUMMARY_NAMES, key=lambda k: (-totals[k], k))
    ]


def compute_statistics(db: Database) -> Statistics:
    reviews, exams = db.reviews, db.exams
    review_columns = reviews.c[
        "exam_id", "reader", "created", "statements", "model_codes", "unreadable", "rating"
    ]
    query = sa.select(*review_columns, *exams.c["received", "red_flags", "kind"])
    rows = db.fetch_all(query.join_from(reviews, exams).order_by(reviews.c.id))
    first = {row.exam_id: row for row in reversed(rows)}.values()
    newest = {row.exam_id: row for row in rows}.values()
    durations = [
        (
            row,
            (
                datetime.fromisoformat(row.created) - datetime.fromisoformat(row.received)
            ).total_seconds(),
        )
        for row in first
    ]
    ratings = Counter({(r.exam_id, r.reader): r.rating for r in rows if r.rating}.values())
    return Statistics(
        turnaround=_summarize_turnaround(
            (group, seconds)
            for row, seconds in durations
            for group in ("All", "Urgent" if row.red_flags else "Routine")
        ),
        turnaround_by_reader=_summarize_turnaround((row.reader, s) for row, s in durations),
        agreement=_count_agreement(r for r in newest if r.kind == "ecg" and not r.unreadable),
        blind_agreement=_count_agreement(db.fetch_all(db.first_reads.select())),
        ratings={rating: ratings[rating] for rating in range(1, 6)},
    )
