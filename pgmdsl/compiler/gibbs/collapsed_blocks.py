"""Choosing the variables that a collapsed Gibbs sampler sums out of its chain."""

from typing import NamedTuple

import numpy as np

from pgmdsl.compiler.elimination.bucket_elimination import Buckets, Elimination
from pgmdsl.compiler.elimination.flat_factors import FlatFactors
from pgmdsl.compiler.elimination.order_search import (
    assign_stages,
    find_best_order,
    find_bounded_order,
)
from pgmdsl.compiler.graph_structure import compute_markov_blankets, label_connected_components
from pgmdsl.compiler.kernel_launcher import KernelLauncher
from pgmdsl.model.factors import Factor, Groups, Mask, make_mask, make_scope_mask
from pgmdsl.model.variables import Ids

_LARGE_TABLE_ENTRIES, _SMALL_TABLE_ENTRIES, _MAX_ENTRIES = 2**21, 2**7, 2**25
_MAX_RESIDUAL_VARIABLES = 100
_SEARCH_SECONDS = 0.2


class CollapsedBlocks(NamedTuple):
    order: Ids  # elimination order
    tables: Groups  # each blocked variable's conditional
    residual: list[Factor]  # the distribution of the other variables


def find_largest_blocks(
    factors: FlatFactors,
    is_coupled: Mask,
    in_rule: Mask,
    is_pinned: Mask,
    entry_budget: float,
    launcher: KernelLauncher,
) -> CollapsedBlocks:
    """Use large tables only to eliminate a whole component, or nearly all of a coupled one.

    Most of a component of higher treewidth stays in the chain either way, and large tables would
    only slow it. There, the variables `in_rule` stay too, and get joint moves with their
    deterministic descendants. The variables `is_pinned` always stay.
    """
    variable_count, max_entries = len(is_coupled), min(entry_budget, _MAX_ENTRIES)
    variables = make_scope_mask(factors.groups, variable_count)
    components = label_connected_components(factors.groups, variable_count)
    large_order = find_bounded_order(
        factors, variables & ~is_pinned, _LARGE_TABLE_ENTRIES, max_entries, launcher
    )
    if variables.sum() - len(large_order) <= _MAX_RESIDUAL_VARIABLES and not is_pinned.any():
        full_order = find_best_order(
            factors, assign_stages(variables), launcher, max_entries, _SEARCH_SECONDS
        )
        if full_order.total_entries <= max_entries:
            return _eliminate_blocks(factors, full_order.variables, launcher)
    residual_counts = np.bincount(
        components[variables & ~make_mask(large_order, variable_count)], minlength=variable_count
    )
    is_complete = (residual_counts == 0)[components]
    is_nearly_complete = (
        (residual_counts <= _MAX_RESIDUAL_VARIABLES)
        & make_mask(components[is_coupled], variable_count)
    )[components] & ~is_complete
    is_nearly_complete &= ~make_mask(components[in_rule], variable_count)[components]
    for uses_large_tables in (
        [is_complete | is_nearly_complete, is_complete]
        if is_nearly_complete.any()
        else [is_complete]
    ):
        small_order = find_bounded_order(
            factors,
            variables & ~uses_large_tables & ~in_rule,
            _SMALL_TABLE_ENTRIES,
            max_entries,
            launcher,
        )
        blocks = _eliminate_blocks(
            factors,
            np.concatenate([large_order[uses_large_tables[large_order]], small_order]),
            launcher,
        )
        # Each variable left in the chain gets its own copy of each of its tables.
        if sum(f.table.size * len(f.scope) for f in blocks.residual) <= max_entries:
            break
    return blocks


def can_eliminate_all(
    factors: FlatFactors, variables: Mask, entry_budget: float, launcher: KernelLauncher
) -> bool:
    order = find_bounded_order(
        factors, variables, _LARGE_TABLE_ENTRIES, min(entry_budget, _MAX_ENTRIES), launcher
    )
    return len(order) == int(variables.sum())


def find_capped_blocks(
    factors: FlatFactors,
    is_coupled: Mask,
    max_block_size: int,
    entry_budget: float,
    launcher: KernelLauncher,
) -> CollapsedBlocks:
    """Form blocks of at most `max_block_size` strongly coupled variables."""
    max_entries, blankets = min(entry_budget, _MAX_ENTRIES), compute_markov_blankets(factors.groups)
    block_by_variable: dict[int, set[int]] = {}
    for v in find_bounded_order(
        factors, is_coupled, _LARGE_TABLE_ENTRIES, max_entries, launcher
    ).tolist():
        members = {v}.union(*(block_by_variable.get(u, ()) for u in blankets[v]))
        if len(members) <= max_block_size:
            block_by_variable.update(dict.fromkeys(members, members))
    order = find_bounded_order(
        factors,
        make_mask(block_by_variable, len(is_coupled)),
        _LARGE_TABLE_ENTRIES,
        max_entries,
        launcher,
    )
    return _eliminate_blocks(factors, order, launcher)


def _eliminate_blocks(
    factors: FlatFactors, order: Ids, launcher: KernelLauncher
) -> CollapsedBlocks:
    elimination = Elimination(Buckets(factors, order, launcher), launcher)
    return CollapsedBlocks(
        order, elimination.compute_conditionals(), elimination.collect_residual_factors()
    )
