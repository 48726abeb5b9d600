"""`GraphBuilder`, which the graph rewrites use to emit ONNX nodes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, helper, numpy_helper

from heartglass.runtime.onnx_file import get_opset_version, prune_nodes

# Operators that map each element independently, after broadcasting their operands.
ELEMENTWISE_OPS = frozenset(
    {"Abs", "Add", "Celu", "Clip", "Div", "Elu", "Erf", "Exp", "Gelu", "HardSigmoid", "HardSwish"}
    | {"Identity", "LeakyRelu", "Log", "Max", "Min", "Mish", "Mul", "Neg", "Pow", "PRelu", "Relu"}
    | {"Selu", "Sigmoid", "Softplus", "Softsign", "Sqrt", "Sub", "Sum", "Tanh"}
)
SLIDING_WINDOW_OPS = frozenset({"Conv", "MaxPool", "AveragePool"})
_AXES_INPUT_OPSETS = {"Squeeze": 13, "Unsqueeze": 13, "ReduceMax": 18, "ReduceMean": 18}


class GraphBuilder:
    """Builds a new node list for `proto`, whose initializers keep their names."""

    def __init__(self, proto: ModelProto, prefix: str) -> None:
        self.nodes: list[NodeProto] = []
        self._proto = proto
        self._prefix = prefix
        self._name_count = 0
        self._opset = get_opset_version(proto)

    def add_constant(self, values: np.ndarray) -> str:
        tensor = numpy_helper.from_array(values, self._generate_name())
        self._proto.graph.initializer.append(tensor)
        return tensor.name

    def add_input(self, dtype: str, shape: Sequence[int | None]) -> str:
        """Declare a graph input. None in `shape` is a dynamic axis."""
        element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        value = helper.make_tensor_value_info(self._generate_name(), element_type, shape)
        self._proto.graph.input.append(value)
        return value.name

    def add(
        self, op: str | NodeProto, inputs: Sequence[str], output: str = "", /, **attributes: Any
    ) -> str:
        """Append a node and return its output name.

        If `op` is a node, its attributes are copied; `attributes` override them, and None deletes.
        """
        op_type = op if isinstance(op, str) else op.op_type
        node = helper.make_node(op_type, inputs, [output or self._generate_name()], **attributes)
        if not isinstance(op, str):
            node.attribute.extend(item for item in op.attribute if item.name not in attributes)
        self.nodes.append(node)
        return node.output[0]

    def add_axis_op(
        self, op_type: str, tensor: str, axis: int, output: str = "", **attributes: Any
    ) -> str:
        """Append an operator whose `axes` attribute became an input in a later opset."""
        if self._opset < _AXES_INPUT_OPSETS[op_type]:
            return self.add(op_type, [tensor], output, axes=[axis], **attributes)
        axes = self.add_constant(np.array([axis], np.int64))
        return self.add(op_type, [tensor, axes], output, **attributes)

    def build(self) -> ModelProto:
        """The new model, without the nodes, initializers and inputs that no output depends on."""
        source = self._proto
        output_names = [value.name for value in source.graph.output]
        nodes, required_names = prune_nodes(self.nodes, output_names)
        # ONNX Runtime does not constant-fold an initializer that is also listed as an input.
        input_names = required_names - {tensor.name for tensor in source.graph.initializer}
        graph = helper.make_graph(
            nodes,
            source.graph.name,
            [value for value in source.graph.input if value.name in input_names],
            [helper.make_empty_tensor_value_info(name) for name in output_names],
            [tensor for tensor in source.graph.initializer if tensor.name in required_names],
        )
        return ModelProto(
            ir_version=max(source.ir_version, 4),
            opset_import=source.opset_import,
            functions=source.functions,
            graph=graph,
        )

    def _generate_name(self) -> str:
        self._name_count += 1
        return f"{self._prefix}:{self._name_count}"
