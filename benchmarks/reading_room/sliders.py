"""A slider step, from the request to the drawn trace, beside the bare `what_if`."""

from collections.abc import Iterator
from pathlib import Path

import httpx

import heartglass as hg
from benchmarks.reading_room.timing import RequestTimer, fetch_page, upload_records, wait_for_states

COLUMNS = ("Slider step on", "Room, ms", "Bare `what_if`, ms")
_STEPS = ({"pr": 220}, {"qrs": 130}, {"qt": 440}, {"rate": 85}, {"st": 0.2, "leads": "anterior"})
_REPEATS = 4 * len(_STEPS)


def measure_rows(
    client: httpx.Client, timer: RequestTimer, records: list[Path]
) -> Iterator[list[str]]:
    exam_ids, model = upload_records(client, records), hg.load_model()
    wait_for_states(client, "queued", "triaged")

    def measure_row(exam_id: int, ecg: hg.Ecg) -> list[str]:
        def request_step(iteration: int) -> None:
            fetch_page(
                client, f"/exams/{exam_id}/tracing", **_STEPS[iteration % len(_STEPS)]
            ).json()

        server_ms = timer.measure_mean_ms(request_step, _REPEATS)
        direct_ms = timer.measure_mean_ms(
            lambda n: hg.what_if(model, ecg, **_STEPS[n % len(_STEPS)]), _REPEATS
        )
        return [f"12 leads at {ecg.fs:g} Hz", f"{server_ms:.0f}", f"{direct_ms:.0f}"]

    return map(measure_row, exam_ids, map(hg.read, records), strict=False)
