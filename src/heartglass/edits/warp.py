"""Time warping, which implements every timing edit.

The ventricular signal is warped piecewise linearly between wave boundaries, and diastole absorbs
the difference. P waves are extracted first and added back, so one can overlap a T wave.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from heartglass.ecg.filters import compute_moving_average, interpolate_samples
from heartglass.edits.trace import EditTimeMap, InfeasibleEditError, Trace
from heartglass.waves.beats import BOUNDARIES, Beats

_ONSET, _J, _T_END = 0, 3, 4
_QRS_HEAD_S, _QRS_MARGIN_S = 0.04, 0.012
_MIN_DIASTOLE_S = 0.01
_MIN_PR_SEGMENT_S = 0.016


@dataclass(frozen=True)
class RetimingPlan:
    """New onsets (one per beat), and the changes that all beats share. Times are in seconds."""

    onsets: np.ndarray
    qrs_factor: float = 1.0
    jt_factor: float = 1.0
    pr_change: float = 0.0


def _compute_knots(trace: Trace, plan: RetimingPlan) -> tuple[np.ndarray, np.ndarray]:
    """Original and new knot times, (beats, knots). The last two bound the elastic diastole."""
    beats, seconds = trace.beats, trace.independent_ecg.seconds
    # An ectopic beat keeps its own width.
    qrs = (beats.qrs_off - beats.qrs_on) * np.where(beats.typical, plan.qrs_factor, 1)
    jt = (trace.t_ends - beats.qrs_off) * plan.jt_factor
    last_cycle = max(seconds - beats.qrs_on[-1], trace.t_ends[-1] - beats.qrs_on[-1] + 0.1)
    old_next = np.append(beats.qrs_on[1:], beats.qrs_on[-1] + last_cycle)
    last_cycle = max(last_cycle, seconds - plan.onsets[-1], qrs[-1] + jt[-1] + 0.05)
    new_next = np.append(plan.onsets[1:], plan.onsets[-1] + last_cycle)

    max_jt = new_next - plan.onsets - qrs - _MIN_DIASTOLE_S
    if (max_jt < 0.02).any() or np.mean((max_jt < jt - 0.005)[:-1]) > 0.5:
        raise InfeasibleEditError(
            "the T waves would overlap the next QRS. Request a smaller change."
        )
    j = plan.onsets + qrs
    t_end = j + np.minimum(jt, max_jt)
    diastole = np.maximum(np.minimum(old_next - trace.t_ends, new_next - t_end), 0)
    after_t, before_qrs = np.minimum(0.08, diastole / 4), np.minimum(0.2, diastole / 3)
    # Conduction delays leave the start of the QRS intact, and its flat end is a margin of the
    # delineator. Neither is scaled.
    shorter = np.minimum(qrs, beats.qrs_off - beats.qrs_on)
    head, edge = np.minimum(_QRS_HEAD_S, 0.45 * shorter), np.minimum(_QRS_MARGIN_S, shorter / 6)

    def stack_knots(
        onset: np.ndarray, j: np.ndarray, t: np.ndarray, after: np.ndarray
    ) -> np.ndarray:
        return np.stack([onset, onset + head, j - edge, j, t, t + after_t, after - before_qrs], 1)

    old = stack_knots(beats.qrs_on, beats.qrs_off, trace.t_ends, old_next)
    return old, stack_knots(plan.onsets, j, t_end, new_next)


def _map_times(times: np.ndarray, source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Interpolate `times` from `source` to `target` knots, with slope 1 outside the knots."""
    return times + np.interp(times, source.ravel(), (target - source).ravel())


