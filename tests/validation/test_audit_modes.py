import json

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.special import logit
from sklearn.metrics import mean_absolute_error, roc_auc_score

import heartglass as hg
from heartglass.stats.agreement import compute_agreement
from heartglass.validation.transparency.lead_findings import tabulate_lead_findings
from tests.cohorts import make_patients, score_qrs_area, train_network, wrap_model, write_cohort
from tests.synthetic import synthesize_ecg

TABLE, ECGS = make_patients(66)
WIDE, LEFT = (TABLE["qrs"] >= 120).to_numpy(), (TABLE["axis"] < -30).to_numpy()
SLOW_SECTIONS = ["concepts", "cases", "grading", "phenotypes"]


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    labels = np.select([WIDE & LEFT, WIDE, LEFT], ["CLBBB;LAFB", "CLBBB", "LAFB"], "NORM")
    return write_cohort(tmp_path_factory.mktemp("cohort"), TABLE.assign(labels=labels), ECGS)


@pytest.fixture(scope="module")
def network():
    return train_network(ECGS, WIDE, steps=30)


def test_audit_without_reference_counts_flipped_calls(manifest, network):
    model = wrap_model(network)
    dossier = hg.audit(manifest, model, gate=False, skip=["concepts", "grading"])
    is_positive = model.scores(ECGS)[:, 0] >= 0
    halved = model.scores([ecg.with_signal(ecg.signal / 2) for ecg in ECGS])[:, 0] >= 0
    row = next(row for row in dossier.robustness.faults if row.level == "x 0.5")
    assert row.flipped_fraction.value == pytest.approx(np.mean(is_positive != halved))
    assert sum(cluster.size for cluster in dossier.phenotypes.clusters) == is_positive.sum()
    assert dossier.performance is None
    assert "AUROC" not in dossier.to_html()
    json.dumps(dossier.to_dict(), allow_nan=False)


def test_regression_audit_reports_errors_and_saves_figures(manifest, tmp_path):
    model = wrap_model(lambda x: 110 + 6 * score_qrs_area(x), labels=["qrs"], outputs="values")
    options = {
        "gate": False,
        "skip": [*SLOW_SECTIONS, "robustness"],
        "accept": ["mae<=90", "mae<=1"],
    }
    (tmp_path / "figures").mkdir()
    (tmp_path / "figures/mine.svg").write_text("<svg/>")
    dossier = hg.audit(manifest, model, target="qrs", folder=tmp_path, **options)
    estimates = model.scores(ECGS)[:, 0]
    errors, agreement = estimates - TABLE["qrs"], dossier.agreement
    assert agreement.mae.value == pytest.approx(
        mean_absolute_error(TABLE["qrs"], estimates), abs=0.05
    )
    assert agreement.upper_limit.value == pytest.approx(
        errors.mean() + 1.96 * errors.std(), abs=0.1
    )
    assert [row.outcome for row in dossier.acceptance] == ["met", "not met"]
    assert "labels" not in {row.variable for row in agreement.subgroups}
    assert (tmp_path / "figures/bland-altman.pdf").read_bytes().startswith(b"%PDF")
    assert "The solid line is the bias" in (tmp_path / "figures/bland-altman.svg").read_text()
    assert (tmp_path / "figures/mine.svg").exists()


def test_limits_of_agreement_have_nominal_coverage():
    rng, patient_ids = np.random.default_rng(0), np.arange(100).repeat(3)
    draws = (rng.normal(size=100)[patient_ids] + rng.normal(size=300) for _ in range(300))
    limits = [compute_agreement(np.zeros(300), x, patient_ids).upper_limit for x in draws]
    assert 0.91 < np.mean([x.low < 1.96 * 2**0.5 < x.high for x in limits]) < 0.98


def test_audit_of_all_labels_matches_sklearn(manifest, tmp_path):
    def score_labels(x):
        return np.c_[score_qrs_area(x), -20 * x[:, 1].mean(axis=1), np.zeros(len(x))]

    model = wrap_model(score_labels, labels=["CLBBB", "LAFB", "AFIB"])
    dossier = hg.audit(manifest, model, target="all", gate=False, folder=tmp_path, limit=40)
    rows = [int(record.split()[-1]) - 2 for record in dossier.ecgs.index]
    scores = model.scores([ECGS[row] for row in rows])[:, :2]
    expected = roc_auc_score(np.c_[WIDE, LEFT][rows], scores, average=None)
    assert [row.auroc.value for row in dossier.labels] == pytest.approx(expected, abs=0.01)
    assert dossier.macro_auroc == pytest.approx(expected.mean(), abs=0.01)
    assert dossier.robustness[0].flipped == 0 < max(row.flipped for row in dossier.robustness)
    assert list(pd.read_csv(tmp_path / "tables/labels.csv")["target"]) == ["CLBBB", "LAFB"]


def test_plot_draws_into_given_axes(manifest):
    model = wrap_model(score_qrs_area, labels=["CLBBB"])
    dossier = hg.audit(manifest, model, target="CLBBB", gate=False, skip=SLOW_SECTIONS, limit=20)
    figure = Figure()
    left, right = figure.subplots(1, 2)
    assert dossier.plot("robustness", ax=left) is figure
    areas = [row.auroc.value for row in dossier.robustness.reversals]
    np.testing.assert_array_equal(left.collections[1].get_offsets()[:, 0], areas)
    hg.explain(model, ECGS[0], over="leads").plot(ax=right)
    assert "logits" in right.child_axes[0].get_ylabel()
    assert "Removal rule" in " ".join(right.texts[0].get_text().split())


def test_calibration_matches_prevalence_and_is_excluded_from_audit(manifest, network, tmp_path):
    model = wrap_model(network, uncalibrated=["wide"])
    result = hg.calibrate(manifest, model, target="LAFB", gate=False)
    calibrated = hg.load_model(result.model.save(tmp_path))
    probabilities = calibrated.predict(ECGS)["wide"]
    assert probabilities.mean() == pytest.approx(LEFT.mean(), abs=0.002)
    expected = result.slope * model.scores(ECGS)[:, 0] + result.offset
    np.testing.assert_allclose(logit(probabilities), expected, atol=1e-3)
    assert 0.9 <= np.mean(probabilities[LEFT] >= calibrated.threshold("wide")) < 1
    with pytest.raises(hg.HeartglassError, match="training data"):
        hg.audit(manifest, calibrated, target="LAFB", gate=False)


def test_lead_findings_locate_st_elevation():
    ecgs = [synthesize_ecg(st=[0, 0, 0, 0, 0, 0.3, 0, 0]), synthesize_ecg()]
    table = tabulate_lead_findings(ecgs, "AB").loc["ST elevation"]
    assert table.stack()[lambda x: x > 0].to_dict() == {("A", "V4"): 1}
