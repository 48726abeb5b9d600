"""Record linkage: grouping rows that share a value in any key column."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components


def link_records(codes: Sequence[np.ndarray], row_count: int) -> np.ndarray:
    """Return a cluster index per row. Rows are linked if equal in any of `codes`, except at -1."""
    rows = np.arange(row_count)
    targets = [rows]
    for code in codes:
        _, first, inverse = np.unique(code, return_index=True, return_inverse=True)
        targets.append(np.where(code < 0, rows, first[inverse]))
    edges = np.tile(rows, len(targets)), np.concatenate(targets)
    graph = coo_array((np.ones(len(edges[0])), edges), shape=(row_count, row_count))
    return connected_components(graph, directed=False)[1]
