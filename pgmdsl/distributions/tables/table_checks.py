"""Converts a table as written into an array with one axis per variable, and validates its rows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from pgmdsl.errors import (
    ModelError,
    Report,
    Span,
    format_count,
    format_list,
    make_model_error,
    suggest_name,
)
from pgmdsl.model.declarations import LabelledTable, Row
from pgmdsl.model.expressions.syntax_tree import Name, Numbers
from pgmdsl.model.factors import Table
from pgmdsl.model.index_arrays import find_first_true
from pgmdsl.model.lazy_rows import LazyRows
from pgmdsl.model.model_limits import MAX_AXES, MAX_ENTRIES
from pgmdsl.model.variables import States, find_state
from pgmdsl.model.weight_text import locate_numbers

ROW_TOLERANCE = 0.01  # published networks are rounded this coarsely
QUIET_ROW_TOLERANCE = 0.001
ROUNDING_TOLERANCE = 1e-9  # so that .33 + .33 + .33 is within 0.01 of 1
_UNCOVERED = -1

# maps a combination of parent states to its row's span
RowLocator = Callable[[tuple[int, ...]], Span]


@dataclass(frozen=True)
class TableAxes:
    """The variables of a table, the child last. `title` names the table in messages."""

    title: str
    names: Sequence[str]
    states: Sequence[States]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.states))

    def format_row(self, index: Sequence[int]) -> str:
        pairs = zip(self.names, self.states, index, strict=False)
        return ", ".join(f"{name}={states[k]}" for name, states, k in pairs)

    def format_sizes(self) -> str:
        return " x ".join(f"{k} ({name})" for name, k in zip(self.names, self.shape, strict=True))


def validate_weights(axes: TableAxes, table: Numbers | LabelledTable, report: Report) -> Table:
    """Return a factor's table, which must have a nonzero weight."""
    values = arrange_values(axes, table, report)[0]
    if not values.any():
        raise make_model_error(
            f"every weight of {axes.title} is zero", table.span, "no state is possible"
        )
    return values


def validate_probabilities(
    axes: TableAxes, table: Numbers | LabelledTable, report: Report
) -> Table:
    """Return a node's CPT, with each row rescaled to sum to 1."""
    values, locate_row = arrange_values(axes, table, report)
    values = np.ascontiguousarray(values)  # or a sum's last bit would depend on the table's form
    with np.errstate(over="ignore"):
        sums = values.sum(axis=-1, keepdims=True)
    deviations = np.abs(sums[..., 0] - 1) - ROUNDING_TOLERANCE

    def describe_row(index: tuple[int, ...]) -> tuple[str, Span]:
        row = (
            f"the row {axes.format_row(index)} of {axes.title}"
            if index
            else f"{axes.title}'s table"
        )
        return f"{row} sums to {sums[index][0]:.6g}", locate_row(index)

    if deviations.max() > ROW_TOLERANCE:
        invalid_rows = (
            np.argwhere(deviations > ROW_TOLERANCE)
            if deviations.ndim
            else np.zeros((1, 0), dtype=int)
        )
        if hint := _make_transpose_hint(axes, table, values):
            message, span = describe_row(tuple(invalid_rows[0]))
            raise make_model_error(f"{message}, not 1", span, hint)
        for index in invalid_rows[:5]:
            message, span = describe_row(tuple(index))
            report.add_error(f"{message}, not 1", span, _make_row_hint(axes, values[tuple(index)]))
        if len(invalid_rows) > 5:
            report.add_error(
                f"{len(invalid_rows) - 5} more rows of {axes.title} do not sum to 1", table.span
            )
        return values
    if deviations.max() > QUIET_ROW_TOLERANCE:
        message, span = describe_row(find_first_true(deviations == deviations.max()))
        report.add_note(f"{message}, and was rescaled to 1", span)
    return np.asarray(values / sums)


def find_worst_table(values: Table, are_probabilities: bool) -> int:
    """Return the index of a table that will get an error or a note, if any of `values` would."""
    with np.errstate(all="ignore"):
        flat = values.reshape(len(values), -1)
        is_invalid = ~((flat >= 0) & (flat < np.inf)).all(axis=1) | ~flat.any(axis=1)
        if is_invalid.any() or not are_probabilities:
            return int(is_invalid.argmax())
        return int(np.abs(values.sum(axis=-1) - 1).reshape(len(values), -1).max(axis=1).argmax())


