"""Attention maps: attention pooling weights, and attention rollout for transformers."""

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
import torch
from scipy.special import entr
from torch import Tensor

from heartglass.explainers.aggregation import compute_correlation
from heartglass.explainers.context import ExplanationContext
from heartglass.explainers.gradient import projection, requirements
from heartglass.explainers.gradient.input_windows import InputWindows
from heartglass.explainers.gradient.scorer import GraphScorer, compute_derivatives
from heartglass.explainers.gradient.tokens import locate_tokens
from heartglass.explainers.options import check_count
from heartglass.explainers.partition import AggregationOptions
from heartglass.explainers.result import AttributionMap, Explanation, build_explanation
from heartglass.runtime.torch_graph.executor import GraphNode
from heartglass.runtime.torch_graph.time_axes import TimeAxis, TimeAxisIndex

_NOTE = "Attention shows where the network looked, for all labels alike, not what it made of it."


def explain_attention(
    context: ExplanationContext,
    target: str,
    *,
    layer: int | None = None,
    **options: Unpack[AggregationOptions],
) -> Explanation:
    """Compute the fraction of attention at each sample, averaged over heads.

    Self-attention layers are combined by rollout (Abnar and Zuidema 2020), starting from the
    positions that the output head reads. `layer` selects one attention layer by index. If each
    token reads one lead, `over="leads"` gives the attention score per lead.
    """
    scorer = requirements.require_graph(context.model)
    inputs = InputWindows(context, target, scorer)
    timeline = scorer.get_time_axis_index(inputs.samples)
    layers = list(filter(timeline.is_attention, scorer.torch_graph.nodes))
    if layer is not None:
        check_count("layer", layer, -len(layers), len(layers) - 1)
        layers = [layers[layer]]
    # Rollout can combine only layers with the same positions.
    positions = _get_positions(timeline, layers[-1])
    layers = [step for step in layers if _get_positions(timeline, step)[1:] == positions[1:]]
    weights = [
        _compute_attention_weights(scorer, inputs, window, layers, rollout=layer is None)
        for window in inputs.normalised.split(1)
    ]
    by_lead = layers[-1].outputs[0] not in timeline.time_axes
    if by_lead:
        locations = locate_tokens(scorer, inputs)
        in_record = np.array([len(leads) > 0 for leads, _ in locations])
    else:
        # A class token has a position that lies outside the record.
        centres = positions.offset + positions.stride * np.arange(positions.length)
        in_record = (centres > -0.5) & (centres < inputs.samples)
    weights = [row * in_record / (row[in_record].sum() or 1) for row in weights]
    evenness = [np.exp(entr(row).sum()) / in_record.sum() for row in weights]
    if by_lead:
        maps = [_spread_over_tokens(row, locations, inputs.windows.shape[1:]) for row in weights]
        profiles, ecg_map = [x.sum(axis=0) for x in maps], inputs.project_attribution(maps)
    else:
        profiles = [
            projection.upsample_values(row, positions.offset, positions.stride, inputs.samples)
            for row in weights
        ]
        ecg_map = inputs.project_profile(profiles)
    _, gradients = scorer.compute_gradients(inputs.normalised, inputs.tables, inputs.index)
    sensitivity = gradients.abs().sum(dim=1).cpu().numpy()
    attribution = AttributionMap(
        map=ecg_map,
        checks={
            "evenness": float(np.mean(evenness)),
            "saliency_correlation": compute_correlation(np.array(profiles), sensitivity),
        },
        settings={"layer": layer},
        unit="share of attention",
        by_lead=by_lead,
        notes=(*inputs.notes, _NOTE),
    )
    return build_explanation(context, target, "attention", attribution, **options)


def _get_positions(timeline: TimeAxisIndex, layer: GraphNode) -> TimeAxis:
    name = layer.outputs[0]
    return timeline.time_axes.get(name) or TimeAxis(-1, timeline.shapes[name][-1])


def _spread_over_tokens(
    weights: np.ndarray, locations: Sequence[tuple[np.ndarray, slice]], shape: Sequence[int]
) -> np.ndarray:
    """Divide each token's weight equally among its samples in a (leads, samples) map."""
    result = np.zeros(shape)
    for weight, (leads, span) in zip(weights, locations, strict=True):
        result[leads, span] += weight / (result[leads, span].size or 1)
    return result


@torch.enable_grad()
def _compute_attention_weights(
    scorer: GraphScorer,
    inputs: InputWindows,
    window: Tensor,
    layers: list[GraphNode],
    *,
    rollout: bool,
) -> np.ndarray:
    timeline = scorer.get_time_axis_index(inputs.samples)
    activations: dict[GraphNode, Tensor] = {}

    def record_activation(step: GraphNode, arguments: list[Any]) -> Any:
        result = step(*arguments)
        if step in layers:
            activations[step] = result
        return result

    # A fixed-size batch is padded with copies of the window, so the mean over rows is unchanged.
    outputs = scorer.forward(window.detach().requires_grad_(), inputs.tables, record_activation)
    last = layers[-1]
    length = _get_positions(timeline, last).length
    if timeline.is_self_attention(last):
        (gradient,) = compute_derivatives(
            scorer.score(outputs, inputs.index).sum(), [activations[last]]
        )
        # Queries with a nonzero gradient: a class token, the last time step, or all of them.
        weights = gradient.reshape(-1, length, length).ne(0).any(dim=2).any(dim=0).float()
    else:
        poolings = [step for step in layers if not timeline.is_self_attention(step)]
        by_time = [
            timeline.to_time_last(step.outputs[0], activations[step], 1)[0] for step in poolings
        ]
        weights = torch.cat(by_time).mean(dim=0)
    for step in filter(timeline.is_self_attention, reversed(layers)):
        attended = weights @ activations[step].reshape(-1, length, length).mean(dim=0)
        # Rollout gives the residual connection a weight of 0.5.
        weights = (weights + attended) / 2 if rollout else attended
    return weights.detach().cpu().numpy().astype(float)
