"""Time-averaged activations of a network's blocks, and the score's gradients for them."""

import copy
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from heartglass.ecg import Ecg
from heartglass.explainers.context import NotApplicableError
from heartglass.explainers.gradient import requirements
from heartglass.explainers.gradient.input_windows import select_scoring_windows
from heartglass.explainers.gradient.layer_selection import get_named_layers, select_layers
from heartglass.explainers.gradient.scorer import GraphScorer, compute_derivatives
from heartglass.models import preprocessing
from heartglass.models.covariates import build_tabular_inputs
from heartglass.runtime.torch_graph.blocks import WEIGHTED_OPERATORS, find_blocks
from heartglass.validation.binary_classifier import ThresholdedModel

# Arrays of shape (ECGs, channels), keyed by block name.
ArraysByBlock = dict[str, np.ndarray]
# Batches of normalized windows with their tabular inputs.
InputBatches = list[tuple[Tensor, list[Tensor]]]


@dataclass(frozen=True, eq=False)
class LayerFeatures:
    """`tensors` maps each block's display name to its output tensor in the graph."""

    classifier: ThresholdedModel
    scorer: GraphScorer
    tensors: dict[str, str]

    @classmethod
    def from_classifier(
        cls, classifier: ThresholdedModel, layers: Sequence[str] = ()
    ) -> LayerFeatures:
        """`layers` names torch submodules or tensors, which replace the auto-detected blocks."""
        scorer = requirements.require_graph(classifier.model)
        timeline = scorer.get_time_axis_index()
        tensors = {layer: select_layers(timeline, layer, tokens=True)[0] for layer in layers}
        tensors = tensors or {f"Block {n}": x for n, x in enumerate(find_blocks(timeline), 1)}
        if not tensors:
            raise NotApplicableError("no block was found in its graph. Name layers with --layer.")
        return cls(classifier, scorer, tensors)

    def describe_layers(self) -> dict[str, str]:
        """Return each block's submodule (or tensor), which `--layer` accepts, and its size."""
        timeline = self.scorer.get_time_axis_index()
        named = get_named_layers(timeline, tokens=True)
        descriptions = {}
        for block, tensor in self.tensors.items():
            # The outermost submodule with this output that does not enclose another block.
            others = [name for name in named if named[name] in {*self.tensors.values()} - {tensor}]
            candidates = [
                name
                for name in named
                if named[name] == tensor and not any(x.startswith(f"{name}.") for x in others)
            ]
            layer = min(candidates, key=len, default=tensor)
            position_axis = timeline.get_position_axis(tensor)
            assert position_axis is not None
            size = math.prod(timeline.shapes[tensor]) // (
                self.scorer.torch_graph.fixed_batch_size or 1
            )
            length = position_axis.length
            descriptions[block] = f"{layer} ({size // length} channels, {length} positions)"
        return descriptions

    def prepare_inputs(self, ecgs: Iterable[Ecg]) -> InputBatches:
        """For a multi-window record, selects the window that determines its score."""
        model, scorer = self.classifier.model, self.scorer
        batches: InputBatches = []
        for conditioned, batch in model.iter_batches(ecgs):
            candidate_windows = np.stack(
                [conditioned[..., w] for w in model.split_windows(conditioned.shape[-1])], 1
            )
            window_indices = [0] * len(batch)
            for row, ecg in enumerate(batch) if candidate_windows.shape[1] > 1 else ():
                scores = model.evaluate(candidate_windows[row], [ecg])[:, self.classifier.index]
                window_indices[row] = select_scoring_windows(model, scores, self.classifier.index)[
                    0
                ]
            windows = preprocessing.normalize_windows(
                model.card, candidate_windows[np.arange(len(batch)), window_indices]
            )
            tables = [
                scorer.to_tensor(t) for t in build_tabular_inputs(model.card, batch, len(batch))
            ]
            batches += scorer.split_batches(scorer.to_tensor(windows), tables)
        return batches

    def compute_features(self, inputs: InputBatches) -> ArraysByBlock:
        layers = list(self.tensors.values())
        pooled = [
            self._pool_over_time(
                windows, self.scorer.run_layers(self.scorer.build_feeds(windows, t), layers), True
            )
            for windows, t in inputs
        ]
        return {
            name: np.concatenate([batch_values[name] for batch_values in pooled])
            for name in self.tensors
        }

    @torch.inference_mode(False)
    @torch.enable_grad()
    def compute_gradients(self, inputs: InputBatches) -> ArraysByBlock:
        """Return the gradient of the risk for each channel, summed over time."""
        scorer, layers, pooled = self.scorer, list(self.tensors.values()), []
        for windows, tables in inputs:
            feed = scorer.build_feeds(windows.clone().requires_grad_(), tables)
            values = scorer.torch_graph.run(feed, [*layers, scorer.torch_graph.output])
            outputs = values[scorer.torch_graph.output].reshape(-1, len(scorer.card.labels))
            total = (
                self.classifier.sign
                * scorer.score(outputs[: len(windows)], self.classifier.index).sum()
            )
            gradients = compute_derivatives(total, [values[name] for name in layers])
            pooled.append(
                self._pool_over_time(windows, dict(zip(layers, gradients, strict=True)), False)
            )
        return {
            name: np.concatenate([batch_values[name] for batch_values in pooled])
            for name in self.tensors
        }

    def _pool_over_time(
        self, windows: Tensor, values: dict[str, Tensor], average: bool
    ) -> ArraysByBlock:
        timeline, reduce = (
            self.scorer.get_time_axis_index(windows.shape[-1]),
            torch.mean if average else torch.sum,
        )
        return {
            name: reduce(timeline.to_time_last(x, values[x], len(windows)), 2)
            .double()
            .cpu()
            .numpy()
            for name, x in self.tensors.items()
        }

    def randomize_weights(self, rng: np.random.Generator) -> LayerFeatures:
        """Return a copy with each filter's weights permuted and given random signs.

        This removes what was learned and preserves the weight scales. An untrained network is
        exchangeable with these copies, so they form an exact null distribution.
        """
        scorer = copy.copy(self.scorer)
        program = scorer.torch_graph = copy.copy(scorer.torch_graph)
        program.constants = dict(program.constants)
        for step in program.nodes:
            for name in (
                step.inputs if step.op in WEIGHTED_OPERATORS and any(step.signal_dependent) else ()
            ):
                if (weights := program.constants.get(name)) is not None and weights.ndim > 1:
                    rows = weights.reshape(len(weights) if step.op == "Conv" else 1, -1).cpu()
                    permuted = rng.permuted(rows.numpy(), axis=1) * rng.choice([-1, 1], rows.shape)
                    shuffled = scorer.to_tensor(permuted).reshape(weights.shape)
                    program.constants[name] = torch.empty_like(weights).copy_(shuffled)
        return replace(self, scorer=scorer)
