"""Float formatting with the fewest digits that round-trip, identical to Python's `repr`.

The digits come from Giulietti's Schubfach method: scale the float's rounding interval by a power of
ten so that it holds at least one integer and at most one multiple of ten, and choose among those.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from pgmdsl.kernels.simd.simd_vectors import define_intrinsic, force_inline, inline_always, int64

_uint64: Any = np.uint64
_MIN_EXPONENT, _MAX_EXPONENT = -292, 324
_ZERO, _POINT, _MINUS, _PLUS, _E = b"0.-+e"
_INF = np.frombuffer(b"inf", np.uint8)


def _compute_scale(exponent: int) -> Any:
    """Return the leading 128 bits of 10^exponent, rounded up, as two 64-bit words."""
    numerator, denominator = 10 ** max(exponent, 0), 10 ** max(-exponent, 0)
    shift = 127 - (exponent * 1741647 >> 19)  # 127 - floor(log2(10^exponent))
    return divmod(-(-(numerator << max(shift, 0)) // (denominator << max(-shift, 0))), 2**64)


_SCALES = np.array([_compute_scale(p) for p in range(_MIN_EXPONENT, _MAX_EXPONENT + 1)], np.uint64)
_POWERS_OF_TEN = 10 ** np.arange(19)
_DIGIT_PAIRS = np.frombuffer("".join(f"{n:02}" for n in range(100)).encode(), np.uint8)


@define_intrinsic
def _multiply_high(typing_context: Any, a: Any, b: Any) -> Any:
    """Return the high 64 bits of `a * b`."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        int128 = ir.IntType(128)
        product = builder.mul(*(builder.zext(word, int128) for word in args))
        return builder.trunc(builder.lshr(product, int128(64)), args[0].type)

    return types.uint64(types.uint64, types.uint64), emit_ir


@force_inline
def _apply_scale(scale: Any, x: int) -> Any:
    """Return the high word of `scale * x`, with its low bit set if the result is inexact."""
    low = scale[0] * _uint64(x)
    middle = low + _multiply_high(scale[1], _uint64(x))
    return int64(_multiply_high(scale[0], _uint64(x)) + _uint64(middle < low)) | int64(
        middle > _uint64(1)
    )


@inline_always
def _find_shortest_digits(bits: int) -> Any:
    """Return the decimal digits and exponent of the positive float with these `bits`."""
    fraction, biased_exponent = bits & (2**52 - 1), bits >> 52
    c, q = (fraction | 2**52, biased_exponent - 1075) if biased_exponent else (fraction, -1074)
    # the float below is nearer than the one above
    is_asymmetric = int64(fraction == 0 and biased_exponent > 1)
    k = (q * 1262611 - is_asymmetric * 524031) >> 22  # the floor of log10 of the interval's width
    scale, h = _SCALES[_uint64(-k - _MIN_EXPONENT)], q + (-k * 1741647 >> 19) + 1
    low = _apply_scale(scale, (4 * c - 2 + is_asymmetric) << h) + (c & 1)
    high = _apply_scale(scale, (4 * c + 2) << h) - (c & 1)
    quarters = _apply_scale(scale, 4 * c << h)
    s, tens = quarters >> 2, int64(_uint64(quarters) // _uint64(40))
    lower_fits, upper_fits = low <= 40 * tens, 40 * tens + 40 <= high
    if s >= 10 and lower_fits != upper_fits:
        return tens + upper_fits, k + 1
    lower_fits, upper_fits = low <= 4 * s, 4 * s + 4 <= high
    rounds_up = quarters + (s & 1) > 4 * s + 2  # ties round to even
    return s + (upper_fits if lower_fits != upper_fits else rounds_up), k


@force_inline
def _write_digits(out: Any, end: int, number: int, digit_count: int) -> Any:
    """Write the last `digit_count` digits of `number` before `end`; return the other digits."""
    quotient, two = _uint64(number), _uint64(2)
    for offset in range(end - 2, end - digit_count - 1, -2):
        quotient, pair = quotient // _uint64(100), quotient % _uint64(100)
        out[_uint64(offset)] = _DIGIT_PAIRS[two * pair]
        out[_uint64(offset + 1)] = _DIGIT_PAIRS[two * pair + _uint64(1)]
    if digit_count & 1:
        quotient, out[_uint64(end - digit_count)] = (
            quotient // _uint64(10),
            _ZERO + int64(quotient % _uint64(10)),
        )
    return int64(quotient)


@inline_always
def _format_float(bits: int, out: Any, offset: int) -> int:
    """Write the float at `out[offset:]`, and return the end offset."""
    digits, exponent = _find_shortest_digits(bits) if bits else (int64(0), int64(0))
    while digits and not _uint64(digits) % _uint64(10):
        digits, exponent = int64(_uint64(digits) // _uint64(10)), exponent + 1
    digit_count = 17
    while digit_count > 1 and digits < _POWERS_OF_TEN[digit_count - 1]:
        digit_count -= 1
    point_position = digit_count + exponent  # digits before the point
    is_positional = -4 < point_position <= 16
    if is_positional and exponent >= 0:
        digits, exponent = digits * _POWERS_OF_TEN[exponent + 1], int64(-1)
    integer_count, fraction_count = (
        (max(point_position, 1), -exponent) if is_positional else (1, digit_count - 1)
    )
    end = offset + integer_count + fraction_count + (fraction_count > 0)
    out[_uint64(offset + integer_count)] = _POINT
    _write_digits(
        out, offset + integer_count, _write_digits(out, end, digits, fraction_count), integer_count
    )
    if not is_positional:
        out[end], out[end + 1] = _E, _PLUS if point_position > 0 else _MINUS
        digit_count = 2 + (abs(point_position - 1) >= 100)
        end += 2 + digit_count
        _write_digits(out, end, abs(point_position - 1), digit_count)
    return end


@force_inline
def format_floats(floats: Any, terminator: int, out: Any, offset: int, ends: Any) -> None:
    """Write each float, given as its bits, followed by the byte `terminator`.

    NaN is left empty, and so is -inf, which a spreadsheet would evaluate as a formula.
    """
    for i in range(len(floats)):
        bits = floats[i] & (2**63 - 1)
        if bits < 0x7FF << 52 or floats[i] == 0x7FF << 52:
            out[_uint64(offset)] = _MINUS
            offset += floats[i] < 0
            if bits < 0x7FF << 52:
                offset = _format_float(bits, out, offset)
            else:
                for letter in _INF:
                    out[offset], offset = letter, offset + 1
        out[_uint64(offset)], offset = terminator, offset + 1
        ends[i] = offset
