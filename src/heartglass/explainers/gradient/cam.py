"""Class activation maps: CAM, Grad-CAM, Grad-CAM++ and guided Grad-CAM.

A map sums to its layer's contribution to the score. Each position of the layer is mapped to the
centre of its receptive field.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Unpack

import numpy as np
import torch
from torch import Tensor

from heartglass.explainers.context import ExplanationContext
from heartglass.explainers.gradient import projection, requirements
from heartglass.explainers.gradient.input_windows import InputWindows
from heartglass.explainers.gradient.layer_selection import find_pooled_layers, select_layers
from heartglass.explainers.gradient.saliency import apply_guided_relu, compute_ecg_gradient
from heartglass.explainers.gradient.scorer import GraphScorer, compute_derivatives
from heartglass.explainers.partition import AggregationOptions
from heartglass.explainers.result import (
    AttributionMap,
    Explanation,
    build_explanation,
    compute_relative_error,
)

_RELATIVE = "relative"


def _compute_cam_weights(features: Tensor, gradients: Tensor) -> Tensor:
    return gradients


def _compute_grad_cam_weights(features: Tensor, gradients: Tensor) -> Tensor:
    return gradients.mean(dim=2, keepdim=True)


def _compute_second_order_weights(features: Tensor, gradients: Tensor) -> Tensor:
    """Equation 19 of Chattopadhay et al., with the squared gradient cancelled out."""
    divisor = 2 + features.sum(dim=2, keepdim=True) * gradients
    return (gradients.clamp(min=0) / torch.where(divisor == 0, 2, divisor)).sum(dim=2, keepdim=True)


# Each method's weights for the features (rows, channels, time), from their gradients.
WEIGHT_FUNCTIONS = {
    "cam": _compute_cam_weights,
    "grad-cam": _compute_grad_cam_weights,
    "grad-cam++": _compute_second_order_weights,
}


class ActivationMaps(NamedTuple):
    """Per row: the time profile, the score, and the R² of the per-channel mean gradient."""

    profiles: np.ndarray
    scores: np.ndarray
    fits: np.ndarray


def compute_activation_maps(
    scorer: GraphScorer,
    windows: Tensor,
    tables: Sequence[Tensor],
    index: int,
    layers: Sequence[str],
    method: str,
    rectify: bool,
    is_batched: bool = False,
) -> ActivationMaps:
    rows, samples = len(windows), windows.shape[-1]
    timeline = scorer.get_time_axis_index(samples)
    feeds = scorer.build_feeds(windows, tables)
    # Only the layers after the selected one need autograd.
    activations = (scorer.run_layers_onnx if is_batched else scorer.run_layers)(feeds, layers)
    features = {name: x.requires_grad_() for name, x in activations.items()}
    with torch.enable_grad():
        scores = scorer.score(scorer.run_head({**feeds, **features}, rows), index)
        gradients = compute_derivatives(scores.sum(), list(features.values()))
    profiles = np.zeros((rows, samples))
    residual_squares, total_squares = np.zeros((2, rows))
    for name, layer_gradient in zip(features, gradients, strict=True):
        x, gradient = (
            timeline.to_time_last(name, t.detach(), rows) for t in (features[name], layer_gradient)
        )
        coarse = (WEIGHT_FUNCTIONS[method](x, gradient) * x).sum(dim=1)
        coarse = coarse.clamp(min=0) if rectify else coarse
        clock = timeline.time_axes[name]
        profiles += projection.upsample_values(
            coarse.cpu().numpy(), clock.offset, clock.stride, samples
        )
        if not is_batched:
            residual = gradient - _compute_grad_cam_weights(x, gradient)
            residual_squares += residual.square().sum(dim=(1, 2)).cpu().numpy()
            total_squares += gradient.square().sum(dim=(1, 2)).cpu().numpy()
    fits = 1 - residual_squares / np.maximum(total_squares, 1e-30)
    return ActivationMaps(profiles, scores.detach().cpu().numpy(), fits)


def _compute_ecg_map(
    inputs: InputWindows, layers: Sequence[str], method: str, rectify: bool
) -> tuple[np.ndarray, float]:
    """Return the map on the ECG's axes, and the R² of the per-channel mean gradient."""
    scorer = requirements.require_graph(inputs.context.model)
    batch_maps = [
        compute_activation_maps(scorer, *batch, inputs.index, layers, method, rectify)
        for batch in scorer.split_batches(inputs.normalised, inputs.tables)
    ]
    fit = float(np.concatenate([maps.fits for maps in batch_maps]).mean())
    return inputs.project_profile(np.concatenate([maps.profiles for maps in batch_maps])), fit


