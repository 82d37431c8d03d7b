"""Decomposing a formula that is linear in its continuous variables."""

from dataclasses import replace

from pgmdsl.model.expressions import operations as ops
from pgmdsl.model.expressions.formula_arrays import ExpressionError
from pgmdsl.model.expressions.formulas import (
    Application,
    Formula,
    Reduction,
    Shared,
    VariableReference,
    is_real,
    make_constant,
    take_positions,
)

# a discrete coefficient, and the variable that it multiplies
Term = tuple[Formula, VariableReference | None]


def inline_shared(formula: Formula) -> Formula:
    match formula:
        case Shared(source, positions):
            return take_positions(inline_shared(source), positions)
        case Application(_, operands):
            return replace(formula, operands=tuple(map(inline_shared, operands)))
        case Reduction(_, parts):
            return replace(
                formula, parts=tuple((inline_shared(f), offsets) for f, offsets in parts)
            )
    return formula


def split_linear_terms(formula: Formula) -> list[Term]:
    """Split a formula that has no `Reduction` or `Shared`. Raise `ExpressionError` if it is not
    linear.
    """
    if not is_real(formula):
        return [(formula, None)]
    if isinstance(formula, VariableReference):
        return [(make_constant(1, formula.size), formula)]
    assert isinstance(formula, Application)
    operation, operands = formula.operation, formula.operands
    if operation is ops.ADD:
        return [term for operand in operands for term in split_linear_terms(operand)]
    real_indices = [i for i, operand in enumerate(operands) if is_real(operand)]
    if (operation is ops.MULTIPLY and len(real_indices) == 1) or (
        operation is ops.DIVIDE and real_indices == [0]
    ):
        return _split_through_operand(formula, real_indices[0])
    if operation is ops.CHOOSE and real_indices[0]:
        zeros = [make_constant(0, formula.size)] * (len(operands) - 1)
        return [
            term
            for i in range(1, len(operands))
            for term in _split_through_operand(
                replace(formula, operands=(operands[0], *zeros[: i - 1], operands[i], *zeros[i:])),
                i,
            )
        ]
    raise ExpressionError("a normal whose mean is not linear in its parents")


def _split_through_operand(formula: Application, i: int) -> list[Term]:
    """Return the linear terms of `formula`, which must be proportional to its operand `i`."""
    before, after = formula.operands[:i], formula.operands[i + 1 :]
    return [
        (replace(formula, operands=(*before, coefficient, *after)), variable)
        for coefficient, variable in split_linear_terms(formula.operands[i])
    ]
