"""Training, development and test sets that share no patient."""

from itertools import product

import numpy as np
import pandas as pd

from heartglass.datasets.cohort import Cohort
from heartglass.errors import HeartglassError

SPLITS = ("train", "development", "test")
MIN_PATIENTS_PER_CLASS = 2


def split_by_patient(
    cohort: Cohort,
    y_true: pd.DataFrame,
    fractions: dict[str, float],
    is_pretraining_row: np.ndarray,
    seed: int,
) -> np.ndarray:
    """Return each row's split name, stratified by class and grouped by patient.

    `y_true` has a column of 1, 0 or NaN per target. A patient's stratum is their rarest label.
    A `split` column is respected; splits that it lacks are drawn with the given `fractions`.
    Rows in the pretrained model's training data are always assigned to "train".
    """
    patient_ids = cohort.patients
    splits = (
        _read_split_column(cohort)
        if "split" in cohort.table
        else np.full(len(cohort), "train", object)
    )
    splits[is_pretraining_row] = "train"
    predefined = set(cohort.table.get("split", ()))
    is_case = (y_true == 1).groupby(patient_ids).any().to_numpy()
    by_rarity = np.c_[is_case[:, np.argsort(is_case.sum(axis=0))], np.ones(len(is_case), bool)]
    strata = by_rarity.argmax(axis=1)
    unassigned = np.random.default_rng(seed).permutation(
        np.unique(patient_ids[(splits == "train") & ~is_pretraining_row])
    )
    for pool in (unassigned[strata[unassigned] == stratum] for stratum in np.unique(strata)):
        start = 0
        for name in [name for name in fractions if name not in predefined]:
            stop = start + max(round(fractions[name] * len(pool)), MIN_PATIENTS_PER_CLASS)
            splits[np.isin(patient_ids, pool[start:stop])], start = name, stop
    for name, (target, column) in product(SPLITS, y_true.items()):
        cases, controls = (
            len(set(patient_ids[(splits == name) & (column == label)])) for label in (1, 0)
        )
        if min(cases, controls) < MIN_PATIENTS_PER_CLASS:
            detail = (
                f" The `start_from` model was trained on {is_pretraining_row.sum()} of the ECGs."
                * bool(is_pretraining_row.any())
            )
            raise HeartglassError(
                f"{cohort.name}: the {name} set would have {cases} patients with {target} and "
                f"{controls} without, but needs {MIN_PATIENTS_PER_CLASS} of each.{detail} "
                "Use a larger cohort, or check its split column."
            )
    return splits


def _read_split_column(cohort: Cohort) -> np.ndarray:
    column = cohort.table["split"]
    if (is_invalid := ~column.isin(SPLITS)).any():
        raise HeartglassError(
            f"{cohort.name}: split is not one of {', '.join(SPLITS)} on {is_invalid.idxmax()}. "
            "Correct it, or delete the column to have the patients split at random."
        )
    spans_splits = column.groupby(cohort.patients).transform("nunique") > 1
    if spans_splits.any():
        rows = column[cohort.patients == cohort.patients[np.argmax(spans_splits)]].drop_duplicates()
        locations = " and ".join(f"{split} ({record})" for record, split in pd.Series(rows).items())
        raise HeartglassError(
            f"{cohort.name}: one patient, or one ECG, is in {locations}, which leaks test "
            "data. Keep each patient in one set, or delete the split column."
        )
    return np.array(column, object)
