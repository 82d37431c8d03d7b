"""A statement that gives a table, evaluated for all the iterations of its loops at once."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pgmdsl.distributions.tables import table_checks
from pgmdsl.distributions.tables.label_alignment import arrange_by_labels
from pgmdsl.errors import ModelError, Report, make_model_error
from pgmdsl.model.declarations import LabelledTable
from pgmdsl.model.expressions.evaluator import Evaluator
from pgmdsl.model.expressions.label_tracing import trace_labels
from pgmdsl.model.expressions.syntax_tree import Expression, Numbers, Reference, get_source_text
from pgmdsl.model.factors import FactorGroup, Table, make_factor_group
from pgmdsl.model.index_arrays import group_equal_rows
from pgmdsl.model.model_limits import MAX_AXES, MAX_ELEMENTS
from pgmdsl.model.tabular_data import AxisLabels
from pgmdsl.model.variables import REAL_DOMAIN, Ids
from pgmdsl.model.weight_text import clear_residues


def resolve_references(references: Sequence[Reference], evaluator: Evaluator) -> list[Ids]:
    """Return `ids[iteration, element]` for each reference; the first axis may have length 1."""
    report, columns = Report(), []
    for reference in references:
        with report:
            ids = evaluator.resolve_declared_ids(reference)
            columns.append(ids.reshape(len(ids), -1))
    if len(columns) < len(references):
        raise ModelError(*report.errors)
    return columns


def stack_id_columns(columns: Sequence[Ids], row_count: int) -> Ids:
    if row_count > 1:
        columns = [np.broadcast_to(column, (row_count, column.shape[1])) for column in columns]
    return np.concatenate(columns, axis=1) if columns else np.zeros((row_count, 0), np.int64)


def require_discrete(reference: Reference, ids: Ids, evaluator: Evaluator) -> None:
    if evaluator.scope.variables.are_real(ids):
        hint = "use it in an energy, or in a distribution such as bernoulli(sigmoid(x))"
        message = f"{get_source_text(reference)} is continuous, so a table can have no axis for it"
        raise make_model_error(message, reference.span, hint)


def resolve_distinct_variables(references: Sequence[Reference], evaluator: Evaluator) -> Ids:
    """Return `ids[iteration, variable]`: the axes of one table or joint."""
    if scalar_ids := _resolve_scalar_variables(references, evaluator):
        return np.array([scalar_ids])
    columns = resolve_references(references, evaluator)
    ends = np.cumsum([column.shape[1] for column in columns]) if columns else np.zeros(0)
    if len(ends) and (ends[-1] > MAX_AXES or ends[-1] * evaluator.loop.size > MAX_ELEMENTS):
        span = references[int((ends > MAX_AXES).argmax())].span
        raise make_model_error(
            f"a table over {ends[-1]:,} variables is too large; the limit is {MAX_AXES}", span
        )
    for reference, column in zip(references, columns, strict=True):
        require_discrete(reference, column, evaluator)
    ids = stack_id_columns(columns, evaluator.loop.size)
    if len(ids) == 1 and len(set(ids[0].tolist())) == ids.size:
        return ids
    for j in range(1, ids.shape[1]):
        if (is_repeated := (ids[:, :j] == ids[:, j, None]).any(axis=1)).any():
            duplicate, row = references[int((ends > j).argmax())], int(is_repeated.argmax())
            name = evaluator.scope.variables.names[ids[row, j]]
            raise evaluator.loop.make_error(f"{name} is listed twice", duplicate.span, row)
    return ids


def _resolve_scalar_variables(
    references: Sequence[Reference], evaluator: Evaluator
) -> list[int] | None:
    """Resolve valid discrete scalars outside a loop (the fast path), or return None."""
    scope, ids = evaluator.scope, []
    for reference in references if evaluator.loop.size == 1 and len(references) <= MAX_AXES else ():
        v = scope.find_scalar_id(reference)
        if v is None or v in ids or scope.variables.domain_ids[v] == REAL_DOMAIN:
            return None
        ids.append(v)
    return ids


@dataclass(frozen=True)
class TableStatement:
    scopes: Ids  # [factor, axis]; the factors of an iteration are consecutive
    table: Numbers | LabelledTable  # the first factor's
    factor_tables: Table | None  # [factor, ...] if they differ
    evaluator: Evaluator
    labels: AxisLabels = ()  # of a table that comes from labelled data

    def get_axes(self, title: str, scope: Ids) -> table_checks.TableAxes:
        variables = self.evaluator.scope.variables
        states = [
            variables.domains[domain_id]
            for domain_id in variables.require_domain_ids(scope).tolist()
        ]
        names = [variables.names[v] for v in scope.tolist()]
        return table_checks.TableAxes(title.format(*names[-1:]), names, states)

    def get_unnormalized_table(self) -> Table:
        """Return the first factor's table, without rescaling its rows."""
        axes, table = self.get_axes("", self.scopes[0]), self.table
        return table_checks.arrange_values(axes, self._bind_first_table(axes, table), Report())[0]

    def _bind_labels(self, axes: table_checks.TableAxes, values: Table) -> Table:
        """`values` has a first axis for the factors."""
        if not self.labels:
            return values
        values = arrange_by_labels(values, self.labels, axes.names, axes.states, self.table.span)
        return clear_residues(values)

    def _bind_first_table(
        self, axes: table_checks.TableAxes, table: Numbers | LabelledTable
    ) -> Numbers | LabelledTable:
        if isinstance(table, LabelledTable):
            return table
        return table._replace(values=self._bind_labels(axes, table.values[None])[0])

    def build_groups(self, title: str, are_nodes: bool, report: Report) -> Iterator[FactorGroup]:
        """Validate the tables and yield their groups. In `title`, {} is the last variable's
        name.
        """
        check = table_checks.validate_probabilities if are_nodes else table_checks.validate_weights
        factor_count, domain_ids = len(self.scopes), self.evaluator.scope.variables.domain_ids
        for selected_rows in group_equal_rows(
            list(domain_ids[self.scopes.T]) if factor_count > 1 else []
        ):
            rows = np.arange(factor_count) if selected_rows is None else selected_rows
            table, row = self.table, rows[0]
            if self.factor_tables is None and self.labels:
                table = self._bind_first_table(self.get_axes(title, self.scopes[row]), table)
            elif self.factor_tables is not None:
                assert isinstance(table, Numbers)
                values = bound_values = self._bind_labels(
                    self.get_axes(title, self.scopes[row]), self.factor_tables[rows]
                )
                if values.shape[1:] == (values[0].size,):
                    shape = self.get_axes(title, self.scopes[row]).shape
                    values = (
                        values.reshape(-1, *shape) if values[0].size == math.prod(shape) else values
                    )
                worst_index = table_checks.find_worst_table(values, are_nodes)
                row, table = rows[worst_index], table._replace(values=bound_values[worst_index])
            with self.evaluator.loop.attribute_errors(
                report, row * self.evaluator.loop.size // factor_count
            ) as iteration_report:
                valid_tables = check(
                    self.get_axes(title, self.scopes[row]), table, iteration_report
                )[None]
            # after an error, a row may sum to 0
            if self.factor_tables is not None and not iteration_report.errors:
                valid_tables = values.reshape(-1, *valid_tables.shape[1:])
                valid_tables = (
                    valid_tables / valid_tables.sum(axis=-1, keepdims=True)
                    if are_nodes
                    else valid_tables
                )
            yield make_factor_group(
                self.scopes if selected_rows is None else self.scopes[rows], valid_tables
            )


