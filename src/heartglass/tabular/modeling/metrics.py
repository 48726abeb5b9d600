"""Classification and calibration metrics of held-out risks."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import logit

from heartglass.stats.calibration import evaluate_calibration
from heartglass.stats.diagnostic import compute_auroc_interval
from heartglass.stats.intervals import Interval, estimate_proportion
from heartglass.tables.schema.column_names import is_age
from heartglass.tables.schema.value_ranges import infer_age_units_per_year
from heartglass.tabular.data.dataset import TabularDataset

THRESHOLD = 0.5
# Probabilities are clipped by this much, because 0 and 1 have no finite logit.
_PROBABILITY_EPSILON = 1e-3


@dataclass(frozen=True)
class RiskMetrics:
    """`intervals` has each metric's 95% interval. Precision, recall and F1 refer to disease.

    `calibration_slope` < 1 indicates overconfidence. `excess_risk` is the mean risk minus the
    prevalence. `reliability` has one row per risk bin.
    """

    accuracy: float
    auroc: float
    precision: float
    recall: float
    f1: float
    precision_healthy: float
    recall_healthy: float
    f1_healthy: float
    brier: float
    calibration_slope: float
    excess_risk: float
    intervals: dict[str, tuple[float, float]]
    reliability: pd.DataFrame

    def get_interval(self, name: str) -> Interval:
        return Interval(getattr(self, name), *self.intervals[name])


def compute_metrics(dataset: TabularDataset, risks: np.ndarray) -> RiskMetrics:
    is_case, cluster_ids, is_predicted = dataset.is_case, dataset.cluster_ids, risks >= THRESHOLD
    is_correct = is_case == is_predicted
    estimates = {
        "accuracy": estimate_proportion(is_correct, cluster_ids),
        "auroc": compute_auroc_interval(is_case, risks, cluster_ids),
    }
    for suffix, y_true, y_pred in (
        ("", is_case, is_predicted),
        ("_healthy", ~is_case, ~is_predicted),
    ):
        estimates[f"precision{suffix}"] = estimate_proportion(
            is_correct[y_pred], cluster_ids[y_pred]
        )
        estimates[f"recall{suffix}"] = estimate_proportion(is_correct[y_true], cluster_ids[y_true])
        # F1 = 2J / (1 + J), where the Jaccard index J is a proportion with a Wilson interval.
        jaccard = estimate_proportion(is_correct[y_true | y_pred], cluster_ids[y_true | y_pred])
        estimates[f"f1{suffix}"] = Interval(
            *(2 * x / (1 + x) for x in (jaccard.value, jaccard.low, jaccard.high))
        )
    fit = evaluate_calibration(
        is_case, logit(np.clip(risks, _PROBABILITY_EPSILON, 1 - _PROBABILITY_EPSILON)), cluster_ids
    )
    estimates |= {"brier": fit.brier, "calibration_slope": fit.slope, "excess_risk": fit.excess}
    bins = [
        (b.ecgs, b.predicted, b.observed.value, b.observed.low, b.observed.high) for b in fit.bins
    ]
    return RiskMetrics(
        **{name: estimate.value for name, estimate in estimates.items()},
        intervals={name: (estimate.low, estimate.high) for name, estimate in estimates.items()},
        reliability=pd.DataFrame(bins, columns=["rows", "predicted", "observed", "low", "high"]),
    )


def count_cases_by_age(dataset: TabularDataset, risks: np.ndarray) -> pd.DataFrame | None:
    """Count cases per decade: `actual`, `predicted` at THRESHOLD, `expected` as summed risk."""
    index = next((p for p, name in enumerate(dataset.names) if is_age(name)), None)
    if index is None:
        return None
    ages, levels = dataset.values[:, index], dataset.columns[index].levels
    # Ages that are already binned, such as 1 to 13 or "40-49", keep their bins.
    step = 1 if levels or np.nanmax(ages) < 20 else 10
    bins = ages / infer_age_units_per_year(ages) // step * step
    counts = {
        "rows": 1,
        "actual": dataset.is_case,
        "predicted": risks >= THRESHOLD,
        "expected": risks,
    }
    table = pd.DataFrame(counts).groupby(bins).sum()
    names = [
        dataset.columns[index].format_value(bin_start)
        if step == 1
        else f"{bin_start:g}-{bin_start + 9:g}"
        for bin_start in table.index
    ]
    return table.set_axis(pd.Index(names, name="age"))
