"""The options of an audit, validated before the first ECG is read."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from enum import StrEnum, auto
from typing import Any

from heartglass.datasets.cohort import Cohort
from heartglass.errors import HeartglassError, check_choice
from heartglass.files import PathLike
from heartglass.models.model import Model
from heartglass.validation.acceptance import parse_criterion

_SEQUENCE_FIELDS = ("folds", "accept", "compare", "subgroups", "cutoffs", "layers", "skip")


class AuditSection(StrEnum):
    """The optional sections of a dossier."""

    CONCEPTS = auto()
    CASES = auto()
    GRADING = auto()
    PHENOTYPES = auto()
    ROBUSTNESS = auto()


@dataclass(frozen=True, kw_only=True)
class AuditConfig:
    # The model's label to test, if it is not the target's own name.
    output: str | None = None
    # Overrides the card's threshold: a fixed value, or this sensitivity on `development`.
    threshold: float | None = None
    sensitivity: float | None = None
    # An independent cohort, on which the phenotypes are also fitted.
    development: Cohort | PathLike | None = None

    # Without either, a cohort that has a test split is audited on that. "all" takes every row.
    split: str | None = None
    folds: Sequence[int] | None = None
    limit: int | None = None
    gate: bool = True
    keep_seen: bool = False

    accept: Sequence[str] = ()
    # Models, and columns or rules on them.
    compare: Sequence[Model | str] = ()
    subgroups: Sequence[str] = ()
    cutoffs: Sequence[float] | None = None
    expected_auroc: float = 0.85
    lowest_auroc: float = 0.75

    concepts: Cohort | PathLike | None = None
    layers: Sequence[str] = ()
    noise: PathLike | None = None
    skip: Sequence[str] = ()
    seed: int = 0

    # Parallel execution: the address of a Dask scheduler, or a number of local processes.
    scheduler: str | None = None
    workers: int | None = None

    def __post_init__(self) -> None:
        for name in _SEQUENCE_FIELDS:
            if (value := getattr(self, name)) is not None:
                is_scalar = isinstance(value, str) or not hasattr(value, "__iter__")
                object.__setattr__(self, name, (value,) if is_scalar else tuple(value))
        for section in self.skip:
            check_choice("skip", section, [member.value for member in AuditSection])
        if self.workers is not None and self.workers < 1:
            raise HeartglassError(f"workers must be 1 or more; got {self.workers}.")
        for criterion in self.accept:
            parse_criterion(criterion)
        if self.sensitivity is not None:
            if self.development is None or self.threshold is not None:
                raise HeartglassError(
                    "a threshold is never fitted on the audited cohort. Give --sensitivity with "
                    "other patients in --development, or give --threshold alone."
                )
            if not 0 < self.sensitivity <= 1:
                raise HeartglassError(
                    f"sensitivity must be in (0, 1], such as 0.9; got {self.sensitivity}."
                )
        if not 0.5 <= self.lowest_auroc < self.expected_auroc < 1:
            raise HeartglassError(
                "lowest_auroc must be 0.5 or more, and under expected_auroc, which is under 1; "
                f"got {self.lowest_auroc} and {self.expected_auroc}."
            )
        if not isinstance(self.seed, int) or not 0 <= self.seed < 2**32:
            raise HeartglassError(f"seed must be an integer in [0, 2**32); got {self.seed!r}.")

    @classmethod
    def from_options(cls, options: dict[str, Any]) -> AuditConfig:
        for name in options:
            check_choice("an option of audit", name, [field.name for field in fields(cls)])
        return cls(**options)
