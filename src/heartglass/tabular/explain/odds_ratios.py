"""Adjusted odds ratios, from one unpenalised logistic regression on all features."""

import warnings

import numpy as np
import pandas as pd

from heartglass.stats.intervals import Z_95, compute_standard_error
from heartglass.tabular.data.dataset import TabularDataset
from heartglass.tabular.modeling.preprocessing import TabularPreprocessor

# Negligible for an identifiable term, but keeps the fit finite under separation or collinearity.
_RIDGE = 1e-4
# The standard error of a standardised term is this large only if the data do not determine it.
_MAX_STANDARD_ERROR = 5
_MAX_TERMS = 600


def compute_odds_ratios(dataset: TabularDataset, preprocessor: TabularPreprocessor) -> pd.DataFrame:
    """A row per term: a numeric feature per unit, or a level against the most frequent level.

    `odds_ratio`, `low` and `high` are NaN for a term that the data do not determine.
    """
    from sklearn.linear_model import LogisticRegression

    cleaned = np.clip(preprocessor.impute(dataset.values), preprocessor.low, preprocessor.high)
    terms, columns = [], []
    for feature, values in zip(dataset.columns, cleaned.T, strict=True):
        if not feature.levels:
            terms.append((feature.name, f"per {feature.unit or 'unit'}", values.std() or 1))
            columns.append((values - values.mean()) / terms[-1][2])
            continue
        reference, *levels = pd.Series(values).value_counts().index
        for level in sorted(levels):
            contrast = f"{feature.format_value(level)} against {feature.format_value(reference)}"
            terms.append((feature.name, contrast, 1))
            columns.append(values == level)
    table = pd.DataFrame(terms, columns=["column", "contrast", "scale"]).set_index("column")
    scales = table.pop("scale").to_numpy(float)
    if len(terms) > _MAX_TERMS:
        return table.assign(odds_ratio=np.nan, low=np.nan, high=np.nan)

    design = np.column_stack([*columns, np.ones(len(dataset))])
    model = LogisticRegression(alpha=_RIDGE / len(design), solver="newton-cholesky", tol=1e-8)
    with warnings.catch_warnings(action="ignore"):
        model.set_params(fit_intercept=False).fit(design, dataset.is_case)
    fitted = model.predict_proba(design)[:, 1]
    information = design.T * (fitted * (1 - fitted)) @ design
    covariance = np.linalg.inv(information + _RIDGE * np.eye(len(information)))
    errors = np.sqrt(np.diag(covariance))
    if len(set(dataset.cluster_ids)) < len(dataset):
        influences = covariance @ (design.T * (dataset.is_case - fitted))
        errors = np.maximum(
            errors, [compute_standard_error(row, dataset.cluster_ids) for row in influences]
        )
    slopes = np.where(errors < _MAX_STANDARD_ERROR, model.coef_[0], np.nan)[:-1]
    with np.errstate(over="ignore"):
        low, value, high = np.exp((slopes + np.c_[[-Z_95, 0, Z_95]] * errors[:-1]) / scales)
    return table.assign(odds_ratio=value, low=low, high=high)
