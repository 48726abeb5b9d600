"""The records of the three hospitals, with NaN for each label that a hospital does not use."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from heartglass.datasets.layouts import challenge, ptbxl
from heartglass.datasets.layouts.challenge import CHAPMAN, GEORGIA
from heartglass.models.card import TrainingData

PTBXL = "PTB-XL"
HOSPITALS = (PTBXL, CHAPMAN, GEORGIA)
ADDED_LABELS = ("LAD", "RAD", "EARLY_REPOL")
_DIRECTORIES = {CHAPMAN: "chapman100", GEORGIA: "georgia100"}

_COMMON = "SR SBRAD STACH AFIB AFLT SVTAC PVC PAC 1AVB 2AVB 3AVB CRBBB CLBBB WPW IVCD LNGQT LVOLT"
# Labels that mean the same as in PTB-XL. A hospital's other labels become auxiliary outputs.
_SHARED_LABELS = {
    CHAPMAN: [*_COMMON.split(), "PACE", *ADDED_LABELS],
    GEORGIA: [
        *_COMMON.split(),
        *("PACE", "SARRH", "IRBBB", "ILBBB", "LAFB", "LPFB", "LAO/LAE", "RVH", "LVH"),
        *ADDED_LABELS,
    ],
}
# The hospitals whose use of a label the model follows; PTB-XL for any label not listed. For
# example, PTB-XL names only a fifth of its sinus rhythms under 60 bpm.
_REFERENCE_HOSPITALS = {
    **dict.fromkeys(
        ["AFIB", "AFLT", "SVTAC", "STACH", "PVC", "PAC", "CRBBB", "CLBBB", "2AVB", "3AVB", "WPW"],
        HOSPITALS,
    ),
    **dict.fromkeys(("SBRAD", "1AVB"), (CHAPMAN, GEORGIA)),
    **dict.fromkeys(("LNGQT", "LAD", "RAD", "EARLY_REPOL", "LVOLT"), (GEORGIA,)),
}
_NON_SINUS = ["AFIB", "AFLT", "SVTAC", "PSVT", "PACE", "JUNCTIONAL", "3AVB", "VF", "VT"]
_MIN_AUXILIARY_CASES = 40


def list_reference_hospitals(label: str, hospitals: Sequence[str]) -> list[str]:
    """If none of them is in `hospitals`, any of those will do."""
    references = _REFERENCE_HOSPITALS.get(label, (PTBXL,))
    return [hospital for hospital in references if hospital in hospitals] or list(hospitals)


def list_training_data(hospitals: Sequence[str]) -> tuple[TrainingData, ...]:
    challenge_folds = (*challenge.DEVELOPMENT_FOLDS, *challenge.TRAIN_FOLDS)
    ptbxl_folds = (*ptbxl.TRAIN_FOLDS, ptbxl.DEVELOPMENT_FOLD)
    return tuple(
        TrainingData(dataset=name, folds=ptbxl_folds if name == PTBXL else challenge_folds)
        for name in hospitals
    )


def list_model_labels(labels: pd.DataFrame) -> list[str]:
    """The shipped labels. They precede the auxiliary ones, whose names contain a colon."""
    return [name for name in labels if ":" not in name]


def load_records(data_directory: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the records (path, hospital, patient, split, age, is_female, is_validated), and their
    labels as 1, 0 or NaN."""
    parts = [_load_ptbxl(data_directory / "ptbxl")]
    parts += [_load_challenge(data_directory / _DIRECTORIES[name], name) for name in _DIRECTORIES]
    records, labels = (pd.concat(tables, ignore_index=True) for tables in zip(*parts, strict=True))
    shipped = list_model_labels(labels)
    return records, labels[[*shipped, *labels.columns.drop(shipped)]].astype(np.float32)


def _load_ptbxl(directory: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    table = ptbxl.read_record_table(directory)
    labels = ptbxl.read_label_table(directory, table)
    extra = {
        side: table["heart_axis"].isin([side, f"A{side}"]).where(table["heart_axis"].notna())
        for side in ("LAD", "RAD")
    }
    # A subclass pools several rare statements.
    subclasses = ptbxl.read_statement_table(directory).groupby("diagnostic_subclass").groups
    for name, codes in subclasses.items():
        if len(codes) > 1:
            extra[f"{PTBXL}:{name}"] = labels[codes].any(axis=1)
    splits = {ptbxl.DEVELOPMENT_FOLD: "development", ptbxl.TEST_FOLD: "test"}
    records = table[["path", "age"]].assign(
        hospital=PTBXL,
        patient=table["patient"].astype(str),
        split=table["fold"].map(splits).fillna("train"),
        is_female=table["sex"],
        is_validated=table["validated_by_human"].astype(bool),
    )
    return records, labels.join(pd.DataFrame(extra)).astype(float)


def _load_challenge(directory: Path, hospital: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    cohort = challenge.load_layout(directory)
    table, shared = cohort.table, _SHARED_LABELS[hospital]
    coded = table[list(cohort.labels)]
    labels = coded.reindex(columns=shared, fill_value=False).astype(float)
    is_sinus = ~coded.reindex(columns=_NON_SINUS, fill_value=False).any(axis=1)
    if hospital == GEORGIA:
        # Georgia codes sinus rhythm only on otherwise normal ECGs.
        labels["SR"] = (is_sinus & ~coded[["SBRAD", "STACH", "SARRH"]].any(axis=1)).astype(float)
    # PTB-XL's SR includes most slow sinus rhythms, and its PSVT overlaps SVTAC.
    labels["SR"] = labels["SR"].mask(coded["SBRAD"])
    labels["PSVT"] = labels["SVTAC"].mask(coded["SVTAC"])
    own = coded.loc[:, coded.sum() >= _MIN_AUXILIARY_CASES].drop(columns=shared, errors="ignore")
    splits = dict.fromkeys(challenge.TEST_FOLDS, "test")
    splits |= dict.fromkeys(challenge.DEVELOPMENT_FOLDS, "development")
    records = table[["path", "age", "patient"]].assign(
        hospital=hospital,
        split=table["fold"].map(splits).fillna("train"),
        is_female=table["sex"].map({"male": 0, "female": 1}),
        is_validated=True,
    )
    return records, labels.join(own.add_prefix(f"{hospital}:").astype(float))
