"""A label's test figures, with bootstrap intervals, as a card records them."""

import numpy as np

from heartglass.models.card import LabelRecord
from heartglass.stats.bootstrap import compute_percentile_interval
from heartglass.stats.intervals import Interval
from heartglass.stats.roc import compute_auroc


def build_interval(value: np.ndarray, draws: np.ndarray) -> Interval | None:
    if np.isnan(value):
        return None
    low, high = compute_percentile_interval(draws)
    return Interval(value=round(float(value), 4), low=round(low, 4), high=round(high, 4))


def build_label_record(
    y_true: np.ndarray,
    scores: np.ndarray,
    is_predicted: np.ndarray,
    weights: np.ndarray,
    case_counts: dict[str, int],
) -> LabelRecord:
    """`weights` is (draws, records). `case_counts` is by split."""
    hits = y_true & is_predicted
    with np.errstate(invalid="ignore"):
        sensitivity, ppv = (
            build_interval(hits.sum() / total.sum(), weights @ hits / (weights @ total))
            for total in (y_true, is_predicted)
        )
    auroc = build_interval(compute_auroc(y_true, scores), compute_auroc(y_true, scores, weights))
    return LabelRecord(**case_counts, auroc=auroc, sensitivity=sensitivity, ppv=ppv)
