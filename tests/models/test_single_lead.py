import numpy as np
import pytest
from sklearn.metrics import f1_score

import heartglass as hg
from heartglass.datasets.layouts import cinc2017
from heartglass.ecg.filters import resample
from tests.holter.recordings import make_af_beats, make_sinus_beats, synthesize_recording


@pytest.fixture(scope="module")
def model():
    return hg.load_model("single-lead")


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("fs", "seconds"), [(100, 9), (128, 15), (512.5, 30), (300, 150)])
def test_rhythm_is_classified_at_any_rate_length_and_polarity(model, fs, seconds, sign):
    for label, rhythm in (("NORM", make_sinus_beats), ("AFIB", make_af_beats)):
        ecg = synthesize_recording(rhythm(0.3, seconds), seconds)
        strip = hg.Ecg(sign * resample(ecg.signal[:1], ecg.fs, fs), fs, ["ECG"])
        assert model.predict(strip).idxmax(axis=1)[0] == label


@pytest.mark.parametrize("size_mv", [0, 0.3])
def test_trace_without_beats_is_noisy(model, size_mv):
    trace = hg.Ecg(np.random.default_rng(0).normal(0, size_mv, 9000), 300, ["I"])
    assert model.predict(trace, check_input=False).idxmax(axis=1)[0] == "NOISY"


def test_twelve_lead_input_uses_lead_i(model, ecg):
    np.testing.assert_allclose(model.predict(ecg), model.predict(ecg.select(["I"])), atol=1e-5)


def test_strip_under_nine_seconds_raises(model, ecg):
    with pytest.raises(hg.HeartglassError, match="needs 9 s"):
        model.predict(ecg.crop(0, 8))


def test_accuracy_on_development_records(model, data):
    rows = cinc2017.read_record_table(data / "cinc2017").query("part == 'development'")[:300]
    predicted = model.predict(map(hg.read, rows["path"])).idxmax(axis=1)
    assert f1_score(rows["label"], predicted, labels=cinc2017.SCORED_LABELS, average="macro") > 0.78
