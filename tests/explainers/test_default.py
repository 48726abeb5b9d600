"""The default explanation, on rule-based models whose true attribution is known."""

import numpy as np
import pytest

import heartglass as hg
from heartglass.explainers.context import ExplanationContext
from heartglass.explainers.registry import run_method
from heartglass.explainers.removal import normalize_intervals
from heartglass.waves.beats import Beats
from tests.synthetic import synthesize_ecg

ONSETS = np.arange(0.5, 4, 1)


def build_context(rule, *, pr=160, atypical_index=None, **card):
    """Build a synthetic ECG with exact wave boundaries, and a model of lead II per beat."""
    ecg = synthesize_ecg(60, pr=pr, fs=100, seconds=4, onsets=ONSETS, noise=0)
    p_on = ONSETS - (pr or np.nan) / 1000
    p_waves = np.c_[p_on, p_on + 0.095][~np.isnan(p_on)]
    bounds = (p_on, p_on + 0.095, ONSETS, ONSETS + 0.03, ONSETS + 0.09, ONSETS + 0.4)
    beats = Beats(*bounds, p_waves, np.arange(4) != atypical_index, {})

    def run_network(x):
        return rule(x[:, 0].reshape(-1, 4, 100))[:, None]

    model = hg.wrap(run_network, fs=100, seconds=4, leads=["II", "V2"], labels="a", **card)
    return ExplanationContext(model, ecg, 0, beats)


def score_missing_p(beats):
    return 3 - 80 * beats[:, :, 35:43].mean(axis=(1, 2))


@pytest.mark.parametrize(("pr", "part"), [(None, "absent-P aVF"), (300, "PR aVF")])
def test_healthy_baseline_attributes_absent_wave_or_long_interval(pr, part):
    context = build_context(score_missing_p, pr=pr)
    result = run_method(context, "a", None)
    assert result.values.idxmax() == part and result.values[part] > 2 and not result.notes
    assert run_method(context, "a", "shapley", removal="isoelectric").values.abs().max() < 0.01
    assert f">{part.split()[0]}</th>" in result.to_html()


def test_atypical_beat_is_separate_part():
    result = run_method(
        build_context(lambda b: 8 * b[:, 2].max(axis=1), atypical_index=2),
        "a",
        None,
        removal="zero",
    )
    assert result.values.idxmax() == "atypical-beat aVF"
    assert set(np.flatnonzero(result.map[5] > 1) // 100) == {2}


@pytest.mark.parametrize("card", [{}, {"outputs": "values"}, {"normal_labels": ["a"]}])
def test_normal_wave_uses_isoelectric_baseline(card):
    result = run_method(
        build_context(lambda beats: -score_missing_p(beats) / 10, **card), "a", None
    )
    assert result.provenance.settings["removal"] == "isoelectric"
    assert result.values.idxmax() == "P aVF"


def test_note_when_healthy_baseline_is_predicted_positive():
    result = run_method(
        build_context(lambda beats: 20 + score_missing_p(beats), pr=None), "a", None
    )
    assert "rate or rhythm" in result.notes[0]


def test_normalize_intervals_changes_only_abnormal_intervals():
    normal, long = (build_context(score_missing_p, pr=pr).beats for pr in (190, 300))
    np.testing.assert_allclose(normalize_intervals(normal).to_frame(), normal.to_frame())
    np.testing.assert_allclose(normalize_intervals(long).p_on, ONSETS - 0.16)


def test_ecg_without_beats_is_explained_by_lead():
    flat = hg.Ecg(np.full((2, 400), 0.1), 100, ["II", "V2"])
    assert list(hg.explain(build_context(score_missing_p).model, flat).values.index) == ["II", "V2"]


@pytest.mark.parametrize("method", ["shapley", "lime", "occlusion"])
def test_named_method_has_absent_p_part(method):
    result = run_method(build_context(score_missing_p, pr=None), "a", method)
    assert result.values.idxmax() == "absent-P" and "absent-P" in result.to_html()
