"""Incremental evaluation of inputs that differ from a reference only in a short segment."""

import contextlib
from collections.abc import Sequence
from functools import cache
from weakref import WeakKeyDictionary

import numpy as np

from heartglass.runtime import onnx_session
from heartglass.runtime.conv2d_rewrite import rewrite_as_conv2d
from heartglass.runtime.incremental.graph_rewrite import IncrementalGraph
from heartglass.runtime.network import Network
from heartglass.runtime.onnx_file import has_subgraphs, parse_graph
from heartglass.runtime.onnx_network import OnnxNetwork
from heartglass.runtime.probe import are_outputs_close, generate_probe
from heartglass.runtime.receptive_field import (
    BatchSpans,
    build_gather_table,
)
from heartglass.runtime.tracing import GraphTracer

# Above this fraction of the multiplications, gathering costs more than a full forward pass.
_MAX_AFFECTED_FRACTION = 0.7
_PROBE_BATCH_SIZE = 5


class IncrementalSession:
    """The incremental session of one graph and input shape, reusable for any reference input."""

    def __init__(self, network: OnnxNetwork, example: Sequence[np.ndarray], time_axis: int) -> None:
        self._input_names = [spec.name for spec in network.input_specs]
        self._tracer = GraphTracer(network.graph, network.input_specs[0].batch_size or 1)
        model = parse_graph(network.graph)
        del model.graph.output[1:]
        for value in model.graph.input:
            for axis in value.type.tensor_type.shape.dim[:1]:
                axis.Clear()
        traced = self._tracer.trace(example)
        self._graph = IncrementalGraph(model, traced, self._input_names, time_axis)
        model = self._graph.model
        self._session = onnx_session.open_session(
            (rewrite_as_conv2d(model) or model).SerializeToString()
        )
        self._used_inputs = {value.name for value in self._session.get_inputs()}

    def compute_references(self, inputs: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        """The reference activations of one input, as the tables that `run` takes."""
        sources = {k: v for k, v in self._graph.references.items() if k in self._used_inputs}
        traced = self._tracer.trace(inputs, [tensor for tensor, _ in sources.values()])
        return {
            name: build_gather_table(np.moveaxis(traced[tensor], axis, 1)[0])
            for name, (tensor, axis) in sources.items()
        }

    def estimate_affected_fraction(self, starts: np.ndarray, stops: np.ndarray) -> float:
        """The fraction of the local layers' multiplications that `starts:stops` affects."""
        affected = total = 0.0
        width = np.mean(stops - starts)
        for field, per_position in self._graph.multiplications:
            affected += per_position * min(
                (width + field.last - field.first) / field.stride, field.length
            )
            total += per_position * field.length
        return affected / total if total else 1.0

    def run(
        self,
        references: dict[str, np.ndarray],
        inputs: Sequence[np.ndarray],
        starts: np.ndarray,
        stops: np.ndarray,
    ) -> np.ndarray:
        """The output for inputs that equal the reference outside `starts:stops`."""
        feeds = references | dict(zip(self._input_names, inputs, strict=True))
        changed, indices = self._compute_indices(starts, stops)
        signals = np.moveaxis(inputs[0], self._graph.signal.time_axis, 1)
        feeds[self._graph.signal.name] = signals[changed.rows, changed.positions]
        return onnx_session.run_session(self._session, (feeds | indices).items())

    def _compute_indices(
        self, starts: np.ndarray, stops: np.ndarray
    ) -> tuple[BatchSpans, dict[str, np.ndarray]]:
        """The changed samples, and the graph's index and shape inputs."""
        graph, row_count = self._graph, len(starts)
        get_spans = cache(lambda field: field.find_affected_spans(starts, stops))
        feeds = {
            name: np.where(shape < 0, row_count, shape) for name, shape in graph.shapes.items()
        }
        for (source, reader, kernel, padding_row), name in graph.index_inputs.items():
            if name not in self._used_inputs:
                continue
            compute_indices = get_spans(source).compute_gather_indices
            if reader is None:
                lengths = np.full(row_count, source.length)
                spans = BatchSpans(np.zeros_like(lengths), lengths, source.length)
                feeds[name] = compute_indices(spans, kernel, padding_row).reshape(row_count, -1)
            else:
                feeds[name] = compute_indices(get_spans(reader), kernel, padding_row)
        for (source, target, plan), names in graph.tile_inputs.items():
            feeds |= zip(
                names, plan.compute_indices(get_spans(source), get_spans(target)), strict=True
            )
        return get_spans(graph.signal.field), feeds


_SESSIONS: WeakKeyDictionary[OnnxNetwork, dict[tuple, IncrementalSession | None]]
_SESSIONS = WeakKeyDictionary()


def get_incremental_session(
    network: Network, example: Sequence[np.ndarray], time_axis: int
) -> IncrementalSession | None:
    """The cached incremental session, or None if it is unsupported or fails verification."""
    if not isinstance(network, OnnxNetwork) or example[0].ndim != 3:
        return None
    sessions = _SESSIONS.setdefault(network, {})
    key = (time_axis, *(x.shape[1:] for x in example))
    if key not in sessions:
        sessions[key] = None
        # On any failure of the derived graph, fall back to the original.
        with contextlib.suppress(Exception):
            if not has_subgraphs(parse_graph(network.graph)):
                session = IncrementalSession(network, example, time_axis)
                sessions[key] = (
                    session if _matches_network(session, network, example, time_axis) else None
                )
    return sessions[key]


def _matches_network(
    session: IncrementalSession, network: Network, example: Sequence[np.ndarray], time_axis: int
) -> bool:
    """Compare on changes at both ends and in between, large enough to survive pooling."""
    length = example[0].shape[time_axis]
    width = max(length // 50, 1)
    starts = np.linspace(0, length - width, _PROBE_BATCH_SIZE).astype(int)
    is_changed = (np.arange(length) - starts[:, None]) // width == 0
    inputs = [np.repeat(x[:1], _PROBE_BATCH_SIZE, axis=0) for x in example]
    change = 10 * generate_probe(example[0][:1], batch_size=_PROBE_BATCH_SIZE)
    inputs[0] = np.where(np.expand_dims(is_changed, 3 - time_axis), change, inputs[0])
    actual = session.run(session.compute_references(example), inputs, starts, starts + width)
    return are_outputs_close(actual, network(*inputs))


class IncrementalNetwork:
    """Computes `network`'s outputs for inputs that are close to the single row of `reference`.

    Unchanged rows are not evaluated. In a convolutional graph, rows that differ only in the first
    input recompute only the affected span of each layer.
    """

    def __init__(self, network: Network, reference: Sequence[np.ndarray], time_axis: int) -> None:
        self._network, self._signal, self._time_axis = network, reference[0], time_axis
        self._tables, self._output = reference[1:], network(*reference)
        self.session = get_incremental_session(network, reference, time_axis)
        self._references = self.session.compute_references(reference) if self.session else {}

    def __call__(self, *inputs: np.ndarray) -> np.ndarray:
        if any((x != table).any() for x, table in zip(inputs[1:], self._tables, strict=True)):
            return self._network(*inputs)
        other_axes = tuple(axis for axis in range(1, inputs[0].ndim) if axis != self._time_axis)
        differs = (inputs[0] != self._signal).any(axis=other_axes)
        outputs = np.repeat(self._output, len(differs), axis=0)
        changed = differs.any(axis=1)
        if not changed.any():
            return outputs
        if not changed.all():
            inputs, differs = tuple(x[changed] for x in inputs), differs[changed]
        starts, stops = differs.argmax(axis=1), differs.shape[1] - differs[:, ::-1].argmax(axis=1)
        if (
            self.session
            and self.session.estimate_affected_fraction(starts, stops) <= _MAX_AFFECTED_FRACTION
        ):
            outputs[changed] = self.session.run(self._references, inputs, starts, stops)
        else:
            outputs[changed] = self._network(*inputs)
        return outputs