def explain_cam(
    context: ExplanationContext,
    target: str,
    *,
    positive_only: bool = False,
    **options: Unpack[AggregationOptions],
) -> Explanation:
    """Weight the last feature maps by the linear head (Zhou et al. 2016).

    With max pooling, a channel's contribution is assigned to its argmax.
    """
    scorer = requirements.require_graph(context.model)
    inputs = InputWindows(context, target, scorer)
    layers = find_pooled_layers(scorer.get_time_axis_index(inputs.samples))
    signed, _ = _compute_ecg_map(inputs, layers, "cam", rectify=False)
    rows = inputs.normalised.split(1)
    expected = np.mean([_compute_linear_contribution(scorer, inputs, row, layers) for row in rows])
    error = compute_relative_error(signed.sum(), float(expected))
    attribution = AttributionMap(
        map=_compute_ecg_map(inputs, layers, "cam", rectify=True)[0] if positive_only else signed,
        checks={"completeness_error": error},
        total_error=error,
        settings={"layer": layers, "positive_only": positive_only},
        by_lead=False,
        notes=inputs.notes,
    )
    return build_explanation(context, target, "cam", attribution, **options)


@torch.enable_grad()
def _compute_linear_contribution(
    scorer: GraphScorer, inputs: InputWindows, window: Tensor, layers: Sequence[str]
) -> float:
    """Return the score minus the head's bias. With a softmax, the score is linearised."""
    feeds = scorer.build_feeds(window, inputs.tables)
    outputs = scorer.run_head(feeds, 1).requires_grad_()
    zeroed = {name: torch.zeros_like(x) for name, x in scorer.run_layers(feeds, layers).items()}
    (weights,) = compute_derivatives(scorer.score(outputs, inputs.index).sum(), [outputs])
    return (weights * (outputs - scorer.run_head({**feeds, **zeroed}, 1))).sum().item()


def _run_grad_cam(
    context: ExplanationContext, target: str, method: str, layer: str | None, rectify: bool
) -> tuple[InputWindows, AttributionMap]:
    scorer = requirements.require_graph(context.model)
    inputs = InputWindows(context, target, scorer)
    layers = select_layers(scorer.get_time_axis_index(inputs.samples), layer)
    ecg_map, fit = _compute_ecg_map(inputs, layers, method, rectify)
    checks, settings = {"gradient_fit": fit}, {"layer": layers}
    return inputs, AttributionMap(
        map=ecg_map, checks=checks, settings=settings, by_lead=False, notes=inputs.notes
    )


def explain_grad_cam(
    context: ExplanationContext,
    target: str,
    *,
    layer: str | None = None,
    positive_only: bool = False,
    **options: Unpack[AggregationOptions],
) -> Explanation:
    """Weight a layer's feature maps by their mean gradient (Selvaraju et al. 2017).

    Negative values are kept; `positive_only` clips them, as the paper does.
    """
    _, attribution = _run_grad_cam(context, target, "grad-cam", layer, positive_only)
    settings = {**attribution.settings, "positive_only": positive_only}
    attribution = replace(attribution, settings=settings)
    return build_explanation(context, target, "grad-cam", attribution, **options)


def explain_grad_cam_plus_plus(
    context: ExplanationContext,
    target: str,
    *,
    layer: str | None = None,
    **options: Unpack[AggregationOptions],
) -> Explanation:
    """Grad-CAM from positive gradients, weighted to second order (Chattopadhay et al. 2018)."""
    _, attribution = _run_grad_cam(context, target, "grad-cam++", layer, True)
    attribution = replace(attribution, unit=_RELATIVE)
    return build_explanation(context, target, "grad-cam++", attribution, **options)


def explain_guided_grad_cam(
    context: ExplanationContext,
    target: str,
    *,
    layer: str | None = None,
    **options: Unpack[AggregationOptions],
) -> Explanation:
    """Multiply guided backpropagation, which resolves leads, by the positive part of Grad-CAM."""
    inputs, attribution = _run_grad_cam(context, target, "grad-cam", layer, True)
    product = compute_ecg_gradient(inputs, apply_guided_relu) * attribution.map.sum(axis=0)
    attribution = replace(attribution, map=product, unit=_RELATIVE, by_lead=True)
    return build_explanation(context, target, "guided-grad-cam", attribution, **options)
