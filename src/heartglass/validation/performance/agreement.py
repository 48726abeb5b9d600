"""Agreement of a regression model with its reference, overall and in subgroups."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from heartglass.results import NOT_SERIALIZED
from heartglass.stats.agreement import Agreement, compute_agreement
from heartglass.stats.intervals import MIN_INTERVAL_PATIENTS, Interval, estimate_mean
from heartglass.validation.performance.subgroups import list_subgroups
from heartglass.validation.study import AuditStudy


@dataclass(frozen=True)
class SubgroupAgreement:
    variable: str
    level: str
    ecgs: int
    mae: Interval
    bias: Interval


@dataclass(frozen=True, eq=False, kw_only=True)
class AgreementResult(Agreement):
    column: str
    subgroups: tuple[SubgroupAgreement, ...]
    references: np.ndarray = field(repr=False, metadata=NOT_SERIALIZED)
    estimates: np.ndarray = field(repr=False, metadata=NOT_SERIALIZED)


def evaluate_agreement(study: AuditStudy, subgroup_rules: Sequence[str]) -> AgreementResult:
    references, estimates = study.reference_values, study.classifier.to_outputs(study.risks)
    errors, patient_ids = estimates - references, study.patient_ids
    subgroups = tuple(
        SubgroupAgreement(
            variable,
            level,
            int(rows.sum()),
            estimate_mean(np.abs(errors[rows]), patient_ids[rows]),
            estimate_mean(errors[rows], patient_ids[rows]),
        )
        for variable, level, rows, _ in list_subgroups(study, subgroup_rules)
        if len(set(patient_ids[rows])) >= MIN_INTERVAL_PATIENTS
    )
    return AgreementResult(
        **vars(compute_agreement(references, estimates, patient_ids)),
        column=study.target.column,
        subgroups=subgroups,
        references=references,
        estimates=estimates,
    )
