"""Nodes that are functions of their parents, as in `node C | A, B = A + B`."""

import math
from functools import reduce
from operator import add

import numpy as np

from pgmdsl.distributions.cpds.child_nodes import ChildNodes
from pgmdsl.distributions.cpds.density_cpds import DensityCpd, DensityFormulas, require_few_states
from pgmdsl.distributions.cpds.formula_cpds import (
    Cpd,
    DeterministicCpd,
)
from pgmdsl.distributions.cpds.state_ambiguities import (
    list_condition_ambiguities,
    reject_ambiguities,
)
from pgmdsl.model.continuous.density import SourceAnnotation
from pgmdsl.model.continuous.formula_algebra import (
    CHECK,
    Value,
    apply_operation,
)
from pgmdsl.model.expressions import operations as ops
from pgmdsl.model.expressions.formula_arrays import ExpressionError, make_constant_array
from pgmdsl.model.expressions.formulas import (
    is_real,
)
from pgmdsl.model.expressions.syntax_tree import Expression, get_source_text, is_condition
from pgmdsl.model.state_polarity import StateView, get_levels
from pgmdsl.model.variables import (
    canonicalize_labels,
    parse_numeric_states,
)


def build_deterministic_cpds(expression: Expression, children: ChildNodes) -> list[Cpd]:
    evaluator, view = children.evaluator, StateView.LEVEL if is_condition(expression) else None
    if view:
        reject_ambiguities(
            list_condition_ambiguities(expression, children.ids, evaluator), expression.span
        )
    with evaluator.locate_errors(expression.span):
        is_continuous = evaluator.scope.variables.are_real(children.ids)
        value = (
            evaluator.evaluate_numeric(expression)
            if is_continuous
            else evaluator.evaluate_expression(
                expression, evaluator.scope.collect_states(children.ids)
            )
        )
        if is_real(formula := children.broadcast_array(value)) or is_continuous:
            return [_build_density_cpd(expression, Value(value), children)]
    return [children.make_cpd(DeterministicCpd, formula, expression, None, view)]


def _build_density_cpd(source: Expression, value: Value, children: ChildNodes) -> DensityCpd:
    variables = children.lowering.variables
    if variables.are_real(children.ids):
        return DensityCpd(children, source, [value], lambda: value, is_deterministic=True)

    def build_formulas() -> DensityFormulas:
        states = require_few_states(children, None)
        if is_condition(source) and len(states) == 2 and not parse_numeric_states(states):
            position = value if get_levels(states, StateView.LEVEL)[1] else 1 - value
        else:
            labels = np.array(parse_numeric_states(states) or canonicalize_labels(states))
            result = value.to_shared()
            matches = [
                apply_operation("==", result, Value(make_constant_array(label)))
                for label in labels[:, None]
            ]
            annotation_id = children.lowering.add_annotation(
                SourceAnnotation(source.span, "this", "must give a state")
            )
            state_index = reduce(add, (is_match * float(k) for k, is_match in enumerate(matches)))
            position = (
                apply_operation(
                    CHECK,
                    result,
                    apply_operation("==", reduce(add, matches), 1),
                    float(annotation_id),
                )
                * 0
                + state_index
            )
        position = position.to_shared()
        return DensityFormulas(
            apply_operation(
                ops.CHOOSE, apply_operation("==", position, children.read_slots()), math.inf, 0
            ),
            position,
        )

    if not is_condition(source) and (variables.domain_ids[children.ids] < 0).any():
        raise ExpressionError(
            f"{get_source_text(source)} reads a continuous variable that is not a parent"
        )
    return DensityCpd(children, source, [value], build_formulas, 2, is_deterministic=True)
