"""The language's functions on float64 vectors, accurate to a few ULPs.

A kernel calls one as `vector_math.exp(x)`, by the name of its operation. An undefined result is
NaN, as in NumPy.
"""

import math
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from pgmdsl.kernels.continuous.llvm_tracing import (
    TracedVector,
    evaluate_polynomial,
    fma,
    select_where,
    to_intrinsic,
)
from pgmdsl.kernels.simd.exp_log import ATANH_SERIES, EXP_SERIES, LN2_HIGH, LN2_LOW, SQRT_HALF_BITS

vector_math = ModuleType("vector_math")  # Numba treats a module's attributes as constants

INF, NAN = math.inf, math.nan
SINE_SERIES = [(-1) ** k / math.factorial(2 * k + 1) for k in range(8, -1, -1)]
COSINE_SERIES = [(-1) ** k / math.factorial(2 * k) for k in range(8, -1, -1)]
_HALF_PI = (1.5707963267948966, 6.123233995736766e-17)
_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}
_MAX_ERFC_ARGUMENT = 26.5  # erfc underflows above this
_MIN_T = 2 / (2 + _MAX_ERFC_ARGUMENT)
_STIRLING_THRESHOLD = 8  # Stirling's series is accurate from here
_EQUALITY_TOLERANCE = 1.6e-15  # relative; the same as in tables


def _export_function[Function: Callable[..., TracedVector]](function: Function) -> Function:
    setattr(vector_math, function.__name__, to_intrinsic(function))
    return function


def _export_as(name: str, function: Callable[..., TracedVector]) -> Callable[..., TracedVector]:
    function.__name__ = name
    return _export_function(function)


def _make_power_of_two(k: TracedVector) -> TracedVector:
    return ((k + (2.0**52 + 1023)).bits << 52).from_bits


def _reduce_exp_argument(x: TracedVector) -> tuple[TracedVector, TracedVector]:
    """Return k and p such that e^x = 2^k (1 + p)."""
    k = rint(x * (1 / math.log(2)))
    r = fma(k, -LN2_LOW, fma(k, -LN2_HIGH, x))
    return k, r * evaluate_polynomial(r, EXP_SERIES[:-1])


def _clip_values(x: TracedVector, low: float, high: float) -> TracedVector:
    return select_where(x < low, low, select_where(x > high, high, x))


@_export_function
def exp(x: TracedVector) -> TracedVector:
    k, p = _reduce_exp_argument(_clip_values(x, -746, 710))
    half = floor(k * 0.5)  # in two steps, to cover the full exponent range
    return (p + 1) * _make_power_of_two(half) * _make_power_of_two(k - half)


def _expm1(x: TracedVector) -> TracedVector:
    k, p = _reduce_exp_argument(_clip_values(x, -700, 700))
    return fma(p, scale := _make_power_of_two(k), scale - 1)


def compute_log_near_one(x: TracedVector, term_count: int = len(ATANH_SERIES)) -> TracedVector:
    s = (x - 1) / (x + 1)
    return s * evaluate_polynomial(s * s, ATANH_SERIES[-term_count:])


@_export_function
def log(x: TracedVector) -> TracedVector:
    is_tiny = x < 2.0**-1000
    bits = select_where(is_tiny, x * 2.0**64, x).bits
    biased_exponent = (bits + ((1023 << 52) - SQRT_HALF_BITS)) >> 52
    mantissa = (bits - ((biased_exponent - 1023) << 52)).from_bits
    exponent = (biased_exponent | 1075 << 52).from_bits - select_where(
        is_tiny, 2.0**52 + 1087, 2.0**52 + 1023
    )
    value = fma(exponent, math.log(2), compute_log_near_one(mantissa))
    return select_where(
        x > 0, select_where(x < INF, value, x), select_where(x.equals(0), -INF, NAN)
    )


def _log1p(x: TracedVector) -> TracedVector:
    u = x + 1
    rounding_error = x - (u - 1)  # matters only where u is near 1
    return log(u) + select_where(absolute(x) < 0.5, rounding_error / u, 0)


@_export_function
def sigmoid(x: TracedVector) -> TracedVector:
    decay = exp(-absolute(x))
    return select_where(x < 0, decay, 1) / (decay + 1)


@_export_function
def softplus(x: TracedVector) -> TracedVector:
    return select_where(x < 0, 0, x) + _log1p(exp(-absolute(x)))


@_export_function
def log_sum(a: TracedVector, b: TracedVector) -> TracedVector:
    """Return log(e^a + e^b)."""
    distance = select_where(a.equals(b), 0, absolute(a - b))
    return select_where(a > b, a, b) + _log1p(exp(-distance))


