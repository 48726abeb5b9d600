"""Page latency while four clients upload ECGs concurrently."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import psutil

import heartglass as hg
from benchmarks.reading_room.timing import fetch_page, upload_records, wait_for_states
from heartglass.web.storage import exams
from heartglass.web.storage.database import Database

COLUMNS = ("While", "Seconds", "Processor, s", "Worklist, ms", "Exam with trace, ms")
_CLIENT_COUNT, _BATCH_SIZE, _PAGE_LOAD_INTERVAL_S, _IDLE_S = 4, 25, 0.5, 5


def _get_cpu_time_s(server: psutil.Process) -> float:
    return sum(
        sum(process.cpu_times()[:2]) for process in (server, *server.children(recursive=True))
    )


def _load_pages(client: httpx.Client, exam_id: int) -> list[float]:
    timestamps = [time.perf_counter()]
    for paths in (["/"], [f"/exams/{exam_id}", f"/exams/{exam_id}/tracing"]):
        for path in paths:
            fetch_page(client, path)
        timestamps.append(time.perf_counter())
    return (1000 * np.diff(timestamps)).tolist()


def measure_rows(
    client: httpx.Client,
    server: psutil.Process,
    data_directory: Path,
    records: list[Path],
    explained: bool,
) -> Iterator[list[str]]:
    """Page times are the median and the 95th percentile."""
    ids = upload_records(client, records[:1])
    wait_for_states(client, "queued", "triaged")

    def upload_batches() -> None:
        batches = [records[k : k + _BATCH_SIZE] for k in range(1, len(records), _BATCH_SIZE)]
        with ThreadPoolExecutor(_CLIENT_COUNT) as clients:
            for exam_ids in clients.map(partial(upload_records, client), batches):
                ids.extend(exam_ids)

    phases = {
        "Idle": partial(time.sleep, _IDLE_S),
        f"Taking in {len(records):,} ECGs": upload_batches,
        "Triaging the rest": partial(wait_for_states, client, "queued"),
    }
    if explained:
        phases["Explaining the rest"] = partial(wait_for_states, client, "triaged")
    with ThreadPoolExecutor(1) as background:
        for name, phase in phases.items():
            started, used_s, loads = time.perf_counter(), _get_cpu_time_s(server), []
            running = background.submit(phase)
            while not loads or not running.done():
                loads.append(_load_pages(client, ids[0]))
                time.sleep(_PAGE_LOAD_INTERVAL_S)
            running.result()
            durations_s = time.perf_counter() - started, _get_cpu_time_s(server) - used_s
            pages = np.percentile(loads, [50, 95], axis=0).T
            yield [
                name,
                *(f"{s:.0f}" for s in durations_s),
                *(f"{a:.0f}, {b:.0f}" for a, b in pages),
            ]

    with closing(Database(data_directory)) as db:
        stored = (exams.load_ecg(db, exam_id).digest() for exam_id in ids)
        lost = sum(hg.read(path).digest() != d for path, d in zip(records, stored, strict=True))
        for exam in (exams.get_exam(db, exam_id) for exam_id in ids):
            if exam.error:
                print(f"{exam.name}: {exam.error}")
    counts = wait_for_states(client)
    print(
        f"{len(records):,} records made {counts['unread']:,} exams. Lost or changed: {lost}. "
        f"Failed: {counts['failed']}. Still to be explained: {counts['triaged']:,}.\n"
    )
