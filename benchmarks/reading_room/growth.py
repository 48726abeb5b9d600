"""The worklist with 200 exams and with 20,000. It reads no signal, so these exams have none."""

import random
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import httpx

from benchmarks.reading_room.timing import RequestTimer, fetch_page
from heartglass.clinical.vocabulary import LABELS, get_display_name
from heartglass.web.storage.database import Database, make_timestamp
from heartglass.web.storage.terms import build_search_text

SIZES = (200, 20_000)
COLUMNS = ("Worklist", *(f"{size:,} exams, ms" for size in SIZES), "Growth")
_REPEATS = 100


def _build_exam_row(number: int) -> dict[str, object]:
    rng = random.Random(number)
    labels = rng.sample(LABELS, 2) if rng.random() < 0.5 else ["SR", "NORM"]
    return {
        "fingerprint": str(number),
        "name": f"ecg{number:06}.dcm",
        "about": "60 years, female · 12 leads · 10 s at 500 Hz",
        "received": make_timestamp(),
        "state": "done",
        "headline": "; ".join(map(get_display_name, labels)),
        "search_text": build_search_text("", labels),
        "red_flags": int(rng.random() < 0.03),
        "disagreements": rng.choice([0, 0, 1, 2]),
        "reviewed": rng.random() < 0.5,
    }


def _measure_pages_ms(client: httpx.Client, timer: RequestTimer) -> dict[str, float]:
    end = fetch_page(client, "/api/exams", show="unread", before=2**51, limit=51).json()["previous"]
    queries = {
        "First page": {},
        "Last page": {"after": end},
        "Search that half match": {"q": "sinus normal"},
        "Search for one file": {"q": "ecg000150"},
        "Search that none match": {"q": "zz"},
    }
    return {
        name: timer.measure_mean_ms(
            lambda _, query=query: fetch_page(client, "/", **query), _REPEATS
        )
        for name, query in queries.items()
    }


def measure_rows(
    client: httpx.Client, timer: RequestTimer, data_directory: Path
) -> Iterator[list[str]]:
    times = []
    with closing(Database(data_directory)) as db:
        for previous_size, size in zip((0, *SIZES), SIZES, strict=False):
            with db.begin_transaction() as connection:
                connection.execute(
                    db.exams.insert(), [_build_exam_row(n) for n in range(previous_size, size)]
                )
            times.append(_measure_pages_ms(client, timer))
    for name in times[0]:
        small, large = (each[name] for each in times)
        yield [name, f"{small:.1f}", f"{large:.1f}", f"{large / small:.2f}x"]
