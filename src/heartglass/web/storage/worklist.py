"""Worklist queries, with keyset pagination on the indexed sort key `exams.place`."""

import re
from typing import Any

import sqlalchemy as sa

from heartglass.web.schemas import Alerts, Counts, Exam, Worklist, WorklistQuery
from heartglass.web.storage import exams, terms
from heartglass.web.storage.database import Database, sanitize_line

_NO_FLAG_BIT, _REVIEWED_BIT = 1 << 48, 1 << 50
_SORT_KEY_RANGES = {"unread": (0, _REVIEWED_BIT), "reviewed": (_REVIEWED_BIT, 2 * _REVIEWED_BIT)}
_SEARCH = sa.table("search", sa.column("rowid"), sa.column("search"))
_STATEMENT_NAMES = sorted(terms.list_labels(None).values(), key=len, reverse=True)
# A statement's name is one term, so "atrial fibrillation" needs the two words in sequence.
_TERM = re.compile(rf"(?:{'|'.join(map(re.escape, _STATEMENT_NAMES))})(?!\S)|\S+", re.IGNORECASE)
_MAX_ALERT_COUNT = 3


def fetch_exams(db: Database, query: WorklistQuery, available_to: str | None = None) -> list[Exam]:
    """Return up to `query.limit` + 1 exams. `available_to` omits those that others have claimed."""
    low, high = _SORT_KEY_RANGES.get(query.show, (0, 2 * _REVIEWED_BIT))
    matching, sort_key = _build_search_query(db, query.q)
    if patient := sanitize_line(query.patient):
        matching = matching.where(db.exams.c.patient.collate("NOCASE") == patient)
    if available_to:
        holder = sa.func.coalesce(exams.select_claim_holder(db), available_to)
        matching = matching.where(holder == available_to)
    in_range = sort_key > max(low, query.after or 0), sort_key < min(high, query.before or high)
    order = sort_key if query.before is None else sort_key.desc()
    rows = db.fetch_all(matching.where(*in_range).order_by(order).limit(query.limit + 1))
    return [Exam.model_validate(row) for row in rows]


def query_worklist(db: Database, query: WorklistQuery) -> Worklist:
    """Return one page: unread first, then by red flags, disagreement count and arrival."""
    rows, backwards = fetch_exams(db, query), query.before is not None
    page_exams = sorted(rows[: query.limit], key=lambda exam: exam.place)
    has_more = len(rows) > query.limit
    has_previous, has_next = (has_more, True) if backwards else (query.after is not None, has_more)
    return Worklist(
        exams=page_exams,
        next=page_exams[-1].place if page_exams and has_next else None,
        previous=page_exams[0].place if page_exams and has_previous else None,
        counts=count_exams(db),
    )


def _build_match_expression(term: str) -> str:
    """Match `term` anywhere in the names, or at the start of a word of the reading."""
    # The index is of trigrams, so terms under three characters are padded with spaces.
    in_names = (term if len(term) > 2 else f" {term} "[:3]).replace('"', '""')
    words = "" if term.startswith("#") else terms.normalize_words(term)
    in_reading = f' OR reading:" {words:<2}"' if words else ""
    return f'(names:"{in_names}"{in_reading})'


def _build_search_query(db: Database, text: str) -> tuple[sa.Select[Any], sa.ColumnElement[int]]:
    """Return a query for exams that match every term, and the indexed column to order it by."""
    search_terms, query = _TERM.findall(sanitize_line(text)), exams.select_exams(db)
    if not search_terms:
        return query, db.exams.c.place
    expression = " AND ".join(map(_build_match_expression, search_terms))
    joined = query.join_from(_SEARCH, db.exams, _SEARCH.c.rowid == db.exams.c.place)
    return joined.where(_SEARCH.c.search.match(expression)), _SEARCH.c.rowid


def count_exams(db: Database) -> Counts:
    totals = dict.fromkeys(("unread", "reviewed", "queued", "triaged", "done", "failed"), 0)
    for tally in db.fetch_all(sa.select(db.tallies)):
        totals[tally.state] += tally.exams
        totals["reviewed" if tally.reviewed else "unread"] += tally.exams
    return Counts(**totals)


def list_alerts(db: Database) -> Alerts:
    """Return the count of unread exams with a red flag, and the newest of them."""
    is_urgent = db.exams.c.place < _NO_FLAG_BIT
    ids = sorted(row.id for row in db.fetch_all(sa.select(db.exams.c.id).where(is_urgent)))
    newest = exams.select_exams(db).where(db.exams.c.id.in_(ids[-_MAX_ALERT_COUNT:]))
    rows = db.fetch_all(newest.order_by(db.exams.c.id.desc()))
    return Alerts(count=len(ids), exams=[Exam.model_validate(row) for row in rows])
