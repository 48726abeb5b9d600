"""PTB-XL (Wagner et al.): 12-lead ECGs with 71 statements, in ten folds split by patient."""

import ast
from pathlib import Path

import pandas as pd

from heartglass.datasets.cohort import Cohort

SUPERCLASSES = ("NORM", "MI", "STTC", "CD", "HYP")
TRAIN_FOLDS, DEVELOPMENT_FOLD, TEST_FOLD = range(1, 9), 9, 10


def read_statement_table(directory: Path) -> pd.DataFrame:
    """The 71 statements by code, with their kinds and classes."""
    return pd.read_csv(directory / "scp_statements.csv", index_col=0)


def read_record_table(directory: Path) -> pd.DataFrame:
    """The database by ECG id, with `path` (100 Hz), `patient` and `fold` columns."""
    table = pd.read_csv(directory / "ptbxl_database.csv", index_col="ecg_id")
    table["path"] = [directory / f"{name}.hea" for name in table["filename_lr"]]
    return table.rename(columns={"patient_id": "patient", "strat_fold": "fold"})


def read_label_table(directory: Path, table: pd.DataFrame) -> pd.DataFrame:
    """Return a Boolean column for each of the 71 statements and four further superclasses."""
    statement_table = read_statement_table(directory)
    # A likelihood of 0 means "present, not graded", so only the codes count.
    text_indices, texts = pd.factorize(table["scp_codes"], use_na_sentinel=False)
    names = list(statement_table.index)
    rows = [[name in codes for name in names] for codes in map(ast.literal_eval, texts)]
    label_table = pd.DataFrame(rows, columns=names).iloc[text_indices].set_axis(table.index)
    for name in SUPERCLASSES[1:]:
        label_table[name] = label_table[
            statement_table.index[statement_table["diagnostic_class"] == name]
        ].any(axis=1)
    return label_table


def matches_layout(directory: Path) -> bool:
    return (directory / "ptbxl_database.csv").is_file()


def load_layout(directory: Path) -> Cohort:
    """All ten folds, at 500 Hz if those files are there, with the published `split`."""
    table = read_record_table(directory)
    label_table = read_label_table(directory, table)
    label_table["LAD"] = table["heart_axis"].isin(["LAD", "ALAD"])
    label_table["RAD"] = table["heart_axis"].isin(["RAD", "ARAD"])
    if all((directory / f"{name}.hea").exists() for name in table["filename_hr"]):
        table["path"] = [directory / f"{name}.hea" for name in table["filename_hr"]]
    splits = {DEVELOPMENT_FOLD: "development", TEST_FOLD: "test"}
    kept = table[["path", "patient", "fold", "age", "sex", "height", "weight", "device"]].assign(
        # Later releases write 300 for an age over 89.
        age=table["age"].where(table["age"] < 300).astype(float),
        sex=table["sex"].map({0: "male", 1: "female"}),
        device=table["device"].str.split().str.join(" "),
        split=table["fold"].map(splits).fillna("train"),
    )
    kept = kept.join(label_table).rename(index=str).rename_axis("record")
    return Cohort(kept, "PTB-XL", tuple(label_table), dataset="PTB-XL")
