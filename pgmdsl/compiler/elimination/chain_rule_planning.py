"""Plans that draw from the Bayesian network that elimination produces.

With exact buckets that network is the posterior. With mini-buckets it approximates it: a variable
is drawn from the product of its mini-buckets' conditionals, and the sum of that product over its
states, at most 1 by Hölder's inequality, multiplies the draw's weight.
"""

import math
from bisect import bisect_left
from functools import cache

import numpy as np

from pgmdsl.compiler import cost_model
from pgmdsl.compiler.elimination.bucket_elimination import Buckets, Elimination
from pgmdsl.compiler.elimination.flat_factors import FlatFactors
from pgmdsl.compiler.elimination.order_search import EliminationOrder
from pgmdsl.compiler.factor_graph import FactorGraph
from pgmdsl.compiler.kernel_launcher import KernelLauncher
from pgmdsl.compiler.sampling_plan import Plan
from pgmdsl.errors import NoPossibleState
from pgmdsl.kernels.elimination.elimination_arrays import MAX_TABLE_ENTRIES
from pgmdsl.model.factors import Mask, make_mask, select_by_child


def select_elimination_factors(graph: FactorGraph) -> tuple[FlatFactors, Mask]:
    """Return the tables and the mask of the variables that cannot be drawn forward."""
    variables = graph.find_constrained() | graph.find_undirected()
    return FlatFactors(graph.select_tables(variables), graph.cardinalities), variables


def plan_chain_rule(method: str, graph: FactorGraph, elimination: Elimination) -> Plan:
    """`elimination` must cover all variables from `select_elimination_factors`."""
    if elimination.log_z == -math.inf:
        raise NoPossibleState
    order = elimination.buckets.order
    is_forward = ~make_mask(order, graph.size)
    return Plan(
        method,
        graph,
        order=np.concatenate([order[::-1], graph.sort_topologically(is_forward)]),
        conditionals=elimination.compute_conditionals() + select_by_child(graph.nodes, is_forward),
        split_ids=elimination.buckets.split_ids,
        log_bound=graph.log_constant + elimination.log_z,
    )


def build_mini_buckets(
    factors: FlatFactors, order: EliminationOrder, max_bytes: float, launcher: KernelLauncher
) -> Buckets:
    """Return the largest mini-buckets that fit in `max_bytes`, or else the smallest possible."""
    variables = np.concatenate([order.variables, order.skipped])

    @cache
    def build_buckets(half_bits: int) -> Buckets:
        return Buckets(factors, variables, launcher, 2 ** (half_bits / 2))

    def is_too_large(half_bits: int) -> bool:
        buckets = build_buckets(half_bits)
        return (
            cost_model.estimate_table_bytes(buckets.message_entries, buckets.entry_count)
            > max_bytes
        )

    max_half_bits = (
        int(
            2
            * math.log2(
                min(max_bytes / cost_model.estimate_table_bytes(0, 1) + 2, MAX_TABLE_ENTRIES)
            )
        )
        + 1
    )
    return build_buckets(bisect_left(range(max_half_bits), True, 2, key=is_too_large) - 1)
