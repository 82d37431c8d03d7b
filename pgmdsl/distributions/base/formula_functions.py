"""Mathematical functions of formulas. `apply_operation` gives any other of the language's."""

from functools import partial

from pgmdsl.model.continuous.formula_algebra import Operand, Value, apply_operation
from pgmdsl.model.expressions import operations as ops

exp = partial(apply_operation, "exp")
floor = partial(apply_operation, "floor")
lgamma = partial(apply_operation, "lgamma")
log = partial(apply_operation, "log")
log1m = partial(apply_operation, "log1m")  # log(1 - x)
sqrt = partial(apply_operation, "sqrt")
square = partial(apply_operation, "square")


def select_value(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    """The operand that is not selected may be undefined."""
    return apply_operation(ops.CHOOSE, condition, if_false, if_true)


def multiply_log(count: Value, log_value: Value) -> Value:
    """Return `count * log_value`, which is 0 where `count` is 0 even if `log_value` is -inf."""
    return select_value(count > 0, count * log_value, 0)
