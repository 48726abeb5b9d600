"""A server on a free loopback port, a model with known outputs, and ECG files to upload."""

import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass

import httpx
import numpy as np
import pypdfium2

import heartglass as hg
from heartglass.ecg.leads import STANDARD
from heartglass.web.address import ServerAddress
from heartglass.web.server import create_server, open_listener
from heartglass.web.state import AppState, open_app_state
from heartglass.web.storage import analyses, readers

XSS_PAYLOAD = "<img src=x onerror=alert(1)>"
_TIMEOUT_S = 120


def build_voltage_model():
    """Predicts LVH if the V5 amplitude is high, else NORM; always predicts SR."""

    def predict_logits(batch):
        lvh_logit = 8 * (batch[:, STANDARD.index("V5")].max(axis=1) - 1.7)
        return np.stack([lvh_logit, -lvh_logit, np.full(len(batch), 5.0)], axis=1)

    labels = {"labels": ["LVH", "NORM", "SR"], "normal_labels": ["NORM", "SR"]}
    return hg.wrap(predict_logits, fs=100, seconds=10, leads=STANDARD, **labels)


def with_tall_v5(ecg):
    """Scale V5 above the model's LVH threshold, but below the textbook criterion."""
    return ecg.with_signal(ecg.signal * np.where(np.array(ecg.leads) == "V5", 1.5, 1)[:, None])


def as_csv(ecg, *, with_time_column=True):
    header = [f"{lead} (mV)" for lead in ecg.leads]
    columns = list(ecg.signal)
    if with_time_column:
        header, columns = ["time (s)", *header], [np.arange(ecg.samples) / ecg.fs, *columns]
    rows = (",".join(f"{value:.3f}" for value in row) for row in np.transpose(columns).tolist())
    return "\n".join([",".join(header), *rows]).encode()


def as_wfdb(ecg, stem, comment=""):
    """Return the record's file contents by file name."""
    lines = [f"{stem} {len(ecg.leads)} {ecg.fs:g} {ecg.samples}"]
    lines += [f"{stem}.dat 16 1000/mV 16 0 0 0 0 {lead}" for lead in ecg.leads]
    samples = np.rint(ecg.signal.T * 1000).astype("<i2").tobytes()
    return {f"{stem}.hea": "\n".join([*lines, f"# {comment}"]).encode(), f"{stem}.dat": samples}


def extract_pdf_pages(content):
    with pypdfium2.PdfDocument(content) as document:
        return [page.get_textpage().get_text_bounded() for page in document]


def wait_until(condition):
    deadline = time.monotonic() + _TIMEOUT_S
    while not (result := condition()):
        assert time.monotonic() < deadline, f"condition still false after {_TIMEOUT_S} s"
        time.sleep(0.1)
    return result


@dataclass
class RunningServer:
    state: AppState
    address: ServerAddress
    token: str
    client: httpx.Client

    def create_anonymous_client(self, **options):
        return httpx.Client(base_url=self.client.base_url, trust_env=False, timeout=60, **options)

    def create_reader_client(self, name):
        token = readers.issue_token(self.state.db, name)
        return self.create_anonymous_client(headers={"Authorization": f"Bearer {token}"})

    def upload(self, files, **fields):
        parts = [("files", item) for item in files.items()]
        return self.client.post("/api/exams", files=parts, data=fields)

    def wait_for_analysis(self, exam_id):
        def get_finished_exam():
            exam = self.client.get(f"/api/exams/{exam_id}").json()
            return exam["state"] not in analyses.PENDING_STATES and exam

        return wait_until(get_finished_exam)

    def create_exam(self, ecg, name="ecg.csv"):
        return self.wait_for_analysis(self.upload({name: as_csv(ecg)}).json()["exams"][0]["id"])


@contextmanager
def start_server(data_directory, model, public_url=None):
    with open_listener(0) as listener, open_app_state(data_directory, model) as state:
        address = ServerAddress(listener.getsockname()[1], public_url)
        token, server = readers.issue_token(state.db, "Ada"), create_server(state, address)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with httpx.Client(
                base_url=ServerAddress(address.port).url,
                headers={"Authorization": f"Bearer {token}"},
                trust_env=False,
                timeout=60,
            ) as client:
                yield RunningServer(state, address, token, client)
        finally:
            server.should_exit = True
            thread.join()
