"""Performance by age, sex, history and ECG pattern."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from heartglass.clinical.vocabulary import get_display_name
from heartglass.stats.diagnostic import (
    compute_auroc_influence,
    compute_auroc_interval,
    count_minority_patients,
)
from heartglass.stats.group_comparison import is_binary, is_categorical
from heartglass.stats.intervals import (
    Interval,
    apply_holm_correction,
    compute_p_value,
    compute_standard_error,
    estimate_proportion,
)
from heartglass.validation.ecg_features import MEASUREMENT_COLUMNS
from heartglass.validation.study import AuditStudy

MIN_CLASS_SIZE = 5
# DeLong's variance is underestimated in smaller samples, which invalidates the test.
_MIN_TEST_CLASS_SIZE = 10
_CUTOFFS = {"age": 65, MEASUREMENT_COLUMNS["heart_rate"]: 100, MEASUREMENT_COLUMNS["qrs"]: 120}


@dataclass(frozen=True, kw_only=True)
class SubgroupPerformance:
    """`gap` is its AUROC minus that of the other levels, and `p` tests it, adjusted by Holm."""

    variable: str
    level: str
    ecgs: int
    cases: int
    auroc: Interval
    sensitivity: Interval
    specificity: Interval
    gap: float
    p: float


def _format_binary(values: pd.Series) -> pd.Series:
    return values.astype(float).map({1.0: "yes", 0.0: "no"})


def _list_groupings(study: AuditStudy, rules: Sequence[str]) -> Iterator[tuple[str, pd.Series]]:
    table = study.cohort.table
    for name, column in study.variables.items():
        if name == study.target.column:
            continue
        if name in _CUTOFFS and pd.api.types.is_numeric_dtype(column):
            levels = np.where(
                column >= _CUTOFFS[name], f"{_CUTOFFS[name]} or more", f"under {_CUTOFFS[name]}"
            )
            yield name, pd.Series(levels, table.index).where(column.notna())
        elif is_binary(column):
            yield name, _format_binary(column)
        elif is_categorical(column):
            yield name, column
    if "AFIB" in study.cohort.labels and study.target.column != "AFIB":
        yield get_display_name("AFIB"), _format_binary(table["AFIB"])
    for rule in map(study.cohort.target, rules):
        yield str(rule), _format_binary(pd.Series(rule.truth(table)))


def list_subgroups(
    study: AuditStudy, rules: Sequence[str]
) -> Iterator[tuple[str, str, np.ndarray, np.ndarray]]:
    """Yield (variable, level, mask of its ECGs, mask of the variable's other levels)."""
    for variable, levels in _list_groupings(study, rules):
        for level in sorted(levels.dropna().unique()) if levels.nunique() > 1 else ():
            rows = (levels == level).to_numpy()
            yield variable, level, rows, levels.notna().to_numpy() & ~rows


def _count_minority(study: AuditStudy, rows: np.ndarray) -> int:
    return count_minority_patients(study.y_true[rows], study.patient_ids[rows])


def _test_auroc_difference(
    study: AuditStudy, inside: np.ndarray, outside: np.ndarray
) -> tuple[float, float]:
    if min(_count_minority(study, inside), _count_minority(study, outside)) < _MIN_TEST_CLASS_SIZE:
        return np.nan, np.nan
    gap, influence = 0.0, np.zeros(len(inside))
    for sign, rows in ((1, inside), (-1, outside)):
        area, group_influence = compute_auroc_influence(
            study.y_true[rows], study.risks[rows], study.patient_ids[rows]
        )
        gap, influence[rows] = gap + sign * area, sign * group_influence
    return gap, compute_p_value(gap, compute_standard_error(influence, study.patient_ids))


def evaluate_subgroups(study: AuditStudy, rules: Sequence[str] = ()) -> list[SubgroupPerformance]:
    """`rules` adds groupings such as "ntprobnp>=158"."""
    y_true, patient_ids, is_correct = study.y_true, study.patient_ids, study.y_true == study.y_pred
    results = []
    for variable, level, rows, other_rows in list_subgroups(study, rules):
        area = compute_auroc_interval(y_true[rows], study.risks[rows], patient_ids[rows])
        gap, p = _test_auroc_difference(study, rows, other_rows)
        cases, controls = rows & y_true, rows & ~y_true
        results.append(
            SubgroupPerformance(
                variable=variable,
                level=level,
                ecgs=int(rows.sum()),
                cases=int(cases.sum()),
                auroc=area if _count_minority(study, rows) >= MIN_CLASS_SIZE else Interval(),
                sensitivity=estimate_proportion(is_correct[cases], patient_ids[cases]),
                specificity=estimate_proportion(is_correct[controls], patient_ids[controls]),
                gap=gap,
                p=p,
            )
        )
    # The two levels of a variable make one test, not two.
    tests = {(row.variable, row.p): row.p for row in results if not np.isnan(row.p)}
    adjusted = dict(
        zip(tests, apply_holm_correction(np.array([*tests.values()])).tolist(), strict=True)
    )
    return [replace(row, p=adjusted.get((row.variable, row.p), np.nan)) for row in results]
