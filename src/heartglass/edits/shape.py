"""Edits of wave amplitude and morphology. They preserve the wave boundaries."""

from dataclasses import replace
from typing import Literal

import numpy as np

from heartglass.ecg.filters import compute_moving_average, interpolate_samples, smooth_triangular
from heartglass.ecg.leads import has_frontal_plane
from heartglass.edits.template import build_normal_shapes, render_shape
from heartglass.edits.territory import (
    Territory,
    build_projection_matrix,
    get_limb_projection,
    restrict_to_territory,
    select_measured_leads,
)
from heartglass.edits.trace import (
    InfeasibleEditError,
    Trace,
    check_range,
    require_measurement,
    subtract_chords,
)
from heartglass.waves.median import estimate_isoelectric_line

Amount = float | Literal["normal"]
_NORMAL_PR_S, _NORMAL_P_S = 0.16, 0.105
_MAX_RR_RANGE_S = 0.08
# From QRS onset to J: the whole complex, and the part that an axis edit changes.
_AXIS_WEIGHTS = np.array([[1] * 9, [0, 0, 0.1, 0.5, 0.9, 1, 1, 0.7, 0]], np.float32)


def build_window(trace: Trace, corners: list[np.ndarray]) -> np.ndarray:
    """A tapered window per beat: 1 between the two inner `corners`, and 0 at the two outer."""
    knots = np.maximum.accumulate(np.stack(corners, axis=1).ravel())
    ramp = np.interp(trace.times, knots, np.tile([0, 1, 1, 0], len(corners[0])))
    return np.sin(np.pi / 2 * ramp, dtype=np.float32) ** 2


def _list_jt_spans(trace: Trace) -> tuple[np.ndarray, np.ndarray]:
    """Return the J points and JT intervals, with those of a beat whose QRS precedes the record.

    That beat is located by extrapolation, which requires a regular rhythm.
    """
    j, jt = trace.beats.qrs_off, trace.t_ends - trace.beats.qrs_off
    rr = np.diff(j[:4])
    if np.ptp(rr) > _MAX_RR_RANGE_S or not -jt[0] < j[0] - rr[0] < j[0] - jt[0] - 0.1:
        return j, jt
    return np.append(j[0] - rr[0], j), np.append(jt[0], jt)


def build_st_window(trace: Trace) -> np.ndarray:
    j, jt = _list_jt_spans(trace)
    return build_window(trace, [j - 0.03, j, j + 0.3 * jt, j + 0.85 * jt])


def build_t_window(trace: Trace) -> np.ndarray:
    j, jt = _list_jt_spans(trace)
    return build_window(trace, [j + 0.25 * jt, j + 0.62 * jt, j + 0.72 * jt, j + jt])


def extract_p_waves(trace: Trace) -> np.ndarray:
    return subtract_chords(trace.denoised_signal, trace.independent_ecg.fs, *trace.p_spans.T)


def extract_qrs_waves(trace: Trace) -> np.ndarray:
    """The QRS complexes minus the line from onset to J, which excludes the ST level."""
    return subtract_chords(
        trace.denoised_signal,
        trace.independent_ecg.fs,
        trace.beats.qrs_on,
        trace.beats.qrs_off,
    )


def _extract_t_waves(trace: Trace, beat_signal: np.ndarray) -> np.ndarray:
    """The T waves minus the line from QRS onset to T end, tapered to zero in the ST segment."""
    (j, jt), fs = _list_jt_spans(trace), trace.independent_ecg.fs
    waves = subtract_chords(beat_signal, fs, trace.beats.qrs_on, trace.t_ends)
    if len(j) > len(trace.beats):
        end = round((j[0] + jt[0]) * fs)
        waves[:, :end] = beat_signal[:, :end] - beat_signal[:, [end]]
    waves *= build_window(trace, [j + 0.2 * jt, j + 0.55 * jt, j + jt, j + jt])
    # Without smoothing, a large factor would amplify the noise and the corner at the T end.
    return smooth_triangular(waves, fs, 0.02)


def _render_normal_wave(
    trace: Trace, wave: str, starts: np.ndarray, stops: np.ndarray
) -> np.ndarray:
    return render_shape(
        build_normal_shapes(trace.independent_ecg, trace.beats)[wave], trace.times, starts, stops
    )


def _scale_waves(trace: Trace, waves: np.ndarray, factor: float, leads: Territory) -> Trace:
    return trace.add_signal(restrict_to_territory(trace, (factor - 1) * waves, leads))


def set_p_wave(trace: Trace, amount: Amount, leads: Territory = None) -> Trace:
    """Scale the P waves (0 removes them), or make them normal, restoring them where absent."""
    if amount == "normal":
        if trace.timing.pr is None:
            return _restore_p_waves(trace, leads)
        normal = _render_normal_wave(trace, "p", *trace.beats.p_waves.T)
        return trace.add_signal(
            restrict_to_territory(trace, normal - extract_p_waves(trace), leads)
        )
    check_range("p_wave", amount, -4, 4, " times its height")
    if not len(trace.beats.p_waves):
        raise InfeasibleEditError('the ECG has no P waves to scale. p_wave="normal" restores them.')
    edited = _scale_waves(trace, extract_p_waves(trace), amount, leads)
    return (
        _set_p_boundaries(edited, np.full(len(trace.beats), np.nan))
        if amount == 0 and leads is None
        else edited
    )


def _set_p_boundaries(trace: Trace, p_on: np.ndarray) -> Trace:
    p_off = p_on + _NORMAL_P_S
    spans = np.stack([p_on, p_off], axis=1)[~np.isnan(p_on)]
    return replace(trace, beats=replace(trace.beats, p_on=p_on, p_off=p_off, p_waves=spans))


