"""Random 1-D convolutional networks, built directly as ONNX graphs."""

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

LEADS = 3


class _RandomGraphBuilder:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.weights = [], []

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def add_constant(self, values):
        self.weights.append(numpy_helper.from_array(np.asarray(values), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def add_random_weight(self, *shape, scale=1.0):
        return self.add_constant((scale * self.random.standard_normal(shape)).astype(np.float32))

    def add(self, op_type, *inputs, **attributes):
        self.nodes.append(helper.make_node(op_type, inputs, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def add_conv(self, x, in_channels, out_channels, *, same=False):
        size, dilation = self.pick(1, 2, 3, 5, 8), self.pick(1, 1, 2, 3)
        group = self.pick(1, 1, 1, int(np.gcd(in_channels, out_channels)))
        span = (size - 1) * dilation
        left = int(self.random.integers(span + 1))
        attributes = {"dilations": [dilation], "pads": [left, span - left]}
        if not same:
            attributes = self.pick(
                attributes,
                {"dilations": [dilation], "pads": [left, self.pick(0, 1, span + 2)]},
                {"auto_pad": self.pick("SAME_UPPER", "SAME_LOWER", "VALID")},
            ) | {"strides": [self.pick(1, 1, 2, 3)]}
        weight = self.add_random_weight(
            out_channels, in_channels // group, size, scale=(in_channels // group * size) ** -0.5
        )
        bias = [self.add_random_weight(out_channels)] * self.pick(0, 1)
        return self.add("Conv", x, weight, *bias, group=group, **attributes)

    def add_activation(self, x, width):
        op_type = self.pick("Relu", "Relu", "LeakyRelu", "Tanh", "PRelu", "swish", "Clip")
        if op_type == "swish":
            return self.add("Mul", x, self.add("Sigmoid", x))
        if op_type == "Clip":
            return self.add("Clip", x, "", self.add_constant(np.float32(1.5)))
        return self.add(
            op_type,
            x,
            *([self.add_random_weight(width, 1, scale=0.3)] if op_type == "PRelu" else []),
        )

    def add_conv_block(self, x, width):
        out_channels = self.pick(4, 6, 8, 16)
        return self.add_activation(
            self.add_conv(x, width, out_channels), out_channels
        ), out_channels

    def add_batch_norm(self, x, width):
        variance = self.add_constant(self.random.uniform(0.5, 2, width).astype(np.float32))
        statistics = [self.add_random_weight(width) for _ in range(3)]
        return self.add("BatchNormalization", x, *statistics, variance, epsilon=0.01), width

    def add_residual(self, x, width):
        inner = self.add_activation(self.add_conv(x, width, 8, same=True), 8)
        return self.add("Add", x, self.add_conv(inner, 8, width, same=True)), width

    def add_branches(self, x, width):
        pooled = self.add("MaxPool", x, kernel_shape=[3], pads=[1, 1])
        convolved = [self.add_conv(x, width, 4, same=True) for _ in range(2)]
        return self.add("Concat", *convolved, pooled, axis=self.pick(1, -2)), width + 8

    def add_pool(self, x, width):
        op_type, size = self.pick("MaxPool", "AveragePool"), self.pick(2, 3)
        attributes = {"pads": [self.pick(0, 1)] * 2, "ceil_mode": self.pick(0, 1)}
        if op_type == "AveragePool":
            attributes["count_include_pad"] = self.pick(0, 1)
        return self.add(
            op_type, x, kernel_shape=[size], strides=[self.pick(1, 2)], **attributes
        ), width

    def add_pad(self, x, width):
        mode = self.pick("constant", "constant", "reflect")
        channels = self.pick(0, 2) if mode == "constant" else 0
        pads = self.add_constant([0, channels, self.pick(0, 1, 3), 0, 0, self.pick(0, 2)])
        return self.add("Pad", x, pads, mode=mode), width + channels

    def add_gate(self, x, width):
        """Squeeze-and-excitation, which makes every position depend on every other."""
        gate = self.add("Sigmoid", self.add("GlobalAveragePool", x))
        return self.add("Mul", x, gate), width


def build_random_graph(seed, *, batch="batch", time_axis=2, opset=18):
    """A network from (batch, LEADS, samples), or its transpose, to (batch, 4)."""
    builder = _RandomGraphBuilder(seed)
    x = "signal" if time_axis == 2 else builder.add("Transpose", "signal", perm=[0, 2, 1])
    x, width = builder.add_conv_block(x, LEADS)
    block_types = ("conv_block", "batch_norm", "residual", "branches", "pool", "pad")
    for _ in range(builder.pick(2, 3, 4)):
        x, width = getattr(builder, "add_" + builder.pick(*block_types * 3, "gate"))(x, width)
    # As `x.view(x.size(0), -1)` is exported.
    rows = builder.add("Gather", builder.add("Shape", x), builder.add_constant([0]))
    shape = builder.add("Concat", rows, builder.add_constant([-1]), axis=0)
    pools = [builder.add(op_type, x) for op_type in ("GlobalAveragePool", "GlobalMaxPool")]
    features = builder.add("Reshape", builder.add("Concat", *pools, axis=1), shape)
    scores = builder.add(
        "Gemm", features, builder.add_random_weight(2 * width, 4), builder.add_random_weight(4)
    )
    axes = [batch, LEADS, "samples"] if time_axis == 2 else [batch, "samples", LEADS]
    graph = helper.make_graph(
        builder.nodes,
        "random",
        [helper.make_tensor_value_info("signal", TensorProto.FLOAT, axes)],
        [helper.make_tensor_value_info(scores, TensorProto.FLOAT, [batch, 4])],
        builder.weights,
    )
    operators = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, opset_imports=operators, ir_version=8).SerializeToString()


def run_unoptimized(graph, batch):
    """The graph's output with every optimisation off."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(graph, options).run(None, {"signal": batch})[0]


def generate_signals(rows, samples=400, seed=0):
    return np.random.default_rng(seed).standard_normal((rows, LEADS, samples), np.float32)
