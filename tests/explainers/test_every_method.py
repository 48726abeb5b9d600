"""Every method on every architecture: it matches an oracle, or raises a specific error."""

import json

import numpy as np
import pytest
import torch

import heartglass as hg
from heartglass.explainers.registry import METHODS
from heartglass.explainers.removal import build_baseline
from tests import zoo

CAMS = {"cam", "grad-cam", "grad-cam++", "guided-grad-cam"}
BLACK_BOX = {"shapley", "lime", "occlusion", "contextual", "counterfactual", "neighbours"}
REFUSED = {
    **dict.fromkeys(zoo.NAMES, frozenset({"attention"})),
    "attention-pooled": {"cam"},
    "lstm": CAMS | {"attention", "guided-backprop", "lrp"},
    "transformer": {"cam", "guided-backprop", "guided-grad-cam"},
    "tabular": {"attention", "cam"},
    "callable": set(METHODS) - BLACK_BOX,
}
FEATURES = {"contextual", "counterfactual", "neighbours"}


@pytest.fixture(scope="module", params=zoo.NAMES)
def member(request, tmp_path_factory):
    return request.param, *zoo.build_named_model(request.param, tmp_path_factory.mktemp("zoo"))


def get_options(method, ecg):
    if method == "neighbours":
        return {"reference": [zoo.extract_strip(ecg, start_s) for start_s in (0.5, 1, 2, 3, 4)]}
    if method in ("shapley", "lime", "occlusion"):
        return {"over": "leads", "removal": "zero"}
    return {"smoothgrad": {"samples": 4}, "contextual": {"draws": 2}}.get(method, {})


@pytest.mark.parametrize("method", METHODS)
def test_method_matches_oracle_or_lists_alternatives(member, method, ecg):
    name, model, oracle = member
    strip, options = zoo.extract_strip(ecg), get_options(method, ecg)
    if method in REFUSED[name]:
        with pytest.raises(hg.HeartglassError, match="cannot explain this model: ") as refusal:
            hg.explain(model, strip, "b", method, **options)
        alternatives = str(refusal.value).partition("Methods that can: ")[2].rstrip(".").split(", ")
        assert set(alternatives) == set(METHODS) - REFUSED[name]
        return

    result = hg.explain(model, strip, "b", method, seed=3, **options)
    x = zoo.as_batch(strip)
    with torch.no_grad():
        score, flat, without_v1 = oracle(torch.cat([x, 0 * x, x * torch.tensor([[1], [0], [1]])]))[
            :, 1
        ].tolist()
    assert result.score == pytest.approx(score, abs=1e-4)
    assert result.checks
    assert result.values.index.equals(result.errors.index)
    json.dumps(result.to_dict(), allow_nan=False)
    if method in FEATURES:
        return

    assert result.map.shape == strip.signal.shape
    assert result.map.any() or (method == "guided-grad-cam" and "empty" in result.notes[0])
    assert result.summed("waves").sum() == pytest.approx(
        result.signal_values.sum(), rel=1e-3, abs=1e-5
    )
    if result.by_lead:
        unread, read = np.abs(result.map[2]).max(), np.abs(result.map[:2]).max()
        assert unread <= (0.1 if method == "lime" else 1e-4) * read
    total = result.values.sum()
    if "age" in result.values:
        # The baseline has the card's mean age, and 0.5 for sex.
        flat = model.evaluate(0 * strip.signal[None], np.array([[50, 0.5]]))[0, 1]
    elif result.removal == "healthy":
        flat = model.scores(strip.with_signal(build_baseline(result.context, "healthy")))[0, 1]
    if method in ("shapley", "integrated-gradients", "deep-shap"):
        assert total == pytest.approx(score - flat, rel=0.01)
    elif method == "occlusion":
        assert result.values["V1"] == pytest.approx(score - without_v1, abs=1e-4)
    elif method == "lrp":
        assert total + result.checks["absorbed_by_biases"] == pytest.approx(score, abs=1e-3)
    elif method == "attention":
        assert total == pytest.approx(1, abs=1e-4)
    elif method == "saliency":
        (gradient,) = torch.autograd.grad(oracle(x.requires_grad_())[0, 1], x)
        np.testing.assert_allclose(result.map, gradient[0].abs(), atol=1e-3 * result.map.max())


@pytest.mark.parametrize("method", sorted(set(METHODS) - {"attention"}))
def test_method_is_deterministic_and_leaves_model_unmodified(method, ecg):
    net = zoo.build_network(zoo.SharedRelu).train()
    before = {name: value.clone() for name, value in net.state_dict().items()}
    state = torch.get_rng_state()
    models = zoo.wrap_network(net), zoo.wrap_network(net)
    first, second = (
        hg.explain(model, zoo.extract_strip(ecg), "a", method, seed=7, **get_options(method, ecg))
        for model in models
    )
    assert first.to_dict() == second.to_dict()
    np.testing.assert_array_equal(first.map, second.map)

    assert torch.equal(state, torch.get_rng_state())
    assert all(torch.equal(value, before[name]) for name, value in net.state_dict().items())
    assert all(layer.training for layer in net.modules())
    assert all(p.requires_grad and p.grad is None for p in net.parameters())
    for layer in (*net.modules(), *models[0].network.module.modules()):
        assert not any(hooks for name, hooks in vars(layer).items() if name.endswith("_hooks"))
