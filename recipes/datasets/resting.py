"""The resting 12-lead datasets."""

from pathlib import Path

import pandas as pd

from heartglass.datasets.layouts.challenge import DEVELOPMENT_FOLDS, TEST_FOLDS
from heartglass.datasets.registry import load_cohort

DATASETS = ("ptbxl", "chapman100", "georgia100")


def load_split_table(data: Path, dataset: str, *splits: str) -> pd.DataFrame:
    """The cohort table's rows in `splits`, in a fixed random order."""
    table = load_cohort(data / dataset).table
    if "split" not in table:
        splits_by_fold = dict.fromkeys(TEST_FOLDS, "test")
        splits_by_fold |= dict.fromkeys(DEVELOPMENT_FOLDS, "development")
        table = table.assign(split=table["fold"].map(splits_by_fold).fillna("train"))
    return table[table["split"].isin(splits)].sample(frac=1, random_state=0)


def read_infarct_stages(data: Path, table: pd.DataFrame) -> pd.Series:
    """The stage of each PTB-XL record in `table`, from "I" (acute) to "III" (old), or NaN."""
    database = pd.read_csv(data / "ptbxl/ptbxl_database.csv", dtype=str, index_col="ecg_id")
    stages = database["infarction_stadium1"].str.removeprefix("Stadium ")
    return stages.set_axis(stages.index.astype(str)).reindex(table.index)
