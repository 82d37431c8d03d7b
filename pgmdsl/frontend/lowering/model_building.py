"""Builds a validated `Model` from declarations in any order, reporting every error in one run."""

from collections.abc import Iterable, Sequence

import numpy as np

from pgmdsl.distributions.tables.table_statements import (
    build_table_statement,
    require_discrete,
    resolve_distinct_variables,
)
from pgmdsl.errors import ModelError, Report, Span, make_model_error
from pgmdsl.frontend.lowering import evidence_resolution
from pgmdsl.frontend.lowering.constant_declarations import (
    BoundStatement,
    bind_statements,
    declare_constants,
    walk_declarations,
)
from pgmdsl.frontend.lowering.data_interpretations import build_with_interpretation
from pgmdsl.frontend.lowering.energy_factors import build_log_factors
from pgmdsl.frontend.lowering.loop_rerolling import LoopReroller
from pgmdsl.frontend.lowering.node_building import build_conditional_tables
from pgmdsl.frontend.lowering.query_resolution import resolve_queries as read_queries
from pgmdsl.frontend.lowering.state_declarations import broadcast_to_loop, declare_states
from pgmdsl.frontend.lowering.variable_numbering import find_shapes, number_variables
from pgmdsl.frontend.lowering.variable_supports import mark_continuous
from pgmdsl.model.continuous.log_slots import ExpressionLowering
from pgmdsl.model.declarations import (
    Declaration,
    Energy,
    EvidenceStatement,
    InvalidDeclaration,
    Likelihood,
    Node,
    Potential,
    QueryStatement,
    Var,
)
from pgmdsl.model.expressions.evaluator import Evaluator
from pgmdsl.model.expressions.loop_iterations import NO_LOOP
from pgmdsl.model.expressions.name_scope import Scope
from pgmdsl.model.expressions.syntax_tree import get_base_name
from pgmdsl.model.expressions.tabulation import MAX_UNGATED_ROWS, Tabulator
from pgmdsl.model.factors import FactorGroup, make_mask, merge_groups
from pgmdsl.model.gate_circuits import Gates
from pgmdsl.model.model_definition import Assignment, Model, Query, require_nodes
from pgmdsl.model.model_limits import MAX_TERMS
from pgmdsl.model.model_source import Data, ModelSource
from pgmdsl.model.variable_domains import DomainRegistry
from pgmdsl.model.variables import REAL_DOMAIN, State, Variables

_NO_IDS = np.zeros(0, np.int64)


def build_model(
    declarations: Sequence[Declaration],
    data: Data,
    report: Report,
    source: str,
    max_table_rows: float = MAX_UNGATED_ROWS,
) -> Model:
    """Build the model. A table of up to `max_table_rows` rows is never replaced by gates."""
    return build_with_interpretation(
        declarations,
        data,
        lambda interpreted_data: _build_rerolled(
            declarations, interpreted_data, report, source, max_table_rows
        ),
    )


def _build_rerolled(
    declarations: Sequence[Declaration],
    data: Data,
    report: Report,
    source: str,
    max_table_rows: float,
) -> Model:
    reroller = LoopReroller()
    while True:
        attempt_report = report.copy()
        try:
            model = _build_once(
                declarations, data, attempt_report, source, max_table_rows, reroller
            )
        except ModelError as error:
            if not reroller.exclude_failed_loops(error.problems):
                raise
        else:
            if not reroller.exclude_failed_loops(attempt_report.notes):
                return model


