"""Converts an `energy` statement to tables of log weights."""

from contextlib import suppress

import numpy as np

from pgmdsl.errors import ModelError, Span, make_model_error
from pgmdsl.model.continuous.log_slots import ExpressionLowering
from pgmdsl.model.expressions import operations as ops
from pgmdsl.model.expressions.energy_terms import Term, drop_zero_terms, split_terms
from pgmdsl.model.expressions.evaluator import Evaluator
from pgmdsl.model.expressions.formula_arrays import broadcast_array, describe_shape
from pgmdsl.model.expressions.formulas import is_real
from pgmdsl.model.expressions.syntax_tree import Expression, OperatorChain
from pgmdsl.model.expressions.tabulation import Tabulator
from pgmdsl.model.factors import FactorGroup
from pgmdsl.model.index_arrays import find_first_true

_MAX_ENERGY = 1e290  # so that no sum of energies overflows
# The terms of an expanded product may cancel. Up to the first magnitude that loses no precision,
# and up to the second at most one part in a million.
_MAX_PRECISE_TERM, _MAX_TOLERABLE_TERM = 1e6, 1e10


def build_log_factors(
    expression: Expression, evaluator: Evaluator, tabulator: Tabulator, lowering: ExpressionLowering
) -> list[FactorGroup]:
    """Return no groups if `expression` reads a continuous variable: it is then added to the
    density.
    """
    _reject_product_comparison(expression)
    energy, span = evaluator.evaluate_numeric(expression), expression.span
    if energy.shape[1:]:
        message = f"an energy is a single value, and this is {describe_shape(energy.shape[1:])}"
        raise make_model_error(message, span, "add it up with sum( )")
    if is_real(energy.formula):
        with (
            evaluator.locate_errors(span),
            lowering.locate_rows(lowering.annotate_spans(evaluator.loop.spans or [span])),
        ):
            formula = lowering.rewrite_formula(
                broadcast_array(energy, (evaluator.loop.size,)).formula
            )
            lowering.add_rows(lowering.terms, None, formula)
        return []

    def tabulate_energy(expand_products: bool) -> list[FactorGroup]:
        with evaluator.locate_errors(span):
            terms = split_terms(
                lowering.rewrite_formula(broadcast_array(energy, (evaluator.loop.size,)).formula),
                expand_products,
            )
            return [
                group
                for term in terms
                for group in _tabulate_term(term, span, evaluator, tabulator)
            ]

    try:
        groups = tabulate_energy(expand_products=True)
    except ModelError:
        with suppress(ModelError):  # expansion may have introduced a 0 * inf
            return tabulate_energy(expand_products=False)
        raise
    magnitudes = (np.abs(group.distinct.tables) for group in groups if group.shape)
    max_magnitude = max(
        (magnitude.max(where=magnitude < np.inf, initial=0) for magnitude in magnitudes), default=0
    )
    # rerolled: the error forces separate builds
    if max_magnitude > _MAX_PRECISE_TERM and len(evaluator.loop.variables) > 2:
        raise make_model_error("each of these lines decides whether it is multiplied out", span)
    try:
        return (
            groups if max_magnitude <= _MAX_PRECISE_TERM else tabulate_energy(expand_products=False)
        )
    except ModelError:
        if max_magnitude > _MAX_TOLERABLE_TERM:
            raise
        return groups


def _reject_product_comparison(expression: Expression) -> None:
    match expression:
        case OperatorChain(["==" | "!="], [OperatorChain([*_, "*"]), _]):
            hint = "write -J * (a == b), or if the product is to be compared, (J * a) == b"
            raise make_model_error(
                "this energy compares a whole product, which is seldom meant", expression.span, hint
            )


def _tabulate_term(
    term: Term, span: Span, evaluator: Evaluator, tabulator: Tabulator
) -> list[FactorGroup]:
    iterations, formula = drop_zero_terms(term)
    groups = []
    overflow_count = tabulator.overflow_count
    for positions, group in tabulator.tabulate_formula(formula, span) if formula.size else ():
        values = group.distinct.tables
        if (is_invalid := ~((np.abs(values) <= _MAX_ENERGY) | (values == np.inf))).any():
            index = find_first_true(is_invalid)
            position, context = positions[index[0]], tabulator.describe_entry(group, index)
            problem, hint = f"is {values[index]:g}", f"it may be inf, or within ±{_MAX_ENERGY:g}"
            if np.isnan(values[index]):
                problem, hint = "has no value", ops.NAN_HINT
            iteration = position if iterations is None else iterations[position]
            raise evaluator.loop.make_error(
                f"this energy {problem}{context}", span, iteration, hint
            )
        if tabulator.overflow_count > overflow_count and np.isinf(values).any():
            tabulator.overflowed_energy = span
        group = group.map_tables(lambda tables: 0.0 - tables)
        is_constant = not group.shape
        groups.append(
            FactorGroup(group.scopes[:1], group.tables.sum(keepdims=True)) if is_constant else group
        )
    return groups
