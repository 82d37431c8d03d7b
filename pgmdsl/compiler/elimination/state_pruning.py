"""Removing the states that zeros rule out, which can shrink a bucket many times over."""

from collections.abc import Iterator

import numpy as np

from pgmdsl.compiler.factor_graph import FactorGraph, extract_constants
from pgmdsl.compiler.kernel_launcher import KernelLauncher
from pgmdsl.errors import NoPossibleState
from pgmdsl.kernels.elimination.constraint_arrays import (
    FOUND,
    allocate_search_state,
    pack_constraints,
)
from pgmdsl.kernels.kernel_codegen import SEARCH_SOURCE
from pgmdsl.model.factors import (
    UNOBSERVED,
    Factor,
    FactorGroup,
    Groups,
    condition_group,
    group_factors,
    has_zeros,
    select_by_child,
)
from pgmdsl.model.variables import Ids

_MAX_PRUNED_STATES = 1024  # a proxy needs a table of states by states


def prune_states(graph: FactorGraph, launcher: KernelLauncher) -> FactorGraph:
    """Return the same distribution over only the arc-consistent states.

    A variable with one state left is fixed. Any other that loses states is replaced in its tables
    by a proxy with fewer states, and becomes a node that copies the proxy, so that no later pass
    has to translate states.
    """
    if not has_zeros(graph.nodes + graph.factors):
        return graph
    sizes, no_ids = graph.cardinalities, np.zeros(0, np.int64)
    problem = pack_constraints(graph.nodes + graph.factors, sizes, no_ids)
    search, solutions = allocate_search_state(problem), np.zeros((1, 0), np.int64)
    seconds = 1e-8 * len(problem.tuples)
    if (
        launcher.call_kernel(
            SEARCH_SOURCE, problem, search, 0, 1, solutions, launcher.stop, seconds=seconds
        )
        != FOUND
    ):
        raise NoPossibleState
    live_counts = np.where(
        (sizes > _MAX_PRUNED_STATES) & (search.domain_sizes > 1), sizes, search.domain_sizes
    )
    if (live_counts == sizes).all():
        return graph

    # Each variable's live states, in order, starting at its entry of `state_offsets`.
    state_offsets, variable_ids = sizes.cumsum() - sizes, problem.value_variables
    is_dead = (search.is_live == 0) & (live_counts < sizes)[variable_ids]
    live_states = np.lexsort((is_dead, variable_ids)) - state_offsets[variable_ids]
    is_fixed = (live_counts == 1) & (sizes > 1)
    pruned_ids = graph.sort_topologically((live_counts < sizes) & ~is_fixed)
    new_ids = np.arange(graph.size)
    new_ids[pruned_ids] = graph.size + np.arange(len(pruned_ids))
    fixed_states = np.concatenate(
        [np.where(is_fixed, 0, UNOBSERVED), np.full(len(pruned_ids), UNOBSERVED)]
    )

    def restrict_groups(groups: Groups) -> Groups:
        parts = (
            part
            for group in groups
            for part in _select_live_states(group, live_counts, state_offsets, live_states)
        )
        relabelled = (FactorGroup(new_ids[part.scopes], part.tables) for part in parts)
        return tuple(
            sliced for part in relabelled for sliced in condition_group(part, fixed_states)
        )

    # A constrained node may lose states, so its rows no longer sum to 1.
    is_constrained = graph.find_constrained()
    factors, log_constant = extract_constants(restrict_groups(graph.select_tables(is_constrained)))
    states_by_variable = {
        v: live_states[state_offsets[v] :][: live_counts[v]] for v in pruned_ids.tolist()
    }
    copies = (
        Factor((new_ids[v], v), _make_copy_table(states, sizes[v]))
        for v, states in states_by_variable.items()
    )
    return FactorGraph(
        cardinalities=np.concatenate([sizes, live_counts[pruned_ids]]),
        states=np.concatenate(
            [
                np.where(is_fixed, live_states[state_offsets], graph.states),
                fixed_states[graph.size :],
            ]
        ),
        free=np.concatenate([new_ids[graph.free[~is_fixed[graph.free]]], pruned_ids]),
        nodes=restrict_groups(select_by_child(graph.nodes, ~is_constrained & ~is_fixed))
        + group_factors(copies),
        factors=factors,
        log_constant=graph.log_constant + log_constant,
        is_deterministic=np.concatenate(
            [graph.is_deterministic, graph.is_deterministic[pruned_ids]]
        ),
        pruned_ids=pruned_ids,
        live_states=tuple(states_by_variable.values()),
    )


def _select_live_states(
    group: FactorGroup, live_counts: Ids, state_offsets: Ids, live_states: Ids
) -> Iterator[FactorGroup]:
    """Yield the tables with only the live states along each axis, grouped by their new shapes."""
    shapes = live_counts[group.scopes]
    if (shapes == group.shape).all():
        yield group
        return
    codes = np.ravel_multi_index(tuple(shapes.T - 1), group.shape)
    for code in np.unique(codes):
        rows = np.flatnonzero(codes == code)
        scopes, grid = group.scopes[rows], np.ix_(rows, *map(np.arange, shapes[rows[0]]))
        starts = state_offsets[scopes].T.reshape(-1, *grid[0].shape)
        axes = (live_states[start + k] for start, k in zip(starts, grid[1:], strict=True))
        yield FactorGroup(scopes, group.tables[(grid[0], *axes)])


def _make_copy_table(states: Ids, state_count: int) -> np.ndarray:
    return np.where(states[:, None] == np.arange(state_count), 0.0, -np.inf)
