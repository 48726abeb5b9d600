"""The translator against torch itself, on layers from many published ECG networks."""

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper
from torch import nn

import heartglass as hg
from heartglass.runtime import OnnxNetwork
from heartglass.runtime.torch_graph.executor import TorchGraph
from heartglass.training.networks import Recurrent
from tests import zoo


class Apply(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


# Each maps (batch, 4, time) to (batch, 4, some time).
LAYERS = {
    "dilated-grouped": lambda: nn.Conv1d(4, 4, 3, 2, 4, 3, groups=2),
    "reflected": lambda: nn.Conv1d(4, 4, 5, padding=2, padding_mode="reflect"),
    "pools": lambda: nn.Sequential(nn.MaxPool1d(3, 2, 1, ceil_mode=True), nn.AvgPool1d(4, 3, 1)),
    "pre-activation": lambda: nn.Sequential(nn.ReLU(), nn.BatchNorm1d(4), nn.PReLU(4), nn.ReLU6()),
    "smooth": lambda: nn.Sequential(nn.SiLU(), nn.ELU(), nn.GELU(), nn.Hardswish(), nn.Softplus()),
    "group-norm": lambda: nn.Sequential(nn.GroupNorm(2, 4), nn.LeakyReLU(0.2)),
    "squeeze-excite": lambda: Apply(
        lambda x, gate: x * gate(x.mean(2)).sigmoid().unsqueeze(2), nn.Linear(4, 4)
    ),
    "gated": lambda: nn.Sequential(nn.Conv1d(4, 8, 3), nn.GLU(1)),
    "next": lambda: Apply(
        lambda x, norm, dense: x + dense(norm(x.transpose(1, 2))).relu().transpose(1, 2),
        nn.LayerNorm(4),
        nn.Linear(4, 4),
    ),
    "image": lambda: Apply(
        lambda x, conv, pool: pool(conv(x[:, None]).relu()).flatten(1, 2),
        nn.Conv2d(1, 2, (3, 5), padding=(1, 2)),
        nn.MaxPool2d(2),
    ),
    "causal": lambda: Apply(lambda x, conv: conv(x)[:, :, :-4], nn.Conv1d(4, 4, 5, padding=4)),
    "gru": lambda: Apply(
        lambda x, gru: gru(x.transpose(1, 2))[0].transpose(1, 2),
        nn.GRU(4, 2, 2, True, True, 0, True),
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_gradients_completeness_and_conservation_hold_through_each_layer(name, ecg):
    net = zoo.build_network(
        lambda: nn.Sequential(
            nn.Conv1d(3, 4, 9, 4), LAYERS[name](), Apply(lambda x: 30 * x.mean(2)), nn.Linear(4, 2)
        )
    )
    model, strip = zoo.wrap_network(net), zoo.extract_strip(ecg)
    strip = strip.with_signal(strip.signal + np.random.default_rng(0).normal(0, 0.01, (3, 400)))
    x = zoo.as_batch(strip).requires_grad_()
    (gradient,) = torch.autograd.grad(net(x)[0, 0], x)
    actual = hg.explain(model, strip, "a", "saliency", signed=True).map
    np.testing.assert_allclose(actual, gradient[0], atol=1e-4 * gradient.abs().max().item())
    total = hg.explain(model, strip, "a", "deep-shap", removal="zero").map.sum()
    assert total == pytest.approx((net(x) - net(0 * x))[0, 0].item(), rel=5e-3)
    assert hg.explain(model, strip, "a", "grad-cam").map.any()
    if name != "gru":
        assert hg.explain(model, strip, "a", "lrp").checks["conservation_error"] < 1e-3


def build_keras_style_model(path, activation="Relu"):
    """Time first, uneven "same" padding, a BatchNorm that is not folded, and an old opset."""
    rng = np.random.default_rng(0)
    shapes = {"w": (4, 3, 1, 6), "b": 4, "gain": 4, "shift": 4, "mean": 4, "dense": (4, 2)}
    weights = {name: rng.normal(size=shape) for name, shape in shapes.items()}
    weights["variance"] = rng.uniform(0.5, 2, 4)
    same = {"auto_pad": "SAME_UPPER", "strides": [1, 3]}
    chain = [
        ("Transpose", [], {"perm": [0, 2, 1]}),
        ("Unsqueeze", [], {"axes": [2]}),
        ("Conv", ["w", "b"], same),
        ("BatchNormalization", ["gain", "shift", "mean", "variance"], {"epsilon": 1e-3}),
        (activation, [], {}),
        ("MaxPool", [], {"kernel_shape": [1, 3], **same}),
        ("AveragePool", [], {"kernel_shape": [1, 4], **same}),
        ("Squeeze", [], {"axes": [2]}),
        ("Transpose", [], {"perm": [0, 2, 1]}),
        ("ReduceMean", [], {"axes": [1], "keepdims": 0}),
        ("MatMul", ["dense"], {}),
    ]
    nodes = [
        helper.make_node(op, [f"t{k}", *others], [f"t{k + 1}"], **attributes)
        for k, (op, others, attributes) in enumerate(chain)
    ]
    graph = helper.make_graph(
        nodes,
        "keras",
        [helper.make_tensor_value_info("t0", onnx.TensorProto.FLOAT, ["n", 400, 3])],
        [helper.make_tensor_value_info(f"t{len(chain)}", onnx.TensorProto.FLOAT, ["n", 2])],
        [numpy_helper.from_array(x.astype("f4"), name) for name, x in weights.items()],
    )
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=7), path
    )
    return zoo.wrap_network(path, layout="NTC")


def test_graph_from_another_framework_agrees_with_onnx_runtime(ecg, tmp_path):
    model, strip = build_keras_style_model(tmp_path / "keras.onnx"), zoo.extract_strip(ecg)
    score, flat = model.scores([strip, strip.with_signal(0 * strip.signal)])[:, 0]
    assert hg.explain(model, strip, "a", "deep-shap", removal="zero").map.sum() == pytest.approx(
        score - flat, 1e-3
    )
    assert hg.explain(model, strip, "a", "cam").map.sum() == pytest.approx(score, 1e-4)


ASYMMETRIC_POOL = {"kernel_shape": [2], "strides": [2], "pads": [0, 1], "ceil_mode": 1}


@pytest.mark.parametrize(
    ("op", "opset", "attributes"),
    [
        ("MaxPool", 18, ASYMMETRIC_POOL),
        ("AveragePool", 18, ASYMMETRIC_POOL),
        ("AveragePool", 18, {"kernel_shape": [3], "strides": [3], "pads": [2, 2], "ceil_mode": 1}),
        ("Softmax", 11, {}),
        ("LogSoftmax", 11, {"axis": 1}),
        ("Softmax", 13, {"axis": 1}),
        ("Pad", 10, {"mode": "reflect", "pads": [0, 2, 0, 0, 1, 3]}),
        ("Pad", 10, {"mode": "edge", "pads": [0, 2, 0, 0, 1, 0]}),
    ],
    ids=str,
)
def test_operator_agrees_with_onnx_runtime(op, opset, attributes):
    x = np.random.default_rng(0).normal(size=(1, 4, 10)).astype("f4")
    graph = helper.make_graph(
        [helper.make_node(op, ["x"], ["y"], **attributes)],
        op,
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, x.shape)],
        [helper.make_empty_tensor_value_info("y")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)
    data = model.SerializeToString()
    actual = TorchGraph(data, [x]).run({"x": torch.tensor(x)}, ["y"])["y"]
    np.testing.assert_allclose(actual, OnnxNetwork(data, rewrite=False)(x), atol=1e-5)


