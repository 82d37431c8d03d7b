"""A conditional probability table, written after the keyword `table` and not as a call."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pgmdsl.distributions.base.distribution_protocol import Distribution, Finite
from pgmdsl.distributions.cpds.formula_cpds import Cpd
from pgmdsl.distributions.tables import table_checks
from pgmdsl.distributions.tables.table_statements import (
    TableStatement,
    build_table_statement,
    resolve_distinct_variables,
)
from pgmdsl.errors import Report, format_count, make_model_error
from pgmdsl.model.declarations import DeterministicExpression, DistributionCall, LabelledTable
from pgmdsl.model.expressions.syntax_tree import Reference
from pgmdsl.model.factors import FactorGroup
from pgmdsl.model.topological_sort import list_edges
from pgmdsl.model.variable_domains import check_state_count, validate_states
from pgmdsl.model.variables import (
    UNKNOWN_DOMAIN,
    Ids,
    States,
    make_default_states,
)


class ProbabilityTable(Distribution):
    name = "table"
    domain = Finite()
    is_tabular = True

    def build_cpds(self) -> list[Cpd]:
        node, ids, evaluator = self.children.node, self.children.ids, self.children.evaluator
        if isinstance(node.table, DistributionCall | DeterministicExpression):
            message = "table is a keyword, and takes no arguments"
            raise make_model_error(message, node.table[0].span, "write table [0.5, 0.5]")
        parents = resolve_distinct_variables(node.parents, evaluator)
        if ids.ndim > 1:
            parents = parents.repeat(ids[0].size, axis=0)
        scopes = np.concatenate([parents, ids.reshape(-1, 1)], axis=1)
        statement = build_table_statement(scopes, ids.shape[1:], node.table, evaluator)
        return [TableCpd(node.name, statement)]


@dataclass(frozen=True)
class TableCpd:
    name: Reference
    line: TableStatement

    @property
    def children(self) -> Ids:
        return self.line.scopes[:, -1]

    def list_edges(self) -> Ids:
        return list_edges([FactorGroup(self.line.scopes, np.zeros(0))])

    def infer_states(self, first_index: int) -> States | None:
        """Infer the states from the table's header, or else from the length of a row."""
        table, variables = self.line.table, self.line.evaluator.scope.variables
        *parents, child = self.line.scopes[first_index].tolist()
        title = variables.names[child]
        if isinstance(table, LabelledTable):
            table_checks.find_header_order(title, [variables.names[v] for v in parents], table)
            return validate_states(self.name, table.columns or ())
        if table.values.ndim > 1:
            header = {x for axis in self.line.labels[-1:] for level in axis for x in level.labels}
            state_count = table.values.shape[-1] - sum(
                variables.names[v] in header for v in parents
            )
        elif any(variables.domain_ids[v] == UNKNOWN_DOMAIN for v in parents):
            return None
        else:
            axes = self.line.get_axes("", self.line.scopes[first_index, :-1])
            row_count = math.prod(axes.shape)
            state_count, remainder = divmod(table.values.size, row_count)
            # One number per row implies a single state, which is far more often a mistake.
            if remainder or (state_count == 1 < row_count and (table.values != 1).any()):
                message = (
                    f"the table of {title} has {format_count(table.values.size, 'number')}; "
                    "expected "
                    f"{row_count:,} rows with a number for each state, so {2 * row_count:,} "
                    "for two states"
                )
                hint = (
                    f"it needs a row for each combination of parent states: {axes.format_sizes()}"
                )
                raise make_model_error(message, table.span, hint)
        check_state_count(self.name, state_count)
        return make_default_states(state_count)

    def build_groups(self, report: Report) -> Iterator[FactorGroup]:
        return self.line.build_groups("{}", True, report)
