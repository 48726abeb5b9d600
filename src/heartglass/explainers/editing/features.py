"""The ten contextual features, and the random perturbation of each.

A perturbation's size is the stated one times `amount`, which is drawn from 0.5 to 1.5 with either
sign. The paper adds offsets only; intervals here change their length.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from heartglass.edits import shape
from heartglass.edits.editing import apply_edit, apply_sham, get_current_value
from heartglass.edits.template import render_shape
from heartglass.edits.timing import shift_randomly
from heartglass.edits.trace import Trace, require_measurement
from heartglass.explainers.editing.interventions import Intervention, wrap_degrees

Perturbation = Callable[[Trace, float, np.random.Generator], Trace]
_CONTROL_NOISE_MV = 0.005
_IRREGULAR_PERCENT = 8


def apply_control_sham(trace: Trace, amount: float, rng: np.random.Generator) -> Trace:
    """Apply the sham of the non-timing features: a time shift plus imperceptible noise."""
    noise = rng.standard_normal(trace.independent_ecg.signal.shape, np.float32) * _CONTROL_NOISE_MV
    return shift_randomly(trace, rng).add_signal(noise)


@dataclass(frozen=True)
class ContextualFeature:
    """`phrase` is the name within a sentence; `positive_effect` describes a positive amount.

    `is_one_sided` returns whether only positive amounts are possible on a trace. `wave` is the key
    in `Beats.certainty` of the wave that the feature depends on.
    """

    title: str
    phrase: str
    size: str
    positive_effect: str
    wave: str
    perturb: Perturbation
    sham: Perturbation = apply_control_sham
    is_one_sided: Callable[[Trace], bool] = lambda trace: False


def _sample_lead_amounts(trace: Trace, amount: float, rng: np.random.Generator) -> np.ndarray:
    return amount + 0.5 * rng.standard_normal((len(trace.independent_ecg.leads), 1))


def _perturb_p_wave(trace: Trace, amount: float, rng: np.random.Generator) -> Trace:
    if trace.timing.pr is None:
        return Intervention("p_wave", "normal", fraction=amount / 1.5).apply(trace)
    return shape.set_p_wave(trace, 1 + 0.5 * amount)


def _perturb_qrs_shape(trace: Trace, amount: float, rng: np.random.Generator) -> Trace:
    waves = shape.extract_qrs_waves(trace)
    ripples = np.sin(np.outer([2, 3], np.linspace(0, np.pi, 32)))
    notches = 0.07 * np.ptp(waves, axis=1, keepdims=True) * rng.standard_normal((len(waves), 2))
    notches = render_shape(notches @ ripples, trace.times, trace.beats.qrs_on, trace.beats.qrs_off)
    return trace.add_signal(0.3 * _sample_lead_amounts(trace, amount, rng) * waves + notches)


def _perturb_st_segment(trace: Trace, amount: float, rng: np.random.Generator) -> Trace:
    return trace.add_signal(
        0.1 * _sample_lead_amounts(trace, amount, rng) * shape.build_st_window(trace)
    )


def _perturb_t_wave(trace: Trace, amount: float, rng: np.random.Generator) -> Trace:
    # Scaling alone would leave a flat T wave unchanged.
    offset = (
        0.05
        * rng.standard_normal((len(trace.independent_ecg.leads), 1))
        * shape.build_t_window(trace)
    )
    return shape.set_t_wave(trace, 1 + 0.5 * amount).add_signal(offset)


def _perturb_axis(trace: Trace, amount: float, rng: np.random.Generator) -> Trace:
    degrees = require_measurement(trace.measurements.axis, "the axis")
    return shape.set_axis(trace, wrap_degrees(degrees + 30 * amount))


def _perturb_interval(normal_ms: float, size_ms: float, current_ms: float, amount: float) -> float:
    """Shift by `amount` times `size_ms`, or toward `normal_ms` by the distance if that is larger.

    Far from normal a classifier's score saturates, so that a fixed size would measure no effect.
    """
    distance_ms = (normal_ms - current_ms) * np.sign(amount)
    return float(
        current_ms
        + max(size_ms * abs(amount), distance_ms * min(abs(amount) + 0.25, 1.1)) * np.sign(amount)
    )


def _make_timing_pair(
    edit: str, update: Callable[[float, float], float]
) -> tuple[Perturbation, Perturbation]:
    """Return a perturbation that sets `edit` to `update(current, amount)`, and its sham."""

    def make_perturbation(function: Callable[..., Trace]) -> Perturbation:
        def perturb_timing(trace: Trace, amount: float, rng: np.random.Generator) -> Trace:
            value = update(require_measurement(get_current_value(trace, edit), edit), amount)
            return function(trace, edit, value, seed=int(rng.integers(2**31)))

        return perturb_timing

    return make_perturbation(apply_edit), make_perturbation(apply_sham)


FEATURES = {
    "p_wave": ContextualFeature(
        "P wave", "the P waves", "50% of its height", "taller", "p", _perturb_p_wave,
        is_one_sided=lambda trace: trace.timing.pr is None,
    ),
    "pr_interval": ContextualFeature(
        "PR interval", "PR", "40 ms", "longer", "p",
        *_make_timing_pair("pr", partial(_perturb_interval, 160, 40)),
    ),
    "qrs_duration": ContextualFeature(
        "QRS duration", "QRS duration", "20 ms", "longer", "qrs",
        *_make_timing_pair("qrs", partial(_perturb_interval, 90, 20)),
    ),
    "qrs_shape": ContextualFeature(
        "QRS shape", "QRS shape", "30% of its voltage", "larger", "qrs", _perturb_qrs_shape
    ),
    "st_segment": ContextualFeature(
        "ST segment", "ST", "0.1 mV", "higher", "qrs", _perturb_st_segment
    ),
    "t_wave": ContextualFeature(
        "T wave", "the T waves", "50% of its height", "larger", "t", _perturb_t_wave
    ),
    "qt_interval": ContextualFeature(
        "QT interval", "QT", "40 ms", "longer", "t",
        *_make_timing_pair("qt", lambda ms, k: ms + 40 * k),
    ),
    "axis": ContextualFeature("Axis", "the axis", "30°", "more rightward", "qrs", _perturb_axis),
    "rate": ContextualFeature(
        "Rate", "the rate", "15% of the rate", "faster", "qrs",
        *_make_timing_pair("rate", lambda bpm, k: bpm * (1 + 0.15 * k)),
    ),
    "rhythm": ContextualFeature(
        "Rhythm", "the rhythm", "12 points of RR irregularity", "more irregular", "qrs",
        *_make_timing_pair("rhythm", lambda percent, k: float(np.clip(percent + 12 * k, 0, 40))),
        is_one_sided=lambda trace: (trace.timing.rr_irregularity or 0) < _IRREGULAR_PERCENT,
    ),
}  # fmt: skip
