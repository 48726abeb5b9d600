from itertools import permutations

import numpy as np
import pytest
from scipy import signal

import heartglass as hg
from tests import cohorts

EDGES = [0, 5, 12, 20, 35, 50]


def _wrap_function(function, **options):
    options = {"fs": 100, "seconds": 10, "leads": ["II", "V1"], "outputs": "values", **options}
    return hg.wrap(lambda x: function(x)[:, None], labels=["y"], **options)


def _build_band_model(low, high):
    """Use a Butterworth filter, which is independent of the explainer's FFT masking."""
    sections = signal.butter(4, [low, high], "bandpass", fs=100, output="sos")
    return _wrap_function(lambda x: signal.sosfiltfilt(sections, x).std(axis=(1, 2)) * 100)


def _score_nonlinear(x):
    return np.tanh(3 * x[:, 0] * x[:, 1] + np.roll(x[:, 0], 3, axis=1)).mean(axis=1) * 50


def _make_noise_ecg(seed, samples=1000, fs=100):
    return hg.Ecg(np.random.default_rng(seed).normal(0, 0.3, (2, samples)), fs, ["II", "V1"])


@pytest.mark.parametrize(("band", "passband"), [("5-12 Hz", (7, 10)), ("20-35 Hz", (24, 31))])
def test_planted_band_gets_over_90_percent(ecg, band, passband):
    values = hg.explain(_build_band_model(*passband), ecg, over="bands", edges=EDGES).values
    assert values[band] / values.abs().sum() > 0.9


def test_band_values_match_brute_force_shapley():
    ecg, edges = _make_noise_ecg(0), [0, 7.25, 21.25, 50]
    bins, hz = np.fft.rfft(ecg.signal), np.fft.rfftfreq(1000, 0.01)
    band = np.digitize(hz, edges[1:-1])

    def score_bands(kept):
        return _score_nonlinear(np.fft.irfft(bins * np.isin(band, kept))[None])[0]

    expected = np.zeros(3)
    for order in permutations(range(3)):
        for index, player in enumerate(order):
            expected[player] += (score_bands(order[: index + 1]) - score_bands(order[:index])) / 6
    result = hg.explain(_wrap_function(_score_nonlinear), ecg, over="bands", edges=edges)
    np.testing.assert_allclose(result.values, expected, atol=1e-4)


@pytest.mark.parametrize("removal", ["band-stop", "background"])
def test_band_values_sum_to_score_change(ecg, removal):
    model, background = (
        _wrap_function(_score_nonlinear, baseline_seconds=1),
        [_make_noise_ecg(1), _make_noise_ecg(2)],
    )
    result = hg.explain(model, ecg, over="bands", removal=removal, background=[ecg, *background])
    start = background if removal == "background" else [ecg.with_signal(0 * ecg.signal)]
    change = model.predict(ecg)["y"][0] - model.predict(start, check_input=False)["y"].mean()
    assert result.values.sum() == pytest.approx(change, abs=1e-4)


def test_band_above_model_nyquist_is_zero(ecg):
    edges = [5.3, 11.4, 19.8, 37.5, 84.9]
    values = hg.explain(_wrap_function(_score_nonlinear), ecg, over="bands", edges=edges).values
    assert values["84.9-500 Hz"] == 0
    assert (values.drop("84.9-500 Hz") != 0).all()


def test_white_noise_has_equal_width_bands():
    cohort = [_make_noise_ecg(seed, samples=1000 + 100 * seed) for seed in range(10)]
    result = hg.explain(
        _wrap_function(_score_nonlinear), cohort[0], over="bands", bands=5, background=cohort
    )
    np.testing.assert_allclose(result.edges, [0, 10, 20, 30, 40, 50], atol=0.6)
    assert result.values.index[2] in result.to_html()


def test_cohort_bands_find_discriminating_tone():
    tone = np.sin(2 * np.pi * 27 * np.arange(1000) / 100)
    labels = np.arange(8) % 2 == 0
    ecgs = [
        _make_noise_ecg(k).with_signal(_make_noise_ecg(k).signal + tone * is_case)
        for k, is_case in enumerate(labels)
    ]
    result = hg.explain_bands(_build_band_model(24, 31), ecgs, "y", labels=labels, edges=EDGES)
    assert result.summary["mean_size"].idxmax() == "20-35 Hz"
    assert result.values["20-35 Hz"][labels].min() > result.values["20-35 Hz"][~labels].max()
    excess = result.spectra["with"].magnitude - result.spectra["without"].magnitude
    assert result.spectra["all"].hz[excess.argmax()] == pytest.approx(27, abs=0.15)
    assert "20-35 Hz" in result.to_html()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"edges": [20, 5]}, "rising"),
        ({"edges": "many"}, "rising"),
        ({"edges": range(20)}, "2 to 11 bands"),
        ({"bands": 1}, "bands must be"),
        ({"bands": 4, "edges": EDGES}, "not both"),
        ({"removal": "background"}, "Pass them as background"),
        ({"window_ms": 100}, "an option over bands"),
    ],
)
def test_invalid_band_option_raises(options, message):
    with pytest.raises(hg.HeartglassError, match=message):
        hg.explain(_wrap_function(_score_nonlinear), _make_noise_ecg(0), over="bands", **options)


def test_copies_of_one_patient_do_not_shrink_the_standard_error():
    model = cohorts.wrap_model(cohorts.score_qrs_area)
    ecgs, options = cohorts.make_patients(96)[1][:3], {"edges": [0, 10, 62.5]}
    expected = hg.explain_bands(model, ecgs, "wide", **options).values.sem()
    actual = hg.explain_bands(model, ecgs * 3, "wide", patients=list("abc") * 3, **options)
    np.testing.assert_allclose(actual.summary["error"], expected, rtol=1e-3)


def test_classifier_is_never_compared_with_a_flat_line(ecg):
    # The logit is -20 for a flat line, and about 0 for any ECG.
    model = _wrap_function(lambda x: -20 * np.exp(-100 * x.std(axis=(1, 2))), outputs="logits")
    result = hg.explain(model, ecg, over="bands", edges=EDGES)
    assert result.provenance.settings["removal"] == "sinus"
    assert abs(result.checks["baseline_score"]) < 0.1 and result.values.abs().max() < 0.5
