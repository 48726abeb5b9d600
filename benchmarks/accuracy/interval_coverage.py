"""Coverage of the 95% intervals with few case patients, on simulated binormal scores."""

import itertools

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from heartglass.stats.diagnostic import compute_accuracy

CONTROL_PATIENTS, RUNS = 40, 400


def measure_coverage(case_patients, strips, auroc, correlation, runs=RUNS):
    """The fraction of simulated studies whose interval contains the population value."""
    rng, shift = np.random.default_rng(0), ndtri(auroc) * 2**0.5
    patient_ids = np.repeat(np.arange(case_patients + CONTROL_PATIENTS), strips)
    y_true, rate = patient_ids < case_patients, ndtr(shift / 2)
    quantiles, prevalence = (np.arange(10_000) + 0.5) / 10_000, y_true.mean()
    false_positives = (1 - prevalence) * ndtr(ndtri(quantiles) - shift)
    expected = dict.fromkeys(("binary_auroc", "sensitivity", "specificity"), rate) | {
        "auroc": auroc,
        "auprc": np.mean(prevalence * quantiles / (prevalence * quantiles + false_positives)),
        "ppv": prevalence * rate / (prevalence * rate + (1 - prevalence) * (1 - rate)),
        "npv": (1 - prevalence) * rate / ((1 - prevalence) * rate + prevalence * (1 - rate)),
    }
    covered = []
    for _ in range(runs):
        scores = correlation**0.5 * rng.normal(size=patient_ids[-1] + 1)[patient_ids]
        scores += (1 - correlation) ** 0.5 * rng.normal(size=len(scores)) + shift * y_true
        actual = vars(compute_accuracy(y_true, scores, scores >= shift / 2, patient_ids))
        covered.append({k: actual[k].low <= v <= actual[k].high for k, v in expected.items()})
    return pd.DataFrame(covered).mean()


def run_benchmark(data):
    designs = itertools.product((5, 10, 30), (1, 30), (0.75, 0.9, 0.97), (0.3, 0.8))
    table = pd.DataFrame({x: measure_coverage(*x) for x in designs if x[1] > 1 or x[3] > 0.5}).T
    return table.rename_axis(["cases", "strips", "auroc", "correlation"])
