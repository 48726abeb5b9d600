import gc
import json
import weakref

import captum.attr
import numpy as np
import pytest
import torch

import heartglass as hg
from heartglass.ecg.leads import INDEPENDENT, STANDARD
from heartglass.explainers.masking import masked_scorer, perturbation
from heartglass.explainers.partition import PARTITION_SCHEMES, partition_ecg
from heartglass.explainers.removal import build_baseline
from heartglass.models.card import Card
from heartglass.runtime import CallableNetwork, OnnxNetwork
from heartglass.runtime.export import to_onnx
from heartglass.runtime.incremental.network import IncrementalSession
from heartglass.training.networks import ResNet
from tests.explainers.noise_ecg import make_noise_context, make_noise_ecg
from tests.games.toy_games import compute_shapley_by_permutations

METHODS = (perturbation.explain_shapley, perturbation.explain_lime, perturbation.explain_occlusion)


def build_model(network, **card):
    network = network if isinstance(network, OnnxNetwork) else CallableNetwork(network)
    defaults = {"fs": 100, "seconds": 4, "leads": STANDARD, "labels": ("a", "b")}
    return hg.Model(network, Card(**defaults | card))


@pytest.fixture(scope="module")
def net():
    torch.manual_seed(0)
    net = ResNet(12, 2, stem=(8, 7, 2), units=[(8,), (16, 3, 2, 2)], pooling="mean-max")
    net.head.weight.data *= 20
    return net.eval().requires_grad_(False)


@pytest.fixture(scope="module")
def network(net):
    return OnnxNetwork(to_onnx(net, torch.randn(1, 12, 400)))


def build_reference_game(context, partition, removal):
    """Return a reference game: edit the independent leads, derive the rest, and predict."""
    leads = ("I", "aVF", *INDEPENDENT[2:]) if partition.over == "clinical" else INDEPENDENT
    ecg, rows = context.ecg, [context.ecg.leads.index(lead) for lead in leads]
    owner = partition.expand_values(np.arange(len(partition)))[rows].round().astype(int)
    baseline = build_baseline(context, removal)[rows]

    def score_masks(keep):
        edited = np.where(keep[:, owner], ecg.signal[rows], baseline)
        return context.model.scores(hg.Ecg(x, ecg.fs, leads) for x in edited)

    return score_masks


@pytest.mark.parametrize("over", PARTITION_SCHEMES)
@pytest.mark.parametrize("precomputed", [True, False])
def test_masked_scorer_matches_edited_ecg(network, over, precomputed, monkeypatch):
    if not precomputed:
        monkeypatch.setattr(masked_scorer, "_MAX_COMPONENT_SAMPLES", 0)
    model = build_model(network, baseline_seconds=1, normalise="per-record", normal_labels=("b",))
    context = make_noise_context(model, make_noise_ecg(fs=250, seconds=9))
    partition = partition_ecg(context, over, window_ms=700)
    keep = np.random.default_rng(0).random((6, len(partition))) < np.linspace(0, 1, 6)[:, None]
    actual = perturbation.build_game(context, partition, "isoelectric", passes=6)(keep)
    np.testing.assert_allclose(
        actual, build_reference_game(context, partition, "isoelectric")(keep), atol=1e-4
    )
    np.testing.assert_allclose(actual[-1], context.scores, atol=1e-5)


def test_shapley_over_beats_matches_brute_force(network):
    context = make_noise_context(build_model(network))
    expected = compute_shapley_by_permutations(
        build_reference_game(context, partition_ecg(context, "beats"), "zero"), 4
    )[:, 1]
    actual = perturbation.explain_shapley(context, "b", over="beats", removal="zero")
    np.testing.assert_allclose(actual.values, expected, atol=1e-4)
    assert actual.values.sum() == pytest.approx(
        actual.score - actual.checks["baseline_score"], 1e-4
    )
    assert actual.map[3, 150] == np.float32(actual.values["beat 2"])
    assert json.loads(json.dumps(actual.to_dict()))["provenance"]["settings"]["removal"] == "zero"


