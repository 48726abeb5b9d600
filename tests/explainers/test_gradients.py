import captum.attr
import numpy as np
import pytest
import torch
from torch import nn

import heartglass as hg
from tests import zoo

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:captum")


def assert_same_map(actual, expected, tolerance=1e-4):
    expected = expected.detach().numpy()[0]
    np.testing.assert_allclose(actual, expected, atol=tolerance * np.abs(expected).max())


@pytest.fixture(scope="module")
def plain():
    net = zoo.build_network(zoo.Plain)
    return net, zoo.wrap_network(net)


@pytest.fixture(scope="module")
def strip(ecg):
    # Quantised samples tie in a max pool, and the gradient of a tie is arbitrary.
    strip = zoo.extract_strip(ecg)
    return strip.with_signal(strip.signal + np.random.default_rng(0).normal(0, 0.01, (3, 400)))


def test_saliency_matches_captum(plain, strip):
    expected = captum.attr.Saliency(plain[0]).attribute(zoo.as_batch(strip), target=1)
    assert_same_map(hg.explain(plain[1], strip, "b", "saliency").map, expected)


def test_guided_backprop_matches_captum(plain, strip):
    expected = captum.attr.GuidedBackprop(plain[0]).attribute(zoo.as_batch(strip), target=1)
    assert_same_map(hg.explain(plain[1], strip, "b", "guided-backprop").map, expected)


def test_smoothgrad_matches_captum_within_standard_error(plain, strip):
    torch.manual_seed(0)
    tunnel = captum.attr.NoiseTunnel(captum.attr.Saliency(plain[0]))
    expected = tunnel.attribute(zoo.as_batch(strip), nt_samples=1024, stdevs=0.2, target=1)[0]
    result = hg.explain(plain[1], strip, "b", "smoothgrad", samples=128, noise_mv=0.2, over="leads")
    assert (np.abs(result.values - expected.sum(1).numpy()) <= 4 * result.errors).all()
    error = np.linalg.norm(result.map - expected.numpy()) / np.linalg.norm(result.map)
    assert error == pytest.approx(result.checks["relative_error"], rel=0.25)
    other = hg.explain(plain[1], strip, "b", "smoothgrad", samples=128, noise_mv=0.2, seed=1)
    assert not np.array_equal(result.map, other.map)


@pytest.mark.parametrize(
    "card",
    [
        {"baseline_seconds": 1, "unit": "uV", "sd": 1000},
        {"normalise": "per-lead", "lowpass_hz": 30},
        {"normalise": "per-record", "softmax": True},
    ],
)
def test_gradient_per_millivolt_matches_finite_difference(card, ecg):
    """The model derives III and resamples; the finite difference is an independent oracle."""
    net = zoo.build_network(
        lambda: nn.Sequential(nn.Conv1d(2, 4, 9, 4), nn.Tanh(), nn.Flatten(), nn.Linear(392, 2))
    )
    model = zoo.wrap_network(net, leads=["III", "V1"], **card)
    record = ecg.select(["V1", "I", "V6", "II"]).crop(0, 4)
    gradient = hg.explain(model, record, "a", "saliency", signed=True).map
    for row in range(4):
        bump = np.zeros_like(gradient)
        bump[row] = 0.01 * np.exp(-0.5 * ((np.arange(4000) - 1500) / 30) ** 2)
        up, down = model.scores([record.with_signal(record.signal + s * bump) for s in (1, -1)])
        assert (gradient * bump).sum() == pytest.approx((up - down)[0] / 2, rel=0.02, abs=1e-6)


def test_integrated_gradients_match_captum(plain, strip):
    x = zoo.as_batch(strip)
    expected = captum.attr.IntegratedGradients(plain[0]).attribute(x, target=1, n_steps=400)
    result = hg.explain(plain[1], strip, "b", "integrated-gradients", tolerance=0, steps=400)
    assert_same_map(result.map, expected, tolerance=0.01)


def test_integrated_gradients_report_completeness_error(strip):
    net = zoo.build_network(zoo.Transformer)
    model, x = zoo.wrap_network(net), zoo.as_batch(strip)
    change = (net(x) - net(0 * x))[0, 0].item()
    coarse, fine = (
        hg.explain(model, strip, "a", "integrated-gradients", steps=n, removal="zero")
        for n in (2, 256)
    )
    error = abs(coarse.values.sum() / change - 1)
    assert coarse.checks["completeness_error"] == pytest.approx(error, rel=1e-2)
    assert error > 0.05 and "misses its own total" in coarse.notes[0]
    assert fine.checks["completeness_error"] < 0.01 and fine.checks["steps"] < 256


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning:shap")
def test_deep_shap_matches_captum_and_shap(strip, ecg):
    import shap

    net = zoo.build_network(
        lambda: nn.Sequential(
            # Captum's values do not add up if a max pool directly follows an activation.
            *(
                nn.Conv1d(3, 4, 7),
                nn.BatchNorm1d(4),
                nn.ReLU(),
                nn.Conv1d(4, 4, 1),
                nn.MaxPool1d(4),
            ),
            *(nn.Conv1d(4, 4, 5), nn.Tanh(), nn.Flatten(), nn.Linear(376, 2)),
        )
    )
    noise = np.random.default_rng(1).normal(0, 0.01, (3, 400))
    background = [
        zoo.extract_strip(ecg, s).with_signal(zoo.extract_strip(ecg, s).signal + noise)
        for s in (1, 2.3, 4)
    ]
    x, baselines = zoo.as_batch(strip), torch.cat([zoo.as_batch(e) for e in background])
    result = hg.explain(zoo.wrap_network(net), strip, "b", "deep-shap", background=background)
    assert_same_map(result.map, captum.attr.DeepLiftShap(net).attribute(x, baselines, target=1))
    shap_values = shap.DeepExplainer(net, baselines).shap_values(x, check_additivity=False)[..., 1]
    assert_same_map(result.map, torch.tensor(shap_values))
    assert (result.errors > 0).all()


