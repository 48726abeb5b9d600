import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import heartglass as hg
from heartglass.datasets.layouts import ptbxl
from heartglass.ecg.filters import resample


@pytest.fixture(scope="module")
def model():
    return hg.load_model("twelve-lead")


def test_card_has_all_labels_and_marks_rare_ones_unvalidated(model):
    card = model.card
    assert len(model.labels) == 78 and set(card.label_records) == set(model.labels)
    validated = [
        card.label_records[label] for label in model.labels if label not in card.unvalidated
    ]
    assert min(record.train for record in validated) >= 50
    assert "3AVB" in card.unvalidated and "AFIB" not in card.unvalidated


@pytest.mark.parametrize("fs", [100, 257, 500])
def test_rate_and_lead_order_do_not_change_the_probabilities(model, ecg, fs):
    other = hg.Ecg(resample(ecg.signal, ecg.fs, fs)[::-1], fs, ecg.leads[::-1])
    np.testing.assert_allclose(model.predict(other), model.predict(ecg), atol=0.03)


def test_irregular_rhythm_raises_afib_score(model, ecg):
    without_p = hg.edit(ecg, p_wave="absent")
    scattered = hg.edit(without_p, rhythm="irregular")
    regular, irregular = model.scores([without_p, scattered])[:, model.index("AFIB")]
    assert irregular > regular + 1


def test_accuracy_and_calibration_on_the_development_fold(model, data):
    cohort = hg.load_cohort(data / "ptbxl", folds=ptbxl.DEVELOPMENT_FOLD).sample(600)
    labels = list(ptbxl.SUPERCLASSES)
    y_true, outputs = cohort.table[labels].to_numpy(float), model.predict(cohort)[labels].to_numpy()
    assert roc_auc_score(y_true, outputs) > 0.915
    np.testing.assert_allclose(outputs.mean(axis=0), y_true.mean(axis=0), atol=0.03)


def test_threaded_batches_match_single_ecg_results(model, ecg, monkeypatch):
    monkeypatch.setattr("heartglass.runtime.network.get_thread_count", lambda: 3)
    ecgs = [ecg.with_signal(gain * ecg.signal) for gain in np.linspace(0.5, 2, 30)]
    expected = np.vstack([model.scores(item) for item in ecgs])
    np.testing.assert_allclose(model.scores(iter(ecgs)), expected, atol=1e-3)
    maps = [hg.activation_maps(model, [item], "MI")[0] for item in ecgs]
    np.testing.assert_allclose(hg.activation_maps(model, ecgs, "MI"), maps, atol=1e-4)


def test_limb_leads_give_the_rhythm_and_an_explanation_of_the_same_score(model, ecg):
    limb_leads = ecg.select(["I", "II"])
    assert model.predict(limb_leads)["SR"][0] > 0.5
    explanation = hg.explain(model, limb_leads, "SR", "occlusion", over="leads", removal="zero")
    assert explanation.score == pytest.approx(
        model.scores(limb_leads)[0, model.index("SR")], abs=1e-3
    )
    assert list(explanation.values.index) == ["I", "II"]
