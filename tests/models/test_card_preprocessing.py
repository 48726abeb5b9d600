import numpy as np
import pytest
import scipy.signal
import torch
from torch import nn

import heartglass as hg
from heartglass.models import preprocessing
from heartglass.models.card import make_card
from heartglass.models.preprocessing import normalize_windows
from tests import zoo


@pytest.fixture(scope="module")
def strip(ecg):
    return zoo.extract_strip(ecg)


def capture_input(ecg, **card):
    """The windows that a network receives for `ecg`."""
    batches = []

    def record_batch(x):
        batches.append(x)
        return np.zeros((len(x), 2))

    zoo.wrap_network(record_batch, probe=False, **card).scores(ecg)
    return np.concatenate(batches)


@pytest.mark.parametrize(
    ("padding", "widths"), [("both", (6, 7)), ("end", (0, 13)), ("start", (13, 0))]
)
def test_padding_adds_zeros_after_scaling(strip, padding, widths):
    (actual,) = capture_input(strip, seconds=4.13, padding=padding, mean=1)
    np.testing.assert_array_equal(actual, np.pad(strip.signal - 1, [(0, 0), widths]))


def test_padding_refuses_record_under_half_of_input(strip):
    with pytest.raises(hg.HeartglassError, match="needs 5 s"):
        capture_input(strip, seconds=10, padding="both")


def test_step_unit_median_baseline_and_clipping_match_scipy(strip):
    card = {"median_baseline_samples": (21, 61), "clip_min": -20, "clip_max": (30, 40, 50)}
    steps = strip.signal / 0.00488
    baseline = scipy.signal.medfilt(scipy.signal.medfilt(steps, (1, 21)), (1, 61))
    expected = np.clip(steps - baseline, -20, [[30], [40], [50]])
    assert (expected != steps - baseline).any()
    np.testing.assert_allclose(capture_input(strip, unit="4.88uV", **card)[0], expected, atol=1e-3)


def test_decimation_keeps_every_second_sample(strip):
    np.testing.assert_array_equal(
        capture_input(strip, fs=50, decimation=2)[0], strip.signal[:, ::2]
    )


@pytest.mark.parametrize("pooling", ["max", "mean", "mean-logit"])
def test_stride_and_pooling_match_sliding_windows(ecg, pooling):
    record, net = zoo.extract_strip(ecg, seconds=10), zoo.build_network(zoo.SharedRelu)
    logits = net(torch.tensor(record.signal).unfold(1, 400, 200).transpose(0, 1)).detach()
    expected = {
        "max": logits.amax(0).sigmoid(),
        "mean": logits.sigmoid().mean(0),
        "mean-logit": logits.mean(0).sigmoid(),
    }[pooling]
    model = zoo.wrap_network(net, stride_seconds=2, pooling=pooling, normal_labels=["a"])
    np.testing.assert_allclose(model.predict(record).iloc[0], expected, atol=1e-6)
    assert hg.explain(model, record, "a", "deep-shap").checks["completeness_error"] < 0.01


def test_gradient_passes_through_decimation_and_padding(ecg, tmp_path):
    net = zoo.build_network(zoo.SharedRelu)
    zoo.wrap_network(net, seconds=4.5, padding="both", unit="900uV", decimation=2).save(tmp_path)
    result = hg.explain(hg.load_model(tmp_path), ecg.crop(0, 4), "a", "saliency")
    assert result.checks["slope_error"] < 0.05


def test_tensors_are_preprocessed_like_arrays(strip):
    card = make_card({**zoo.CARD, "median_baseline_samples": [21, 61], "clip_max": 0.3})
    expected = normalize_windows(card, strip.signal[None])
    np.testing.assert_array_equal(normalize_windows(card, zoo.as_batch(strip)), expected)


def test_activation_map_is_aligned_despite_padding():
    net = nn.Sequential(nn.Conv1d(3, 2, 1, bias=False), nn.AdaptiveAvgPool1d(1), nn.Flatten())
    signal = np.zeros((3, 300))
    signal[:, 100] = 1
    model = zoo.wrap_network(net, padding="both")
    result = hg.explain(model, hg.Ecg(signal, 100, zoo.LEADS), "a", "grad-cam", over="windows")
    assert np.abs(result.map[0]).argmax() == 100


class TupleInput(zoo.WithTable):
    def forward(self, inputs):
        return super().forward(*inputs)


def test_tuple_input_is_called_and_saved(strip, tmp_path):
    net, table = zoo.build_network(TupleInput), torch.tensor([[60.0, 1.0]])
    expected = net((zoo.as_batch(strip), table)).detach()
    zoo.wrap_network(net, tabular=["age", "female"]).save(tmp_path)
    np.testing.assert_allclose(hg.load_model(tmp_path).scores(strip), expected, atol=1e-4)
    function = zoo.wrap_network(lambda pair: pair[1] - 2, tabular=["age", "female"])
    assert function.scores(strip).tolist() == [[58, -1]]


def test_tabular_argument_replaces_named_inputs(strip):
    model = zoo.wrap_network(lambda _, table: table, tabular=["age", "female"], outputs="values")
    assert model.predict([strip] * 2, tabular={"age": [1, 2]}).to_numpy().tolist() == [
        [1, 1],
        [2, 1],
    ]
    with pytest.raises(hg.HeartglassError, match="one for each ECG"):
        model.predict(strip, tabular={"age": [1, 2]})


def test_preprocess_gets_one_record_and_may_change_its_shape(strip, tmp_path):
    def compute_spectrum(signal):
        return np.abs(np.fft.rfft(signal / signal.max()))

    net = zoo.build_network(zoo.SharedRelu)
    model = zoo.wrap_network(net, preprocess=compute_spectrum)
    expected = net(torch.tensor(compute_spectrum(strip.signal))[None]).detach()
    scores = model.scores([strip, strip.with_signal(3 * strip.signal)])
    np.testing.assert_allclose(scores, expected.expand(2, -1), atol=1e-4)
    with pytest.raises(hg.HeartglassError, match="preprocess"):
        model.save(tmp_path)


@pytest.mark.parametrize(
    "card",
    [
        {"unit": "0uV"},
        {"median_baseline_samples": [50]},
        {"clip_min": 1, "clip_max": 0},
        {"clip_min": (1, 2)},
        {"stride_seconds": 5},
    ],
)
def test_invalid_field_is_named(card):
    with pytest.raises(hg.HeartglassError, match=next(iter(card))):
        zoo.wrap_network(zoo.score_with_numpy, **card)


@pytest.mark.parametrize("start", [0, 7, 200, 390])
def test_local_normalizer_equals_normalizing_the_whole_window(start):
    options = {"median_baseline_samples": (11, 31), "clip_max": 1.0, "sd": 2.0}
    card = make_card({"fs": 100, "seconds": 4, "leads": ("I", "II"), "labels": ("a",), **options})
    reference = np.random.default_rng(0).standard_normal((1, 2, 400), np.float32)
    windows = np.repeat(reference, 3, axis=0)
    windows[0, 0, start : start + 10], windows[1, 1, start + 4 : start + 10] = 9, -9
    actual = preprocessing.build_local_normalizer(card, reference)(windows)
    assert np.array_equal(actual, preprocessing.normalize_windows(card, windows))
