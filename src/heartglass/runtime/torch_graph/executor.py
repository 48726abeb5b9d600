"""`TorchGraph`: an ONNX graph as a list of nodes that torch executes."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor

from heartglass.errors import HeartglassError
from heartglass.runtime.onnx_file import (
    get_attributes,
    get_declared_shape,
    get_opset_version,
    list_inputs,
    parse_graph,
)
from heartglass.runtime.torch_graph.layers import compute_batch_norm_affine
from heartglass.runtime.torch_graph.operators import OPERATORS, SHAPE_ONLY

TensorsByName = dict[str, Tensor]


@dataclass(frozen=True, eq=False)
class GraphNode:
    """One node. `signal_dependent` has a flag per input; an omitted input is named ""."""

    op: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]
    signal_dependent: tuple[bool, ...]

    def __call__(self, *arguments: Any) -> Any:
        return OPERATORS[self.op](*arguments, **self.attributes)

    @property
    def signal_inputs(self) -> list[str]:
        return [
            name
            for name, signal_dependent in zip(self.inputs, self.signal_dependent, strict=True)
            if signal_dependent
        ]


# Evaluates a signal-dependent node with the same outputs but a custom gradient.
BackwardRule = Callable[[GraphNode, list[Any]], Any]


class TorchGraph:
    """The first input is the signal. `fixed_batch_size` is None for a dynamic batch axis.

    The graph is traced on `examples`, which resolves every `If` that depends only on shapes.
    """

    def __init__(self, graph: bytes, examples: Sequence[np.ndarray], device: str = "cpu") -> None:
        proto = parse_graph(graph)
        self.device = torch.device(device)
        self.inputs = [value.name for value in list_inputs(proto)]
        self.output = proto.graph.output[0].name
        self.fixed_batch_size = (*get_declared_shape(list_inputs(proto)[0]), None)[0]
        self.nodes: list[GraphNode] = []
        self.constants: TensorsByName = {}
        self.signal_dependent = {self.inputs[0]}
        self._opset = get_opset_version(proto)
        with torch.no_grad():
            self._translate(
                proto.graph, self.build_feeds([self._to_tensor(x[:1]) for x in examples])
            )
            self.nodes = self.find_required_nodes([self.output])
            self._fold_batch_norms()
        for node in self.nodes:
            if node.op == "Conv" and (weight := self.constants.get(node.inputs[1])) is not None:
                channels_last = weight.movedim(1, -1).contiguous().movedim(-1, 1)
                self.constants[node.inputs[1]] = channels_last

    def build_feeds(self, inputs: Sequence[Tensor]) -> TensorsByName:
        """The inputs by name, padded to a fixed batch size with copies of the last row."""
        if padding_rows := (self.fixed_batch_size or len(inputs[0])) - len(inputs[0]):
            inputs = [
                torch.cat([x, x[-1:].detach().expand(padding_rows, *x.shape[1:])]) for x in inputs
            ]
        return dict(zip(self.inputs, inputs, strict=True))

    def find_producer(self, name: str) -> GraphNode | None:
        return next((node for node in reversed(self.nodes) if name in node.outputs), None)

    def find_required_nodes(
        self, output_names: Iterable[str], known_names: Collection[str] = ()
    ) -> list[GraphNode]:
        """The nodes that compute `output_names` from the graph inputs and `known_names`."""
        names, required_nodes = set(output_names) - set(known_names), []
        for node in reversed(self.nodes):
            if names.intersection(node.outputs):
                names.update(name for name in node.inputs if name and name not in known_names)
                required_nodes.append(node)
        return required_nodes[::-1]

    def run(
        self, feeds: TensorsByName, output_names: Collection[str], rule: BackwardRule | None = None
    ) -> TensorsByName:
        """Compute the tensors `output_names` from the tensors in `feeds`."""
        nodes = self.find_required_nodes(output_names, feeds)
        use_counts = Counter(name for node in nodes for name in node.inputs)
        use_counts.update([*output_names, *feeds])
        values = {**self.constants, **feeds}
        for node in nodes:
            arguments = self._move_to_device([values.get(name) for name in node.inputs])
            if rule and any(node.signal_dependent):
                results = rule(node, arguments)
            else:
                results = node(*arguments)
            values.update(zip(node.outputs, as_tuple(results), strict=False))
            # Free each tensor after its last use, which keeps the working set in cache.
            for name in node.inputs:
                use_counts[name] -= 1
                if not use_counts[name]:
                    values.pop(name, None)
        return {name: values[name] for name in output_names}

    def _move_to_device(self, arguments: list[Any]) -> list[Any]:
        """Keep shape arithmetic on the CPU, and move it to the device when it meets data."""
        if self.device.type == "cpu":
            return arguments
        tensors = [x for x in arguments if x is not None]
        if not any(x.is_floating_point() or x.device.type != "cpu" for x in tensors):
            return arguments
        return [None if x is None else x.to(self.device) for x in arguments]

    def _to_tensor(self, array: np.ndarray) -> Tensor:
        if array.dtype.kind == "f":
            return torch.tensor(array, dtype=torch.float32, device=self.device)
        return torch.tensor(array)

    def _translate(self, graph: onnx.GraphProto, traced: TensorsByName) -> None:
        for tensor in graph.initializer:
            weights = self._to_tensor(onnx.numpy_helper.to_array(tensor))
            traced[tensor.name] = self.constants[tensor.name] = weights
        # An operator of another domain may share a standard operator's name.
        op_names = {
            f"{x.domain}.{x.op_type}".removeprefix("ai.onnx").lstrip(".") for x in graph.node
        }
        if unknown := op_names - {*OPERATORS, "If"}:
            raise HeartglassError(
                f"its graph uses {', '.join(sorted(unknown))}, which is not on the list of "
                "operators that can be translated."
            )
        for onnx_node in graph.node:
            attributes = get_attributes(onnx_node)
            for name, value in attributes.items():
                if isinstance(value, onnx.TensorProto):
                    attributes[name] = self._to_tensor(onnx.numpy_helper.to_array(value))
            if onnx_node.op_type == "Split":
                attributes["num_outputs"] = len(onnx_node.output)
            if onnx_node.op_type in ("Softmax", "LogSoftmax") and self._opset < 13:
                # Before opset 13, these flattened all axes from `axis` onwards.
                attributes = {"axis": 1, **attributes, "flatten": True}
            if onnx_node.op_type != "If":
                self._add_node(
                    onnx_node.op_type,
                    onnx_node.name,
                    onnx_node.input,
                    onnx_node.output,
                    attributes,
                    traced,
                )
                continue
            if onnx_node.input[0] in self.signal_dependent:
                raise HeartglassError("its graph branches on the signal's values.")
            branch = attributes["then_branch" if traced[onnx_node.input[0]] else "else_branch"]
            self._translate(branch, traced)
            for inner, outer in zip(branch.output, onnx_node.output, strict=True):
                self._add_node("Identity", onnx_node.name, [inner.name], [outer], {}, traced)

    def _add_node(
        self,
        op: str,
        name: str,
        inputs: Sequence[str],
        outputs: Sequence[str],
        attributes: dict[str, Any],
        traced: TensorsByName,
    ) -> None:
        signal_dependent = [
            name in self.signal_dependent and op not in SHAPE_ONLY for name in inputs
        ]
        if op == "CastLike":
            signal_dependent[1] = False
        node = GraphNode(
            op, name, tuple(inputs), tuple(outputs), attributes, tuple(signal_dependent)
        )
        try:
            results = node(*self._move_to_device([traced[x] if x else None for x in inputs]))
        except (KeyError, IndexError, RuntimeError, TypeError, ValueError) as error:
            cause = str(error).partition("\n")[0]
            raise HeartglassError(f"its {op} node cannot be translated ({cause}).") from error
        produced = {
            output: result.to(self.device) if result.is_floating_point() else result
            for output, result in zip(outputs, as_tuple(results), strict=False)
            if output
        }
        traced.update(produced)
        if all(x in self.constants for x in inputs if x):
            self.constants.update(produced)
            return
        self.nodes.append(node)
        if any(signal_dependent):
            self.signal_dependent.update(produced)

    def _fold_batch_norms(self) -> None:
        """Merge each BatchNorm into the convolution before it, as most exporters do."""
        use_counts = Counter(name for node in self.nodes for name in node.inputs)
        for norm in [node for node in self.nodes if node.op == "BatchNormalization"]:
            conv = self.find_producer(norm.inputs[0])
            if conv is None or conv.op != "Conv" or use_counts[norm.inputs[0]] > 1:
                continue
            names = [name for name in (*norm.inputs[1:], *conv.inputs[1:]) if name]
            if not all(name in self.constants for name in names):
                continue
            tensors = [self.constants[name] for name in names]
            gain, offset = compute_batch_norm_affine(*tensors[:4], **norm.attributes)
            weight, bias, *_ = *tensors[4:], 0
            folded = {
                f"{norm.outputs[0]}.weight": weight * gain.reshape(-1, *[1] * (weight.ndim - 1)),
                f"{norm.outputs[0]}.bias": bias * gain + offset,
            }
            self.constants.update(folded)
            self.nodes[self.nodes.index(conv)] = replace(
                conv,
                inputs=(conv.inputs[0], *folded),
                outputs=norm.outputs[:1],
                signal_dependent=(conv.signal_dependent[0], False, False),
            )
            self.nodes.remove(norm)


def as_tuple(results: Any) -> tuple[Tensor, ...]:
    return (results,) if isinstance(results, Tensor) else tuple(results)
