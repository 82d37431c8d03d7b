"""Inferring from unambiguous labels which state is true or absent."""

import re
from decimal import Decimal
from enum import Enum, auto
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from pgmdsl.model.variables import States, canonicalize_labels, parse_numeric_states

NEAR_ONE_TOLERANCE = 1e-6  # a label closer to 1 has digits that its float64 value loses

_FALSE_TRUE_PAIRS = {
    ("no", "yes"),
    ("n", "y"),
    ("false", "true"),
    ("f", "t"),
    ("off", "on"),
    ("absent", "present"),
    ("negative", "positive"),
    ("neg", "pos"),
}
_ABSENT_LABELS = {"0", "no", "none", "absent", "off", "false"}
_NEGATION = re.compile(r"(?:no|not|non)[-_ ](.+)")


class StateView(Enum):
    """The number that a formula reads for a discrete variable's state."""

    VALUE = auto()
    LEVEL = auto()  # from 0 for false or absent, inferred from the labels
    ASCENDING = auto()  # the state index
    DESCENDING = auto()  # the state index, counted from the end
    LOG1M = auto()  # log(1 - value), from all the digits of its label


def find_true_state(states: States) -> int | None:
    """Return the index of the true one of two states, or None if the labels are ambiguous."""
    if values := parse_numeric_states(states):
        return int(values[1] >= values[0])
    words = [label.casefold() for label in states]
    for index, (true, false) in enumerate((words, words[::-1])):
        negated = _NEGATION.fullmatch(false)
        if (false, true) in _FALSE_TRUE_PAIRS:
            return index
        if negated and negated[1] == true and not is_negative(true):
            return index
    return None


def is_absent(label: str) -> bool:
    return label.casefold() in _ABSENT_LABELS


def is_negative(label: str) -> bool:
    word = label.casefold()
    return word in _ABSENT_LABELS or word in ("negative", "neg") or bool(_NEGATION.fullmatch(word))


def is_ascending(states: States) -> bool:
    """Return whether the labels show that the first state is the weakest and the last the
    strongest.
    """
    if values := parse_numeric_states(states):
        return list(values) == sorted(values)
    if len(states) == 2 and (true_index := find_true_state(states)) is not None:
        return true_index == 1
    return is_absent(states[0]) and not any(map(is_absent, states[1:]))


def find_levels(states: States, view: StateView) -> range | None:
    """Return each state's level; None if `view` is LEVEL and the labels are ambiguous."""
    ascending = range(len(states))
    if view is not StateView.LEVEL:
        return ascending[:: -1 if view is StateView.DESCENDING else 1]
    if len(states) != 2:
        return ascending if len(states) == 1 or is_ascending(states) else None
    true_index = find_true_state(states)
    return None if true_index is None else ascending[:: 1 if true_index else -1]


def get_levels(states: States, view: StateView) -> range:
    """Return the levels of states that are known to be unambiguous."""
    levels = find_levels(states, view)
    assert levels is not None
    return levels


@lru_cache(256)
def find_complements(states: States) -> tuple[float, ...] | None:
    """Return 1 minus each state, if all are numbers and one is just below 1."""
    values = parse_numeric_states(states)
    if not values or not any(1 - NEAR_ONE_TOLERANCE < value <= 1 for value in values):
        return None
    complements = tuple(float(1 - Decimal(label)) for label in states)
    return complements if any(0 < x < NEAR_ONE_TOLERANCE for x in complements) else None


def compute_state_values(states: States, view: StateView) -> NDArray[np.generic] | None:
    """Return the value that a formula reads for each state; None as for `find_levels`."""
    if view is StateView.VALUE:
        return np.array(parse_numeric_states(states) or canonicalize_labels(states))
    if view is StateView.LOG1M:
        with np.errstate(all="ignore"):
            return np.log(find_complements(states) or 1 - np.array(parse_numeric_states(states)))
    levels = find_levels(states, view)
    return None if levels is None else np.array(levels, np.float64)
