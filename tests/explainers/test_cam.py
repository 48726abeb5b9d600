import captum.attr
import numpy as np
import pytest
import torch
from torch import nn

import heartglass as hg
from tests import zoo

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:captum")


class Unstrided(nn.Module):
    """Its layers keep every sample, so a map needs no interpolation."""

    def __init__(self, head):
        super().__init__()
        self.blocks = nn.Sequential(
            nn.Sequential(nn.Conv1d(3, 5, 7, padding=3), nn.BatchNorm1d(5), nn.ReLU()),
            nn.Sequential(nn.Conv1d(5, 6, 5, padding=2), nn.ReLU()),
        )
        self.head = head

    def forward(self, x):
        return self.head(self.blocks(x))


@pytest.fixture(scope="module")
def dense():
    net = zoo.build_network(
        lambda: Unstrided(
            nn.Sequential(nn.Flatten(), nn.Linear(2400, 4), nn.Tanh(), nn.Linear(4, 2))
        )
    )
    # So that some of the map is positive, which the rectified methods need.
    net.head[3].weight.data *= -1
    return net, zoo.wrap_network(net)


def compute_profile(model, strip, method, **options):
    return hg.explain(model, strip, "a", method, **options).map.sum(axis=0)


def assert_close(actual, expected):
    expected = expected.detach().numpy().squeeze()
    assert expected.any()
    np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize(("layer", "block"), [(None, 1), ("blocks.1", 1), ("blocks.0", 0)])
def test_grad_cam_matches_captum(layer, block, dense, ecg):
    net, model, strip = *dense, zoo.extract_strip(ecg)
    reference = captum.attr.LayerGradCam(net, net.blocks[block])
    for positive in (False, True):
        expected = reference.attribute(zoo.as_batch(strip), 0, relu_attributions=positive)
        assert_close(
            compute_profile(model, strip, "grad-cam", layer=layer, positive_only=positive), expected
        )


def test_guided_grad_cam_matches_captum(dense, ecg):
    net, model, strip = *dense, zoo.extract_strip(ecg)
    expected = captum.attr.GuidedGradCam(net, net.blocks).attribute(zoo.as_batch(strip), 0)
    assert_close(hg.explain(model, strip, "a", "guided-grad-cam").map, expected)


def test_grad_cam_plus_plus_matches_paper_formula(dense, ecg):
    net, model, strip = *dense, zoo.extract_strip(ecg)
    features = net.blocks(zoo.as_batch(strip))
    (g,) = torch.autograd.grad(net.head(features)[0, 0], features)
    alpha = g**2 / (2 * g**2 + features.sum(2, keepdim=True) * g**3)
    expected = ((alpha * g.relu()).sum(2, keepdim=True) * features).sum(1).relu()
    assert_close(compute_profile(model, strip, "grad-cam++"), expected)


def test_cam_matches_head_weights_and_grad_cam(ecg):
    net = zoo.build_network(
        lambda: Unstrided(nn.Sequential(nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(6, 2)))
    )
    model, strip = zoo.wrap_network(net), zoo.extract_strip(ecg)
    expected = net.head[2].weight[0] @ net.blocks(zoo.as_batch(strip))[0] / 400
    assert_close(compute_profile(model, strip, "cam"), expected)
    assert_close(compute_profile(model, strip, "grad-cam"), expected)
    assert hg.explain(model, strip, "a", "grad-cam").checks["gradient_fit"] == pytest.approx(1)


def test_cam_with_mean_max_pooling_sums_to_logit_minus_bias(ecg):
    net = zoo.build_network(zoo.Inception)
    result = hg.explain(zoo.wrap_network(net), zoo.extract_strip(ecg), "a", "cam")
    assert result.map.sum() == pytest.approx(result.score - net.head.bias[0].item(), rel=1e-4)


@pytest.mark.parametrize(("padding", "left"), [(0, 0), (4, 0), (0, 8)])
def test_strided_map_is_centred_on_receptive_field(padding, left):
    def build_smoothing_layers():
        conv = nn.Conv1d(1, 1, 9, 3, padding, bias=False)
        conv.weight.data = torch.tensor([[[0.0, 0, 1, 2, 3, 2, 1, 0, 0]]])
        return [nn.ConstantPad1d((left, 0), 0), conv, nn.ReLU()]

    net = nn.Sequential(
        *build_smoothing_layers(), *build_smoothing_layers(), nn.AdaptiveAvgPool1d(1), nn.Flatten()
    )
    model = zoo.wrap_network(net, leads=["II"], labels=["a"], outputs="values")
    spike = hg.Ecg(np.exp(-0.5 * ((np.arange(2000) - 1237) / 15) ** 2), 500, ["II"])
    actual = hg.explain(model, spike, "a", "grad-cam", over="windows").map[0]
    assert np.average(np.arange(2000), weights=actual) == pytest.approx(1237, abs=1)


def test_grad_cam_includes_parallel_branches(ecg):
    class Branches(nn.Module):
        def __init__(self):
            super().__init__()
            self.convs = nn.ModuleList(nn.Conv1d(3, 2, 5, stride) for stride in (2, 5))
            self.head = nn.Linear(4, 2, bias=False)

        def forward(self, x):
            return self.head(torch.cat([conv(x).relu().mean(2) for conv in self.convs], 1))

    result = hg.explain(
        zoo.wrap_network(zoo.build_network(Branches)), zoo.extract_strip(ecg), "a", "grad-cam"
    )
    assert result.map.sum() == pytest.approx(result.score, rel=1e-4)


@pytest.mark.parametrize("name", ["tabular", "onnx-fixed-batch", "attention-pooled"])
@pytest.mark.parametrize("method", ["grad-cam", "grad-cam++"])
def test_activation_maps_match_explain(name, method, ecg, tmp_path):
    model, _ = zoo.build_named_model(name, tmp_path)
    cohort = [zoo.extract_strip(ecg, start_s) for start_s in (0, 1, 2)]
    cohort += [hg.Ecg(ecg.signal, ecg.fs, ecg.leads, age=age, sex="m") for age in (30, 80)]
    for actual, record in zip(
        hg.activation_maps(model, cohort, "a", method=method), cohort, strict=True
    ):
        expected = compute_profile(model, record, method)
        np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())


def test_cam_errors_state_remedy(dense, ecg):
    model, strip = dense[1], zoo.extract_strip(ecg)
    with pytest.raises(hg.HeartglassError, match=r"global pooling.*grad-cam"):
        hg.explain(model, strip, "a", "cam")
    with pytest.raises(hg.HeartglassError, match=r"layer must be one of .*blocks\.0"):
        hg.explain(model, strip, "a", "grad-cam", layer="head")
    with pytest.raises(hg.HeartglassError, match="cannot tell them apart"):
        hg.explain(model, strip, "a", "grad-cam", over="leads")