def _restore_p_waves(trace: Trace, leads: Territory) -> Trace:
    """Flatten the TQ segments to remove fibrillatory waves, and insert a P wave per beat."""
    beats, signal = trace.beats, trace.denoised_signal
    starts = np.append(max(beats.qrs_on[0] - 0.2, 0), trace.t_ends)
    stops = np.append(beats.qrs_on, min(trace.t_ends[-1] + 0.2, trace.independent_ecg.seconds))
    p_on = beats.qrs_on - _NORMAL_PR_S
    can_insert = beats.typical & (p_on > np.append(0, beats.qrs_off[:-1] + 0.05))
    if not can_insert.any():
        raise InfeasibleEditError(
            'p_wave="normal" cannot insert P waves: the RR intervals are too short.'
        )
    restored = _render_normal_wave(trace, "p", p_on[can_insert], p_on[can_insert] + _NORMAL_P_S)
    change = restored - subtract_chords(signal, trace.independent_ecg.fs, starts, stops)
    return _set_p_boundaries(
        trace.add_signal(restrict_to_territory(trace, change, leads)),
        np.where(can_insert, p_on, np.nan),
    )


def set_qrs_shape(trace: Trace, amount: Amount, leads: Territory = None) -> Trace:
    """Scale the QRS voltage, or give every QRS the normal shape and voltage at its own width."""
    if amount != "normal":
        check_range("qrs_shape", amount, 0.1, 4, " times its voltage")
        return _scale_waves(trace, extract_qrs_waves(trace), amount, leads)
    on, off = trace.beats.qrs_on, trace.beats.qrs_off
    normal = subtract_chords(
        _render_normal_wave(trace, "qrs", on, off), trace.independent_ecg.fs, on, off
    )
    return trace.add_signal(restrict_to_territory(trace, normal - extract_qrs_waves(trace), leads))


def set_axis(trace: Trace, degrees: float) -> Trace:
    """Turn the net QRS area in the frontal plane. The chest leads, P and T are unchanged.

    As in a fascicular block, the start of the QRS is kept and its later forces change. A rigid
    rotation of the loop would give Q waves that natural axis deviation lacks.
    """
    check_range("axis", degrees, -180, 180, " degrees")
    if not has_frontal_plane(trace.recorded_leads):
        raise InfeasibleEditError(
            f"`axis` requires two limb leads; got {', '.join(trace.recorded_leads)}."
        )
    angles = np.radians([require_measurement(trace.measurements.axis, "the axis"), degrees])
    beats, ecg = trace.beats, trace.independent_ecg
    on, off = beats.qrs_on[beats.typical], beats.qrs_off[beats.typical]
    rows, from_vector = get_limb_projection(trace)
    limb = trace.denoised_signal[rows] - estimate_isoelectric_line(ecg.signal[rows], ecg.fs, beats)
    vector = np.linalg.inv(from_vector) @ limb
    is_qrs, late = render_shape(_AXIS_WEIGHTS, trace.times, on, off)
    # The change follows the length of the patient's own vector, so it adds no peak of its own.
    profile = late * compute_moving_average(np.linalg.norm(vector, axis=0), ecg.fs, 0.03)
    area_change = np.linalg.norm(vector @ is_qrs) * np.diff([np.cos(angles), np.sin(angles)])
    change = np.zeros_like(ecg.signal)
    change[rows] = from_vector @ area_change * profile / max(profile.sum(), 1e-9)
    return trace.add_signal(change)


def set_st_level(trace: Trace, level: Amount, leads: Territory = None) -> Trace:
    """Set the ST level, in mV at 60 ms after the J point, or give the segment its normal shape.

    aVR gets the reciprocal change, unless it is the only lead in `leads`.
    """
    window, beats, ecg = build_st_window(trace), trace.beats, trace.independent_ecg
    if level == "normal":
        j, jt = _list_jt_spans(trace)
        # Clamp the difference before J to its value at J, so that the end of the QRS is preserved.
        difference = _render_normal_wave(trace, "st_t", j - 1e-6, j + jt)
        difference += estimate_isoelectric_line(ecg.signal, ecg.fs, beats) - trace.denoised_signal
        beat = np.maximum(np.searchsorted(j - 0.04, trace.times) - 1, 0)
        first, last = np.ceil(j * ecg.fs)[beat], (j + 0.3 * jt)[beat] * ecg.fs
        difference = interpolate_samples(
            difference, np.clip(np.arange(ecg.samples), first, np.maximum(last, first))
        )
        return trace.add_signal(restrict_to_territory(trace, difference * window, leads))
    check_range("st", level, -1, 1, " mV")
    target_leads = select_measured_leads(trace, leads)
    shifts = [level - trace.measurements.leads[lead].st_60 for lead in target_leads]
    return trace.add_signal(np.outer(build_projection_matrix(trace, target_leads) @ shifts, window))


def set_t_wave(trace: Trace, amount: Amount, leads: Territory = None) -> Trace:
    """Scale the T waves (-1 inverts them), or make them normal."""
    waves = _extract_t_waves(trace, trace.denoised_signal)
    if amount != "normal":
        check_range("t_wave", amount, -4, 4, " times its height")
        return _scale_waves(trace, waves, amount, leads)
    j, jt = _list_jt_spans(trace)
    normal = _extract_t_waves(trace, _render_normal_wave(trace, "st_t", j, j + jt))
    return trace.add_signal(restrict_to_territory(trace, normal - waves, leads))
