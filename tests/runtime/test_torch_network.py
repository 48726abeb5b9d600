import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from heartglass import HeartglassError
from heartglass.runtime import OnnxNetwork
from heartglass.runtime.export import to_onnx
from heartglass.runtime.incremental.network import get_incremental_session
from heartglass.runtime.torch_network import TorchNetwork
from heartglass.training.networks import ResNet
from tests.runtime.random_graphs import generate_signals, run_unoptimized


@pytest.fixture
def net():
    torch.manual_seed(0)
    net = ResNet(3, 2, stem=(8, 7, 2), units=[(8,), (16, 3, 2, 2)], pooling="mean-max", dropout=0.5)
    net(torch.randn(4, 3, 400))  # Gives the normalisation layers statistics to fold.
    return net


def run_eager(net, x):
    with torch.no_grad():
        return net.eval()(torch.tensor(x)).numpy()


class DictOutput(nn.Module):
    def forward(self, x, table):
        return {"features": x.mul_(2).amax(dim=2), "scores": x.mean(dim=2) + table}


class Branching(nn.Module):
    """A trace records only the branch that it took."""

    def forward(self, x):
        return x.mean(dim=2) if x.shape[0] == 2 else x.amax(dim=2)


@pytest.mark.parametrize("compiled", ["always", "never"])
def test_outputs_are_those_of_evaluation_mode_and_the_module_is_untouched(net, compiled):
    before, x = (
        pickle.dumps([p.detach().numpy() for p in net.state_dict().values()]),
        generate_signals(20),
    )
    network = TorchNetwork(net, compiled=compiled)
    actual = network(x)
    assert isinstance(network.compile_for_job([x], 20), OnnxNetwork) == (compiled == "always")
    assert all(layer.training for layer in net.modules())
    assert all(weight.requires_grad for weight in net.parameters())
    assert before == pickle.dumps([p.detach().numpy() for p in net.state_dict().values()])
    np.testing.assert_allclose(actual, run_eager(net, x), atol=1e-5)


def test_compilation_depends_only_on_job_size(net):
    network, example = TorchNetwork(net), [generate_signals(1)]
    assert network.compile_for_job(example, 100) is network
    compiled = network.compile_for_job(example, 10**6)
    assert isinstance(compiled, OnnxNetwork)
    assert get_incremental_session(compiled, example, 2) is not None
    assert network.compile_for_job(example, 100) is network
    assert not any(layer._forward_hooks for layer in network.module.modules())
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(network))(*example), network(*example))


def test_module_whose_export_is_wrong_stays_eager():
    x = generate_signals(3)
    np.testing.assert_array_equal(TorchNetwork(Branching(), compiled="always")(x), x.max(axis=2))
    with pytest.raises(HeartglassError, match="other outputs than the module"):
        to_onnx(Branching(), x, trace_only=True)


@pytest.mark.parametrize("compiled", ["always", "never"])
def test_named_output_of_a_module_with_two_inputs_that_works_in_place(compiled):
    x, table = generate_signals(4), generate_signals(4, samples=1)[..., 0]
    actual = TorchNetwork(DictOutput(), output="scores", compiled=compiled)(x, table)
    np.testing.assert_array_equal(x, generate_signals(4))
    np.testing.assert_allclose(actual, 2 * x.mean(axis=2) + table, atol=1e-5)


def test_digest_reflects_weights_at_construction(net):
    first, same = TorchNetwork(net), TorchNetwork(net)
    net.head.bias.data += 1
    assert first.digest == same.digest != TorchNetwork(net).digest


def test_unknown_device_raises(net):
    with pytest.raises(HeartglassError, match="device 'abacus' cannot be used"):
        TorchNetwork(net, "abacus")


def test_export_has_dynamic_length_and_no_source_paths(net):
    graph, x = (
        to_onnx(net, generate_signals(1), dynamic_length=True),
        generate_signals(5, samples=257),
    )
    np.testing.assert_allclose(run_unoptimized(graph, x), run_eager(net, x), atol=1e-5)
    assert b".py" not in graph
    assert str(Path.cwd()).encode() not in graph
