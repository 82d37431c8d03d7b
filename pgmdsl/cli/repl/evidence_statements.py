"""A session's `evidence` and `do` lines. A new one overrides older ones, variable by variable."""

from collections.abc import Collection, Iterable, Iterator
from typing import Literal, NamedTuple

from pgmdsl.errors import Report, Span
from pgmdsl.frontend.lowering import evidence_resolution
from pgmdsl.frontend.lowering.constant_declarations import bind_statements
from pgmdsl.model.declarations import Declaration, EvidenceStatement
from pgmdsl.model.expressions.evaluator import Evaluator
from pgmdsl.model.expressions.expression_factory import make_number
from pgmdsl.model.expressions.loop_iterations import NO_LOOP
from pgmdsl.model.expressions.syntax_tree import Indexed, Label, Reference
from pgmdsl.model.model_definition import Assignment, Model, require_nodes
from pgmdsl.model.variables import State, Variables

_SYNTHETIC_SPAN = Span("the session's evidence", "", 0, 0)


class EvaluatedStatement(NamedTuple):
    """An `evidence` or `do` line, or a loop of them, with the states that it assigns."""

    line: Declaration
    evidence: Assignment
    interventions: Assignment
    is_typed: bool  # False if it was loaded from a file

    @property
    def ids(self) -> set[int]:
        return {*self.evidence, *self.interventions}


def evaluate_statement(line: Declaration, model: Model, is_typed: bool) -> EvaluatedStatement:
    assignments: dict[str, dict[int, State]] = {"evidence": {}, "do": {}}
    report = Report()
    for setting, evaluator in bind_statements(
        [line], Evaluator(model.source.scope, NO_LOOP), report
    ):
        assert isinstance(setting, EvidenceStatement)
        pairs = evidence_resolution.resolve_assignment(setting.name, setting.state, evaluator)
        span = setting.name.span
        evidence_resolution.merge_assignment(
            assignments[setting.kind], pairs, model.variables, span
        )
        if setting.kind == "do":
            require_nodes(model.variables, model.is_node, assignments["do"], span)
        if model.density:
            model.density.require_settable(
                model.variables, assignments["evidence"], assignments["do"], span
            )
    report.raise_errors()
    return EvaluatedStatement(line, assignments["evidence"], assignments["do"], is_typed)


def require_consistency(statements: Iterable[EvaluatedStatement], variables: Variables) -> None:
    """Raise if `statements` give a variable two states, which redefining a constant can cause."""
    evidence, interventions = dict[int, State](), dict[int, State]()
    for statement in statements:
        evidence_resolution.merge_assignment(evidence, statement.evidence.items(), variables, None)
        evidence_resolution.merge_assignment(
            interventions, statement.interventions.items(), variables, None
        )


def iter_scalar_statements(
    evidence: Assignment, interventions: Assignment, variables: Variables, is_typed: bool
) -> Iterator[EvaluatedStatement]:
    def make_line(kind: Literal["evidence", "do"], v: int, state: State) -> EvidenceStatement:
        name, index = variables.names.locate_element(v)
        reference: Reference = Label(name, _SYNTHETIC_SPAN)
        if index:
            subscripts = [make_number(i, _SYNTHETIC_SPAN) for i in index]
            reference = Indexed(reference, subscripts, _SYNTHETIC_SPAN)
        label = (
            Label(variables.format_state(v, state), _SYNTHETIC_SPAN)
            if variables.get_states(v)
            else make_number(state, _SYNTHETIC_SPAN)
        )
        return EvidenceStatement(kind, reference, label)

    for v, state in evidence.items():
        yield EvaluatedStatement(make_line("evidence", v, state), {v: state}, {}, is_typed)
    for v, state in interventions.items():
        yield EvaluatedStatement(make_line("do", v, state), {}, {v: state}, is_typed)


def retract_variables(
    statements: Iterable[EvaluatedStatement], ids: Collection[int], variables: Variables
) -> Iterator[EvaluatedStatement]:
    """Remove the assignments to `ids`. A statement that also sets other variables is split into one
    for each of those.
    """
    retracted_ids = set(ids)
    for statement in statements:
        if retracted_ids.isdisjoint(statement.ids):
            yield statement
        else:
            evidence, interventions = (
                {v: k for v, k in x.items() if v not in retracted_ids} for x in statement[1:3]
            )
            yield from iter_scalar_statements(
                evidence, interventions, variables, statement.is_typed
            )