def _move_p_waves(trace: Trace, plan: RetimingPlan, old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """The new (onset, end) of every P wave. A conducted one moves with its QRS."""
    beats = trace.beats
    on, off = beats.p_waves.reshape(-1, 2).T
    beat = np.minimum(np.searchsorted(beats.qrs_on, on), len(beats) - 1)
    conducted = np.isin(on, beats.p_on)
    anchor = np.where(conducted, on + (plan.onsets - beats.qrs_on)[beat], _map_times(on, old, new))
    start = anchor - plan.pr_change
    segment = np.clip(beats.qrs_on[beat] - off, 0, _MIN_PR_SEGMENT_S)
    end = np.minimum(start + off - on, np.where(conducted, plan.onsets[beat] - segment, np.inf))
    has_previous = conducted & (beat > 0)
    if (
        has_previous.any()
        and np.median(start[has_previous] - new[beat[has_previous] - 1, _J]) < 0.08
    ):
        raise InfeasibleEditError(
            "the P waves would overlap the beat before. Request a smaller change."
        )
    return np.stack([start, np.maximum(end, start + 0.02)], axis=1)


def warp_trace(trace: Trace, plan: RetimingPlan, *, samples: int | None = None) -> Trace:
    """Apply `plan`. `samples` is the output length, by default the input's."""
    old, new = _compute_knots(trace, plan)
    ventricular, atrial, upsampled_fs = trace.components
    fs, beats = trace.independent_ecg.fs, trace.beats
    times = np.arange(samples or trace.independent_ecg.samples) / fs
    # Smoothing the time map keeps the signal's derivative continuous.
    source = times + compute_moving_average(_map_times(times, new, old) - times, fs, 0.009)
    # The noise moves with its beat by whole samples, and is not stretched.
    beat = np.searchsorted(new[:-1, -2:].mean(axis=1), times)
    shifts = np.round((old - new)[:, _ONSET] * fs).astype(int)
    noise = trace.noise.take(np.arange(len(times)) + shifts[beat], axis=1, mode="wrap")
    signal = interpolate_samples(ventricular, source * upsampled_fs) + noise

    p_waves = _move_p_waves(trace, plan, old, new)
    time_map = EditTimeMap(*[partial(_map_times, source=old, target=new)] * 2)
    if len(p_waves):
        spans = np.maximum.accumulate((p_waves + trace.p_spans - beats.p_waves).ravel())
        signal += interpolate_samples(
            atrial, _map_times(times, spans, trace.p_spans.ravel()) * upsampled_fs
        )
        time_map = time_map._replace(
            atrial=partial(_map_times, source=trace.p_spans.ravel(), target=spans)
        )

    conducted = np.vstack([p_waves, [np.nan, np.nan]])[
        np.searchsorted(beats.p_waves[:, 0], beats.p_on)
    ]
    moved = replace(
        beats,
        p_on=conducted[:, 0],
        p_off=conducted[:, 1],
        qrs_on=new[:, _ONSET],
        r_peak=_map_times(beats.r_peak, old, new),
        qrs_off=new[:, _J],
        t_off=np.where(np.isnan(beats.t_off), np.nan, new[:, _T_END]),
        p_waves=p_waves,
    )
    return Trace(
        trace.independent_ecg.with_signal(signal),
        trace.leads,
        _crop_beats(moved, len(times) / fs),
        time_map,
        trace.valid,
        noise,
    )


def _crop_beats(beats: Beats, seconds: float) -> Beats:
    is_inside = (beats.qrs_on > 0) & (beats.qrs_off < seconds)
    if is_inside.sum() < 2:
        raise InfeasibleEditError("fewer than 2 beats would remain. Request a smaller change.")
    columns = {name: getattr(beats, name)[is_inside] for name in (*BOUNDARIES, "typical")}
    columns["t_off"][columns["t_off"] > seconds] = np.nan
    is_truncated = columns["p_on"] < 0
    columns["p_on"][is_truncated] = columns["p_off"][is_truncated] = np.nan
    is_complete = (beats.p_waves[:, 0] >= 0) & (beats.p_waves[:, 1] < seconds)
    return replace(beats, p_waves=beats.p_waves[is_complete], **columns)


def repeat_cycles(trace: Trace, seconds: float) -> Trace:
    """Extend the trace to at least `seconds` by repeating its complete cycles."""
    beats, fs, signal = trace.beats, trace.independent_ecg.fs, trace.denoised_signal
    first, last = np.maximum((beats.qrs_on[[0, -1]] * fs).astype(int) - 1, 0)
    copies = int(np.ceil(max(seconds * fs - trace.independent_ecg.samples, 0) / (last - first)))
    # A linear ramp removes the discontinuity that baseline wander would cause at each join.
    cycles = signal[:, first:last] + np.outer(
        signal[:, last] - signal[:, first], np.linspace(1, 0, last - first)
    )
    extended = np.hstack([signal[:, :last], *[cycles] * copies, signal[:, last:]])

    period = (last - first) / fs
    shifts = np.arange(copies + 1)[:, None] * period

    def tile_times(times: np.ndarray, shift: np.ndarray) -> np.ndarray:
        return np.append(times[:-1] + shift, times[-1] + shift[-1])

    columns: dict[str, Any] = {
        name: tile_times(getattr(beats, name), shifts) for name in BOUNDARIES
    }
    # At a join, the QRS is a copy of the first beat's and the P wave is a copy of the last beat's.
    for name in ("p_on", "p_off"):
        times = getattr(beats, name)
        columns[name] = np.append(times[0], times[1:] + shifts)
    part = np.searchsorted(beats.qrs_on[[0, -1]], beats.p_waves[:, 0])
    p_waves = [beats.p_waves[part == 0], *(beats.p_waves[part == 1] + shift for shift in shifts)]
    p_waves.append(beats.p_waves[part == 2] + shifts[-1])
    typical = tile_times(beats.typical, 0 * shifts) > 0
    beats = replace(beats, p_waves=np.concatenate(p_waves), typical=typical, **columns)
    noise = trace.noise[
        :, np.r_[:last, np.tile(np.arange(first, last), copies), last : signal.shape[1]]
    ]
    ecg = trace.independent_ecg.with_signal(extended + noise)
    return replace(trace, independent_ecg=ecg, beats=beats, known_noise=noise)
