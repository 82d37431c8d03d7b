"""The size limits of a precompiled schedule, and the search for its elimination order."""

import math
from itertools import islice
from typing import NamedTuple

import numpy as np

from pgmdsl.compiler import cost_model
from pgmdsl.compiler.elimination.bucket_elimination import Buckets
from pgmdsl.compiler.elimination.flat_factors import FlatFactors
from pgmdsl.compiler.elimination.order_search import (
    assign_stages,
    find_greedy_order,
    iter_heuristics,
)
from pgmdsl.compiler.kernel_launcher import KernelLauncher
from pgmdsl.kernels.elimination.elimination_arrays import CLUSTER, NONE, VARIABLE, ClusterTree
from pgmdsl.model.factors import (
    Mask,
    make_mask,
)


class ScheduleLimits(NamedTuple):
    table_entries: int
    product_entries: int
    offsets: int
    search_fraction: float = 0  # of one elimination's time, for a longer order search
    run_count: int = 1  # expected, for weighing the first run against the later ones


SMALL_LIMITS = ScheduleLimits(2**16, 2**17, 2**20)
# `auto` would select elimination for anything within these, since it takes under a second.
QUERY_LIMITS = ScheduleLimits(2**20, 2**26, 2**24, search_fraction=0.1, run_count=3)
REPEATED_QUERY_LIMITS = QUERY_LIMITS._replace(search_fraction=100, run_count=30)

_MIN_SEARCH_ENTRIES = 2**14  # from this many entries, other orders are tried
_MIN_SEARCH_ATTEMPTS, _MAX_SEARCH_ATTEMPTS = 10, 100
_MAX_SEARCH_GAIN = 16  # a query's first order may exceed the limit by this factor
_MIN_LARGE_ENTRIES = 2**15  # from this many, a query's order is rerooted and the search extended


def build_bucket_tree(
    flat: FlatFactors,
    is_free: Mask,
    joint_count: int,
    limits: ScheduleLimits,
    launcher: KernelLauncher,
) -> ClusterTree | None:
    restricted, stages = flat.restrict_scopes(is_free), assign_stages(is_free)
    if not is_free.any():
        return ClusterTree(
            np.zeros(0, VARIABLE), restricted.axes, restricted.tables, np.zeros(0, CLUSTER)
        )
    max_total = limits.product_entries * (_MAX_SEARCH_GAIN if limits.search_fraction else 1)
    order = find_greedy_order(restricted, stages, launcher, max_total=max_total)
    is_large = _MIN_LARGE_ENTRIES < order.total_entries < math.inf
    if is_large and joint_count == 1:
        # With the only target at the root, there is no backward pass.
        stages = assign_stages(is_free, make_mask(flat.axes[:1], len(is_free)))
        order = find_greedy_order(restricted, stages, launcher, max_total=max_total)
    spent_seconds, has_search = 0.0, _MIN_SEARCH_ENTRIES < order.total_entries < math.inf
    for attempt, heuristic in enumerate(
        islice(iter_heuristics(), _MAX_SEARCH_ATTEMPTS * has_search)
    ):
        seconds = cost_model.estimate_marginals_seconds(
            min(order.total_entries, limits.product_entries)
        )
        if (
            attempt >= _MIN_SEARCH_ATTEMPTS
            and spent_seconds >= is_large * limits.search_fraction * seconds
        ):
            break
        candidate = find_greedy_order(
            restricted, stages, launcher, heuristic, max_total=order.total_entries
        )
        spent_seconds += candidate.seconds
        order = candidate if candidate.total_entries < order.total_entries else order
    if order.total_entries > limits.product_entries:
        return None
    tree = Buckets(restricted, order.variables, launcher).tree
    if not (is_large and joint_count == 1):
        return tree

    # Messages that no evidence reaches are computed once, so try eliminating towards the evidence.
    has_evidence = restricted.arities < flat.arities
    is_adjacent = make_mask(restricted.axes[has_evidence.repeat(restricted.arities)], len(is_free))
    deferred_stages = np.where(stages > 0, 2, np.where(is_free & is_adjacent, 1, stages))
    cost = _count_lookups(tree, has_evidence, limits.run_count)
    for heuristic in islice(iter_heuristics(), limits.run_count):
        for trial_stages in (stages, deferred_stages):
            max_total = int(min(cost / 2, limits.product_entries))
            order = find_greedy_order(
                restricted, trial_stages, launcher, heuristic, max_total=max_total
            )
            if order.total_entries <= max_total:
                trial = Buckets(restricted, order.variables, launcher).tree
                if (trial_cost := _count_lookups(trial, has_evidence, limits.run_count)) < cost:
                    tree, cost = trial, trial_cost
    return tree


def _count_lookups(tree: ClusterTree, has_evidence: Mask, run_count: int) -> float:
    """Count the table lookups of `run_count` forward passes, each with new evidence values."""
    clusters, next_table = tree.clusters, tree.tables["next"].tolist()
    is_changing = has_evidence.tolist() + [False] * (len(next_table) - len(has_evidence))
    for t, message in clusters[["tables", "message"]].tolist():
        while t != NONE:
            is_changing[message] |= is_changing[t]
            t = next_table[t]
    messages = clusters["message"]
    entries = tree.tables["size"][messages] * tree.variables["states"][clusters["variable"]]
    run_counts = np.where(np.array(is_changing)[messages], float(run_count), 1)
    return float(entries * (clusters["count"] + 1) @ run_counts)
