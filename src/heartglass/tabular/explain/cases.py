"""One patient's risk, explained by SHAP and by LIME."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from heartglass.errors import HeartglassError
from heartglass.tabular.explain.lime import TabularLime
from heartglass.tabular.explain.shap_values import CASE_EVALUATIONS, compute_shap_values

if TYPE_CHECKING:
    from heartglass.tabular.serialization import RiskModel

LIME_RUNS, LIME_TOP_K = 5, 5
MAX_CASES = 200


@dataclass(frozen=True, eq=False)
class CaseExplanation:
    """`columns` has `value`, `shap`, `shap_error`, `condition`, `lime` and `lime_sd` per feature.

    SHAP values sum to `score - base`, in `unit`; LIME coefficients are in probability.
    `lime_agreement` is the mean overlap of the top five features between two LIME runs.
    """

    row: int
    title: str
    risk: float
    base: float
    score: float
    unit: str
    columns: pd.DataFrame
    lime_r_squared: float
    lime_agreement: float


def find_row_indices(requested: Sequence[int], row_numbers: np.ndarray) -> list[int]:
    """Return the index in `row_numbers` (sorted, 1-based) of each `requested` row number."""
    if len(requested) > MAX_CASES:
        raise HeartglassError(f"--explain takes up to {MAX_CASES} rows; got {len(requested)}.")
    for row in requested:
        if row not in row_numbers:
            raise HeartglassError(
                f"--explain {row}: there is no such row, or it was excluded. "
                f"Row numbers start at 1 below the header and end at {row_numbers.max()}."
            )
    return [int(np.searchsorted(row_numbers, row)) for row in requested]


def explain_case(
    model: RiskModel, values: np.ndarray, row: int, title: str, seed: int
) -> CaseExplanation:
    pipeline, lime = model.pipeline, TabularLime(model.columns, model.quantiles)
    shap = compute_shap_values(
        pipeline, values[None], model.background, evaluations=CASE_EVALUATIONS, seed=seed
    )
    imputed = pipeline.preprocessor.impute(values)
    runs = [
        lime.explain(pipeline.predict_risk, imputed, seed=seed + run) for run in range(LIME_RUNS)
    ]
    slopes = np.array([run.slopes for run in runs])
    top_features = [set(np.argsort(-np.abs(run), kind="stable")[:LIME_TOP_K]) for run in slopes]
    table = {
        "value": [
            f"missing, taken as {column.format_value(imputed_value)}"
            if np.isnan(raw) and not column.levels
            else column.format_value(raw)
            for column, raw, imputed_value in zip(model.columns, values, imputed, strict=True)
        ],
        "shap": shap.values[0],
        "shap_error": shap.errors[0],
        "condition": lime.format_conditions(imputed),
        "lime": slopes.mean(axis=0),
        "lime_sd": slopes.std(axis=0, ddof=1),
    }
    score = pipeline.score(values[None])
    return CaseExplanation(
        row=int(row),
        title=title,
        risk=float(pipeline.to_risk(score)[0]),
        base=shap.base,
        score=float(score[0]),
        unit=pipeline.unit,
        columns=pd.DataFrame(table, pd.Index(model.names, name="column")),
        lime_r_squared=float(np.mean([run.r_squared for run in runs])),
        lime_agreement=float(
            np.mean([len(a & b) / len(a) for a, b in combinations(top_features, 2)])
        ),
    )
