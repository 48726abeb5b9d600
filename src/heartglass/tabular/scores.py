"""Scoring and explaining new patients with a saved model."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from heartglass.errors import HeartglassError
from heartglass.files import PathLike, write_atomically
from heartglass.results import NOT_SERIALIZED, Provenance, Result
from heartglass.tables.cells import normalize_column_name
from heartglass.tables.schema.value_ranges import MAX_DISCRETE_VALUES
from heartglass.tabular.data.columns import OTHER_LEVEL, FeatureColumn
from heartglass.tabular.data.reading import (
    TableSource,
    find_column,
    list_source_paths,
    prefix_errors_with_source,
    read_patient_cells,
)
from heartglass.tabular.explain.cases import CaseExplanation, explain_case, find_row_indices
from heartglass.tabular.explain.shap_values import compute_shap_values, is_exact, limit_row_count
from heartglass.tabular.modeling.metrics import THRESHOLD
from heartglass.tabular.outputs import check_output_directory, write_table

if TYPE_CHECKING:
    from heartglass.tabular.serialization import RiskModel

FILES = ("scores.html", "scores.csv", "scores.json")
_DEFAULT_CASE_COUNT, _MAX_SAMPLED_ROWS = 20, 200
# Alternative units (mg/dL and mmol/L, days and years) differ by more than this factor.
_UNIT_MISMATCH_FACTOR = 3


@dataclass(frozen=True, eq=False, kw_only=True)
class RiskScores(Result):
    """`scores` has each row's `risk`, predicted class (`call`) and `cautions`.

    A row's `shap` values sum to its score minus `base`, in `unit`.
    """

    model: str
    meaning: str
    scores: pd.DataFrame
    shap: pd.DataFrame
    base: float
    unit: str
    cases: tuple[CaseExplanation, ...]
    notes: tuple[str, ...]
    provenance: Provenance
    inputs: tuple[Path, ...] = field(repr=False, metadata=NOT_SERIALIZED)

    def save(self, folder: PathLike) -> Path:
        """Write scores.html, scores.csv and scores.json."""
        directory = check_output_directory(folder, FILES, self.inputs)
        page, table, data = (directory / name for name in FILES)
        self.to_html(page)
        write_table(table, self.scores.join(self.shap))
        write_atomically(data, json.dumps(self.to_dict()))
        return directory


def score_table(
    model: RiskModel,
    table: TableSource,
    explain: Sequence[int] | None,
    patient: str | None,
    names: Sequence[str],
    missing: Sequence[str | float],
    seed: int,
) -> RiskScores:
    cells = read_patient_cells(table, model.names, names, missing)
    with prefix_errors_with_source(table):
        values, cautions = _parse_features(model, cells)
        rows = np.arange(1, len(cells) + 1)
        patient = patient and find_column("--patient", patient, cells)
        requested = None if explain is None else find_row_indices(explain, rows)
    pipeline, index = model.pipeline, pd.Index(rows, name="row")
    # A row with no values gets NaN, since its risk would come only from imputation.
    risks = np.where(np.isnan(values).all(axis=1), np.nan, pipeline.predict_risk(values))
    ranking = np.argsort(-risks, kind="stable")[: np.isfinite(risks).sum()]
    notes = list(model.card.cautions)
    max_rows = limit_row_count(_MAX_SAMPLED_ROWS, len(model.columns))
    if not is_exact(pipeline) and len(ranking) > max_rows:
        ranking = ranking[:max_rows]
        notes.append(f"This model's SHAP values are sampled, for the {max_rows} highest risks.")
    shap = compute_shap_values(pipeline, values[ranking], model.background, seed=seed)
    calls = np.select([risks >= THRESHOLD, risks < THRESHOLD], ["disease", "no disease"], "")
    scores = pd.DataFrame({"risk": risks, "call": calls, "cautions": cautions}, index)
    if patient:
        scores.insert(0, "patient", cells[patient].to_numpy())
    cases = [
        explain_case(model, values[row_index], rows[row_index], f"Row {rows[row_index]}", seed)
        for row_index in (ranking[:_DEFAULT_CASE_COUNT] if requested is None else requested)
        if np.isfinite(risks[row_index])
    ]
    return RiskScores(
        model=model.card.model,
        meaning=model.card.meaning,
        scores=scores,
        shap=pd.DataFrame(shap.values, index[ranking], model.names)
        .add_prefix("shap_")
        .sort_index(),
        base=shap.base,
        unit=pipeline.unit,
        cases=tuple(cases),
        notes=tuple(notes),
        provenance=Provenance(hashlib.sha256(values.tobytes()).hexdigest(), model.digest, seed),
        inputs=tuple(path.absolute() for path in list_source_paths(table)),
    )


def _parse_features(model: RiskModel, cells: pd.DataFrame) -> tuple[np.ndarray, list[str]]:
    """Return the feature matrix and each row's cautions."""
    if missing_columns := [
        name
        for name in model.names
        if normalize_column_name(name) not in map(normalize_column_name, cells)
    ]:
        raise HeartglassError(
            f"the model needs the columns {', '.join(missing_columns)}. Add them, with empty cells "
            "where a value is unknown."
        )
    cautions: list[list[str]] = [[] for _ in range(len(cells))]
    table = []
    for column, quantiles in zip(model.columns, model.quantiles, strict=True):
        raw = column.parse(cells[find_column("a column", column.name, cells)])
        _check_unit(column, raw, quantiles)
        table.append(values := column.mask_invalid(raw))
        is_outside_training = ((values < quantiles[0]) | (values > quantiles[-1])) & (
            not column.levels
        )
        flags = {
            "is missing": np.isnan(values) & ~column.is_out_of_range(raw),
            "is impossible, and counts as missing": column.is_out_of_range(raw),
            f"is outside the study's {quantiles[0]:g} to {quantiles[-1]:g}": is_outside_training,
        }
        if OTHER_LEVEL in column.levels:
            flags["is a rare or unknown category"] = values == column.levels.index(OTHER_LEVEL)
        for text, mask in flags.items():
            for row in np.flatnonzero(mask):
                cautions[row].append(f"{column.name} {text}")
    if not len(cells) or np.isnan(table).all():
        raise HeartglassError("no row has a value in any of the model's columns. Check the file.")
    return np.transpose(table), ["; ".join(row) for row in cautions]


def _check_unit(column: FeatureColumn, raw: np.ndarray, quantiles: np.ndarray) -> None:
    """Raise if most values are far outside the training range, which suggests another unit."""
    positive_values = raw[(raw > 0) & ~np.isin(raw, column.codes)]
    if (
        column.levels
        or not len(positive_values)
        or quantiles[0] <= 0
        or len(set(quantiles)) <= MAX_DISCRETE_VALUES
    ):
        return
    is_far = (positive_values < quantiles[0] / _UNIT_MISMATCH_FACTOR) | (
        positive_values > quantiles[-1] * _UNIT_MISMATCH_FACTOR
    )
    if is_far.mean() > 0.5:
        raise HeartglassError(
            f"{column.name} is about {np.median(positive_values):g} here, but was "
            f"{quantiles[0]:g} to {quantiles[-1]:g} in training. Convert it to the study's unit."
        )
