"""Cross-validation splits that keep each patient's rows, and identical rows, together."""

import heapq
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from heartglass.errors import HeartglassError
from heartglass.tabular.data.dataset import TabularDataset

FOLD_COUNT = 5
# Above this group count, use grouped k-fold instead of leave-one-group-out.
MAX_HELD_OUT_GROUPS = 30


class RowSplit(NamedTuple):
    """Boolean row masks."""

    train: np.ndarray
    test: np.ndarray


def assign_folds(
    dataset: TabularDataset, fold_count: int, seed: int, cluster_ids: np.ndarray | None = None
) -> np.ndarray:
    """Return each row's fold. Clusters go, largest first, to the smallest fold of their class.

    scikit-learn's StratifiedGroupKFold is similar, but takes seconds on 70,000 patients.
    """
    cluster_of_row = np.unique(
        dataset.cluster_ids if cluster_ids is None else cluster_ids, return_inverse=True
    )[1]
    sizes = np.bincount(cluster_of_row)
    is_mostly_cases = 2 * np.bincount(cluster_of_row, dataset.is_case) >= sizes
    order = np.lexsort((np.random.default_rng(seed).random(len(sizes)), -sizes))
    fold_of_cluster = np.empty(len(sizes), int)
    for label in (False, True):
        # Filling the two classes in opposite fold order balances the fold sizes.
        size_heap = [(0, fold) for fold in range(fold_count)]
        for cluster in order[is_mostly_cases[order] == label].tolist():
            fold_size, fold = size_heap[0]
            fold_of_cluster[cluster] = fold_count - 1 - fold if label else fold
            heapq.heapreplace(size_heap, (fold_size + int(sizes[cluster]), fold))
    return fold_of_cluster[cluster_of_row]


def is_leave_one_group_out(dataset: TabularDataset) -> bool:
    return dataset.groups is not None and len(set(dataset.groups)) <= MAX_HELD_OUT_GROUPS


def assign_outer_folds(dataset: TabularDataset, seed: int) -> np.ndarray:
    if dataset.groups is None:
        return assign_folds(dataset, FOLD_COUNT, seed)
    groups = np.unique(dataset.groups, return_inverse=True)[1]
    if is_leave_one_group_out(dataset):
        return groups
    return assign_folds(dataset, FOLD_COUNT, seed, groups)


def make_split(dataset: TabularDataset, test: np.ndarray) -> RowSplit:
    """Train on the rows whose cluster has no row in `test`, even in another group."""
    return RowSplit(~np.isin(dataset.cluster_ids, dataset.cluster_ids[test]), test)


def make_outer_splits(dataset: TabularDataset, folds: np.ndarray) -> list[RowSplit]:
    splits = [make_split(dataset, folds == fold) for fold in np.unique(folds)]
    if not all(has_both_classes(dataset, split) for split in splits):
        raise HeartglassError(
            "holding out one group or fold leaves a training set with only one class. "
            "Check --group and --patient: at least two groups need patients of each class."
        )
    return splits


def has_both_classes(dataset: TabularDataset, split: RowSplit) -> bool:
    """Whether the training set has at least two rows of each class."""
    return 2 <= dataset.is_case[split.train].sum() <= split.train.sum() - 2


def iter_inner_splits(
    dataset: TabularDataset, folds: np.ndarray, fold: int, seed: int
) -> Iterator[RowSplit]:
    """Yield model-selection splits that exclude every row and patient of `fold`.

    The other outer folds are held out in turn, so a fit that excludes two folds serves both.
    """
    inner_folds = folds % FOLD_COUNT
    is_outer_test = inner_folds == fold % FOLD_COUNT
    if len(np.unique(inner_folds)) < 3:
        inner_folds = assign_folds(dataset, 3, seed)
    usable = make_split(dataset, is_outer_test).train
    for inner_fold in np.unique(inner_folds[usable]):
        train = make_split(dataset, is_outer_test | (inner_folds == inner_fold)).train
        if has_both_classes(
            dataset, split := RowSplit(train, usable & (inner_folds == inner_fold))
        ):
            yield split