def _make_row_hint(axes: TableAxes, row: Table) -> str:
    child = axes.names[-1]
    if row.max() > 1:
        return "a probability lies between 0 and 1, and is written with a decimal point"
    return f"a row holds the probabilities of all {len(row)} states of {child}"


def _make_transpose_hint(
    axes: TableAxes, table: Numbers | LabelledTable, values: Table
) -> str | None:
    """Return a hint if the rows would sum to 1 with the child on the opposite axis."""
    child, state_count = axes.names[-1], axes.shape[-1]
    if values.max() > 1 + ROW_TOLERANCE or values.ndim == 1:
        return None
    if isinstance(table, Numbers) and table.is_child_first:
        sums, order = table.values.reshape(-1, state_count).sum(axis=1), "slowest"
    else:
        sums, order = values.reshape(state_count, -1).sum(axis=0), "fastest"
    if np.abs(sums - 1).max() > ROW_TOLERANCE + ROUNDING_TOLERANCE:
        return None
    return f"the transposed table would be valid; the states of {child} must vary {order}"


def arrange_values(
    axes: TableAxes, table: Numbers | LabelledTable, report: Report
) -> tuple[Table, RowLocator]:
    """Return the values, and a function that gives each row's source span."""
    if len(axes.names) > MAX_AXES or math.prod(axes.shape) > MAX_ENTRIES:
        limit = f"the limits are {MAX_ENTRIES:,} entries and {MAX_AXES} variables"
        raise make_model_error(f"the table of {axes.title} is too large: {limit}", table.span)
    if isinstance(table, Numbers):
        return _arrange_by_position(axes, table), partial(_locate_row, axes, table)
    return _arrange_by_label(axes, table, report)


def _locate_row(axes: TableAxes, table: Numbers, index: tuple[int, ...]) -> Span:
    if table.is_child_first or table.is_computed or not index:
        return table.span
    offset = int(np.ravel_multi_index((*index, 0), axes.shape))
    return locate_numbers(table.span, offset, axes.shape[-1])


def _arrange_by_position(axes: TableAxes, table: Numbers) -> Table:
    values, shape = table.values, axes.shape
    if table.is_computed and (invalid_values := values[~((values >= 0) & (values < np.inf))]).size:
        message = (
            f"the table of {axes.title} holds {invalid_values[0]:g}, and no probability or weight "
            "can"
        )
        raise make_model_error(message, table.span)
    if values.ndim > 1 and values.shape != shape:
        actual = " x ".join(map(str, values.shape))
        message = (
            f"the brackets of {axes.title} have the shape {actual}; expected {axes.format_sizes()}"
        )
        hint = "nest one level of brackets for each variable, in that order, or write a flat list"
        raise make_model_error(message, table.span, hint)
    if values.size != math.prod(shape):
        actual, expected = format_count(values.size, "number"), math.prod(shape)
        message = f"the table of {axes.title} has {actual}; expected {expected:,}"
        hint = f"it needs one for each combination of states: {axes.format_sizes()}"
        raise make_model_error(message, table.span, hint)
    if table.is_child_first:
        return np.moveaxis(values.reshape(shape[-1], *shape[:-1]), 0, -1)
    return values.reshape(shape)


