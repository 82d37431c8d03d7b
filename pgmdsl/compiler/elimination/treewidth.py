"""Detecting high treewidth in a large component without ordering all of it.

A graph's treewidth is at least that of any subgraph. So order a ball around one variable, and a
larger ball only if that one has low treewidth.
"""

import numpy as np

from pgmdsl.compiler.adjacency_builder import build_adjacency
from pgmdsl.compiler.elimination.flat_factors import FlatFactors
from pgmdsl.compiler.elimination.order_search import find_greedy_order
from pgmdsl.compiler.factor_graph import FactorGraph
from pgmdsl.compiler.graph_structure import label_connected_components
from pgmdsl.compiler.kernel_launcher import KernelLauncher
from pgmdsl.kernels.kernel_arrays import Ints
from pgmdsl.kernels.pairwise.pairwise_arrays import Adjacency
from pgmdsl.model.factors import FactorGroup, Groups, Mask, make_mask
from pgmdsl.model.index_arrays import concatenate_flat
from pgmdsl.model.variables import Ids

LARGE_EDGE_COUNT = 8000  # a 64 x 64 torus has more
# entries in a bucket under min-fill, which no better order would make fit
_INFEASIBLE_ENTRIES = 2.0**44
_MIN_CYCLES = 40


def count_edges(groups: Groups) -> int:
    return sum(group.scopes.size - len(group) for group in groups)


def is_large(graph: FactorGraph) -> bool:
    return count_edges(graph.nodes + graph.factors) > LARGE_EDGE_COUNT


def label_graph_components(graph: FactorGraph, launcher: KernelLauncher) -> Ids | Ints:
    """Label components as `label_connected_components` does, but with a kernel if the graph is
    large.
    """
    if is_large(graph):
        return _build_scope_adjacency(graph, launcher).component
    return label_connected_components(graph.nodes + graph.factors, graph.size)


def _build_scope_adjacency(
    graph: FactorGraph, launcher: KernelLauncher, extra_groups: Groups = ()
) -> Adjacency:
    """Connect each variable of a scope to the next."""
    scopes = [group.scopes for group in graph.nodes + graph.factors + extra_groups]
    endpoints = [
        concatenate_flat([s[:, part] for s in scopes], np.int32) for part in np.s_[:-1, 1:]
    ]
    return build_adjacency(np.stack(endpoints, axis=1), graph.size, launcher)


def find_high_treewidth(
    graph: FactorGraph, launcher: KernelLauncher, extra_groups: Groups = ()
) -> Mask:
    """Return the mask of large high-treewidth components. `extra_groups` add edges too."""
    if not is_large(graph):
        return np.zeros(graph.size, bool)
    adjacency = _build_scope_adjacency(graph, launcher, extra_groups)
    edge_counts, sizes = (
        np.bincount(x, minlength=graph.size)
        for x in (adjacency.component[adjacency.pairs[:, 0]], adjacency.component)
    )
    candidates = np.flatnonzero(
        (edge_counts > LARGE_EDGE_COUNT) & (edge_counts - sizes > _MIN_CYCLES)
    )
    starts = sizes.cumsum() - sizes
    roots = [
        root
        for root in candidates.tolist()
        if _has_high_treewidth_ball(
            adjacency, adjacency.order[starts[root] :][: sizes[root]], graph, launcher
        )
    ]
    return make_mask(roots, graph.size)[adjacency.component]


def _has_high_treewidth_ball(
    adjacency: Adjacency, order: Ints, graph: FactorGraph, launcher: KernelLauncher
) -> bool:
    rank = np.full(graph.size, len(order), np.int32)
    rank[order] = np.arange(len(order))
    edge_ranks = np.maximum(rank[adjacency.pairs[:, 0]], rank[adjacency.pairs[:, 1]])
    cumulative_edges = np.bincount(edge_ranks)[: len(order)].cumsum()
    edge_count, size = 2 * LARGE_EDGE_COUNT, 0
    while size < len(order):
        size = min(len(order), int(np.searchsorted(cumulative_edges, edge_count)) + 1)
        ball_edges = rank[adjacency.pairs[edge_ranks < size]].astype(np.int64)
        ball = FactorGroup(ball_edges, np.zeros((len(ball_edges), 0, 0)))
        factors = FlatFactors((ball,), graph.cardinalities[order[:size]])
        if len(
            find_greedy_order(
                factors, np.zeros(size, np.int64), launcher, max_entries=_INFEASIBLE_ENTRIES
            ).skipped
        ):
            return True
        edge_count *= 4
    return False
