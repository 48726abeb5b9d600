"""Example ECGs of each concept: from labels, from measurement rules, or from directories."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from heartglass.datasets.cohort import Cohort
from heartglass.errors import HeartglassError
from heartglass.validation.ecg_features import MEASUREMENT_COLUMNS

# The nine concepts of the LVSD study, as labels of the vocabulary.
CONCEPTS = {
    "AF": ("AFIB", "AFLT"),
    "LBBB": ("CLBBB",),
    "RBBB": ("CRBBB",),
    "Left axis deviation": ("LAD",),
    "Right axis deviation": ("RAD",),
    "Prolonged QT": ("LNGQT",),
    "Conduction disorder": ("IVCD",),
    "Abnormal Q wave": ("QWAVE",),
    "Abnormal T wave": ("NDT", "TAB_", "INVT", "LOWT", "NT_"),
}
RANDOM = "random"
MIN_CONCEPT_EXAMPLES, MIN_RANDOM_EXAMPLES = 8, 20
_TARGET_EXAMPLES, _MAX_EXAMPLES, _MAX_RANDOM_EXAMPLES = 20, 200, 400
_ECG_SUFFIXES = (".hea", ".dcm", ".csv", ".tsv", ".txt", ".xml", ".edf", ".scp")


@dataclass(frozen=True, eq=False)
class ConceptSource:
    """`present` marks the ECGs with each concept. `origins` gives the source of each column."""

    cohort: Cohort
    present: pd.DataFrame
    origins: dict[str, str]

    def select_examples(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Rows for each concept, fewest other concepts first, and `RANDOM` rows that have none."""
        order = rng.permutation(len(self.present))
        counts = self.present.sum(axis=1).to_numpy()
        order = order[np.argsort(counts[order], kind="stable")]
        # One ECG per patient, so that no patient is in both a probe's train and holdout sets.
        patient_ids = pd.Series(self.cohort.patients[order], order)
        rows_by_concept = {}
        for name, column in self.present.items():
            rows = patient_ids[column.to_numpy()[order]].drop_duplicates().index
            # Examples with several concepts confound the effect: use them only to reach the target.
            exclusive_count = int(np.sum(counts[rows] == 1))
            rows_by_concept[str(name)] = rows[
                : np.clip(exclusive_count, _TARGET_EXAMPLES, _MAX_EXAMPLES)
            ]
        rows_by_concept[RANDOM] = (
            patient_ids[counts[order] == 0].drop_duplicates().index[:_MAX_RANDOM_EXAMPLES]
        )
        return {name: rows.to_numpy() for name, rows in rows_by_concept.items()}


def _detect_concepts_by_rule(features: pd.DataFrame) -> pd.DataFrame:
    """Apply the diagnostic criteria to the measurements, with the axis limits of the AHA (2009)."""

    def matches_labels(labels: tuple[str, ...]) -> pd.Series:
        return features["criteria"].map(lambda met: any(label in met for label in labels))

    axis = features[MEASUREMENT_COLUMNS["axis"]]
    rules = {"Left axis deviation": axis.between(-90, -30), "Right axis deviation": axis > 90}
    return pd.DataFrame(
        {name: rules.get(name, matches_labels(labels)) for name, labels in CONCEPTS.items()}
    )


def from_cohort(cohort: Cohort, features: pd.DataFrame | None = None) -> ConceptSource:
    """Detect each concept by label, or by measurement rule if there are too few labels."""
    table, by_rule = cohort.table, None if features is None else _detect_concepts_by_rule(features)
    present, origins = {}, {}
    for name, labels in CONCEPTS.items():
        present[name], origins[name] = (table.filter(labels) == 1).any(axis=1), "labels"
        if by_rule is not None and present[name].sum() < min(
            MIN_CONCEPT_EXAMPLES, by_rule[name].sum()
        ):
            present[name], origins[name] = by_rule[name], "measurement rule"
    return ConceptSource(cohort, pd.DataFrame(present), origins)


def _list_ecg_files(directory: Path) -> Iterator[Path]:
    return (path for path in sorted(directory.rglob("*")) if path.suffix.lower() in _ECG_SUFFIXES)


def has_concept_directories(path: Path) -> bool:
    return (path / RANDOM).is_dir()


def from_directories(path: Path, reading: dict[str, object]) -> ConceptSource:
    """Read one subdirectory per concept, and one named `RANDOM` with none of the concepts."""
    rows = [
        (f, directory.name)
        for directory in sorted(path.iterdir())
        for f in _list_ecg_files(directory)
    ]
    table = pd.DataFrame(rows, columns=["path", "concept"]).assign(patient=range(len(rows)))
    present = pd.get_dummies(table["concept"]).drop(columns=RANDOM, errors="ignore")
    if present.empty:
        raise HeartglassError(f"{path}: `concepts` needs a subdirectory of ECGs per concept.")
    cohort = Cohort(table, path.name, reading=reading)
    return ConceptSource(cohort, present, dict.fromkeys(present, "folder"))
