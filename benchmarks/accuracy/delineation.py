"""Wave boundaries against LUDB's cardiologists, on lead II alone."""

import numpy as np
import pandas as pd

import heartglass as hg
from recipes.datasets.wave_annotations import list_ludb_records, read_ludb_record

TOLERANCE_S = 0.15


def _extract_waves(beats):
    t_off = beats.t_off[~np.isnan(beats.t_off)]
    return {
        "p": beats.p_waves,
        "qrs": np.c_[beats.qrs_on, beats.qrs_off],
        "t": np.c_[np.full(len(t_off), np.nan), t_off],
    }


def _match_waves(reference, detected, first_s, last_s):
    """Return the boundary errors, the miss count and the false positives in the annotated span."""
    compute_centres = lambda spans: np.nanmean(spans, axis=1)  # noqa: E731
    distance = np.abs(compute_centres(reference)[:, None] - compute_centres(detected))
    errors = []
    while distance.size and distance.min() <= TOLERANCE_S:
        row, column = np.unravel_index(distance.argmin(), distance.shape)
        errors.append(detected[column] - reference[row])
        distance[row], distance[:, column] = np.inf, np.inf
        detected[column] = -1
    inside = (compute_centres(detected) > first_s) & (compute_centres(detected) < last_s)
    return errors, len(reference) - len(errors), int(inside.sum())


def run_benchmark(data, part="test", delineate=lambda ecg: hg.delineate(ecg.select(["II"]))):
    totals = {wave: [[], 0, 0] for wave in ("p", "qrs", "t")}
    for number in list_ludb_records(data / "ludb", part):
        ecg, marks = read_ludb_record(data / "ludb", number)
        times = np.concatenate(list(marks["II"].values()))
        for wave, detected in _extract_waves(delineate(ecg)).items():
            reference = marks["II"][wave][:, ::2].copy()
            if wave == "t":
                reference[:, 0] = np.nan
            reference = reference[~np.isnan(reference).all(axis=1)]
            counts = _match_waves(reference, detected.copy(), np.nanmin(times), np.nanmax(times))
            totals[wave] = [a + b for a, b in zip(totals[wave], counts, strict=True)]
    rows = {}
    for wave, (errors, missed, false_positives) in totals.items():
        ms = pd.DataFrame(np.array(errors) * 1000)
        rows[wave.upper()] = {
            "waves": len(errors) + missed,
            "F1": 2 * len(errors) / (2 * len(errors) + missed + false_positives),
            "onset error, ms": ms[0].mean(),
            "onset SD": ms[0].std(),
            "end error, ms": ms[1].mean(),
            "end SD": ms[1].std(),
        }
    return pd.DataFrame(rows).T
