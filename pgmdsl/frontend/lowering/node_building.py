"""Builds all `node` statements: checks parents, infers states, and detects cycles."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pgmdsl.distributions.base.distribution_registry import require_distribution
from pgmdsl.distributions.cpds.child_nodes import ChildNodes
from pgmdsl.distributions.cpds.density_cpds import DensityCpd
from pgmdsl.distributions.cpds.formula_cpds import Cpd, DeterministicCpd
from pgmdsl.distributions.cpds.integer_cpds import BoundedIntegerCpd
from pgmdsl.distributions.table import ProbabilityTable
from pgmdsl.distributions.tables.table_statements import (
    resolve_references,
)
from pgmdsl.errors import Report
from pgmdsl.frontend.lowering.deterministic_nodes import build_deterministic_cpds
from pgmdsl.model.continuous.log_slots import ExpressionLowering
from pgmdsl.model.declarations import DeterministicExpression, DistributionCall
from pgmdsl.model.expressions.syntax_tree import get_base_name, get_source_text
from pgmdsl.model.expressions.tabulation import Tabulator
from pgmdsl.model.factors import FactorGroup, make_mask
from pgmdsl.model.model_source import NodeLine
from pgmdsl.model.topological_sort import find_cycle, sort_topologically
from pgmdsl.model.variable_domains import DomainRegistry
from pgmdsl.model.variables import REAL_DOMAIN, Ids, Variables

_NO_EDGES = np.zeros((0, 2), np.int64)


class _NodeEntry(NamedTuple):
    line: NodeLine
    cpd: Cpd
    edges: Ids


def build_conditional_tables(
    lines: Sequence[NodeLine],
    domains: DomainRegistry,
    tabulator: Tabulator,
    lowering: ExpressionLowering,
    report: Report,
) -> tuple[list[FactorGroup], list[Ids]]:
    """Return the nodes' CPTs, and the ids of the deterministic nodes."""
    entries: list[_NodeEntry] = []
    # Tables go first: they need no other variable's states, and expressions are checked against
    # theirs.
    for line in sorted(
        lines,
        key=lambda line: isinstance(line.node.table, DistributionCall | DeterministicExpression),
    ):
        with report:
            for cpd, edges in _build_cpds(line, tabulator, lowering):
                _assign_inferred_states(line, cpd, 0, domains)
                if isinstance(cpd, DensityCpd) and cpd.sibling_edges is not None:
                    edges = np.concatenate([edges, cpd.sibling_edges])
                entries.append(_NodeEntry(line, cpd, edges))
    ranks = _compute_topological_ranks(entries, tabulator.variables, report)
    entries.sort(key=lambda entry: ranks[entry.cpd.children].min())

    pending, previous_count = entries, None
    while len(pending) != previous_count:
        previous_count, batch, pending = len(pending), pending, []
        for entry in batch:
            with report:
                first_index = int(ranks[entry.cpd.children].argmin())
                pending += (
                    []
                    if _assign_inferred_states(entry.line, entry.cpd, first_index, domains)
                    else [entry]
                )
    for entry in [] if report.errors else pending:
        if isinstance(entry.cpd, DeterministicCpd | BoundedIntegerCpd):
            name = entry.line.node.name
            hint = f"list them, as in node {get_source_text(name)} {{0..9}}"
            report.add_error(
                f"the states of {get_source_text(name)} depend on themselves", name.span, hint
            )

    if (tabulator.variables.domain_ids == REAL_DOMAIN).any():
        definitions = []
        for entry in entries:
            with report:
                if isinstance(entry.cpd, DensityCpd):
                    definitions.append(entry.cpd.declare_values())
        lowering.declare_definitions(list(filter(None, definitions)))

    groups: list[FactorGroup] = []
    for entry in entries:
        with report:
            groups += entry.cpd.build_groups(report)
    deterministic_ids = [c.children for _, c, _ in entries if isinstance(c, DeterministicCpd)]
    return groups + tabulator.noise_groups, deterministic_ids


def _build_cpds(
    line: NodeLine, tabulator: Tabulator, lowering: ExpressionLowering
) -> list[tuple[Cpd, Ids]]:
    """Return the CPDs of one statement, each with its edges."""
    node, ids, evaluator = line
    children = ChildNodes(node, ids, evaluator, tabulator, lowering)
    if not isinstance(node.table, DistributionCall | DeterministicExpression):
        return [(cpd, cpd.list_edges()) for cpd in ProbabilityTable(children).build_cpds()]
    parent_ids, source = resolve_references(node.parents, evaluator), node.table[0]
    if isinstance(node.table, DeterministicExpression):
        cpds = build_deterministic_cpds(source, children)
    else:
        with evaluator.locate_errors(source.span):
            cpds = require_distribution(node.table.call)(children).build_cpds()

    variable_count = len(tabulator.variables)
    all_edges = np.concatenate(edges := [cpd.list_edges() for cpd in cpds])
    order = np.argsort(child_ids := ids.ravel())
    iterations = order[np.searchsorted(child_ids, all_edges[:, 1], sorter=order)] // ids[0].size
    is_shared_parent = make_mask(
        np.concatenate([child_ids[:0], *(p[0] for p in parent_ids if len(p) == 1)]), variable_count
    )
    pairs = [
        (np.arange(len(p))[:, None] * variable_count + p).ravel() for p in parent_ids if len(p) > 1
    ]
    is_listed = np.isin(
        iterations * variable_count + all_edges[:, 0], np.concatenate([child_ids[:0], *pairs])
    )
    if (is_unlisted := ~(is_listed | is_shared_parent[all_edges[:, 0]])).any():
        parent, child = (tabulator.variables.names[v] for v in all_edges[is_unlisted.argmax()])
        message = f"{parent} is used here, but is not a parent of {child}"
        hint = "list it after the |"
        raise evaluator.loop.make_error(
            message, source.span, iterations[is_unlisted.argmax()], hint
        )
    return list(zip(cpds, edges, strict=True))


def _assign_inferred_states(
    line: NodeLine, cpd: Cpd, first_index: int, domains: DomainRegistry
) -> bool:
    """Assign states to the children that have none. Return False if they cannot be inferred yet."""
    if line.node.states is None and len(unassigned_ids := domains.find_unassigned(cpd.children)):
        if get_base_name(line.node.name).text in line.evaluator.scope.invalid_names:
            return True
        if (states := cpd.infer_states(first_index)) is None:
            return False
        domains.assign_states(unassigned_ids, states)
    return True


def _compute_topological_ranks(
    entries: list[_NodeEntry], variables: Variables, report: Report
) -> Ids:
    """Return each variable's topological rank. A statement that closes a cycle is reported and
    removed from `entries`.
    """
    variable_count = len(variables)
    while True:
        edges = np.concatenate([_NO_EDGES, *(entry.edges for entry in entries)])
        if len(order := sort_topologically(edges, variable_count)) == variable_count:
            return np.argsort(order)
        cycle = find_cycle(edges, order, variable_count)
        i = next(i for i, entry in enumerate(entries) if cycle[1] in entry.cpd.children)
        node, path = entries.pop(i).line.node, [variables.names[v] for v in cycle[:12]]
        parent = variables.names.locate_element(cycle[0])[0]
        span = next(
            (p.span for p in node.parents if get_base_name(p).text == parent), node.name.span
        )
        hint = "nodes cannot form a loop; write a mutual dependence as a factor"
        report.add_error(
            f"the nodes form a cycle: {' -> '.join(path + ['...'] * (len(cycle) > 12))}", span, hint
        )
