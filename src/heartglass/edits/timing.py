"""Edits of intervals, rate and rhythm, and their shams."""

from collections.abc import Callable

import numpy as np

from heartglass.clinical.measurements import compute_rr_irregularity
from heartglass.edits.trace import InfeasibleEditError, Trace, check_range, require_measurement
from heartglass.edits.warp import RetimingPlan, repeat_cycles, warp_trace

_MIN_JT_MS = 100
_SHAM_SHIFT_S = 0.04


def set_pr_interval(trace: Trace, pr_ms: float) -> Trace:
    """Shift the P waves. The QRS complexes are fixed, so rate and rhythm are unchanged."""
    check_range("pr", pr_ms, 80, 600, " ms")
    change_ms = pr_ms - require_measurement(trace.timing.pr, "PR")
    return warp_trace(trace, RetimingPlan(trace.beats.qrs_on, pr_change=change_ms / 1000))


def set_qrs_duration(trace: Trace, qrs_ms: float) -> Trace:
    """Stretch the typical QRS complexes from their onsets. PR and JT are fixed, so QT changes."""
    check_range("qrs", qrs_ms, 50, 240, " ms")
    factor = qrs_ms / require_measurement(trace.timing.qrs, "QRS")
    return warp_trace(trace, RetimingPlan(trace.beats.qrs_on, qrs_factor=factor))


def _compute_jt_factor(trace: Trace, qt_ms: float) -> float:
    qrs_ms = require_measurement(trace.timing.qrs, "QRS")
    if qt_ms - qrs_ms < _MIN_JT_MS:
        raise InfeasibleEditError(
            f"a QT of {qt_ms:.0f} ms is too short: with a QRS of {qrs_ms:.0f} ms, `qt` must be "
            f"at least {qrs_ms + _MIN_JT_MS:.0f} ms."
        )
    return (qt_ms - qrs_ms) / (require_measurement(trace.timing.qt, "QT") - qrs_ms)


def set_qt_interval(trace: Trace, qt_ms: float) -> Trace:
    """Stretch the ST segments and T waves. The QRS is unchanged."""
    check_range("qt", qt_ms, 180, 800, " ms")
    return warp_trace(
        trace, RetimingPlan(trace.beats.qrs_on, jt_factor=_compute_jt_factor(trace, qt_ms))
    )


def set_qtc_interval(trace: Trace, qtc_ms: float) -> Trace:
    """Set QT so that its Fridericia correction is `qtc_ms`."""
    check_range("qtc", qtc_ms, 250, 750, " ms")
    return set_qt_interval(
        trace, qtc_ms * (60 / require_measurement(trace.timing.heart_rate, "the rate")) ** (1 / 3)
    )


def set_heart_rate(trace: Trace, bpm: float) -> Trace:
    """Scale every RR interval. PR, QRS and QTc are unchanged.

    The record length is unchanged: cycles are repeated for a higher rate and dropped for a lower.
    """
    check_range("rate", bpm, 25, 250, " bpm")
    factor = require_measurement(trace.timing.heart_rate, "the rate") / bpm
    qt_ms = trace.timing.qt
    jt_factor = _compute_jt_factor(trace, qt_ms * factor ** (1 / 3)) if qt_ms else factor ** (1 / 3)
    source = (
        repeat_cycles(trace, trace.independent_ecg.seconds / factor + 2) if factor < 1 else trace
    )
    onsets = source.beats.qrs_on
    start = onsets[0] * min(factor, 1)
    # Refit `factor` to the mean rate of the beats that remain inside the record.
    for _ in range(2):
        retained = onsets[
            start + (onsets - onsets[0]) * factor < trace.independent_ecg.seconds - 0.1
        ]
        factor = 60 / bpm / np.diff(retained).mean() if len(retained) > 1 else factor
    plan = RetimingPlan(start + (onsets - onsets[0]) * factor, jt_factor=jt_factor)
    return warp_trace(source, plan, samples=trace.independent_ecg.samples)


def set_rr_irregularity(trace: Trace, percent: float, rng: np.random.Generator) -> Trace:
    """Set the RR irregularity to `percent`, at the same mean rate."""
    check_range("rhythm", percent, 0, 40, "%")
    onsets = trace.beats.qrs_on
    rr = np.diff(onsets)
    current, mean = require_measurement(compute_rr_irregularity(rr), "the rhythm"), rr.mean()
    if percent <= current:
        rr = mean + (rr - mean) * percent / max(current, 1e-9)
    else:
        min_rr = min(np.median(trace.t_ends - onsets) + 0.03, 0.85 * mean)
        pattern = rng.permutation(np.linspace(-1, 1, len(rr)))
        candidates = np.maximum(rr + np.linspace(0, 0.9, 46)[:, None] * mean * pattern, min_rr)
        candidates *= mean / candidates.mean(axis=1, keepdims=True)
        achieved = np.median(np.abs(np.diff(candidates)), axis=1) / mean * 100
        rr = candidates[np.abs(achieved - percent).argmin()]
    return warp_trace(trace, RetimingPlan(onsets[0] + np.concatenate([[0], np.cumsum(rr)])))


def shift_randomly(trace: Trace, rng: np.random.Generator) -> Trace:
    """Shift the whole record by a random, clinically irrelevant offset of up to `_SHAM_SHIFT_S`."""
    onsets = trace.beats.qrs_on
    earliest = -min(_SHAM_SHIFT_S, onsets[0] / 2)
    latest = min(_SHAM_SHIFT_S, (trace.independent_ecg.seconds - trace.beats.qrs_off[-1]) / 2)
    return warp_trace(trace, RetimingPlan(onsets + rng.uniform(earliest, latest)))


def revert_timing_edit(
    trace: Trace, edited: Trace, undo: Callable[[Trace], Trace] | None, rng: np.random.Generator
) -> Trace:
    """Revert the timing edit that produced `edited` from `trace`.

    `undo` restores the original value; if None, the original QRS onsets are restored. The result is
    shifted, because a real edit also moves waves relative to the sampling grid.
    """
    return shift_randomly(
        undo(edited) if undo else warp_trace(edited, RetimingPlan(trace.beats.qrs_on)), rng
    )
