import numpy as np
import pytest
from scipy import ndimage, special

from heartglass import arrays


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric", "constant"])
def test_pad_samples_equals_numpy(mode, rng):
    for count, before, after in rng.integers([1, 0, 0], 9, (60, 3)).tolist():
        values = rng.normal(size=(2, count))
        actual = arrays.pad_samples(values, before, after, 0 if mode == "constant" else mode)
        np.testing.assert_array_equal(actual, np.pad(values, ((0, 0), (before, after)), mode))


@pytest.mark.parametrize("width", [1, 2, 4, 7, 15, 25, 60])
def test_window_reductions_equal_scipy_and_numpy(width, rng):
    values = rng.normal(size=(3, 60))
    expected_sums = np.lib.stride_tricks.sliding_window_view(values, width, axis=1).sum(axis=2)
    np.testing.assert_allclose(arrays.reduce_windows(np.add, values, width), expected_sums)
    np.testing.assert_array_equal(
        arrays.compute_running_max(values[:, :20], width),
        ndimage.maximum_filter1d(values[:, :20], width),
    )


@pytest.mark.parametrize("quantile", [0, 0.3, 0.5, 0.97, 1])
@pytest.mark.parametrize("gap_fraction", [0, 0.3])
def test_quantiles_equal_numpy(quantile, gap_fraction, rng):
    values = np.where(rng.random((4, 12)) < gap_fraction, np.nan, rng.normal(size=(4, 12)))
    expected = np.nanquantile(values, quantile, axis=1)
    np.testing.assert_allclose(arrays.compute_valid_quantile(values, quantile), expected)
    np.testing.assert_allclose([arrays.compute_quantile(x, quantile) for x in values], expected)
    assert np.isnan(arrays.compute_quantile(np.full(3, np.nan), quantile))


def test_logistic_functions_equal_scipy_at_extreme_logits():
    logits = np.array([[-1000, -30, 0, 2, 1000], [1, 2, 3, 4, 5]], np.float32)
    np.testing.assert_allclose(arrays.expit(logits), special.expit(logits), rtol=1e-6)
    np.testing.assert_allclose(arrays.softmax(logits, 1), special.softmax(logits, 1), rtol=1e-6)
