"""Timing requests to a server in another process."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil


@dataclass(frozen=True)
class RequestTimer:
    """With a `server`, measures client plus server CPU time, which is robust to other load."""

    server: psutil.Process | None

    def read_time_s(self) -> float:
        if self.server is None:
            return time.perf_counter()
        return time.process_time() + sum(self.server.cpu_times()[:2])

    def measure_mean_ms(self, work: Callable[[int], object], repeats: int) -> float:
        """Time `work(iteration)`. Averages, since another process's CPU time has 10 ms steps."""
        work(0)
        started = self.read_time_s()
        for iteration in range(repeats):
            work(iteration)
        return 1000 * (self.read_time_s() - started) / repeats


def fetch_page(client: httpx.Client, path: str, **query: object) -> httpx.Response:
    return client.get(path, params=query).raise_for_status()


def upload_records(client: httpx.Client, records: Sequence[Path]) -> list[int]:
    """Return the exam ID of each record. Raises if any is rejected."""
    paths = [path for record in records for path in record.parent.glob(f"{record.stem}.*")]
    files = [("files", (path.name, path.read_bytes())) for path in paths]
    receipt = client.post("/api/exams", files=files).raise_for_status().json()
    ids = {exam["name"]: exam["id"] for exam in receipt["exams"]}
    return [ids[record.name] for record in records]


def wait_for_states(client: httpx.Client, *states: str) -> dict[str, int]:
    """Return the exam counts once no exam is in one of `states`."""
    while True:
        counts = fetch_page(client, "/api/exams", limit=1).json()["counts"]
        if not any(counts[state] for state in states):
            return counts
        time.sleep(0.5)