@_export_function
def tanh(x: TracedVector) -> TracedVector:
    exp_minus_one = _expm1(x + x)
    return exp_minus_one / (exp_minus_one + 2)


@_export_function
def sinh(x: TracedVector) -> TracedVector:
    exp_minus_one, root = _expm1(x), exp(absolute(x) * 0.5)
    direct_value = (root * 0.5 * root - 0.5 / root / root).call_intrinsic("copysign", x)
    return select_where(
        absolute(x) < 1, 0.5 * (exp_minus_one + exp_minus_one / (exp_minus_one + 1)), direct_value
    )


@_export_function
def cosh(x: TracedVector) -> TracedVector:
    root = exp(absolute(x) * 0.5)
    return root * 0.5 * root + 0.5 / root / root


def _compute_sine(x: TracedVector, quarter_turns: int) -> TracedVector:
    """Return sin(x + quarter_turns * pi / 2)."""
    k = rint(x * (2 / math.pi))
    r = _clip_values(fma(k, -_HALF_PI[1], fma(k, -_HALF_PI[0], x)), -1, 1)
    quadrant = fma(floor((k + quarter_turns) * 0.25), -4, k + quarter_turns)
    is_odd = quadrant.equals(1) | quadrant.equals(3)
    value = select_where(
        is_odd,
        evaluate_polynomial(r * r, COSINE_SERIES),
        r * evaluate_polynomial(r * r, SINE_SERIES),
    )
    return select_where(quadrant >= 2, -value, value)


@_export_function
def power(a: TracedVector, b: TracedVector) -> TracedVector:
    magnitude = select_where(b.equals(0) | a.equals(1), 1, exp(b * log(absolute(a))))
    signed_result = select_where(
        floor(b * 0.5).equals(b * 0.5), magnitude, select_where(floor(b).equals(b), -magnitude, NAN)
    )
    return select_where(a < 0, signed_result, magnitude)


@_export_function
def lgamma(x: TracedVector) -> TracedVector:
    is_small, product = x < _STIRLING_THRESHOLD, x
    for k in range(1, _STIRLING_THRESHOLD):
        product = product * (x + k)
    z = select_where(is_small, x + _STIRLING_THRESHOLD, x)
    series = evaluate_polynomial(
        1 / (z * z), [b / (n * (n - 1)) for n, b in reversed(_BERNOULLI.items())]
    )
    value = (z - 0.5) * log(z) - z + 0.5 * math.log(2 * math.pi) + series / z
    return select_where(
        x > 0, select_where(x < INF, value - log(select_where(is_small, product, 1)), x), NAN
    )


@_export_function
def digamma(x: TracedVector) -> TracedVector:
    z, reciprocal_sum = x + _STIRLING_THRESHOLD, 1 / x
    for k in range(1, _STIRLING_THRESHOLD):
        reciprocal_sum = reciprocal_sum + 1 / (x + k)
    series = evaluate_polynomial(1 / (z * z), [b / n for n, b in reversed(_BERNOULLI.items())])
    return log(z) - 0.5 / z - series / (z * z) - reciprocal_sum


def _fit_erfc_series() -> list[float]:
    """Fit the polynomial p in erfc z = t exp(p - z^2), where t = 2 / (2 + z).

    Its argument is t, mapped to [-1, 1] between z = _MAX_ERFC_ARGUMENT and z = 0.
    """

    def compute_p(points: Any) -> Any:
        ts = (_MIN_T + (1 - _MIN_T) * (points + 1) / 2).tolist()
        return np.array([math.log(math.erfc(2 / t - 2) / t) + (2 / t - 2) ** 2 for t in ts])

    return list(chebyshev.cheb2poly(chebyshev.chebinterpolate(compute_p, 23))[::-1])


def _split_normal_tail(x: TracedVector) -> tuple[TracedVector, TracedVector]:
    """Return a and b such that the probability above |x| is a exp(b)."""
    t = 2 / (2 + absolute(x) * 0.5**0.5)
    scaled_t = _clip_values((t - _MIN_T) * (2 / (1 - _MIN_T)) - 1, -1, 1)
    return 0.5 * t, evaluate_polynomial(scaled_t, _fit_erfc_series()) - 0.5 * x * x


@_export_function
def normal_cdf(x: TracedVector) -> TracedVector:
    """Return the standard normal CDF, with a relative error of about 1e-13."""
    factor, exponent = _split_normal_tail(x)
    tail = factor * exp(exponent)
    return select_where(x > 0, 1 - tail, tail)


