"""Reorders a labelled array to match a table's variables and states."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from pgmdsl.errors import ModelError, Span, format_list, make_model_error, suggest_name
from pgmdsl.model.expressions.evaluator import Evaluator
from pgmdsl.model.expressions.label_tracing import trace_labels
from pgmdsl.model.expressions.operations import is_text
from pgmdsl.model.expressions.syntax_tree import Expression
from pgmdsl.model.factors import Table
from pgmdsl.model.state_polarity import find_true_state
from pgmdsl.model.tabular_data import AxisLabels, Level, TabularData, format_cell_label
from pgmdsl.model.variables import (
    Ids,
    States,
    make_default_states,
    match_state,
    parse_numeric_label,
)

_NUMBERED_LABEL = re.compile(r"(|[VX]|column_?|col_?|Unnamed: )(\d{1,9})")
_MAX_ASSIGNMENTS = 10**5
_POSITION_HINT = "to bind by position, give the numbers without labels"


class _AxisLevel(NamedTuple):
    """A level, with the array's axis that it labels."""

    axis: int
    level: Level


def arrange_by_labels(
    values: np.ndarray,
    labels: AxisLabels,
    names: Sequence[str],
    states: Sequence[States],
    span: Span | None,
) -> Table:
    """Rearrange `values[table, ...]` to `[table, *variables]`. Return `values` unchanged if no
    labels refer to the variables.
    """
    shape = values.shape[1:]
    labels = (((),) * len(shape) + labels)[len(labels) :]
    if len(shape) == 2 and len(values) == 1:
        values, labels = _move_columns_to_levels(values, labels, names, states, span)
        shape = values.shape[1:]
    level_names = {level.name for levels in labels for level in levels}
    axis_levels = [
        _AxisLevel(axis, level)
        for axis, levels in enumerate(labels)
        for level in levels
        if not _is_placeholder(level, names, states, level_names, span)
    ]
    if not axis_levels:
        return values
    variables = _assign_variables(axis_levels, shape, names, states, span)
    indices: dict[int, Ids] = {}  # each cell's state index, by variable
    for (axis, level), v in zip(axis_levels, variables, strict=True):
        codes = _find_states(level, names[v], states[v], span)
        indices[v] = codes.reshape(-1, *[1] * (len(shape) - 1 - axis))
    # Unlabelled axes are bound to the other variables by position.
    unlabelled_shape = [
        1 if any(c.axis == axis for c in axis_levels) else k for axis, k in enumerate(shape)
    ]
    unlabelled_ids = [v for v in range(len(names)) if v not in indices]
    sizes = [len(states[v]) for v in unlabelled_ids]
    if math.prod(unlabelled_shape) != math.prod(sizes):
        labelled_names = format_list(names[v] for v in sorted(indices))
        message = (
            f"the labels are for {labelled_names}, and each has "
            f"{math.prod(unlabelled_shape):,} of the numbers; "
            f"expected {math.prod(sizes):,}"
        )
        raise make_model_error(message, span, f"the table is over {format_list(names)}")
    if unlabelled_ids:
        positions = np.arange(math.prod(sizes)).reshape(unlabelled_shape)
        indices |= zip(unlabelled_ids, np.unravel_index(positions, sizes), strict=True)
    table_shape = tuple(map(len, states))
    flat_indices = np.ravel_multi_index(
        [indices[v] for v in range(len(names))], table_shape
    ).ravel()
    counts = np.bincount(flat_indices, minlength=math.prod(table_shape))
    for flat_index in np.flatnonzero(counts != 1)[:1]:
        index = np.unravel_index(flat_index, table_shape)
        entry = ", ".join(f"{names[v]}={states[v][k]}" for v, k in enumerate(index))
        problem = "more than one entry" if counts[flat_index] else "no entry"
        raise make_model_error(f"the labelled table has {problem} for {entry}", span)
    return values.reshape(len(values), -1)[:, np.argsort(flat_indices)].reshape(-1, *table_shape)


