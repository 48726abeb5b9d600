"""The beat detector of `scan` beside NeuroKit2 and sleepecg, on the MIT-BIH records of DS2.

Each gets the signal in memory and its own default filters. Times are processor time on one thread.
"""

import time

import numpy as np
import pandas as pd

import heartglass as hg
from heartglass.stats.matching import match_events
from heartglass.waves.detector import find_peaks, preprocess_signal
from recipes.datasets import mitdb


def _detect_with_heartglass(signal, fs):
    return find_peaks(preprocess_signal(signal, fs)).beats


def _detect_with_neurokit(signal, fs):
    import neurokit2

    clean = neurokit2.ecg_clean(signal[0], sampling_rate=int(fs))
    return np.asarray(neurokit2.ecg_findpeaks(clean, sampling_rate=int(fs))["ECG_R_Peaks"]) / fs


def _detect_with_sleepecg(signal, fs):
    import sleepecg

    return sleepecg.detect_heartbeats(signal[0].astype(float), fs) / fs


DETECTORS = {
    "Heartglass": _detect_with_heartglass,
    "sleepecg": _detect_with_sleepecg,
    "NeuroKit2": _detect_with_neurokit,
}
LEADS = {"first lead": [0], "second lead": [1], "both leads": [0, 1]}


def _count_detections(detect, ecg, rows, reference_times):
    started = time.process_time()
    detected_times = detect(ecg.signal[rows], ecg.fs)
    seconds = time.process_time() - started
    hits = (match_events(detected_times, reference_times, within=0.15) >= 0).sum()
    return hits, len(reference_times), len(detected_times), seconds, ecg.seconds / 3600


def run_benchmark(data, numbers=mitdb.DS2):
    directory, table = data / "mitdb", {}
    available = [number for number in numbers if (directory / f"{number}.hea").exists()]
    records = [
        (hg.read(directory / str(n)), mitdb.read_beat_times(directory, n)) for n in available
    ]
    for leads, rows in LEADS.items():
        for name, detect in DETECTORS.items():
            if len(rows) > 1 and detect is not _detect_with_heartglass:
                continue
            detect(records[0][0].signal[rows], records[0][0].fs)  # Warm-up.
            counts = [
                _count_detections(detect, ecg, rows, reference_times)
                for ecg, reference_times in records
            ]
            hits, reference_count, detected_count, seconds, hours = np.sum(counts, axis=0)
            table[f"{name}, {leads}"] = {
                "sensitivity, %": 100 * hits / reference_count,
                "PPV, %": 100 * hits / detected_count,
                "missed and false": int(reference_count + detected_count - 2 * hits),
                "ms per hour of ECG": round(1000 * seconds / hours),
            }
    return pd.DataFrame.from_dict(table, orient="index")
