"""Extracting the CPD of each node from a built model."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from pgmdsl.distributions.base.distribution_protocol import GaussianArguments
from pgmdsl.distributions.base.distribution_registry import require_distribution
from pgmdsl.distributions.tables.table_statements import resolve_references
from pgmdsl.errors import Span
from pgmdsl.io.network.cpd_types import (
    Cpd,
    CpdKind,
    GaussianCpd,
    TabularCpd,
    UnsupportedCpd,
    make_parameter_key,
)
from pgmdsl.io.network.linear_terms import inline_shared, split_linear_terms
from pgmdsl.model.declarations import DeterministicExpression, DistributionCall, Node
from pgmdsl.model.expressions import formula_arrays
from pgmdsl.model.expressions.formula_arrays import ExpressionError
from pgmdsl.model.expressions.formulas import Formula, is_real, iter_read_variables
from pgmdsl.model.expressions.tabulation import Tabulator, unroll_reductions
from pgmdsl.model.factors import Factor, Table, broadcast_factor
from pgmdsl.model.model_definition import Model
from pgmdsl.model.model_limits import MAX_AXES, MAX_ENTRIES
from pgmdsl.model.model_source import NodeLine
from pgmdsl.model.variables import REAL_DOMAIN, Variables

Parents = tuple[int, ...]

_TOO_MANY_PARENTS = "a node with too many parents for a table"


def extract_cpds(model: Model) -> list[Cpd]:
    """Return the CPD of each node, in order of id."""
    tables = model.gates.index_by_child()
    cpds = (node for line in model.source.nodes for node in extract_line_cpds(line, tables))
    return sorted(cpds, key=lambda node: node.child)


def extract_line_cpds(line: NodeLine, tables: Mapping[int, Factor]) -> list[Cpd]:
    """Return the CPDs of the nodes of `line`. `tables` maps a discrete node's id to its CPT."""
    children = line.ids.ravel().tolist()
    definition = line.node.table
    variables = line.evaluator.scope.variables
    if not isinstance(definition, DistributionCall | DeterministicExpression):
        kind: CpdKind = "computed" if line.node.deterministic else "table"
        return _tie_parameters(
            [TabularCpd(v, tables[v].scope[:-1], tables[v].table, kind, v) for v in children]
        )
    try:
        if not variables.are_real(line.ids):
            return _tie_parameters(list(_extract_formula_cpds(line, tables)))
        if isinstance(definition, DeterministicExpression):
            raise ExpressionError("a computed continuous node")
        call = definition.call
        if not (arguments := require_distribution(call).get_gaussian_arguments(call)):
            raise ExpressionError(f"a continuous node with the distribution {call.function.text}")
        return _tie_parameters(list(_extract_gaussian_cpds(line, arguments, call.span)))
    except ExpressionError as error:
        return [
            UnsupportedCpd(v, parents, str(error))
            for v, parents in zip(children, list_declared_parents(line), strict=True)
        ]


def _tie_parameters(nodes: list[Cpd]) -> list[Cpd]:
    supported = [node for node in nodes if not isinstance(node, UnsupportedCpd)]
    if 1 < len(supported) == len(nodes) and len(set(map(make_parameter_key, supported))) == 1:
        return [node._replace(tie_id=supported[0].tie_id) for node in supported]
    return nodes


def list_declared_parents(line: NodeLine, read_ids: Sequence[set[int]] = ()) -> list[Parents]:
    """Return each child's declared parents.

    Where an array of nodes has an array as its parent, a child has only the elements in its
    `read_ids`, if there are any.
    """
    columns, child_count = resolve_references(line.node.parents, line.evaluator), line.ids[0].size
    result: list[Parents] = []
    for iteration in range(len(line.ids)):
        parent_arrays = [column[iteration % len(column)].tolist() for column in columns]
        all_parents = tuple(dict.fromkeys(v for ids in parent_arrays for v in ids))
        if child_count == 1 or not read_ids:
            result += [all_parents] * child_count
            continue
        ranks = [{v: i for i, v in enumerate(ids)} for ids in parent_arrays]
        for used_ids in read_ids[iteration * child_count : (iteration + 1) * child_count]:
            used_arrays = (sorted(p.keys() & used_ids, key=p.__getitem__) or p for p in ranks)
            result.append(
                tuple(dict.fromkeys(v for ids in used_arrays for v in ids))
                if used_ids
                else all_parents
            )
    return result


