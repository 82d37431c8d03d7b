"""A query of a condition, such as `P(X > 2)`."""

import json
import re
from collections.abc import Sequence

import numpy as np

from pgmdsl.errors import make_model_error
from pgmdsl.frontend.lowering.evidence_resolution import resolve_assignment
from pgmdsl.model.expressions import operations as ops
from pgmdsl.model.expressions.evaluator import Evaluator
from pgmdsl.model.expressions.formula_arrays import describe_shape
from pgmdsl.model.expressions.formulas import (
    Application,
    Constant,
    Formula,
    VariableReference,
    is_application,
    is_real,
    make_application,
    make_constant,
)
from pgmdsl.model.expressions.syntax_tree import (
    Expression,
    Indexed,
    Name,
    get_source_text,
    is_condition,
)
from pgmdsl.model.model_definition import Condition
from pgmdsl.model.variables import format_shortest

_INEQUALITIES = [ops.OPERATORS[symbol] for symbol in ("<", "<=", ">", ">=")]
_LOGICAL_OPERATIONS = (ops.AND, ops.OR, ops.FUNCTIONS["not"])
_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*"|#.*|[\w.]+')


def build_condition(
    targets: Sequence[tuple[Expression, Expression | None]], evaluator: Evaluator
) -> Condition:
    """Build the conjunction of `targets`."""
    parts, texts, margins = [], [], list[tuple[Formula, ...]]()
    for target, state in targets:
        if state is not None and isinstance(target, Name | Indexed):
            parts += [
                _build_state_test(v, k, target, evaluator)
                for v, k in resolve_assignment(target, state, evaluator)
            ]
            texts.append(
                f"{_format_expression(target, evaluator)}={_format_expression(state, evaluator)}"
            )
            continue
        if state is not None or not is_condition(target):
            hint = "ask for a condition such as X + Y > 0, or make it a node: node S | X, Y = X + Y"
            raise make_model_error(
                f"{get_source_text(target)} is neither a variable nor a condition",
                target.span,
                hint,
            )
        value = evaluator.evaluate_numeric(target)
        if value.shape[1:]:
            message = (
                f"a condition is a single value, and this is {describe_shape(value.shape[1:])}"
            )
            raise make_model_error(message, target.span, "put all( ) or any( ) around it")
        parts.append(value.formula)
        texts.append(_format_expression(target, evaluator))
    formula = make_application(ops.AND, make_constant(1, 1), *parts)
    margin_formula = _extract_margins(formula, margins)
    return Condition(", ".join(texts), formula, tuple(margins), margin_formula, targets[0][0].span)


def _build_state_test(v: int, state: int, target: Expression, evaluator: Evaluator) -> Formula:
    if evaluator.scope.variables.are_real(np.array(v)):
        name = evaluator.scope.variables.names[v]
        message = f"{name} is continuous, so it has no states to ask for"
        hint = f"ask for a range, as in P({name} > 1 and {name} < 2), or compare with =="
        raise make_model_error(message, target.span, hint)
    return make_application(
        ops.OPERATORS["=="], VariableReference(np.array([v]), is_real=True), make_constant(state, 1)
    )


def _extract_margins(formula: Formula, margins: list[tuple[Formula, ...]]) -> Formula:
    if isinstance(formula, Constant):
        return formula
    compare, margin = ops.OPERATORS[">"], list[Formula]([formula])
    if isinstance(formula, Application) and formula.operation in _LOGICAL_OPERATIONS:
        return make_application(
            formula.operation, *(_extract_margins(f, margins) for f in formula.operands)
        )
    if isinstance(formula, Application) and formula.operation in _INEQUALITIES and is_real(formula):
        compare, (left, right) = formula.operation, formula.operands
        negated = (
            make_application(ops.MULTIPLY, make_constant(-1, 1), term)
            for term in _list_terms(right)
        )
        margin = [*_list_terms(left), *negated]
    margins.append(tuple(margin))
    return make_application(
        compare, VariableReference(np.array([len(margins) - 1]), is_real=True), make_constant(0, 1)
    )


def _list_terms(formula: Formula) -> Sequence[Formula]:
    return formula.operands if is_application(formula, ops.ADD) else [formula]


def _format_expression(expression: Expression, evaluator: Evaluator) -> str:
    """Format `expression` on one line with loop variables substituted, so that it is a valid
    query.
    """

    def substitute_token(token: re.Match[str]) -> str:
        if token[0] not in evaluator.loop.values:
            return "" if token[0].startswith("#") else token[0]
        values = evaluator.loop.values[token[0]][0]
        if values.ndim or ops.is_text(values):
            return f"({json.dumps(values.tolist(), ensure_ascii=False)})"
        return format_shortest(values) if values >= 0 else f"({format_shortest(values)})"

    span = expression.span
    return re.sub(r"\s*\n\s*", " ", _TOKEN.sub(substitute_token, span.text[span.start : span.end]))
