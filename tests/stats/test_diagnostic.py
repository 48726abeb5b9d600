import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, ndtr
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks.accuracy import interval_coverage
from heartglass.stats import diagnostic, intervals
from heartglass.stats.bootstrap import draw_bootstrap_weights
from heartglass.stats.calibration import evaluate_calibration
from heartglass.stats.group_comparison import compare_counts, compute_characteristics
from heartglass.stats.roc import compute_auroc

SHIFT, PREVALENCE, THRESHOLD = 1.8, 0.2, 0.8


def simulate_study(rng, patient_count=300, max_ecgs=1):
    """Binormal scores. A patient's ECGs share their diagnosis and most of their score."""
    patient_ids = np.repeat(np.arange(patient_count), rng.integers(1, max_ecgs + 1, patient_count))
    y_true = (rng.random(patient_count) < PREVALENCE)[patient_ids]
    noise = 0.9 * rng.normal(size=patient_count)[patient_ids] + 0.19**0.5 * rng.normal(
        size=len(patient_ids)
    )
    return y_true, noise + SHIFT * y_true, patient_ids


def compute_population_metrics():
    sensitivity, specificity = ndtr(SHIFT - THRESHOLD), ndtr(THRESHOLD)
    thresholds = stats.norm.ppf((np.arange(10_000) + 0.5) / 10_000) + SHIFT
    true_positives, false_positives = (
        PREVALENCE * ndtr(SHIFT - thresholds),
        (1 - PREVALENCE) * ndtr(-thresholds),
    )
    tp, tn = PREVALENCE * sensitivity, (1 - PREVALENCE) * specificity
    return {
        "auroc": ndtr(SHIFT / 2**0.5),
        "binary_auroc": (sensitivity + specificity) / 2,
        "auprc": np.mean(true_positives / (true_positives + false_positives)),
        "sensitivity": sensitivity,
        "specificity": specificity,
        "ppv": tp / (tp + 1 - PREVALENCE - tn),
        "npv": tn / (tn + PREVALENCE - tp),
    }


def measure_coverage(max_ecgs, *, by_patient=True, runs=600):
    rng, expected = np.random.default_rng(0), compute_population_metrics()
    covered = []
    for _ in range(runs):
        y_true, scores, patient_ids = simulate_study(rng, max_ecgs=max_ecgs)
        patient_ids = patient_ids if by_patient else np.arange(len(y_true))
        actual = vars(diagnostic.compute_accuracy(y_true, scores, scores >= THRESHOLD, patient_ids))
        covered.append({k: actual[k].low <= v <= actual[k].high for k, v in expected.items()})
    return pd.DataFrame(covered).mean()


def test_accuracy_reproduces_published_table_2():
    y_true = np.repeat([True, False, True, False], [88, 35, 10, 548])
    y_pred = np.repeat([True, False], [123, 558])
    actual = diagnostic.compute_accuracy(y_true, y_pred * 1.0, y_pred, np.arange(681))
    metrics = (actual.sensitivity, actual.specificity, actual.ppv, actual.npv)
    assert [round(metric.value, 3) for metric in metrics] == [0.898, 0.940, 0.715, 0.982]
    assert f"{actual.binary_auroc}" == "0.919 (0.887 to 0.951)"


def test_sample_size_reproduces_published_value():
    assert diagnostic.compute_sample_size(0.85, 0.75, 0.15, power=0.95, dropout=0.05) == (98, 688)


@pytest.mark.parametrize("max_ecgs", [1, 5])
def test_intervals_cover_about_95_percent(max_ecgs):
    assert measure_coverage(max_ecgs).between(0.93, 0.99).all()


def test_unclustered_intervals_undercover():
    assert measure_coverage(5, by_patient=False, runs=150).max() < 0.9


def test_auroc_and_auprc_match_sklearn_with_ties():
    y_true, scores, patient_ids = simulate_study(np.random.default_rng(1))
    scores = scores.round(1)
    actual = diagnostic.compute_accuracy(y_true, scores, scores > THRESHOLD, patient_ids)
    assert actual.auroc.value == pytest.approx(roc_auc_score(y_true, scores))
    assert actual.auprc.value == pytest.approx(average_precision_score(y_true, scores))