def arrange_table(
    table: TabularData, names: Sequence[str], states: Sequence[States], span: Span
) -> Table:
    return np.asarray(arrange_by_labels(table.values[None], table.labels, names, states, span)[0])


def find_state_order(
    row: Expression, state_count: int, nodes: Ids, evaluator: Evaluator
) -> list[int]:
    """Return the index of each state of `nodes` on the last axis of `row`, of length
    `state_count`.
    """
    labels, variables = trace_labels(row, evaluator)[-1:], evaluator.scope.variables
    if not any(labels):
        return list(range(state_count))
    states = evaluator.scope.collect_states(nodes) or make_default_states(state_count)
    names = [variables.names[int(nodes.flat[0])]]
    return list(
        arrange_by_labels(np.arange(state_count)[None], labels, names, [states], row.span)[0]
    )


def _move_columns_to_levels(
    values: np.ndarray,
    labels: AxisLabels,
    names: Sequence[str],
    states: Sequence[States],
    span: Span | None,
) -> tuple[Table, AxisLabels]:
    """Convert each column that holds text, or is named after a variable, into a level of row
    labels.
    """
    rows, header = labels
    if is_text(values) and rows and not header:  # a dictionary of columns
        values, rows, header = values.mT, header, rows
    titles = header[0].labels if len(header) == 1 else ("",) * values.shape[2]
    label_columns = [
        k
        for k, title in enumerate(titles)
        if (
            title in names
            and not any(title in column_labels for column_labels in states)
            and len(titles) > 1
        )
        or (is_text(values) and None in map(parse_numeric_label, values[0, :, k].tolist()))
    ]
    value_columns = [k for k in range(len(titles)) if k not in label_columns]
    if not value_columns:
        raise make_model_error("this table has labels, and no numbers", span)
    if label_columns:
        cells = [
            list(map(format_cell_label, column_labels))
            for column_labels in values[0].T[label_columns].tolist()
        ]
        new_levels = [
            Level(titles[k], tuple(column_labels))
            for k, column_labels in zip(label_columns, cells, strict=True)
        ]
        rows = (*(level for level in rows if not _is_numbering(level)), *new_levels)
        header = tuple(Level(x.name, tuple(x.labels[k] for k in value_columns)) for x in header)
    # A single column's title names the quantity, as "p" or "proportion" does.
    return values[:, :, value_columns].astype(np.float64), (
        rows,
        header if len(value_columns) > 1 else (),
    )


def _is_numbering(level: Level) -> bool:
    """Return whether the labels are auto-generated, such as 0, 1, 2 or V1, V2, V3."""
    if not level.labels or not (first_match := _NUMBERED_LABEL.fullmatch(level.labels[0])):
        return not any(level.labels)
    start = int(first_match[2])
    expected = (f"{first_match[1]}{start + k}" for k in range(len(level.labels)))
    return start <= 1 and all(map(str.__eq__, level.labels, expected))


def _is_placeholder(
    level: Level,
    names: Sequence[str],
    states: Sequence[States],
    level_names: set[str],
    span: Span | None,
) -> bool:
    """Return whether `level` identifies no states. Variables in `level_names` already have a
    level.
    """
    if len(level.labels) == 1 and min(map(len, states)) > 1:
        return True
    if level.name in names or not _is_numbering(level):
        return False
    matching_ids = [
        v
        for v, domain in enumerate(states)
        if set(domain) == set(level.labels) and names[v] not in level_names
    ]
    for v in matching_ids if level.labels[0] == "0" else ():
        if states[v] != level.labels:
            message = (
                f"the labels {format_list(level.labels)} could be positions, or states of "
                f"{names[v]}"
            )
            raise make_model_error(message, span, f"name the axis {names[v]}; or, {_POSITION_HINT}")
    return level.labels[0] == "0" or not matching_ids


