"""The REPL's immutable model. Every edit returns a new `Draft`, so a failed edit loses nothing."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from pgmdsl.api.model_loading import build_definition
from pgmdsl.api.public_model import Model
from pgmdsl.cli.repl import evidence_statements
from pgmdsl.cli.repl.declaration_editing import select_used_data, transform_lines
from pgmdsl.cli.repl.evidence_statements import EvaluatedStatement
from pgmdsl.cli.repl.redefinition import apply_redefinitions, require_same_state_order
from pgmdsl.errors import ModelError, OptionError, Problem, Span
from pgmdsl.execution.plan_cache import PlanCache
from pgmdsl.frontend.lowering.constant_declarations import walk_declarations
from pgmdsl.model.declarations import Declaration, EvidenceStatement, Node, Var
from pgmdsl.model.expressions.syntax_tree import Label
from pgmdsl.model.model_definition import Assignment
from pgmdsl.model.model_definition import Model as Definition
from pgmdsl.model.model_source import Data
from pgmdsl.model.variables import Variables

_EMPTY_LABEL = Label("", Span("", "", 0, 0))
# lets a model with only constants be validated
_PLACEHOLDER = Var(_EMPTY_LABEL, [_EMPTY_LABEL._replace(text="0")])


def _build_definition(lines: Sequence[Declaration], data: Data) -> Definition:
    lines = lines if _has_variables(lines) else [*lines, _PLACEHOLDER]
    return build_definition(lambda _: list(lines), "the session", select_used_data(lines, data))


def _has_variables(lines: Iterable[Declaration]) -> bool:
    return any(isinstance(line, Var | Node) for line in walk_declarations(lines))


def _split_evidence_lines(
    lines: Sequence[Declaration],
) -> tuple[list[Declaration], list[Declaration]]:
    """Return the lines that define the model, and the `evidence` and `do` lines."""
    return (
        list(
            transform_lines(
                lines, lambda line: None if isinstance(line, EvidenceStatement) else line
            )
        ),
        list(
            transform_lines(
                lines, lambda line: line if isinstance(line, EvidenceStatement) else None
            )
        ),
    )


@dataclass(frozen=True, eq=False)
class Draft:
    """Evidence is stored in `statements`, apart from `lines`, so changing it needs no rebuild."""

    lines: Sequence[Declaration]
    statements: Sequence[EvaluatedStatement]
    data: Data
    base: Definition  # built from `lines`
    plans: PlanCache = field(default_factory=PlanCache)

    @classmethod
    def make_empty(cls, data: Data) -> Draft:
        return cls([], [], data, _build_definition([], {}))

    @classmethod
    def from_definition(cls, model: Definition) -> Draft:
        lines, evidence_lines = _split_evidence_lines(model.source.declarations)
        statements = [
            evidence_statements.evaluate_statement(line, model, is_typed=False)
            for line in evidence_lines
        ]
        return cls(lines, statements, model.source.data, model)

    @property
    def variables(self) -> Variables:
        return self.base.variables

    @cached_property
    def definition(self) -> Definition:
        lines = [*self.lines, *(statement.line for statement in self.statements)]
        return replace(
            self.base,
            evidence={v: k for statement in self.statements for v, k in statement.evidence.items()},
            interventions={
                v: k for statement in self.statements for v, k in statement.interventions.items()
            },
            source=self.base.source._replace(declarations=lines),
        )

    @cached_property
    def model(self) -> Model:
        if not _has_variables(self.lines):
            raise OptionError("there is no variable yet; declare one, or load a model")
        return Model(self.definition, plans=self.plans)

    def add_lines(
        self, new_lines: Sequence[Declaration], data: Data, is_script: bool
    ) -> tuple[Draft, list[str]]:
        """Return the draft with `new_lines` added, and the names that they redefined."""
        lines, evidence_lines = _split_evidence_lines(new_lines)
        draft, replaced_names = self, list[str]()
        if lines:
            data = {**self.data, **data}
            merged_lines, replaced_names = apply_redefinitions(self.lines, lines, data, is_script)
            draft = self._rebuild_model(merged_lines, self.statements, data)
            if replaced_names:
                retained_ids = set(map(id, walk_declarations(merged_lines)))
                retained_lines = [
                    line for line in walk_declarations(self.lines) if id(line) in retained_ids
                ]
                require_same_state_order(retained_lines, self.variables, draft.variables)
        return draft.add_statements(
            evidence_statements.evaluate_statement(x, draft.base, True) for x in evidence_lines
        ), replaced_names

    def add_statements(self, new_statements: Iterable[EvaluatedStatement]) -> Draft:
        statements, fixed_ids = list(self.statements), set(self.definition.fixed)
        for statement in new_statements:
            if not fixed_ids.isdisjoint(statement.ids):
                statements = list(
                    evidence_statements.retract_variables(statements, statement.ids, self.variables)
                )
            statements.append(statement)
            fixed_ids |= statement.ids
        return replace(self, statements=statements)

    def assign_states(self, evidence: Assignment, interventions: Assignment) -> Draft:
        return self.add_statements(
            evidence_statements.iter_scalar_statements(
                evidence, interventions, self.variables, is_typed=True
            )
        )

    def retract_variables(self, ids: Collection[int]) -> Draft:
        return replace(
            self,
            statements=list(
                evidence_statements.retract_variables(self.statements, ids, self.variables)
            ),
        )

    def remove_lines(self, should_remove: Callable[[Declaration], bool]) -> Draft:
        """Return a draft without the lines that satisfy `should_remove`, or `self` if none do."""

        def filter_line(line: Declaration) -> Declaration | None:
            return None if should_remove(line) else line

        if not any(map(should_remove, walk_declarations(self.definition.source.declarations))):
            return self
        statements = [
            x._replace(line=line)
            for x in self.statements
            for line in transform_lines([x.line], filter_line)
        ]
        return self._rebuild_model(
            list(transform_lines(self.lines, filter_line)), statements, self.data
        )

    def _rebuild_model(
        self, lines: Sequence[Declaration], statements: Iterable[EvaluatedStatement], data: Data
    ) -> Draft:
        base = _build_definition(lines, data).replace_annotations(self.base.source.annotations)
        try:
            new_statements = [
                evidence_statements.evaluate_statement(x.line, base, x.is_typed) for x in statements
            ]
            evidence_statements.require_consistency(new_statements, base.variables)
        except ModelError as error:
            note = Problem("that evidence is still set; retract it first", severity="note")
            raise ModelError(*error.problems, note) from None
        return Draft(lines, new_statements, data, base)
