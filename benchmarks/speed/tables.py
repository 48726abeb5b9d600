"""LIME and TreeSHAP on the heart table, compared with `lime` and `shap`."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import shap
from lime.lime_tabular import LimeTabularExplainer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from xgboost import XGBClassifier

import heartglass as hg
from benchmarks.speed.timing import (
    ComparisonRow,
    interpolate_budgets,
    measure_best,
    measure_setup_and_best,
)
from heartglass.tabular.data.checks import check_dataset
from heartglass.tabular.data.dataset import ColumnRoles, TabularDataset, build_dataset
from heartglass.tabular.data.reading import read_patient_cells
from heartglass.tabular.explain.lime import TabularLime, compute_quantiles
from heartglass.tabular.modeling.pipeline import PipelineConfig

_PATIENTS, _RUNS, _PAIRED_ROWS = 4, 5, 30
_SAMPLES = (2500, 5000, 10_000, 20_000, 40_000)
# The same models as the study fits, for the peers to call in their own libraries.
_LIBRARIES = {
    "logistic-regression": lambda: LogisticRegression(solver="newton-cholesky"),
    "random-forest": lambda: RandomForestClassifier(min_samples_leaf=3, random_state=0),
    "xgboost": XGBClassifier,
}


def _load_dataset() -> TabularDataset:
    if "HEARTGLASS_DATA" not in os.environ:
        raise hg.HeartglassError("set HEARTGLASS_DATA to the data directory")
    path = Path(os.environ["HEARTGLASS_DATA"]).expanduser() / "tables/heart.csv"
    roles = ColumnRoles("target", 0, None, None, None, (), (), ())
    return check_dataset(*build_dataset(read_patient_cells(path, ["target"]), roles), ()).dataset


def _repeat_seeds(explain: Callable[[int], list[np.ndarray]]) -> np.ndarray:
    return np.array([explain(seed) for seed in range(_RUNS)])


def _compute_relative_sd(runs: np.ndarray) -> float:
    """The between-run SD of the slopes, relative to their RMS."""
    return float(np.sqrt(runs.var(axis=0, ddof=1).mean() / np.mean(runs**2)))


def compare_lime() -> Iterator[ComparisonRow]:
    dataset = _load_dataset()
    return (_compare_lime_on_model(name, dataset) for name in _LIBRARIES)


def _compare_lime_on_model(name: str, dataset: TabularDataset) -> ComparisonRow:
    model = PipelineConfig().fit(name, dataset)
    library = _LIBRARIES[name]().fit(model.encode(dataset.values), dataset.is_case)
    table = model.preprocessor.impute(dataset.values)
    rows, width = table[:_PATIENTS], table.shape[1]
    explainer = TabularLime(dataset.columns, compute_quantiles(table))
    categories = [
        p for p, c in enumerate(dataset.columns) if c.levels or len(set(table[:, p])) == 2
    ]

    def run_heartglass(seed: int) -> list[np.ndarray]:
        return [explainer.explain(model.predict_risk, row, seed=seed).slopes for row in rows]

    def predict_proba(values: np.ndarray) -> np.ndarray:
        return library.predict_proba(model.encode(values))

    def run_peer(seed: int, samples: int) -> list[np.ndarray]:
        peer = LimeTabularExplainer(
            table, categorical_features=categories, feature_selection="none", random_state=seed
        )
        explanations = (
            peer.explain_instance(row, predict_proba, num_samples=samples) for row in rows
        )
        return [
            np.array([*map(dict(explanation.local_exp[1]).get, range(width))])
            for explanation in explanations
        ]

    setup_s, ours_s = measure_setup_and_best(lambda: run_heartglass(_RUNS))
    relative_sd = _compute_relative_sd(our_runs := _repeat_seeds(run_heartglass))
    (samples,) = interpolate_budgets(
        [relative_sd],
        lambda n: _compute_relative_sd(_repeat_seeds(lambda s: run_peer(s, n))),
        _SAMPLES,
    )
    peer_s = measure_best(lambda: run_peer(0, samples))
    correlation = np.corrcoef(our_runs.mean(axis=0).ravel(), np.ravel(run_peer(0, samples)))[0, 1]
    note = (
        f"slopes scatter {relative_sd:.1%} between runs, for which lime takes {samples:,} samples; "
        f"the two correlate {correlation:.3f}"
    )
    return ComparisonRow(
        f"Table LIME, {_PATIENTS} rows",
        name,
        "lime",
        ours_s,
        peer_s,
        setup_s,
        note,
    )


def compare_tree_shap() -> Iterator[ComparisonRow]:
    dataset = _load_dataset()
    for name in ("random-forest", "xgboost"):
        yield from _compare_tree_shap_on_model(name, dataset)


def _compare_tree_shap_on_model(name: str, dataset: TabularDataset) -> Iterator[ComparisonRow]:
    model = PipelineConfig().fit(name, dataset)
    x = model.encode(dataset.values)
    peer = shap.TreeExplainer(_LIBRARIES[name]().fit(x, dataset.is_case))
    class_index = ... if name == "xgboost" else (..., 1)
    paired_rows, width = x[:_PAIRED_ROWS], x.shape[1]
    jobs = {
        f"TreeSHAP, {len(x)} rows": (
            lambda: model.predictor.compute_shap(x)[0],
            lambda: peer.shap_values(x, check_additivity=False)[class_index],
        ),
        f"SHAP interactions, {len(paired_rows)} rows": (
            lambda: model.predictor.compute_shap(paired_rows, range(width))[1],
            lambda: peer.shap_interaction_values(paired_rows)[class_index] * (1 - np.eye(width)),
        ),
    }
    for task, (run_heartglass, run_peer) in jobs.items():
        setup_s, ours_s = measure_setup_and_best(run_heartglass)
        note = f"largest difference {np.abs(run_heartglass() - run_peer()).max():.0e}"
        yield ComparisonRow(
            task,
            name,
            "shap",
            ours_s,
            measure_best(run_peer),
            setup_s,
            note,
        )
