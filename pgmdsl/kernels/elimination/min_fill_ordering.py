"""Greedy min-fill elimination ordering, with each variable's fill updated incrementally."""

import math
from typing import Any

import numpy as np

from pgmdsl.kernels.elimination.elimination_arrays import NONE, OrderingGraph
from pgmdsl.kernels.kernel_arrays import Records
from pgmdsl.kernels.simd.simd_random import mix_bits
from pgmdsl.kernels.simd.simd_vectors import force_inline, inline_always, int64, no_force_inline
from pgmdsl.model.variables import Ids

_EDGE_ENDS, _STALE, _WORK = range(3)
_BREADTH_FIRST_KEY = 1e15  # a key above any fill


@force_inline
def _find_slot(slots: Ids, a: int, b: int) -> tuple[int, int]:
    """Return the hash slot for edge (a, b), and the edge's code, which is never 0."""
    code = (a << 32 | b) if a < b else (b << 32 | a)
    slot = int64(mix_bits(np.uint64(code))) & (len(slots) - 1)
    while slots[slot] and slots[slot] != code:
        slot = (slot + 1) & (len(slots) - 1)
    return slot, code


@force_inline
def _mark_stale(graph: OrderingGraph, v: int) -> None:
    if not graph.vertices[v].stale:
        graph.vertices[v].stale = 1
        graph.scratch[1, graph.counts[_STALE]] = v
        graph.counts[_STALE] += 1


@force_inline
def _find_live_edge(graph: OrderingGraph, edge: int) -> int:
    """Return the first edge from `edge` on whose other end is not eliminated."""
    while edge != NONE and graph.vertices[graph.edges[edge].target].is_eliminated:
        edge = graph.edges[edge].next
    return edge


@no_force_inline
def _add_edge(graph: OrderingGraph, a: int, b: int) -> bool:
    """Add edge (a, b) if it is absent. Return False if the edge array is full."""
    vertices, edges = graph.vertices, graph.edges
    slot, code = _find_slot(graph.slots, a, b)
    graph.counts[_WORK] += 1
    if graph.slots[slot]:
        return True
    if graph.counts[_EDGE_ENDS] == len(edges):
        return False
    if vertices[a].degree > vertices[b].degree:
        a, b = b, a
    graph.counts[_WORK] += vertices[a].degree + 4
    common_weight, edge = 0.0, _find_live_edge(graph, vertices[a].edges)
    vertices[a].edges = edge
    while edge != NONE:
        c = edges[edge].target
        if graph.slots[_find_slot(graph.slots, b, c)[0]]:
            common_weight += vertices[c].weight
            vertices[c].fill -= vertices[a].weight * vertices[b].weight
            _mark_stale(graph, c)
        edges[edge].next = _find_live_edge(graph, edges[edge].next)
        edge = edges[edge].next
    graph.slots[slot] = code
    for _ in range(2):
        vertex, neighbour, edge = vertices[a], vertices[b], graph.counts[_EDGE_ENDS]
        vertex.fill += neighbour.weight * (vertex.neighbour_weight - common_weight)
        vertex.neighbour_weight += neighbour.weight
        vertex.size += neighbour.bits
        vertex.degree += 1
        edges[edge].target, edges[edge].next, vertex.edges = b, vertex.edges, edge
        graph.counts[_EDGE_ENDS] += 1
        a, b = b, a
    return True


@no_force_inline
def _add_clique(graph: OrderingGraph, variables: Ids, start: int, end: int) -> bool:
    for i in range(start, end):
        for j in range(start, i):
            if not _add_edge(graph, variables[i], variables[j]):
                return False
    return True


