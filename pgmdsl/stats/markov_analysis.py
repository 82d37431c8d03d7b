"""The class structure and limiting behaviour of a Markov chain, from its transition table."""

import numpy as np
from numpy.typing import NDArray

from pgmdsl.stats.probability_estimates import Floats

StateIndices = NDArray[np.intp]

_PANEL_SIZE = 64  # states removed for each matrix product


def find_closed_classes(table: Floats) -> list[StateIndices]:
    """Return the closed communicating classes, by Kosaraju's algorithm."""
    has_edge, is_unvisited = table > 0, np.ones(len(table), bool)
    reverse_edges, postorder = np.ascontiguousarray(has_edge.T), []
    for root in range(len(table)):
        stack = [root] if is_unvisited[root] else []
        while stack:
            is_unvisited[stack[-1]] = False
            successors = reverse_edges[stack[-1]] & is_unvisited
            if successors.any():
                stack.append(int(successors.argmax()))
            else:
                postorder.append(stack.pop())
    # The state that finished last leads only to its own class and to classes found earlier.
    classes, is_unassigned = [], np.ones(len(table), bool)
    for root in reversed(postorder):
        if is_unassigned[root]:
            members = _compute_distances(has_edge, root, is_unassigned) >= 0
            is_unassigned &= ~members
            if not has_edge[members][:, ~members].any():
                classes.append(np.flatnonzero(members))
    return sorted(classes, key=lambda members: members[0])


def _compute_distances(
    has_edge: NDArray[np.bool_], root: int, allowed: NDArray[np.bool_]
) -> StateIndices:
    """Return breadth-first distances from `root` within `allowed`; -1 where there is no path."""
    distances, frontier, depth = np.full(len(has_edge), -1), np.array([root]), 0
    while len(frontier):
        distances[frontier], depth = depth, depth + 1
        frontier = np.flatnonzero(has_edge[frontier].any(axis=0) & allowed & (distances < 0))
    return distances


def compute_period(table: Floats) -> int:
    """Return the greatest common divisor of the cycle lengths of an irreducible chain."""
    has_edge = table > 0
    distances = _compute_distances(has_edge, 0, np.ones(len(table), bool))
    divisors = (
        np.gcd.reduce(d + 1 - distances[row]) for d, row in zip(distances, has_edge, strict=True)
    )
    return int(np.gcd.reduce(list(divisors)))


def _censor_states(table: Floats, retained_count: int) -> Floats:
    """Remove all but the first `retained_count` states in place, rerouting the paths through each.

    This is the method of Grassmann, Taksar and Heyman. It never subtracts, so a transition of 1e-15
    keeps its precision. Returns each removed state's probability of moving to a lower one.
    """
    exit_probabilities = np.ones(len(table))
    for end in range(len(table), retained_count, -_PANEL_SIZE):
        low = max(retained_count, end - _PANEL_SIZE)
        for k in range(end - 1, low - 1, -1):
            later = slice(k + 1, end)
            table[k, :k] += table[k, later] @ table[later, :k]
            table[:k, k] += table[:k, later] @ table[later, k]
            exit_probabilities[k] = max(table[k, :k].sum(), np.finfo(float).tiny)
            table[k, :k] /= exit_probabilities[k]
        table[:low, :low] += table[:low, low:end] @ table[low:end, :low]
    return exit_probabilities


def compute_stationary_distribution(table: Floats) -> Floats:
    """`table` must be irreducible."""
    table, weights = table.copy(), np.ones(len(table))
    exit_probabilities = _censor_states(table, 1)
    for k in range(1, len(table)):
        inflow = weights[:k] @ table[:k, k]
        # the ratio of two states may be past float64's range
        scale = max(inflow, exit_probabilities[k])
        weights[:k] *= exit_probabilities[k] / scale
        weights[k] = inflow / scale
    return np.asarray(weights / weights.sum())


def compute_absorption_probabilities(
    table: Floats, classes: list[StateIndices], start: Floats
) -> Floats:
    """Return the probability of ending in each of the closed `classes`, from `start`."""
    transient = np.setdiff1d(np.arange(len(table)), np.concatenate(classes))
    rows, class_count = np.vstack([start, table[transient]]), len(classes)
    # State order: one per class, then the start state (never entered), then the transient states.
    reduced = np.zeros((class_count + len(rows),) * 2)
    reduced[class_count:, :class_count] = np.column_stack(
        [rows[:, members].sum(axis=1) for members in classes]
    )
    reduced[class_count:, class_count + 1 :] = rows[:, transient]
    _censor_states(reduced, class_count + 1)
    return np.asarray(reduced[class_count, :class_count] / reduced[class_count, :class_count].sum())


def advance_distribution(table: Floats, start: Floats, step_count: int) -> Floats:
    """Return the distribution after `step_count` steps, by repeated squaring where that is
    faster.
    """
    while step_count > len(table):
        start = start @ table if step_count % 2 else start
        table, step_count = table @ table, step_count // 2
        table /= table.sum(axis=1, keepdims=True)
    for _ in range(step_count):
        start = start @ table
    return np.asarray(start / start.sum())
