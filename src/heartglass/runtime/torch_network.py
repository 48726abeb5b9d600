"""A torch module as a network, exported to ONNX Runtime for long jobs."""

import hashlib
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from heartglass.errors import HeartglassError
from heartglass.runtime.export import copy_for_inference, to_onnx
from heartglass.runtime.network import Network, run_in_batches, select_output
from heartglass.runtime.onnx_network import OnnxNetwork

# About one second of eager execution on one core, which is the cost of the first export.
_MIN_MULTIPLICATIONS_TO_COMPILE = 2e10
_MULTIPLICATIONS_PER_STORE = 30
_MIN_ROWS_TO_COMPILE = 16
_BATCH_BYTES = {"cpu": 1 << 20}
_ACCELERATOR_BATCH_BYTES = 1 << 25

Shapes = tuple[tuple[int, ...], ...]


class TupleInputModule(nn.Module):
    """Passes its inputs to `net` as one tuple, and a lone signal as it is."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, *inputs: Tensor) -> Any:
        return self.net(inputs if len(inputs) > 1 else inputs[0])


class TorchNetwork:
    """Runs a copy of `module`, so the original keeps its mode, device and hooks.

    `output` selects from a tuple or a dict, by index or name. On a CPU, `compiled="auto"` exports
    the module when a job is long enough to amortize the export.
    """

    def __init__(
        self,
        module: nn.Module,
        device: str = "cpu",
        *,
        output: int | str = 0,
        compiled: Literal["auto", "always", "never"] = "auto",
    ) -> None:
        self.device = resolve_device(device)
        self.module = copy_for_inference(module).to(self.device)
        self.output = output
        self._policy = compiled if self.device.type == "cpu" else "never"
        self._graphs: dict[Shapes, OnnxNetwork | None] = {}
        self._multiplication_counts: dict[Shapes, int] = {}

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(repr((self.module, self.output)).encode())
        for name, value in self.module.state_dict().items():
            if isinstance(value, Tensor):
                digest.update(name.encode() + value.cpu().numpy().tobytes())
        return digest.hexdigest()

    def forward(self, *inputs: Tensor) -> Tensor:
        """The chosen output, differentiable."""
        scores: Tensor = select_output(self.module(*inputs), self.output)
        return scores

    def compile_for_job(self, example: Sequence[np.ndarray], row_count: int) -> Network:
        """The compiled graph if `row_count` rows amortize the export, and otherwise `self`.

        The choice depends only on the arguments, not on timing or earlier calls, so results are
        bitwise reproducible.
        """
        if self._policy == "never" or (self._policy == "auto" and row_count < _MIN_ROWS_TO_COMPILE):
            return self
        first_row = [x[:1] for x in example]
        shapes = tuple(x.shape for x in first_row)
        if shapes not in self._multiplication_counts:
            self._multiplication_counts[shapes] = self._estimate_multiplications(first_row)
        if (
            self._policy == "auto"
            and row_count * self._multiplication_counts[shapes] < _MIN_MULTIPLICATIONS_TO_COMPILE
        ):
            return self
        if shapes not in self._graphs:
            try:
                graph = to_onnx(self.module, first_row, output=self.output, trace_only=True)
            except HeartglassError:
                self._graphs[shapes] = None
            else:
                self._graphs[shapes] = OnnxNetwork(graph)
        return self._graphs[shapes] or self

    def __call__(self, *inputs: np.ndarray) -> np.ndarray:
        if (network := self.compile_for_job(inputs, len(inputs[0]))) is not self:
            return network(*inputs)
        budget = _BATCH_BYTES.get(self.device.type, _ACCELERATOR_BATCH_BYTES)
        return run_in_batches(
            self._run_eager, inputs, max(1, budget // max(inputs[0][:1].nbytes, 1))
        )

    def _estimate_multiplications(self, first_row: Sequence[np.ndarray]) -> int:
        """Estimate for one row, assuming that each weight is used once per output position."""
        counts = []

        def count_layer(layer: nn.Module, _: object, output: Any) -> None:
            weights = list(layer.parameters(recurse=False))
            activation = output[0] if isinstance(output, tuple) else output
            if weights and weights[0].ndim and isinstance(activation, Tensor):
                per_output = sum(map(torch.numel, weights)) // len(weights[0])
                counts.append(activation.numel() * (per_output + _MULTIPLICATIONS_PER_STORE))

        with ExitStack() as hooks:
            for layer in self.module.modules():
                hooks.enter_context(layer.register_forward_hook(count_layer))
            self._run_eager(*first_row)
        # Hooks do not fire in an exported module, so assume a typical stride of 8.
        return (
            sum(counts)
            or sum(map(torch.numel, self.module.parameters())) * max(first_row[0].shape) // 8
        )

    def _run_eager(self, *inputs: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            # Copies, since a module may work in place.
            tensors = [torch.from_numpy(np.array(x, order="C")).to(self.device) for x in inputs]
            return self.forward(*tensors).cpu().numpy()


def resolve_device(device: str) -> torch.device:
    try:
        return torch.zeros(1, device=device).device
    except (AssertionError, RuntimeError, ImportError) as error:
        cause = str(error).partition("\n")[0]
        raise HeartglassError(f'device {device!r} cannot be used ({cause}). Use "cpu".') from error
