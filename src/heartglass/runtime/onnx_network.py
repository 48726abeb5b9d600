"""An ONNX graph on ONNX Runtime."""

import contextlib
import hashlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from heartglass.errors import HeartglassError
from heartglass.runtime import onnx_session
from heartglass.runtime.conv2d_rewrite import rewrite_as_conv2d
from heartglass.runtime.network import get_thread_count, run_in_batches
from heartglass.runtime.onnx_file import has_subgraphs, parse_graph
from heartglass.runtime.probe import are_outputs_close, generate_probe

# Eight rows amortize loading the weights, and their activations still fit in cache.
_TARGET_BATCH_SIZE = 8
_BATCH_BYTES_RANGE = (1 << 18, 1 << 20)
_MIN_BYTES_PER_THREAD = 1 << 15
_DTYPES = {"tensor(float)": "float32", "tensor(double)": "float64"}


class InputSpec(NamedTuple):
    """One input of a graph. `batch_size` is None for a dynamic batch axis."""

    name: str
    dtype: str
    batch_size: int | None


class OnnxNetwork:
    """Computes the graph's first output for any batch size, even if the graph's is fixed.

    The first call rewrites the graph for speed, and keeps the result only if it matches the
    original on random inputs. `rewritten` records the outcome.
    """

    def __init__(self, graph: bytes, *, rewrite: bool = True) -> None:
        self.graph = graph
        self.rewritten = False
        self._rewrite = rewrite
        self._session: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(OnnxNetwork(self.graph, rewrite=self._rewrite))

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.graph).hexdigest()

    @cached_property
    def input_specs(self) -> list[InputSpec]:
        specs = []
        for value in self._unoptimized_session.get_inputs():
            dtype = _DTYPES.get(value.type, value.type.removeprefix("tensor(").removesuffix(")"))
            is_fixed = value.shape and isinstance(value.shape[0], int) and value.shape[0] > 0
            specs.append(InputSpec(value.name, dtype, value.shape[0] if is_fixed else None))
        return specs

    def __call__(self, *inputs: np.ndarray) -> np.ndarray:
        if len(inputs) != len(self.input_specs):
            raise ValueError(f"the graph has {len(self.input_specs)} inputs; got {len(inputs)}")
        if self._session is None:
            self._session = self._open_fastest_session(inputs)
        batch_size = self.input_specs[0].batch_size or choose_batch_size(inputs[0])
        return run_in_batches(self.run, inputs, batch_size, parallel=True)

    def run(self, *inputs: np.ndarray) -> np.ndarray:
        """Run one forward pass, padding the batch to a fixed batch size if necessary."""
        row_count = len(inputs[0])
        padding_rows = (self.input_specs[0].batch_size or row_count) - row_count
        if padding_rows > 0:
            inputs = tuple(np.resize(x, (row_count + padding_rows, *x.shape[1:])) for x in inputs)
        scores = onnx_session.run_session(
            self._session or self._unoptimized_session, self._build_feeds(inputs)
        )
        return scores[:row_count] if padding_rows > 0 else scores

    def _build_feeds(self, inputs: Sequence[np.ndarray]) -> list[tuple[str, np.ndarray]]:
        pairs = zip(self.input_specs, inputs, strict=True)
        return [(spec.name, np.ascontiguousarray(x, spec.dtype)) for spec, x in pairs]

    @cached_property
    def _unoptimized_session(self) -> Any:
        # Used only for verification, so optimization would not be amortized.
        return onnx_session.open_session(self.graph, optimize=False)

    def _open_fastest_session(self, inputs: Sequence[np.ndarray]) -> Any:
        probe = self._build_feeds(
            [generate_probe(x[:1], batch_size=self.input_specs[0].batch_size or 2) for x in inputs]
        )
        expected = onnx_session.run_session(self._unoptimized_session, probe)
        # On any failure of the rewritten graph, fall back to the original.
        with contextlib.suppress(Exception):
            model = parse_graph(self.graph)
            if (
                self._rewrite
                and not has_subgraphs(model)
                and (rewritten := rewrite_as_conv2d(model))
            ):
                session = onnx_session.open_session(rewritten.SerializeToString())
                if are_outputs_close(onnx_session.run_session(session, probe), expected):
                    self.rewritten = True
                    return session
        with contextlib.suppress(HeartglassError):
            return onnx_session.open_session(self.graph)
        return self._unoptimized_session


def choose_batch_size(signals: np.ndarray) -> int:
    """The rows per batch for a graph with a dynamic batch axis."""
    row_bytes = max(signals[:1].nbytes, 1)
    bytes_per_thread = max(signals.nbytes // get_thread_count(), _MIN_BYTES_PER_THREAD)
    low, high = _BATCH_BYTES_RANGE
    return -(-min(bytes_per_thread, max(_TARGET_BATCH_SIZE * row_bytes, low), high) // row_bytes)
