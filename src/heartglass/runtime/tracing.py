"""Trace the intermediate tensors of an ONNX graph, and read a node's constants from the trace."""

from collections.abc import Mapping, Sequence

import numpy as np
from onnx import NodeProto

from heartglass.runtime import onnx_session
from heartglass.runtime.onnx_file import get_attributes, list_inputs, parse_graph

_DEFAULT_EPSILON = 1e-5


class GraphTracer:
    """Runs `graph` with every tensor as an output. `batch_size` is the graph's fixed one, or 1."""

    def __init__(self, graph: bytes, batch_size: int = 1) -> None:
        model = parse_graph(graph)
        self._input_names = [value.name for value in list_inputs(model)]
        self._batch_size = batch_size
        names = [name for node in model.graph.node for name in (*node.input, *node.output) if name]
        self._tensor_names = list(dict.fromkeys(names))
        del model.graph.output[:]
        for name in self._tensor_names:
            model.graph.output.add(name=name)
        self._session = onnx_session.open_session(model.SerializeToString(), optimize=False)

    def trace(
        self, inputs: Sequence[np.ndarray], names: Sequence[str] = ()
    ) -> dict[str, np.ndarray]:
        """The tensors `names`, or all if it is empty, for the first row of `inputs`."""
        names = list(names or self._tensor_names)
        repeated = (np.repeat(x[:1], self._batch_size, axis=0) for x in inputs)
        values = self._session.run(names, dict(zip(self._input_names, repeated, strict=True)))
        return dict(zip(names, values, strict=True))


def read_batch_norm_affine(
    node: NodeProto, traced: Mapping[str, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """A BatchNormalization node as a gain and an offset per channel."""
    scale, shift, mean, variance = (traced[name] for name in node.input[1:])
    gain = scale / np.sqrt(variance + get_attributes(node).get("epsilon", _DEFAULT_EPSILON))
    return gain, shift - mean * gain


def read_zero_padding(node: NodeProto, traced: Mapping[str, np.ndarray]) -> np.ndarray | None:
    """The amounts ([before, after], 3 axes) of a Pad node; None unless it pads with zeros."""
    constants = [traced[name] for name in node.input[1:] if name]
    is_constant = get_attributes(node).get("mode", "constant") == "constant"
    if not (is_constant and constants) or any(map(np.any, constants[1:])) or len(constants[0]) != 6:
        return None
    return constants[0].reshape(2, 3)
