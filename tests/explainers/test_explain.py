import subprocess
import sys

import numpy as np
import pytest

import heartglass as hg
from heartglass.explainers.registry import METHODS
from tests import zoo


@pytest.fixture(scope="module")
def model():
    return zoo.wrap_network(zoo.build_network(zoo.SharedRelu))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "gradcam"}, "Did you mean 'grad-cam'"),
        ({"target": "c"}, "target must be one of a, b"),
        ({"method": "lrp", "rules": "gamma"}, "an option of lrp .* Did you mean 'rule'"),
        ({"method": "lrp", "rule": "delta"}, "rule must be one of"),
        ({"method": "smoothgrad", "samples": 1.5}, "samples must be a whole number"),
        ({"method": "saliency", "over": "bits"}, "over must be one of"),
        ({"method": "counterfactual", "kind": "raw", "limit": 1}, "Did you mean 'limit_mv'"),
        ({"method": "counterfactual", "kind": "raw", "threshold": "high"}, "threshold must be"),
        ({"method": "neighbours"}, "Pass reference="),
        ({"method": "deep-shap", "background": np.zeros((2, 3, 400))}, "expected an Ecg"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_invalid_option_error_states_remedy(options, message, model, ecg):
    with pytest.raises(hg.HeartglassError, match=message):
        hg.explain(model, zoo.extract_strip(ecg), **options)


def test_unwrapped_network_or_array_is_rejected(model, ecg):
    with pytest.raises(hg.HeartglassError, match=r"hg\.wrap"):
        hg.explain(zoo.Plain(), ecg)
    with pytest.raises(hg.HeartglassError, match=r"hg\.read"):
        hg.explain(model, ecg.signal)


def test_default_target_is_most_probable_label(model, ecg):
    strip = zoo.extract_strip(ecg)
    assert hg.explain(model, strip).target == model.predict(strip).iloc[0].idxmax()


@pytest.mark.parametrize("method", [name for name, entry in METHODS.items() if entry.requirement])
def test_gradient_methods_support_bundled_model(method, ecg):
    model = hg.load_model("twelve-lead")
    if method == "attention":
        with pytest.raises(hg.HeartglassError, match="no attention layer"):
            hg.explain(model, ecg, "NORM", method)
        return
    result = hg.explain(
        model, ecg, "NORM", method, **({"samples": 4} if method == "smoothgrad" else {})
    )
    assert result.map.shape == ecg.signal.shape and result.map.any()
    for name in ("completeness_error", "conservation_error"):
        assert result.checks.get(name, 0) < 0.011


def test_ecg_with_gap_and_no_beats_gets_map(model):
    signal = np.full((3, 400), 0.2)
    signal[0, 100:150] = np.nan
    result = hg.explain(model, hg.Ecg(signal, 100, zoo.LEADS), "a", "deep-shap")
    assert list(result.values.index) == list(zoo.LEADS) and "No beat" in result.notes[0]
    assert "<svg" in result.to_html()


def test_summed_map_recovers_part_values(model, ecg):
    result = hg.explain(model, ecg, "a", "occlusion", over="waves-by-lead")
    np.testing.assert_allclose(result.summed("waves-by-lead"), result.values, atol=1e-6)
    qrs = result.values.filter(like="QRS").sum()
    assert result.summed("waves")["QRS"] == pytest.approx(qrs, rel=1e-4)


def test_folded_map_is_aligned_with_median_beat(ecg):
    import torch

    class Tall(torch.nn.Module):
        def forward(self, x):
            return (x[:, :1] ** 4).sum(2)

    strip = zoo.extract_strip(ecg)
    model = zoo.wrap_network(Tall(), labels=["a"])
    fold = hg.explain(model, strip, "a", "deep-shap", removal="zero").folded()
    assert fold.map.shape == fold.median.ecg.signal.shape
    assert fold.map[0].argmax() == np.abs(fold.median.ecg.signal[0]).argmax()
    assert fold.map.sum() * fold.beats == pytest.approx((strip.signal[0] ** 4).sum(), rel=0.05)
    assert fold.coverage > 0.95


def test_compare_routes_options_and_lists_inapplicable_methods(model, ecg):
    strip = zoo.extract_strip(ecg)
    comparison = hg.compare(
        model, strip, "a", ["cam", "grad-cam", "lrp", "attention"], rule="gamma"
    )
    single = hg.explain(model, strip, "a", "lrp", rule="gamma")
    assert comparison.explanations["lrp"].to_dict() == single.to_dict()
    assert list(comparison.refused) == ["attention"]
    assert comparison.agreement.loc["cam", "grad-cam"] == pytest.approx(1)
    assert comparison.agreement.loc["cam", "lrp"] < 0.999
    raw = hg.compare(model, strip, "a", ["counterfactual", "cam"], kind="raw")
    assert raw.explanations["counterfactual"].provenance.settings["kind"] == "raw"
    with pytest.raises(hg.HeartglassError, match="none of cam, saliency takes rule"):
        hg.compare(model, strip, "a", ["cam", "saliency"], rule="gamma")


def test_only_gradient_methods_require_torch():
    script = """
import sys
sys.modules["torch"] = None
import pydicom.examples, heartglass as hg
model, ecg = hg.load_model("twelve-lead"), hg.read(pydicom.examples.get_path("waveform"))
hg.compare(model, ecg, "NORM", ["occlusion", "lrp"]).to_html()
for function, method in ((hg.explain, "lrp"), (hg.activation_maps, "cam")):
    try:
        function(model, ecg, "NORM", method=method)
    except hg.HeartglassError as error:
        print(error)
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.stdout.count('pip install ".[torch]"') == 2, process.stderr
    assert "Methods that can: shapley" in process.stdout
