"""Derive a graph that recomputes only the activations affected by a local input change.

A layer's changed positions, from all rows of a batch, form one patch (positions, channels). The
next layer gathers its inputs from the patch and the cached reference activations, so a convolution
is a matrix product, between Winograd's transforms if the layer is wide. The first non-local layer
gets its full input, and from there on the graph is unchanged.
"""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np
from onnx import ModelProto, NodeProto

from heartglass.runtime.graph_builder import ELEMENTWISE_OPS, SLIDING_WINDOW_OPS, GraphBuilder
from heartglass.runtime.incremental.winograd import TilePlan, add_tiled_convolution, build_tile_plan
from heartglass.runtime.onnx_file import get_attributes, get_standard_op_type
from heartglass.runtime.receptive_field import (
    MINUS_INFINITY_ROW,
    ZERO_ROW,
    KernelGeometry,
    ReceptiveField,
    has_partial_windows,
    read_kernel_geometry,
)
from heartglass.runtime.tracing import read_batch_norm_affine, read_zero_padding


class ActivationPatch(NamedTuple):
    """`name` holds the changed rows of a 3-D tensor whose time lies along `time_axis`."""

    name: str
    field: ReceptiveField
    time_axis: int


class GatherKey(NamedTuple):
    """Identifies an index array into `source`'s table. A `reader` of None reads every position."""

    source: ReceptiveField
    reader: ReceptiveField | None
    kernel: KernelGeometry = KernelGeometry()
    padding_row: int = ZERO_ROW


