from dataclasses import replace

import numpy as np
import pytest
from sklearn import ensemble, metrics, neighbors, svm
from xgboost import XGBClassifier

from heartglass.execution.progress import Progress
from heartglass.tabular.modeling import model_selection
from heartglass.tabular.modeling.estimators import ESTIMATORS, convert_torch_lstm
from heartglass.tabular.modeling.folds import (
    assign_outer_folds,
    iter_inner_splits,
    make_outer_splits,
)
from heartglass.tabular.modeling.metrics import compute_metrics, count_cases_by_age
from heartglass.tabular.modeling.pipeline import PipelineConfig
from tests.tabular.tables import load_checked_dataset, make_clinical_table

DATASET = load_checked_dataset(make_clinical_table()).dataset
TEST_SET = load_checked_dataset(make_clinical_table(600, seed=1)).dataset
FAST_MODELS = ["logistic-regression", "knn", "decision-tree"]


@pytest.mark.parametrize("name", ESTIMATORS)
def test_estimator_generalizes_to_new_patients(name):
    risks = PipelineConfig().fit(name, DATASET).predict_risk(TEST_SET.values)
    assert metrics.roc_auc_score(TEST_SET.is_case, risks) > (0.6 if name == "knn" else 0.7)
    assert risks.mean() == pytest.approx(TEST_SET.is_case.mean(), abs=0.1)


@pytest.mark.parametrize(
    ("name", "library"),
    [
        ("xgboost", XGBClassifier()),
        ("knn", neighbors.KNeighborsClassifier(15)),
        ("random-forest", ensemble.RandomForestClassifier(min_samples_leaf=3, random_state=0)),
        (
            "gradient-boosting",
            ensemble.GradientBoostingClassifier(max_features="sqrt", random_state=0),
        ),
    ],
)
def test_predictor_matches_library_probabilities(name, library):
    model = PipelineConfig().fit(name, DATASET)
    library.fit(model.encode(DATASET.values), DATASET.is_case)
    # Training rows lie exactly on XGBoost's thresholds.
    values = np.vstack([TEST_SET.values, DATASET.values])
    expected = library.predict_proba(model.encode(values))[:, 1]
    np.testing.assert_allclose(model.predict_risk(values), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["adaboost", "svm"])
def test_scores_are_linear_in_library_margins(name):
    model = PipelineConfig().fit(name, DATASET)
    library = ensemble.AdaBoostClassifier(random_state=0)
    if name == "svm":
        library = svm.SVC(gamma=float(model.predictor.gamma))
    library.fit(model.encode(DATASET.values), DATASET.is_case)
    margins = library.decision_function(model.encode(TEST_SET.values))
    assert np.corrcoef(margins, model.score(TEST_SET.values))[0, 1] > 1 - 1e-9


def test_lstm_predictor_matches_torch():
    import torch

    torch.manual_seed(0)
    cell, head = torch.nn.LSTM(6, 5, batch_first=True), torch.nn.Linear(5, 1)
    x, steps = 3 * torch.randn(9, 6), torch.arange(3)[:, None] == torch.arange(6) // 2
    expected = head(cell((x - 1)[:, None] * steps)[0][:, -1])[:, 0].detach()
    result = convert_torch_lstm(cell, head, np.ones(6), steps.numpy()).score(x.numpy())
    np.testing.assert_allclose(result, expected, atol=1e-6)


def test_preprocessor_uses_training_statistics():
    cholesterol = DATASET.values[:, 5]
    outliers = np.tile(DATASET.values[0], (3, 1))
    outliers[:, 5], outliers[0, 3] = [np.nan, cholesterol.max(), 1e6], np.nan
    preprocessor = PipelineConfig("min-max").fit_preprocessor(DATASET)
    middle, top, far = preprocessor.rescale(outliers)[:, 5]
    assert middle == pytest.approx(
        (np.median(cholesterol) - cholesterol.min()) / np.ptp(cholesterol), abs=0.01
    )
    assert top == 1 < far < 3
    assert (
        PipelineConfig("decimal", "keep").fit_preprocessor(DATASET).rescale(outliers)[2, 5] == 1000
    )
    frequencies = np.bincount(DATASET.values[:, 3].astype(int)) / len(DATASET)
    np.testing.assert_allclose(
        preprocessor.encode_one_hot(outliers)[0, preprocessor.source_features == 3], frequencies
    )