@_export_function
def log_normal_cdf(x: TracedVector) -> TracedVector:
    factor, exponent = _split_normal_tail(x)
    # Beyond the polynomial's range, use the asymptotic series of Mills' ratio.
    is_far_tail = x < -_MAX_ERFC_ARGUMENT * 2**0.5
    series = evaluate_polynomial(1 / (x * x), [-945, 105, -15, 3, -1, 1]) / (
        x * -math.sqrt(2 * math.pi)
    )
    factor = select_where(is_far_tail, series, factor)
    exponent = select_where(is_far_tail, -0.5 * x * x, exponent)
    return select_where(x > 0, _log1p(-factor * exp(exponent)), log(factor) + exponent)


@_export_function
def log1m_exp(x: TracedVector) -> TracedVector:
    """Return log(1 - e^x)."""
    return select_where(x < -0.5, _log1p(-exp(x)), log(0 - _expm1(x)))


def _is_defined(x: TracedVector) -> TracedVector:
    return x.equals(x)


def _export_comparison(name: str, if_less: float, if_equal: float, if_greater: float) -> None:
    def compare_values(a: TracedVector, b: TracedVector) -> TracedVector:
        is_close = absolute(a - b) < _clip_values(absolute(a) * _EQUALITY_TOLERANCE, 0, 0.5)
        return select_where(
            is_close | a.equals(b),
            if_equal,
            select_where(a < b, if_less, select_where(a > b, if_greater, NAN)),
        )

    _export_as(name, compare_values)


def _check_boolean(x: TracedVector) -> TracedVector:
    return select_where(x.equals(0) | x.equals(1), x, NAN)


@_export_function
def pick(
    selector: TracedVector, k: TracedVector, if_equal: TracedVector, if_unequal: TracedVector
) -> TracedVector:
    return select_where(
        selector.equals(k), if_equal, select_where(_is_defined(selector), if_unequal, NAN)
    )


@_export_function
def scale_adjoint(derivative: TracedVector, factor: TracedVector) -> TracedVector:
    """Return `derivative * factor`, or 0 where `derivative` is 0: an untaken branch may be NaN."""
    return select_where(derivative.equals(0), 0, derivative * factor)


absolute = _export_as("abs", lambda x: x.call_intrinsic("fabs"))
floor = _export_as("floor", lambda x: x.call_intrinsic("floor"))
rint = _export_as("round", lambda x: x.call_intrinsic("rint"))
_export_as("ceil", lambda x: x.call_intrinsic("ceil"))
_export_as("sqrt", lambda x: x.call_intrinsic("sqrt"))
_export_as("fma", lambda a, b, c: fma(a, b, c))
_export_as("sign", lambda x: select_where(x > 0, 1, select_where(x < 0, -1, x)))
_export_as("log2", lambda x: log(x) * (1 / math.log(2)))
_export_as("log10", lambda x: log(x) * (1 / math.log(10)))
_export_as("log1m", lambda p: _log1p(-p))
_export_as("logit", lambda p: log(p) - _log1p(-p))
_export_as("sin", lambda x: _compute_sine(x, 0))
_export_as("cos", lambda x: _compute_sine(x, 1))
_export_as("tan", lambda x: _compute_sine(x, 0) / _compute_sine(x, 1))
_export_as("remainder", lambda a, b: fma(floor(a / b), -b, a))
_export_as("minimum", lambda a, b: select_where(a <= b, a, select_where(a > b, b, NAN)))
_export_as("maximum", lambda a, b: select_where(a >= b, a, select_where(a < b, b, NAN)))
_export_as("both", lambda a, b: select_where(a.equals(1), _check_boolean(b), _check_boolean(a)))
_export_as("either", lambda a, b: select_where(a.equals(0), _check_boolean(b), _check_boolean(a)))
_export_as("negation", lambda x: 1 - _check_boolean(x))
_export_as(
    "check", lambda value, condition, annotation: select_where(condition.equals(1), value, NAN)
)
_export_as("guard", lambda checked, value: select_where(_is_defined(checked), value, NAN))
_export_as("log_sigmoid", lambda x: -softplus(-x))
_export_as("positive_exp", lambda x: _clip_values(exp(x), sys.float_info.min, INF))
_export_as("sign_of_exp", lambda x: select_where(x > -INF, 1, select_where(_is_defined(x), 0, x)))
_export_as("finite", lambda x: select_where(absolute(x) < INF, x, 0))
_export_comparison("less", 1, 0, 0)
_export_comparison("less_equal", 1, 1, 0)
_export_comparison("equal", 0, 1, 0)
_export_comparison("not_equal", 1, 0, 1)
_export_comparison("greater_equal", 0, 1, 1)
_export_comparison("greater", 0, 0, 1)