class IncrementalGraph:
    """`traced` has each tensor's value for one input. The attributes describe `model`'s inputs."""

    def __init__(
        self, model: ModelProto, traced: Mapping[str, np.ndarray], inputs: list[str], time_axis: int
    ) -> None:
        self._builder, self._traced = GraphBuilder(model, "local"), traced
        self._varying = set(inputs)
        self._tables: dict[str, str] = {}
        self.signal = ActivationPatch(
            self._builder.add_input("float32", (None, traced[inputs[0]].shape[3 - time_axis])),
            ReceptiveField(traced[inputs[0]].shape[time_axis]),
            time_axis,
        )
        self._patches = {inputs[0]: self.signal}
        self.index_inputs: dict[GatherKey, str] = {}
        # By source field, target field and plan: the inputs for `TilePlan.compute_indices`.
        self.tile_inputs: dict[tuple[ReceptiveField, ReceptiveField, TilePlan], list[str]] = {}
        self.references: dict[str, tuple[str, int]] = {}  # By input: tensor, time axis.
        self.shapes: dict[str, np.ndarray] = {}  # By input: a shape, -1 for the batch.
        self.multiplications: list[tuple[ReceptiveField, int]] = []  # Per position.
        for node in model.graph.node:
            self._rewrite_node(node)
        self.model = self._builder.build()

    def _rewrite_node(self, node: NodeProto) -> None:
        builder, op_type, output = self._builder, get_standard_op_type(node), node.output[0]
        if op_type == "Shape" and node.input[0] in self._patches:
            attributes = get_attributes(node)
            shape = np.array([-1, *self._traced[node.input[0]].shape[1:]], np.int64)
            shape = shape[attributes.get("start") : attributes.get("end")]
            self.shapes[builder.add_input("int64", shape.shape)] = shape
            builder.add("Identity", [next(reversed(self.shapes))], output)
            return
        varying = [name for name in node.input if name in self._varying]
        if varying and op_type != "Shape":
            self._varying.update(node.output)
        rule = _REWRITE_RULES.get(op_type)
        is_local = varying and len(node.output) == 1 and all(n in self._patches for n in varying)
        patch = rule(self, node) if rule and is_local and self._traced[output].ndim == 3 else None
        if patch is None:
            builder.nodes.append(node)
            return
        self._patches[output] = patch
        # `build` prunes these nodes unless a non-local layer reads the output.
        full_tensor = self._gather(output, None)
        builder.add(
            "Transpose", [full_tensor], output, perm=[0, patch.time_axis, 3 - patch.time_axis]
        )

    def _gather(
        self,
        tensor: str,
        reader: ReceptiveField | None,
        kernel: KernelGeometry | None = None,
        padding_row: int = ZERO_ROW,
    ) -> str:
        """Gather `reader`'s inputs from `tensor`: (positions, channels), plus a kernel axis."""
        builder, patch = self._builder, self._patches[tensor]
        if kernel is None and reader == patch.field:
            return patch.name
        key = GatherKey(patch.field, reader, kernel or KernelGeometry(), padding_row)
        if key not in self.index_inputs:
            self.index_inputs[key] = builder.add_input("int64", (None, None))
        rows = builder.add("Gather", [self._get_table(tensor), self.index_inputs[key]], axis=0)
        return rows if kernel or reader is None else builder.add("Flatten", [rows], axis=1)

    def _get_table(self, tensor: str) -> str:
        builder, patch = self._builder, self._patches[tensor]
        if tensor not in self._tables:
            channels = self._traced[tensor].shape[3 - patch.time_axis]
            reference = builder.add_input("float32", (None, channels))
            self.references[reference] = (tensor, patch.time_axis)
            self._tables[tensor] = builder.add("Concat", [reference, patch.name], axis=0)
        return self._tables[tensor]

    def _convolve(
        self, tensor: str, field: ReceptiveField, kernel: KernelGeometry, weights: list[np.ndarray]
    ) -> str:
        """Apply an ungrouped convolution. `weights` are the kernel and any bias."""
        builder, filters, bias = (
            self._builder,
            weights[0],
            list(map(self._add_constant, weights[1:])),
        )
        plan = build_tile_plan(kernel, filters.shape[:2], field.length)
        if plan is None:
            taps = builder.add("Flatten", [self._gather(tensor, field, kernel)], axis=1)
            matrix = self._add_constant(filters.T.reshape(-1, len(filters)))
            return builder.add("Gemm", [taps, matrix, *bias])
        key = self._patches[tensor].field, field, plan
        if key not in self.tile_inputs:
            self.tile_inputs[key] = [builder.add_input("int64", [None] * rank) for rank in (3, 1)]
        input_indices, output_indices = self.tile_inputs[key]
        tiles = builder.add("Gather", [self._get_table(tensor), input_indices], axis=0)
        outputs = add_tiled_convolution(builder, tiles, plan, filters)
        rows = builder.add("Gather", [outputs, output_indices], axis=0)
        return builder.add("Add", [rows, *bias]) if bias else rows

    def _add_constant(self, values: np.ndarray) -> str:
        return self._builder.add_constant(np.asarray(values, np.float32))

    def _align_inputs(self, node: NodeProto) -> tuple[dict[str, str], ActivationPatch] | None:
        """Gather the node's varying inputs over a common span; None if their time axes differ."""
        patches = {name: self._patches[name] for name in node.input if name in self._patches}
        if len({(p.time_axis, p.field.length, p.field.stride) for p in patches.values()}) > 1:
            return None
        first_patch = next(iter(patches.values()))
        field = reduce(ReceptiveField.compute_union, (p.field for p in patches.values()))
        return {name: self._gather(name, field) for name in patches}, first_patch._replace(
            field=field
        )

    def rewrite_elementwise(self, node: NodeProto) -> ActivationPatch | None:
        if (aligned := self._align_inputs(node)) is None:
            return None
        operands, patch = aligned
        for name in filter(None, node.input):
            if name not in operands:
                value = self._traced[name]
                if np.array(value, ndmin=3).shape[patch.time_axis] > 1:
                    return None
                operands[name] = self._add_constant(value.ravel() if value.ndim else value)
        inputs = [operands.get(name, "") for name in node.input]
        return patch._replace(name=self._builder.add(node, inputs))

    def rewrite_concat(self, node: NodeProto) -> ActivationPatch | None:
        aligned = self._align_inputs(node) if set(node.input) <= self._varying else None
        if aligned is None or get_attributes(node)["axis"] % 3 != 3 - aligned[1].time_axis:
            return None
        operands, patch = aligned
        inputs = [operands[name] for name in node.input]
        return patch._replace(name=self._builder.add("Concat", inputs, axis=1))

    def rewrite_batch_norm(self, node: NodeProto) -> ActivationPatch | None:
        if (patch := self._get_first_patch(node)) is None or patch.time_axis != 2:
            return None
        gain, offset = read_batch_norm_affine(node, self._traced)
        scaled = self._builder.add("Mul", [patch.name, self._add_constant(gain)])
        shifted = self._builder.add("Add", [scaled, self._add_constant(offset)])
        return patch._replace(name=shifted)

    def rewrite_transpose(self, node: NodeProto) -> ActivationPatch | None:
        patch = self._patches[node.input[0]]
        swaps_axes = get_attributes(node).get("perm") == [0, 2, 1]
        return patch._replace(time_axis=3 - patch.time_axis) if swaps_axes else None

    def rewrite_pad(self, node: NodeProto) -> ActivationPatch | None:
        patch, pads = self._get_first_patch(node), read_zero_padding(node, self._traced)
        if patch is None or pads is None:
            return None
        kernel = KernelGeometry(padding=int(pads[0, patch.time_axis]))
        field = patch.field.compose(kernel, self._traced[node.output[0]].shape[patch.time_axis])
        rows = self._builder.add("Flatten", [self._gather(node.input[0], field, kernel)], axis=1)
        channels = pads[:, [0, 3 - patch.time_axis]].ravel()
        if channels.any():
            rows = self._builder.add("Pad", [rows, self._builder.add_constant(channels)])
        return ActivationPatch(rows, field, patch.time_axis)

    def rewrite_sliding_window(self, node: NodeProto) -> ActivationPatch | None:
        builder, op_type, attributes = self._builder, node.op_type, get_attributes(node)
        if (patch := self._get_first_patch(node)) is None or patch.time_axis != 2:
            return None
        length = self._traced[node.output[0]].shape[2]
        size = (
            self._traced[node.input[1]].shape[2]
            if op_type == "Conv"
            else attributes["kernel_shape"][0]
        )
        kernel = read_kernel_geometry(attributes, size, patch.field.length, length)
        field = patch.field.compose(kernel, length)
        lengths = patch.field.length, length
        if op_type == "AveragePool" and has_partial_windows(attributes, kernel, *lengths):
            return None
        weights = [self._traced[name] for name in node.input[1:] if name]
        self.multiplications += [(field, w.size) for w in weights[:1]]
        if op_type == "Conv" and attributes.get("group", 1) == 1:
            return ActivationPatch(self._convolve(node.input[0], field, kernel, weights), field, 2)
        padding_row = MINUS_INFINITY_ROW if op_type == "MaxPool" else ZERO_ROW
        taps = self._gather(node.input[0], field, kernel, padding_row)
        if op_type != "Conv":
            reduction = "ReduceMax" if op_type == "MaxPool" else "ReduceMean"
            return ActivationPatch(builder.add_axis_op(reduction, taps, 1, keepdims=0), field, 2)
        # Apply a grouped convolution in 2-D, to an image with one column of taps per position.
        image = builder.add_axis_op(
            "Unsqueeze", builder.add("Transpose", [taps], perm=[2, 1, 0]), 0
        )
        operands = [
            image,
            *(self._add_constant(w[..., None] if w.ndim > 1 else w) for w in weights),
        ]
        removed_attributes = dict.fromkeys(("strides", "dilations", "pads", "auto_pad"))
        columns = builder.add(node, operands, kernel_shape=[size, 1], **removed_attributes)
        return ActivationPatch(
            builder.add("Transpose", [builder.add("Flatten", [columns], axis=2)]), field, 2
        )

    def _get_first_patch(self, node: NodeProto) -> ActivationPatch | None:
        """The patch of the node's first input, if no other input varies."""
        return None if self._varying.intersection(node.input[1:]) else self._patches[node.input[0]]


_REWRITE_RULES: dict[str, Callable[[IncrementalGraph, NodeProto], ActivationPatch | None]] = {
    **dict.fromkeys(ELEMENTWISE_OPS, IncrementalGraph.rewrite_elementwise),
    **dict.fromkeys(SLIDING_WINDOW_OPS, IncrementalGraph.rewrite_sliding_window),
    "BatchNormalization": IncrementalGraph.rewrite_batch_norm,
    "Concat": IncrementalGraph.rewrite_concat,
    "Pad": IncrementalGraph.rewrite_pad,
    "Transpose": IncrementalGraph.rewrite_transpose,
}
