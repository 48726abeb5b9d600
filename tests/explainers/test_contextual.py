import numpy as np
import pandas as pd
import pytest

import heartglass as hg
from benchmarks.accuracy import planted
from heartglass.explainers.editing.features import FEATURES


def build_rule_model(rule):
    def run_network(batch):
        return np.array([[rule(planted.extract_features(signal))] for signal in batch])

    return hg.wrap(run_network, fs=planted.FS, seconds=10, leads=planted.LEADS, labels=["x"])


def test_planted_feature_ranks_first(ecg):
    top_features = planted.find_top_features(planted.build_planted_model(), ecg, draws=8)
    assert top_features == {name: name for name in FEATURES}


def test_constant_model_has_no_significant_feature(ecg):
    result = hg.explain(build_rule_model(lambda features: 2.0), ecg, method="contextual", draws=4)
    assert list(result.values.index) == list(FEATURES)
    assert (result.significant, result.pairs) == ([], ())
    assert (result.values == 0).all()


def test_value_is_in_logits_with_direction(ecg):
    # The rule loses one logit per 10 bpm, and the rate of 61 bpm is perturbed by 15% on average.
    model = build_rule_model(lambda features: -features["rate"])
    result = hg.explain(model, ecg, method="contextual", draws=16)
    assert result.significant == ["rate"]
    assert result.values["rate"] == pytest.approx(0.915, abs=0.12)
    assert result.table.at["rate", "direction"] < 0
    assert result.curves[0].crossing == pytest.approx(70, abs=1)
    assert "Rate (bpm)" in result.to_html()


def test_feature_interaction_is_reported(ecg):
    model = build_rule_model(
        lambda features: 6.0 * (features["rhythm"] > 1.5 and features["p_wave"] < -1) - 3
    )
    result = hg.explain(model, ecg, method="contextual", draws=4)
    assert result.significant == []
    assert ("p_wave", "rhythm") in [pair.features for pair in result.pairs]
    assert any("act together" in note for note in result.notes)


def test_seed_determines_draws(ecg):
    model = build_rule_model(lambda features: features["st_segment"])
    first, repeated, other = (
        hg.explain(model, ecg, method="contextual", draws=3, seed=seed).values for seed in (1, 1, 2)
    )
    pd.testing.assert_series_equal(first, repeated)
    assert not first.equals(other)


def test_counterfactual_finds_minimal_edit(ecg):
    model = build_rule_model(lambda features: features["rate"] - 2)  # Called from 90 bpm.
    forward = hg.explain(model, ecg, method="counterfactual")
    assert not forward.called
    assert [step.feature for step in forward.steps] == ["rate"]
    assert 90 <= forward.achieved.heart_rate <= 100
    assert model.predict(forward.ecg).at[0, "x"] == pytest.approx(forward.after)

    reverse = hg.explain(model, hg.edit(ecg, rate=120), method="counterfactual")
    assert reverse.called and reverse.after < 0.5
    assert 80 <= reverse.achieved.heart_rate <= 90
    assert "withdraws the call" in reverse.to_html()


def test_counterfactual_uses_two_edits_when_required(ecg):
    model = build_rule_model(lambda features: min(features["rate"] - 2, -features["axis"] - 2))
    result = hg.explain(model, ecg, method="counterfactual")
    assert {step.feature for step in result.steps} == {"rate", "axis"}


def test_missing_counterfactual_is_reported(ecg):
    result = hg.explain(build_rule_model(lambda features: 2.0), ecg, method="counterfactual")
    assert (result.found, result.ecg) == (False, None)
    assert result.statement.startswith("No set")
    assert result.statement in result.to_html()


def test_what_if_predicts_and_measures_edited_ecg(ecg):
    model = hg.load_model()
    result = hg.what_if(model, ecg, pr=280)
    np.testing.assert_allclose(result.after, model.predict(result.ecg).iloc[0], atol=1e-5)
    assert result.before["1AVB"] < 0.05 and "1AVB" in result.flipped
    assert result.achieved.pr == pytest.approx(280, abs=10)
    assert "First-degree AV block" in result.to_html()