def _build_once(
    declarations: Sequence[Declaration],
    data: Data,
    report: Report,
    source: str,
    max_table_rows: float,
    reroller: LoopReroller,
) -> Model:
    scope, lines = declare_scope(declarations, data, report)
    variables = scope.variables
    domains, tabulator = DomainRegistry(variables), Tabulator(variables, max_table_rows)
    lowering, error_count = ExpressionLowering(variables), len(report.errors)
    mark_continuous(lines, variables, report)
    if len(report.errors) > error_count:
        report.raise_errors()
    node_lines = declare_states(lines, domains, report)
    rerolled_lines = reroller.reroll_nodes(node_lines, scope)
    nodes, deterministic_ids = build_conditional_tables(
        rerolled_lines, domains, tabulator, lowering, report
    )
    is_node = make_mask(
        np.concatenate([_NO_IDS, *(n.ids.ravel() for n in rerolled_lines)]), len(variables)
    )

    groups: dict[type, list[FactorGroup]] = {Potential: [], Energy: [], Likelihood: []}
    assignments: dict[str, dict[int, State]] = {"evidence": {}, "do": {}}
    pending_checks: list[tuple[Assignment, Assignment, Span]] = []
    queries: list[Query] = []
    term_count = 0
    for line, evaluator in reroller.reroll_factors(lines, scope):
        with report:
            if isinstance(line, Potential | Energy | Likelihood):
                span, line_groups = _build_factors(line, evaluator, tabulator, lowering, report)
                for group in line_groups:
                    groups[type(line)].append(group)
                    if (term_count := term_count + len(group)) > MAX_TERMS:
                        report.add_error(
                            f"with this, the model has over {MAX_TERMS:,} terms, its limit", span
                        )
                        break
            elif isinstance(line, EvidenceStatement):
                pairs = evidence_resolution.resolve_assignment(line.name, line.state, evaluator)
                if line.kind == "do":
                    require_nodes(variables, is_node, [v for v, _ in pairs], line.name.span)
                evidence_resolution.merge_assignment(
                    assignments[line.kind], pairs, variables, line.state.span
                )
                evidence, interventions = (
                    (dict(pairs), {}) if line.kind == "evidence" else ({}, assignments["do"])
                )
                pending_checks.append(
                    (
                        evidence,
                        interventions,
                        line.name.span.with_range(line.name.span.start, line.state.span.end),
                    )
                )
            elif isinstance(line, QueryStatement):
                queries += (line_queries := read_queries(line, evaluator))
                pending_checks += [
                    (query.evidence, {}, line.targets[0][0].span) for query in line_queries
                ]
        if term_count > MAX_TERMS:
            break
    density = lowering.build_density() if (variables.domain_ids == REAL_DOMAIN).any() else None
    for check_arguments in pending_checks if density else ():
        with report:
            assert density
            density.require_settable(variables, *check_arguments)
    if not len(variables) and not report.errors:
        report.add_error(f"{source} declares no variables")
    report.raise_errors()

    energies = merge_groups(groups[Energy])
    hidden_sizes = np.array(list(map(len, tabulator.hidden_domains)), np.int64)
    cardinalities = (
        np.append(variables.cardinalities, hidden_sizes)
        if len(hidden_sizes)
        else variables.cardinalities
    )
    gates = Gates(
        cardinalities,
        merge_groups(nodes),
        np.concatenate([_NO_IDS, *deterministic_ids]),
        list(tabulator.gates.values()),
        tabulator.noisy_gates,
        energies,
    )
    gates.get_circuit(balanced=False)  # raises if the circuit is too large
    return Model(
        variables=variables,
        constants=scope.constants,
        gates=gates,
        has_noisy=tabulator.has_noisy,
        factors=merge_groups(groups[Potential]),
        log_factors=energies,
        likelihoods=merge_groups(groups[Likelihood]),
        evidence=assignments["evidence"],
        interventions=assignments["do"],
        queries=tuple(queries),
        notes=tuple(report.notes),
        source=ModelSource(source, declarations, data, node_lines, scope),
        density=density,
        overflowed_energy=tabulator.overflowed_energy,
    )


def declare_scope(
    declarations: Sequence[Declaration], data: Data, report: Report
) -> tuple[Scope, list[BoundStatement]]:
    """Return a scope with every constant's value and variable's id, and the bound statements."""
    scope = Scope(Variables({}, [], _NO_IDS), {})
    for line in walk_declarations(declarations):
        if isinstance(line, InvalidDeclaration):
            scope.invalid_names.add(line.name)
        elif isinstance(line, Var | Node):
            scope.shapes[get_base_name(line.name).text] = None
    declare_constants(declarations, data, scope, report)
    root_evaluator, error_count = Evaluator(scope, NO_LOOP), len(report.errors)
    find_shapes(declarations, root_evaluator, report)
    lines = list(bind_statements(declarations, root_evaluator, report))
    scope.variables = number_variables(lines, scope.shapes, report)
    if len(report.errors) > error_count or scope.invalid_names:
        # Mark the names that invalid statements would have declared, so that their uses are not
        # reported.
        executed_ids = {id(line) for line, _ in lines}
        skipped_lines = (
            x
            for x in walk_declarations(declarations)
            if isinstance(x, Var | Node) and id(x) not in executed_ids
        )
        scope.invalid_names |= {get_base_name(line.name).text for line in skipped_lines}
        scope.invalid_names |= scope.shapes.keys() - scope.variables.ids_by_name.keys()
    scope.shapes = {name: ids.shape for name, ids in scope.variables.ids_by_name.items()}
    return scope, lines


def _build_factors(
    line: Potential | Energy | Likelihood,
    evaluator: Evaluator,
    tabulator: Tabulator,
    lowering: ExpressionLowering,
    report: Report,
) -> tuple[Span, Iterable[FactorGroup]]:
    if isinstance(line, Energy):
        return line.expression.span, build_log_factors(
            line.expression, evaluator, tabulator, lowering
        )
    if isinstance(line, Potential):
        title = line.name.text.replace("{", "{{").replace("}", "}}")
        tables = build_table_statement(
            resolve_distinct_variables(line.scope, evaluator), (), line.table, evaluator
        )
    else:
        title, ids = "the likelihood of {}", evaluator.resolve_declared_ids(line.name)
        require_discrete(line.name, ids, evaluator)
        scopes = broadcast_to_loop(ids, line.name, evaluator).reshape(-1, 1)
        if not len(scopes):
            raise make_model_error("this has no elements", line.name.span)
        tables = build_table_statement(scopes, ids.shape[1:], line.table, evaluator)
    return line.name.span, tables.build_groups(title, False, report)