def test_unsupported_operator_error_names_it(ecg, tmp_path):
    model = build_keras_style_model(tmp_path / "keras.onnx", "Atan")
    with pytest.raises(hg.HeartglassError, match=r"uses Atan.*Methods that can: shapley"):
        hg.explain(model, zoo.extract_strip(ecg), "a", "saliency")


def test_wrong_translation_fails_verification(ecg, tmp_path, monkeypatch):
    from heartglass.runtime.torch_graph.operators import OPERATORS

    monkeypatch.setitem(OPERATORS, "Relu", torch.abs)
    with pytest.raises(hg.HeartglassError, match="gives other outputs"):
        hg.explain(
            build_keras_style_model(tmp_path / "keras.onnx"),
            zoo.extract_strip(ecg),
            "a",
            "saliency",
        )


@pytest.mark.parametrize("pooling", ["mean", "attention"])
def test_recurrent_network_learns_and_saves_for_any_length(pooling, ecg, tmp_path):
    net = zoo.build_network(Recurrent, 3, 2, stem=(4, 9, 8), width=4, pooling=pooling).train()
    y_true = torch.arange(8.0) % 2
    x = torch.randn(8, 3, 100) * (1 + 3 * y_true[:, None, None])
    optimiser = torch.optim.Adam(net.parameters(), 0.05)
    for _ in range(25):
        optimiser.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(net(x)[:, 0], y_true).backward()
        optimiser.step()
    assert torch.equal(net(x)[:, 0] > 0, y_true > 0)
    strip = zoo.extract_strip(ecg, 0, 3)
    loaded = hg.load_model(zoo.wrap_network(net, min_seconds=2).save(tmp_path))
    np.testing.assert_allclose(loaded.scores(strip), net.eval()(zoo.as_batch(strip)).detach(), 1e-4)
    assert hg.explain(loaded, strip, "a", "deep-shap").checks["completeness_error"] < 0.01
