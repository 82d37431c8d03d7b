"""Elimination orders: one greedy pass, and a search over many."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import count

import numpy as np

from pgmdsl.compiler import cost_model
from pgmdsl.compiler.elimination.flat_factors import FlatFactors
from pgmdsl.compiler.kernel_launcher import KernelLauncher
from pgmdsl.compiler.structure_cache import get_by_structure
from pgmdsl.kernels.elimination.elimination_arrays import EDGE, NONE, VERTEX, OrderingGraph
from pgmdsl.kernels.kernel_codegen import ORDERING_SOURCE
from pgmdsl.model.factors import Mask, Table
from pgmdsl.model.index_arrays import concatenate_flat
from pgmdsl.model.variables import Ids

MAX_BUCKET_ENTRIES = 2.0**60  # above this, an order is abandoned
_MAX_WORK_PER_PAIR = 100  # above this, a graph is too dense to eliminate any variable
_SEARCH_TIME_FRACTION = 0.15  # of the elimination time of the best order so far
_INFEASIBLE_RATIO = 2**12  # times over the memory limit; no search has been seen to gain that much
_SMALL_ORDER_ENTRIES = 2**16
# without improvement; extended after each improvement
_MAX_ATTEMPTS, _MAX_INFEASIBLE_ATTEMPTS = 200, 8


@dataclass(frozen=True, eq=False)
class EliminationOrder:
    variables: Ids
    entries: Table  # in each variable's bucket
    skipped: Ids  # the candidates that did not fit, in sweep order
    seconds: float  # predicted time to find this order

    @cached_property
    def total_entries(self) -> float:
        """Entries in all buckets; infinite unless every candidate is in the order."""
        return math.inf if len(self.skipped) else float(self.entries.sum())


@dataclass(frozen=True)
class Heuristic:
    """A variant of min-fill. The kernel `find_order` defines the first two fields."""

    max_fill_bits: float = math.inf
    fill_normalisation: float = 0.0
    weighted: bool = True
    noise: float = 0.0
    seed: int = 0
    sweep_ranks: Ids | None = None  # per variable; None for a breadth-first sweep


_MIN_FILL = Heuristic()


def assign_stages(candidates: Mask, deferred: Mask | None = None) -> Ids:
    """Mark `candidates` for elimination, those in `deferred` after the others."""
    return np.where(candidates, 0 if deferred is None else deferred, NONE)


def find_greedy_order(
    factors: FlatFactors,
    stages: Ids,
    launcher: KernelLauncher,
    heuristic: Heuristic = _MIN_FILL,
    max_entries: float | Ids = MAX_BUCKET_ENTRIES,
    max_total: float = math.inf,
) -> EliminationOrder:
    """Order as many candidates as fit in `max_entries` per bucket and `max_total` overall."""
    states, variable_count = factors.cardinalities, len(factors.cardinalities)
    initial_vertices, start_vertex = np.zeros(variable_count, VERTEX), 0
    initial_vertices["stage"] = stages
    initial_vertices["edges"] = NONE
    initial_vertices["rank"] = NONE
    initial_vertices["key"] = math.inf
    initial_vertices["bits"] = np.log2(states)
    initial_vertices["weight"] = states if heuristic.weighted else 2
    initial_vertices["max_bits"] = np.log2(max_entries)
    initial_vertices["noise"] = 1
    if heuristic.sweep_ranks is not None:
        initial_vertices["rank"] = heuristic.sweep_ranks
    if heuristic.noise:
        rng = np.random.default_rng(heuristic.seed)
        initial_vertices["noise"] = rng.lognormal(0, heuristic.noise, variable_count)
        start_vertex = int(rng.integers(variable_count))
    pair_count = int(factors.arities @ (factors.arities - 1)) // 2
    max_work = 2**24 + _MAX_WORK_PER_PAIR * (pair_count + 20 * variable_count)
    order = np.empty(variable_count, np.int64)
    edge_capacity = pair_count + 16 * variable_count
    length = NONE
    while length == NONE:
        graph = _allocate_graph(
            initial_vertices.copy(), min(edge_capacity, variable_count * variable_count // 2)
        )
        settings = (
            start_vertex,
            heuristic.max_fill_bits,
            heuristic.fill_normalisation,
            max_total,
            max_work,
        )
        arguments = (graph, factors.tables, factors.axes, *settings, order)
        length = launcher.call_kernel(
            ORDERING_SOURCE,
            *arguments,
            seconds=cost_model.estimate_ordering_seconds(20 * edge_capacity),
        )
        edge_capacity *= 4
    vertices, order = graph.vertices, order[:length]
    skipped = np.flatnonzero((stages != NONE) > vertices["is_eliminated"])
    return EliminationOrder(
        order,
        entries=np.exp2((vertices["size"] + vertices["bits"])[order]).round(),
        skipped=skipped[np.argsort(vertices["rank"][skipped], kind="stable")],
        seconds=cost_model.estimate_ordering_seconds(int(graph.counts[-1]) + 10 * variable_count),
    )


def find_bounded_order(
    factors: FlatFactors,
    candidates: Mask,
    max_entries: int,
    max_total: float,
    launcher: KernelLauncher,
) -> Ids:
    """Order the `candidates` whose buckets fit in `max_entries`, or in their largest table."""
    limits, stages = factors.compute_bucket_limits(max_entries), assign_stages(candidates)

    def find_order() -> tuple[Ids, float]:
        order = find_greedy_order(factors, stages, launcher, _MIN_FILL, limits, max_total)
        return order.variables, stages.nbytes

    inputs = "bounded order", *factors.structure, candidates, limits, max_total
    return get_by_structure(inputs, find_order).copy()


def _allocate_graph(vertices: np.ndarray, edge_capacity: int) -> OrderingGraph:
    return OrderingGraph(
        vertices=vertices,
        edges=np.empty(2 * edge_capacity, EDGE),
        slots=np.zeros(2 << edge_capacity.bit_length(), np.int64),
        winners=np.zeros(2 * len(vertices), np.int64),
        scratch=np.empty((2, len(vertices)), np.int64),
        counts=np.zeros(3, np.int64),
    )


def iter_heuristics() -> Iterator[Heuristic]:
    """Yield an infinite, deterministic sequence of variants."""
    fill_bits = [math.inf, 0, math.inf, math.inf, 6, math.inf, math.inf, 10, math.inf]
    for i in count():
        normalisation, noise = (1.0, 0.0)[i % 2], (0.01, 0.05, 0.1, 0.2, 0.3)[i % 5]
        yield Heuristic(fill_bits[i % 9], normalisation, weighted=i % 7 < 4, noise=noise, seed=i)


def _make_gate_heuristic(factors: FlatFactors, is_deterministic: Mask) -> Heuristic:
    """Advance all gate chains together, one input at a time. Each then adds 1 to the width."""
    scope_arrays = [group.scopes for group in factors.groups if len(group.shape) > 1]
    use_counts = np.bincount(
        concatenate_flat(scope_arrays, np.int64), minlength=len(is_deterministic)
    )
    # noise has one use
    inputs = np.where(is_deterministic | (use_counts < 2), 0, np.arange(len(is_deterministic)))
    last_inputs, ranks = inputs.copy(), np.where(inputs, 2 * inputs + 1, 0)
    for scopes in scope_arrays:
        np.maximum.at(
            last_inputs, scopes[:, -1], inputs[scopes].max(axis=1) * is_deterministic[scopes[:, -1]]
        )
    for scopes in scope_arrays:
        latest = last_inputs[scopes[:, :-1]].max(axis=1, keepdims=True)
        np.maximum.at(ranks, scopes, 2 * latest * is_deterministic[scopes])
    return Heuristic(max_fill_bits=0, sweep_ranks=np.where(use_counts < 2, 0, 1 + ranks))


def find_best_order(
    factors: FlatFactors,
    stages: Ids,
    launcher: KernelLauncher,
    max_total: float,
    max_seconds: float,
    is_deterministic: Mask | None = None,
) -> EliminationOrder:
    """Search for at most `max_seconds`, and for less as the predicted elimination time falls.

    `max_total` is the number of entries that fit in memory.
    """

    def search_order() -> tuple[EliminationOrder, float]:
        order = _search_orders(factors, stages, launcher, max_total, max_seconds, is_deterministic)
        return order, 3 * stages.nbytes

    inputs = "order", *factors.structure, stages, max_total, max_seconds, is_deterministic
    return get_by_structure(inputs, search_order)


def _search_orders(
    factors: FlatFactors,
    stages: Ids,
    launcher: KernelLauncher,
    max_total: float,
    max_seconds: float,
    is_deterministic: Mask | None,
) -> EliminationOrder:
    best = find_greedy_order(factors, stages, launcher)
    if (
        is_deterministic is not None
        and is_deterministic.any()
        and best.total_entries > _SMALL_ORDER_ENTRIES
    ):
        gate_order = find_greedy_order(
            factors,
            stages,
            launcher,
            _make_gate_heuristic(factors, is_deterministic),
            max_total=best.total_entries,
        )
        best = gate_order if gate_order.total_entries < best.total_entries else best
    spent_seconds, last_gain = best.seconds, 0
    for attempt, heuristic in enumerate(iter_heuristics()):
        elimination_seconds = (
            math.inf
            if best.total_entries > max_total
            else cost_model.estimate_marginals_seconds(best.total_entries)
        )
        max_attempts = _MAX_ATTEMPTS
        # by then, a sweep has been tried
        if best.total_entries > _INFEASIBLE_RATIO * max_total and attempt >= 2:
            max_attempts, elimination_seconds = _MAX_INFEASIBLE_ATTEMPTS, 0.5
        if attempt >= max_attempts + 3 * last_gain or spent_seconds >= min(
            max_seconds, _SEARCH_TIME_FRACTION * elimination_seconds
        ):
            break
        order = find_greedy_order(
            factors, stages, launcher, heuristic, max_total=best.total_entries
        )
        spent_seconds += order.seconds
        if order.total_entries < best.total_entries:
            best, last_gain = (
                order,
                attempt if order.total_entries < 0.9 * best.total_entries else last_gain,
            )
    return best