def build_table_statement(
    scopes: Ids, shape: tuple[int, ...], table: Expression | LabelledTable, evaluator: Evaluator
) -> TableStatement:
    """Evaluate `table`. Each iteration has an array of factors of this `shape`, and `table` may
    have an entry for each.
    """
    if isinstance(table, LabelledTable) or (
        isinstance(table, Numbers) and not table.is_computed and not shape
    ):
        return TableStatement(scopes, table, None, evaluator)
    array, labels = evaluator.evaluate_expression(table), trace_labels(table, evaluator)
    if labels and array.has_labels and array.values is not None and array.shape[:-2] == (1,):
        return TableStatement(
            scopes, Numbers(array.values[0], table.span, is_computed=True), None, evaluator, labels
        )
    values = (
        evaluator.evaluate_constant(table, "a table")
        if array.has_labels or array.values is None
        else array.values
    )
    if not values.size:
        raise make_model_error("this table has no numbers", table.span)
    values, table_shape = (
        clear_residues(values) if values.ndim > 1 and not labels else values,
        values.shape[1:],
    )
    is_per_element = (
        bool(shape)
        and table_shape[: len(shape)] == shape
        and len(table_shape) == len(shape) + scopes.shape[1]
    )
    table_shape = table_shape[len(shape) :] if is_per_element else table_shape
    values = values.reshape(len(values), -1, *table_shape or (1,))
    first_table = Numbers(values[0, 0], table.span, is_computed=True)
    if (values == values[0, 0]).all():
        return TableStatement(scopes, first_table, None, evaluator, labels)
    factor_tables = np.broadcast_to(
        values, (evaluator.loop.size, math.prod(shape), *values.shape[2:])
    )
    return TableStatement(
        scopes, first_table, factor_tables.reshape(-1, *values.shape[2:]), evaluator, labels
    )
