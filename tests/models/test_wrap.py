import warnings
import zipfile

import numpy as np
import onnx
import pytest
import scipy.signal
import scipy.special
import torch
from torch import nn

import heartglass as hg
from tests import zoo


@pytest.fixture(scope="module")
def strip(ecg):
    return zoo.extract_strip(ecg)


@pytest.fixture(scope="module")
def net():
    return zoo.build_network(
        lambda: nn.Sequential(nn.Conv1d(3, 4, 5), nn.ReLU(), nn.Flatten(), nn.Linear(1584, 2))
    )


def compute_logits(net, strip):
    return net(zoo.as_batch(strip)).detach().numpy()


def capture_inputs(ecg, **card):
    """The inputs that a wrapped network receives for `ecg`."""
    calls = []

    def record_inputs(*inputs):
        calls.append(inputs)
        return np.full((len(inputs[0]), 2), -2.0)

    zoo.wrap_network(record_inputs, **card).predict(ecg, check_input=False)
    return calls[-1]


@pytest.mark.parametrize(
    ("layout", "arrange"),
    [
        ("NCT", lambda x: x[None]),
        ("NTC", lambda x: x.T[None]),
        ("N1TC", lambda x: x.T[None, None]),
        ("N1CT", lambda x: x[None, None]),
        ("NC1T", lambda x: x[None, :, None]),
        ("NCT1", lambda x: x[None, :, :, None]),
        ("NTC1", lambda x: x.T[None, :, :, None]),
    ],
)
def test_layouts(layout, arrange, strip):
    np.testing.assert_array_equal(
        capture_inputs(strip, layout=layout)[0], arrange(strip.signal), strict=True
    )


def test_one_lead_with_no_lead_axis_in_microvolts(strip):
    (actual,) = capture_inputs(strip, layout="NT", leads=["v1"], unit="uV")
    np.testing.assert_allclose(actual, 1000 * strip.signal[1:2], rtol=1e-6, strict=True)


def apply_scipy_filters(x):
    x = scipy.signal.filtfilt(*scipy.signal.butter(3, [1, 30], "bandpass", fs=100), x)
    return scipy.signal.filtfilt(*scipy.signal.iirnotch(40, 30, 100), x)


@pytest.mark.parametrize(
    ("card", "expected"),
    [
        ({"normalise": "per-lead"}, lambda x: (x - x.mean(1)[:, None]) / x.std(1)[:, None]),
        ({"normalise": "per-record"}, lambda x: (x - x.mean()) / x.std()),
        ({"mean": [0.1, 0.2, 0.3], "sd": 2}, lambda x: (x - [[0.1], [0.2], [0.3]]) / 2),
        (
            {"highpass_hz": 1, "lowpass_hz": 30, "filter_order": 3, "notch_hz": 40},
            apply_scipy_filters,
        ),
    ],
)
def test_normalisations_and_filters(card, expected, strip):
    np.testing.assert_allclose(
        capture_inputs(strip, **card)[0][0], expected(strip.signal), atol=1e-4
    )


def test_flat_lead_stays_flat_through_a_z_score(strip):
    flat = strip.with_signal(np.full((3, 400), 0.7))
    assert np.abs(capture_inputs(flat, normalise="per-lead")[0]).max() < 0.01


def test_table_holds_age_sex_measurements_and_defaults(strip):
    columns = [{"name": "age", "mean": 50, "sd": 20}, "male", "heart_rate"]
    _, table = capture_inputs(strip, tabular=[*columns, {"name": "potassium", "default": 4}])
    np.testing.assert_allclose(table, [[0.5, 0, hg.measure(strip).heart_rate, 4]], rtol=1e-6)
    with pytest.raises(hg.HeartglassError, match="takes age as an input"):
        capture_inputs(hg.Ecg(strip.signal, 100, strip.leads), tabular=columns)


def test_every_output_kind_gives_expected_predictions(net, strip):
    z = compute_logits(net, strip)
    sigmoid, softmax = scipy.special.expit(z), scipy.special.softmax(z, axis=1)
    for last, card, expected in [
        (nn.Identity(), {}, sigmoid),
        (nn.Identity(), {"softmax": True}, softmax),
        (nn.Identity(), {"outputs": "values"}, z),
        (nn.Sigmoid(), {"outputs": "probabilities"}, sigmoid),
        (nn.Softmax(1), {"outputs": "probabilities"}, softmax),
        (nn.Softmax(1), {"outputs": "probabilities", "softmax": True}, softmax),
        (nn.LogSoftmax(1), {"softmax": True}, softmax),
    ]:
        model = zoo.wrap_network(nn.Sequential(net, last), **card)
        np.testing.assert_allclose(model.predict(strip), expected, rtol=1e-5)
        result = hg.explain(model, strip, "a", "deep-shap", removal="zero")
        change = result.score - model.scores(strip.with_signal(0 * strip.signal))[0, 0]
        assert result.map.sum() == pytest.approx(change, abs=1e-4)


