"""An additive tree ensemble as flat arrays, converted from scikit-learn or XGBoost."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

_SHAP_BATCH_SIZE = 256


@dataclass(frozen=True, eq=False)
class TreeEnsemble:
    """A row goes to `children[node, 1]` if its `column` exceeds `cut`. A leaf is its own child.

    `cover` is the training weight at each node, and `gains` the library's feature importances. The
    field names are keys in model.npz and must not change.
    """

    children: np.ndarray
    column: np.ndarray
    cut: np.ndarray
    value: np.ndarray
    cover: np.ndarray
    gains: np.ndarray
    intercept: np.ndarray

    def __post_init__(self) -> None:
        # The Numba kernels do no bounds checking, and these arrays may come from a file.
        nodes = np.arange(len(self.value))[:, None]
        child_nodes = self.children[~self.is_leaf]
        is_valid = (
            self.children.shape == (len(nodes), 2)
            and {a.shape for a in (self.column, self.cut, self.value, self.cover)}
            == {(len(nodes),)}
            and self.children.dtype == self.column.dtype == np.int32
            and ((self.children > nodes) & (self.children < len(nodes)))[~self.is_leaf].all()
            and len(np.unique(child_nodes)) == child_nodes.size
            and ((self.column >= 0) & (self.column < len(self.gains))).all()
            and (self.cover > 0).all()
        )
        if not is_valid:
            raise ValueError("the nodes do not form trees")

    @property
    def is_leaf(self) -> np.ndarray:
        return (self.children == np.arange(len(self.children))[:, None]).all(axis=1)

    @property
    def parent(self) -> np.ndarray:
        parent, internal_nodes = np.full(len(self.value), -1), np.flatnonzero(~self.is_leaf)
        parent[self.children[internal_nodes]] = internal_nodes[:, None]
        return parent

    @cached_property
    def roots(self) -> np.ndarray:
        return np.flatnonzero(self.parent < 0)

    def score(self, x: np.ndarray) -> np.ndarray:
        from heartglass.tabular.modeling.tree_kernels import sum_leaf_values

        x = np.ascontiguousarray(x.reshape(len(x), len(self.gains)))
        return (
            sum_leaf_values(x, self.roots, self.children, self.column, self.cut, self.value)
            + self.intercept
        )

    def compute_shap(
        self, x: np.ndarray, paired: Sequence[int] = ()
    ) -> tuple[np.ndarray, np.ndarray]:
        """Path-dependent TreeSHAP (rows, columns), and the interactions among `paired` columns."""
        from heartglass.tabular.modeling.tree_kernels import accumulate_shap

        feature_count, parent = len(self.gains), self.parent
        slot = np.full(feature_count, -1)
        slot[list(paired)] = np.arange(len(paired))
        depth, nodes = 0, parent
        while depth < feature_count and len(nodes := nodes[nodes >= 0]):
            depth, nodes = depth + 1, parent[nodes]
        points, weights = np.zeros((2, depth // 2 + 1, depth // 2 + 1))
        for rule in range(len(points)):
            abscissas, weight = np.polynomial.legendre.leggauss(rule + 1)
            points[rule, : rule + 1], weights[rule, : rule + 1] = (abscissas + 1) / 2, weight / 2
        tree = self.children, parent, self.column, self.cut, self.value, self.cover
        all_values, all_pairs = [], []
        for rows in np.array_split(x, len(x) // _SHAP_BATCH_SIZE + 1):
            values = np.zeros((feature_count, len(rows)))
            pairs = np.zeros((len(paired), len(paired), len(rows)))
            by_column = np.ascontiguousarray(rows.T.reshape(values.shape))
            accumulate_shap(by_column, *tree, points, weights, slot, values, pairs)
            all_values.append(values.T)
            all_pairs.append(pairs.T + pairs.transpose(2, 0, 1))
        return np.concatenate(all_values), np.concatenate(all_pairs)


def _concatenate_trees(
    trees: Iterable[tuple[Any, ...]], gains: np.ndarray, intercept: float
) -> TreeEnsemble:
    """Each tree is (left, right, column, cut, value, cover), with -1 for a leaf's children."""
    parts, start = [], 0
    for left, right, column, cut, value, cover in trees:
        children = np.c_[left, right]
        children = np.where(children < 0, np.arange(len(children))[:, None], children) + start
        parts.append((children, np.maximum(column, 0), cut, value, cover))
        start += len(children)
    children, column, *numbers = map(np.concatenate, zip(*parts, strict=True))
    cut, value, cover = (array.astype(float) for array in numbers)
    indices = children.astype(np.int32), column.astype(np.int32)
    return TreeEnsemble(
        *indices, cut, value, cover, np.nan_to_num(gains), np.array(float(intercept))
    )


def from_sklearn(
    members: Iterable[Any], values: Iterable[np.ndarray], gains: np.ndarray, intercept: float = 0
) -> TreeEnsemble:
    """`values` has, for each member, what each of its nodes adds to the score."""
    trees = (
        (t.children_left, t.children_right, t.feature, t.threshold, v, t.weighted_n_node_samples)
        for t, v in zip((member.tree_ for member in members), values, strict=True)
    )
    return _concatenate_trees(trees, gains, intercept)


def from_xgboost(model: Any) -> TreeEnsemble:
    learner = json.loads(model.get_booster().save_raw("json"))["learner"]
    base = float(learner["learner_model_param"]["base_score"].strip("[]"))
    trees = []
    for tree in learner["gradient_booster"]["model"]["trees"]:
        # split_conditions holds leaf values and thresholds. XGBoost sends equal values right.
        numbers = np.array(tree["split_conditions"], np.float32)
        links = tree["left_children"], tree["right_children"], tree["split_indices"]
        cover = np.maximum(tree["sum_hessian"], 1e-9)
        trees.append((*links, np.nextafter(numbers, np.float32(-np.inf)), numbers, cover))
    return _concatenate_trees(trees, model.feature_importances_, np.log(base / (1 - base)))