def _extract_formula_cpds(line: NodeLine, tables: Mapping[int, Factor]) -> Iterator[Cpd]:
    children, variables = line.ids.ravel().tolist(), line.evaluator.scope.variables
    if any(map(variables.are_real, resolve_references(line.node.parents, line.evaluator))):
        raise ExpressionError("a discrete node with a continuous parent")
    read_ids = [set(tables[v].scope[:-1]) for v in children]
    kind = _classify_node(line.node, any(read_ids))
    gated_ids = {
        v
        for v, ids in zip(children, read_ids, strict=True)
        if max(ids, default=0) >= len(variables)
    }
    read_ids = [set() if v in gated_ids else ids for v, ids in zip(children, read_ids, strict=True)]
    for v, parents in zip(children, list_declared_parents(line, read_ids), strict=True):
        if (
            v in gated_ids
            or len(parents) >= MAX_AXES
            or not _is_within_limits((*parents, v), variables)
        ):
            yield UnsupportedCpd(v, parents, _TOO_MANY_PARENTS)
        else:
            yield TabularCpd(
                v, parents, _broadcast_factor(tables[v], (*parents, v), variables), kind, v
            )


def _classify_node(node: Node, has_inputs: bool) -> CpdKind:
    if not isinstance(node.table, DistributionCall):
        return "computed"
    is_tabular = require_distribution(node.table.call).is_tabular
    return "table" if is_tabular and not has_inputs else "formula"


def _is_within_limits(scope: Parents, variables: Variables) -> bool:
    return len(scope) <= MAX_AXES and math.prod(_get_shape(scope, variables)) <= MAX_ENTRIES


def _get_shape(scope: Parents, variables: Variables) -> list[int]:
    return list(variables.cardinalities[list(scope)].tolist())


def _broadcast_factor(factor: Factor, scope: Parents, variables: Variables) -> Table:
    return broadcast_factor(factor, scope, _get_shape(scope, variables))


def _extract_gaussian_cpds(
    line: NodeLine, arguments: GaussianArguments, span: Span
) -> Iterator[GaussianCpd]:
    variables, children = line.evaluator.scope.variables, line.ids.ravel().tolist()
    mean, spread = (
        inline_shared(
            formula_arrays.broadcast_array(
                line.evaluator.evaluate_numeric(x), line.ids.shape
            ).formula
        )
        for x in (arguments.mean, arguments.spread)
    )
    if is_real(spread):
        raise ExpressionError("a normal whose spread depends on a continuous variable")
    read_ids: list[set[int]] = [set() for _ in children]
    for positions, ids in (*iter_read_variables(mean), *iter_read_variables(spread)):
        for position, v in zip(positions.tolist(), ids.tolist(), strict=True):
            read_ids[position].add(v)

    nodes = []
    for v, declared in zip(children, list_declared_parents(line, read_ids), strict=True):
        discrete_parents = tuple(p for p in declared if variables.domain_ids[p] != REAL_DOMAIN)
        if not _is_within_limits(discrete_parents, variables):
            raise ExpressionError(_TOO_MANY_PARENTS)
        parents = tuple(p for p in declared if p not in discrete_parents)
        shape = _get_shape(discrete_parents, variables)
        slopes = np.zeros((*shape, len(parents)))
        nodes.append(
            GaussianCpd(v, discrete_parents, parents, np.zeros(shape), slopes, np.zeros(shape), v)
        )

    def iter_tables(
        formula: Formula, positions: np.ndarray
    ) -> Iterator[tuple[int, GaussianCpd, Table]]:
        for rows, group in Tabulator(variables, max_rows=math.inf).tabulate_formula(formula, span):
            for row, factor in zip(rows.tolist(), group, strict=True):
                node = nodes[positions[row]]
                yield row, node, _broadcast_factor(factor, node.discrete_parents, variables)

    for positions, part in unroll_reductions(mean, np.arange(mean.size)):
        for coefficient, parent in split_linear_terms(part):
            for row, node, table in iter_tables(coefficient, positions):
                if parent is None:
                    node.intercepts[...] += table
                else:
                    node.slopes[..., node.parents.index(parent.ids[row])] += table
    for _, node, table in iter_tables(spread, np.arange(spread.size)):
        if not (table > 0).all():
            raise ExpressionError("a normal whose spread is not always positive")
        node.variances[...] = table**arguments.variance_exponent
    if not all(np.isfinite(x).all() for n in nodes for x in (n.intercepts, n.slopes, n.variances)):
        raise ExpressionError("a normal whose parameters are not always finite")
    yield from nodes
