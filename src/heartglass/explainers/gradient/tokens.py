"""The leads and samples behind each token of a transformer, measured by gradients."""

import numpy as np
import torch
from torch import Tensor

from heartglass.explainers.context import NotApplicableError
from heartglass.explainers.gradient.input_windows import InputWindows
from heartglass.explainers.gradient.scorer import GraphScorer, compute_derivatives
from heartglass.runtime.torch_graph.blocks import split_segments

# Relative to a token's peak squared gradient. Below it lies what a record-wide z-score adds.
_MIN_ENERGY = 1e-4


@torch.enable_grad()
def locate_tokens(scorer: GraphScorer, inputs: InputWindows) -> list[tuple[np.ndarray, slice]]:
    """Return the lead indices and the samples of each token; no leads for a constant token.

    This covers tokens that are not in time order, such as one token per lead and patch.
    """
    timeline = scorer.get_time_axis_index(inputs.samples)
    embedding = scorer.torch_graph.inputs[0]
    for nodes, output in split_segments(timeline):
        if any(map(timeline.is_self_attention, nodes)):
            break
        embedding = output
    if not (position_axis := timeline.get_position_axis(embedding)):
        raise NotApplicableError("its attention is not over one sequence of tokens.")
    window = inputs.normalised[:1].detach().requires_grad_()
    values = scorer.torch_graph.run(scorer.build_feeds(window, inputs.tables), [embedding])
    (features,) = timeline.to_time_last(embedding, values[embedding], 1)
    # A random direction, because the plain sum of layer-normalized features is constant.
    direction = scorer.to_tensor(np.random.default_rng(0).standard_normal(len(features)))
    projections: Tensor = direction @ features
    locations = []
    for token in range(position_axis.length):
        (gradient,) = compute_derivatives(projections[token], [window], retain_graph=True)
        energy = gradient[0].square().cpu().numpy()
        leads, samples = np.nonzero(energy > _MIN_ENERGY * energy.max())
        span = slice(samples.min(), samples.max() + 1) if len(samples) else slice(0)
        locations.append((np.unique(leads), span))
    return locations