def _assign_variables(
    axis_levels: Sequence[_AxisLevel],
    shape: tuple[int, ...],
    names: Sequence[str],
    states: Sequence[States],
    span: Span | None,
) -> tuple[int, ...]:
    """Assign each level the variable of its name, or else the one whose states match its labels.
    Variables with the same states take their levels in the table's order.
    """
    last_index = len(names) - 1
    default_order = [
        last_index - (len(axis_levels) - 1 - k) if axis == len(shape) - 1 else k
        for k, (axis, _) in enumerate(axis_levels)
    ]
    if len(shape) == len(names) and len({axis for axis, _ in axis_levels}) == len(axis_levels):
        default_order = [axis for axis, _ in axis_levels]
    candidates = []
    for (_, level), position in zip(axis_levels, default_order, strict=True):
        name_matches = [
            v for v, name in enumerate(names) if name.casefold() == level.name.casefold()
        ]
        label_matches = [
            v for v, choices in enumerate(states) if _match_labels(level, choices, False)
        ]
        position_matches = [
            v for v, choices in enumerate(states) if _match_labels(level, choices, True)
        ]
        exact_matches = [v for v in name_matches if names[v] == level.name] or name_matches
        candidates.append(
            exact_matches
            or label_matches
            or position_matches
            or [min(max(position, 0), last_index)]
        )
    for (_, level), choices in zip(axis_levels, candidates, strict=True):
        _find_states(level, names[choices[0]], states[choices[0]], span)
    # Levels that share an axis and are not named after variables have no default order.
    level_counts = Counter(axis for axis, _ in axis_levels)
    is_misnamed = any(
        level.name and level_counts[axis] > 1 and choices[1:]
        for (axis, level), choices in zip(axis_levels, candidates, strict=True)
    )
    is_usual = all(map(list.__contains__, candidates, default_order)) and len(
        set(default_order)
    ) == len(default_order)
    if is_usual and not is_misnamed:
        return tuple(default_order)
    options = islice(product(*candidates), _MAX_ASSIGNMENTS)
    assignments = [option for option in options if len(set(option)) == len(option)]
    if len(assignments) == 1:
        return assignments[0]
    problem = "could be for more than one of" if assignments else "do not fit"
    hint = "name each level of the rows and columns as its variable"
    raise make_model_error(f"the table's labels {problem} {format_list(names)}", span, hint)


def _match_labels(level: Level, states: States, by_position: bool) -> dict[str, int] | None:
    """Map each distinct label to a state index. With `by_position`, non-numeric labels are matched
    to the default states 0, 1, ...
    """
    labels = tuple(dict.fromkeys(level.labels))
    if by_position:
        if states != make_default_states(len(labels)) or any(
            parse_numeric_label(x) is not None for x in labels
        ):
            return None
        step = -1 if len(labels) == 2 and find_true_state(labels) == 0 else 1
        return dict(zip(labels[::step], range(len(labels)), strict=True))
    codes, state_indices = {}, {state: k for k, state in enumerate(states)}
    for label in labels:
        k = state_indices[label] if label in state_indices else _match_label(label, states)
        if k is None:
            return None
        codes[label] = k
    return codes


def _match_label(label: str, states: States) -> int | None:
    if (k := match_state(states, label)) is not None:
        return k
    matches = [k for k, state in enumerate(states) if state.casefold() == label.strip().casefold()]
    if matches or label.casefold() not in ("true", "false", "1", "0"):
        return matches[0] if len(matches) == 1 else None
    return match_state(states, label.casefold() in ("true", "1"))


def _find_states(level: Level, name: str, states: States, span: Span | None) -> Ids:
    codes = _match_labels(level, states, False) or _match_labels(level, states, True)
    if codes is None:
        raise _make_label_error(level, name, states, span)
    return np.array([codes[label] for label in level.labels], np.int64)


def _make_label_error(level: Level, name: str, states: States, span: Span | None) -> ModelError:
    label = next(x for x in level.labels if _match_label(x, states) is None)
    message = (
        f'the table has the label "{label}", but the states of {name} are {format_list(states)}'
    )
    return make_model_error(message, span, suggest_name(label, states) or _POSITION_HINT)
