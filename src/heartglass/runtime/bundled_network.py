"""The ONNX graphs that ship with the package."""

from functools import cached_property
from importlib.resources import files
from typing import Any

import numpy as np

from heartglass.runtime import onnx_session
from heartglass.runtime.conv2d_rewrite import rewrite_as_conv2d
from heartglass.runtime.network import run_in_batches
from heartglass.runtime.onnx_file import parse_graph
from heartglass.runtime.onnx_network import OnnxNetwork, choose_batch_size


class BundledNetwork(OnnxNetwork):
    """A graph with one float32 input. The tests verify its rewrite, so loading does not."""

    @classmethod
    def load(cls, package: str, name: str) -> BundledNetwork:
        return cls(files(package).joinpath(name).read_bytes())

    @cached_property
    def _rewritten_session(self) -> Any:
        model = parse_graph(self.graph)
        return onnx_session.open_session((rewrite_as_conv2d(model) or model).SerializeToString())

    def __call__(self, *inputs: np.ndarray) -> np.ndarray:
        session = self._rewritten_session

        def run_batch(signals: np.ndarray) -> np.ndarray:
            feeds = {"signal": np.ascontiguousarray(signals, np.float32)}
            return np.asarray(session.run(None, feeds)[0])

        if len(inputs[0]) == 1:
            return run_batch(*inputs)
        return run_in_batches(run_batch, inputs, choose_batch_size(inputs[0]), parallel=True)
