"""Selection of the layer for a class activation map."""

import re

from heartglass.errors import check_choice
from heartglass.explainers.context import NotApplicableError
from heartglass.runtime.torch_graph import operators
from heartglass.runtime.torch_graph.time_axes import TimeAxisIndex

# A shorter feature map localises poorly, so an earlier layer is preferred.
_MIN_POSITIONS = 8
_POOLING_OPS = {*operators.MEANS, *operators.MAXIMA}
_LINEAR_OPS = {*operators.AFFINE, *operators.MAXIMA}


def select_layers(timeline: TimeAxisIndex, layer: str | None, *, tokens: bool = False) -> list[str]:
    """Return the tensor that `layer` names, or by default the last convolutional feature maps."""
    if layer is None:
        return timeline.find_last_feature_maps(_MIN_POSITIONS) or timeline.find_last_feature_maps(2)
    if layer in timeline.time_axes or (tokens and layer in timeline.token_axes):
        return [layer]
    named = get_named_layers(timeline, tokens=tokens)
    check_choice("layer", layer, named)
    return [named[layer]]


def get_named_layers(timeline: TimeAxisIndex, *, tokens: bool = False) -> dict[str, str]:
    """Map the dotted name of each torch submodule to its output tensor, if that has a time axis.

    With `tokens`, a token axis also qualifies.
    The exporter records submodule names in node names. Without them, tensor names are the keys.
    """
    outputs: dict[str, str] = {}
    for step in timeline.torch_graph.nodes:
        path: list[str] = []
        for scope in re.sub(r"^(/net)+/", "/", step.name).split("/")[1:-1]:
            # A numbered child repeats its parent, as in "units/units.3".
            if path and scope.startswith(f"{path[-1]}."):
                path.pop()
            path.append(scope)
            if any(step.signal_dependent):
                outputs[".".join(path)] = step.outputs[0]
    token_tensors = sorted(timeline.token_axes) if tokens else []
    eligible = {*timeline.time_axes, *token_tensors}
    named = {name: tensor for name, tensor in outputs.items() if tensor in eligible}
    return named or {tensor: tensor for tensor in (*timeline.find_feature_maps(), *token_tensors)}


def find_pooled_layers(timeline: TimeAxisIndex) -> list[str]:
    """Return the last feature maps, which only global pooling and linear layers may follow."""
    layers, program = timeline.find_last_feature_maps(2), timeline.torch_graph
    downstream = set(layers)
    for step in program.nodes:
        if not downstream.intersection(step.signal_inputs):
            continue
        downstream.update(step.outputs)
        is_scaling = step.op in operators.PRODUCTS or (
            step.op == "Div" and step.signal_dependent[0]
        )
        is_linear = step.op in _LINEAR_OPS or (is_scaling and sum(step.signal_dependent) == 1)
        has_time_axis = any(name in timeline.time_axes for name in step.signal_inputs)
        removes_time_axis = has_time_axis and step.outputs[0] not in timeline.time_axes
        if not is_linear or (removes_time_axis and step.op not in _POOLING_OPS):
            raise NotApplicableError(
                "it needs global pooling and a linear head after the last convolution, "
                f"and this network has a {step.op} there."
            )
    return layers
