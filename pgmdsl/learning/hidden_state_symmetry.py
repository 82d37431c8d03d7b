"""Detection of symmetries that EM cannot break without a random start."""

from collections.abc import Sequence

import numpy as np

from pgmdsl.io.network import GaussianCpd, TabularCpd, UnsupportedCpd
from pgmdsl.io.network.cpd_types import Cpd, get_family
from pgmdsl.model.factors import Mask, Table, make_mask


def find_symmetric_children(
    nodes: Sequence[Cpd], is_hidden: Mask, is_informed: Mask, tolerance: float
) -> Mask:
    """Mark the children of each hidden variable that has two indistinguishable states.

    EM can never separate two states under which all children have the same parameters, nor change a
    slope of 0 on a hidden parent. `tolerance` is relative.
    """
    children: dict[int, list[TabularCpd | GaussianCpd]] = {
        v: [] for v in np.flatnonzero(is_hidden).tolist()
    }
    for node in nodes:
        for v in get_family(node)[:-1]:
            if is_hidden[v] and is_informed[node.child] and not isinstance(node, UnsupportedCpd):
                children[v].append(node)
    symmetric_groups = (
        child_nodes
        for v, child_nodes in children.items()
        if child_nodes
        and _has_equal_rows(
            np.hstack([x for n in child_nodes for x in _split_by_parent_state(n, v)]), tolerance
        )
    )
    return make_mask(
        [node.child for child_nodes in symmetric_groups for node in child_nodes], len(is_hidden)
    )


def _split_by_parent_state(node: TabularCpd | GaussianCpd, v: int) -> list[Table]:
    """Return `[state of parent v, parameter]` arrays. A continuous `v` has the values 0 and 1."""
    if isinstance(node, GaussianCpd) and v in node.parents:
        return [np.outer([0, 1], node.slopes[..., node.parents.index(v)])]
    tables = (
        [node.table]
        if isinstance(node, TabularCpd)
        else [node.intercepts, node.slopes, node.variances]
    )
    axis = get_family(node).index(v)
    return [np.moveaxis(t, axis, 0).reshape(t.shape[axis], t.size // t.shape[axis]) for t in tables]


def _has_equal_rows(table: Table, tolerance: float) -> bool:
    comparisons = (np.isclose(table[k + 1 :], row, tolerance, 0) for k, row in enumerate(table))
    return any(is_close.all(axis=1).any() for is_close in comparisons)
