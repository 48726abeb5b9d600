"""DeepLIFT on a translated graph (Shrikumar et al. 2017).

Each nonlinear node keeps its forward value. Its gradient is replaced by a multiplier that maps the
input's difference from the baseline to the output's difference.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from heartglass.explainers.gradient.scorer import GraphScorer, compute_derivatives
from heartglass.runtime.torch_graph import operators
from heartglass.runtime.torch_graph.executor import GraphNode, as_tuple

# Below this difference the multiplier is dominated by rounding, so the gradient is used.
_MIN_DIFFERENCE = 1e-6
_QUADRATURE_POINTS = 24


@torch.enable_grad()
def compute_deeplift(
    scorer: GraphScorer, window: Tensor, baseline: Tensor, tables: Sequence[Tensor], index: int
) -> Tensor:
    """Attribute the score change from `baseline` to `window`, each (1, leads, samples)."""
    baseline_arguments: dict[GraphNode, list[Any]] = {}

    def record_arguments(step: GraphNode, arguments: list[Any]) -> Any:
        baseline_arguments[step] = arguments
        return step(*arguments)

    def apply_rule(step: GraphNode, arguments: list[Any]) -> Any:
        return _apply_multiplier_rule(step, arguments, baseline_arguments[step])

    with torch.no_grad():
        start = scorer.forward(baseline, tables, record_arguments)
    window = window.detach().requires_grad_()
    end = scorer.forward(window, tables, apply_rule)
    (score,) = _apply_path_integral_rule(
        lambda x: scorer.score(x, index), [end], [start], [True], _QUADRATURE_POINTS
    )
    return compute_derivatives(score.sum(), [window])[0] * (window.detach() - baseline)


def _apply_multiplier_rule(step: GraphNode, arguments: list[Any], references: list[Any]) -> Any:
    first_only = not any(step.signal_dependent[1:])
    if step.op in operators.AFFINE or (step.op == "Div" and first_only):
        return step(*arguments)
    if step.op in operators.PRODUCTS:
        if sum(step.signal_dependent) == 1:
            return step(*arguments)
        # The gradient at the midpoint gives each factor its exact Shapley value.
        return _apply_path_integral_rule(step, arguments, references, step.signal_dependent, 1)
    if step.op in operators.ELEMENTWISE and first_only:
        return _apply_rescale_rule(step, arguments, references)
    if step.op in operators.MAXIMA:
        return _apply_max_rule(step, arguments, references)
    return _apply_path_integral_rule(
        step, arguments, references, step.signal_dependent, _QUADRATURE_POINTS
    )


def _apply_rescale_rule(step: GraphNode, arguments: list[Any], references: list[Any]) -> Tensor:
    x, y = arguments[0], step(*arguments)
    change = x.detach() - references[0]
    is_changed = change.abs() > _MIN_DIFFERENCE
    multiplier = (y.detach() - step(*references)) / torch.where(is_changed, change, 1)
    return torch.where(is_changed, y.detach() + multiplier * (x - x.detach()), y)


def _apply_max_rule(step: GraphNode, arguments: list[Any], references: list[Any]) -> Tensor:
    """Attribute an increase to the input's argmax, a decrease to the baseline's, as in shap."""
    x, y, y_baseline = arguments[0], step(*arguments).detach(), step(*references)
    change = x.detach() - references[0]
    is_changed = change.abs() > _MIN_DIFFERENCE
    # The value is 0 and the gradient is 1 / change.
    tracer = (x - x.detach()) * is_changed / torch.where(is_changed, change, 1)
    at_input = step(x.detach() + tracer, *arguments[1:]) - y
    at_baseline = step(references[0] + tracer, *references[1:]) - y_baseline
    input_wins = y < y_baseline if step.op == "ReduceMin" else y > y_baseline
    output: Tensor = y + (y - y_baseline) * torch.where(input_wins, at_input, at_baseline)
    return output


def _apply_path_integral_rule(
    function: Callable[..., Any],
    arguments: list[Any],
    references: list[Any],
    live: Sequence[bool],
    points: int,
) -> tuple[Tensor, ...]:
    """Use the mean gradient between baseline and input; for one variable, the rescale rule.

    The paper has no rule for softmax, layer normalisation or recurrent layers; this covers them.
    """
    variable_flags = [
        flag and x.is_floating_point() for flag, x in zip(live, arguments, strict=True)
    ]
    with torch.no_grad():
        values = list(as_tuple(function(*arguments)))
    for node, weight in zip(*np.polynomial.legendre.leggauss(points), strict=True):
        interpolated = [
            torch.lerp(start, x.detach(), (node + 1) / 2) + (x - x.detach()) if is_variable else x
            for x, start, is_variable in zip(arguments, references, variable_flags, strict=True)
        ]
        for index, y in enumerate(as_tuple(function(*interpolated))):
            if y.requires_grad:
                values[index] = values[index] + weight / 2 * (y - y.detach())
    return tuple(values)
