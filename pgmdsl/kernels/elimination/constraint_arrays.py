"""The zeros of factors as a constraint satisfaction problem, in the search kernel's arrays.

A value is one state of one variable. A constraint lists the tuples of values that it allows.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgmdsl.kernels.kernel_arrays import Ints
from pgmdsl.model.factors import Groups
from pgmdsl.model.index_arrays import concatenate_flat
from pgmdsl.model.variables import Ids

FOUND, IMPOSSIBLE, STOPPED = range(3)


class Constraints(NamedTuple):
    """Each `first_*` array holds the offset of each item's range in the next array."""

    order: Ints  # the variables to assign
    first_value: Ints
    value_variables: Ints
    first_scope: Ints
    scopes: Ints
    first_tuple: Ints
    tuples: Ints
    first_watcher: Ints
    watchers: Ints  # the constraints on each variable


class SearchState(NamedTuple):
    is_live: Ints  # by value
    is_supported: Ints  # by value
    is_covered: Ints  # by value: in some solution already, or tried for one
    domain_sizes: Ints  # by variable: its live values
    failure_counts: Ints  # by variable
    conflict_variables: Ints  # the variables of violated constraints
    trail: Ints  # removed values, to undo in reverse
    decisions: Ints  # [depth, (value, trail length, index in the order)]
    queue: Ints
    is_queued: Ints  # by constraint


def pack_constraints(groups: Groups, cardinalities: Ids, order: Ids) -> Constraints:
    first_value = _compute_offsets([cardinalities])
    scopes, arities, tuples, lengths = [], [], [], []
    for group in groups:
        group = group[group.test_tables(lambda flat: flat.min(axis=1) == -np.inf)]
        factor, *states = np.nonzero(group.tables > -np.inf)
        tuples.append(first_value[group.scopes][factor] + np.stack(states, axis=1))
        lengths.append(np.bincount(factor, minlength=len(group)) * len(states))
        scopes.append(group.scopes)
        arities.append(np.full(len(group), len(states)))
    scope_variables = _concatenate_int32(scopes)
    constraint_ids = np.repeat(np.arange(sum(map(len, arities))), _concatenate_int32(arities))
    return Constraints(
        order=_concatenate_int32([order]),
        first_value=first_value,
        value_variables=_concatenate_int32(
            [np.repeat(np.arange(len(cardinalities)), cardinalities)]
        ),
        first_scope=_compute_offsets(arities),
        scopes=scope_variables,
        first_tuple=_compute_offsets(lengths),
        tuples=_concatenate_int32(tuples),
        first_watcher=_compute_offsets(
            [np.bincount(scope_variables, minlength=len(cardinalities))]
        ),
        watchers=_concatenate_int32([constraint_ids[np.argsort(scope_variables, kind="stable")]]),
    )


def allocate_search_state(problem: Constraints) -> SearchState:
    value_count, variable_count = len(problem.value_variables), len(problem.first_value) - 1
    constraint_count = len(problem.first_scope) - 1
    return SearchState(
        is_live=np.ones(value_count, np.int32),
        is_supported=np.zeros(value_count, np.int32),
        is_covered=np.zeros(value_count, np.int32),
        domain_sizes=np.diff(problem.first_value),
        failure_counts=np.zeros(variable_count, np.int32),
        conflict_variables=np.zeros(variable_count, np.int32),
        trail=np.zeros(value_count, np.int32),
        decisions=np.zeros((variable_count, 3), np.int32),
        queue=np.arange(constraint_count + 1, dtype=np.int32),
        is_queued=np.ones(constraint_count, np.int32),
    )


def _concatenate_int32(arrays: list[NDArray[Any]]) -> Ints:
    return concatenate_flat(arrays, np.int32)


def _compute_offsets(lengths: list[NDArray[Any]]) -> Ints:
    return np.cumsum(_concatenate_int32([np.zeros(1, np.int64), *lengths]), dtype=np.int32)
