"""Layer-wise relevance propagation on a translated graph (Bach et al. 2015; Montavon et al. 2019).

Each node keeps its forward value. Its gradient is modified so that value times gradient is the
relevance. Biases are multiplied by an extra input of 1, whose relevance is the absorbed amount.
"""

from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import torch
from torch import Tensor

from heartglass.errors import check_choice
from heartglass.explainers.context import ExplanationContext
from heartglass.explainers.gradient import requirements
from heartglass.explainers.gradient.input_windows import InputWindows
from heartglass.explainers.gradient.scorer import GraphScorer, compute_derivatives
from heartglass.explainers.options import check_number
from heartglass.explainers.partition import AggregationOptions
from heartglass.explainers.result import (
    AttributionMap,
    Explanation,
    build_explanation,
    compute_relative_error,
)
from heartglass.runtime.torch_graph import operators
from heartglass.runtime.torch_graph.executor import GraphNode, TorchGraph, as_tuple

RULES = ("epsilon", "gamma", "alpha-beta", "composite")
_WEIGHTED_OPS = ("Conv", "Gemm", "MatMul", "Einsum")
_GATE_OPS = ("Sigmoid", "HardSigmoid", "Softmax", "Erf")


def explain_lrp(
    context: ExplanationContext,
    target: str,
    *,
    rule: str = "composite",
    epsilon: float = 1e-6,
    gamma: float = 0.25,
    alpha: float = 2.0,
    **options: Unpack[AggregationOptions],
) -> Explanation:
    """Propagate the score back through the layers as relevance. Beta is `alpha` - 1.

    "composite" uses the gamma rule in convolutions and residual sums, and epsilon elsewhere.
    """
    check_choice("rule", rule, RULES)
    check_number("epsilon", epsilon, 1e-12)
    check_number("gamma", gamma)
    check_number("alpha", alpha, 1)
    scorer = requirements.require_graph(context.model)
    inputs = InputWindows(context, target, scorer)
    one = scorer.to_tensor(1.0).requires_grad_()
    rules = _RelevanceRules(rule, epsilon, gamma, alpha, one, _find_gates(scorer.torch_graph))
    window_results = [
        _compute_relevance(scorer, inputs, window, rules) for window in inputs.normalised.split(1)
    ]
    relevance = inputs.project_attribution(window_map for window_map, _ in window_results)
    absorbed = sum(amount for _, amount in window_results) / len(window_results)
    notes = inputs.notes
    if abs(absorbed) > 4 * np.abs(relevance).sum():
        notes += ("Biases absorb most of the score, so the map explains only a small part of it.",)
    error = compute_relative_error(relevance.sum(dtype=float) + absorbed, inputs.score)
    attribution = AttributionMap(
        map=relevance,
        checks={"conservation_error": error, "absorbed_by_biases": absorbed},
        total_error=error,
        settings={"rule": rule, "epsilon": epsilon, "gamma": gamma, "alpha": alpha},
        notes=notes,
    )
    return build_explanation(context, target, "lrp", attribution, **options)


@torch.enable_grad()
def _compute_relevance(
    scorer: GraphScorer, inputs: InputWindows, window: Tensor, rules: _RelevanceRules
) -> tuple[Tensor, float]:
    """Return one window's relevance (leads, samples), and the amount absorbed by biases."""
    window = window.detach().requires_grad_()
    outputs = scorer.forward(window, inputs.tables, rules)
    score = scorer.score(outputs, inputs.index).sum()
    window_gradient, bias_gradient, output_gradient = compute_derivatives(
        score, [window, rules.one, outputs]
    )
    # With a softmax the score is nonlinear in the outputs, so its linearisation has a bias.
    absorbed = bias_gradient + score - (outputs * output_gradient).sum()
    return (window_gradient * window).detach()[0], absorbed.item()


def _find_gates(program: TorchGraph) -> set[str]:
    """Return the gate tensors: sigmoid or softmax outputs, and tensors computed only from them."""
    gates: set[str] = set()
    for step in program.nodes:
        only_gates = any(step.signal_dependent) and gates.issuperset(step.signal_inputs)
        if step.op in _GATE_OPS or (only_gates and step.op not in _WEIGHTED_OPS):
            gates.update(step.outputs)
    return gates