def test_shapley_over_time_matches_captum(net, network):
    context = make_noise_context(build_model(network))
    beats = torch.tensor(partition_ecg(context, "beats").segment_indices)[None, None]
    signal = torch.tensor(context.ecg.signal)[None]
    expected = captum.attr.ShapleyValues(net).attribute(signal, target=0, feature_mask=beats)
    actual = perturbation.explain_shapley(context, "a", over="beats", removal="zero")
    np.testing.assert_allclose(actual.map, expected[0], atol=1e-4)


def test_incremental_occlusion_matches_captum(net, network, monkeypatch):
    context, rows, run = make_noise_context(build_model(network)), [], IncrementalSession.run
    monkeypatch.setattr(IncrementalSession, "run", lambda *a: rows.append(len(a[-1])) or run(*a))
    actual = perturbation.explain_occlusion(
        context, "a", over="windows", removal="zero", derive_limbs=False
    )
    expected = captum.attr.Occlusion(net).attribute(
        torch.tensor(context.ecg.signal)[None],
        (1, 10),
        (1, 10),
        target=0,
        perturbations_per_eval=60,
    )
    assert expected.abs().max() > 0.01
    np.testing.assert_allclose(actual.map, expected[0], atol=2e-5)
    assert sum(rows) >= 480


@pytest.mark.parametrize("card", [{"baseline_seconds": 0.2}, {"normalise": "per-lead"}])
def test_occlusion_of_long_record_matches_edited_ecg(network, card):
    context = make_noise_context(build_model(network, **card), make_noise_ecg(fs=200, seconds=10))
    partition = partition_ecg(context, "windows", window_ms=500)
    without = build_reference_game(context, partition, "isoelectric")(
        ~np.eye(len(partition), dtype=bool)
    )
    actual = perturbation.explain_occlusion(context, "b", over="windows", window_ms=500)
    np.testing.assert_allclose(actual.values, context.scores[1] - without[:, 1], atol=1e-4)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("over", ["leads", "waves-by-lead"])
def test_unused_lead_gets_zero(method, over):
    def compute_scores(x):
        return np.c_[np.tanh(x[:, [2, 7, 8]].std(axis=2).prod(axis=1)), x.std(axis=(1, 2))]

    values = method(
        make_noise_context(build_model(compute_scores)), "a", over=over, removal="zero"
    ).values
    read = values.index.str.split().str[-1].isin(["I", "II", "V2", "V3"])  # III is II less I.
    assert values[read].all()
    assert not values[~read].any()


def test_targets_and_methods_share_score_cache():
    rows = []
    context = make_noise_context(build_model(lambda x: rows.append(len(x)) or x.std(axis=2)[:, :2]))
    both = perturbation.explain_targets(context, ["b", "a"])
    for method in METHODS:
        method(context, "a")
    assert sum(rows) == 2**6 + 1
    alone = perturbation.explain_shapley(make_noise_context(context.model), "a")
    assert np.allclose(both["a"].values, alone.values)
    assert not np.allclose(both["b"].values, alone.values)
    assert not np.allclose(
        perturbation.explain_shapley(context, "a", removal="zero").values, alone.values
    )


def test_context_and_network_are_garbage_collected(network):
    context = make_noise_context(build_model(OnnxNetwork(network.graph)))
    perturbation.explain_occlusion(context, "a", over="windows")
    references = [weakref.ref(context), weakref.ref(context.model.network)]
    del context
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_single_lead_ecg_with_gap_is_explained():
    signal = make_noise_ecg().signal[1].copy()
    signal[100:130] = np.nan
    model = build_model(lambda x: np.c_[x.std(axis=2), x.max(axis=2)], leads=["II"])
    context = make_noise_context(model, hg.Ecg(signal, 100, ["II"]))
    for over in PARTITION_SCHEMES:
        actual = perturbation.explain_shapley(context, "a", over=over, window_ms=250)
        change = actual.score - actual.checks["baseline_score"]
        assert actual.values.sum() == pytest.approx(change, abs=1e-5)
