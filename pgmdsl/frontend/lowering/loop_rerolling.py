"""Loop rerolling: builds many statements of one form as a single loop, to speed up long files.

The numbers and variables in which the statements differ become the loop's values. A diagnostic
cannot point into such a loop, so statements that get one are rebuilt separately. Some decisions are
made once per loop: inferred states, label checks, gates, and whether to expand products. Statements
are rerolled only if those decisions are the same as for each statement alone.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress

import numpy as np

from pgmdsl.errors import MAX_PROBLEMS, ModelError, Problem, Span
from pgmdsl.frontend.lowering.constant_declarations import BoundStatement
from pgmdsl.frontend.lowering.statement_templates import (
    NotRerollable,
    RerollableStatement,
    Template,
    TemplateContext,
    instantiate_template,
    make_placeholder_name,
)
from pgmdsl.model.declarations import (
    Declaration,
    DeterministicExpression,
    DistributionCall,
    Energy,
    LabelledTable,
    Node,
    Potential,
)
from pgmdsl.model.expressions.evaluator import Evaluator
from pgmdsl.model.expressions.loop_iterations import NO_LOOP, Loop
from pgmdsl.model.expressions.name_scope import Scope
from pgmdsl.model.expressions.syntax_tree import (
    Call,
    Name,
    OperatorChain,
    get_base_name,
    is_condition,
)
from pgmdsl.model.model_source import NodeLine
from pgmdsl.model.variables import REAL_DOMAIN, UNKNOWN_DOMAIN

MIN_REROLL_LINES = 2000  # a shorter file builds in about a second without rerolling

_MIN_LOOP_LINES, _MAX_LOOP_LINES = 4, 2048


class LoopReroller:
    def __init__(self) -> None:
        # a loop is identified by the span of its first statement
        self._rerolled_spans: set[Span] = set()
        self._excluded_spans: set[Span] = set()

    def exclude_failed_loops(self, problems: Sequence[Problem]) -> bool:
        """Exclude from rerolling the loops that `problems` refer to. Return whether there were
        any.
        """
        failed_spans = self._rerolled_spans & {problem.span for problem in problems}
        if len(problems) > MAX_PROBLEMS:  # they may all result from an error that was not reached
            failed_spans = self._rerolled_spans
        self._excluded_spans, self._rerolled_spans = self._excluded_spans | failed_spans, set()
        return bool(failed_spans)

    def reroll_nodes(self, lines: list[NodeLine], scope: Scope) -> list[NodeLine]:
        if len(lines) < MIN_REROLL_LINES:
            return lines
        string_state_ids = [ids.ravel() for node, ids, _ in lines if _may_infer_string_states(node)]
        ids = np.concatenate([np.zeros(0, np.int64), *string_state_ids])
        unresolved_ids = set(ids[scope.variables.domain_ids[ids] == UNKNOWN_DOMAIN].tolist())
        context = TemplateContext(
            scope, unresolved_ids, set(_iter_forward_references(lines, scope))
        )
        return [
            lines[line_index]
            if evaluator is lines[line_index].evaluator or not isinstance(node, Node)
            else NodeLine(node, evaluator.resolve_ids(node.name), evaluator)
            for line_index, (node, evaluator) in self._reroll_lines(
                [(node, evaluator) for node, _, evaluator in lines], context
            )
        ]

    def reroll_factors(self, lines: list[BoundStatement], scope: Scope) -> list[BoundStatement]:
        """Reroll the factors and energies. All states must be known."""
        lines = [statement for statement in lines if not isinstance(statement[0], Node)]
        if not (scope.variables.domain_ids == REAL_DOMAIN).any():  # otherwise a sum is not split
            lines = [(term, evaluator) for line, evaluator in lines for term in _split_sum(line)]
        if len(lines) < MIN_REROLL_LINES:
            return lines
        return [statement for _, statement in self._reroll_lines(lines, TemplateContext(scope))]

    def _reroll_lines(
        self, lines: list[BoundStatement], context: TemplateContext
    ) -> list[tuple[int, BoundStatement]]:
        """Return (line index, statement) pairs. Each loop replaces its first statement."""
        by_form: dict[Hashable, list[tuple[int, RerollableStatement, Template]]] = defaultdict(list)
        for line_index, (line, evaluator) in enumerate(lines):
            if isinstance(line, RerollableStatement) and evaluator.loop is NO_LOOP:
                with suppress(NotRerollable, ModelError):
                    template = Template(line, context)
                    by_form[template.form].append((line_index, line, template))
        statements = dict(enumerate(lines))
        for form, matches in by_form.items():
            for start in range(0, len(matches) - _MIN_LOOP_LINES + 1, _MAX_LOOP_LINES):
                line_indices, loop_lines, templates = zip(
                    *matches[start : start + _MAX_LOOP_LINES], strict=True
                )
                if (span := _get_line_span(loop_lines[0])) not in self._excluded_spans:
                    self._rerolled_spans.add(span)
                    evaluator = Evaluator(
                        context.scope, _make_loop(templates, list(map(_get_line_span, loop_lines)))
                    )
                    statements[line_indices[0]] = (
                        instantiate_template(form, loop_lines[0], span),
                        evaluator,
                    )
                    for line_index in line_indices[1:]:
                        del statements[line_index]
        return list(statements.items())


def _make_loop(templates: Sequence[Template], spans: Sequence[Span]) -> Loop:
    numbers = zip(*(template.numbers for template in templates), strict=True)
    values = {
        make_placeholder_name("number", i): np.array(column) for i, column in enumerate(numbers)
    }
    ids = np.array([list(template.variables) for template in templates], np.int64)
    variables = {
        make_placeholder_name("variable", i): column.copy() for i, column in enumerate(ids.T)
    }
    return Loop(len(templates), (), values, variables, spans)


def _get_line_span(line: RerollableStatement) -> Span:
    if isinstance(line, Energy):
        return line.expression.span
    if isinstance(line, Potential) or not isinstance(
        line.table, DistributionCall | DeterministicExpression
    ):
        return line.name.span
    return line.table[0].span


def _iter_forward_references(lines: list[NodeLine], scope: Scope) -> Iterator[int]:
    """Yield the nodes that are read before they are declared. A loop would assign their states
    earlier, and so change what is checked against them.
    """
    scalar_ids, array_names = set[int | None](), set[str]()
    for node, ids, _ in lines:
        if isinstance(node.table, DistributionCall | DeterministicExpression):
            if ids.size == 1 and (
                ids.item() in scalar_ids or get_base_name(node.name).text in array_names
            ):
                yield ids.item()
            for parent in node.parents:
                scalar_ids.add(v := scope.find_scalar_id(parent))
                array_names.update([get_base_name(parent).text] * (v is None))


def _may_infer_string_states(node: Node) -> bool:
    if isinstance(node.table, DeterministicExpression):
        return not is_condition(node.table.expression)
    return isinstance(node.table, LabelledTable)


def _split_sum(line: Declaration) -> Iterator[Declaration]:
    """Split a very long sum into one `energy` statement per term."""
    match line:
        case Energy(OperatorChain(["+" | "-", *_] as signs, terms)) if (
            len(terms) >= MIN_REROLL_LINES
        ):
            for sign, term in zip(["+", *signs], terms, strict=True):
                yield Energy(Call(Name(sign, term.span), [term], (), term.span))
        case _:
            yield line
