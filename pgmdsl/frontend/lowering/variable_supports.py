"""Determines which variables are continuous, and their bounds."""

import math
from collections.abc import Sequence

import numpy as np

from pgmdsl.distributions.base.distribution_registry import DISTRIBUTIONS
from pgmdsl.errors import Report, make_model_error
from pgmdsl.frontend.lowering.constant_declarations import BoundStatement
from pgmdsl.model.declarations import DeterministicExpression, DistributionCall, Node, Var
from pgmdsl.model.expressions.evaluator import Evaluator
from pgmdsl.model.expressions.formula_arrays import (
    ExpressionError,
    broadcast_shapes,
    describe_shape,
)
from pgmdsl.model.expressions.syntax_tree import Call, get_base_name, get_source_text, is_condition
from pgmdsl.model.variables import REAL_DOMAIN, UNDECLARED_ID, Ids, Variables


def mark_continuous(lines: Sequence[BoundStatement], variables: Variables, report: Report) -> None:
    """Mark continuous variables by name, before any expression is evaluated. A deterministic node
    that lists no states is continuous if it has a continuous parent, unless it is a condition.
    """
    declarations = [line for line, _ in lines if isinstance(line, Var | Node)]
    real_names = {
        get_base_name(line.name).text for line in declarations if declares_continuous(line)
    }
    children: dict[str, list[str]] = {}
    for line in filter(_may_inherit_continuity, declarations) if real_names else ():
        assert isinstance(line, Node)
        for parent in line.parents:
            children.setdefault(get_base_name(parent).text, []).append(
                get_base_name(line.name).text
            )
    worklist = list(real_names)
    while worklist:
        worklist += (new_names := set(children.get(worklist.pop(), ())) - real_names)
        real_names |= new_names
    for line in declarations if real_names else ():
        name = get_base_name(line.name).text
        lists_states = isinstance(line, Node) and line.states is not None
        if name in real_names and (
            lists_states or not (declares_continuous(line) or _may_inherit_continuity(line))
        ):
            hint = "an array's elements are all continuous or all discrete"
            report.add_error(
                f"{name} is continuous, so it has no states",
                line.name.span,
                None if lists_states else hint,
            )
    for name in real_names & variables.ids_by_name.keys():
        ids = variables.ids_by_name[name]
        variables.domain_ids[ids[ids != UNDECLARED_ID]] = REAL_DOMAIN


def declares_continuous(line: Var | Node) -> bool:
    if isinstance(line, Var):
        return isinstance(line.states, Call)
    if not isinstance(line.table, DistributionCall):
        return False
    distribution = DISTRIBUTIONS.get(line.table.call.function.text)
    return distribution is not None and not distribution.has_states()


def _may_inherit_continuity(line: Var | Node) -> bool:
    definition = isinstance(line, Node) and line.states is None and line.table
    return isinstance(definition, DeterministicExpression) and not is_condition(
        definition.expression
    )


def assign_bounds(ids: Ids, support: Call, evaluator: Evaluator) -> None:
    """Set the bounds of `ids` from `real` or `real(low, high)`."""
    if support.function.text != "real":
        hint = "write real, or with bounds, real(0, inf); states go in braces, as in {0, 1}"
        raise make_model_error(
            f"there is no type {support.function.text}", support.function.span, hint
        )
    arguments = dict(zip(("low", "high"), support.arguments, strict=False))
    arguments |= {get_source_text(key): value for key, value in support.keywords}
    argument_count = len(support.arguments) + len(support.keywords)
    if (
        len(arguments) != argument_count
        or arguments.keys() - {"low", "high"}
        or len(support.arguments) == 1 == argument_count
    ):
        raise make_model_error(
            "real takes two bounds", support.span, "write real(0, 1), or real(low = 0)"
        )
    bounds = []
    for name, default in (("low", -math.inf), ("high", math.inf)):
        values = (
            evaluator.evaluate_constant(arguments[name], "a bound")
            if name in arguments
            else np.full(1, default)
        )
        with evaluator.locate_errors(support.span):
            if broadcast_shapes(values.shape, ids.shape) != ids.shape:
                raise ExpressionError(
                    f"this is {describe_shape(values.shape[1:])}, for "
                    f"{describe_shape(ids.shape[1:])}"
                )
        bounds.append(np.broadcast_to(values[0], ids.shape))
    if not (bounds[0] < bounds[1]).all():
        raise make_model_error("the low bound must be below the high one", support.span)
    evaluator.scope.variables.bounds[:, ids] = bounds
