import pickle
import subprocess
import sys

import numpy as np
import pytest

from heartglass import HeartglassError
from heartglass.runtime import OnnxNetwork, onnx_network
from heartglass.runtime.conv2d_rewrite import rewrite_as_conv2d
from heartglass.runtime.onnx_file import parse_graph
from tests.runtime.random_graphs import build_random_graph, generate_signals, run_unoptimized


@pytest.mark.parametrize("seed", range(60))
def test_rewritten_graph_equals_the_original(seed):
    graph = build_random_graph(seed, opset=(11, 18)[seed % 2])
    network = OnnxNetwork(graph)
    for x in (generate_signals(5), generate_signals(1, samples=333)):
        np.testing.assert_allclose(network(x), run_unoptimized(graph, x), rtol=1e-4, atol=1e-4)
    assert network.rewritten


def test_no_one_dimensional_convolution_is_left():
    nodes = rewrite_as_conv2d(parse_graph(build_random_graph(3))).graph.node
    producers = {node.output[0]: node.op_type for node in nodes}
    assert {producers[node.input[1]] for node in nodes if node.op_type == "Conv"} == {"Unsqueeze"}


@pytest.mark.parametrize("faulty", [lambda _: parse_graph(build_random_graph(2)), lambda _: 1 / 0])
def test_faulty_rewrite_falls_back_to_original(monkeypatch, faulty):
    monkeypatch.setattr(onnx_network, "rewrite_as_conv2d", faulty)
    graph, x = build_random_graph(1), generate_signals(3)
    network = OnnxNetwork(graph)
    np.testing.assert_allclose(network(x), run_unoptimized(graph, x), atol=1e-4)
    assert not network.rewritten


@pytest.mark.parametrize("fixed", [1, 4])
@pytest.mark.parametrize("rows", [1, 3, 9])
def test_graph_with_a_fixed_batch_takes_any_number_of_rows(fixed, rows):
    x = generate_signals(rows)
    actual = OnnxNetwork(build_random_graph(5, batch=fixed))(x)
    np.testing.assert_allclose(actual, run_unoptimized(build_random_graph(5), x), atol=1e-4)


@pytest.mark.parametrize("threads", ["1", "2"])
def test_rows_keep_their_order_across_batches_and_threads(monkeypatch, threads):
    monkeypatch.setenv("OMP_NUM_THREADS", threads)
    graph, x = build_random_graph(7), generate_signals(200)
    np.testing.assert_allclose(OnnxNetwork(graph)(x), run_unoptimized(graph, x), atol=1e-4)


def test_network_in_use_can_be_pickled():
    network, x = OnnxNetwork(build_random_graph(0)), generate_signals(2)
    expected = network(x)
    copy = pickle.loads(pickle.dumps(network))
    np.testing.assert_array_equal(copy(x), expected)
    assert copy.digest == network.digest != OnnxNetwork(build_random_graph(1)).digest


def test_invalid_graph_bytes_raise():
    with pytest.raises(HeartglassError, match="cannot load the graph"):
        OnnxNetwork(b"not a graph")(generate_signals(1))


def test_rewriting_does_not_import_torch():
    script = (
        "import sys, numpy; from heartglass.runtime import OnnxNetwork;"
        "network = OnnxNetwork(sys.stdin.buffer.read()); network(numpy.ones((1, 3, 400), 'f'));"
        "print(network.rewritten, 'torch' in sys.modules)"
    )
    process = subprocess.run(
        [sys.executable, "-c", script], input=build_random_graph(0), capture_output=True, check=True
    )
    assert process.stdout.split() == [b"True", b"False"]
