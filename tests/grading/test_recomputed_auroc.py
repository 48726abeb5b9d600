import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import heartglass as hg
from tests.cohorts import make_patients, score_qrs_area, wrap_model, write_cohort


def mark_deep_v2_samples(model, ecg, target):
    """The samples that `score_qrs_area` counts."""
    return (ecg.signal < -0.3) * (np.array(ecg.leads) == "V2")[:, None] * 1.0


def test_deleting_true_evidence_lowers_auroc_to_chance(tmp_path):
    table, ecgs = make_patients(12)
    table, model = (
        table.assign(wide=[1, 0, 1, 1, 0, 0, 1, 0, 0, 1, 1, 0]),
        wrap_model(score_qrs_area),
    )
    options = {"methods": [mark_deep_v2_samples], "probes": 1, "recompute_auroc": True}
    result = hg.grade(write_cohort(tmp_path, table, ecgs), model, target="wide", **options)
    intact = roc_auc_score(table["wide"], model.scores(ecgs)[:, 0])
    assert intact > 0.7
    assert result.auroc["mark_deep_v2_samples"]["zero"][:2] == pytest.approx([intact, 0.5])
    assert result.auroc["random"]["zero"][1] > 0.6
    assert result.attention_scores.loc["mark_deep_v2_samples", "V2"] == pytest.approx(1)
    assert "AUROC after deletion" in result.to_html()
