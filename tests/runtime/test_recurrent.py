"""The translated LSTM and GRU against ONNX Runtime."""

import numpy as np
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper

import heartglass as hg
from heartglass.runtime import OnnxNetwork
from heartglass.runtime.torch_graph.executor import TorchGraph

SIGNALS = np.random.default_rng(0).normal(size=(2, 3, 20)).astype("f4")


def serialize_graph(nodes, constants):
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 3, 20])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    opsets = [helper.make_opsetid("", 17)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9).SerializeToString()


def build_recurrent_graph(op, **attributes):
    rng, rows = np.random.default_rng(1), 4 * (3 if op == "GRU" else 4)
    count = 1 + (attributes.get("direction") == "bidirectional")
    shapes = {"w": (count, rows, 3), "r": (count, rows, 4), "b": (count, 2 * rows)}
    nodes = [
        helper.make_node("Transpose", ["x"], ["steps"], perm=[2, 0, 1]),
        helper.make_node(op, ["steps", *shapes], ["states"], hidden_size=4, **attributes),
        helper.make_node("Transpose", ["states"], ["batch_first"], perm=[2, 0, 1, 3]),
        helper.make_node("Flatten", ["batch_first"], ["y"]),
    ]
    return serialize_graph(
        nodes, {k: rng.normal(0, 0.4, v).astype("f4") for k, v in shapes.items()}
    )


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("GRU", {}),
        ("GRU", {"direction": "bidirectional"}),
        ("GRU", {"direction": "reverse", "linear_before_reset": 1}),
        ("GRU", {"linear_before_reset": 1, "activations": ["Sigmoid", "Relu"]}),
        ("LSTM", {"direction": "bidirectional"}),
        ("LSTM", {"direction": "reverse", "activations": ["Sigmoid", "Relu", "Softsign"]}),
        (
            "LSTM",
            {
                "activations": ["HardSigmoid", "Tanh", "Tanh"],
                "activation_alpha": [0.3],
                "activation_beta": [0.4],
            },
        ),
    ],
)
def test_translation_matches_onnx_runtime(op, attributes):
    graph = build_recurrent_graph(op, **attributes)
    actual = TorchGraph(graph, [SIGNALS]).run({"x": torch.tensor(SIGNALS)}, ["y"])["y"]
    np.testing.assert_allclose(actual, OnnxNetwork(graph)(SIGNALS), atol=1e-4)


@pytest.mark.parametrize(("name", "value"), [("clip", 0.5), ("input_forget", 1), ("layout", 1)])
def test_unsupported_attribute_is_rejected_by_name(name, value):
    with pytest.raises(hg.HeartglassError, match=name):
        TorchGraph(build_recurrent_graph("LSTM", **{name: value}), [SIGNALS])


def test_backward_rule_receives_mask_on_the_signal_device():
    node = helper.make_node("Where", ["mask", "x", "fill"], ["y"])
    graph = serialize_graph([node], {"mask": np.arange(20) < 9, "fill": np.zeros(1, "f4")})

    def apply_rule(node, arguments):
        assert {argument.device.type for argument in arguments} == {"meta"}
        return node(*arguments)

    feeds = {"x": torch.tensor(SIGNALS, device="meta")}
    assert TorchGraph(graph, [SIGNALS], "meta").run(feeds, ["y"], apply_rule)["y"].is_meta
