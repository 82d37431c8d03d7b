"""Plans for Gibbs sampling.

Single-site updates cannot cross a zero: if C is A or B, no single change leads from all false to C
true. Many weak factors on one variable can trap it too. So everything that fits in tables is summed
out, the chain runs on the rest, and each sweep then draws the summed-out blocks from their exact
conditional distribution.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from pgmdsl.compiler.elimination.flat_factors import FlatFactors
from pgmdsl.compiler.factor_graph import FactorGraph
from pgmdsl.compiler.factor_merging import merge_factors, multiply_factors
from pgmdsl.compiler.gibbs.collapsed_blocks import (
    CollapsedBlocks,
    find_capped_blocks,
    find_largest_blocks,
)
from pgmdsl.compiler.gibbs.deterministic_moves import split_deterministic_rules
from pgmdsl.compiler.gibbs.noisy_collapsing import NoisyObservations
from pgmdsl.compiler.kernel_launcher import KernelLauncher
from pgmdsl.compiler.sampling_plan import Plan, make_uniform_tables
from pgmdsl.model.factors import (
    Factor,
    FactorGroup,
    Groups,
    Mask,
    Table,
    group_factors,
    has_zeros,
    iter_factors,
    make_mask,
    make_scope_mask,
    select_by_child,
    subtract_max,
)
from pgmdsl.model.variables import Ids

LARGE_CHAIN_SIZE = 2**13  # variables; above this, per-variable Python loops are avoided
_MAX_MERGED_AXES = 2**17  # the same limit, for the axes of their tables
STRONG_COUPLING_RATIO = 1000  # a weight ratio that impedes mixing much as a zero does
_MAX_BLANKET_ENTRIES = 2**11  # above this, looking up a full conditional is slower than multiplying
_REGISTER_ROWS = 32
_ZERO_PENALTY = 10.0  # in log weight, added to the largest range of any table


def plan_gibbs(
    graph: FactorGraph,
    max_block_size: int | None,
    entry_budget: float,
    launcher: KernelLauncher,
    high_treewidth: bool = False,
    observations: NoisyObservations | None = None,
) -> Plan:
    """Plan blocked Gibbs sampling; `max_block_size=1` gives the single-site sampler.

    `entry_budget` limits the blocks' tables. A large graph with `high_treewidth` gets no blocks,
    since finding them would be slow.
    """
    is_sampled = make_mask(graph.free, graph.size)
    if max_block_size is None:
        # A node with no observed descendant needs no chain: draw it forward from the rest.
        is_sampled &= graph.find_constrained()
    groups = graph.select_tables(is_sampled)
    is_coupled = _find_coupled(groups, graph.size)
    in_rule = make_scope_mask(split_deterministic_rules(groups, graph)[0], graph.size)
    is_pinned = make_mask(observations.causes if observations else [], graph.size)
    in_rule |= is_pinned
    blocks, residual = CollapsedBlocks(np.zeros(0, np.int64), (), []), groups
    if max_block_size != 1 and not (high_treewidth and is_sampled.sum() > LARGE_CHAIN_SIZE):
        factors = FlatFactors(groups, graph.cardinalities)
        if max_block_size is None:
            blocks = find_largest_blocks(
                factors, is_coupled, in_rule, is_pinned, entry_budget, launcher
            )
        else:
            blocks = find_capped_blocks(
                factors, is_coupled & ~in_rule, max_block_size, entry_budget, launcher
            )
        residual = group_factors(blocks.residual)
    chain = graph.sort_topologically(is_sampled & ~make_mask(blocks.order, graph.size))
    rules, residual = split_deterministic_rules(residual, graph)
    if max_block_size is None and len(chain) <= LARGE_CHAIN_SIZE:
        # absorb each table whose scope is a subset of another's
        residual = group_factors(merge_factors(iter_factors(residual), 0))
    residual += rules
    uniform_tables = make_uniform_tables(
        graph, graph.sort_topologically(graph.find_undirected() & ~is_sampled)
    )
    return Plan(
        "gibbs",
        graph,
        order=np.concatenate([chain, blocks.order[::-1], graph.sort_topologically(~is_sampled)]),
        conditionals=_build_full_conditionals(graph, chain, residual)
        + uniform_tables
        + blocks.tables
        + select_by_child(graph.nodes, ~is_sampled),
        # A large constant in a table would swamp the rest of it in float32.
        weights=tuple(map(subtract_max, residual)),
        chain=chain,
        blocked=blocks.order[::-1],
        high_degree_ids=_find_high_degree(chain, residual, graph.size),
        coupled_ids=np.flatnonzero(is_coupled),
        has_zeros=has_zeros(residual) or bool(observations and not observations.leaks.all()),
        rule_group_count=len(rules),
        noisy_observations=observations,
    )


def plan_tempered_chain(plan: Plan) -> Plan:
    """Plan the chain alone, with each zero replaced by a small weight that tempering can cross.

    `weights` keeps the shapes and order of `plan.weights`. Deterministic rules are unchanged.
    """
    factors, rules = plan.weights_and_rules
    penalty = _ZERO_PENALTY + compute_max_log_weight_range(factors)

    def replace_zeros(tables: Table) -> Table:
        flat = np.ma.masked_invalid(tables.reshape(len(tables), -1))
        return np.asarray(flat.filled(flat.min(axis=1)[:, None] - penalty).reshape(tables.shape))

    weights = (*(group.map_tables(replace_zeros) for group in factors), *rules)
    conditionals = _build_full_conditionals(plan.graph, plan.chain, weights)
    return replace(plan, order=plan.chain, conditionals=conditionals, weights=weights)


def compute_max_log_weight_range(groups: Groups) -> float:
    """Return the largest range of log weights in any table, ignoring zero weights."""
    flats = (np.ma.masked_invalid(group.distinct.flat) for group in groups)
    return max((float(flat.ptp(axis=1).max()) for flat in flats), default=0)


def _find_coupled(groups: Groups, variable_count: int) -> Mask:
    multivariate = (group for group in groups if len(group.shape) > 1)
    strong_groups = (
        g[g.test_tables(lambda flat: np.ptp(flat, axis=1) >= math.log(STRONG_COUPLING_RATIO))]
        for g in multivariate
    )
    return make_scope_mask(strong_groups, variable_count)


def _find_high_degree(chain: Ids, groups: Groups, variable_count: int) -> Ids:
    """Return the variables of `chain` whose degree exceeds twice the median."""
    degrees = np.zeros(variable_count)
    for group in groups:
        degrees += np.bincount(group.scopes.ravel(), minlength=variable_count) * (
            len(group.shape) - 1
        )
    return chain[degrees[chain] > 2 * np.median(degrees[chain])] if len(chain) else chain


def _build_full_conditionals(graph: FactorGraph, chain: Ids, groups: Groups) -> Groups:
    uniform_tables = make_uniform_tables(graph, chain[~make_scope_mask(groups, graph.size)[chain]])
    if (
        len(chain) <= LARGE_CHAIN_SIZE
        and sum(group.scopes.size for group in groups) <= _MAX_MERGED_AXES
    ):
        return (
            group_factors(_merge_blanket_factors(chain.tolist(), iter_factors(groups)))
            + uniform_tables
        )
    rotated_groups = (
        FactorGroup(
            np.roll(g.scopes, -k, axis=1),
            g.tables.transpose(0, *1 + np.roll(range(len(g.shape)), -k)),
        )
        for g in groups
        for k in range(len(g.shape))
    )
    return *rotated_groups, *uniform_tables


def _merge_blanket_factors(variables: list[int], factors: Iterable[Factor]) -> Iterator[Factor]:
    """Yield each variable's factors, multiplied into one table if its Markov blanket is small."""
    factors_by_variable: defaultdict[int, list[Factor]] = defaultdict(list)
    for factor in factors:
        for v in factor.scope:
            factors_by_variable[v].append(factor)
    for v in filter(factors_by_variable.__contains__, variables):
        blanket_factors = factors_by_variable[v]
        sizes = {u: k for f in blanket_factors for u, k in zip(f.scope, f.table.shape, strict=True)}
        if len(sizes) < _MAX_BLANKET_ENTRIES.bit_length() and (
            math.prod(sizes.values()) <= _MAX_BLANKET_ENTRIES
        ):
            yield multiply_factors(blanket_factors, last_variable=v)
        else:
            yield from merge_factors(blanket_factors, _REGISTER_ROWS * sizes[v], last_variable=v)
