"""Summary statistics, correlations and a printed decision tree, in the original units."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from heartglass.tabular.data.checks import iter_numeric_features
from heartglass.tabular.data.dataset import TabularDataset
from heartglass.tabular.modeling.pipeline import RiskPipeline
from heartglass.tabular.modeling.preprocessing import TabularPreprocessor
from heartglass.tabular.modeling.trees import TreeEnsemble


def compute_statistics(dataset: TabularDataset, preprocessor: TabularPreprocessor) -> pd.DataFrame:
    """Return one row per feature. `clipped` and `scaled_*` use the fitted preprocessor."""
    rows, scaled = [], preprocessor.rescale(dataset.values)
    for index, column in enumerate(dataset.columns):
        values = pd.Series(dataset.values[:, index])
        row: dict[str, object] = {"missing": int(values.isna().sum())}
        if column.levels:
            counts = values.value_counts().sort_index()
            rows.append(row | {"levels": {column.format_value(v): n for v, n in counts.items()}})
            continue
        outside = (values < preprocessor.low[index]) | (values > preprocessor.high[index])
        names = ("mean", "sd", "min", "q1", "median", "q3", "max")
        row |= dict(zip(names, values.describe().iloc[1:], strict=True))
        row |= {"scaled_mean": scaled[:, index].mean(), "scaled_sd": scaled[:, index].std(ddof=1)}
        rows.append(row | {"clipped": int(outside.sum()), "levels": {}})
    return pd.DataFrame(rows, pd.Index(dataset.names, name="column"))


def compute_correlations(dataset: TabularDataset, target: str) -> pd.DataFrame:
    """Compute pairwise-complete Pearson's r, with each category as one level's indicator."""
    table = {
        name if level is None else f"{name} = {level}": values
        for name, level, values in iter_numeric_features(dataset)
    }
    table[f"{target}: disease"] = dataset.is_case.astype(float)
    return pd.DataFrame(table).corr().rename_axis("correlation of")


def format_tree(model: RiskPipeline, dataset: TabularDataset) -> str:
    tree = model.predictor
    assert isinstance(tree, TreeEnsemble)
    imputed, encoded = model.preprocessor.impute(dataset.values), model.encode(dataset.values)

    def format_case_rate(rows: np.ndarray) -> str:
        return f"disease in {dataset.is_case[rows].mean():.0%} of {rows.sum():,}"

    def iter_lines(node: int, rows: np.ndarray, indent: str) -> Iterator[str]:
        if tree.is_leaf[node]:
            return
        index = tree.column[node]
        column, right = dataset.columns[index], encoded[:, index] > tree.cut[node]
        for side, child_rows in enumerate((rows & ~right, rows & right)):
            if column.levels:
                rule = "= " + " or ".join(
                    map(column.format_value, np.unique(imputed[child_rows, index]))
                )
            else:
                # Print the largest observed value on the left: an equivalent, more readable
                # threshold.
                rule = f"{'≤>'[side]} {column.format_value(imputed[~right, index].max())}"
            yield f"{indent}{'├└'[side]}─ {column.name} {rule}: {format_case_rate(child_rows)}"
            yield from iter_lines(tree.children[node, side], child_rows, indent + "│ "[side] + "  ")

    all_rows = np.ones(len(dataset), bool)
    return "\n".join([f"all rows: {format_case_rate(all_rows)}", *iter_lines(0, all_rows, "")])
