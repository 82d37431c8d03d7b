"""Feasible (positive-probability) states: existence, conflict diagnosis and random sampling."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

import numpy as np

from pgmdsl.compiler.elimination.bucket_elimination import Buckets, Elimination
from pgmdsl.compiler.elimination.state_search import SearchStatus, StateSearch
from pgmdsl.compiler.elimination.treewidth import find_high_treewidth
from pgmdsl.compiler.factor_graph import FactorGraph, build_factor_graph
from pgmdsl.errors import (
    ImpossibleEvidence,
    NoPossibleState,
    NotConverged,
    OptionError,
    format_list,
    make_model_error,
)
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.execution.memory_limits import format_byte_size
from pgmdsl.inference.exact.elimination_plan import EliminationPlan
from pgmdsl.model.factors import Mask, has_zeros, make_scope_mask
from pgmdsl.model.model_definition import Model
from pgmdsl.model.query_joints import NO_JOINTS
from pgmdsl.model.variables import Ids

_MAX_QUICK_FAILURES = 200  # after this many search failures, elimination may be faster
_UNLIMITED = 2**62
_STATES_PER_TASK = 64
_STATUS = "looking for states that fit the evidence"
FOUND, IMPOSSIBLE, STOPPED = SearchStatus
_MAX_ELIMINATION_SECONDS = 1.0


@contextmanager
def report_conflicts(model: Model, context: ExecutionContext) -> Iterator[None]:
    """Convert `NoPossibleState` into an error that names the conflicting observations."""
    try:
        yield
    except NoPossibleState:
        if model.overflowed_energy:
            message = "this energy overflows float64, and no state with a finite energy is possible"
            raise make_model_error(
                message, model.overflowed_energy, "scale the energy down"
            ) from None
        raise _make_evidence_error(model, _minimise_conflict(model, context)) from None


def require_feasible(graph: FactorGraph, context: ExecutionContext) -> None:
    status = _check_feasibility(graph, context)
    if status == IMPOSSIBLE:
        raise NoPossibleState
    if status == STOPPED:
        raise NotConverged(
            "the search for a state of positive probability ran out of its "
            f"{context.time_limit:g} s; "
            "there may be none, but that was not proved"
        )


def require_tables_fit(exact: EliminationPlan, context: ExecutionContext, hint: str) -> None:
    """Reject tables that are too large, unless a quick search proves the evidence impossible."""
    has_memory = context.fits_in_memory(exact.bytes)
    if has_memory and exact.fits_in_memory:
        return
    if _check_feasibility(exact.graph, context, is_quick=True) == IMPOSSIBLE:
        raise NoPossibleState
    if has_memory:
        raise OptionError(
            f"elimination needs a table of over {Buckets.entry_limit:,} entries, its limit"
        )
    limit_name = "the memory option" if context.options.memory else "the machine's free memory"
    raise OptionError(
        f"elimination needs {format_byte_size(exact.bytes)} for its tables, and {limit_name} "
        "allows "
        f"{format_byte_size(context.memory_limit)}. {hint}"
    )


def require_low_treewidth(graph: FactorGraph, context: ExecutionContext, hint: str) -> None:
    """Reject a large graph of high treewidth without computing a complete elimination order."""
    if find_high_treewidth(graph, context).any():
        raise OptionError(f"elimination needs far more memory than any machine has. {hint}")


def sample_feasible_states(
    graph: FactorGraph, mask: Mask, chain_count: int, context: ExecutionContext
) -> Ids:
    """Return independent random states as [variable, chain]. `mask` must include its ancestors."""
    keys = context.rng.bit_generator.random_raw(-(-chain_count // _STATES_PER_TASK))
    search = StateSearch(graph, mask, context)
    find_states = partial(search.find_states, min(chain_count, _STATES_PER_TASK), _UNLIMITED)
    statuses, solutions = zip(*context.map_in_background(find_states, keys, _STATUS), strict=True)
    if IMPOSSIBLE in statuses:
        raise NoPossibleState
    if STOPPED in statuses:
        raise NotConverged(
            f"the {context.time_limit:g} s ran out before every chain had a starting state"
        )
    states = np.zeros((graph.size, chain_count), dtype=np.int64)
    states[search.order] = np.concatenate(solutions)[:chain_count].T
    return states


def _check_feasibility(
    graph: FactorGraph, context: ExecutionContext, is_quick: bool = False
) -> SearchStatus:
    if graph.log_constant == -math.inf:
        return IMPOSSIBLE
    if not graph.factors or not has_zeros(graph.nodes + graph.factors):
        return FOUND
    search = StateSearch(graph, graph.find_constrained(), context)

    def run_search(max_failures: int) -> SearchStatus:
        find_state = partial(search.find_states, 1, max_failures)
        ((status, _),) = context.map_in_background(find_state, [np.uint64(0)], _STATUS)
        return status

    status = run_search(_MAX_QUICK_FAILURES)
    if status != STOPPED or is_quick:
        return status
    # Search takes exponential time on some graphs of low treewidth, such as parity checks.
    with suppress(NotConverged):
        exact = EliminationPlan(graph, None, context, search_seconds=0)
        if exact.fits_in_memory and exact.buckets.seconds < _MAX_ELIMINATION_SECONDS:
            return FOUND if Elimination(exact.buckets, context).log_z > -math.inf else IMPOSSIBLE
    return run_search(_UNLIMITED)


def _minimise_conflict(model: Model, context: ExecutionContext) -> list[int]:
    """Drop observations, in chunks and then singly, while the remainder stays impossible."""
    conflict_ids, chunk_size = list(model.evidence), len(model.evidence)
    while chunk_size:
        start = 0
        while start < len(conflict_ids) and not context.is_timed_out():
            remaining_ids = conflict_ids[:start] + conflict_ids[start + chunk_size :]
            reduced_model = replace(model, evidence={v: model.evidence[v] for v in remaining_ids})
            if (
                _check_feasibility(build_factor_graph(reduced_model, NO_JOINTS.marginals), context)
                == IMPOSSIBLE
            ):
                conflict_ids = remaining_ids
            else:
                start += chunk_size
        chunk_size //= 2
    return conflict_ids


def _make_evidence_error(model: Model, conflict_ids: list[int]) -> ImpossibleEvidence:
    variables = model.variables
    observations = [variables.format_assignment(v, model.evidence[v]) for v in conflict_ids]
    if len(observations) > 1:
        message = (
            f"the evidence is impossible: {format_list(observations, 30)} cannot hold together"
        )
    elif observations:
        message = f"the evidence is impossible: {observations[0]} has probability 0"
    else:
        message = "no state is possible: the model's tables together give every one the weight 0"
    if model.interventions:
        interventions = (variables.format_assignment(v, k) for v, k in model.interventions.items())
        message += f", given do {format_list(interventions)}"
    if model.likelihoods:
        soft_evidence_ids = np.flatnonzero(
            make_scope_mask(model.likelihoods, len(variables))
        ).tolist()
        message += (
            ", given the likelihood of "
            f"{format_list(variables.names[v] for v in soft_evidence_ids)}"
        )
    labels = variables.format_states({v: model.evidence[v] for v in conflict_ids})
    return ImpossibleEvidence(message, labels)
