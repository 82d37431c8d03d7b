"""Uniform, normal and gamma variates, 64 at a time."""

import math

import numpy as np
from llvmlite import ir
from numba import types

from pgmdsl.kernels.continuous.llvm_tracing import (
    TracedVector,
    evaluate_polynomial,
    fma,
    select_where,
    to_intrinsic,
)
from pgmdsl.kernels.continuous.vector_maths import (
    COSINE_SERIES,
    SINE_SERIES,
    compute_log_near_one,
    vector_math,
)
from pgmdsl.kernels.kernel_arrays import LANES
from pgmdsl.kernels.simd.simd_random import Words, draw_uniform16
from pgmdsl.kernels.simd.simd_vectors import (
    I32,
    Vector,
    cast_lanes,
    emit_shuffle,
    fill_lanes,
    force_inline,
    int64,
    no_force_inline,
    pack_mask,
    select_lanes,
)

_SQRT_HALF_BITS = int(np.float32(0.5**0.5).view(np.int32))


def _apply_box_muller(bits_a: TracedVector, bits_b: TracedVector) -> TracedVector:
    """Return 32 pairs of normal variates, each from 64 random bits.

    The radius uses 39 bits, so it reaches 7.4, and the angle 24. Both are float32, and their
    product is float64.
    """
    a, b = (words.cast("bitcast", I32, LANES // 2) for words in (bits_a, bits_b))

    def to_float32(integers: TracedVector) -> TracedVector:
        return integers.cast("sitofp", ir.FloatType())

    u = fma(to_float32(b & 255), 2.0**-39, fma(to_float32(a >> 1), 2.0**-31, 2.0**-40))
    u = select_where(u < 1, u, 1 - 2.0**-24)
    biased_exponent = (u.bits + ((127 << 23) - _SQRT_HALF_BITS)) >> 23
    mantissa = (u.bits - ((biased_exponent - 127) << 23)).from_bits
    logarithm = fma(
        to_float32(biased_exponent - 127), math.log(2), compute_log_near_one(mantissa, term_count=4)
    )
    radius = ((logarithm * -2).call_intrinsic("sqrt").bits ^ (a << 31)).from_bits
    angle = fma(to_float32(b >> 8), math.pi * 2.0**-24, math.pi * (2.0**-25 - 0.5))
    sine = angle * evaluate_polynomial(angle * angle, SINE_SERIES[-6:])
    cosine = evaluate_polynomial(angle * angle, COSINE_SERIES[-7:])
    radius, sine, cosine = (x.cast("fpext", ir.DoubleType()) for x in (radius, sine, cosine))
    return a.wrap_value(
        emit_shuffle(a.builder, (radius * sine).value, (radius * cosine).value, range(LANES))
    )


_to_normal_pairs = to_intrinsic(_apply_box_muller, types.float64)


@force_inline
def draw_normal(generators: Words) -> Vector:
    return _to_normal_pairs(
        draw_uniform16(generators, int64(0)), draw_uniform16(generators, int64(0))
    )


@no_force_inline
def draw_uniform(generators: Words) -> Vector:
    """Draw a number strictly between 0 and 1, from 48 bits."""
    u = fill_lanes(0.5, np.float64)
    for _ in range(3):
        u = (u + cast_lanes(draw_uniform16(generators, int64(0)), np.float64)) * 2.0**-16
    return u


@no_force_inline
def draw_log_gamma(generators: Words, shape: Vector) -> Vector:
    """Draw the log of a rate-1 gamma variate (Marsaglia and Tsang); NaN for an invalid `shape`."""
    is_valid = (shape > 0.0) & (shape < 1e300)
    d = select_lanes(is_valid, select_lanes(shape < 1.0, shape + 1.0, shape), 1.0) - 1 / 3
    divisor, result = vector_math.sqrt(d * 9.0), fill_lanes(0.0, np.float64)
    while pack_mask(result == 0.0):
        z = draw_normal(generators)
        t = z / divisor
        # 3 log(1 + t) - ((1 + t)^3 - 1), without forming 1 + t, which a large shape would round.
        excess = vector_math.log1m(t * -1.0) * 3.0 - t * (t * (t + 3.0) + 3.0)
        accepted = vector_math.log(draw_uniform(generators)) < z * z * 0.5 + d * excess
        result = select_lanes(
            accepted & (result == 0.0), d * (t + 1.0) * (t + 1.0) * (t + 1.0), result
        )
    boost = select_lanes(shape < 1.0, vector_math.log(draw_uniform(generators)) / shape, 0.0)
    return select_lanes(is_valid, vector_math.log(result) + boost, math.nan)
