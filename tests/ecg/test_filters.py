import numpy as np
import pytest
from scipy import ndimage

from heartglass.ecg import filters
from heartglass.ecg.filters import interpolate_gaps, remove_baseline, resample


def make_sine(hz, fs, seconds=4):
    return np.sin(2 * np.pi * hz * np.arange(round(seconds * fs)) / fs)[None].astype(np.float32)


@pytest.mark.parametrize(("fs", "new_fs"), [(500, 100), (100, 250), (512.508, 100), (360, 250)])
def test_resample_preserves_sine_amplitude_and_phase(fs, new_fs):
    np.testing.assert_allclose(
        resample(make_sine(17, fs), fs, new_fs)[:, 30:-30],
        make_sine(17, new_fs)[:, 30:-30],
        atol=0.005,
    )


def test_resample_is_continuous_across_blocks():
    resampled = resample(make_sine(5, 250, 400), 250, 100)
    np.testing.assert_allclose(resampled[:, 30:-30], make_sine(5, 100, 400)[:, 30:-30], atol=0.005)


def test_resample_attenuates_frequencies_above_nyquist():
    assert np.abs(resample(make_sine(80, 500), 500, 100)[:, 30:-30]).max() < 0.01


def test_remove_baseline_removes_offset_and_wander_only():
    signal = make_sine(5, 100, 20)
    filtered = remove_baseline(signal + 3 + make_sine(0.1, 100, 20), 100, 1.0)
    np.testing.assert_allclose(filtered[:, 150:-150], signal[:, 150:-150], atol=0.04)


def test_gaps_are_interpolated_linearly():
    signal = np.array([[0, np.nan, np.nan, 3], [np.nan] * 4])
    assert interpolate_gaps(signal).tolist() == [[0, 1, 2, 3], [0, 0, 0, 0]]


@pytest.mark.parametrize(("fs", "new_fs"), [(500, 100), (100, 500), (360, 100), (128, 250)])
@pytest.mark.parametrize("sample_count", [3, 1001, 170_000])
def test_nan_changes_only_the_resampled_values_near_it(fs, new_fs, sample_count):
    signal = np.random.default_rng(0).normal(size=(2, sample_count)).astype(np.float32)
    expected = filters.resample(signal, fs, new_fs)
    signal[1, 0] = np.nan
    actual = filters.resample(signal, fs, new_fs)
    is_valid = np.isfinite(actual)
    assert is_valid[0].all() and is_valid[1, 40:].all() and not is_valid[1, 0]
    np.testing.assert_allclose(actual[is_valid], expected[is_valid], atol=1e-5)


@pytest.mark.parametrize("sample_count", [5, 1000, 70_000])
def test_triangular_smoothing_equals_scipy(sample_count):
    signal = np.random.default_rng(0).normal(size=(3, sample_count)).astype(np.float32)
    expected = ndimage.uniform_filter1d(ndimage.uniform_filter1d(signal, 101), 101)
    np.testing.assert_allclose(filters.smooth_triangular(signal, 100, 1), expected, atol=1e-5)