@pytest.mark.parametrize("method", ["integrated-gradients", "deep-shap"])
@pytest.mark.parametrize("removal", ["zero", "isoelectric"])
def test_completeness_holds_with_resampling_z_score_and_softmax(method, removal, ecg):
    from heartglass.explainers.removal import build_baseline

    net = zoo.build_network(zoo.SharedRelu)
    model = zoo.wrap_network(net, leads=["III", "V1", "V2"], normalise="per-record", softmax=True)
    record = ecg.select(["I", "II", "V1", "V2", "V3"]).crop(0, 4)
    result = hg.explain(model, record, "a", method, removal=removal, over="leads")
    start = record.with_signal(build_baseline(result.context, removal))
    expected = (model.scores(record) - model.scores(start))[0, 0]
    assert result.map.shape == record.signal.shape
    assert result.map.sum() == pytest.approx(expected, rel=0.01)
    assert result.values["V3"] == 0 != result.values["I"]


class Energy(nn.Module):
    def forward(self, x):
        return torch.stack([x[:, 0].square().mean(1), -x[:, 0].square().mean(1)], 1)


@pytest.mark.parametrize(
    ("card", "target", "windows"),
    [({}, "a", [1]), ({"normal_labels": ["b"]}, "b", [1]), ({"outputs": "values"}, "a", [0, 1, 2])],
)
def test_long_record_map_covers_only_scoring_windows(card, target, windows):
    signal = np.full((3, 1200), 0.1)
    signal[0, 500:600] = 2
    record, model = hg.Ecg(signal, 100, zoo.LEADS), zoo.wrap_network(Energy(), **card)
    result = hg.explain(model, record, target, "integrated-gradients", over="leads", tolerance=1e-4)
    assert np.flatnonzero(result.map[0].reshape(3, 400).any(axis=1)).tolist() == windows
    assert result.map.sum() == pytest.approx(result.score, rel=1e-3)


def test_saturated_output_sigmoid_preserves_gradient(plain, strip):
    class Saturated(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = plain[0]

        def forward(self, x):
            return torch.sigmoid(self.net(x) + 50)

    actual = hg.explain(
        zoo.wrap_network(Saturated(), outputs="probabilities"), strip, "a", "saliency"
    )
    np.testing.assert_allclose(actual.map, hg.explain(plain[1], strip, "a", "saliency").map, 1e-4)


class Spectral(nn.Module):
    def forward(self, x):
        return torch.cummax(x[:, :2], 2)[0].mean(2) * 9


def test_saliency_falls_back_to_unexportable_module(strip, monkeypatch):
    from heartglass.runtime import export

    # The second exporter takes seconds to give up on this module too.
    monkeypatch.setattr(export, "_export_with_dynamo", export._export_by_tracing)
    model = zoo.wrap_network(Spectral())
    expected = captum.attr.Saliency(Spectral()).attribute(zoo.as_batch(strip), target=0)
    assert_same_map(hg.explain(model, strip, "a", "saliency").map, expected)
    with pytest.raises(hg.HeartglassError, match=r"cannot be exported.*can: .*saliency"):
        hg.explain(model, strip, "a", "lrp")


def test_graph_traced_on_other_branch_is_rejected(strip):
    class Branching(nn.Module):
        def forward(self, x):
            return x[:, :2].mean(2) * (-9 if x.mean() > 5 else 9)

    model, raised = zoo.wrap_network(Branching()), strip.with_signal(strip.signal + 8)
    gradient = hg.explain(model, raised, "a", "saliency", signed=True, over="leads").values["II"]
    assert gradient == pytest.approx(-9, rel=1e-3)
    with pytest.raises(hg.HeartglassError, match="may branch on the signal"):
        hg.explain(model, raised, "a", "deep-shap")


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_result_is_independent_of_grad_mode(mode, plain, strip):
    with mode():
        actual = hg.explain(zoo.wrap_network(plain[0]), strip, "a", "lrp").map
    np.testing.assert_array_equal(actual, hg.explain(plain[1], strip, "a", "lrp").map)


def test_raw_counterfactual_of_linear_model_matches_closed_form(ecg):
    torch.manual_seed(0)
    net, leads = nn.Sequential(nn.Flatten(), nn.Linear(1200, 2)), ["I", "II", "III"]
    record = hg.Ecg(ecg.select(leads).signal[:, :4000:10], 100, leads)
    model = zoo.wrap_network(net, leads=leads, thresholds={"a": 0.8})
    result = hg.explain(model, record, "a", "counterfactual", kind="raw")
    change = result.ecg.signal - record.signal
    weights = net[1].weight[0].detach().numpy().reshape(3, 400)
    # Einthoven's law allows any change orthogonal to I - II + III.
    normal = np.array([[1], [-1], [1]]) / np.sqrt(3)
    distance = (np.log(4) - result.score) / np.linalg.norm(weights - normal @ normal.T @ weights)
    assert result.flipped and model.predict(result.ecg)["a"][0] >= 0.8
    assert np.linalg.norm(change) == pytest.approx(distance, rel=0.01)
    assert result.rms_mv == pytest.approx(np.sqrt(np.mean(change**2)), rel=1e-3)
    np.testing.assert_allclose(change[1] - change[0], change[2], atol=1e-6)

    capped = hg.explain(model, record, "a", "counterfactual", kind="raw", limit_mv=1e-3, steps=3)
    assert not capped.flipped and capped.after < 0.8 and "No change" in capped.notes[0]
