"""Eight readers sign every exam through the API, with a SIGKILL of the server halfway.

The model is a constant and the ECGs are 3 s of one lead, so this loads the room, not the analysis.
"""

import argparse
import io
import os
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import numpy as np
import onnx
import psutil
import pydicom.examples

import heartglass as hg
from benchmarks.reading_room.serving import spawn_server
from benchmarks.reading_room.timing import RequestTimer, fetch_page, wait_for_states
from heartglass.ecg.filters import resample
from heartglass.web.storage import exams, readers, reviews
from heartglass.web.storage.database import Database

READER_COUNT, _FS, _SECONDS, _BATCH_SIZE = 8, 100, 3, 500
_CONSTANT_MODEL = """<ir_version: 9, opset_import: ["" : 13]>
constant (float[N, 1, 300] x) => (float[N, 2] y) <float[1, 2] bias = {5, 5}> {
    mean = ReduceMean <axes = [2], keepdims = 0> (x)
    y = Add(mean, bias)
}"""


def save_constant_model(directory: Path) -> Path:
    onnx.save(onnx.parser.parse_model(_CONSTANT_MODEL), directory / "constant.onnx")
    labels = {"labels": ["SR", "NORM"], "normal_labels": ["SR", "NORM"]}
    model = hg.wrap(directory / "constant.onnx", fs=_FS, seconds=_SECONDS, leads=["II"], **labels)
    return model.save(directory / "model")


def build_signals(count: int) -> np.ndarray:
    """Return (count, 1, samples): pydicom's example ECG, each with its own gain and noise."""
    ecg, rng = hg.read(pydicom.examples.get_path("waveform")), np.random.default_rng(0)
    strip = resample(ecg.select(["II"]).signal, ecg.fs, _FS)[:, : _FS * _SECONDS]
    noise = rng.normal(0, 0.003, (count, *strip.shape))
    return (strip * rng.uniform(0.8, 1.6, (count, 1, 1)) + noise).astype(np.float32)


def upload_signals(client: httpx.Client, signals: np.ndarray) -> None:
    for start in range(0, len(signals), _BATCH_SIZE):
        np.save(file := io.BytesIO(), signals[start : start + _BATCH_SIZE])
        fields = {"fs": _FS, "unit": "mV", "leads": "II"}
        files = {"files": ("batch.npy", file.getvalue())}
        client.post("/api/exams", files=files, data=fields, timeout=900).raise_for_status()


class SimulatedReaders:
    """Each reader claims, fetches and signs an exam, then loads the worklist, without pauses."""

    def __init__(self, url: httpx.URL) -> None:
        self.url, self.stopping = url, threading.Event()
        self.acknowledged: list[dict] = []
        self.worklist_ms: list[float] = []

    def _send_request(self, client: httpx.Client, method: str, path: str, **options):
        """Repeat the same request until the server answers. Any refusal fails the run."""
        while True:
            try:
                return client.request(method, path, **options).raise_for_status()
            except httpx.TransportError:
                if self.stopping.wait(0.5):
                    raise

    def read_exams(self, token: str) -> None:
        headers = {"Authorization": f"Bearer {token}"}
        with httpx.Client(base_url=self.url, headers=headers, trust_env=False, timeout=120) as http:
            while claimed := self._send_request(http, "POST", "/api/next").json():
                path = f"/api/exams/{claimed['id']}"
                revision = self._send_request(http, "GET", path).json()["revision"]
                body = {"revision": revision, "statements": [{"code": "SR"}], "comment": path}
                response = self._send_request(http, "POST", f"{path}/reviews", json=body)
                self.acknowledged.append(response.json())
                response = self._send_request(http, "GET", "/api/exams?show=unread")
                self.worklist_ms.append(1000 * response.elapsed.total_seconds())


def print_integrity(data_directory: Path, signals: np.ndarray, acknowledged: list[dict]) -> None:
    with closing(Database(data_directory)) as db:
        stored = {review.id: review.model_dump() for review in reviews.list_reviews(db)}
        changed_count = sum(
            not np.array_equal(exams.load_ecg(db, exam_id).signal, signal)
            for exam_id, signal in enumerate(signals, 1)
        )
    counts = Counter(review["exam_id"] for review in stored.values())
    print(f"Signed exactly once: {list(counts.values()).count(1)} of {len(signals)} exams")
    lost_count = sum(stored.get(review["id"]) != review for review in acknowledged)
    print(f"Lost or changed: {lost_count} of {len(acknowledged)} reviews, {changed_count} signals")
    print(f"By reader: {sorted(Counter(r['reader'] for r in stored.values()).values())}")


def run_benchmark(directory: Path, exam_count: int) -> None:
    data_directory, signals = directory / "room", build_signals(exam_count)
    options = ["--model", str(save_constant_model(directory)), "--workers", "2"]
    with ThreadPoolExecutor(READER_COUNT) as pool:
        with spawn_server(data_directory, *options) as (process, client):
            upload_signals(client, signals)
            print(f"Analysed: {wait_for_states(client, 'queued', 'triaged')}", flush=True)
            timer = RequestTimer(psutil.Process(process.pid))
            cpu_ms = timer.measure_mean_ms(lambda _: fetch_page(client, "/api/exams"), 50)
            with closing(Database(data_directory)) as db:
                tokens = [readers.issue_token(db, f"reader {n}") for n in range(READER_COUNT)]
            simulation, started = SimulatedReaders(client.base_url), time.monotonic()
            futures = [pool.submit(simulation.read_exams, token) for token in tokens]
            while len(simulation.acknowledged) < exam_count / 2 and not futures[0].done():
                time.sleep(0.02)
            process.kill()
            print(f"SIGKILL after {len(simulation.acknowledged)} signatures", flush=True)
        try:
            with spawn_server(data_directory, *options, "--port", str(client.base_url.port)):
                for future in futures:
                    future.result()
        finally:
            simulation.stopping.set()
    print(f"Read in {time.monotonic() - started:.0f} s, with the restart")
    print_integrity(data_directory, signals, simulation.acknowledged)
    median, p95 = np.percentile(simulation.worklist_ms, [50, 95])
    print(f"Worklist: median {median:.0f} ms, 95th percentile {p95:.0f} ms, wall-clock")
    print(f"Worklist: {cpu_ms:.1f} ms of CPU time a request, client included")
    print(f"{os.cpu_count()} cores, load average {psutil.getloadavg()[0]:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--exams", type=int, default=2000)
    exam_count = parser.parse_args().exams
    with TemporaryDirectory() as directory:
        run_benchmark(Path(directory), exam_count)


if __name__ == "__main__":
    main()
