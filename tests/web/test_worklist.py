import random
from itertools import pairwise

import pytest
import sqlalchemy as sa

from heartglass.web.schemas import WorklistQuery
from heartglass.web.storage import exams, worklist
from heartglass.web.storage.terms import build_search_text

CODES_BY_HEADLINE = {
    "Atrial fibrillation; abnormal ECG": ["AFIB"],
    "Sinus bradycardia; normal ECG": ["SBRAD", "NORM"],
    "Abnormal rhythm other than atrial fibrillation": ["OTHER"],
    "Ventricular fibrillation; premature atrial beats": ["VF", "PAC"],
    'AV "block" 100%; Müller_sign': ["CLBBB", "RAD"],
}
AF, SINUS, OTHER, VF, BLOCK = CODES_BY_HEADLINE
HEADLINES_BY_QUERY = {
    "atrial fibrillation": [AF],
    "FIBRILL": [AF, VF],
    "af": [AF],
    "normal": [SINUS],
    "RAD": [BLOCK],
    "lbbb": [BLOCK],
    '"block" müller': [BLOCK],
    "ec1 sinus": [SINUS],
    "OR NOT": [],
    "r*z": [],
    "%": [],
}


def insert_exams(db, exam_ids):
    """Insert, then update, so that both the INSERT and the UPDATE triggers run."""
    rng = random.Random(0)
    rows = [
        {
            "id": n,
            "name": f"rec{n}.dcm",
            "headline": (headline := rng.choice(list(CODES_BY_HEADLINE))),
            "search_text": build_search_text(headline, CODES_BY_HEADLINE[headline]),
            "red_flags": rng.choice([0, 0, 0, 1, 2]),
            "disagreements": rng.choice([0, 0, 1, 3]),
            "reviewed": rng.random() < 0.3,
            "state": rng.choice(["done", "done", "triaged"]),
        }
        for n in exam_ids
    ]
    initial_rows = [
        {"id": n, "fingerprint": str(n), "name": "", "about": "", "received": ""} for n in exam_ids
    ]
    with db.begin_transaction() as connection:
        connection.execute(db.exams.insert(), initial_rows)
        statement = db.exams.update().where(db.exams.c.id == sa.bindparam("key"))
        connection.execute(statement, [row | {"key": row["id"]} for row in rows])
    return rows


def fetch_all_pages(db, **query):
    pages = [worklist.query_worklist(db, WorklistQuery(limit=7, **query))]
    while pages[-1].next:
        pages.append(
            worklist.query_worklist(db, WorklistQuery(limit=7, after=pages[-1].next, **query))
        )
    return pages


def test_order_search_pagination_and_counts_match_python_sort(db):
    rows = insert_exams(db, range(1, 121))
    removed = next(row for row in rows if not row["reviewed"])
    exams.remove_exam(db, removed["id"])
    rows.remove(removed)
    rows.sort(key=lambda r: (r["reviewed"], not r["red_flags"], -r["disagreements"], r["id"]))
    for text, headlines in {"": CODES_BY_HEADLINE, **HEADLINES_BY_QUERY}.items():
        for show, reviewed_values in {"all": (0, 1), "unread": (0,), "reviewed": (1,)}.items():
            expected = [
                row["id"]
                for row in rows
                if row["reviewed"] in reviewed_values
                and row["headline"] in headlines
                and ("ec1" not in text or row["name"].startswith("rec1"))
            ]
            pages = fetch_all_pages(db, q=text, show=show)
            assert [exam.id for page in pages for exam in page.exams] == expected, (text, show)
    pages = fetch_all_pages(db, q="rec")
    for earlier, later in pairwise(pages):
        assert (
            worklist.query_worklist(db, WorklistQuery(q="rec", limit=7, before=later.previous))
            == earlier
        )
    counts = pages[0].counts
    assert counts.reviewed == sum(row["reviewed"] for row in rows) == len(rows) - counts.unread
    assert (counts.queued, counts.triaged) == (0, sum(r["state"] == "triaged" for r in rows))


@pytest.mark.parametrize("query", [{"show": "unread"}, {"q": "rhythm"}, {"q": "zz"}])
def test_page_query_cost_is_independent_of_exam_count(db, query):
    steps = []

    def count_steps(connection, *_):
        connection.set_progress_handler(lambda: steps.append(1), 10)

    def count_query_steps():
        steps.clear()
        worklist.query_worklist(db, WorklistQuery(limit=10, **query))
        return len(steps)

    sa.event.listen(db._engine, "checkout", count_steps)
    insert_exams(db, range(1, 201))
    small = count_query_steps()
    insert_exams(db, range(201, 2001))
    assert 0 < count_query_steps() < 2 * small + 30
