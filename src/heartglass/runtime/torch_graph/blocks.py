"""Find a network's blocks from the structure of its graph.

A unit is a part of the graph that no skip connection bypasses and that combines positions in time:
a wide convolution, a residual or multi-branch module, self-attention or a recurrent layer. A head
combines no positions except by pooling, so it holds no unit, even if it is built of convolutions.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from heartglass.runtime.torch_graph.executor import GraphNode
from heartglass.runtime.torch_graph.operators import RECURRENT
from heartglass.runtime.torch_graph.time_axes import TimeAxisIndex

MAX_BLOCKS = 4
WEIGHTED_OPERATORS = ("Conv", "Gemm", "MatMul", *RECURRENT)


@dataclass
class _Unit:
    output: str
    is_plain_convolution: bool


def split_segments(timeline: TimeAxisIndex) -> Iterator[tuple[list[GraphNode], str]]:
    """Split the signal path where it narrows to one tensor. Yields (nodes, that tensor)."""
    graph = timeline.torch_graph
    nodes = [node for node in graph.nodes if any(node.signal_dependent)]
    last_use = {name: index for index, node in enumerate(nodes) for name in node.signal_inputs}
    live, start = {graph.inputs[0]}, 0
    for index, node in enumerate(nodes):
        live = {name for name in (*live, *node.outputs) if last_use.get(name, -1) > index}
        if len(live) == 1:
            yield nodes[start : index + 1], next(iter(live))
            start = index + 1


def combines_positions(timeline: TimeAxisIndex, node: GraphNode) -> bool:
    if node.op != "Conv":
        return node.op in RECURRENT or timeline.is_self_attention(node)
    time_axis = timeline.time_axes.get(node.signal_inputs[0])
    # In a 2-D convolution, the weight's axes 2 and 3 are aligned with the input's.
    return bool(
        time_axis and time_axis.axis > 1 and timeline.shapes[node.inputs[1]][time_axis.axis] > 1
    )


def _find_units(timeline: TimeAxisIndex) -> list[_Unit]:
    """A unit extends over the activations, norms and residual gates or MLPs that follow it."""
    units: list[_Unit] = []
    size, awaits_pointwise = None, False
    for nodes, output in split_segments(timeline):
        last, output_size = nodes[-1], math.prod(timeline.shapes[output])
        is_single_layer = len(nodes) == 1 and last.op in WEIGHTED_OPERATORS
        if any(combines_positions(timeline, node) for node in nodes):
            units.append(_Unit("", is_single_layer and last.op == "Conv"))
            size, awaits_pointwise = output_size, last.attributes.get("group", 1) > 1
        elif is_single_layer and awaits_pointwise and size:
            # The second half of a depthwise separable convolution.
            size, awaits_pointwise = output_size, False
        elif is_single_layer or output_size != size:
            size = None
        # A recurrent layer's own output has its direction axis before the batch axis.
        if size and timeline.get_position_axis(output) and last.op not in RECURRENT:
            units[-1].output = output
    return [unit for unit in units if unit.output]


def find_blocks(timeline: TimeAxisIndex) -> list[str]:
    """Return the output tensors of up to `MAX_BLOCKS` blocks, in order.

    A block is a run of units with one output shape, or an equal share of the units if all have the
    same shape. Plain convolutions before a network's compound units are its stem, and no block.
    """
    units = _find_units(timeline)
    first = next((index for index, unit in enumerate(units) if not unit.is_plain_convolution), 0)
    if len(units) - first > 1:
        units = units[first:]
    outputs = [unit.output for unit in units]
    shapes = [sorted(timeline.shapes[name]) for name in outputs]
    stage_outputs = [x for n, x in enumerate(outputs) if shapes[n + 1 : n + 2] != [shapes[n]]]
    blocks = stage_outputs if len(stage_outputs) > 1 else outputs
    ends = np.linspace(0, len(blocks), min(len(blocks), MAX_BLOCKS) + 1)[1:]
    return [blocks[math.ceil(end) - 1] for end in ends]
