"""exp and log as polynomials, which vectorise and round identically on every machine."""

import math
from typing import Any

import numpy as np

from pgmdsl.kernels.simd.simd_vectors import (
    Vector,
    bitcast_lanes,
    cast_lanes,
    define_intrinsic,
    force_inline,
    select_max,
)

MIN_LOG2_WEIGHT = -60.0  # a relative weight below float32 precision, but far from denormal

LN2_HIGH = 0.6931471803691238  # has few enough bits that its multiples are exact
LN2_LOW = 1.9082149292705877e-10
_ROUNDING_BIAS = 1.5 * 2.0**52
EXP_SERIES = tuple(1 / math.factorial(n) for n in range(12, -1, -1))
ATANH_SERIES = tuple(2 / n for n in range(19, 0, -2))
SQRT_HALF_BITS = int(np.float64(0.5**0.5).view(np.int64))


@define_intrinsic
def _bitcast_scalar(typing_context: Any, value: Any, dtype: Any) -> Any:
    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(dtype.dtype))

    return dtype.dtype(value, dtype), emit_ir


@force_inline
def exp(x: float) -> float:
    """Return e^x for x <= 0, with relative error 1e-15; 0 below 1e-300 and for NaN."""
    # leaves the nearest power of 2 in the low bits
    shifted = x * (1 / math.log(2)) + _ROUNDING_BIAS
    exponent = shifted - _ROUNDING_BIAS
    f, series = x - exponent * LN2_HIGH - exponent * LN2_LOW, 0.0
    for coefficient in EXP_SERIES:
        series = series * f + coefficient
    scaled = _bitcast_scalar(series, np.int64) + (_bitcast_scalar(shifted, np.int64) << 52)
    return float(_bitcast_scalar(scaled, np.float64)) if x > -690 else 0.0


@force_inline
def log(x: float) -> float:
    """Return ln x for a positive, normal x."""
    exponent = (_bitcast_scalar(x, np.int64) - SQRT_HALF_BITS) >> 52
    mantissa = _bitcast_scalar(_bitcast_scalar(x, np.int64) - (exponent << 52), np.float64)
    s, series = (mantissa - 1) / (mantissa + 1), 0.0
    for coefficient in ATANH_SERIES:
        series = series * (s * s) + coefficient
    return float(exponent * math.log(2) + s * series)


@force_inline
def exp2(x: Vector) -> Vector:
    """Return 2^x for x <= 0, with relative error 4e-7. NaN and lower x become MIN_LOG2_WEIGHT."""
    x = select_max(x, MIN_LOG2_WEIGHT)
    shifted = x + 1.5 * 2**23  # leaves round(x) in the low bits
    f = x - (shifted - 1.5 * 2**23)
    series = (((f * 1.321868e-3 + 9.671707e-3) * f + 5.550893e-2) * f + 0.2402224) * f + 0.6931469
    scale = bitcast_lanes(shifted, np.uint32) << 23
    return bitcast_lanes(bitcast_lanes(series * f + 1.0, np.uint32) + scale, np.float32)


@force_inline
def log2(x: Vector) -> Vector:
    """Return log2 x for float32 lanes that are at least 1."""
    exponent = (bitcast_lanes(x, np.uint32) - 0x3F3504F3) >> 23  # the bits of sqrt(1/2)
    mantissa = bitcast_lanes(bitcast_lanes(x, np.uint32) - (exponent << 23), np.float32)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    series = ((s * s * (1 / 7) + 1 / 5) * s * s + 1 / 3) * s * s + 1.0
    return cast_lanes(exponent, np.float32) + s * series * (2 / math.log(2))