@dataclass(frozen=True, eq=False)
class _RelevanceRules:
    rule: str
    epsilon: float
    gamma: float
    alpha: float
    one: Tensor
    gates: set[str]

    def __call__(self, step: GraphNode, arguments: list[Any]) -> Any:
        op, live = step.op, step.signal_dependent
        if op == "Relu" or op in operators.MAXIMA or op in operators.RESHAPING:
            return step(*arguments)
        if op in operators.NORMS:
            # The divisor is held fixed (Ali et al. 2022), which leaves an affine map.
            bias = step(torch.zeros_like(arguments[0]), *arguments[1:])
            normalised = operators.NORMS[op](*arguments, **step.attributes, detach_std=True)
            return normalised + (self.one - 1) * bias
        if op in operators.PRODUCTS and sum(live) > 1:
            return self._apply_product_rule(step, arguments)
        if op in _WEIGHTED_OPS or (op == "Add" and all(live)):
            return self._apply_layer_rule(step, arguments)
        if op in operators.AFFINE or op == "Mul" or (op == "Div" and live[0]):
            if op == "Div":
                return step(arguments[0], arguments[1].detach())
            pairs = zip(
                as_tuple(step(*arguments)), as_tuple(_compute_bias(step, arguments)), strict=True
            )
            return [y + (self.one - 1) * bias for y, bias in pairs]
        # Any other activation passes its relevance unchanged to its input.
        return self._distribute(arguments[live.index(True)], step(*arguments))

    def _distribute(self, basis: Tensor, value: Tensor) -> Tensor:
        """Return `value`, with its relevance distributed in proportion to the terms of `basis`."""
        basis = basis + self.one * torch.where(basis < 0, -self.epsilon, self.epsilon)
        return basis * (value / basis).detach()

    def _apply_product_rule(self, step: GraphNode, arguments: list[Any]) -> Any:
        """A gate receives no relevance; two signal factors split it equally."""
        signals = [
            live and name not in self.gates
            for name, live in zip(step.inputs, step.signal_dependent, strict=True)
        ]
        signals = signals if any(signals) else list(step.signal_dependent)
        factors = [
            x if signal else x.detach() for x, signal in zip(arguments, signals, strict=True)
        ]
        product = step(*factors)
        return product.detach() + (product - product.detach()) / sum(signals)

    def _apply_layer_rule(self, step: GraphNode, arguments: list[Any]) -> Tensor:
        """Apply the rule to a weighted layer or a residual sum.

        The papers assume positive outputs. For a negative output, such as the logit of an absent
        finding, the signs are swapped, so that positive relevance always supports the target.
        """
        value, bias = step(*arguments), _compute_bias(step, arguments)
        total = value + (self.one - 1) * bias
        rule = self.rule
        if rule == "composite":
            rule = "gamma" if step.op in ("Conv", "Add") else "epsilon"
        if rule == "epsilon":
            return self._distribute(total, value)
        positive, negative = _compute_signed_sums(step, arguments)
        positive = positive + self.one * bias.clamp(min=0)
        negative = negative + self.one * bias.clamp(max=0)
        same_sign = torch.where(value < 0, negative, positive)
        if rule == "gamma":
            return self._distribute(total + self.gamma * same_sign, value)
        opposite_sign = torch.where(value < 0, positive, negative)
        # Without opposing terms, beta is 0 so that relevance is conserved.
        beta = (self.alpha - 1) * (opposite_sign.abs() > self.epsilon)
        return self._distribute(same_sign, (1 + beta) * value) - self._distribute(
            opposite_sign, beta * value
        )


def _compute_bias(step: GraphNode, arguments: list[Any]) -> Any:
    """Return the bias of an affine node: its output for zero inputs."""
    pairs = zip(arguments, step.signal_dependent, strict=True)
    return step(*(torch.zeros_like(x) if live else x for x, live in pairs))


def _compute_signed_sums(step: GraphNode, arguments: list[Any]) -> tuple[Tensor, Tensor]:
    """Return the sums of a layer's positive and negative terms, excluding the bias."""
    a, b = arguments[:2]
    (a_pos, a_neg), (b_pos, b_neg) = ((x * (x > 0), x * (x <= 0)) for x in (a, b))
    if step.op == "Add":
        return a_pos + b_pos, a_neg + b_neg
    return step(a_pos, b_pos) + step(a_neg, b_neg), step(a_pos, b_neg) + step(a_neg, b_pos)