@pytest.mark.parametrize("hospitals", [None, 2, 4, 7, 40])
def test_outer_and_inner_splits_share_no_patient(hospitals):
    rng = np.random.default_rng(0)
    cluster_ids = rng.integers(150, size=200)
    # Some patients are seen in two hospitals.
    groups = hospitals and ((cluster_ids + (rng.random(200) < 0.1)) % hospitals).astype(str)
    dataset = replace(DATASET, cluster_ids=cluster_ids, groups=groups)
    folds = assign_outer_folds(dataset, 0)
    splits = make_outer_splits(dataset, folds)
    assert (np.sum([test for _, test in splits], axis=0) == 1).all()
    for fold, (train, test) in enumerate(splits):
        assert not set(cluster_ids[train]) & set(cluster_ids[test])
        assert groups is None or not set(groups[train]) & set(groups[test])
        inner = list(iter_inner_splits(dataset, folds, fold, 0))
        assert len(inner) > 1
        for inner_train, inner_test in inner:
            assert not set(cluster_ids[inner_train]) & set(cluster_ids[inner_test])
            assert not set(cluster_ids[inner_train | inner_test]) & set(cluster_ids[test])


def test_fold_risks_are_independent_of_held_out_labels_and_rows():
    dataset = replace(DATASET, groups=(np.arange(200) % 4).astype(str))
    is_held_out = dataset.groups == "0"
    values = dataset.values.copy()
    values[0, 5] = 1e5
    changed = replace(dataset, is_case=dataset.is_case ^ is_held_out, values=values)
    before, after = (
        model_selection.run_nested_cv(p, FAST_MODELS, PipelineConfig(), Progress()).nested_risks
        for p in (dataset, changed)
    )
    np.testing.assert_allclose(before[is_held_out][1:], after[is_held_out][1:])
    assert not np.allclose(before[~is_held_out], after[~is_held_out])


def test_estimator_above_max_rows_is_subsampled_with_note(monkeypatch):
    monkeypatch.setitem(ESTIMATORS, "knn", ESTIMATORS["knn"]._replace(max_rows=50))
    assert len(PipelineConfig().fit("knn", DATASET).predictor.rows) == 50
    (note,) = model_selection.describe_subsampling(len(DATASET), FAST_MODELS)
    assert "KNN" in note and "random 50" in note


def test_metrics_match_scikit_learn():
    risks = PipelineConfig().fit("logistic-regression", DATASET).predict_risk(TEST_SET.values)
    result, calls = compute_metrics(TEST_SET, risks), risks >= 0.5
    expected = metrics.precision_recall_fscore_support(TEST_SET.is_case, calls, average=None)
    for name, (healthy, disease) in zip(("precision", "recall", "f1"), expected, strict=False):
        assert getattr(result, name) == pytest.approx(disease)
        assert getattr(result, f"{name}_healthy") == pytest.approx(healthy)
    assert result.accuracy == pytest.approx(metrics.accuracy_score(TEST_SET.is_case, calls))
    assert result.auroc == pytest.approx(metrics.roc_auc_score(TEST_SET.is_case, risks))
    assert result.brier == pytest.approx(
        metrics.brier_score_loss(TEST_SET.is_case, risks), abs=1e-5
    )
    resamples = np.random.default_rng(0).integers(600, size=(2000, 600))
    y_true, y_pred = TEST_SET.is_case[resamples], calls[resamples]
    f1 = 2 * (y_true & y_pred).sum(axis=1) / (y_true.sum(axis=1) + y_pred.sum(axis=1))
    assert result.intervals["f1"] == pytest.approx(np.percentile(f1, [2.5, 97.5]), abs=0.01)


def test_ages_in_days_are_binned_by_decade():
    table = make_clinical_table()
    in_days = load_checked_dataset(table.assign(age=table.age * 365.25 + 100)).dataset
    result = count_cases_by_age(in_days, in_days.is_case * 0.8)
    assert result.loc["50-59", "actual"] == table.disease[table.age.between(50, 59)].sum()
    assert result["predicted"].sum() == table.disease.sum()
