"""Input-gradient methods: saliency, SmoothGrad and guided backpropagation."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, Unpack

import numpy as np
import torch

from heartglass.ecg.filters import interpolate_gaps
from heartglass.explainers.context import ExplanationContext
from heartglass.explainers.gradient import requirements
from heartglass.explainers.gradient.input_windows import InputWindows, build_input_windows
from heartglass.explainers.options import check_count, check_number
from heartglass.explainers.partition import AggregationOptions
from heartglass.explainers.result import (
    AttributionMap,
    Explanation,
    build_explanation,
    compute_relative_error,
)
from heartglass.runtime.torch_graph.executor import BackwardRule, GraphNode

_PER_MV = "per mV"
# Small enough to stay in one linear region of the network, yet above float32 rounding error.
_FINITE_DIFFERENCE_MV = 2e-3
_MAX_DRAW_GROUPS = 16


def compute_ecg_gradient(inputs: InputWindows, rule: BackwardRule | None = None) -> np.ndarray:
    """Return the score's gradient per mV, on the ECG's axes."""
    _, input_gradients = inputs.scorer.compute_gradients(
        inputs.normalised, inputs.tables, inputs.index, rule
    )
    return inputs.project_gradient(inputs.windows, input_gradients)


def explain_saliency(
    context: ExplanationContext,
    target: str,
    *,
    signed: bool = False,
    **options: Unpack[AggregationOptions],
) -> Explanation:
    """Compute the score's gradient with respect to each sample (Simonyan et al. 2014)."""
    inputs = build_input_windows(context, target)
    gradient = compute_ecg_gradient(inputs)
    attribution = AttributionMap(
        map=gradient if signed else np.abs(gradient),
        checks={"slope_error": _compute_gradient_error(inputs, gradient)},
        settings={"signed": signed},
        unit=_PER_MV,
        notes=inputs.notes,
    )
    return build_explanation(context, target, "saliency", attribution, **options)


def _compute_gradient_error(inputs: InputWindows, gradient: np.ndarray) -> float:
    """Return the gradient's relative error against a central difference along its direction."""
    model, ecg = inputs.context.model, inputs.context.ecg
    if not gradient.any():
        return 0.0
    delta = _FINITE_DIFFERENCE_MV * gradient / np.abs(gradient).max()
    pair = interpolate_gaps(ecg.signal) + np.stack([delta, -delta])
    upper_score, lower_score = model.evaluate(
        model.condition_signals(pair, ecg.fs, ecg.leads), [ecg]
    )[:, inputs.index]
    return compute_relative_error(
        float(upper_score - lower_score) / 2, float(np.sum(gradient * delta))
    )


def _iter_noisy_gradients(
    inputs: InputWindows, sample_count: int, noise_mv: float
) -> Iterator[np.ndarray]:
    """Yield the gradient per mV at each noisy copy. The copies share batches, which is faster."""
    model, card, rng = inputs.context.model, inputs.card, np.random.default_rng(inputs.context.seed)
    window_count = len(inputs.windows)
    batch_size = max(inputs.scorer.get_batch_size(inputs.samples) // window_count, 1)
    for start in range(0, sample_count, batch_size):
        shape = (min(batch_size, sample_count - start), *inputs.conditioned.shape)
        noise = noise_mv * rng.standard_normal(shape, np.float32)
        noise = model.condition_signals(noise, card.fs, card.leads)
        copies = [inputs.windows + inputs.slice_windows(row) for row in noise]
        _, gradients = inputs.scorer.compute_gradients(
            inputs.normalise(torch.cat(copies)), inputs.tables, inputs.index
        )
        yield from map(inputs.project_gradient, copies, gradients.split(window_count), strict=True)


def explain_smoothgrad(
    context: ExplanationContext,
    target: str,
    *,
    samples: int = 64,
    noise_mv: float = 0.05,
    signed: bool = False,
    **options: Unpack[AggregationOptions],
) -> Explanation:
    """Average saliency over noisy copies of the ECG (Smilkov et al. 2017).

    The noise is added at the model's sampling rate, so that resampling cannot attenuate it.
    """
    check_count("samples", samples, 2, 100_000)
    check_number("noise_mv", noise_mv)
    inputs = build_input_windows(context, target)
    gradients = _iter_noisy_gradients(inputs, samples, noise_mv)
    groups = np.array_split(np.arange(samples), min(samples, _MAX_DRAW_GROUPS))
    draws = []
    for group in groups:
        total = np.zeros(context.ecg.signal.shape)
        for gradient in islice(gradients, len(group)):
            total += gradient if signed else np.abs(gradient)
        draws.append((total / len(group)).astype(np.float32))
    mean = np.average(draws, axis=0, weights=[len(group) for group in groups])
    error = np.linalg.norm(np.std(draws, axis=0, ddof=1)) / np.sqrt(len(draws))
    attribution = AttributionMap(
        map=mean,
        draws=draws,
        checks={"relative_error": float(error / (np.linalg.norm(mean) or 1))},
        settings={"samples": samples, "noise_mv": noise_mv, "signed": signed},
        unit=_PER_MV,
        notes=inputs.notes,
    )
    return build_explanation(context, target, "smoothgrad", attribution, **options)


def apply_guided_relu(step: GraphNode, arguments: list[Any]) -> Any:
    """Backward rule that passes only positive gradients through each ReLU."""
    result = step(*arguments)
    if step.op == "Relu" and result.requires_grad:
        result.register_hook(lambda gradient: torch.relu(gradient))
    return result


def explain_guided_backprop(
    context: ExplanationContext, target: str, **options: Unpack[AggregationOptions]
) -> Explanation:
    """Backpropagate only positive gradients through each ReLU (Springenberg et al. 2015)."""
    inputs = InputWindows(context, target, requirements.require_graph(context.model))
    attribution = AttributionMap(
        map=compute_ecg_gradient(inputs, apply_guided_relu),
        checks={"slope_error": _compute_gradient_error(inputs, compute_ecg_gradient(inputs))},
        settings={},
        unit=_PER_MV,
        notes=inputs.notes,
    )
    return build_explanation(context, target, "guided-backprop", attribution, **options)
