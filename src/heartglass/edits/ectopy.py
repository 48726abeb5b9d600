"""Insertion and removal of premature ventricular beats."""

from dataclasses import replace
from typing import Any

import numpy as np

from heartglass.edits.template import render_shape
from heartglass.edits.trace import InfeasibleEditError, Trace, check_range, subtract_chords
from heartglass.waves.beats import BOUNDARIES
from heartglass.waves.median import compute_median_beat

# Signed QRS peaks in mV of a beat from the right ventricular outflow tract.
_ECTOPIC_MV = {"I": 0.4, "II": 1.7, "III": 1.3, "aVR": -1.05, "aVL": -0.45, "aVF": 1.5}
_ECTOPIC_MV |= {"V1": -1.3, "V2": -1.9, "V3": -0.9, "V4": 0.7, "V5": 1.3, "V6": 1.3}
_ECTOPIC_QRS_S, _ECTOPIC_JT_S, _COUPLING_FRACTION = 0.15, 0.28, 0.62
_PREMATURE_FRACTION = 0.92


def insert_ectopic_beat(trace: Trace, time_s: float) -> Trace:
    """Replace the beat nearest to `time_s` with a premature ventricular beat and its pause."""
    beats, ecg = trace.beats, trace.independent_ecg
    check_range("ectopic_beat", time_s, 0, ecg.seconds, " s")
    index = max(int(np.abs(beats.r_peak - time_s).argmin()), 1)
    previous, replaced = beats.qrs_on[index - 1 : index + 1]
    onset = max(previous + _COUPLING_FRACTION * (replaced - previous), trace.t_ends[index - 1])
    j, t_end = onset + _ECTOPIC_QRS_S, onset + _ECTOPIC_QRS_S + _ECTOPIC_JT_S
    if onset > replaced - 0.04 or t_end > np.append(beats.qrs_on, np.inf)[index + 1]:
        raise InfeasibleEditError("ectopic_beat does not fit: the RR intervals are too short.")
    phase = np.linspace(0, 1, 64)
    heights = [_ECTOPIC_MV.get(lead, _ECTOPIC_MV["II"]) for lead in ecg.leads]
    qrs = np.outer(heights, np.sin(np.pi * phase**1.2) ** 2)
    discordant_t = np.outer(heights, -0.35 * np.sin(np.pi * phase**1.3))
    change = render_shape(qrs, trace.times, np.array([onset]), np.array([j]))
    change += render_shape(discordant_t, trace.times, np.array([j]), np.array([t_end]))
    # The sinus P wave stays, hidden in the ectopic beat, as in a full compensatory pause.
    change -= subtract_chords(
        trace.denoised_signal, ecg.fs, np.array([replaced]), trace.t_ends[[index]]
    )
    values = {"p_on": np.nan, "p_off": np.nan, "qrs_on": onset, "r_peak": (onset + j) / 2}
    values |= {"qrs_off": j, "t_off": t_end, "typical": False}
    columns = {name: getattr(beats, name).copy() for name in values}
    for name, value in values.items():
        columns[name][index] = value
    return replace(trace.add_signal(change), beats=replace(beats, **columns))


def _find_ectopic_beats(trace: Trace) -> np.ndarray:
    """Return the indices of the atypical beats that are premature, or that start the record."""
    beats = trace.beats
    rr = np.diff(beats.r_peak)
    # In bigeminy the median RR is a coupling interval or a pause, so the next RR also counts.
    limit = _PREMATURE_FRACTION * np.maximum(np.append(rr[1:], 0), np.median(rr))
    return np.flatnonzero(~beats.typical & np.append(True, rr < limit))


def count_ectopic_beats(trace: Trace) -> float:
    return len(_find_ectopic_beats(trace))


def _remove_ectopic_beats(trace: Trace, indices: np.ndarray) -> Trace:
    """Replace the beats with the median beat, at the times that their neighbours imply."""
    beats, ecg = trace.beats, trace.independent_ecg
    median, kept = compute_median_beat(ecg, beats), np.setdiff1d(np.arange(len(beats)), indices)
    if len(kept) < 2:
        raise InfeasibleEditError("ectopic_count cannot be reduced: under 2 beats would remain.")
    cycle_s = np.median(np.diff(beats.r_peak[kept]) / np.diff(kept))
    peaks = np.interp(indices, kept, beats.r_peak[kept])
    peaks += cycle_s * (indices - indices.clip(kept[0], kept[-1]))
    # An interpolated beat has no pause, so no normal beat replaces it.
    has_room = np.abs(peaks[:, None] - beats.r_peak[kept]).min(axis=1) > 0.7 * cycle_s
    starts = peaks - median.r_peak
    starts = starts[
        has_room & (starts + median.qrs_on > 0) & (starts + median.qrs_off < ecg.seconds)
    ]
    first = np.fmin(median.p_on, median.qrs_on) - 0.02
    last = np.fmax(median.t_off, median.qrs_off + 0.25)
    beat = median.slice_interval(first, last)
    beat = beat - np.linspace(beat[:, 0], beat[:, -1], beat.shape[1], axis=1)
    first = max(round(first * ecg.fs), 0) / ecg.fs
    stops = starts + first + (beat.shape[1] - 1) / ecg.fs
    change = render_shape(beat, trace.times, starts + first, stops)
    spans = beats.qrs_on[indices] - 0.01, trace.t_ends[indices]
    change -= subtract_chords(trace.denoised_signal, ecg.fs, *spans)

    columns: dict[str, Any] = {
        name: np.append(getattr(beats, name)[kept], starts + getattr(median, name))
        for name in BOUNDARIES
    }
    columns["typical"] = np.append(beats.typical[kept], np.ones(len(starts), bool))
    columns = {name: column[np.argsort(columns["r_peak"])] for name, column in columns.items()}
    p_waves = np.c_[columns["p_on"], columns["p_off"]][~np.isnan(columns["p_on"])]
    return replace(trace.add_signal(change), beats=replace(beats, **columns, p_waves=p_waves))


def set_ectopic_count(trace: Trace, count: float) -> Trace:
    """Remove the last ectopic beats, or insert evenly spaced ones, until there are `count`."""
    check_range("ectopic_count", count, 0, len(trace.beats), " beats")
    indices, count = _find_ectopic_beats(trace), round(count)
    if count < len(indices):
        return _remove_ectopic_beats(trace, indices[count:])
    # A new beat needs normal neighbours: one sets its coupling interval, and one ends its pause.
    is_typical = trace.beats.typical
    eligible = np.flatnonzero(is_typical[:-2] & is_typical[1:-1] & is_typical[2:]) + 1
    spaced: list[int] = []
    for index in eligible.tolist():
        spaced += [index] * (not spaced or index > spaced[-1] + 1)
    if (missing_count := count - len(indices)) > len(spaced):
        raise InfeasibleEditError(
            f"ectopic_count must be at most {len(indices) + len(spaced)} for this ECG; got {count}."
        )
    for position in (np.arange(missing_count) + 0.5) * len(spaced) / max(missing_count, 1):
        trace = insert_ectopic_beat(trace, trace.beats.r_peak[spaced[int(position)]])
    if (achieved := count_ectopic_beats(trace)) != count:
        raise InfeasibleEditError(
            f"ectopic_count of {count} does not fit: only {achieved} beats would be premature."
        )
    return trace