def _arrange_by_label(
    axes: TableAxes, table: LabelledTable, report: Report
) -> tuple[Table, RowLocator]:
    if not axes.names:
        raise make_model_error(f"{axes.title} has no variables to label its table by", table.span)
    header = find_header_order(axes.title, axes.names[:-1], table)
    columns = _find_column_order(axes, table.columns)
    if isinstance(lazy_rows := table.rows, LazyRows) and lazy_rows.values.shape[1] == len(columns):
        header_axes = sorted(range(len(header)), key=header.__getitem__)
        if order := lazy_rows.find_row_order([axes.states[axis] for axis in header_axes]):
            row_indices = np.reshape(
                order, [len(axes.states[axis]) for axis in header_axes]
            ).transpose(header)
            return lazy_rows.values[row_indices][
                ..., columns
            ], lambda index: lazy_rows[row_indices[index]].span
    positions = [{label: k for k, label in enumerate(states)} for states in axes.states]
    source_rows = np.full(axes.shape[:-1], _UNCOVERED, dtype=np.int32)
    rows = [*table.rows, table.default] if isinstance(table.default, Row) else table.rows
    error_count = len(report.errors)

    def resolve_label(axis: int, label: Name | None) -> int | slice:
        if label is None:
            return slice(None)
        if label.text in positions[axis]:
            return positions[axis][label.text]
        return find_state(axes.names[axis], axes.states[axis], *label)

    for row_index, row in enumerate(rows):
        with report:
            if len(row.values) != len(columns):
                expected = f"{len(columns)}, one for each state of {axes.names[-1]}"
                message = (
                    f"this row has {format_count(len(row.values), 'number')}; expected {expected}"
                )
                raise make_model_error(message, row.span)
            if row is table.default:
                source_rows[source_rows == _UNCOVERED] = row_index
                continue
            if len(row.labels) != len(header):
                expected = f"{len(header)}, for {format_list(p.text for p in table.parents)}"
                message = (
                    f"this row names {format_count(len(row.labels), 'state')}; expected {expected}"
                )
                raise make_model_error(message, row.span, "quote a state that has a space in it")
            index = tuple([resolve_label(axis, row.labels[i]) for axis, i in enumerate(header)])
            previous_rows = source_rows[index]
            if (previous_rows.max() if None in row.labels else previous_rows) != _UNCOVERED:
                overlap = np.full_like(source_rows, _UNCOVERED)
                overlap[index] = previous_rows
                duplicate_index = find_first_true(overlap != _UNCOVERED)
                previous_line = rows[overlap[duplicate_index]].span.line
                message = (
                    f"{axes.format_row(duplicate_index) or 'the only row'} is already given on "
                    f"line {previous_line}"
                )
                raise make_model_error(
                    message, row.span, f"{axes.title} needs each combination exactly once"
                )
            source_rows[index] = row_index
    if len(report.errors) > error_count:
        raise ModelError  # empty: the rows' errors are already in the report
    is_uncovered = source_rows == _UNCOVERED
    if is_uncovered.any() and not isinstance(table.default, Numbers):
        suffix = (
            f" (and {format_count(int(is_uncovered.sum()) - 1, 'other')})"
            if is_uncovered.sum() > 1
            else ""
        )
        message = (
            f"{axes.title} has no row for "
            f"{axes.format_row(find_first_true(is_uncovered)) or 'its states'}{suffix}"
        )
        raise make_model_error(
            message, table.span, "every combination of parent states needs a row"
        )
    # An uncovered row's index of -1 selects the last entry of both lists.
    values = np.array([*(row.values for row in rows), [0.0] * len(columns)])[:, columns][
        source_rows
    ]
    if isinstance(table.default, Numbers):
        values = np.where(
            is_uncovered[..., None], _arrange_by_position(axes, table.default), values
        )
    spans = [*(row.span for row in rows), table.span]
    return values, lambda index: spans[source_rows[index]]


def find_header_order(title: str, parents: Sequence[str], table: LabelledTable) -> list[int]:
    """Return, for each parent, the index of its label in a row."""
    header_names = [name.text for name in table.parents]
    if sorted(header_names) != sorted(parents):
        expected = f"{format_list(parents)}, once each" if parents else "no variable"
        message = f"before its |, the header of {title} must name {expected}"
        unknown_name = next((name for name in table.parents if name.text not in parents), None)
        hint = unknown_name and suggest_name(unknown_name.text, parents)
        hint = hint or "a labelled table's first line is its header: PARENTS | STATES"
        raise make_model_error(message, unknown_name.span if unknown_name else table.span, hint)
    return [header_names.index(name) for name in parents]


def _find_column_order(axes: TableAxes, columns: Sequence[Name] | None) -> list[int]:
    """Return, for each state of the child, the index of its number in a row."""
    child, states = axes.names[-1], axes.states[-1]
    if columns is None:
        return list(range(len(states)))
    positions = {label: k for k, label in enumerate(states)}
    column_codes = [
        positions[x.text] if x.text in positions else find_state(child, states, *x) for x in columns
    ]
    if sorted(column_codes) != list(range(len(states))):
        message = (
            f"after its |, the header must name each state of {child} once: {format_list(states)}"
        )
        raise make_model_error(message, columns[0].span)
    return sorted(range(len(column_codes)), key=column_codes.__getitem__)
