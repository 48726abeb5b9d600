"""Data checks: target leakage, duplicate rows, class imbalance and label inversion."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from heartglass.errors import HeartglassError
from heartglass.stats.diagnostic import compute_auroc_interval
from heartglass.stats.intervals import Interval
from heartglass.stats.roc import compute_auroc
from heartglass.tables.schema.column_names import lookup_quantity
from heartglass.tables.schema.record_linkage import link_records
from heartglass.tabular.data.dataset import DataIssue, IssueKind, TabularDataset, check_class_sizes

# Single-feature AUROC limits. No risk factor approaches 0.97, and few clinical tests exceed 0.9.
_LEAK_AUROC, _POSSIBLE_LEAK_AUROC = 0.97, 0.9
_MIN_CLASS_FRACTION = 0.2
_MAX_MISSING_FRACTION = 0.3


@dataclass(frozen=True)
class FeatureAssociation:
    """A feature's mean per class, or the frequency of its most associated `level`.

    `auroc` exceeds 0.5 if the feature rises with disease. `expected` is the known sign of the
    association (1 or -1), or 0 if it is unknown.
    """

    column: str
    level: str | None
    with_disease: float
    without_disease: float
    auroc: Interval
    expected: int

    @property
    def observed(self) -> int:
        return (self.auroc.low > 0.5) - (self.auroc.high < 0.5)


@dataclass(frozen=True, eq=False)
class CheckedDataset:
    """`dataset` is deduplicated; `with_duplicates` keeps every row for the naive split."""

    dataset: TabularDataset
    with_duplicates: TabularDataset
    duplicate_rows: int
    directions: list[FeatureAssociation]
    issues: list[DataIssue]


def check_dataset(
    dataset: TabularDataset, parse_issues: Sequence[DataIssue], use: Sequence[str]
) -> CheckedDataset:
    """Drop leaking features and duplicate rows. `parse_issues` come from `build_dataset`."""
    check_class_sizes(dataset)
    _check_columns(dataset, parse_issues)
    is_repeat, are_duplicates = _find_duplicate_rows(dataset)
    issues = [*_find_target_leakage(dataset[~(is_repeat & are_duplicates)], use)]
    dropped = [str(issue.column) for issue in issues if issue.kind is IssueKind.LEAK]
    dataset = dataset.drop_features(dropped)
    _check_columns(dataset, issues)
    row_ids = _factorize_rows(dataset.values)
    with_duplicates = dataset = replace(
        dataset, cluster_ids=link_records([dataset.cluster_ids, row_ids], len(dataset))
    )
    is_repeat, are_duplicates = _find_duplicate_rows(dataset)
    if count := int(is_repeat.sum()):
        text = f"{count:,} of the {len(dataset):,} rows repeat an earlier row. "
        if are_duplicates:
            dataset = dataset[~is_repeat]
            text += f"They are copies, so the study counts each once: {len(dataset):,} rows."
        else:
            text += "They may be different patients, so all are kept, but no split parts them."
        issues.append(
            DataIssue(IssueKind.DUPLICATES, text, serious=count > 0.01 * len(with_duplicates))
        )
    check_class_sizes(dataset)
    associations = compute_associations(dataset)
    issues += [
        *_check_label_inversion(associations),
        *_check_class_balance(dataset),
        *_check_missing_values(dataset),
    ]
    return CheckedDataset(dataset, with_duplicates, count, associations, [*parse_issues, *issues])


def _check_columns(dataset: TabularDataset, issues: Sequence[DataIssue]) -> None:
    if not dataset.columns:
        reasons = " ".join(issue.text for issue in issues if issue.kind is not IssueKind.TARGET)
        raise HeartglassError(f"no feature column remains. {reasons or 'Add one.'}")


def _factorize_rows(values: np.ndarray) -> np.ndarray:
    return pd.factorize(
        pd.util.hash_pandas_object(
            pd.DataFrame(np.nan_to_num(values, nan=np.inf) + 0.0), index=False
        )
    )[0]


def _find_duplicate_rows(dataset: TabularDataset) -> tuple[np.ndarray, bool]:
    """Return a mask of rows equal to an earlier row, and whether they are true duplicates.

    In a low-cardinality table distinct patients also match, and dropping them would bias the risks.
    Such matches persist when each column is permuted, and have mixed outcomes.
    """
    row_ids = _factorize_rows(dataset.values)
    is_repeat = pd.Index(2 * row_ids + dataset.is_case).duplicated()
    shuffled = np.random.default_rng(0).permuted(dataset.values, axis=0)
    chance_match_count, match_count = (
        len(row_ids) - codes.max() - 1 for codes in (_factorize_rows(shuffled), row_ids)
    )
    sizes, cases = np.bincount(row_ids), np.bincount(row_ids, dataset.is_case)
    has_mixed_outcomes = (cases > 0) & (cases < sizes)
    return is_repeat, bool(
        chance_match_count < 0.1 * match_count and has_mixed_outcomes[sizes > 1].mean() < 0.1
    )


def _find_target_leakage(dataset: TabularDataset, use: Sequence[str]) -> Iterator[DataIssue]:
    is_case = dataset.is_case
    for column, values in zip(dataset.columns, dataset.values.T, strict=True):
        name, is_present = column.name, ~np.isnan(values)
        if name in use:
            continue
        # Target encoding also detects a recoded target and informative missingness.
        codes = pd.factorize(values, use_na_sentinel=False)[0]
        codes = (
            codes if column.levels or codes.max() < len(is_case) / 20 else is_present.astype(int)
        )
        sizes = np.bincount(codes)
        case_rates = np.bincount(codes, is_case) / np.maximum(sizes, 1)
        imputed = np.where(is_present, values, np.nanmedian(values))
        feature_auroc = max(
            float(compute_auroc(is_case, case_rates[codes])),
            0.5 + abs(float(compute_auroc(is_case, imputed)) - 0.5),
        )
        text = f"{name} alone separates the classes with AUROC {feature_auroc:.2f}"
        if feature_auroc >= _LEAK_AUROC:
            text += f", so it gives the target away and is left out. To keep it: --use {name}."
            yield DataIssue(IssueKind.LEAK, text, name, serious=True)
        elif feature_auroc >= _POSSIBLE_LEAK_AUROC or sizes[case_rates == 1].max(initial=0) >= max(
            30, is_case.sum() / 2
        ):
            text += f". If it is known only after the diagnosis, leave it out: --ignore {name}."
            yield DataIssue(IssueKind.POSSIBLE_LEAK, text, name, serious=True)


def iter_numeric_features(dataset: TabularDataset) -> Iterator[tuple[str, str | None, np.ndarray]]:
    """Yield (name, level, values). A category becomes an indicator of its highest-risk level."""
    for column, values in zip(dataset.columns, dataset.values.T, strict=True):
        if not column.levels:
            yield column.name, None, values
            continue
        is_present = ~np.isnan(values)
        is_case = dataset.is_case[is_present]
        excess = np.bincount(values[is_present].astype(int), is_case - is_case.mean())
        level = int(excess.argmax())
        yield column.name, column.levels[level], np.where(is_present, values == level, np.nan)


def compute_associations(dataset: TabularDataset) -> list[FeatureAssociation]:
    """Return each feature's association with the target, strongest first."""
    associations = []
    for name, level, values in iter_numeric_features(dataset):
        is_present = ~np.isnan(values)
        values, is_case = values[is_present], dataset.is_case[is_present]
        if 0 < is_case.sum() < len(is_case):
            feature_auroc = compute_auroc_interval(is_case, values, dataset.cluster_ids[is_present])
            expected = 0 if level else lookup_quantity(name, dataset.names).direction
            means = float(values[is_case].mean()), float(values[~is_case].mean())
            associations.append(FeatureAssociation(name, level, *means, feature_auroc, expected))
    return sorted(associations, key=lambda direction: -abs(direction.auroc.value - 0.5))


