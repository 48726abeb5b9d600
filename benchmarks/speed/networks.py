"""The architectures that are timed in addition to the bundled model."""

from collections.abc import Callable
from itertools import pairwise

import torch
from onnx import numpy_helper
from torch import Tensor, nn

from heartglass.runtime.onnx_file import get_attributes, parse_graph
from heartglass.training.networks import ResNet


def build_resnet(outputs: int) -> nn.Module:
    """The shape of the LVSD paper's network: a stem and four blocks of three residual units."""
    blocks = [[(width, 5, 2), (width,), (width,)] for width in (32, 64, 96, 128)]
    return ResNet(12, outputs, stem=(32, 7, 2), units=[unit for block in blocks for unit in block])


class _InceptionModule(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.bottleneck = nn.Conv1d(inputs, width, 1, bias=False)
        self.scales = nn.ModuleList(
            nn.Conv1d(width, width, kernel, padding=kernel // 2, bias=False)
            for kernel in (39, 19, 9)
        )
        self.pooled = nn.Sequential(nn.MaxPool1d(3, 1, 1), nn.Conv1d(inputs, width, 1, bias=False))
        self.norm = nn.BatchNorm1d(4 * width)

    def forward(self, x: Tensor) -> Tensor:
        narrow = self.bottleneck(x)
        branches = [*(scale(narrow) for scale in self.scales), self.pooled(x)]
        return torch.relu(self.norm(torch.cat(branches, dim=1)))


class Inception(nn.Module):
    """One residual block of InceptionTime, at half its usual width."""

    def __init__(self, outputs: int, width: int = 16) -> None:
        super().__init__()
        wide = 4 * width
        self.block = nn.Sequential(*(_InceptionModule(n, width) for n in (12, wide, wide)))
        self.shortcut = nn.Sequential(nn.Conv1d(12, wide, 1, bias=False), nn.BatchNorm1d(wide))
        self.merge = nn.ReLU()
        self.head = nn.Linear(wide, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.merge(self.block(x) + self.shortcut(x)).mean(dim=2))


class Plain(nn.Module):
    """Six blocks of convolution and max pooling, and a dense head on the flattened features."""

    def __init__(self, outputs: int) -> None:
        super().__init__()
        widths, layers = (12, 32, 32, 64, 64, 128, 128), []
        for inputs, width in pairwise(widths):
            convolution = nn.Conv1d(inputs, width, 5, padding=2)
            layers += [convolution, nn.BatchNorm1d(width), nn.ReLU(), nn.MaxPool1d(2)]
        self.blocks = nn.Sequential(*layers)
        self.head = nn.Sequential(
            nn.Flatten(), nn.Linear(128 * (2500 // 64), 64), nn.ReLU(), nn.Linear(64, outputs)
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.blocks(x))


class EagerOnnxModule(nn.Module):
    """An ONNX residual network as ordinary torch layers, for peers that need a module.

    Its normalisation is already folded, so it runs a little faster than the module it came from.
    """

    def __init__(self, graph: bytes) -> None:
        super().__init__()
        model = parse_graph(graph).graph
        self._signal, self._scores = model.input[0].name, model.output[0].name
        weights = {t.name: torch.tensor(numpy_helper.to_array(t)) for t in model.initializer}
        self.layers = nn.ModuleList()
        self._operations: list[tuple[Callable[..., Tensor], list[str], str]] = []
        for node in model.node:
            if node.op_type == "Identity" and node.input[0] in weights:
                weights[node.output[0]] = weights[node.input[0]]
            elif node.op_type != "Constant":
                node_weights = [weights[name] for name in node.input if name in weights]
                operation = self._build_operation(node.op_type, get_attributes(node), node_weights)
                arity = None if node.op_type in ("Add", "Concat") else 1
                self._operations.append((operation, node.input[:arity], node.output[0]))

    def _build_operation(
        self, op_type: str, attributes: dict, node_weights: list[Tensor]
    ) -> Callable[..., Tensor]:
        if op_type in _FUNCTIONS:
            return _FUNCTIONS[op_type]
        layer: nn.Module = nn.ReLU()
        if op_type == "Conv":
            outputs, inputs, size = node_weights[0].shape
            stride, padding, dilation = (attributes[k][0] for k in ("strides", "pads", "dilations"))
            layer = nn.Conv1d(inputs, outputs, size, stride, padding, dilation)
        elif op_type == "AveragePool":
            layer = nn.AvgPool1d(*(attributes[k][0] for k in ("kernel_shape", "strides", "pads")))
        elif op_type == "Gemm":
            layer = nn.Linear(*reversed(node_weights[0].shape))
        elif op_type != "Relu":
            raise NotImplementedError(f"the benchmark has no torch layer for {op_type}")
        layer.load_state_dict(dict(zip(("weight", "bias"), node_weights, strict=False)))
        self.layers.append(layer)
        return layer

    def forward(self, x: Tensor) -> Tensor:
        values = {self._signal: x}
        last_use = {name: output for _, inputs, output in self._operations for name in inputs}
        for operation, inputs, output in self._operations:
            values[output] = operation(*(values[name] for name in inputs))
            values = {name: v for name, v in values.items() if last_use.get(name) != output}
        return values[self._scores]


_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "Add": torch.add,
    "Concat": lambda *pooled: torch.cat(pooled, dim=1),
    "ReduceMean": lambda x: x.mean(dim=2),
    "ReduceMax": lambda x: x.amax(dim=2),
}
