"""Conversion of text cells to a numeric dataset, with a record of each change."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np
import pandas as pd

from heartglass.errors import HeartglassError
from heartglass.tables.columns import infer_column_type, normalize_labels
from heartglass.tables.schema.identifiers import (
    MAX_LEVELS,
    IdentifierKind,
    classify_identifier,
    contains_dates,
)
from heartglass.tables.schema.record_linkage import link_records
from heartglass.tabular.data.columns import FeatureColumn, format_row_count, infer_column
from heartglass.tabular.data.target import ValueSpec, binarize_target

MAX_COLUMNS = 500
MIN_PATIENTS_PER_CLASS = 10


class IssueKind(StrEnum):
    TARGET = "target"
    IDENTIFIER = "identifier"
    TEXT = "text"
    CONSTANT = "constant"
    PATIENTS = "patients"
    MISSING = "missing"
    MISSING_CODE = "missing-code"
    IMPOSSIBLE = "impossible"
    DUPLICATES = "duplicates"
    LEAK = "leak"
    POSSIBLE_LEAK = "possible-leak"
    BALANCE = "balance"
    INVERTED = "inverted"
    CHANCE = "chance"


@dataclass(frozen=True)
class DataIssue:
    """One result of the data checks. `text` states it and the action taken."""

    kind: IssueKind
    text: str
    column: str | None = None
    serious: bool = False

    @property
    def invalidates_model(self) -> bool:
        return self.kind in (IssueKind.INVERTED, IssueKind.CHANCE)


@dataclass(frozen=True, eq=False)
class TabularDataset:
    """`values` is (rows, features), NaN where missing. `row_numbers` are 1-based table rows.

    Rows with equal `cluster_ids` are one patient's, or identical, and stay in the same fold.
    """

    columns: tuple[FeatureColumn, ...]
    values: np.ndarray
    is_case: np.ndarray
    cluster_ids: np.ndarray
    row_numbers: np.ndarray
    groups: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.is_case)

    def __getitem__(self, rows: np.ndarray) -> TabularDataset:
        groups = None if self.groups is None else self.groups[rows]
        return TabularDataset(
            self.columns,
            self.values[rows],
            self.is_case[rows],
            self.cluster_ids[rows],
            self.row_numbers[rows],
            groups,
        )

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def digest(self) -> str:
        # Canonicalise NaN and -0.0, which have several bit patterns.
        numbers = (
            np.nan_to_num(np.c_[self.values, self.is_case, self.cluster_ids], nan=np.inf) + 0.0
        )
        return hashlib.sha256(numbers.tobytes()).hexdigest()

    def sample(self, max_rows: int, seed: int) -> TabularDataset:
        """Return a stratified sample of at most `max_rows` rows, in their original order."""
        if len(self) <= max_rows:
            return self
        order = np.lexsort((np.random.default_rng(seed).random(len(self)), self.is_case))
        return self[np.sort(order[np.linspace(0, len(self) - 1, max_rows).astype(int)])]

    def drop_features(self, names: Sequence[str]) -> TabularDataset:
        kept = [index for index, name in enumerate(self.names) if name not in names]
        columns = tuple(self.columns[index] for index in kept)
        return replace(self, columns=columns, values=self.values[:, kept])


@dataclass(frozen=True)
class ColumnRoles:
    """The column roles that the caller assigned. Columns in `use` bypass the data checks."""

    target: str
    positive: ValueSpec
    negative: ValueSpec
    patient: str | None
    group: str | None
    ignore: Sequence[str]
    categorical: Sequence[str]
    use: Sequence[str]


def build_dataset(
    cells: pd.DataFrame, roles: ColumnRoles
) -> tuple[TabularDataset, list[DataIssue]]:
    """Parse `cells`. Rows are clustered by ID columns; `check_dataset` adds identical rows."""
    is_case, meaning = binarize_target(cells[roles.target], roles.positive, roles.negative)
    has_target = ~np.isnan(is_case)
    issues = [DataIssue(IssueKind.TARGET, meaning, roles.target)]
    if not has_target.all():
        text = f"Left out, with no usable {roles.target}: {format_row_count((~has_target).sum())}."
        issues.append(DataIssue(IssueKind.TARGET, text, roles.target))
    cells = cells[has_target]
    id_columns = [name for name in [roles.patient] if name]
    reserved = {roles.target, roles.patient, roles.group, *roles.ignore}
    candidates = [name for name in cells if name not in reserved]
    if len(candidates) > MAX_COLUMNS:
        raise HeartglassError(
            f"there are {len(candidates):,} columns, and the limit is {MAX_COLUMNS}. "
            "Keep those that could predict the target."
        )
    # An ignored ID column must still keep its patient's rows in one fold.
    id_columns += [
        name
        for name in roles.ignore
        if classify_identifier(name, infer_column_type(cells[name])) is IdentifierKind.LINKING
    ]
    columns, values = [], []
    for name in candidates:
        is_forced = name in roles.use or name in roles.categorical
        typed_values = infer_column_type(cells[name])
        if not is_forced and (kind := classify_identifier(name, typed_values)):
            if kind is IdentifierKind.LINKING and not roles.patient:
                id_columns.append(name)
            issues.append(
                DataIssue(IssueKind.IDENTIFIER, f"{name} is an identifier, and is left out.", name)
            )
            continue
        column = None
        if is_forced or not contains_dates(name, typed_values):
            column = infer_column(cells[name], candidates, categorical=name in roles.categorical)
        if column is None:
            text = f"{name} holds dates, free text or over {MAX_LEVELS} categories"
            if is_forced:
                raise HeartglassError(f"{text}. Convert it to numbers or fewer categories.")
            issues.append(DataIssue(IssueKind.TEXT, f"{text}, and is left out.", name))
            continue
        raw = column.parse(cells[name])
        cleaned = column.mask_invalid(raw)
        if len(np.unique(cleaned[~np.isnan(cleaned)])) < 2:
            text = f"{name} never varies, and is left out."
            if 0 < np.isnan(cleaned).sum() < len(cleaned):
                text += " If an empty cell there means no, fill it in."
            issues.append(DataIssue(IssueKind.CONSTANT, text, name))
            continue
        issues += _report_invalid_values(column, raw, typed_values)
        columns.append(column)
        values.append(cleaned)
    cluster_ids = link_records(
        [pd.factorize(normalize_labels(cells[name]))[0] for name in id_columns], len(cells)
    )
    if (count := cluster_ids.max() + 1) < len(cells):
        text = (
            f"By {' and '.join(id_columns)}, the {len(cells):,} rows come from {count:,} patients."
        )
        issues.append(DataIssue(IssueKind.PATIENTS, f"{text} No split parts a patient's rows."))
    table = np.reshape(values, (len(values), len(cells))).T
    groups = _parse_groups(cells[roles.group]) if roles.group else None
    row_numbers = np.flatnonzero(has_target) + 1
    return TabularDataset(
        tuple(columns), table, is_case[has_target] == 1, cluster_ids, row_numbers, groups
    ), issues


def _report_invalid_values(
    column: FeatureColumn, raw: np.ndarray, typed_values: pd.Series
) -> Iterator[DataIssue]:
    name = column.name
    for code in column.codes:
        count = (typed_values == code).sum()
        text = (
            f"{name} = {code:g} is a code for missing ({format_row_count(count)}), and is imputed."
        )
        yield DataIssue(IssueKind.MISSING_CODE, text, name)
    invalid = raw[column.is_out_of_range(raw) & ~np.isin(raw, column.codes)]
    if len(invalid):
        examples = ", ".join(f"{value:g}" for value in sorted({invalid.min(), invalid.max()}))
        text = (
            f"{name} has impossible values, such as {examples} ({format_row_count(len(invalid))})."
        )
        yield DataIssue(
            IssueKind.IMPOSSIBLE, f"{text} They count as missing, and are imputed.", name
        )


def _parse_groups(cells: pd.Series) -> np.ndarray:
    groups = normalize_labels(cells)
    if groups.isna().any():
        raise HeartglassError(
            f"{cells.name} is empty on {groups.isna().idxmax()}. Give every row its group."
        )
    if groups.nunique() < 2:
        raise HeartglassError(f"{cells.name} has one value, so no group can be left out.")
    return groups.to_numpy(str)


def check_class_sizes(dataset: TabularDataset) -> None:
    minority_count = min(
        len(set(dataset.cluster_ids[dataset.is_case == label])) for label in (False, True)
    )
    if minority_count < MIN_PATIENTS_PER_CLASS:
        raise HeartglassError(
            f"the smaller class has {minority_count} different patients, counting identical "
            f"rows once, and a study needs {MIN_PATIENTS_PER_CLASS}. Add patients or columns, "
            "and check --positive and --patient."
        )
