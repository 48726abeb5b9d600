"""Percent of LUDB edits within 10 ms, 3 bpm or 10 degrees of target, with other values unchanged.

The package's delineator drives each edit. The result is measured twice: from the cardiologists'
lead II annotations mapped through the time warp, and by delineating the edited ECG. Each is
compared with its own measurement of the original, because the two differ slightly before any edit.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

import heartglass as hg
from heartglass.edits.editing import EDITS, apply_edit, get_current_value
from heartglass.edits.trace import InfeasibleEditError, Trace
from heartglass.waves.beats import Beats
from recipes.datasets.wave_annotations import list_ludb_records, read_ludb_record

CHANGES = {"pr": (-30, 80), "qrs": (-15, 40), "qt": (-40, 60), "rate": (-15, 30), "axis": (-45, 45)}
TOLERANCES = {"pr": 10, "qrs": 10, "jt": 10, "heart_rate": 3, "axis": 10}


def convert_annotations_to_beats(marks):
    """Convert the cardiologists' annotations of one lead to `Beats`."""
    p, qrs, t = (marks[wave][~np.isnan(marks[wave][:, 2])] for wave in ("p", "qrs", "t"))
    qrs = qrs[~np.isnan(qrs[:, 0])]

    def find_nearest(waves, low, high):
        rows = [waves[(waves[:, 1] > r + low) & (waves[:, 1] < r + high)] for r in qrs[:, 1]]
        return np.array([row[-1 if low < 0 else 0] if len(row) else [np.nan] * 3 for row in rows])

    p, t = find_nearest(p, -0.4, 0), find_nearest(t, 0, 0.55)
    typical, certainty = np.ones(len(qrs), bool), dict.fromkeys(("p", "qrs", "t"), 1.0)
    return Beats(p[:, 0], p[:, 2], *qrs.T, t[:, 2], np.empty((0, 2)), typical, certainty)


def warp_annotations(annotated, edited):
    """Apply the time warp of the edit to the annotations."""
    if edited.time_map is None:
        return annotated
    ventricular, atrial = edited.time_map.ventricular, edited.time_map.atrial
    moved = {
        k: ventricular(getattr(annotated, k)) for k in ("qrs_on", "r_peak", "qrs_off", "t_off")
    }
    moved |= {k: atrial(getattr(annotated, k)) for k in ("p_on", "p_off")}
    in_record = moved["qrs_off"] < edited.independent_ecg.seconds
    return replace(
        annotated,
        typical=annotated.typical[in_record],
        **{k: v[in_record] for k, v in moved.items()},
    )


def _extract_measurements(m):
    values = pd.Series(
        {k: getattr(m, k) for k in ("pr", "qrs", "qt", "heart_rate", "axis")}, dtype=float
    )
    return pd.concat([values, pd.Series({"jt": values["qt"] - values["qrs"]})])


def _check_edit(name, change, before, after):
    """Return whether the target was reached, and whether the other measurements were preserved."""
    expected, key = before.copy(), {"qt": "jt"}.get(name, EDITS[name].measurement)
    expected[key] += change
    if name == "rate":  # A rate edit preserves QTc.
        expected["jt"] = before["qt"] * (before[key] / expected[key]) ** (1 / 3) - before["qrs"]
    error = after - expected
    error["axis"] = (error["axis"] + 180) % 360 - 180
    within = pd.Series(
        {k: abs(error[k]) <= TOLERANCES[k] for k in TOLERANCES if not np.isnan(before[k])}
    )
    return (within[key], within.drop(key).all()) if key in within else (np.nan, np.nan)


def run_benchmark(data, part="test"):
    rows = []
    for number in list_ludb_records(data / "ludb", part):
        ecg, marks = read_ludb_record(data / "ludb", number)
        trace, annotated = Trace.from_ecg(ecg), convert_annotations_to_beats(marks["II"])
        before = (
            _extract_measurements(hg.measure(ecg, beats=annotated)),
            _extract_measurements(trace.measurements),
        )
        for name, changes in CHANGES.items():
            for change in (
                changes if (present := get_current_value(trace, name)) is not None else ()
            ):
                value = (present + change + 180) % 360 - 180 if name == "axis" else present + change
                try:
                    edited = apply_edit(trace, name, value)
                except InfeasibleEditError:
                    rows.append([name, True, *[np.nan] * 4])
                    continue
                after = (
                    hg.measure(edited.ecg, beats=warp_annotations(annotated, edited)),
                    hg.measure(edited.ecg),
                )
                outcomes = [
                    _check_edit(name, change, b, _extract_measurements(a))
                    for b, a in zip(before, after, strict=True)
                ]
                rows.append([name, False, *outcomes[0], *outcomes[1]])
    columns = ["refused", "lands, marks", "rest stays, marks", "lands, ours", "rest stays, ours"]
    table = pd.DataFrame(rows, columns=["edit", *columns]).set_index("edit").astype(float)
    groups = table.groupby("edit", sort=False)
    return (100 * groups.mean()).round(0).assign(edits=groups.size())
