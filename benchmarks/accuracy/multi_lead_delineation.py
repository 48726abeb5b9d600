"""`delineate` on twelve leads against the per-lead segmenter that it was distilled from.

The references are LUDB's cardiologists, with each boundary as their median over the leads.
"""

import numpy as np
import pandas as pd

import heartglass as hg
from heartglass.waves import segmenter
from recipes.datasets.wave_annotations import list_ludb_records, read_ludb_record

TOLERANCE_S = 0.15
# The wave and the column of each boundary in the annotations.
BOUNDARIES = {
    "p_on": ("p", 0),
    "p_off": ("p", 2),
    "qrs_on": ("qrs", 0),
    "qrs_off": ("qrs", 2),
    "t_off": ("t", 2),
}


def _merge_leads(marks, wave, column):
    """The median time of each boundary that is marked in most leads."""
    times = np.sort(np.concatenate([lead[wave][:, column] for lead in marks.values()]))
    times = times[~np.isnan(times)]
    groups = np.split(times, np.flatnonzero(np.diff(times) > TOLERANCE_S) + 1)
    return [np.median(group) for group in groups if 2 * len(group) > len(marks)]


def run_benchmark(data, part="test"):
    rows = []
    for number in list_ludb_records(data / "ludb", part):
        ecg, marks = read_ludb_record(data / "ludb", number)
        for method, network in (("default", None), ("per lead", segmenter.load_network())):
            beats = hg.delineate(ecg, network=network)
            for name, (wave, column) in BOUNDARIES.items():
                detected = np.nan_to_num(getattr(beats, name), nan=np.inf)
                for reference in _merge_leads(marks, wave, column):
                    error = min(detected - reference, key=abs, default=np.inf)
                    rows.append((name, method, 1000 * error if abs(error) < TOLERANCE_S else None))
    errors = pd.DataFrame(rows, columns=["boundary", "method", "error"]).astype({"error": float})
    table = errors.groupby(["boundary", "method"], sort=False)["error"].agg(
        ["size", "count", "mean", "std"]
    )
    table = table.set_axis(["marked", "found", "error, ms", "SD"], axis=1).sort_index()
    return table.set_axis([", ".join(key) for key in table.index])
