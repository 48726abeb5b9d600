import json

import numpy as np
import pytest

import heartglass as hg
from tests.synthetic import synthesize_ecg


@pytest.mark.parametrize(
    ("rate", "pr", "qrs", "qt", "axis"),
    [(50, 240, 90, 460, -40), (75, 150, 140, 440, 110), (105, 130, 80, 330, 20)],
)
def test_measurements_match_synthesis_parameters(rate, pr, qrs, qt, axis):
    measurements = hg.measure(synthesize_ecg(rate, pr=pr, qrs=qrs, qt=qt, axis=axis))
    assert measurements.heart_rate == pytest.approx(rate, abs=0.3)
    assert (measurements.pr, measurements.qt) == pytest.approx((pr, qt), abs=20)
    # The delineator expects gradual QRS edges, so its boundaries lie just outside these abrupt
    # ones.
    assert 0 < measurements.qrs - qrs < 25
    assert measurements.axis == pytest.approx(axis, abs=4)
    assert measurements.qtc == pytest.approx(measurements.qt * (rate / 60) ** (1 / 3), abs=1)
    assert measurements.qtc_bazett == pytest.approx(measurements.qt * (rate / 60) ** 0.5, abs=1)


def test_measurements_match_device_values(ecg):
    measurements = hg.measure(ecg)
    assert (measurements.pr, measurements.qrs, measurements.qt, measurements.axis) == pytest.approx(
        (161, 75, 368, 52), abs=15
    )


def test_amplitudes_are_relative_to_isoelectric_line():
    ecg = synthesize_ecg(st=0.15)
    wander = 2 + 0.3 * np.sin(np.linspace(0, 5, ecg.samples))
    v5 = hg.measure(ecg.with_signal(ecg.signal + wander)).leads["V5"]
    assert (v5.r, v5.st_60, v5.p) == pytest.approx((1.4, 0.15, 0.06), abs=0.025)


def test_unmeasurable_values_are_none():
    measurements = hg.measure(synthesize_ecg(pr=None).select(["V2"]))
    assert (measurements.pr, measurements.axis) == (None, None)
    empty = hg.measure(hg.Ecg(np.zeros((1, 1000)), 100, ["I"]))
    assert json.loads(json.dumps(empty.to_dict(), allow_nan=False))["heart_rate"] is None


def test_dissociated_p_waves_give_no_pr():
    assert hg.measure(synthesize_ecg(38, p_onsets=np.arange(0.1, 9.8, 0.69))).pr is None


def test_signal_gap_does_not_bias_heart_rate():
    ecg = synthesize_ecg(80)
    signal = ecg.signal.copy()
    signal[:, 2200:3300] = np.nan
    assert hg.measure(ecg.with_signal(signal)).heart_rate == pytest.approx(80, abs=0.5)
