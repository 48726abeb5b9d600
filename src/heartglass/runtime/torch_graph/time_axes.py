"""Track the time axis through a graph, and find the layers that are temporal feature maps."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from heartglass.runtime.torch_graph import operators
from heartglass.runtime.torch_graph.executor import GraphNode, TensorsByName, TorchGraph
from heartglass.runtime.torch_graph.layers import compute_window_geometry


class TimeAxis(NamedTuple):
    """Position j on `axis` is centred on sample `offset + j * stride` of the network's input."""

    axis: int
    length: int
    offset: float = 0.0
    stride: float = 1.0

    def subsample(self, length: int, start: float, step: float) -> TimeAxis:
        """The time axis of positions `start`, `start + step`, ... of this one."""
        return TimeAxis(self.axis, length, self.offset + start * self.stride, self.stride * step)


class TimeAxisIndex:
    """The time axis and shape of each tensor in a graph, for inputs of one length.

    `offset` is the record's sample at the start of the input, which is negative after padding.
    """

    def __init__(
        self, torch_graph: TorchGraph, inputs: Sequence[Tensor], axis: int, offset: int = 0
    ) -> None:
        self.torch_graph = torch_graph
        self.time_axes = {torch_graph.inputs[0]: TimeAxis(axis, inputs[0].shape[axis], offset)}
        feeds = torch_graph.build_feeds([x[:1] for x in inputs])
        with torch.no_grad():
            names = [name for node in torch_graph.nodes for name in node.outputs[:1]]
            names += [name for node in torch_graph.nodes for name in node.inputs if name]
            values = {**feeds, **torch_graph.run(feeds, set(names))}
        self.shapes = {name: tuple(value.shape) for name, value in values.items()}
        for node in torch_graph.nodes:
            for name in node.outputs:
                if name in values and (
                    time_axis := self._infer_time_axis(node, values, values[name])
                ):
                    self.time_axes[name] = time_axis

    def _infer_time_axis(
        self, node: GraphNode, values: TensorsByName, output: Tensor
    ) -> TimeAxis | None:
        temporal_inputs = [name for name in node.signal_inputs if name in self.time_axes]
        if not temporal_inputs:
            # GroupNorm is exported as a reshape that merges time with channels, and one back.
            same_shape = [name for name in self.time_axes if self.shapes[name] == output.shape]
            return (
                self.time_axes[same_shape[-1]]
                if same_shape and node.op == "Reshape" and any(node.signal_dependent)
                else None
            )
        arguments = [values.get(name) for name in node.inputs]
        for name in temporal_inputs:
            time_axis = _propagate_time_axis(
                node, arguments, node.inputs.index(name), self.time_axes[name], output
            )
            if time_axis and 1 < time_axis.length == output.shape[time_axis.axis]:
                return time_axis
        return None

    @cached_property
    def token_axes(self) -> dict[str, TimeAxis]:
        """The token axis of transformer tensors without a time axis. Its offset is meaningless."""
        graph = self.torch_graph
        lengths = {self.shapes[n.outputs[0]][-1] for n in graph.nodes if self.is_self_attention(n)}
        token_axes = {}
        for name in (graph.signal_dependent & set(self.shapes)) - set(self.time_axes):
            shape = self.shapes[name]
            if len(shape) == 3 and (axes := [n for n in range(3) if shape[n] in lengths]):
                token_axes[name] = TimeAxis(axes[0], shape[axes[0]])
        return token_axes

    def get_position_axis(self, name: str) -> TimeAxis | None:
        """The time axis of the tensor `name`, or else its token axis."""
        return self.time_axes.get(name) or self.token_axes.get(name)

    def is_attention(self, node: GraphNode) -> bool:
        """Whether the node is a softmax over time or over tokens."""
        if node.op != "Softmax":
            return False
        time_axis, rank = self.time_axes.get(node.outputs[0]), len(self.shapes[node.outputs[0]])
        is_over_time = time_axis and time_axis.axis == node.attributes.get("axis", -1) % rank
        return bool(is_over_time) or self.is_self_attention(node)

    def is_self_attention(self, node: GraphNode) -> bool:
        """Whether the node is a softmax of a square product of queries and keys."""
        shape = self.shapes.get(node.outputs[0], ())
        if node.op != "Softmax" or len(shape) < 3 or not shape[-1] == shape[-2] > 1:
            return False
        return any(
            product.op in ("MatMul", "Einsum") and all(product.signal_dependent)
            for product in self.torch_graph.find_required_nodes(node.outputs)
        )

    def find_feature_maps(self) -> dict[str, int]:
        """The convolutional feature maps by name, each with its depth in convolutions."""
        depth: dict[str, int] = {}
        deepest = 0
        for node in self.torch_graph.nodes:
            temporal_inputs = [name for name in node.signal_inputs if name in self.time_axes]
            for name in filter(self.time_axes.__contains__, node.outputs):
                adds_tokens = node.op == "Concat" and not all(node.signal_dependent)
                mixes_time = node.op in (*operators.RECURRENT, "Softmax") or adds_tokens
                if node.op == "Conv":
                    deepest = depth[name] = 1 + max(
                        (depth.get(x, 0) for x in temporal_inputs), default=0
                    )
                elif deepest and not mixes_time and all(x in depth for x in temporal_inputs):
                    depth[name] = max((depth[x] for x in temporal_inputs), default=deepest)
        return depth

    def find_last_feature_maps(self, min_length: int) -> list[str]:
        """The last convolutional maps before the output: one, or one for each parallel branch."""
        depth = self.find_feature_maps()
        pending, candidates = {self.torch_graph.output}, []
        for node in reversed(self.torch_graph.nodes):
            for name in pending.intersection(node.outputs):
                if name in depth and self.time_axes[name].length >= min_length:
                    candidates.append(name)
                elif not self.is_attention(node):
                    pending.update(node.signal_inputs)
        # Of two maps on one path, keep the deeper one, or the earlier one if the depths are equal.
        kept = set(candidates)
        for later in candidates:
            sources = {
                name
                for node in self.torch_graph.find_required_nodes([later])
                for name in node.inputs
            }
            for earlier in sources.intersection(candidates):
                kept.discard(earlier if depth[later] > depth[earlier] else later)
        return sorted(kept)

    def to_time_last(self, name: str, tensor: Tensor, row_count: int) -> Tensor:
        """Reshape the tensor `name` to (rows, features, time), dropping batch padding."""
        time_axis = self.time_axes.get(name) or self.token_axes[name]
        batch_size = self.torch_graph.fixed_batch_size or row_count
        return tensor.movedim(time_axis.axis, -1).reshape(batch_size, -1, time_axis.length)[
            :row_count
        ]


