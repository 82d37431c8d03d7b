"""Search for random states of positive probability, or a proof that there is none.

Backtracking search that maintains arc consistency, branches on the variable with the most failures
per live value (dom/wdeg), and restarts with a growing failure limit. Later solutions target the
values that earlier ones lack: random choices would almost never make an AND of many inputs true,
and chains that all start with it false may never reach that state.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgmdsl.kernels.elimination.constraint_arrays import (
    FOUND,
    IMPOSSIBLE,
    STOPPED,
    Constraints,
    SearchState,
)
from pgmdsl.kernels.simd.simd_random import hash_counter
from pgmdsl.kernels.simd.simd_vectors import inline_always, int64, is_flag_set, no_force_inline

_INITIAL_RESTART_LIMIT = 50
_RANDOM_SOLUTION_COUNT = 16  # solutions drawn before uncovered values are targeted


@no_force_inline
def _remove_value(
    problem: Constraints, search: SearchState, value: int, trail_size: int, queue_size: int
) -> int:
    """Remove `value`, queue the constraints on its variable, and return the queue size."""
    v = problem.value_variables[value]
    search.is_live[value] = 0
    search.domain_sizes[v] -= 1
    search.trail[trail_size] = value
    for w in range(problem.first_watcher[v], problem.first_watcher[v + 1]):
        c = problem.watchers[w]
        if not search.is_queued[c]:
            search.is_queued[c] = 1
            search.queue[queue_size] = c
            queue_size += 1
    return queue_size


@no_force_inline
def _mark_supported(problem: Constraints, search: SearchState, c: int) -> bool:
    """Mark the values in the live tuples of `c`, and return whether there is such a tuple."""
    arity = problem.first_scope[c + 1] - problem.first_scope[c]
    unsupported_count = 0
    is_satisfiable = False
    for s in range(problem.first_scope[c], problem.first_scope[c + 1]):
        unsupported_count += search.domain_sizes[problem.scopes[s]]
    start = int64(problem.first_tuple[c])
    while unsupported_count and start < problem.first_tuple[c + 1]:
        i = 0
        while i < arity and search.is_live[np.uint32(problem.tuples[np.uint64(start + i)])]:
            i += 1
        if i == arity:
            is_satisfiable = True
            for i in range(arity):
                value = np.uint32(problem.tuples[np.uint64(start + i)])
                unsupported_count -= 1 - search.is_supported[value]
                search.is_supported[value] = 1
        start += arity
    return is_satisfiable


@no_force_inline
def _propagate_constraints(
    problem: Constraints, search: SearchState, trail_size: int, queue_size: int
) -> tuple[int, int]:
    """Remove unsupported values. Return the trail size, and a violated constraint or -1."""
    conflict = -1
    while queue_size:
        queue_size -= 1
        c = int64(search.queue[queue_size])
        if conflict < 0 and not _mark_supported(problem, search, c):
            conflict = c
        if conflict < 0:
            for s in range(problem.first_scope[c], problem.first_scope[c + 1]):
                v = problem.scopes[s]
                for value in range(problem.first_value[v], problem.first_value[v + 1]):
                    if search.is_live[value] and not search.is_supported[value]:
                        queue_size = _remove_value(
                            problem, search, int64(value), trail_size, queue_size
                        )
                        trail_size += 1
                    search.is_supported[value] = 0
        search.is_queued[c] = 0
    return trail_size, conflict


@no_force_inline
def _undo_removals(
    problem: Constraints, search: SearchState, trail_size: int, target_size: int
) -> int:
    for i in range(target_size, trail_size):
        search.is_live[search.trail[i]] = 1
        search.domain_sizes[problem.value_variables[search.trail[i]]] += 1
    return target_size


@no_force_inline
def _get_live_value(problem: Constraints, search: SearchState, v: int, rank: int) -> int:
    value: int = int64(problem.first_value[v])
    while rank or not search.is_live[value]:
        rank -= search.is_live[value]
        value += 1
    return value


@no_force_inline
def _find_uncovered_value(
    problem: Constraints, search: SearchState, position: int
) -> tuple[int, int]:
    """Return the position in the order of the next untried value, and that value or -1."""
    while position < len(problem.order):
        v = problem.order[position]
        for value in range(problem.first_value[v], problem.first_value[v + 1]):
            if (
                search.domain_sizes[v] > 1
                and search.is_live[value]
                and not search.is_covered[value]
            ):
                search.is_covered[value] = 1
                return position, int64(value)
        position += 1
    return position, int64(-1)


@inline_always
def solve_constraints(
    problem: Constraints,
    search: SearchState,
    key: int,
    max_failures: int,
    solutions: NDArray[np.int64],
    stop: Any,
) -> int:
    """Fill each row of `solutions` with states for `problem.order`.

    Return STOPPED when `stop[0]` is set, or after `max_failures` failures without a restart.
    """
    order = problem.order
    trail_size = depth = position = conflict_count = decision_count = row = failure_count = (
        cover_position
    ) = int64(0)
    queue_size, restart_limit = len(search.is_queued), _INITIAL_RESTART_LIMIT
    while not is_flag_set(stop) and failure_count < max_failures:
        trail_size, conflict = _propagate_constraints(problem, search, trail_size, queue_size)
        queue_size = int64(0)
        if conflict >= 0:
            if depth == 0:
                return IMPOSSIBLE
            for s in range(problem.first_scope[conflict], problem.first_scope[conflict + 1]):
                if not search.failure_counts[problem.scopes[s]]:
                    search.conflict_variables[conflict_count] = problem.scopes[s]
                    conflict_count += 1
                search.failure_counts[problem.scopes[s]] += 1
            failure_count += 1
            if failure_count < restart_limit:  # undo the last decision, and exclude its value
                depth -= 1
                trail_size = _undo_removals(
                    problem, search, trail_size, int64(search.decisions[depth, 1])
                )
                position = search.decisions[depth, 2]
                queue_size = _remove_value(
                    problem, search, int64(search.decisions[depth, 0]), trail_size, queue_size
                )
                trail_size += 1
                continue
            restart_limit += restart_limit // 2
        else:
            while position < len(order) and search.domain_sizes[order[position]] == 1:
                position += 1
            if position < len(order):
                v = int64(order[position])
                for i in range(conflict_count):
                    u = search.conflict_variables[i]
                    size = search.domain_sizes[search.conflict_variables[i]]
                    if (
                        size > 1
                        and search.failure_counts[u] * search.domain_sizes[v]
                        > search.failure_counts[v] * size
                    ):
                        v = u
                decision_count += 1
                rank = int64(hash_counter(key, decision_count) % np.uint64(search.domain_sizes[v]))
                decision = _get_live_value(problem, search, v, rank)
                if row >= _RANDOM_SOLUTION_COUNT and restart_limit == _INITIAL_RESTART_LIMIT:
                    cover_position, uncovered_value = _find_uncovered_value(
                        problem, search, cover_position
                    )
                    if uncovered_value >= 0:
                        decision = uncovered_value
                        v = int64(problem.value_variables[uncovered_value])
                search.decisions[depth, 0] = decision
                search.decisions[depth, 1] = trail_size
                search.decisions[depth, 2] = position
                depth += 1
                for value in range(problem.first_value[v], problem.first_value[v + 1]):
                    if search.is_live[value] and value != decision:
                        queue_size = _remove_value(
                            problem, search, int64(value), trail_size, queue_size
                        )
                        trail_size += 1
                continue
            for i in range(len(order)):
                assigned_value = _get_live_value(problem, search, int64(order[i]), int64(0))
                search.is_covered[assigned_value] = 1
                solutions[row, i] = assigned_value - problem.first_value[order[i]]
            row += 1
            if row == len(solutions):
                return FOUND
            restart_limit = _INITIAL_RESTART_LIMIT
        if depth:  # restart
            trail_size = _undo_removals(problem, search, trail_size, int64(search.decisions[0, 1]))
        depth = position = failure_count = cover_position = int64(0)
    return STOPPED
