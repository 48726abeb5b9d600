from datetime import datetime

import numpy as np
import pytest

import heartglass as hg
from heartglass.ecg.leads import STANDARD
from heartglass.results import to_json_data


def test_completed_derives_twelve_leads_from_eight_in_any_order(ecg):
    order = ["v6", "Lead II", "V1", "v2", "V3", "i", "V4", "v5"]
    twelve = hg.Ecg(ecg.select(order).signal, ecg.fs, order).completed()
    assert twelve.leads == STANDARD
    np.testing.assert_allclose(twelve.signal, ecg.signal, atol=0.003)


def test_any_two_limb_leads_derive_the_others(ecg):
    np.testing.assert_allclose(ecg.select(["aVL", "III"]).lead("II"), ecg.lead("II"), atol=0.005)


def test_select_does_not_propagate_nan_between_leads(ecg):
    signal = ecg.signal.copy()
    signal[6, 100:200] = np.nan
    gaps = np.isnan(ecg.with_signal(signal).select(["V2", "V1"]).signal).sum(axis=1)
    assert gaps.tolist() == [0, 100]


def test_input_array_is_copied_and_stays_writable():
    signal = np.zeros((1, 10), np.float32)
    ecg = hg.Ecg(signal, 100, ["I"])
    signal[0, 0] = 1
    assert ecg.signal[0, 0] == 0


@pytest.mark.parametrize(
    ("signal", "fs", "leads", "message"),
    [
        (np.zeros((50, 2)), 100, ["I", "II"], "transpose"),
        (np.zeros((2, 50)), 100, ["I", "i"], "once"),
        (np.zeros((1, 50)), 0, ["I"], "fs"),
        (np.zeros((1, 50)), float("nan"), ["I"], "fs"),
        ([["a"]], 100, ["I"], "numbers"),
    ],
)
def test_invalid_ecg_arguments_raise(signal, fs, leads, message):
    with pytest.raises(hg.HeartglassError, match=message):
        hg.Ecg(signal, fs, leads)


@pytest.mark.parametrize("as_rows", [False, True])
def test_masked_samples_become_gaps(as_rows):
    signal = np.ma.masked_equal([[1, -32768, 3], [4, 5, 6]], -32768)
    ecg = hg.Ecg(list(signal) if as_rows else signal, 100, ["I", "II"])
    np.testing.assert_array_equal(ecg.signal, [[1, np.nan, 3], [4, 5, 6]])


def test_set_of_leads_is_rejected():
    with pytest.raises(hg.HeartglassError, match="has no order"):
        hg.Ecg(np.zeros((2, 10)), 100, {"I", "II"})


@pytest.mark.parametrize("bounds", [(0, -1), (-5, -1), (6, 2), (3, 3), (11, 12), (np.nan, 2)])
def test_crop_rejects_an_interval_without_samples(bounds):
    with pytest.raises(hg.HeartglassError, match="selects no samples"):
        hg.Ecg(np.zeros(1000), 100, ["I"]).crop(*bounds)


def test_crop_clips_bounds_and_advances_recorded_at():
    ecg = hg.Ecg(np.arange(1000), 100, ["I"], recorded_at=datetime(2020, 1, 1, 23, 59, 58))
    assert ecg.crop(-1, np.inf).digest() == ecg.digest()
    assert ecg.crop(3, 5).recorded_at == datetime(2020, 1, 2, 0, 0, 1)
    assert "2020" not in repr(ecg) + str(to_json_data(ecg))
    assert ecg.digest() == hg.Ecg(ecg.signal, 100, ["I"]).digest()
