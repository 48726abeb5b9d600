import captum.attr
import numpy as np
import pytest
import torch
from captum.attr._utils import lrp_rules
from torch import nn

import heartglass as hg
from heartglass.explainers.gradient import lrp
from tests import zoo


def compute_reference_lrp(matrices, biases, x, rule, gamma=0.25, alpha=2):
    """The papers' formulas on the matrix of contributions, for a positive output 0."""
    activations = [x]
    for matrix, bias in zip(matrices, biases, strict=True):
        activations.append(np.maximum(matrix @ activations[-1] + bias, 0))
    relevance = activations.pop() * [1, 0]
    for depth in reversed(range(len(matrices))):
        z = np.c_[matrices[depth] * activations[depth], biases[depth]]
        plus, minus = np.maximum(z, 0), np.minimum(z, 0)

        def normalize_rows(terms):
            return terms / (terms.sum(axis=1, keepdims=True) + 1e-30)

        if rule == "alpha-beta":
            weights = alpha * normalize_rows(plus) - (alpha - 1) * normalize_rows(minus)
        elif rule == "gamma" or (rule == "composite" and depth == 0):
            weights = normalize_rows(z + gamma * plus)
        else:
            weights = normalize_rows(z)
        relevance = (relevance @ weights)[:-1]
    return relevance


@pytest.mark.parametrize("rule", lrp.RULES)
def test_rule_matches_matrix_formula(rule, ecg):
    net = zoo.build_network(
        lambda: nn.Sequential(
            *(nn.Conv1d(3, 4, 50, 25), nn.BatchNorm1d(4), nn.ReLU(), nn.Flatten()),
            *(nn.Linear(60, 16), nn.ReLU(), nn.Linear(16, 2)),
        )
    )
    net[6].bias.data += 1
    strip = zoo.extract_strip(ecg)
    with torch.no_grad():
        first = net[:2](torch.cat([torch.zeros(1, 3, 400), torch.eye(1200).reshape(-1, 3, 400)]))
        first = first.flatten(1).double().numpy()
        matrices = [(first[1:] - first[0]).T, net[4].weight.numpy(), net[6].weight.numpy()]
        biases = [first[0], net[4].bias.numpy(), net[6].bias.numpy()]
    expected = compute_reference_lrp(matrices, biases, strip.signal.ravel(), rule).reshape(3, 400)
    actual = hg.explain(zoo.wrap_network(net), strip, "a", "lrp", rule=rule).map
    np.testing.assert_allclose(actual, expected, atol=1e-3 * np.abs(expected).max())


@pytest.mark.filterwarnings("ignore::UserWarning:captum")
def test_epsilon_rule_matches_captum(ecg):
    net = zoo.build_network(
        lambda: nn.Sequential(
            *(nn.Conv2d(1, 4, (3, 9)), nn.ReLU(), nn.Conv2d(4, 4, (1, 5), 2), nn.ReLU()),
            nn.Conv2d(4, 1, (1, 194)),
        )
    )
    strip = zoo.extract_strip(ecg)
    actual = hg.explain(
        zoo.wrap_network(net, layout="N1CT", labels=["a"]), strip, "a", "lrp", rule="epsilon"
    )
    for layer in net[::2]:
        layer.rule = lrp_rules.EpsilonRule()
    expected = captum.attr.LRP(net).attribute(zoo.as_batch(strip)[None], (0, 0, 0)).detach()[0, 0]
    np.testing.assert_allclose(actual.map, expected, atol=1e-3 * expected.abs().max().item())


@pytest.mark.parametrize("rule", lrp.RULES)
@pytest.mark.parametrize("network_class", [zoo.SharedRelu, zoo.Inception])
def test_relevance_is_conserved_without_biases(rule, network_class, ecg):
    net = zoo.build_network(network_class)
    for name, tensor in net.state_dict().items():
        if name.endswith(("bias", "running_mean")):
            tensor.zero_()
    model = zoo.wrap_network(net)
    for target in zoo.LABELS:
        result = hg.explain(model, zoo.extract_strip(ecg), target, "lrp", rule=rule, epsilon=1e-9)
        assert result.map.sum() == pytest.approx(result.score, rel=1e-3)


def test_conservation_check_detects_wrong_rule(ecg, monkeypatch):
    model = zoo.wrap_network(zoo.build_network(zoo.SharedRelu))
    assert hg.explain(model, zoo.extract_strip(ecg), "a", "lrp").checks["conservation_error"] < 1e-4
    monkeypatch.setattr(
        lrp._RelevanceRules, "_apply_layer_rule", lambda self, step, arguments: step(*arguments)
    )
    assert hg.explain(model, zoo.extract_strip(ecg), "a", "lrp").checks["conservation_error"] > 0.05


@pytest.mark.parametrize("rule", lrp.RULES)
def test_positive_relevance_supports_target_with_negative_logit(rule):
    net = nn.Sequential(nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(3, 2, bias=False))
    net[2].weight.data[0] = torch.tensor([1.0, -3.0, 0.0])
    flat = hg.Ecg(np.ones((3, 400)), 100, zoo.LEADS)
    values = hg.explain(zoo.wrap_network(net), flat, "a", "lrp", rule=rule, over="leads").values
    assert values["II"] > 0 > values["V1"]
