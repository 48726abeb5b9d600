"""Network initialization: random weights, or a pretrained model with a new output layer.

Either network has a linear `head` with an output per target.
"""

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from heartglass.errors import HeartglassError
from heartglass.models import synthetic_inputs
from heartglass.models.card import Card
from heartglass.models.model import Model
from heartglass.models.serialization import export_graph
from heartglass.runtime import OnnxNetwork
from heartglass.runtime.export import to_onnx
from heartglass.runtime.onnx_file import extract_subgraph, parse_graph
from heartglass.runtime.probe import are_outputs_close
from heartglass.runtime.torch_graph.executor import TorchGraph
from heartglass.training.networks import ResNet
from heartglass.training.recipe import NetworkConfig


class RandomInit(ResNet):
    def __init__(self, card: Card, config: NetworkConfig) -> None:
        if any(layer[1] % 2 == 0 for layer in config.units if len(layer) > 1):
            raise HeartglassError(f"`network.units` needs odd kernel sizes; got {config.units}.")
        super().__init__(len(card.leads), len(card.labels), **config.model_dump())
        self.card = card
        self.initialize_branch_gains()

    def to_onnx(self) -> bytes:
        example = torch.zeros(2, len(self.card.leads), self.card.samples)
        return to_onnx(self, example, dynamic_length=self.card.is_variable_length)


class PretrainedInit(nn.Module):
    """A model's graph up to its last linear layer, with trainable kernels and biases."""

    def __init__(self, model: Model, output_count: int) -> None:
        super().__init__()
        full_graph, examples = export_graph(model), synthetic_inputs.generate_example_inputs(model)
        steps = TorchGraph(full_graph, examples).nodes
        last_linear = next((s for s in reversed(steps) if s.op in ("Gemm", "MatMul", "Conv")), None)
        self.trunk = (
            full_graph
            if last_linear is None
            else extract_subgraph(full_graph, last_linear.inputs[0])
        )
        self.torch_graph = TorchGraph(self.trunk, examples)
        features = OnnxNetwork(self.trunk)(*examples)
        if last_linear is None or features.ndim != 2 or self.torch_graph.fixed_batch_size:
            raise HeartglassError(
                f"`start_from` model {model.card.name} must accept any batch size and "
                "end in one linear layer on pooled features. Omit --start-from."
            )
        initializer_names = {tensor.name for tensor in parse_graph(self.trunk).graph.initializer}
        layers = [step for step in self.torch_graph.nodes if step.op in ("Conv", "Gemm", "MatMul")]
        self.names = sorted({name for step in layers for name in step.inputs} & initializer_names)
        self.weights = nn.ParameterList(self.torch_graph.constants[x].clone() for x in self.names)
        self.head = nn.Linear(features.shape[1], output_count)
        if not are_outputs_close(
            self.features(*map(torch.tensor, examples)).detach().numpy(), features
        ):
            raise HeartglassError(
                f"`start_from` model {model.card.name} gives different outputs after "
                "conversion to torch. Omit --start-from."
            )

    def features(self, *inputs: Tensor) -> Tensor:
        inputs_by_name = self.torch_graph.build_feeds(inputs) | dict(
            zip(self.names, self.weights, strict=True)
        )
        return self.torch_graph.run(inputs_by_name, [self.torch_graph.output])[
            self.torch_graph.output
        ]

    def forward(self, *inputs: Tensor) -> Tensor:
        scores: Tensor = self.head(self.features(*inputs))
        return scores

    @torch.no_grad()
    def fit_head(self, features: np.ndarray, y_true: np.ndarray, *, is_classifier: bool) -> None:
        """Fit the head alone first: a random head's gradients would corrupt the features."""
        from sklearn.linear_model import LogisticRegression, Ridge

        centre, scale = features.mean(axis=0), float(features.std(axis=0).mean()) or 1.0
        scaled = (features.astype(float) - centre) / scale
        for index, column in enumerate(y_true.T):
            if len(np.unique(column[rows := ~np.isnan(column)])) < 2:
                continue
            regression = (
                LogisticRegression(alpha=50, solver="newton-cholesky")
                if is_classifier
                else Ridge(alpha=50)
            )
            regression.fit(scaled[rows], column[rows])
            weights = regression.coef_.ravel() / scale
            self.head.weight[index] = torch.from_numpy(weights)
            self.head.bias[index] = float(np.ravel(regression.intercept_)[0] - weights @ centre)

    def to_onnx(self) -> bytes:
        """Write the new weights into the original graph, which preserves its layer structure."""
        proto = parse_graph(self.trunk)
        graph, head = proto.graph, {f"new_head.{k}": v for k, v in self.head.named_parameters()}
        trained_weights = dict(zip(self.names, self.weights, strict=True)) | head
        frozen = [tensor for tensor in graph.initializer if tensor.name not in trained_weights]
        updated = [
            onnx.numpy_helper.from_array(w.detach().numpy(), k) for k, w in trained_weights.items()
        ]
        node = onnx.helper.make_node(
            "Gemm", [self.torch_graph.output, *head], ["new_scores"], transB=1
        )
        scores = onnx.helper.make_tensor_value_info(
            "new_scores", onnx.TensorProto.FLOAT, ["n", self.head.out_features]
        )
        nodes = [*graph.node, node]
        graph.CopyFrom(
            onnx.helper.make_graph(nodes, "trained", graph.input, [scores], frozen + updated)
        )
        serialized: bytes = proto.SerializeToString()
        return serialized
