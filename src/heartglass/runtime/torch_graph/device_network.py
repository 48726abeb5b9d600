"""An ONNX graph as a network on any torch device."""

import hashlib

import numpy as np
import torch
from scipy.special import logit

from heartglass.errors import HeartglassError
from heartglass.runtime import OnnxNetwork
from heartglass.runtime.network import run_in_batches
from heartglass.runtime.probe import MAX_RESOLVED_LOGIT
from heartglass.runtime.torch_graph.executor import TorchGraph
from heartglass.runtime.torch_network import resolve_device

_BATCH_SIZE = 128
# GPUs convolve in TF32 by default, which keeps about three digits.
_TOLERANCE = 1e-2


class DeviceGraphNetwork:
    """The graph is translated to torch on the first call, and verified against ONNX Runtime."""

    def __init__(self, graph: bytes, device: str) -> None:
        self.device = resolve_device(device)
        self.graph = graph
        self.digest = hashlib.sha256(graph).hexdigest()
        self._torch_graph: TorchGraph | None = None

    def __call__(self, *inputs: np.ndarray) -> np.ndarray:
        if self._torch_graph is None:
            self._torch_graph = self._translate(*(x[:1] for x in inputs))
        return self._run(self._torch_graph, *inputs)

    def _translate(self, *inputs: np.ndarray) -> TorchGraph:
        expected = OnnxNetwork(self.graph)(*inputs)
        try:
            torch_graph = TorchGraph(self.graph, inputs, str(self.device))
            actual = self._run(torch_graph, *inputs)
            if expected.min() >= 0 and expected.max() <= 1:
                # An absolute tolerance would accept any error in a small probability.
                logits = logit(np.clip([actual, expected], 0, 1))
                actual, expected = np.clip(logits, -MAX_RESOLVED_LOGIT, MAX_RESOLVED_LOGIT)
            tolerance = _TOLERANCE * max(1, np.abs(expected).max())
            if not np.allclose(actual, expected, rtol=0, atol=tolerance):
                raise HeartglassError("its translation to torch gives other outputs.")
        except HeartglassError as error:
            raise HeartglassError(
                f'the model cannot run on {self.device}: {error} Use device="cpu".'
            ) from error
        return torch_graph

    def _run(self, torch_graph: TorchGraph, *inputs: np.ndarray) -> np.ndarray:
        def run_batch(*rows: np.ndarray) -> np.ndarray:
            feeds = torch_graph.build_feeds([torch.tensor(x, device=self.device) for x in rows])
            (scores,) = torch_graph.run(feeds, [torch_graph.output]).values()
            return np.atleast_1d(scores.cpu().numpy())[: len(rows[0])]

        with torch.no_grad():
            return run_in_batches(run_batch, inputs, torch_graph.fixed_batch_size or _BATCH_SIZE)
