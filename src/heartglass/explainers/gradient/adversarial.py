"""The smallest sample-level perturbation that flips a prediction: a measure of robustness."""

from dataclasses import dataclass, field
from typing import Unpack

import numpy as np

from heartglass.ecg import Ecg
from heartglass.ecg.filters import interpolate_gaps
from heartglass.ecg.leads import build_derivation_matrix, select_independent_leads
from heartglass.errors import HeartglassError
from heartglass.explainers.context import ExplanationContext
from heartglass.explainers.gradient import requirements
from heartglass.explainers.options import check_count, check_number, check_options
from heartglass.explainers.partition import AggregationOptions
from heartglass.explainers.result import AttributionMap, Explanation, build_explanation
from heartglass.results import NOT_SERIALIZED

_OVERSHOOT = 1.02
_MARGIN = 1e-3
_BISECTION_STEPS = 12
_MAX_REFINEMENTS = 4


@dataclass(frozen=True, eq=False, kw_only=True)
class AdversarialExample(Explanation):
    """`ecg` is the perturbed ECG and `after` its output.

    `map` and `values` are fractions of the perturbation's energy. If `flipped` is false, no
    perturbation within the limits crossed the threshold, and `ecg` is the last iterate.
    """

    flipped: bool
    threshold: float
    after: float
    rms_mv: float
    peak_mv: float
    ecg: Ecg = field(repr=False, metadata=NOT_SERIALIZED)


def find_adversarial_example(
    context: ExplanationContext,
    target: str,
    *,
    threshold: float | None = None,
    steps: int = 50,
    limit_mv: float = 0.5,
    **options: Unpack[AggregationOptions],
) -> AdversarialExample:
    """Find a minimal perturbation across `threshold` by DeepFool (Moosavi-Dezfooli et al. 2016).

    The perturbation preserves Einthoven's law and is at most `limit_mv` RMS. Its size is an upper
    bound: a smaller one may exist.
    """
    model, ecg = context.model, context.ecg
    check_count("steps", steps, 1, 10_000)
    check_number("limit_mv", limit_mv)
    check_options("the raw counterfactual", find_adversarial_example, options)
    requirements.require_gradients(model)
    # These modules import torch, which the requirement check has confirmed is installed.
    from heartglass.explainers.gradient.input_windows import build_input_windows
    from heartglass.explainers.gradient.saliency import compute_ecg_gradient

    index = model.index(target)
    threshold = model.threshold(target) if threshold is None else threshold
    if threshold is None:
        raise HeartglassError(f"target {target} has no decision threshold. Pass `threshold`.")
    check_number("threshold", threshold, -np.inf)
    if model.is_classifier and not 0 < threshold < 1:
        raise HeartglassError(f"threshold must be a probability between 0 and 1; got {threshold}.")
    boundary = float(model.to_scores(np.float64(threshold)))  # type: ignore[arg-type]
    sign = 1.0 if context.scores[index] >= boundary else -1.0
    derivation_matrix = build_derivation_matrix(select_independent_leads(ecg.leads), ecg.leads)
    lead_projection = derivation_matrix @ np.linalg.pinv(derivation_matrix)
    signal = interpolate_gaps(ecg.signal)

    def apply_change(change: np.ndarray) -> ExplanationContext:
        return ExplanationContext(model, ecg.with_signal(signal + change))

    def compute_margin(trial: ExplanationContext) -> float:
        """Return the score's distance to the boundary, plus `_MARGIN`."""
        return float(sign * (trial.scores[index] - boundary)) + _MARGIN

    change, best, crossings = np.zeros(signal.shape), None, 0
    for _ in range(steps):
        trial = apply_change(change)
        gradient = (
            -sign * lead_projection @ compute_ecg_gradient(build_input_windows(trial, target))
        )
        gradient = context.apply_mask(gradient)
        if not gradient.any():
            break
        if compute_margin(trial) <= _MARGIN / 2 and crossings:
            # Already on the boundary: step towards the nearest point of its tangent plane.
            projected = (
                gradient * (np.sum(gradient * change) + compute_margin(trial)) / np.sum(gradient**2)
            )
            proposed = _OVERSHOOT * (change + projected) / 2
        else:
            proposed = change + _OVERSHOOT * max(
                compute_margin(trial), _MARGIN
            ) * gradient / np.sum(gradient**2)
        change = proposed * min(1, limit_mv / max(_compute_rms(proposed), 1e-12))
        if compute_margin(apply_change(change)) <= 0:
            low, high = 0.0, 1.0
            for _ in range(_BISECTION_STEPS):
                middle = (low + high) / 2
                crosses = compute_margin(apply_change(middle * change)) <= 0
                low, high = (low, middle) if crosses else (middle, high)
            change = high * change
            best = change if best is None or _compute_rms(change) < _compute_rms(best) else best
            if (crossings := crossings + 1) > _MAX_REFINEMENTS:
                break
    change = change if best is None else best
    changed, flipped = apply_change(change), best is not None
    after = float(model.to_outputs(changed.scores[index]))
    peak_mv, rms_mv = float(np.abs(change).max()), _compute_rms(change)
    size = f"{1000 * rms_mv:.3g} µV RMS and {1000 * peak_mv:.3g} µV at its peak"
    summary = (
        f"A change of {size} flips the call."
        if flipped
        else f"No change up to {size} was found that flips the call."
    )
    attribution = AttributionMap(
        map=change**2 / (np.sum(change**2) or 1),
        checks={"distance_from_threshold": abs(after - threshold)},
        settings={"kind": "raw", "threshold": threshold, "steps": steps, "limit_mv": limit_mv},
        unit="share of the change",
        notes=(
            summary,
            "The change is aimed at the network; it is not one that a heart would make.",
        ),
    )
    common = vars(build_explanation(context, target, "counterfactual", attribution, **options))
    return AdversarialExample(
        **common,
        flipped=flipped,
        threshold=threshold,
        after=after,
        rms_mv=rms_mv,
        peak_mv=peak_mv,
        ecg=changed.ecg,
    )


def _compute_rms(change: np.ndarray) -> float:
    return float(np.sqrt(np.mean(change**2)))
