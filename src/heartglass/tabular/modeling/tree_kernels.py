"""Numba kernels for tree ensembles: prediction and TreeSHAP."""

import numpy as np
from numba import njit

Array = np.ndarray


@njit(cache=True, nogil=True)
def sum_leaf_values(
    x: Array, roots: Array, children: Array, column: Array, cut: Array, value: Array
) -> Array:
    total, nodes = np.zeros(len(x)), np.empty(64, np.int64)
    # Traverse 64 rows in lockstep, so that their independent comparisons can be pipelined.
    for start in range(0, len(x), len(nodes)):
        count = min(len(nodes), len(x) - start)
        for root in roots:
            for row in range(count):
                nodes[row] = root
            has_moved = True
            while has_moved:
                has_moved = False
                for row in range(count):
                    node = nodes[row]
                    nodes[row] = children[node, int(x[start + row, column[node]] > cut[node])]
                    has_moved |= nodes[row] != node
            for row in range(count):
                total[start + row] += value[nodes[row]]
    return total


@njit(cache=True, nogil=True, fastmath={"contract"})
def accumulate_shap(
    by_column: Array,
    children: Array,
    parent: Array,
    column: Array,
    cut: Array,
    value: Array,
    cover: Array,
    points: Array,
    weights: Array,
    slot: Array,
    values: Array,
    pairs: Array,
) -> None:
    """Accumulate into `values` (features, rows), and into `pairs` for features with a `slot`.

    A leaf's game is a product with one factor per feature on its path. For a present feature the
    factor is 1 or 0, by whether the row meets the path's conditions; for an absent one it is the
    `fraction` of training rows that do. Each Shapley value is then a polynomial integral on [0, 1],
    which Gauss-Legendre quadrature gives exactly. Row k of `points` and `weights` has k + 1 nodes.
    """
    feature_count, row_count = by_column.shape
    path, fraction = np.empty(feature_count, np.int64), np.empty(feature_count)
    meets, gain = (
        np.empty((feature_count, row_count), np.bool_),
        np.empty((feature_count, row_count)),
    )
    product = np.empty(row_count)
    for leaf in range(len(value)):
        if children[leaf, 0] != leaf:
            continue
        depth, node = 0, leaf
        while parent[node] >= 0:
            parent_node, step = parent[node], 0
            while step < depth and path[step] != column[parent_node]:
                step += 1
            if step == depth:
                path[step], fraction[step] = column[parent_node], 1.0
                depth += 1
                for row in range(row_count):
                    meets[step, row] = True
            fraction[step] *= cover[node] / cover[parent_node]
            tested, limit, right = (
                by_column[column[parent_node]],
                cut[parent_node],
                children[parent_node, 1] == node,
            )
            for row in range(row_count):
                meets[step, row] &= (tested[row] > limit) == right
            node = parent_node
        rule = (depth - 1) // 2
        for point in range(rule + 1):
            t, weight = points[rule, point], weights[rule, point] * value[leaf]
            for row in range(row_count):
                product[row] = weight
            for step in range(depth):
                unmet = fraction[step] * (1 - t)
                met = unmet + t
                gain_met, gain_unmet = (1 - fraction[step]) / met, -1 / (1 - t)
                for row in range(row_count):
                    product[row] *= met if meets[step, row] else unmet
                    gain[step, row] = gain_met if meets[step, row] else gain_unmet
            for step in range(depth):
                feature_values, pair_slot = values[path[step]], slot[path[step]]
                for row in range(row_count):
                    feature_values[row] += product[row] * gain[step, row]
                for other in range(step if pair_slot >= 0 else 0):
                    if slot[path[other]] >= 0:
                        pair_values = pairs[pair_slot, slot[path[other]]]
                        for row in range(row_count):
                            pair_values[row] += (
                                product[row] * gain[step, row] * gain[other, row] / 2
                            )
