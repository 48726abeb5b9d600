import numpy as np
import pytest

import heartglass as hg
from tests.cohorts import wrap_model
from tests.synthetic import synthesize_ecg

ECG = synthesize_ecg(fs=125, seconds=5)


def wrap_mean_amplitude(**card):
    return wrap_model(lambda x: np.abs(x).mean(axis=(1, 2))[:, None], probe=False, **card)


@pytest.mark.parametrize("gain", [0, 1e-3, 200, 1000, np.nan])
def test_signal_that_is_not_in_millivolts_gets_no_probability(gain):
    model, invalid = wrap_mean_amplitude(), ECG.with_signal(gain * ECG.signal)
    with pytest.raises(hg.HeartglassError, match="in mV"):
        model.predict(invalid)
    with pytest.warns(UserWarning, match="3 of 5"):
        outputs = model.predict(iter([invalid, ECG, invalid, invalid, ECG]))["wide"]
    assert outputs.notna().tolist() == [False, True, False, False, True]


@pytest.mark.parametrize("gain", [0.1, 5])
def test_low_and_high_voltage_ecgs_are_scored(gain):
    assert wrap_mean_amplitude().predict(ECG.with_signal(gain * ECG.signal)).notna().all(axis=None)


def test_model_that_accepts_masks_scores_mostly_missing_signal():
    signal = np.where(np.arange(ECG.samples) < 160, ECG.signal, np.nan)
    model = wrap_mean_amplitude(accepts_masks=True)
    assert model.predict([ECG.with_signal(signal), ECG.select(["I"])]).notna().all(axis=None)
