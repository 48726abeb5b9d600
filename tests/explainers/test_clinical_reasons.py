"""Reasons in clinical units, on rule-based models whose decision limit is known."""

import numpy as np
import pytest

import heartglass as hg
from heartglass.clinical.criteria import check_criteria
from heartglass.ecg.leads import INDEPENDENT
from heartglass.explainers.context import ExplanationContext
from heartglass.interpretation.evidence import compute_evidence
from heartglass.interpretation.evidence_summary import summarize_evidence
from heartglass.interpretation.finding_text import describe_model_behavior
from heartglass.reports.what_if import select_edited_lead
from tests.synthetic import synthesize_ecg

ECG = synthesize_ecg(60, fs=100)
BEATS = hg.delineate(ECG)


def build_model(rule):
    """`rule` maps the mean beat (batch, leads, 100), with its QRS at 45-54, to a logit."""

    def run_network(batch):
        return rule(batch.reshape(len(batch), 8, 10, 100).mean(axis=2))[:, None]

    return hg.wrap(run_network, fs=100, seconds=10, leads=INDEPENDENT, labels="a")


def test_reason_names_r_wave_limit_and_draws_its_lead():
    model = build_model(lambda beat: 20 * (0.25 - beat[:, 3, 44:52].max(axis=1)))
    ecg = hg.edit(ECG, r_wave=0, leads=["V2"], beats=BEATS)
    evidence = compute_evidence(ExplanationContext(model, ecg, 0, BEATS), ["a"])["a"]
    reliance = next(r for r in evidence.reliances if r.feature == "qrs_shape")
    assert reliance.curve.name == "R height in V2"
    assert reliance.curve.crossing == pytest.approx(0.25, abs=0.04)
    text = " ".join(describe_model_behavior(evidence, None, "probability"))
    assert "once R height in V2 is above 0.2" in text and "%" not in text
    counterfactual = hg.explain(model, ecg, method="counterfactual")
    assert "R height in V2 from 0.0" in counterfactual.statement
    assert select_edited_lead(counterfactual) == "V2"


def test_extreme_axis_is_reported_within_180_degrees():
    model = build_model(lambda beat: -2 * beat[:, 1, 44:55].sum(axis=1))
    ecg = synthesize_ecg(60, axis=-150, fs=100)
    evidence = compute_evidence(ExplanationContext(model, ecg, 0, BEATS), ["a"])["a"]
    reliance = next(r for r in evidence.reliances if r.feature == "axis")
    assert reliance.normal == pytest.approx(45)
    assert np.abs(reliance.curve.doses).max() <= 180


def test_q_wave_in_one_lead_is_reported_with_its_width():
    measurements = hg.measure(hg.edit(synthesize_ecg(60, fs=250), r_wave=0, leads=["V2"]))
    criterion = next(c for c in check_criteria(measurements) if "ASMI" in c.labels)
    assert f"{measurements.leads['V2'].q_ms:.0f} ms in V2, but" in criterion.checks[0].text


@pytest.mark.parametrize(("leads", "part"), [("inferior", "T aVF"), (["I", "aVL"], "T I")])
def test_inferior_and_lateral_findings_have_different_parts(leads, part):
    model = build_model(lambda beat: 5 - 15 * beat[:, :2, 70:80].mean(axis=2).min(axis=1) - 6)
    ecg = hg.edit(ECG, t_wave="inverted", leads=leads, beats=BEATS)
    assert hg.explain(model, ecg).values.idxmax() == part


def test_named_method_and_cohort_use_healthy_baseline():
    # A flat T wave is as abnormal as an inverted one, so the isoelectric rule attributes nothing.
    model = build_model(lambda beat: 3 - 40 * beat[:, 6, 70:80].mean(axis=1).clip(0))
    ecg = hg.edit(ECG, t_wave="inverted", leads=["V5"], beats=BEATS)
    for method in ("shapley", "lime", "occlusion"):
        assert hg.explain(model, ecg, method=method).values["T"] > 3
    cohort = hg.explain_cohort(model, [ecg, ECG], "a")
    assert cohort.classes["with"].values.at["V5", "T"] > 3
    assert cohort.provenance.settings["removal"] == "healthy"


def test_ectopic_beats_are_the_reason_and_reach_page_one():
    model = hg.wrap(
        lambda x: 4 * (-x[:, 0].min(axis=1, keepdims=True) - 1.6),
        fs=100, seconds=10, leads="V2", labels="PVC",
    )  # fmt: skip
    ecg = hg.edit(ECG, ectopic_count=2, beats=BEATS)
    assert (
        "ectopic beat count from 2 to 0"
        in hg.explain(model, ecg, method="counterfactual").statement
    )
    assert "count from 0 to 1" in hg.explain(model, ECG, method="counterfactual").statement
    result = hg.interpret(ecg, model)
    statement = next(s for s in result.statements if s.code == "PVC")
    assert "withdraws the call once the ectopic beat count is 0" in summarize_evidence(
        result, statement
    )


@pytest.mark.parametrize(("label", "is_named"), [("AFLT", True), ("other", False)])
def test_flutter_waves_are_a_reason_only_for_a_flutter_label(label, is_named):
    def run_network(x):
        return 100 * x.reshape(-1, 10, 100)[:, :, :30].std(axis=(1, 2))[:, None] - 5

    model = hg.wrap(run_network, fs=100, seconds=10, leads="II", labels=label)
    ecg = hg.edit(ECG, flutter=300, beats=BEATS)
    evidence = compute_evidence(ExplanationContext(model, ecg), [label])[label]
    text = " ".join(describe_model_behavior(evidence, None, "probability"))
    assert ("once the flutter wave height is below 0." in text) == is_named
