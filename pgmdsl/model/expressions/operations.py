"""The operators and functions. An undefined result is NaN, which propagates."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from pgmdsl.model.expressions.formulas import Operation, Values
from pgmdsl.model.variables import format_shortest

_ROUNDING_ERROR = 4e-16  # relative, of one arithmetic operation and its operands

BUILT_IN_CONSTANTS = {"inf": math.inf, "pi": math.pi, "true": 1.0, "false": 0.0}
NAN_HINT = (
    "look for a division by 0, 0 * inf, a log or root of a negative number, "
    "an index out of range, or a condition that is not 0 or 1"
)


def is_text(values: Values) -> bool:
    return values.dtype.kind == "U"


def to_text(values: Values) -> Values:
    """Format numbers canonically, so that equal ones match as labels. NaN becomes ""."""
    if is_text(values):
        return values
    distinct, inverse = np.unique(values, return_inverse=True)
    labels = np.array(
        ["" if math.isnan(x) else format_shortest(x) for x in distinct.tolist()], dtype=str
    )
    return labels[inverse].reshape(values.shape)


def unify_dtypes(*operands: Values) -> list[Values]:
    return [to_text(x) if any(map(is_text, operands)) else x for x in operands]


def _snap_to_decimal(x: Values, scale: Values) -> Values:
    """Return the short decimal within rounding error of `x`, if there is one.

    So 0.1 + 0.2 - 0.3 is 0, and a sum meets a threshold in whatever order a gate adds it.
    """
    power = 10 ** np.clip(9 - np.floor(np.log10(scale)), 0, 22)
    rounded = np.round(x * power) / power
    return np.where(np.abs(rounded - x) <= _ROUNDING_ERROR * scale, rounded, x)


def _add_values(a: Values, b: Values) -> Values:
    total = a + b
    return (
        total
        if (total == np.floor(total)).all()
        else _snap_to_decimal(total, np.abs(a) + np.abs(b))
    )


def _make_step_operation(name: str, function: Callable[..., Values]) -> Operation:
    return Operation(name, lambda x, *rest: function(_snap_to_decimal(x, np.abs(x)), *rest))


def _to_truth_value(x: Values) -> Values:
    """Map all but 0 and 1 to NaN. If any nonzero value were true, a spin would always be true."""
    return np.where((x == 0) | (x == 1), x, np.nan)


def is_rounding_error(difference: Values, magnitude: Values) -> Values:
    """Whether two numbers of this `magnitude` that have this `difference` compare as equal."""
    return np.abs(difference) < np.minimum(4 * _ROUNDING_ERROR * magnitude, 0.5)


def _make_comparison(compare: np.ufunc) -> Operation:
    def compare_values(a: Values, b: Values) -> Values:
        if is_text(a) or is_text(b):
            return np.asarray(compare(*unify_dtypes(a, b)), np.float64)
        is_equal = is_rounding_error(a - b, np.abs(a))
        return np.where(np.isnan(a) | np.isnan(b), np.nan, compare(a, np.where(is_equal, a, b)))

    return Operation(compare.__name__, compare_values)


def _make_associative(name: str, combine: Callable[..., Any], identity: float) -> Operation:
    return Operation(name, lambda *operands: reduce(combine, operands), identity)


def _make_logical(name: str, absorbing: float) -> Operation:
    """Make `and` or `or`. An operand equal to `absorbing` short-circuits the later ones."""

    def combine_operands(a: Values, b: Values) -> Values:
        return np.where(a == 1 - absorbing, _to_truth_value(b), a)

    return Operation(
        name, lambda a, *rest: reduce(combine_operands, rest, _to_truth_value(a)), 1 - absorbing
    )


def _choose_option(selector: Values, *options: Values) -> Values:
    """Return the option at the index `selector`."""
    options = tuple(unify_dtypes(*options))
    result = np.array("" if is_text(options[0]) else np.nan)
    for k, option in enumerate(options):
        result = np.where(selector == k, option, result)
    return result


def make_row_operation(function: Callable[[Values], Values]) -> Operation:
    """Make an operation that maps its operands, stacked on a last axis, to a row of a CPT."""
    return Operation(
        "row",
        lambda *operands: function(np.stack(np.broadcast_arrays(*operands), -1)),
        returns_row=True,
    )


def compute_sigmoid(x: Values) -> Values:
    return np.asarray(np.exp(-np.logaddexp(0, -x)))


def make_lookup(table: Values) -> Operation:
    """Make an operation that takes an index per axis of `table`. An invalid index gives NaN."""

    def look_up_entries(*indices: Values) -> Values:
        is_valid = np.array(True)
        for index, length in zip(indices, table.shape, strict=True):
            is_valid = is_valid & (index >= 0) & (index < length) & (index == np.floor(index))
        entries = table[tuple(np.where(is_valid, index, 0).astype(np.int64) for index in indices)]
        return np.where(is_valid, entries, "" if is_text(table) else np.nan)

    return Operation("lookup", look_up_entries, table=table)


def _compute_normal_cdf(x: Values) -> Values:
    from scipy.special import ndtr

    return np.asarray(ndtr(x))


def _compute_lgamma(x: Values) -> Values:
    from scipy.special import gammaln

    return np.where(x > 0, gammaln(x), np.nan)


ADD = _make_associative("add", _add_values, 0)
MULTIPLY = _make_associative("multiply", np.multiply, 1)
MINIMUM = _make_associative("minimum", np.minimum, math.inf)
MAXIMUM = _make_associative("maximum", np.maximum, -math.inf)
LOG_SUM = _make_associative("log_sum", np.logaddexp, -math.inf)
AND, OR = _make_logical("both", absorbing=0), _make_logical("either", absorbing=1)
DIVIDE = Operation("divide", lambda a, b: np.where(b == 0, np.nan, a / b))
POWER, SIGMOID = Operation("power", np.power), Operation("sigmoid", compute_sigmoid)
CHOOSE = Operation("choose", _choose_option)

OPERATORS = {
    "+": ADD,
    "*": MULTIPLY,
    "/": DIVIDE,
    "%": _make_step_operation("remainder", np.mod),
    "^": POWER,
    "and": AND,
    "or": OR,
    "==": _make_comparison(np.equal),
    "!=": _make_comparison(np.not_equal),
    "<": _make_comparison(np.less),
    "<=": _make_comparison(np.less_equal),
    ">": _make_comparison(np.greater),
    ">=": _make_comparison(np.greater_equal),
}
COMPARISONS = [OPERATORS[symbol] for symbol in ("==", "!=", "<", "<=", ">", ">=")]
_NUMPY_FUNCTIONS = "abs cos cosh exp log log2 log10 sign sin sinh sqrt tan tanh"
FUNCTIONS = {name: Operation(name, getattr(np, name)) for name in _NUMPY_FUNCTIONS.split()} | {
    "ceil": _make_step_operation("ceil", np.ceil),
    "floor": _make_step_operation("floor", np.floor),
    "round": _make_step_operation("round", np.round),
    "lgamma": Operation("lgamma", _compute_lgamma),
    "normal_cdf": Operation("normal_cdf", _compute_normal_cdf),
    "logit": Operation("logit", lambda p: np.log(p) - np.log1p(-p)),
    "not": Operation("negation", lambda x: 1 - _to_truth_value(x)),
    "sigmoid": SIGMOID,
    "softplus": Operation("softplus", lambda x: np.logaddexp(0, x)),
}
# Each has the ufunc that reduces the segments of a constant array.
REDUCTIONS: dict[str, tuple[Operation, np.ufunc]] = {
    "sum": (ADD, np.add),
    "mean": (ADD, np.add),
    "prod": (MULTIPLY, np.multiply),
    "min": (MINIMUM, np.minimum),
    "max": (MAXIMUM, np.maximum),
    "all": (AND, np.minimum),
    "any": (OR, np.maximum),
}
