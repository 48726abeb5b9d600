import numpy as np
import pytest

from heartglass.runtime import CallableNetwork, OnnxNetwork
from heartglass.runtime.incremental import winograd
from heartglass.runtime.incremental.network import IncrementalNetwork, IncrementalSession
from heartglass.runtime.receptive_field import KernelGeometry
from tests.runtime.random_graphs import build_random_graph, generate_signals, run_unoptimized


def perturb_segments(reference, seed, rows=12):
    """Copies of `reference` with one segment changed; the first two are at the ends."""
    rng, samples = np.random.default_rng(seed), reference.shape[2]
    widths = rng.integers(1, 20, rows)
    starts = rng.integers(0, samples - widths)
    starts[:2] = 0, samples - widths[1]
    inside = (np.arange(samples) - starts[:, None]) // widths[:, None] == 0
    x = np.where(inside[:, None], 5 * generate_signals(rows, samples, seed + 1), reference)
    return x, starts, starts + widths


@pytest.mark.parametrize("seed", range(150))
def test_incremental_session_equals_full_evaluation(seed):
    time_axis = 1 if seed % 5 == 0 else 2
    graph = build_random_graph(seed, time_axis=time_axis, opset=(11, 18)[seed % 2])
    example, reference = (
        generate_signals(1, 397 + seed % 6, seed=998),
        generate_signals(1, 397 + seed % 6, seed=999),
    )
    x, starts, stops = perturb_segments(reference, seed)
    example, reference, x = (
        np.ascontiguousarray(np.moveaxis(a, 2, time_axis)) for a in (example, reference, x)
    )
    session = IncrementalSession(OnnxNetwork(graph), [example], time_axis)
    actual = session.run(session.compute_references([reference]), [x], starts, stops)
    np.testing.assert_allclose(actual, run_unoptimized(graph, x), rtol=2e-5, atol=2e-5)
    assert session.estimate_affected_fraction(starts, stops) < 0.5


@pytest.mark.parametrize("seed", range(50))
def test_winograd_tiles_equal_direct_convolution(seed, monkeypatch):
    # These layers are too narrow for the tiles to be cheaper.
    monkeypatch.setattr(winograd, "_TRANSFORM_COST", -100)
    graph, reference = build_random_graph(seed), generate_signals(1, 397 + seed % 6)
    x, starts, stops = perturb_segments(reference, seed)
    session = IncrementalSession(OnnxNetwork(graph), [reference], 2)
    actual = session.run(session.compute_references([reference]), [x], starts, stops)
    expected = run_unoptimized(graph, x)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * np.abs(expected).max())


def test_only_wide_layers_use_winograd_tiles():
    kernel = KernelGeometry(size=7, padding=3)
    assert winograd.build_tile_plan(kernel, (128, 128), 80).output_count == 5
    assert winograd.build_tile_plan(kernel, (4, 4), 80) is None


@pytest.mark.parametrize("batch", ["batch", 1])
def test_incremental_network_detects_changes_of_any_size(batch):
    reference = generate_signals(1, seed=9)
    network = IncrementalNetwork(OnnxNetwork(build_random_graph(4, batch=batch)), [reference], 2)
    assert network.session is not None
    short = perturb_segments(reference, 0)[0]
    for x in (short, generate_signals(3), np.vstack([reference, short, reference])):
        np.testing.assert_allclose(
            network(x), run_unoptimized(build_random_graph(4), x), rtol=2e-5, atol=2e-5
        )


def test_incremental_session_that_fails_verification_is_not_used(monkeypatch):
    run = IncrementalSession.run
    monkeypatch.setattr(IncrementalSession, "run", lambda *arguments: run(*arguments) * 1.01)
    graph, reference = build_random_graph(4), generate_signals(1)
    x = perturb_segments(reference, 0)[0]
    actual = IncrementalNetwork(OnnxNetwork(graph), [reference], 2)(x)
    np.testing.assert_allclose(actual, run_unoptimized(graph, x), rtol=2e-5, atol=2e-5)


def test_unchanged_rows_are_not_evaluated():
    batch_sizes = []

    def compute_energy(x):
        batch_sizes.append(len(x))
        return (x**2).sum(axis=2)

    reference = generate_signals(1)
    x = np.vstack([reference, generate_signals(2, seed=1), reference])
    actual = IncrementalNetwork(CallableNetwork(compute_energy), [reference], 2)(x)
    assert batch_sizes == [1, 2]
    np.testing.assert_allclose(actual, compute_energy(x))
