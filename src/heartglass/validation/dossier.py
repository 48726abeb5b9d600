"""`Dossier`: the result of an audit, and its files."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from heartglass.errors import HeartglassError
from heartglass.files import PathLike, format_csv, write_atomically
from heartglass.grading.scorecard import Scorecard
from heartglass.results import NOT_SERIALIZED, Provenance, Result, to_json_data
from heartglass.validation.acceptance import AcceptanceResult
from heartglass.validation.binary_classifier import ThresholdedModel
from heartglass.validation.performance.agreement import AgreementResult
from heartglass.validation.performance.metrics import PerformanceResult
from heartglass.validation.robustness.evaluation import RobustnessResult
from heartglass.validation.study import CohortSummary
from heartglass.validation.transparency.cases import ExplainedEcg
from heartglass.validation.transparency.concept_reliance import TransparencyResult
from heartglass.validation.transparency.phenotypes import PhenotypeResult
from heartglass.validation.verdicts import AuditVerdict

HTML_FILENAME, JSON_FILENAME, TABLES_DIRECTORY = "dossier.html", "dossier.json", "tables"
_TABLE_NAMES = (
    *("acceptance", "flow", "exclusions", "baseline", "performance", "calibration", "cutoffs"),
    *("subgroups", "comparisons", "tcav", "grading", "phenotypes", "lead_findings", "reversals"),
    *("noise", "faults", "ecgs", "labels", "robustness"),
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Dossier(Result):
    """`skipped` gives the reason for each omitted section. `ecgs` has a row per ECG.

    `accepted` is None without criteria, and true only if every one is met. `performance` needs a
    yes/no reference, and `agreement` a regression model and a continuous one.
    """

    target: str | None
    model: ThresholdedModel = field(repr=False)
    verdicts: tuple[AuditVerdict, ...]
    acceptance: tuple[AcceptanceResult, ...]
    accepted: bool | None
    skipped: dict[str, str]
    cohort: CohortSummary = field(repr=False)
    model_description: dict[str, str] = field(repr=False)
    performance: PerformanceResult | None = field(repr=False)
    agreement: AgreementResult | None = field(repr=False)
    transparency: TransparencyResult | None = field(repr=False)
    cases: tuple[ExplainedEcg, ...] = field(repr=False)
    grading: Scorecard | None = field(repr=False)
    phenotypes: PhenotypeResult | None = field(repr=False)
    robustness: RobustnessResult | None = field(repr=False)
    provenance: Provenance = field(repr=False)
    ecgs: pd.DataFrame = field(repr=False, metadata=NOT_SERIALIZED)

    def to_dict(self) -> dict[str, Any]:
        """Without timings, so that the same audit gives the same data."""
        data = super().to_dict()
        for grade in data["grading"]["methods"].values() if self.grading else ():
            grade.pop("cpu_seconds", None)
        return data

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return every table by name. The table of a skipped section is empty."""
        performance = self.performance
        metrics = to_json_data(performance) or {}
        metrics |= to_json_data(self.agreement) or {}
        rows: dict[str, Iterable[Any]] = {
            "acceptance": self.acceptance,
            "performance": [
                {"figure": name, **metric}
                for name, metric in metrics.items()
                if isinstance(metric, dict) and "value" in metric
            ],
            "calibration": getattr(performance and performance.calibration, "bins", ()),
            "cutoffs": getattr(performance and performance.reference, "cutoffs", ()),
            "subgroups": getattr(performance or self.agreement, "subgroups", ()),
            "comparisons": getattr(performance, "comparisons", ()),
            "tcav": getattr(self.transparency, "tcav", ()),
            "grading": to_json_data(self.grading.to_frame().drop(columns="cpu_seconds"))
            if self.grading
            else (),
            "phenotypes": getattr(self.phenotypes, "table", ()),
            "lead_findings": to_json_data(getattr(self.phenotypes, "lead_findings", ())),
            **{k: getattr(self.robustness, k, ()) for k in ("reversals", "noise", "faults")},
        }
        tables = {name: build_table(items) for name, items in rows.items()}
        return self.cohort.build_tables(build_table) | tables | {"ecgs": self.ecgs.reset_index()}

    def save(self, folder: PathLike) -> Path:
        """Write the page, the JSON, the CSV tables and the figures, and return the page's path."""
        return save_dossier(self, self.tables(), folder)


def build_table(rows: Iterable[Any]) -> pd.DataFrame:
    return pd.json_normalize(to_json_data(list(rows)), sep="_").map(_format_cell)


def save_dossier(dossier: Result, tables: dict[str, pd.DataFrame], directory: PathLike) -> Path:
    root = check_output_directory(directory)
    data = json.dumps(dossier.to_dict(), indent=1, allow_nan=False)
    write_atomically(root / JSON_FILENAME, data + "\n")
    for name in _TABLE_NAMES:
        path = root / TABLES_DIRECTORY / f"{name}.csv"
        if len(tables.get(name, ())):
            write_atomically(path, format_csv(to_json_data(tables[name])))
        else:
            path.unlink(missing_ok=True)  # Stale output of an earlier audit.
    dossier.to_html(root / HTML_FILENAME)
    dossier.save_figures(root)
    return root / HTML_FILENAME


def _format_cell(value: Any) -> Any:
    return " ".join(map(str, value)) if isinstance(value, list) else value


def check_output_directory(directory: PathLike) -> Path:
    """Reject a directory with CSV tables that are not a dossier's, which `save` may overwrite."""
    root = Path(directory).expanduser()
    if any((root / TABLES_DIRECTORY).glob("*.csv")) and not (root / JSON_FILENAME).is_file():
        raise HeartglassError(
            f"{root / TABLES_DIRECTORY} holds tables that are not a dossier's. Choose another -o."
        )
    return root