def _propagate_time_axis(
    node: GraphNode, arguments: list[Any], input_index: int, time_axis: TimeAxis, output: Tensor
) -> TimeAxis | None:
    """The time axis of a node's output, given that of its input at `input_index`."""
    x, axis, attributes = arguments[input_index], time_axis.axis, node.attributes
    if node.op in ("Conv", "MaxPool", "AveragePool"):
        if axis < 2:
            return time_axis if axis == 0 or node.op != "Conv" else None
        kernel = arguments[1].shape[2:] if node.op == "Conv" else attributes["kernel_shape"]
        geometry = compute_window_geometry(x.shape[2:], **{**attributes, "kernel_shape": kernel})
        stride, dilation, before, _ = (per_axis[axis - 2] for per_axis in geometry)
        centre = (kernel[axis - 2] - 1) * dilation / 2 - before
        return time_axis.subsample(output.shape[axis], centre, stride)
    if node.op == "Pad":
        before = operators.compute_pad_widths(*arguments, **attributes)[0][axis]
        return time_axis.subsample(output.shape[axis], -before, 1)
    if node.op == "Slice":
        kept = operators.compute_slice_ranges(*arguments, **attributes).get(axis)
        return time_axis if kept is None else time_axis.subsample(len(kept), kept.start, kept.step)
    if node.op == "Concat" and attributes["axis"] % output.ndim == axis:
        before = sum(part.shape[axis] for part in arguments[:input_index])
        # Concatenating constant tokens preserves the time axis; two signals do not.
        return (
            time_axis.subsample(output.shape[axis], -before, 1)
            if sum(node.signal_dependent) == 1
            else None
        )
    if node.op == "Transpose":
        return time_axis._replace(axis=attributes.get("perm", range(x.ndim)[::-1]).index(axis))
    if node.op in operators.RESHAPING:
        return _reshape_time_axis(time_axis, x.shape, output.shape)
    if node.op in operators.RECURRENT:
        return time_axis if output.ndim == 4 else None
    if node.op in ("MatMul", "Gemm") and axis == x.ndim - 1 - input_index:
        return None
    if node.op.startswith("Reduce") and output.ndim < x.ndim:
        axes = [*arguments, None][1]
        axes = attributes.get("axes", range(x.ndim)) if axes is None else axes
        reduced_axes = [a % x.ndim for a in operators.to_int_list(axes)]
        return (
            None
            if axis in reduced_axes
            else time_axis._replace(axis=axis - sum(a < axis for a in reduced_axes))
        )
    if node.op == "Gather":
        gather_axis = attributes.get("axis", 0) % x.ndim
        if gather_axis >= axis:
            return time_axis if gather_axis > axis else None
    if node.op == "Einsum":
        terms, _, result = attributes["equation"].replace(" ", "").partition("->")
        output_axis = -1 if "." in terms else result.find(terms.split(",")[input_index][axis])
        return time_axis._replace(axis=output_axis) if output_axis >= 0 else None
    # Broadcasting aligns axes from the right.
    broadcast_axis = axis + output.ndim - x.ndim
    return time_axis._replace(axis=broadcast_axis) if broadcast_axis >= 0 else None


def _reshape_time_axis(
    time_axis: TimeAxis, input_shape: Sequence[int], output_shape: Sequence[int]
) -> TimeAxis | None:
    """Time survives a reshape, possibly as patches, if an axis spans the same flat extent."""
    span = math.prod(input_shape[time_axis.axis :])
    for axis, length in enumerate(output_shape):
        if length > 1 and math.prod(output_shape[axis:]) == span and time_axis.length % length == 0:
            patch = time_axis.length // length
            return time_axis.subsample(length, (patch - 1) / 2, patch)._replace(axis=axis)
    return None
