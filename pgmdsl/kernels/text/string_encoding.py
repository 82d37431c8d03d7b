"""Dictionary encoding of a string column.

For few, short strings, such as state names, this is several times faster than Arrow.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from pgmdsl.kernels.simd.simd_vectors import (
    define_intrinsic,
    force_inline,
    get_element_pointer,
    uint64,
)

_MAX_WORDS = 3  # 8-byte words in the longest string
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_MASKS = np.frombuffer(b"".join((b"\xff" * n).ljust(8, b"\0") for n in range(9)), np.uint64)


@define_intrinsic
def _load_uint64(typing_context: Any, data: Any, offset: Any) -> Any:
    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = get_element_pointer(context, builder, data, args[0], [args[1]], args[1].type(8))
        return builder.load(builder.bitcast(pointer, ir.IntType(64).as_pointer()), align=1)

    return types.uint64(data, types.int64), emit_ir


@force_inline
def _load_word(data: Any, start: int, length: int, k: int) -> Any:
    return _load_uint64(data, start + 8 * k) & _MASKS[uint64(min(max(length - 8 * k, 0), 8))]


@force_inline
def encode_strings(starts: Any, data: Any, slots: Any, first_rows: Any, codes: Any) -> int:
    """Fill `codes`. Return the distinct count, or -1 if strings are too long or too many.

    String i is `data[starts[i]:starts[i + 1]]`, and 24 bytes of padding follow the last. `slots` is
    a zeroed hash table with 256 rows of three words, a length and a 1-based code. `first_rows`
    receives the first row of each distinct string.
    """
    distinct_count = 0
    for i in range(len(codes)):
        start, length = starts[i], starts[uint64(i + 1)] - starts[i]
        a = _load_word(data, start, length, 0)
        b = _load_word(data, start, length, 1)
        c = _load_word(data, start, length, 2)
        size = uint64(length + 1)
        slot = (((a * _HASH_MULTIPLIER) ^ b) + c) * _HASH_MULTIPLIER >> uint64(56)
        while (
            (slots[slot, 0] ^ a)
            | (slots[slot, 1] ^ b)
            | (slots[slot, 2] ^ c)
            | (slots[slot, 3] ^ size)
        ):
            if slots[slot, 3]:
                slot = (slot + uint64(1)) & uint64(255)
                continue
            if length > 8 * _MAX_WORDS or distinct_count == len(first_rows):
                return -1
            slots[slot, 0], slots[slot, 1], slots[slot, 2], slots[slot, 3] = a, b, c, size
            slots[slot, 4] = distinct_count + 1
            first_rows[distinct_count] = i
            distinct_count = distinct_count + 1
        codes[i] = slots[slot, 4]
    return distinct_count
