"""Extracts a transition matrix, its states and an optional initial distribution from user input."""

import os
from typing import Any, NamedTuple, cast

import numpy as np

from pgmdsl.api.model_loading import Data, load
from pgmdsl.api.public_model import Model
from pgmdsl.distributions.tables import table_checks
from pgmdsl.errors import ModelError, OptionError, Report, Span, format_list, make_model_error
from pgmdsl.files import PathLike, get_format_suffix
from pgmdsl.frontend.parsing.variable_selector import read_constant
from pgmdsl.io.formats.data_loading import is_sheet, read_data, read_sheet
from pgmdsl.io.formats.excel_workbooks import SHEET_SUFFIXES
from pgmdsl.model.expressions.formula_arrays import describe_shape
from pgmdsl.model.expressions.operations import is_text
from pgmdsl.model.expressions.syntax_tree import Numbers
from pgmdsl.model.factors import Table, make_mask
from pgmdsl.model.model_limits import MAX_CHAIN_STATES
from pgmdsl.model.variables import States, format_shortest, make_default_states
from pgmdsl.model.weight_text import clear_residues


class Transitions(NamedTuple):
    table: Table
    states: States
    start: Table | None = None


def find_transitions(
    source: Any, states: States | None, data: Data | None, report: Report
) -> Transitions:
    is_path = isinstance(source, os.PathLike) or (
        isinstance(source, str) and not source.lstrip().startswith("[")
    )
    if is_path and get_format_suffix(source) not in (*SHEET_SUFFIXES, ".npy", ".npz"):
        source, data = load(source, data), None
    if data:
        raise OptionError("data is for a model file")
    start = columns = rows = None
    if isinstance(source, Model):
        values, columns, start = _extract_transitions(source, report)
    elif is_path and is_sheet(source):
        values, columns, rows = _read_square_matrix(source)
    else:
        values = read_data(
            "table", read_constant(source) if isinstance(source, str) and not is_path else source
        )
        if hasattr(source, "columns"):  # a data frame
            columns = tuple(map(str, source.columns))
            rows = tuple(map(str, getattr(source, "index", ())))
            rows = (
                None
                if rows == make_default_states(len(rows)) and set(rows) != set(columns)
                else rows
            )
    if values.ndim != 2 or len(values) != values.shape[1] or not values.size or is_text(values):
        actual = "labels" if is_text(values) else describe_shape(values.shape)
        hint = "each row is the distribution of the next state"
        raise make_model_error(
            f"a transition table is a square array of numbers, not {actual}", hint=hint
        )
    if len(values) > MAX_CHAIN_STATES:
        raise make_model_error(
            f"the chain has {len(values):,} states; the limit is {MAX_CHAIN_STATES:,}"
        )
    if rows and columns:
        if sorted(rows) != sorted(columns):
            raise make_model_error(
                f"the rows are named {format_list(rows)}, but the columns {format_list(columns)}"
            )
        values = values[[rows.index(name) for name in columns]]
    default_labels = make_default_states(len(values))
    if states and columns and columns != default_labels and not set(states).isdisjoint(columns):
        if sorted(states) != sorted(columns):
            raise make_model_error(f"the table has its own states: {format_list(columns)}")
        order = [columns.index(name) for name in states]
        values, start = values[np.ix_(order, order)], None if start is None else start[order]
    states = states or columns or default_labels
    if not len(states) == len(set(states)) == len(values):
        raise make_model_error(
            f"the table needs {len(values):,} different states, and has {format_list(states)}"
        )
    return Transitions(
        validate_probabilities("the chain", ["from", "to"], states, values, report), states, start
    )


def _read_square_matrix(path: PathLike) -> tuple[Table, States | None, States | None]:
    """Return (matrix, column labels, row labels). A numeric header is detected by the shape."""
    interpretations = read_sheet(path, "table")
    grid = next((x for x in interpretations if x.shape[0] == x.shape[1]), interpretations[0])
    values = grid.values
    rows, columns = (levels[0].labels if levels else None for levels in grid.labels)
    if is_text(values):
        return values, columns, rows
    values = values[~np.isnan(values).all(axis=1)] if rows is None else values
    if len(values) == values.shape[1] + 1 and not columns:
        values, columns = values[1:], tuple(map(format_shortest, values[0]))
    first_column = tuple(map(format_shortest, values[:, 0]))
    if columns and not rows and sorted(first_column) == sorted(columns[1:]):
        values, columns, rows = values[:, 1:], columns[1:], first_column
    return (values, columns or rows, rows)


def validate_probabilities(
    title: str, axes: list[str], states: States, values: Table, report: Report
) -> Table:
    """Validate `values` by the rules for a CPT, and return the probabilities."""
    table = Numbers(clear_residues(values), cast(Span, None), is_computed=True)
    values = table_checks.validate_probabilities(
        table_checks.TableAxes(title, axes, [states] * len(axes)), table, report
    )
    report.raise_errors()
    return values


def _extract_transitions(model: Model, report: Report) -> Transitions:
    """Find the CPT that links the elements of one array, or else any node to a parent with the same
    states.
    """
    definition = model._definition
    variables, nodes = definition.variables, definition.gates.nodes
    array_of = np.full(len(definition.gates.cardinalities), -1)
    for array_index, ids in enumerate(variables.ids_by_name.values()):
        array_of[ids[ids >= 0]] = array_index
    pairs = [g[(array_of[g.scopes] >= 0).sum(axis=1) == 2] for g in nodes if len(g.shape) == 2]
    for group_ids in (array_of, variables.domain_ids):
        transition_groups = [
            s for g in pairs if len(s := g[group_ids[g.scopes[:, 0]] == group_ids[g.scopes[:, 1]]])
        ]
        if transition_groups:
            break
    else:
        raise _make_chain_error("the model has no node whose one parent has the same states")
    table = transition_groups[0].tables[0]
    scopes = np.concatenate([group.scopes for group in transition_groups])
    table_matches = (
        g.shape == table.shape and (g.distinct.tables == table).all() for g in transition_groups
    )
    if not all(table_matches) or len(variables.list_domain_ids(scopes)) > 1:
        raise _make_chain_error("the model has more than one transition table")
    elements = np.flatnonzero((array_of == array_of[scopes[0, 1]])[: len(variables)])
    if len(elements) > 1 and len(np.setdiff1d(elements, scopes)):
        raise _make_chain_error("some elements of the array have a different CPD")
    first_id = int(scopes[~make_mask(scopes[:, 1], len(variables))[scopes[:, 0]], 0].min())
    starts = [t for g in nodes if len(g.shape) == 1 for t in g.tables[g.scopes[:, 0] == first_id]]
    if first_id in definition.fixed:
        starts = [np.eye(1, len(table), definition.fixed[first_id])[0]]
    if unused := format_list(variables.names[v] for v in definition.fixed if v != first_id):
        report.add_note(
            f"the evidence on {unused} is not applied: a chain depends only on its start"
        )
    return Transitions(table, variables.get_states(first_id), starts[0] if starts else None)


def _make_chain_error(message: str) -> ModelError:
    return make_model_error(
        message, hint="a chain is one line such as: node X[t] | X[t-1] : table step"
    )
