import itertools
import math
import warnings

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from xgboost import XGBClassifier

from heartglass.tabular.data.columns import FeatureColumn
from heartglass.tabular.description import format_tree
from heartglass.tabular.explain.importance import compute_permutation_importance
from heartglass.tabular.explain.lime import TabularLime, compute_quantiles
from heartglass.tabular.explain.shap_values import (
    compute_shap_interactions,
    compute_shap_values,
    select_background,
)
from heartglass.tabular.modeling.folds import assign_outer_folds, make_outer_splits
from heartglass.tabular.modeling.pipeline import PipelineConfig
from tests.tabular.tables import load_checked_dataset, make_clinical_table

DATASET = load_checked_dataset(make_clinical_table()).dataset
ROWS = DATASET.values[:5]


@pytest.fixture(scope="module")
def shap():
    with warnings.catch_warnings(action="ignore"):
        return pytest.importorskip("shap")


@pytest.mark.parametrize("name", ["xgboost", "random-forest"])
def test_tree_shap_and_interactions_match_shap_package(shap, name):
    model = PipelineConfig().fit(name, DATASET)
    library = RandomForestClassifier(min_samples_leaf=3, random_state=0)
    library = XGBClassifier() if name == "xgboost" else library
    explainer = shap.TreeExplainer(library.fit(model.encode(DATASET.values), DATASET.is_case))
    x, class_index = model.encode(ROWS), (... if name == "xgboost" else (..., 1))
    result = compute_shap_values(model, ROWS, ROWS[:0])
    np.testing.assert_allclose(result.values, explainer.shap_values(x)[class_index], atol=1e-5)
    assert result.base == pytest.approx(np.ravel(explainer.expected_value)[-1], abs=1e-5)
    paired = [4, 0, 3]
    expected = explainer.shap_interaction_values(x)[class_index][:, paired][:, :, paired] * (
        1 - np.eye(3)
    )
    np.testing.assert_allclose(
        compute_shap_interactions(model, ROWS, ROWS[:0], paired), expected, atol=1e-5
    )


@pytest.mark.parametrize("name", ["logistic-regression", "svm"])
def test_linear_and_sampled_shap_match_kernel_explainer(shap, name):
    model = PipelineConfig().fit(name, DATASET)
    background = select_background(model, DATASET.values)
    explainer = shap.KernelExplainer(model.score, background if len(background) else DATASET.values)
    expected = explainer.shap_values(ROWS[:2], l1_reg=0, silent=True)
    np.testing.assert_allclose(
        compute_shap_values(model, ROWS[:2], background).values, expected, atol=1e-5
    )


def test_mlp_interaction_matches_definition():
    model = PipelineConfig().fit("mlp", DATASET)
    background, expected = select_background(model, DATASET.values), 0

    def score_coalition(*present):
        return model.score(np.where(np.isin(range(6), present), ROWS[0], background)).mean()

    for size in range(5):
        for s in itertools.combinations([1, 2, 3, 5], size):
            joint = (
                score_coalition(*s, 0, 4)
                - score_coalition(*s, 0)
                - score_coalition(*s, 4)
                + score_coalition(*s)
            )
            expected += joint / (2 * 5 * math.comb(4, size))
    result = compute_shap_interactions(model, ROWS[:1], background, [4, 3, 0, 1, 2])
    assert abs(expected) > 1e-4 and result[0, 0, 2] == pytest.approx(expected)


def test_lime_matches_package_limit():
    from lime.lime_tabular import LimeTabularExplainer

    def predict_risk(rows):
        return (
            0.5 * (rows[:, 0] > np.median(DATASET.values[:, 0])) * (rows[:, 3] == 2)
            + 0.3 * rows[:, 2]
        )

    row = np.array([78, 0, 0, 2, 1.0, 200])
    package = LimeTabularExplainer(
        DATASET.values, "regression", categorical_features=[1, 2, 3], random_state=0
    )
    expected = dict(package.explain_instance(row, predict_risk, num_samples=30_000).local_exp[1])
    lime = TabularLime(DATASET.columns, compute_quantiles(DATASET.values))
    slopes = lime.explain(predict_risk, row, sample_count=1024).slopes
    np.testing.assert_allclose(slopes, [expected[index] for index in range(6)], atol=0.006)
    assert not slopes[[1, 4, 5]].any()
    oldest = np.percentile(DATASET.values[:, 0], 75)
    assert lime.format_conditions(row)[:4] == [
        f"age > {oldest:g}",
        "sex = female",
        "smoker = 0",
        "pain = typical",
    ]


def test_lime_attributes_rare_binary_feature():
    values = np.c_[np.arange(500) < 2, np.arange(500)].astype(float)
    lime = TabularLime((FeatureColumn("stroke"), FeatureColumn("x")), compute_quantiles(values))
    assert lime.explain(lambda rows: 0.4 * rows[:, 0], values[0]).slopes == pytest.approx([0.4, 0])


def test_held_out_permutation_importance_of_noise_is_zero():
    dataset = load_checked_dataset(make_clinical_table(800)).dataset
    splits = make_outer_splits(dataset, assign_outer_folds(dataset, 0))
    fitted = [PipelineConfig().fit("xgboost", dataset[train]) for train, _ in splits]
    losses = dict(
        zip(
            dataset.names,
            compute_permutation_importance(dataset, splits, fitted, 0).mean(axis=0),
            strict=True,
        )
    )
    assert min(losses["age"], losses["oldpeak"]) > 0.08 and abs(losses["chol"]) < 0.025


def test_printed_tree_uses_original_units_and_levels():
    table = make_clinical_table()
    table["disease"] = ((table.age > 60) & (table.pain != "none")).astype(int)
    dataset = load_checked_dataset(table).dataset
    text = format_tree(PipelineConfig().fit("decision-tree", dataset), dataset)
    assert "├─ age ≤ 60: disease in 0%" in text
    assert f"pain = atypical or typical: disease in 100% of {table.disease.sum()}" in text