def test_paired_auroc_interval_matches_bootstrap():
    rng = np.random.default_rng(2)
    y_true, first, patient_ids = simulate_study(rng, 600, 3)
    second = first + rng.normal(size=len(first))
    weights = draw_bootstrap_weights(patient_ids, draws=2000)
    draws = compute_auroc(y_true, second, weights) - compute_auroc(y_true, first, weights)
    change, p = diagnostic.compute_auroc_difference(y_true, first, second, patient_ids)
    assert [change.low, change.high] == pytest.approx(np.percentile(draws, [2.5, 97.5]), abs=0.003)
    assert p < 0.001


def test_perfect_small_sample_has_nonzero_interval_width():
    y_true, scores = np.arange(20) < 5, -np.arange(20.0)
    actual = diagnostic.compute_accuracy(y_true, scores, y_true, np.arange(20))
    for metric in (actual.auroc, actual.binary_auroc, actual.auprc, actual.sensitivity):
        assert metric.value == 1 and metric.low < 0.8
    assert intervals.estimate_paired_difference(y_true, y_true, np.arange(20)).low < -0.05


def test_proportion_and_correlation_agree_with_scipy():
    wilson = stats.binomtest(7, 40).proportion_ci(method="wilson")
    actual = intervals.estimate_proportion(np.arange(40) < 7, np.arange(40))
    assert [actual.low, actual.high] == pytest.approx(list(wilson))
    x, noise = np.random.default_rng(0).normal(size=(2, 4000))
    actual, expected = (
        intervals.estimate_correlation(x, x + noise, np.arange(4000)),
        stats.pearsonr(x, x + noise),
    )
    assert [actual.low, actual.high] == pytest.approx(
        list(expected.confidence_interval()), abs=0.002
    )


def test_holm_adjustment_matches_worked_example():
    assert intervals.apply_holm_correction(np.array([0.04, 0.01, 0.03, 0.005])) == pytest.approx(
        [0.06, 0.03, 0.06, 0.02]
    )


def test_threshold_is_the_highest_that_reaches_the_sensitivity():
    y_true, scores, _ = simulate_study(np.random.default_rng(3))
    threshold = diagnostic.find_threshold_at_sensitivity(y_true, scores, 0.9)
    detected = np.sum(scores[y_true] >= threshold)
    assert (detected - 1) / y_true.sum() < 0.9 <= detected / y_true.sum()


def test_calibration_finds_overconfidence():
    rng = np.random.default_rng(4)
    logits = rng.normal(-1, 2, 3000)
    y_true = rng.random(3000) < expit(logits)
    actual = evaluate_calibration(y_true, 2 * logits, np.arange(3000))
    oracle = LogisticRegression(alpha=1e-9, tol=1e-8).fit(2 * logits[:, None], y_true)
    assert actual.slope.value == pytest.approx(oracle.coef_[0, 0], abs=1e-3)
    assert actual.slope.low < 0.5 < actual.slope.high < 1


def test_hypothesis_test_is_selected_by_variable_type():
    # The paper's Table 1: hypertension in 48 of 98 and 240 of 583.
    assert compare_counts(np.array([[48, 240], [50, 343]])) == (
        "chi-square",
        pytest.approx(0.147, abs=5e-4),
    )
    normal_quantiles = np.tile(stats.norm.ppf(np.linspace(0.01, 0.99, 50)), 2)
    table = pd.DataFrame(
        {
            "height": 170 + 9 * normal_quantiles,
            "bnp": np.exp(2 * normal_quantiles),
            "rare": np.arange(100) < 3,
            "name": [f"Person {n}" for n in range(100)],
        }
    )
    groups = pd.Series(np.repeat(["a", "b"], 50), dtype="category")
    tests = {row.name: row.test for row in compute_characteristics(table, groups)}
    assert tests == {"height": "t", "bnp": "Mann-Whitney", "rare": "Fisher"}


@pytest.mark.parametrize("case_patients", [5, 10])
def test_intervals_cover_with_few_patients_of_many_strips(case_patients):
    assert interval_coverage.measure_coverage(case_patients, 30, 0.9, 0.8, runs=200).min() >= 0.93


def test_perfect_auroc_has_no_lower_bound_below_that_of_one_swapped_pair():
    y_true, scores, patient_ids = np.arange(40) < 10, -np.arange(40.0), np.arange(40)
    perfect = diagnostic.compute_auroc_interval(y_true, scores, patient_ids)
    scores[[9, 10]] = scores[[10, 9]]
    swapped = diagnostic.compute_auroc_interval(y_true, scores, patient_ids)
    assert swapped.low <= perfect.low < 0.9
