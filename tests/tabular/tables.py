"""Synthetic clinical tables with a known risk function."""

import numpy as np
import pandas as pd
from scipy.special import expit

from heartglass.tabular.data.checks import check_dataset
from heartglass.tabular.data.dataset import ColumnRoles, build_dataset
from heartglass.tabular.data.reading import find_column, read_patient_cells


def make_clinical_table(row_count=200, seed=0):
    """Age, ST depression and typical pain raise the risk. The other columns are noise."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "age": rng.integers(35, 80, row_count),
            "sex": rng.choice(["M", "F"], row_count),
            "smoker": rng.choice(["yes", "no"], row_count),
            "pain": rng.choice(["typical", "atypical", "none"], row_count),
            "oldpeak": rng.normal(1, 1, row_count).round(2),
            "chol": rng.integers(150, 350, row_count),
        }
    )
    odds = (table.age - 57) / 12 + table.oldpeak - 1.5 + 1.5 * (table.pain == "typical")
    return table.assign(disease=(rng.random(row_count) < expit(odds)).astype(int))


def load_checked_dataset(
    source, target="disease", positive=1, *, use=(), missing=(), names=(), **roles
):
    cells = read_patient_cells(source, [target], names, missing)
    defaults = {"negative": None, "patient": None, "group": None, "ignore": (), "categorical": ()}
    roles = ColumnRoles(
        find_column("--target", target, cells), positive, use=use, **defaults | roles
    )
    return check_dataset(*build_dataset(cells, roles), use)


def get_issue_kinds(result):
    return {(issue.kind, issue.column) for issue in result.issues}
