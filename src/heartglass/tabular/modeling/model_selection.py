"""Model selection by nested cross-validation, and a naive random split for comparison."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from heartglass.execution.progress import Progress
from heartglass.stats.diagnostic import compute_auroc_interval
from heartglass.stats.intervals import Interval, estimate_proportion
from heartglass.stats.roc import compute_auroc
from heartglass.tabular.data.dataset import TabularDataset
from heartglass.tabular.modeling.estimators import ESTIMATORS
from heartglass.tabular.modeling.folds import (
    RowSplit,
    assign_outer_folds,
    iter_inner_splits,
    make_outer_splits,
)
from heartglass.tabular.modeling.metrics import THRESHOLD
from heartglass.tabular.modeling.pipeline import PipelineConfig, RiskPipeline

# The inner loop needs twice as many fits as the outer loop, so its rows are subsampled.
MAX_SELECTION_ROWS = 10_000
# The split of Dammak et al.
NAIVE_TEST_FRACTION, NAIVE_SEED = 0.2, 42


@dataclass(frozen=True, eq=False)
class CrossValidationResult:
    """Each model's out-of-fold `risks` and per-split `pipelines`, and each split's best model."""

    splits: list[RowSplit]
    risks: dict[str, np.ndarray]
    pipelines: dict[str, list[RiskPipeline]]
    picks: list[str]

    @property
    def nested_risks(self) -> np.ndarray:
        """Each row's risk from a model that was selected and fitted without that row."""
        picked = [self.risks[name] for name in self.picks]
        return np.select([split.test for split in self.splits], picked)


@dataclass(frozen=True)
class NaiveSplitResult:
    """Results of one random row split. `leaked_rows` test rows share a patient with training."""

    test_rows: int
    leaked_rows: int
    accuracy: dict[str, float]
    auroc: dict[str, float]


@dataclass(frozen=True)
class HeldOutGroupResult:
    """Results on one held-out group, for the model `picked` on the other groups."""

    rows: int
    cases: int
    picked: str
    accuracy: Interval
    auroc: Interval
    mean_risk: float
    auroc_by_model: dict[str, float]


def select_best_model(is_case: np.ndarray, risks: Mapping[str, np.ndarray]) -> str:
    return max(risks, key=lambda name: np.nan_to_num(compute_auroc(is_case, risks[name])))


def run_nested_cv(
    dataset: TabularDataset, names: Sequence[str], config: PipelineConfig, progress: Progress
) -> CrossValidationResult:
    folds = assign_outer_folds(dataset, config.seed)
    splits = make_outer_splits(dataset, folds)
    risks = {name: np.empty(len(dataset)) for name in names}
    pipelines: dict[str, list[RiskPipeline]] = {name: [] for name in names}
    for name in progress.track("Testing models", names):
        for train, test in splits:
            pipelines[name].append(model := config.fit(name, dataset[train]))
            risks[name][test] = model.predict_risk(dataset.values[test])
    picks = _select_model_per_fold(dataset, folds, names, config, progress)
    return CrossValidationResult(splits, risks, pipelines, picks)


def _select_model_per_fold(
    dataset: TabularDataset,
    folds: np.ndarray,
    names: Sequence[str],
    config: PipelineConfig,
    progress: Progress,
) -> list[str]:
    """Select a model for each outer fold by an inner cross-validation that excludes it."""
    fold_ids = np.unique(folds).tolist()
    if len(names) == 1:
        return [names[0]] * len(fold_ids)
    subsample = dataset.sample(MAX_SELECTION_ROWS, config.seed)
    folds = folds[np.isin(dataset.row_numbers, subsample.row_numbers)]
    risk_cache: dict[tuple[str, bytes], np.ndarray] = {}

    def predict_held_out(name: str, split: RowSplit) -> np.ndarray:
        if (key := (name, split.train.tobytes())) not in risk_cache:
            risk_cache[key] = np.empty(len(subsample))
            model = config.fit(name, subsample[split.train])
            risk_cache[key][~split.train] = model.predict_risk(subsample.values[~split.train])
        return risk_cache[key][split.test]

    picks = []
    for fold in progress.track("Choosing in each fold", fold_ids):
        splits = list(iter_inner_splits(subsample, folds, fold, config.seed))
        if not splits:
            picks.append(names[0])
            continue
        risks = {
            name: np.concatenate([predict_held_out(name, s) for s in splits]) for name in names
        }
        picks.append(
            select_best_model(
                np.concatenate([subsample.is_case[split.test] for split in splits]), risks
            )
        )
    return picks


def evaluate_groups(
    dataset: TabularDataset, result: CrossValidationResult
) -> dict[str, HeldOutGroupResult]:
    table = {}
    for split, pick in zip(result.splits, result.picks, strict=True):
        group, risks = dataset[split.test], result.risks[pick][split.test]
        assert group.groups is not None
        table[str(group.groups[0])] = HeldOutGroupResult(
            rows=len(group),
            cases=int(group.is_case.sum()),
            picked=pick,
            accuracy=estimate_proportion(group.is_case == (risks >= THRESHOLD), group.cluster_ids),
            auroc=compute_auroc_interval(group.is_case, risks, group.cluster_ids),
            mean_risk=float(risks.mean()),
            auroc_by_model={
                name: float(compute_auroc(group.is_case, all_risks[split.test]))
                for name, all_risks in result.risks.items()
            },
        )
    return table


def evaluate_naive_split(
    dataset: TabularDataset, names: Sequence[str], config: PipelineConfig, progress: Progress
) -> NaiveSplitResult:
    from sklearn.model_selection import train_test_split

    rows = train_test_split(
        np.arange(len(dataset)), test_size=NAIVE_TEST_FRACTION, random_state=NAIVE_SEED
    )
    train, test = (dataset[part] for part in rows)
    risks = {
        name: config.fit(name, train).predict_risk(test.values)
        for name in progress.track("Trying a naive split", names)
    }
    return NaiveSplitResult(
        test_rows=len(test),
        leaked_rows=int(np.isin(test.cluster_ids, train.cluster_ids).sum()),
        accuracy={
            name: float(np.mean((r >= THRESHOLD) == test.is_case)) for name, r in risks.items()
        },
        auroc={name: float(compute_auroc(test.is_case, r)) for name, r in risks.items()},
    )


def describe_subsampling(row_count: int, names: Sequence[str]) -> list[str]:
    notes = [
        f"{ESTIMATORS[name].title} does not scale to {row_count:,} rows. It learns from a random "
        f"{ESTIMATORS[name].max_rows:,}, and is tested on every held-out row."
        for name in names
        if row_count > ESTIMATORS[name].max_rows
    ]
    if row_count > MAX_SELECTION_ROWS and len(names) > 1:
        notes.append(f"Each fold picks its model on a subsample of {MAX_SELECTION_ROWS:,} rows.")
    return notes
