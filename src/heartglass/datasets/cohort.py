"""`Cohort`: a table of ECG files with their patients, labels and covariates."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

import numpy as np
import pandas as pd

from heartglass.datasets.targets import Target, find_cohort_column, parse_target
from heartglass.ecg import Ecg
from heartglass.errors import HeartglassError
from heartglass.formats import read

# Non-covariate columns. They may identify a patient, so results never include them.
STRUCTURAL_COLUMNS = (
    "path",
    "patient",
    "fold",
    "split",
    "ecg_time",
    "reference_time",
    "fingerprint",
)
# A numeric column with no more distinct values than this is a code, not a measurement.
_MAX_CODES = 10


class ExclusionKind(Enum):
    """Why records were excluded. Only `UNUSABLE` records were eligible for analysis."""

    UNUSABLE = auto()
    OTHER_FOLD = auto()
    NOT_SELECTED = auto()
    PATIENT_OVERLAP = auto()


@dataclass(frozen=True)
class Exclusion:
    reason: str
    records: tuple[str, ...]
    kind: ExclusionKind = ExclusionKind.UNUSABLE


@dataclass(frozen=True, eq=False, repr=False)
class Cohort:
    """`table` has a row per ECG, with `path`, `patient`, the `labels` and any covariates.

    Its index, `record`, is a dataset's record name or a manifest's line, and is safe to show.
    `dataset` names a known collection. `reading` holds options for `hg.read`.
    """

    table: pd.DataFrame
    name: str
    labels: tuple[str, ...] = ()
    dataset: str | None = None
    exclusions: tuple[Exclusion, ...] = ()
    notes: tuple[str, ...] = ()
    reading: Mapping[str, Any] = field(default_factory=dict)
    # The text column that `labels` were parsed from. It restates them, so it is no covariate.
    label_list_column: str | None = None

    def __len__(self) -> int:
        return len(self.table)

    def __repr__(self) -> str:
        return f"Cohort({self.name}; {len(self)} ECGs of {len(set(self.patients))} patients)"

    def __iter__(self) -> Iterator[Ecg]:
        """The ECGs in order, read one at a time."""
        return map(self.read, range(len(self)))

    @property
    def patients(self) -> np.ndarray:
        """An integer patient index for each ECG, in order of first appearance."""
        return np.asarray(pd.factorize(self.table["patient"])[0])

    @property
    def covariates(self) -> list[str]:
        excluded = (*STRUCTURAL_COLUMNS, *self.labels, self.label_list_column)
        return [name for name in self.table if name not in excluded]

    def read(self, position: int) -> Ecg:
        """One ECG, with the table's age and sex where it has them."""
        table = self.table
        ecg = read(table["path"].iat[position], **self.reading)
        age, sex = (table[k].iat[position] if k in table else None for k in ("age", "sex"))
        return replace(
            ecg,
            age=float(age) if isinstance(age, float | np.number) and age >= 0 else ecg.age,
            sex=sex if sex in ("male", "female") else ecg.sex,
        )

    def target(self, text: str) -> Target:
        """Parse a label such as "AFIB", or a rule on a column such as "lvef<=40"."""
        try:
            return parse_target(
                text, self.table.drop(columns=list(STRUCTURAL_COLUMNS), errors="ignore")
            )
        except HeartglassError as error:
            raise HeartglassError(f"{self.name}: {error}") from None

    def find_continuous_target(self, text: str) -> Target | None:
        """The numeric column `text` as a regression target; None for a label, a code or a rule."""
        try:
            column = find_cohort_column(text.strip(), self.table[self.covariates])
        except HeartglassError:
            return None
        values = self.table[column]
        is_continuous = pd.api.types.is_numeric_dtype(values) and values.nunique() > _MAX_CODES
        return Target(column) if is_continuous else None

    def truth(self, target: str | Target | None) -> np.ndarray:
        """1 or 0 for each ECG; NaN where the reference is missing.

        A continuous `Target` gives its values, and no target gives zeros.
        """
        if target is None:
            return np.zeros(len(self))
        return (self.target(target) if isinstance(target, str) else target).truth(self.table)

    def exclude_rows(
        self, dropped: Any, reason: str, kind: ExclusionKind = ExclusionKind.UNUSABLE
    ) -> Cohort:
        """Drop the rows where `dropped` is true, and record them in `exclusions` with `reason`."""
        mask = np.asarray(dropped, bool)
        if not mask.any():
            return self
        exclusion = Exclusion(reason, tuple(self.table.index[mask]), kind)
        return replace(self, table=self.table[~mask], exclusions=(*self.exclusions, exclusion))

    def in_folds(self, folds: Any) -> Cohort:
        """Only the rows whose `fold` is one of `folds`."""
        requested = [folds] if isinstance(folds, int) else list(folds)
        if "fold" not in self.table:
            raise HeartglassError(f"{self.name}: there is no fold column. Omit `folds`.")
        present = self.table["fold"].dropna().unique().tolist()
        if not requested or set(requested) - set(present):
            raise HeartglassError(
                f"{self.name}: folds must be among {', '.join(map(str, sorted(present)))}; "
                f"got {requested}."
            )
        fold_list = ", ".join(map(str, requested))
        return self.exclude_rows(
            ~self.table["fold"].isin(requested),
            f"Not in fold {fold_list}",
            ExclusionKind.OTHER_FOLD,
        )

    def sample(self, size: int, *, seed: int = 0) -> Cohort:
        """Sample at most `size` ECGs, taking all ECGs of a patient where `size` allows."""
        if size < 1:
            raise HeartglassError(f"`size` must be at least 1 ECG; got {size}.")
        patients = self.patients
        patient_rank = np.random.default_rng(seed).permutation(len(self))[patients]
        dropped = np.ones(len(self), bool)
        dropped[np.argsort(patient_rank, kind="stable")[:size]] = False
        return self.exclude_rows(
            dropped, f"Not in the random sample of {size}", ExclusionKind.NOT_SELECTED
        )