@no_force_inline
def _rank_vertices(graph: OrderingGraph, first_vertex: int) -> None:
    """Rank each connected component breadth first, from the last vertex of a first search."""
    vertices, queue, end = graph.vertices, graph.scratch[0], int64(0)
    for i in range(len(vertices)):
        root, start = (first_vertex + i) % len(vertices), end
        for _ in range(2 if vertices[root].rank == NONE else 0):
            for j in range(start, end):
                vertices[queue[j]].rank = NONE
            queue[start], vertices[root].rank, head, end = root, start, start, start + 1
            while head < end:
                root = queue[head]
                edge = vertices[root].edges
                while edge != NONE:
                    u = graph.edges[edge].target
                    if vertices[u].rank == NONE:
                        vertices[u].rank, queue[end] = end, u
                        end += 1
                    edge = graph.edges[edge].next
                head += 1


@no_force_inline
def _update_keys(
    graph: OrderingGraph, stage: int, max_greedy_bits: float, fill_weighting: float
) -> None:
    vertices, winners = graph.vertices, graph.winners
    for i in range(graph.counts[_STALE]):
        v = graph.scratch[1, i]
        vertex = vertices[v]
        bits = vertex.size + vertex.bits
        if vertex.is_eliminated or vertex.stage != stage or bits > vertex.max_bits + 1e-9:
            vertex.key = math.inf
        elif bits > max_greedy_bits:
            vertex.key = _BREADTH_FIRST_KEY + vertex.rank
        else:
            vertex.key = (
                vertex.fill / (1 + fill_weighting * vertex.neighbour_weight) + 1e-3 * bits
            ) * vertex.noise
        vertex.stale = 0
        node = len(vertices) + v
        winners[node] = v
        while node > 1:
            a, b = winners[node], winners[node ^ 1]
            node >>= 1
            winners[node] = a if vertices[a].key < vertices[b].key else b
    graph.counts[_WORK] += 4 * graph.counts[_STALE]
    graph.counts[_STALE] = 0


@inline_always
def find_order(
    graph: OrderingGraph,
    tables: Records,
    axes: Ids,
    first_vertex: int,
    max_greedy_bits: float,
    fill_weighting: float,
    entry_budget: float,
    work_budget: int,
    order: Ids,
) -> Any:
    """Fill `order` within `entry_budget` and `work_budget`, and return its length.

    Return NONE if the edge array is full. Tables of up to `max_greedy_bits` are ordered by minimum
    fill, which `fill_weighting` makes a mean over the neighbours. Larger ones are ordered breadth
    first, which suits a lattice.
    """
    vertices, neighbours, order_length = graph.vertices, graph.scratch[0], 0
    for t in range(len(tables)):
        if graph.counts[_WORK] > work_budget:
            return 0
        if not _add_clique(graph, axes, tables[t].first_axis, tables[t].end_axis):
            return NONE
    _rank_vertices(graph, first_vertex)
    for stage in range(2):
        for v in range(len(vertices)):
            _mark_stale(graph, v)
        while graph.counts[_WORK] <= work_budget:
            _update_keys(graph, stage, max_greedy_bits, fill_weighting)
            v = graph.winners[1]
            vertex = vertices[v]
            if vertex.key == math.inf:
                break
            entry_budget -= math.exp((vertex.size + vertex.bits) * math.log(2))
            if entry_budget < 0:
                return order_length
            degree, edge = int64(0), _find_live_edge(graph, vertex.edges)
            while edge != NONE:
                neighbours[degree] = graph.edges[edge].target
                degree, edge = degree + 1, _find_live_edge(graph, graph.edges[edge].next)
            if not _add_clique(graph, neighbours, int64(0), degree):
                return NONE
            for i in range(degree):
                neighbour = vertices[neighbours[i]]
                neighbour.neighbour_weight -= vertex.weight
                neighbour.fill -= vertex.weight * (
                    neighbour.neighbour_weight - (vertex.neighbour_weight - neighbour.weight)
                )
                neighbour.size -= vertex.bits
                neighbour.degree -= 1
                _mark_stale(graph, neighbours[i])
            vertex.is_eliminated, order[order_length] = 1, v
            order_length += 1
            _mark_stale(graph, v)
    return order_length
