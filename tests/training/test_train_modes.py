import numpy as np
import pytest
from sklearn.metrics import mean_absolute_error, roc_auc_score

import heartglass as hg
from tests.cohorts import build_network, make_patients, wrap_model, write_cohort

TABLE, ECGS = make_patients(66)
SETTINGS = {"epochs": 3, "batch": 16, "crop_seconds": 2, "noisy_share": 0, "gate": False}


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    left = (TABLE["axis"] < -30).astype(float).mask(TABLE.index % 11 == 0)
    return write_cohort(tmp_path_factory.mktemp("cohort"), TABLE.assign(left=left), ECGS)


def test_several_targets_are_learned_despite_missing_labels(manifest):
    result = hg.train(manifest, target=["qrs>=120", "left"], **SETTINGS)
    outputs = result.model.predict(ECGS)
    assert roc_auc_score(TABLE["qrs"] >= 120, outputs["qrs>=120"]) > 0.95
    assert roc_auc_score(TABLE["axis"] < -30, outputs["left"]) > 0.95
    assert set(result.model.card.thresholds) == set(result.model.card.label_records) == set(outputs)
    assert "left" in result.to_html()


@pytest.mark.parametrize("is_pretrained", [False, True])
def test_regression_is_in_unit_of_column(manifest, is_pretrained, tmp_path):
    start_from = (
        wrap_model(build_network()[:-2].append(build_network()[-1])) if is_pretrained else None
    )
    result = hg.train(manifest, target="qrs", folder=tmp_path, start_from=start_from, **SETTINGS)
    rows = np.flatnonzero(result.splits == "test")
    estimates = hg.load_model(tmp_path).predict([ECGS[row] for row in rows])["qrs"]
    error = mean_absolute_error(TABLE["qrs"][rows], estimates)
    assert result.test.mae.value == pytest.approx(error, abs=0.5)
    assert error < 15  # Always answering the median gives 22 ms.
    assert "MAE" in result.to_html()
