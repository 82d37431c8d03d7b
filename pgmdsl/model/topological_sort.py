"""Topological sorting of the nodes, and cycle detection."""

from collections.abc import Iterable

import numpy as np

from pgmdsl.model.factors import FactorGroup
from pgmdsl.model.index_arrays import to_offsets
from pgmdsl.model.variables import Ids


def list_edges(nodes: Iterable[FactorGroup]) -> Ids:
    """Return an array of shape [edge, (parent, child)]."""
    pairs = [np.zeros((0, 2), np.int64)]
    for scopes in (group.scopes for group in nodes):
        pairs += (scopes[:, (i, -1)] for i in range(scopes.shape[1] - 1))
    return np.concatenate(pairs)


def sort_topologically(edges: Ids, variable_count: int) -> Ids:
    """Sort by Kahn's algorithm, omitting the variables on a cycle and their descendants."""
    parents, children = edges.T
    if (parents < children).all():
        return np.arange(variable_count)
    in_degrees = np.bincount(children, minlength=variable_count)
    order, pending_counts = np.flatnonzero(in_degrees == 0).tolist(), in_degrees.tolist()
    successors = children[np.lexsort((children, parents))].tolist()
    offsets = to_offsets(np.bincount(parents, minlength=variable_count)).tolist()
    for v in order:  # `order` grows during the loop
        for child in successors[offsets[v] : offsets[v + 1]]:
            pending_counts[child] -= 1
            if not pending_counts[child]:
                order.append(child)
    return np.array(order, np.int64)


def find_cycle(edges: Ids, sorted_ids: Ids, variable_count: int) -> list[int]:
    """Return a cycle among the variables not in `sorted_ids`. Each is a parent of the next, and the
    first is repeated at the end.
    """
    is_unsorted = np.ones(variable_count, bool)
    is_unsorted[sorted_ids] = False
    parent = {child: p for p, child in edges[is_unsorted[edges[:, 0]]].tolist()}
    path_indices: dict[int, int] = {}
    v = int(is_unsorted.argmax())
    while v not in path_indices:
        path_indices[v], v = len(path_indices), parent[v]
    return [v, *reversed(list(path_indices)[path_indices[v] :])]
