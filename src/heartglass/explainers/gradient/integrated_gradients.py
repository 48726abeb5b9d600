"""Attribution relative to a baseline: integrated gradients and Deep SHAP.

Both operate on normalised inputs. Before a z-score, every point on the path from a zero baseline
would normalise to the ECG itself.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import torch
from torch import Tensor

from heartglass.ecg import Ecg
from heartglass.errors import HeartglassError
from heartglass.explainers import cohort_inputs
from heartglass.explainers.context import ExplanationContext
from heartglass.explainers.gradient import requirements
from heartglass.explainers.gradient.deeplift import compute_deeplift
from heartglass.explainers.gradient.input_windows import InputWindows, build_input_windows
from heartglass.explainers.options import check_count, check_number
from heartglass.explainers.partition import AggregationOptions
from heartglass.explainers.removal import build_baseline
from heartglass.explainers.result import (
    AttributionMap,
    Explanation,
    build_explanation,
    compute_relative_error,
)

_INITIAL_STEPS = 8
# At a zero baseline every ReLU and maximum is tied, so the gradient there is arbitrary.
_MIN_PATH_FRACTION = 1e-4

# Takes one window and its baseline, each (1, leads, samples), and attributes their difference.
AttributionFunction = Callable[[Tensor, Tensor], Tensor]


def explain_integrated_gradients(
    context: ExplanationContext,
    target: str,
    *,
    removal: str = "zero",
    background: Ecg | Iterable[Ecg] | None = None,
    tolerance: float = 0.01,
    steps: int = 256,
    **options: Unpack[AggregationOptions],
) -> Explanation:
    """Integrate the gradient along the path from a baseline (Sundararajan et al. 2017).

    Points are added until the completeness error is below `tolerance`, up to `steps` points.
    """
    check_number("tolerance", tolerance)
    check_count("steps", steps, 2, 4096)
    inputs = build_input_windows(context, target)
    step_counts = []

    def attribute_window(window: Tensor, baseline: Tensor) -> Tensor:
        mean_gradient, points = _integrate_gradient(inputs, window, baseline, tolerance, steps)
        step_counts.append(points)
        return mean_gradient * (window - baseline)

    attribution = _average_over_baselines(
        inputs, attribute_window, removal, background, tolerance=tolerance, steps=steps
    )
    attribution = replace(attribution, checks={**attribution.checks, "steps": max(step_counts)})
    return build_explanation(context, target, "integrated-gradients", attribution, **options)


def _integrate_gradient(
    inputs: InputWindows, window: Tensor, baseline: Tensor, tolerance: float, max_steps: int
) -> tuple[Tensor, int]:
    """Return the mean gradient by the adaptive trapezoid rule, and the number of points.

    Each gradient pass also yields the score, so the error of every interval is known exactly. A
    point t lies at fraction t² of the path, since the gradient varies fastest near the baseline.
    """
    change = window - baseline
    points, scores, slopes = np.empty((3, 0))
    gradients = []
    new_points = np.linspace(_MIN_PATH_FRACTION**0.5, 1, min(_INITIAL_STEPS, max_steps))
    while len(new_points):
        path = baseline + inputs.scorer.to_tensor(new_points**2)[:, None, None] * change
        score, gradient = inputs.scorer.compute_gradients(path, inputs.tables, inputs.index)
        gradients.append(gradient)
        points = np.append(points, new_points)
        scores = np.append(scores, score.cpu().numpy())
        slopes = np.append(slopes, (gradient * change).sum(dim=(1, 2)).cpu().numpy())

        order = np.argsort(points)
        left, right = order[:-1], order[1:]
        widths = points[right] - points[left]
        ends = np.stack([left, right])
        end_weights = widths * (points[ends] + points[left] + points[right]) / 3
        errors = scores[right] - scores[left] - (end_weights * slopes[ends]).sum(axis=0)
        # Interval errors can cancel in the sum, so their norm must be within tolerance too.
        error = max(abs(errors.sum()), np.linalg.norm(errors))
        if not error > tolerance * abs(scores[order[-1]] - scores[order[0]]):
            break
        split_indices = np.argsort(-np.abs(errors))[
            : min(max(4, len(points) // 4), max_steps - len(points))
        ]
        new_points = points[left[split_indices]] + widths[split_indices] / 2
    weights = np.bincount(ends.ravel(), end_weights.ravel()) / end_weights.sum()
    return torch.tensordot(inputs.scorer.to_tensor(weights), torch.cat(gradients), 1), len(points)


def explain_deep_shap(
    context: ExplanationContext,
    target: str,
    *,
    removal: str = "zero",
    background: Ecg | Iterable[Ecg] | None = None,
    **options: Unpack[AggregationOptions],
) -> Explanation:
    """Average DeepLIFT attributions over the `background` ECGs (Lundberg and Lee 2017)."""
    scorer = requirements.require_graph(context.model)
    inputs = InputWindows(context, target, scorer)

    def attribute_window(window: Tensor, baseline: Tensor) -> Tensor:
        return compute_deeplift(scorer, window, baseline, inputs.tables, inputs.index)

    attribution = _average_over_baselines(inputs, attribute_window, removal, background)
    return build_explanation(context, target, "deep-shap", attribution, **options)


def _average_over_baselines(
    inputs: InputWindows,
    attribute_window: AttributionFunction,
    removal: str,
    background: Ecg | Iterable[Ecg] | None,
    **settings: Any,
) -> AttributionMap:
    baselines, baseline_settings = _build_baselines(inputs, removal, background)
    draws, baseline_scores = [], []
    for baseline in baselines:
        pairs = zip(inputs.normalised.split(1), baseline.split(1), strict=True)
        draws.append(inputs.project_attribution(attribute_window(*pair)[0] for pair in pairs))
        baseline_scores.append(
            float(inputs.scorer.compute_scores(baseline, inputs.tables, inputs.index).mean())
        )
    mean, baseline_score = np.mean(draws, axis=0), float(np.mean(baseline_scores))
    error = compute_relative_error(float(mean.sum(dtype=float)), inputs.score - baseline_score)
    return AttributionMap(
        map=mean,
        draws=draws,
        checks={"completeness_error": error, "baseline_score": baseline_score},
        total_error=error,
        removal=removal if background is None else None,
        settings={**baseline_settings, **settings},
        notes=inputs.notes,
    )


def _build_baselines(
    inputs: InputWindows, removal: str, background: Ecg | Iterable[Ecg] | None
) -> tuple[list[Tensor], dict[str, str]]:
    """Return baselines shaped like `inputs.normalised`, and their provenance settings."""
    if background is None:
        ecgs = [inputs.context.ecg.with_signal(build_baseline(inputs.context, removal))]
        baseline_settings = {"removal": removal}
    else:
        ecgs = cohort_inputs.to_ecg_list(background, 1)
        baseline_settings = {"background": cohort_inputs.hash_cohort(ecgs)}
    baselines = []
    for ecg in ecgs:
        conditioned = inputs.preprocess(inputs.context.model.fill_masked(ecg))
        if conditioned.shape[-1] >= inputs.conditioned.shape[-1]:
            windows = inputs.slice_windows(conditioned)
        elif conditioned.shape[-1] >= inputs.samples:
            windows = inputs.scorer.to_tensor(conditioned[:, : inputs.samples]).expand_as(
                inputs.windows
            )
        else:
            raise HeartglassError(
                f"a background ECG lasts {ecg.seconds:g} s, less than the "
                f"{inputs.samples / inputs.card.fs:g} s being explained. "
                "Pass longer ECGs as `background`."
            )
        if inputs.context.valid is not None:
            ones = np.ones_like(inputs.conditioned)
            is_valid = inputs.slice_windows(inputs.context.restore_masked_inputs(ones, 0 * ones))
            windows = torch.where(is_valid > 0, windows, inputs.windows)
        baselines.append(inputs.normalise(windows))
    return baselines, baseline_settings
