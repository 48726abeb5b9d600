import numpy as np
import pytest

from heartglass.holter.variability import compute_hrv


@pytest.mark.parametrize(("band", "frequency"), [("vlf", 0.02), ("lf", 0.1), ("hf", 0.25)])
def test_sinusoidal_modulation_has_its_analytic_measures(band, frequency):
    times = [0.0]
    while times[-1] < 900:
        times.append(times[-1] + 0.8 + 0.04 * np.sin(2 * np.pi * frequency * times[-1]))
    hrv = compute_hrv(np.array(times), 1000 * np.diff(times, prepend=np.nan))
    assert hrv[band] == pytest.approx(40**2 / 2, rel=0.1)
    assert hrv["vlf"] + hrv["lf"] + hrv["hf"] < 1.05 * hrv[band]
    assert hrv["sdnn"] == pytest.approx(40 / 2**0.5, rel=0.02) and hrv["sdann"] < 1
    assert hrv["rmssd"] == pytest.approx(2**0.5 * 40 * np.sin(np.pi * frequency * 0.8), rel=0.02)


def test_successive_differences_do_not_span_an_excluded_interval():
    nn_ms = np.tile([700, 700, np.nan, 900, 900, np.nan], 20)
    hrv = compute_hrv(np.arange(120.0), nn_ms)
    assert (hrv["nn_count"], hrv["mean_nn"], hrv["rmssd"], hrv["pnn50"]) == (80, 800, 0, 0)
    assert hrv["lf"] is None and compute_hrv(np.arange(9.0), nn_ms[:9])["sdnn"] is None


def test_gap_adds_no_spectral_power_beyond_the_variance():
    nn_ms = 800 + 30 * np.sin(2 * np.pi * 0.2 * np.arange(380))
    times = np.cumsum(nn_ms) / 1000
    nn_ms[165:210] = np.nan
    hrv = compute_hrv(times, nn_ms)
    assert hrv["vlf"] + hrv["lf"] + hrv["hf"] < 1.5 * hrv["sdnn"] ** 2
