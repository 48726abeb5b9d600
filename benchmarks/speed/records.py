"""Benchmarks on ECG records: measurement, and prediction from disk."""

from collections.abc import Iterator
from functools import partial

import neurokit2
import numpy as np
import wfdb

import heartglass as hg
from benchmarks.speed.inputs import list_record_paths
from benchmarks.speed.subjects import BenchmarkModel
from benchmarks.speed.timing import (
    ComparisonRow,
    find_best_batch_size,
    measure_best,
    measure_setup_and_best,
)

_MEASURE_ECG_COUNT, _PREDICT_ECG_COUNT = 8, 400
_NEUROKIT_METHODS = ("peak", "prominence", "dwt")


def compare_measure() -> Iterator[ComparisonRow]:
    ecgs = [hg.read(path) for path in list_record_paths(_MEASURE_ECG_COUNT, fs=500)]

    def run_peer(method: str, count: int = _MEASURE_ECG_COUNT) -> None:
        for ecg in ecgs[:count]:
            for lead in ecg.signal:
                clean = neurokit2.ecg_clean(lead, sampling_rate=int(ecg.fs))
                peaks = neurokit2.ecg_findpeaks(clean, sampling_rate=int(ecg.fs))
                neurokit2.ecg_delineate(clean, peaks, sampling_rate=int(ecg.fs), method=method)

    setup_s, ours_s = measure_setup_and_best(lambda: [hg.measure(ecg) for ecg in ecgs])
    method = min(_NEUROKIT_METHODS, key=lambda name: measure_best(partial(run_peer, name, 1)))
    peer_s = measure_best(partial(run_peer, method))
    task, note = (
        f"Delineate and measure, {_MEASURE_ECG_COUNT} ECGs",
        f"its fastest method, {method}",
    )
    yield ComparisonRow(task, "", "NeuroKit2", ours_s, peer_s, setup_s, note)


def compare_predict(subject: BenchmarkModel) -> Iterator[ComparisonRow]:
    model, fs = subject.build_model(), 500 if subject.ecg.fs > 250 else 100
    paths = list_record_paths(_PREDICT_ECG_COUNT // 4, fs=fs) * 4
    outputs = {}

    def run_heartglass() -> None:
        outputs["ours"] = model.predict(map(hg.read, paths)).to_numpy()

    def run_peer(batch: int) -> None:
        scores = []
        for start in range(0, len(paths), batch):
            stems = (path.with_suffix("") for path in paths[start : start + batch])
            signals = np.array([wfdb.rdsamp(stem, return_res=32)[0].T for stem in stems])
            scores.append(subject.run_eager(model.condition_signals(signals, fs, model.card.leads)))
        outputs["theirs"] = model.to_outputs(np.vstack(scores))

    ecg = subject.ecg
    sample = np.repeat(model.condition_signals(ecg.signal, ecg.fs, ecg.leads)[None], 64, axis=0)
    batch = find_best_batch_size(
        lambda n: [subject.run_eager(x) for x in np.split(sample, 64 // n)]
    )
    setup_s, ours_s = measure_setup_and_best(run_heartglass)
    peer_s = measure_best(partial(run_peer, batch))
    np.testing.assert_allclose(outputs["ours"], outputs["theirs"], atol=1e-3)
    task = f"Predict from disk, {_PREDICT_ECG_COUNT} ECGs"
    yield ComparisonRow(
        task,
        subject.name,
        "wfdb, torch",
        ours_s,
        peer_s,
        setup_s,
        f"batch {batch}; files at {fs} Hz",
    )
