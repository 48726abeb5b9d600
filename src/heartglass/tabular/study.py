"""`RiskStudy`, the result of `risk`."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from heartglass.files import PathLike, write_atomically
from heartglass.results import NOT_SERIALIZED, Provenance, Result
from heartglass.tabular.data.checks import FeatureAssociation
from heartglass.tabular.data.dataset import DataIssue
from heartglass.tabular.explain.cases import CaseExplanation
from heartglass.tabular.explain.importance import FeatureImportance
from heartglass.tabular.modeling.estimators import ESTIMATORS
from heartglass.tabular.modeling.metrics import RiskMetrics
from heartglass.tabular.modeling.model_selection import HeldOutGroupResult, NaiveSplitResult
from heartglass.tabular.outputs import check_output_directory, write_table
from heartglass.tabular.serialization import FILE_NAME, RiskModel

FILES = ("report.html", "study.json", "predictions.csv", FILE_NAME)


@dataclass(frozen=True, eq=False, kw_only=True)
class RiskStudy(Result):
    """`honest` is the nested cross-validation estimate of `model`'s performance.

    `models` has each estimator's cross-validated metrics; their maximum is optimistically biased.
    `naive` is set if rows repeat, and `groups` under leave-one-group-out. `importance` covers the
    `chosen` model and the best tree ensemble. `predictions` has every model's out-of-fold risks.
    """

    target: str
    rows: int
    rows_used: int
    duplicate_rows: int
    findings: tuple[DataIssue, ...]
    directions: tuple[FeatureAssociation, ...]
    statistics: pd.DataFrame
    correlations: pd.DataFrame
    validation: str
    models: dict[str, RiskMetrics]
    chosen: str
    picks: tuple[str, ...]
    honest: RiskMetrics
    naive: NaiveSplitResult | None
    groups: dict[str, HeldOutGroupResult]
    by_age: pd.DataFrame | None
    importance: dict[str, FeatureImportance]
    odds_ratios: pd.DataFrame
    cases: tuple[CaseExplanation, ...]
    tree: str | None
    notes: tuple[str, ...]
    provenance: Provenance
    predictions: pd.DataFrame = field(repr=False, metadata=NOT_SERIALIZED)
    model: RiskModel = field(repr=False, metadata=NOT_SERIALIZED)
    inputs: tuple[Path, ...] = field(repr=False, metadata=NOT_SERIALIZED)

    @property
    def headline(self) -> str:
        accuracy, auroc = (self.honest.get_interval(name) for name in ("accuracy", "auroc"))
        return f"Expect accuracy {accuracy:.2f} and AUROC {auroc:.2f} on new patients"

    @property
    def naive_claim(self) -> str | None:
        if self.naive is None:
            return None
        accuracy = self.naive.accuracy
        top = [name for name in accuracy if accuracy[name] == max(accuracy.values())]
        return (
            f"A naive split of the rows would have claimed accuracy {accuracy[top[0]]:.1%} "
            f"({', '.join(ESTIMATORS[name].title for name in top)}), with "
            f"{self.naive.leaked_rows:,} of its {self.naive.test_rows:,} test rows from patients "
            "that it trained on."
        )

    def save(self, folder: PathLike) -> Path:
        """Write report.html, study.json, predictions.csv and model.npz."""
        directory = check_output_directory(folder, FILES, self.inputs)
        page, data, table, model = (directory / name for name in FILES)
        self.model.save(model)
        write_atomically(data, json.dumps(self.to_dict()))
        write_table(table, self.predictions)
        self.to_html(page)
        self.save_figures(directory)
        return directory
