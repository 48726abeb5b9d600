import numpy as np
import pandas as pd
import pytest

import heartglass as hg
from heartglass.tabular.data.columns import FeatureColumn
from heartglass.tabular.data.dataset import TabularDataset
from heartglass.tabular.explain.odds_ratios import compute_odds_ratios
from heartglass.tabular.modeling.pipeline import PipelineConfig

OPTIONS = {"target": "cad", "positive": "yes", "models": ["logistic-regression"]}


def build_table(row_count=200):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"marker": rng.exponential(1, row_count), "smoker": rng.integers(0, 2, row_count)}
    )
    return table.assign(cad=rng.logistic(size=row_count) < table.marker + table.smoker - 1.5)


def test_importance_does_not_depend_on_scaling():
    first, second = (
        hg.risk(build_table(), scaling=scaling, **OPTIONS).importance["logistic-regression"].table
        for scaling in ("min-max", "decimal")
    )
    pd.testing.assert_frame_equal(first, second)


def test_odds_ratio_matches_woolf_interval():
    counts = np.array([40, 20, 30, 60])
    rows = np.arange(150)
    smoker, is_case = np.repeat([[1.0, 1, 0, 0], [1, 0, 1, 0]], counts, axis=1)
    dataset = TabularDataset((FeatureColumn("smoker"),), smoker[:, None], is_case == 1, rows, rows)
    table = compute_odds_ratios(dataset, PipelineConfig().fit_preprocessor(dataset))
    expected = 4 * np.exp(np.array([0, -1.96, 1.96]) * np.sqrt((1 / counts).sum()))
    assert table.loc["smoker", "odds_ratio":].tolist() == pytest.approx(expected, rel=1e-3)


def test_dates_stored_as_integers_are_not_predictors():
    rng = np.random.default_rng(1)
    dates = pd.Timestamp("1940-01-01") + pd.to_timedelta(rng.integers(0, 15_000, 8), "D")
    dates, varied = (
        dates[rng.integers(0, 8, 200)],
        dates[0] + pd.to_timedelta(rng.integers(0, 9000, 25), "D").repeat(8),
    )
    table = build_table().assign(
        a=dates.strftime("%Y%m%d").astype(int),
        b=dates.strftime("%d%m%Y").astype(int),
        c=varied.strftime("%y%m%d").astype(int),
        d=dates.as_unit("s").astype(int),
        platelets=rng.integers(150, 400, 200) * 1000,
    )
    names = [column.name for column in hg.risk(table, **OPTIONS).model.columns]
    assert names == ["marker", "smoker", "platelets"]


@pytest.mark.parametrize("suffix", [None, ".parquet", ".xlsx"])
def test_typed_floats_are_not_read_as_thousands(tmp_path, suffix):
    table = source = build_table().assign(bnp=np.resize([3.243, 364, 950, 128, 12.125], 200))
    if suffix:
        write = table.to_parquet if suffix == ".parquet" else table.to_excel
        write(source := tmp_path / f"a{suffix}", index=False)
    assert hg.risk(source, **OPTIONS).statistics.loc["bnp", "min"] == 3.243
