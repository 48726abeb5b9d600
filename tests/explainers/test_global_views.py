"""Cohort-level methods with a known ground truth: the model uses only the QRS amplitude in V1."""

import numpy as np
import pytest

import heartglass as hg
from tests import zoo

GAINS = np.linspace(0.5, 2.0, 20)
Y_TRUE = GAINS > 1.25


@pytest.fixture(scope="module")
def cohort(ecg):
    rng = np.random.default_rng(0)
    strips = [zoo.extract_strip(ecg, start_s) for start_s in rng.uniform(0, 6, len(GAINS))]
    gains = np.c_[rng.uniform(0.8, 1.2, len(GAINS)), GAINS, rng.uniform(0.8, 1.2, len(GAINS))]
    return [
        one.with_signal(one.signal * gain[:, None]) for one, gain in zip(strips, gains, strict=True)
    ]


def measure_depth(x):
    return np.median(x[:, 1], axis=1) - x[:, 1].min(axis=1)


@pytest.fixture(scope="module")
def model(cohort):
    middle = np.median(measure_depth(np.stack([ecg.signal for ecg in cohort])))
    return zoo.wrap_network(lambda x: 4 * (measure_depth(x) - middle), labels=["tall"])


def test_cohort_mean_finds_planted_wave_and_lead(model, cohort):
    flat = cohort[0].with_signal(np.zeros((3, 400)))
    result = hg.explain_cohort(model, [*cohort, flat], "tall", labels=[*Y_TRUE, False])
    assert result.skipped == (20,)
    cases, controls = result.classes["with"], result.classes["without"]
    assert cases.count == controls.count == 10
    assert cases.sizes.stack().idxmax() == ("V1", "QRS")
    per_record = [
        hg.explain(model, e, "tall", "occlusion", over="waves-by-lead") for e in cohort[10:]
    ]
    per_record = np.array([one.values["QRS V1"] for one in per_record])
    assert cases.values.loc["V1", "QRS"] == pytest.approx(per_record.mean(), rel=1e-4)
    assert cases.errors.loc["V1", "QRS"] == pytest.approx(
        per_record.std(ddof=1) / 10**0.5, rel=1e-3
    )
    lead, sample = np.unravel_index(cases.map.argmax(), cases.map.shape)
    assert lead == 1 and abs(sample - 30) <= 6
    assert cases.beat.signal[1].min() < 1.5 * controls.beat.signal[1].min() < 0


def test_method_without_wave_values_is_rejected(model, cohort):
    with pytest.raises(hg.HeartglassError, match="no value by wave"):
        hg.explain_cohort(model, cohort, "tall", over="leads")


def test_permuting_used_lead_gives_chance_auroc(model, cohort):
    result = hg.permutation_importance(model, cohort, "tall", labels=Y_TRUE, repeats=20)
    assert result.intact > 0.95
    assert result.values["II"] == result.values["V5"] == 0
    assert result.intact - result.values["V1"] == pytest.approx(0.5, abs=0.12)
    repeated = hg.permutation_importance(model, cohort, "tall", labels=Y_TRUE, repeats=20)
    assert repeated.to_dict() == result.to_dict()


def test_permuting_waves_finds_qrs(model, cohort):
    values = hg.permutation_importance(model, cohort, "tall", over="waves", repeats=2).values
    assert list(values.index) == ["P", "PR", "QRS", "ST", "T", "TP"]
    assert values["QRS"] > 10 * values.drop("QRS").max()


def test_permuted_limb_lead_propagates_to_derived_leads(ecg):
    leads = ["I", "II", "III"]
    cohort = [hg.Ecg(g * ecg.select(leads).signal[:, :4000:10], 100, leads) for g in GAINS[:6]]
    model = zoo.wrap_network(
        lambda x: x[:, 2].std(axis=1), leads=leads, labels=["sd"], outputs="values"
    )
    derived = hg.permutation_importance(model, cohort, "sd").values
    independent = hg.permutation_importance(model, cohort, "sd", derive_limbs=False).values
    assert list(derived.index) == ["I", "II"] and (derived > 0).all()
    assert independent["I"] == independent["II"] == 0 < independent["III"]


def test_tree_recovers_rule_from_labels_and_model(model, cohort):
    for source in ({"labels": Y_TRUE}, {"model": model}):
        tree = hg.fit_tree(cohort, "tall", depth=1, **source)
        assert " in V1 " in tree.rules[0].conditions[0] and "tall in 100% of" in str(tree)
        assert tree.checks["agreement"] >= 0.85 > tree.checks["majority_agreement"]
        assert np.mean((tree.predict(cohort) > 0.5) == Y_TRUE) >= 0.9


def test_tree_agreement_is_cross_validated(cohort):
    noise = np.random.default_rng(3).permutation(Y_TRUE)
    tree = hg.fit_tree(cohort, "noise", labels=noise)
    assert np.mean((tree.predict(cohort) > 0.5) == noise) >= 0.75 > tree.checks["agreement"]


def test_single_class_cohort_is_rejected(model, cohort):
    with pytest.raises(hg.HeartglassError, match="both cases and controls"):
        hg.permutation_importance(model, cohort, "tall", labels=[True] * 20)
    with pytest.raises(hg.HeartglassError, match="not both"):
        hg.fit_tree(cohort, "tall", labels=Y_TRUE, model=model)
