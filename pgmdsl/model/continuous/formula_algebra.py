"""Operator overloading for formulas, so that distributions are written in textbook notation."""

from dataclasses import dataclass

import numpy as np

from pgmdsl.model.continuous.stages import FUNCTIONS
from pgmdsl.model.expressions import operations as ops
from pgmdsl.model.expressions.formula_arrays import Array, apply_elementwise, make_constant_array
from pgmdsl.model.expressions.formulas import (
    Application,
    Constant,
    Formula,
    Operation,
    Values,
    VariableReference,
    is_application,
    make_application,
    share_formula,
)
from pgmdsl.model.variables import Ids

# The language's functions, and those that only the compiler writes.
OPERATIONS = {
    name: Operation(name, function) for name, function in FUNCTIONS.items()
} | ops.FUNCTIONS
CHECK, LOG1M, SQUARE = (OPERATIONS[name] for name in ("check", "log1m", "square"))


@dataclass(frozen=True)
class Value:
    """An array of formulas, with eager constant folding."""

    array: Array

    @property
    def constant_values(self) -> Values | None:
        return self.array.values

    @property
    def formula(self) -> Formula:
        return self.array.formula

    def to_shared(self) -> Value:
        """Return an equal value that is evaluated once for all its uses."""
        return Value(self.array._replace(formula=share_formula(self.formula)))

    def __add__(self, other: Operand) -> Value:
        return apply_operation(ops.ADD, self, other)

    def __mul__(self, other: Operand) -> Value:
        return apply_operation(ops.MULTIPLY, self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Value:
        return self * -1.0

    def __sub__(self, other: Operand) -> Value:
        return self + -other

    def __rsub__(self, other: float) -> Value:
        return -self + other

    def __truediv__(self, other: Operand) -> Value:
        return apply_operation(ops.DIVIDE, self, other)

    def __rtruediv__(self, other: float) -> Value:
        return apply_operation(ops.DIVIDE, other, self)

    def __pow__(self, other: Operand) -> Value:
        return apply_operation(ops.POWER, self, other)

    def __abs__(self) -> Value:
        return apply_operation("abs", self)

    def __lt__(self, other: Operand) -> Value:
        return apply_operation("<", self, other)

    def __le__(self, other: Operand) -> Value:
        return apply_operation("<=", self, other)

    def __gt__(self, other: Operand) -> Value:
        return apply_operation(">", self, other)

    def __ge__(self, other: Operand) -> Value:
        return apply_operation(">=", self, other)

    def __and__(self, other: Value) -> Value:
        return apply_operation(ops.AND, self, other)


Operand = Value | float


def wrap_formula(formula: Formula) -> Value:
    return Value(Array(formula, (formula.size,)))


def read_slots(slots: Ids) -> Value:
    return wrap_formula(VariableReference(slots, is_real=True))


def wrap_constant(values: Values | float) -> Value:
    """Wrap constant `values`. The first axis of an array is the loop iteration."""
    return Value(make_constant_array(np.atleast_1d(np.asarray(values, np.float64))))


def apply_operation(operation: Operation | str, *operands: Operand) -> Value:
    """`operation` may be the name of a function, or the symbol of an operator."""
    if isinstance(operation, str):
        operation = ops.OPERATORS.get(operation) or OPERATIONS[operation]
    arrays = (x.array if isinstance(x, Value) else wrap_constant(x).array for x in operands)
    return Value(apply_elementwise(operation, *arrays))


def negate_terms(value: Value) -> Value:
    """Return `-value`, cancelling each term's factor of -1 so that it costs no multiplication."""

    def negate_formula(formula: Formula) -> Formula:
        if is_application(formula, ops.ADD):
            return make_application(ops.ADD, *map(negate_formula, formula.operands))
        factors = formula.operands if is_application(formula, ops.MULTIPLY) else ()
        for i, factor in enumerate(factors):
            if isinstance(factor, Constant) and (factor.distinct == -1).all():
                others = factors[:i] + factors[i + 1 :]
                return make_application(ops.MULTIPLY, *others) if others[1:] else others[0]
        return (-wrap_formula(formula)).formula

    return Value(value.array._replace(formula=negate_formula(value.formula)))


def make_noise(name: str, parameter: Formula) -> Formula:
    """Return noise that is independent at each position. `name` is one of `stages.NOISES`."""

    def raise_unsupported(parameter: Values) -> Values:
        raise TypeError("only a kernel can draw noise")

    return Application(Operation(name, raise_unsupported), (parameter,), parameter.size)
