"""Global feature importance by SHAP, LIME, permutation and the model's built-in measure."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from heartglass.results import NOT_SERIALIZED
from heartglass.stats.roc import compute_auroc
from heartglass.tabular.data.dataset import TabularDataset
from heartglass.tabular.explain.lime import TabularLime
from heartglass.tabular.explain.shap_values import (
    compute_shap_interactions,
    compute_shap_values,
    is_exact,
    limit_row_count,
)
from heartglass.tabular.modeling.folds import RowSplit
from heartglass.tabular.modeling.pipeline import RiskPipeline
from heartglass.tabular.modeling.predictors import LinearPredictor
from heartglass.tabular.modeling.trees import TreeEnsemble

if TYPE_CHECKING:
    from heartglass.tabular.serialization import RiskModel

# Sample sizes. Sampled SHAP evaluates the model thousands of times per row.
_EXACT_ROWS, _SAMPLED_ROWS, _PAIRED_ROWS, _LIME_ROWS, _PERMUTATION_ROWS = 1000, 96, 32, 60, 4000
_PAIRED_COLUMNS = 6
_PERMUTATION_REPEATS, _LIME_SAMPLES = 5, 32
# Limit on the cells that LIME or permutation scores; a wide table uses fewer rows.
_MAX_CELLS = 4 * 10**7


@dataclass(frozen=True, eq=False)
class FeatureImportance:
    """`table` has one row per feature, sorted by SHAP; `agreement` has its rank correlations.

    `shap` and `interactions` are mean absolute values in `unit`, `lime` is the mean absolute
    coefficient in probability, `permutation` is the drop in held-out AUROC and `built_in` sums to
    1. `shap_values` and the feature `values` have one row per sampled patient.
    """

    unit: str
    base: float
    exact: bool
    shap_error: float
    table: pd.DataFrame
    agreement: pd.DataFrame
    interactions: pd.DataFrame
    shap_values: pd.DataFrame = field(repr=False, metadata=NOT_SERIALIZED)
    values: pd.DataFrame = field(repr=False, metadata=NOT_SERIALIZED)


def compute_importance(
    model: RiskModel,
    dataset: TabularDataset,
    splits: Sequence[RowSplit],
    pipelines: Sequence[RiskPipeline],
    seed: int,
) -> FeatureImportance:
    pipeline, names, exact = model.pipeline, dataset.names, is_exact(model.pipeline)
    sample = dataset.sample(
        _EXACT_ROWS if exact else limit_row_count(_SAMPLED_ROWS, len(names)), seed
    )
    shap = compute_shap_values(pipeline, sample.values, model.background, seed=seed)
    mean_abs_shap = np.abs(shap.values).mean(axis=0)
    order = np.argsort(-mean_abs_shap, kind="stable")
    losses = compute_permutation_importance(dataset, splits, pipelines, seed)
    table = pd.DataFrame(
        {
            "shap": mean_abs_shap,
            "lime": _compute_mean_lime(model, dataset, seed),
            "permutation": losses.mean(axis=0),
            "permutation_sd": losses.std(axis=0, ddof=1),
            "built_in": _get_built_in_importance(pipeline, shap.values),
        },
        pd.Index(names, name="column"),
    ).dropna(axis=1, how="all")
    paired = order[:_PAIRED_COLUMNS].tolist()
    rows = (sample if exact else sample.sample(_PAIRED_ROWS, seed)).values
    pairs = np.abs(compute_shap_interactions(pipeline, rows, model.background, paired)).mean(axis=0)
    top, index = table.index[paired], pd.Index(sample.row_numbers, name="row")
    return FeatureImportance(
        unit=pipeline.unit,
        base=shap.base,
        exact=not shap.errors.any(),
        shap_error=float(np.sqrt(np.mean(shap.errors**2))),
        table=table.iloc[order],
        agreement=table.drop(columns="permutation_sd").corr("spearman").rename_axis("method"),
        interactions=pd.DataFrame(pairs, top.rename("interaction of"), list(top)),
        shap_values=pd.DataFrame(shap.values, index, names),
        values=pd.DataFrame(sample.values, index, names),
    )


def compute_permutation_importance(
    dataset: TabularDataset,
    splits: Sequence[RowSplit],
    pipelines: Sequence[RiskPipeline],
    seed: int,
) -> np.ndarray:
    """Return the drop in held-out AUROC when each feature is permuted, (repeats, features)."""
    rng, feature_count = np.random.default_rng(seed), len(dataset.columns)
    max_rows = int(
        np.clip(_MAX_CELLS // (_PERMUTATION_REPEATS * feature_count**2), 300, _PERMUTATION_ROWS)
    )
    used = np.isin(dataset.row_numbers, dataset.sample(max_rows, seed).row_numbers)
    folds = [(dataset[used & s.test], m) for s, m in zip(splits, pipelines, strict=True)]
    folds = [(test_set, model) for test_set, model in folds if len(test_set)]
    is_case = np.concatenate([test_set.is_case for test_set, _ in folds])

    def compute_aurocs(column: int | None) -> list[np.ndarray]:
        risks = []
        for test_set, model in folds:
            values = np.tile(test_set.values, (_PERMUTATION_REPEATS, 1, 1))
            if column is not None:
                values[..., column] = rng.permuted(values[..., column], axis=1)
            risks.append(
                model.predict_risk(values.reshape(-1, feature_count)).reshape(
                    _PERMUTATION_REPEATS, -1
                )
            )
        return [compute_auroc(is_case, shuffle) for shuffle in np.hstack(risks)]

    return (
        np.array(compute_aurocs(None)) - [compute_aurocs(column) for column in range(feature_count)]
    ).T


def _compute_mean_lime(model: RiskModel, dataset: TabularDataset, seed: int) -> np.ndarray:
    max_rows = int(np.clip(_MAX_CELLS // (_LIME_SAMPLES * len(model.columns) ** 2), 10, _LIME_ROWS))
    lime = TabularLime(model.columns, model.quantiles)
    rows = model.pipeline.preprocessor.impute(dataset.sample(max_rows, seed).values)
    fits = [
        lime.explain(
            model.pipeline.predict_risk, row, sample_count=_LIME_SAMPLES, seed=seed + index
        )
        for index, row in enumerate(rows)
    ]
    return np.abs([fit.slopes for fit in fits]).mean(axis=0)


def _get_built_in_importance(model: RiskPipeline, shap: np.ndarray) -> np.ndarray:
    if isinstance(model.predictor, TreeEnsemble):
        return model.predictor.gains
    if isinstance(model.predictor, LinearPredictor):
        # The SD of a feature's linear term equals its standardised coefficient.
        return shap.std(axis=0) / (shap.std(axis=0).sum() or 1)
    return np.full(shap.shape[1], np.nan)
