"""Constructors of expressions, for front ends that have numbers and no source text."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pgmdsl.errors import Span, make_model_error
from pgmdsl.model.declarations import DistributionCall, LabelledTable, Row
from pgmdsl.model.expressions.syntax_tree import (
    Call,
    Expression,
    Indexed,
    Label,
    Name,
    Numbers,
    OperatorChain,
    Reference,
)
from pgmdsl.model.factors import Table
from pgmdsl.model.variables import States, make_default_states

_MAX_INLINE_CHOICES = 12  # more are looked up in a list


class DiscreteParent(NamedTuple):
    name: Reference
    states: States


def make_number(values: ArrayLike, span: Span) -> Numbers:
    return Numbers(np.array(values, np.float64), span, is_computed=True)


def join_operands(operator: str, operands: Sequence[Expression], span: Span) -> Expression:
    return (
        OperatorChain([operator] * (len(operands) - 1), operands, span)
        if operands[1:]
        else operands[0]
    )


def make_state_test(variable: Reference, state: str, span: Span) -> Expression:
    return join_operands("==", [variable, Label(state, span)], span)


def make_uniform_table(parents: Sequence[Name], state_count: int, span: Span) -> LabelledTable:
    """Return one default row, so that the table's size is checked before it is allocated."""
    return LabelledTable(
        parents, None, [], Row((), np.full(state_count, 1 / state_count), span), span
    )


def make_normal(
    discrete_parents: Sequence[DiscreteParent],
    parents: Sequence[Reference],
    tables: tuple[Table, Table, Table],
    span: Span,
    convention: str = "variance",
) -> DistributionCall:
    """Build a normal from `tables`: intercepts, slopes and spreads, with an axis per discrete
    parent.
    """
    intercepts, slopes, spreads = tables
    terms = [select_by_state(intercepts, discrete_parents, span)] + [
        join_operands("*", [select_by_state(slopes[..., i], discrete_parents, span), parent], span)
        for i, parent in enumerate(parents)
    ]
    keywords = [
        (Name("mean", span), join_operands("+", terms, span)),
        (Name(convention, span), select_by_state(spreads, discrete_parents, span)),
    ]
    return DistributionCall(Call(Name("normal", span), (), keywords, span))


def select_by_state(table: Table, parents: Sequence[DiscreteParent], span: Span) -> Expression:
    """Return an expression for the entry of `table` that the states of `parents` select."""
    if (table == table.flat[0]).all():
        return make_number(table.flat[0], span)
    if table.size > _MAX_INLINE_CHOICES:
        return Indexed(
            make_number(table, span), [_make_state_index(s, span) for s in parents], span
        )
    (name, states), *others = parents
    *options, result = (select_by_state(part, others, span) for part in table)
    if (table == table[0]).all():
        return result
    for state, option in reversed(list(zip(states, options, strict=False))):
        result = Call(
            Name("if", span), [make_state_test(name, state, span), option, result], (), span
        )
    return result


def _make_state_index(parent: DiscreteParent, span: Span) -> Expression:
    name, states = parent
    if states == make_default_states(len(states)):
        return name
    terms = [
        join_operands("*", [make_number(k, span), make_state_test(name, state, span)], span)
        for k, state in enumerate(states)
    ]
    return join_operands("+", terms[1:] or terms, span)


def to_finite_array(data: ArrayLike, subject: str, span: Span) -> Table:
    """Return a float64 copy of `data`. `subject` names it in errors."""
    try:
        values = np.array(data, np.float64)
    except TypeError, ValueError, OverflowError:
        raise make_model_error(
            f"the {subject} must be numbers, in rows of equal length", span
        ) from None
    if not values.size or not np.isfinite(values).all() or np.ma.is_masked(data):
        raise make_model_error(
            f"the {subject} must be finite numbers, with no missing values", span
        )
    return values