class TupleOutput(nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, x):
        return x.mean(2), self.net(x), -self.net(x)


def test_output_is_selected_automatically_or_by_name(net, strip, tmp_path):
    names = ["features", "scores", "negated"]
    path = zoo.export_onnx(TupleOutput(net), tmp_path / "several.onnx", output_names=names)
    for network, second in ((TupleOutput(net), 2), (path, "negated")):
        z = compute_logits(net, strip)
        np.testing.assert_allclose(zoo.wrap_network(network).scores(strip), z, atol=1e-5)
        np.testing.assert_allclose(
            zoo.wrap_network(network, output=second).scores(strip), -z, atol=1e-5
        )


def test_hard_coded_batch_size_is_repaired(net, strip, tmp_path):
    hard_coded = nn.Sequential(net[:2], zoo.WithPreprocessing(lambda x: x.reshape(1, -1), net[3]))
    dynamic = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}}
    model = zoo.wrap_network(zoo.export_onnx(hard_coded, tmp_path / "baked.onnx", **dynamic))
    np.testing.assert_allclose(
        model.scores([strip] * 3), compute_logits(net, strip).repeat(3, 0), atol=1e-5
    )
    assert hg.explain(model, strip, "a", "integrated-gradients").checks["completeness_error"] < 0.02


def as_function(net):
    return lambda x: net(torch.from_numpy(x)).detach().numpy()


@pytest.mark.parametrize(
    ("change", "card", "message"),
    [
        (None, {"leads": ["I", "II"]}, "runs with 3 leads"),
        (None, {"seconds": 5}, "fs and seconds, which give 500 samples"),
        (None, {"labels": ["a", "b", "c"]}, r"shape \(3, 2\), but there are 3 labels"),
        (None, {"layout": "NTC"}, 'runs with layout="NCT"'),
        (None, {"tabular": ["age"]}, "takes no second input"),
        (None, {"min_seconds": 2}, "fails on 2 s"),
        (None, {"outputs": "probabilities"}, 'Pass outputs="logits"'),
        (nn.Sigmoid(), {}, "ends in a sigmoid"),
        (nn.Softmax(1), {}, "ends in a softmax"),
        (nn.LogSoftmax(1), {}, "Pass softmax=True"),
        (nn.Sigmoid(), {"outputs": "probabilities", "softmax": True}, "do not sum to 1"),
        (nn.Softmax(0), {}, "alone and in a batch"),
        (nn.Threshold(1e9, np.nan), {}, "finite numbers"),
    ],
)
@pytest.mark.parametrize("kind", [lambda net: net, as_function])
def test_verification_error_describes_mismatch(change, card, message, kind, net):
    with pytest.raises(hg.HeartglassError, match=message):
        zoo.wrap_network(kind(nn.Sequential(net, change or nn.Identity())), **card)


def test_missing_tabular_input_raises():
    with pytest.raises(hg.HeartglassError, match="second input of 2 columns"):
        zoo.wrap_network(zoo.build_network(zoo.WithTable))


def test_small_logits_are_not_mistaken_for_probabilities():
    zoo.wrap_network(lambda x: 0.4 + 0.1 * np.tanh(x[:, :2].mean(2)))
    zoo.wrap_network(lambda x: np.square(x[:, :2]).mean(2))


@pytest.mark.parametrize(
    ("card", "message"),
    [
        ({"normalize": "per-lead"}, "Did you mean 'normalise'"),
        ({"unit": "mA"}, "unit: .*mV"),
        ({"fs": float("nan")}, "fs: "),
        ({"labels": ["a", "a"]}, "lists a more than once"),
        ({"lowpass_hz": 60}, "under half of fs"),
        ({"thresholds": {"c": 0.5}}, "thresholds names c"),
        ({"tabular": ["weight"]}, "but not 'weight'"),
    ],
)
def test_invalid_card_error_names_field(card, message, net):
    with pytest.raises(hg.HeartglassError, match=message):
        zoo.wrap_network(net, **card)