def _check_label_inversion(associations: list[FeatureAssociation]) -> Iterator[DataIssue]:
    unexpected = [d for d in associations if d.expected * d.observed < 0]
    if len(unexpected) > sum(d.expected * d.observed > 0 for d in associations):
        description = ", ".join(
            f"{'higher' if d.observed > 0 else 'lower'} {d.column}" for d in unexpected
        )
        text = f"The label looks inverted: the rows named as disease have {description}."
        yield DataIssue(
            IssueKind.INVERTED, f"{text} Check what --positive means in this table.", serious=True
        )


def _check_class_balance(dataset: TabularDataset) -> Iterator[DataIssue]:
    fraction = dataset.is_case.mean()
    text = f"{dataset.is_case.sum():,} of {len(dataset):,} rows ({fraction:.0%}) have the disease."
    if is_imbalanced := bool(min(fraction, 1 - fraction) < _MIN_CLASS_FRACTION):
        text += (
            f" Always naming the larger class scores accuracy {max(fraction, 1 - fraction):.2f}, "
            "so judge by AUROC and recall."
        )
    yield DataIssue(IssueKind.BALANCE, text, serious=is_imbalanced)


def _check_missing_values(dataset: TabularDataset) -> Iterator[DataIssue]:
    for name, fraction in zip(dataset.names, np.isnan(dataset.values).mean(axis=0), strict=True):
        if fraction > _MAX_MISSING_FRACTION:
            yield DataIssue(
                IssueKind.MISSING, f"{name} is missing in {fraction:.0%} of the rows.", name
            )
