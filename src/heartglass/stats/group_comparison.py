"""Baseline characteristics ("Table 1"): per-group summaries and a hypothesis test per variable."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

_MAX_LEVELS = 12
_MIN_EXPECTED_COUNT = 5
_MAX_SHAPIRO_SAMPLES = 5000
_MONTE_CARLO_RESAMPLES = 2000


@dataclass(frozen=True)
class Characteristic:
    """`summaries` has, by group, "mean ± SD", "median (quartiles)" or "count (percent)"."""

    name: str
    summaries: dict[str, str]
    missing: int
    test: str | None = None
    p: float = math.nan


def is_binary(column: pd.Series) -> bool:
    return bool(column.dropna().isin([0, 1]).all())


def is_categorical(column: pd.Series) -> bool:
    """Whether `column` is low-cardinality text. Other text may identify patients."""
    counts = column.value_counts()
    is_text = pd.api.types.is_string_dtype(column.dropna())
    return bool(is_text and 1 < len(counts) <= min(_MAX_LEVELS, counts.sum() / 5))


def compute_characteristics(table: pd.DataFrame, groups: pd.Series) -> Iterator[Characteristic]:
    """`groups` is categorical, in display order. Rows must be statistically independent."""
    for name, column in table.items():
        is_present = column.notna()
        if column.nunique() < 2:
            continue
        samples = {str(g): column[is_present & (groups == g)] for g in groups.cat.categories}
        missing = int((~is_present).sum())
        if is_binary(column) or is_categorical(column):
            levels = [1] if is_binary(column) else sorted(column[is_present].unique())
            test, p = compare_counts(pd.crosstab(column[is_present], groups[is_present]).to_numpy())
            for level in levels:
                summaries = {g: _format_count(sample == level) for g, sample in samples.items()}
                title = str(name) if level == 1 else f"{name}: {level}"
                yield Characteristic(title, summaries, missing, test, p)
                test, p = None, math.nan
        elif pd.api.types.is_numeric_dtype(column):
            values = {g: sample.to_numpy(float) for g, sample in samples.items()}
            is_normal = all(map(_is_normal, values.values()))
            summaries = {g: _format_distribution(sample, is_normal) for g, sample in values.items()}
            nonempty = [sample for sample in values.values() if len(sample)]
            yield Characteristic(
                str(name), summaries, missing, *_compare_values(nonempty, is_normal)
            )


def _format_count(matches: pd.Series) -> str:
    return f"{matches.sum()} ({matches.mean():.1%})" if len(matches) else "n/a"


def _format_distribution(values: np.ndarray, is_normal: bool) -> str:
    if not len(values):
        return "n/a"
    magnitude = np.abs(values).mean()
    spec = "z.0f" if magnitude >= 100 else "z.1f" if magnitude >= 5 else "z.2g"
    if is_normal:
        return f"{values.mean():{spec}} ± {values.std(ddof=1):{spec}}"
    low, median, high = np.percentile(values, [25, 50, 75])
    return f"{median:{spec}} ({low:{spec}} to {high:{spec}})"


def _is_normal(values: np.ndarray) -> bool:
    if len(values) < 3 or not np.ptp(values):
        return False
    return bool(stats.shapiro(values[:_MAX_SHAPIRO_SAMPLES]).pvalue > 0.05)


def _compare_values(samples: list[np.ndarray], is_normal: bool) -> tuple[str | None, float]:
    if len(samples) < 2:
        return None, math.nan
    if len(samples) == 2 and is_normal:
        # Welch's test: cases often have a larger variance and a smaller count than controls.
        return "t", float(stats.ttest_ind(*samples, equal_var=False).pvalue)
    if len(samples) == 2:
        return "Mann-Whitney", float(stats.mannwhitneyu(*samples).pvalue)
    if is_normal:
        return "ANOVA", float(stats.f_oneway(*samples).pvalue)
    return "Kruskal-Wallis", float(stats.kruskal(*samples).pvalue)


def compare_counts(counts: np.ndarray) -> tuple[str | None, float]:
    """Chi-square test, or Fisher's exact test if an expected cell count is below 5."""
    counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
    if min(counts.shape) < 2:
        return None, math.nan
    chi_square = stats.chi2_contingency(counts, correction=False)
    if chi_square.expected_freq.min() >= _MIN_EXPECTED_COUNT:
        return "chi-square", float(chi_square.pvalue)
    if counts.shape == (2, 2):
        return "Fisher", float(stats.fisher_exact(counts).pvalue)
    # Same p-value as stats.fisher_exact with MonteCarloMethod, which raises a reshape error
    # (SciPy 1.18) when counts.sum() >= resamples * counts.size.
    tables = stats.random_table(counts.sum(axis=1), counts.sum(axis=0), seed=0)
    is_as_extreme = (
        tables.logpmf(tables.rvs(_MONTE_CARLO_RESAMPLES)) <= tables.logpmf(counts) + 1e-9
    )
    return "Fisher, simulated", float((is_as_extreme.sum() + 1) / (_MONTE_CARLO_RESAMPLES + 1))