@pytest.mark.parametrize(
    ("samples", "fs", "message"),
    [(300, 100, "lasts 3 s"), (200, 20, "too slowly"), (70_000, 100, "accepts up to 600 s")],
)
def test_record_outside_card_limits_raises(samples, fs, message, net):
    with pytest.raises(hg.HeartglassError, match=message):
        zoo.wrap_network(net).predict(hg.Ecg(np.zeros((3, samples)), fs, zoo.LEADS))


def test_nan_output_raises(strip):
    model = zoo.wrap_network(
        zoo.WithPreprocessing(lambda x: x.mean(2)[:, :2] / x.std(2)[:, :2], nn.Identity())
    )
    with pytest.raises(hg.HeartglassError, match="NaN"):
        model.predict(strip.with_signal(0 * strip.signal), check_input=False)


class TouchOnUnpickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_nothing_is_unpickled_without_trust(net, strip, tmp_path):
    torch.save(TouchOnUnpickle(tmp_path / "mark"), tmp_path / "net.pt")
    (tmp_path / "net.onnx").write_bytes((tmp_path / "net.pt").read_bytes())
    for name, message in (("net.pt", "trust=True"), ("net.onnx", "not an ONNX graph")):
        with pytest.raises(hg.HeartglassError, match=message):
            zoo.wrap_network(tmp_path / name)
    assert not (tmp_path / "mark").exists()


# torch warns about its own internals when an exported module is copied.
@pytest.mark.filterwarnings("ignore:.*LeafSpec:FutureWarning")
@pytest.mark.parametrize("name", ["pickled.pt", "exported.pt2"])
def test_trusted_torch_file_is_loaded(name, net, strip, tmp_path):
    with warnings.catch_warnings(action="ignore"):
        if name == "exported.pt2":
            dynamic = ({0: torch.export.Dim.DYNAMIC},)
            program = torch.export.export(net, (torch.zeros(2, 3, 400),), dynamic_shapes=dynamic)
            torch.export.save(program, tmp_path / name)
        else:
            torch.save(net, tmp_path / name)
    model = zoo.wrap_network(tmp_path / name, trust=True)
    np.testing.assert_allclose(model.scores(strip), compute_logits(net, strip), atol=1e-5)
    expected = hg.explain(zoo.wrap_network(net), strip, "a", "lrp").map
    np.testing.assert_allclose(hg.explain(model, strip, "a", "lrp").map, expected, atol=1e-5)


@pytest.mark.parametrize("trust", [False, True])
def test_torchscript_file_raises_with_conversion_step(trust, tmp_path):
    with zipfile.ZipFile(tmp_path / "scripted.pt", "w") as archive:
        archive.writestr("scripted/constants.pkl", b"")
    with pytest.raises(hg.HeartglassError, match=r"TorchScript.*torch\.onnx\.export"):
        zoo.wrap_network(tmp_path / "scripted.pt", trust=trust)


@pytest.mark.parametrize("kind", ["module", "onnx"])
def test_cuda_device_runs_or_raises(kind, net, strip, tmp_path):
    network = net if kind == "module" else zoo.export_onnx(net, tmp_path / "net.onnx")
    if not torch.cuda.is_available():
        with pytest.raises(hg.HeartglassError, match="device 'cuda' cannot be used"):
            zoo.wrap_network(network, device="cuda")
    # Any name but "cpu" takes the path that a GPU does.
    model = zoo.wrap_network(network, device="cuda" if torch.cuda.is_available() else "cpu:0")
    np.testing.assert_allclose(model.scores([strip] * 2)[1:], compute_logits(net, strip), atol=1e-2)
    assert hg.explain(model, strip, "a", "deep-shap").checks["completeness_error"] < 0.02


def test_batch_size_of_minus_one_is_dynamic(net, strip, tmp_path):
    axes = {"input_names": ["x"], "dynamic_axes": {"x": {0: "n"}}}
    path = zoo.export_onnx(net, tmp_path / "net.onnx", zoo.as_batch(strip), **axes)
    proto = onnx.load(path)
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_value = -1
    onnx.save(proto, path)
    actual, expected = (
        hg.explain(zoo.wrap_network(x), strip, "a", "saliency") for x in (path, net)
    )
    np.testing.assert_allclose(actual.map, expected.map, atol=1e-6)
