"""Read, parse, inspect and edit ONNX graphs, which are passed around as self-contained bytes."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from heartglass.errors import HeartglassError
from heartglass.runtime.network import select_output

# The `external_data` key that holds the path of a tensor stored in another file.
_LOCATION_KEY = "location"
_STANDARD_DOMAINS = ("", "ai.onnx")


def read_graph(path: Path) -> bytes:
    """Read an ONNX file, and inline any external weights from the file's own directory."""
    try:
        if not path.is_file():
            raise HeartglassError(f"{path}: no such file. Check the path.")
        graph = path.read_bytes()
    except OSError as error:
        raise HeartglassError(f"{path}: cannot be read ({error.strerror}).") from error
    if _LOCATION_KEY.encode() not in graph:
        return graph
    proto, directory = parse_graph(graph, str(path)), path.parent.resolve()
    external_tensors = [
        message
        for message in iter_messages(proto)
        if isinstance(message, onnx.TensorProto) and message.data_location == message.EXTERNAL
    ]
    for tensor in external_tensors:
        try:
            for name in (item.value for item in tensor.external_data if item.key == _LOCATION_KEY):
                if not (directory / name).resolve().is_relative_to(directory):
                    raise ValueError(f"{name!r} is outside the model's directory")
            onnx.external_data_helper.load_external_data_for_tensor(tensor, str(directory))
        except (OSError, ValueError, onnx.checker.ValidationError) as error:
            raise HeartglassError(
                f"{path}: its external weights cannot be read ({error}). Put them in {directory}."
            ) from error
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]
    return proto.SerializeToString() if external_tensors else graph


def parse_graph(graph: bytes, source_name: str = "the network") -> onnx.ModelProto:
    try:
        proto = onnx.load_from_string(graph)
    except DecodeError:
        proto = onnx.ModelProto()
    if not proto.graph.output:
        raise HeartglassError(f"{source_name}: not an ONNX graph, or truncated. Export it again.")
    return proto


def iter_messages(message: Any) -> Iterator[Any]:
    """Yield `message` and all nested messages, including attributes, subgraphs and functions."""
    yield message
    for field, value in message.ListFields():
        if field.message_type is not None:
            for child in [value] if hasattr(value, "ListFields") else value:
                yield from iter_messages(child)


def list_inputs(proto: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """The graph inputs, excluding the initializers that old exporters also list as inputs."""
    initializer_names = {tensor.name for tensor in proto.graph.initializer}
    return [value for value in proto.graph.input if value.name not in initializer_names]


def get_declared_shape(value: onnx.ValueInfoProto) -> tuple[int | None, ...]:
    """The shape, with None for a dynamic axis (which converters write as a name, 0 or -1)."""
    return tuple(max(axis.dim_value, 0) or None for axis in value.type.tensor_type.shape.dim)


def get_opset_version(proto: onnx.ModelProto) -> int:
    return max(opset.version for opset in proto.opset_import if opset.domain in _STANDARD_DOMAINS)


def get_standard_op_type(node: onnx.NodeProto) -> str:
    """The node's `op_type`, or "" for an operator from a custom domain."""
    return node.op_type if node.domain in _STANDARD_DOMAINS else ""


def get_attributes(node: onnx.NodeProto) -> dict[str, Any]:
    """The node's attribute values by name, with strings decoded."""
    values = {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}
    return {
        name: value.decode(errors="replace") if isinstance(value, bytes) else value
        for name, value in values.items()
    }


def has_subgraphs(proto: onnx.ModelProto) -> bool:
    """`If` and `Loop` bodies read tensors that the node does not list, which rules out rewrites."""
    return any(a.type in (a.GRAPH, a.GRAPHS) for node in proto.graph.node for a in node.attribute)


def prune_nodes(
    nodes: Sequence[onnx.NodeProto], output_names: Iterable[str]
) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes that `output_names` depend on, in order, and the names of the required tensors."""
    required_names, required_nodes = set(output_names), []
    for node in reversed(nodes):
        if required_names.intersection(node.output):
            required_names.update(filter(None, node.input))
            required_nodes.append(node)
    return required_nodes[::-1], required_names


def select_graph_output(graph: bytes, output: int | str, source_name: str) -> bytes:
    """The graph with `output` as its only output, and with the signal as its first input."""
    proto = parse_graph(graph, source_name)
    selected = select_output({value.name: value for value in proto.graph.output}, output)
    inputs = list_inputs(proto)
    signal_first = sorted(inputs, key=lambda value: len(get_declared_shape(value)) < 3)
    if len(proto.graph.output) == 1 and signal_first == inputs:
        return graph
    for field, values in ((proto.graph.output, [selected]), (proto.graph.input, signal_first)):
        copies = copy.deepcopy(values)
        del field[:]
        field.extend(copies)
    return proto.SerializeToString()


def extract_subgraph(graph: bytes, name: str) -> bytes:
    """The subgraph that computes the intermediate tensor `name`."""
    proto = parse_graph(graph)
    nodes, required_names = prune_nodes(proto.graph.node, [name])
    output = onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
    weights = [tensor for tensor in proto.graph.initializer if tensor.name in required_names]
    proto.graph.CopyFrom(onnx.helper.make_graph(nodes, name, list_inputs(proto), [output], weights))
    return proto.SerializeToString()


def set_batch_size(graph: bytes, batch_size: int) -> bytes:
    """The graph with the first axis of every input fixed at `batch_size`."""
    proto = parse_graph(graph)
    for value in list_inputs(proto):
        for batch_axis in value.type.tensor_type.shape.dim[:1]:
            batch_axis.dim_value = batch_size
    return proto.SerializeToString()
