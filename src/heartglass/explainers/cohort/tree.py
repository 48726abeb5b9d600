"""A shallow decision tree on ECG measurements, as a classifier or as a global surrogate."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from heartglass.clinical.measurements import measure
from heartglass.ecg import Ecg
from heartglass.errors import HeartglassError
from heartglass.explainers import cohort_inputs
from heartglass.explainers.options import check_count
from heartglass.models.model import Model, iter_ecgs
from heartglass.results import NOT_SERIALIZED, Provenance, Result
from heartglass.stats.roc import compute_auroc

if TYPE_CHECKING:
    import pandas as pd

# A measurement's name in a rule, and its unit.
_GLOBAL_MEASUREMENTS = {
    "heart_rate": ("heart rate", "bpm"),
    "pr": ("PR", "ms"),
    "qrs": ("QRS", "ms"),
    "qtc": ("QTc", "ms"),
    "axis": ("axis", "degrees"),
    "p_duration": ("P duration", "ms"),
    "p_share": ("beats with a P wave", "%"),
    "rr_irregularity": ("RR irregularity", "%"),
}
_LEAD_MEASUREMENTS = {
    "q": "Q depth",
    "r": "R height",
    "s": "S depth",
    "st_60": "ST level",
    "t": "T height",
}
_UNITS = dict(_GLOBAL_MEASUREMENTS.values())
_FOLD_COUNT = 5
_MIN_LEAF_SIZE = 5


@dataclass(frozen=True)
class DecisionRule:
    """One leaf. `value` is its fraction of cases, or its mean for a regression."""

    conditions: tuple[str, ...]
    count: int
    value: float


@dataclass(frozen=True, eq=False, kw_only=True)
class MeasurementTree(Result):
    """`str(tree)` lists the rules. `checks` are cross-validated (for a surrogate, fidelity)."""

    target: str
    imitates: str
    is_classifier: bool
    rules: tuple[DecisionRule, ...]
    importances: pd.Series
    checks: dict[str, float]
    provenance: Provenance
    estimator: Any = field(repr=False, metadata=NOT_SERIALIZED)

    def __str__(self) -> str:
        return "\n".join(
            f"if {' and '.join(rule.conditions) or 'any ECG'}: {self.format_prediction(rule)}"
            for rule in self.rules
        )

    def format_prediction(self, rule: DecisionRule) -> str:
        if self.is_classifier:
            return f"{self.target} in {rule.value:.0%} of {rule.count} ECGs"
        return f"{self.target} averages {rule.value:.3g} in {rule.count} ECGs"

    def predict(self, ecgs: Ecg | Iterable[Ecg]) -> np.ndarray:
        """Return the `value` of the rule that each ECG matches."""
        table = build_measurement_table(ecgs).reindex(columns=self.estimator.feature_names_in_)
        values: np.ndarray = self.estimator.predict(table)
        return values


def build_measurement_table(ecgs: Ecg | Iterable[Ecg]) -> pd.DataFrame:
    """Return a row of measurements per ECG, with NaN for unmeasurable values."""
    import pandas as pd

    rows = []
    for measurements in map(measure, iter_ecgs(ecgs)):
        row = {name: getattr(measurements, key) for key, (name, _) in _GLOBAL_MEASUREMENTS.items()}
        for lead, heights in measurements.leads.items():
            row |= {
                f"{name} in {lead}": getattr(heights, key)
                for key, name in _LEAD_MEASUREMENTS.items()
            }
        rows.append(row)
    return pd.DataFrame(rows, dtype=float)


def fit_tree(
    ecgs: Iterable[Ecg],
    target: str,
    *,
    labels: Any = None,
    model: Model | None = None,
    depth: int = 3,
    patients: Sequence[Any] | None = None,
    seed: int = 0,
) -> MeasurementTree:
    """Fit rules on rate, intervals, axis and amplitudes to `labels`, or to `model`'s predictions.

    `patients` has each ECG's patient ID, so that cross-validation keeps a patient in one fold.
    """
    import pandas as pd
    from sklearn.tree import DecisionTreeRegressor

    if (labels is None) == (model is None):
        raise HeartglassError("pass labels= for a classifier, or model= for a surrogate; not both.")
    check_count("depth", depth, 1, 8)
    check_count("seed", seed, 0, 2**32 - 1)
    records = cohort_inputs.to_ecg_list(ecgs, 2 * _MIN_LEAF_SIZE)
    if model is None:
        y_true = cohort_inputs.parse_labels(labels, target, len(records), binary=False)
    else:
        scores = model.scores(records)[:, model.index(target)]
        y_pred = (
            cohort_inputs.apply_threshold(model, scores, target) if model.is_classifier else None
        )
        y_true = np.asarray(scores if y_pred is None else y_pred, float)
    binary = bool(np.isin(y_true, (0, 1)).all())
    if binary:
        cohort_inputs.check_both_classes(
            y_true, target, "the labels" if model is None else "the model"
        )
    table = build_measurement_table(records)
    # For binary targets, squared error is equivalent to Gini impurity, so a regressor fits both.
    tree = DecisionTreeRegressor(
        max_depth=depth, min_samples_leaf=_MIN_LEAF_SIZE, random_state=seed
    )
    checks = _cross_validate_tree(tree, table, y_true, binary, patients, seed)
    tree.fit(table, y_true)
    importances = pd.Series(tree.feature_importances_, table.columns, name=target)
    return MeasurementTree(
        target=target,
        imitates="the labels" if model is None else "the model",
        is_classifier=binary,
        rules=tuple(sorted(_iterate_rules(tree.tree_, table), key=lambda rule: -rule.value)),
        importances=importances.sort_values(ascending=False, kind="stable"),
        checks=checks,
        provenance=Provenance(
            cohort_inputs.hash_cohort(records, y_true),
            model.digest if model else None,
            seed,
            {"depth": depth},
        ),
        estimator=tree,
    )


def _cross_validate_tree(
    tree: Any,
    table: pd.DataFrame,
    y_true: np.ndarray,
    binary: bool,
    patients: Sequence[Any] | None,
    seed: int,
) -> dict[str, float]:
    from sklearn import metrics, model_selection

    groups = np.arange(len(y_true)) if patients is None else np.asarray(patients)
    if groups.shape != y_true.shape or len(set(groups)) < _FOLD_COUNT:
        raise HeartglassError(
            f"patients needs an entry for each of the {len(y_true)} ECGs, and at least "
            f"{_FOLD_COUNT} different patients."
        )
    splitter = model_selection.StratifiedGroupKFold if binary else model_selection.GroupKFold
    # The splitter warns if a class has fewer cases than folds, which is harmless here.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        folds = list(
            splitter(_FOLD_COUNT, shuffle=True, random_state=seed).split(table, y_true, groups)
        )
    y_pred = model_selection.cross_val_predict(tree, table, y_true, cv=folds)
    if not binary:
        return {"r_squared": float(metrics.r2_score(y_true, y_pred))}
    return {
        "agreement": float(np.mean((y_pred >= 0.5) == y_true)),
        "majority_agreement": float(max(y_true.mean(), 1 - y_true.mean())),
        "auroc": float(compute_auroc(y_true, y_pred)),
    }


def _iterate_rules(
    nodes: Any, table: pd.DataFrame, node: int = 0, conditions: tuple[str, ...] = ()
) -> Iterator[DecisionRule]:
    if nodes.children_left[node] < 0:
        yield DecisionRule(
            conditions, int(nodes.n_node_samples[node]), float(nodes.value[node, 0, 0])
        )
        return
    name, threshold = table.columns[nodes.feature[node]], nodes.threshold[node]
    for left, child in ((True, nodes.children_left[node]), (False, nodes.children_right[node])):
        takes_missing = bool(nodes.missing_go_to_left[node]) == left
        if np.isinf(threshold):
            text = f"{name} is {'not ' * takes_missing}measurable"
        else:
            text = f"{name} {'≤' if left else '>'} {threshold:.4g} {_UNITS.get(name, 'mV')}"
            text += " (or not measurable)" * bool(takes_missing and table[name].isna().any())
        yield from _iterate_rules(nodes, table, child, (*conditions, text))
