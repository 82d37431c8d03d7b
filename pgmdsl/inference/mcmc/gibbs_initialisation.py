"""Initial states of Gibbs chains: overdispersed, so that poor mixing shows in the diagnostics."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgmdsl.compiler.elimination.bucket_elimination import Elimination
from pgmdsl.compiler.elimination.chain_rule_planning import build_mini_buckets
from pgmdsl.compiler.elimination.flat_factors import FlatFactors
from pgmdsl.compiler.elimination.order_search import assign_stages, find_greedy_order
from pgmdsl.compiler.sampling_plan import Plan
from pgmdsl.errors import NoPossibleState
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.execution.initial_states import make_impossible_start_error
from pgmdsl.inference.checks.feasibility import sample_feasible_states
from pgmdsl.model.factors import Factor, group_factors, make_mask
from pgmdsl.model.index_arrays import classify_rows
from pgmdsl.model.variables import Ids

_MINI_BUCKET_STARTS = 16
_MINI_BUCKET_BYTES = 2**20
_MAX_TABLES = 2**16


def draw_initial_states(
    plan: Plan, chain_count: int, context: ExecutionContext
) -> NDArray[np.int64] | NDArray[np.uint16]:
    """Return [chain variable, chain] states. Most are random states of positive probability."""
    graph = plan.graph
    states: NDArray[np.int64] | NDArray[np.uint16]
    if plan.has_zeros:
        full_graph = plan.noisy_observations.full_graph if plan.noisy_observations else graph
        states = sample_feasible_states(
            full_graph, plan.sampled | full_graph.find_constrained(), chain_count, context
        )[plan.chain]
    else:
        sizes = graph.cardinalities[plan.chain, None]
        states = context.rng.integers(0, sizes, (len(sizes), chain_count), dtype=np.uint16)
    is_affordable = 0 < sum(map(len, plan.weights)) <= _MAX_TABLES and not plan.noisy_observations
    for i, state in enumerate(
        _draw_mini_bucket_states(plan, context)
        if is_affordable and not context.options.has_manual_initialisation
        else ()
    ):
        states[:, -1 - i] = state[plan.chain]
    return states


def complete_states(
    plan: Plan, clamped_ids: Ids, states: NDArray[Any], context: ExecutionContext
) -> Ids:
    """Return feasible [chain variable, chain] states in which `clamped_ids` equal `states`."""
    graph = plan.noisy_observations.full_graph if plan.noisy_observations else plan.graph
    sizes, full_states = graph.cardinalities, np.empty((len(plan.chain), states.shape[1]), np.int64)
    classes, first_chains = classify_rows(states.T)
    for class_index, first_chain in enumerate(first_chains.tolist()):
        pairs = zip(clamped_ids.tolist(), states[:, first_chain].tolist(), strict=True)
        clamp_factors = group_factors(
            Factor((v,), np.where(np.arange(sizes[v]) == k, 0, -np.inf)) for v, k in pairs
        )
        clamped_graph = replace(graph, factors=graph.factors + clamp_factors)
        is_in_class = np.equal(classes, class_index)
        try:
            feasible_states = sample_feasible_states(
                clamped_graph,
                plan.sampled | clamped_graph.find_constrained(),
                int(is_in_class.sum()),
                context,
            )
        except NoPossibleState:
            raise make_impossible_start_error(first_chain) from None
        full_states[:, is_in_class] = feasible_states[plan.chain]
    return full_states


def _draw_mini_bucket_states(plan: Plan, context: ExecutionContext) -> list[Ids]:
    """Draw from small mini-buckets, to find heavy modes too narrow for a random start to reach."""
    sizes = plan.graph.cardinalities
    factors = FlatFactors(plan.weights, sizes)
    order = find_greedy_order(factors, assign_stages(make_mask(plan.chain, len(sizes))), context)
    relaxation = Elimination(
        build_mini_buckets(factors, order, min(_MINI_BUCKET_BYTES, context.memory_limit), context),
        context,
    )
    relaxation.tighten_bound(max_rounds=3)
    states = (
        relaxation.decode_best_states(context.rng.gumbel(size=sizes.sum()))
        for _ in range(_MINI_BUCKET_STARTS)
    )
    return [state for state in states if state is not None]
