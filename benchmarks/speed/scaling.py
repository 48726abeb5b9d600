"""Time each job at 1x and 10x its size. Runs as a subprocess to isolate its peak memory."""

import itertools
import json
from collections.abc import Callable
from functools import partial

import numpy as np
import pydicom.examples

import heartglass as hg
from benchmarks.speed.timing import measure_once, measure_setup_and_best
from heartglass.ecg.filters import resample


def build_jobs() -> dict[str, Callable[[int], object]]:
    model, recorded = hg.load_model("twelve-lead"), hg.read(pydicom.examples.get_path("waveform"))
    ecg = hg.Ecg(resample(recorded.signal, recorded.fs, 500), 500, recorded.leads)
    explain = partial(hg.explain, model, target=model.labels[0])

    def explain_windows(method: str, factor: int, **options: int) -> object:
        return explain(ecg, method=method, over="windows", window_ms=1000 / factor, **options)

    def tile_ecg(factor: int) -> hg.Ecg:
        return ecg.with_signal(np.tile(ecg.signal, factor))

    return {
        "Occlusion, 80 to 800 parts": partial(explain_windows, "occlusion"),
        "Shapley, 80 to 800 parts": lambda k: explain_windows("shapley", k, evaluations=640 * k),
        "LIME, 80 to 800 parts": lambda k: explain_windows("lime", k, evaluations=640 * k),
        "Shapley over waves, 10 to 100 s": lambda k: explain(tile_ecg(k), method="shapley"),
        "Measure, 10 to 100 s": lambda k: hg.measure(tile_ecg(k)),
        "Predict, 300 to 3,000 ECGs": lambda k: model.predict(itertools.repeat(ecg, 300 * k)),
    }


if __name__ == "__main__":
    rows = [
        [
            task,
            measure_setup_and_best(partial(job, 1))[1],
            measure_once(partial(job, 10)),
        ]
        for task, job in build_jobs().items()
    ]
    print(json.dumps(rows))
