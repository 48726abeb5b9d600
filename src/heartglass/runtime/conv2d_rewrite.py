"""Rewrite 1-D convolutions as 1 x k 2-D convolutions.

ONNX Runtime's fastest kernels (blocked channels; fused normalization, residual sum and activation)
exist only in 2-D. Each convolution output (batch, channels, samples) becomes
(batch, channels, 1, samples), and stays 4-D through all operators that allow it.
"""

from typing import Any

from onnx import ModelProto

from heartglass.runtime.graph_builder import ELEMENTWISE_OPS, SLIDING_WINDOW_OPS, GraphBuilder
from heartglass.runtime.onnx_file import get_attributes, get_standard_op_type

_PER_CHANNEL_OPS = ("BatchNormalization", "GlobalAveragePool", "GlobalMaxPool")


def rewrite_as_conv2d(model: ModelProto) -> ModelProto | None:
    """The rewritten model, or None if it has nothing to rewrite."""
    builder = GraphBuilder(model, "planar")
    shapes = {tensor.name: tuple(tensor.dims) for tensor in model.graph.initializer}
    names_4d: dict[str, str] = {}  # Maps a 3-D tensor's name to that of its 4-D form.

    def to_4d(name: str) -> str:
        if name in names_4d:
            return names_4d[name]
        if not name or shapes.get(name) == ():
            return name
        # ONNX Runtime constant-folds the Unsqueeze of a weight.
        return builder.add_axis_op("Unsqueeze", name, -2)

    for node in model.graph.node:
        op_type, input_names, attributes = (
            get_standard_op_type(node),
            list(node.input),
            get_attributes(node),
        )
        if op_type == "Constant" and node.attribute[0].name == "value":
            shapes[node.output[0]] = tuple(node.attribute[0].t.dims)
        elif op_type == "Identity" and input_names[0] in shapes:
            shapes[node.output[0]] = shapes[input_names[0]]
        overrides: dict[str, Any] = {}
        if len(node.output) > 1 or not input_names:
            inputs = None
        elif op_type in SLIDING_WINDOW_OPS:
            kernel = attributes.get("kernel_shape") or shapes.get(input_names[1], ())[2:]
            inputs = [*map(to_4d, input_names[:2]), *input_names[2:]] if len(kernel) == 1 else None
            overrides = _add_height_axis(attributes)
        elif op_type in _PER_CHANNEL_OPS and input_names[0] in names_4d:
            inputs = [names_4d[input_names[0]], *input_names[1:]]
        elif (
            op_type == "Concat"
            and attributes["axis"] in (1, -2)
            and all(n in names_4d for n in input_names)
        ):
            inputs, overrides = [names_4d[name] for name in input_names], {"axis": 1}
        elif op_type in ELEMENTWISE_OPS and any(name in names_4d for name in input_names):
            others = [name for name in input_names if name and name not in names_4d]
            are_constant = all(name in shapes and len(shapes[name]) <= 3 for name in others)
            inputs = [to_4d(name) for name in input_names] if are_constant else None
        else:
            inputs = None
        if inputs is None:
            builder.nodes.append(node)
        else:
            names_4d[node.output[0]] = builder.add(node, inputs, **overrides)
            # `build` prunes this node unless another node reads the 3-D form.
            builder.add_axis_op("Squeeze", names_4d[node.output[0]], -2, node.output[0])
    return builder.build() if names_4d else None


def _add_height_axis(attributes: dict[str, Any]) -> dict[str, Any]:
    overrides: dict[str, Any] = {
        k: [1, *attributes[k]] for k in ("kernel_shape", "strides", "dilations") if k in attributes
    }
    if "pads" in attributes:
        overrides["pads"] = [0, attributes["pads"][0], 0, attributes["pads"][-1]]
    return overrides
