"""Dictionary encoding of a column: its distinct cells, and an index for each row.

Buffers are read directly, since Arrow's call overhead dominates on short columns.
"""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pgmdsl.kernels import kernel_cache
from pgmdsl.kernels.kernel_codegen import DICTIONARY_ENCODE_SOURCE

_MIN_KERNEL_ROWS = 2**13  # shorter columns do not repay loading the kernel
_MAX_KERNEL_TEXTS = 128  # distinct texts
_PADDING = np.zeros(24, np.uint8)
_OFFSET_DTYPES = {pa.string(): np.int32, pa.large_string(): np.int64}


class EncodedColumn(NamedTuple):
    cells: list[Any]
    indices: NDArray[Any]  # per row: 1-based index into `cells`, or 0 for null


def encode_column(column: pa.Array) -> EncodedColumn:
    encoded = (
        _encode_short_texts(column)
        if len(column) >= _MIN_KERNEL_ROWS and column.type in _OFFSET_DTYPES
        else None
    )
    if encoded is None:
        column = column.dictionary_encode()
        arrow_indices = column.indices
        indices = _view_buffer(arrow_indices, f"u{arrow_indices.type.byte_width}", len(column))
        would_overflow = len(column.dictionary) >= np.iinfo(indices.dtype).max
        encoded = EncodedColumn(
            column.dictionary.to_pylist(), (indices.astype(int) if would_overflow else indices) + 1
        )
    if column.null_count:
        bits = np.frombuffer(column.buffers()[0], np.uint8)
        is_valid = np.unpackbits(bits, count=column.offset + len(column), bitorder="little")
        np.multiply(encoded.indices, is_valid[column.offset :], out=encoded.indices)
    return encoded


def _view_buffer(column: pa.Array, dtype: Any, count: int) -> NDArray[Any]:
    """Return a view of the column's values or, for text, of its offsets."""
    return np.frombuffer(column.buffers()[1] or b"", dtype)[column.offset :][:count]


def get_text_bytes(column: pa.Array) -> NDArray[np.uint8]:
    """Return the concatenated bytes of all cells of a text column."""
    offsets = _view_buffer(column, _OFFSET_DTYPES[column.type], len(column) + 1)
    data = np.frombuffer(column.buffers()[2] or b"", np.uint8)
    return data[offsets[0] : offsets[-1]] if len(offsets) else data


def _encode_short_texts(column: pa.Array) -> EncodedColumn | None:
    offsets = _view_buffer(column, _OFFSET_DTYPES[column.type], len(column) + 1)
    data = np.append(get_text_bytes(column), _PADDING)
    offsets = np.subtract(offsets, offsets[0], dtype=np.int64)
    first_rows, indices = np.empty(_MAX_KERNEL_TEXTS, np.int64), np.empty(len(column), np.uint8)
    distinct_count = kernel_cache.load_kernel(DICTIONARY_ENCODE_SOURCE)(
        offsets, data, np.zeros((256, 5), np.uint64), first_rows, indices
    )
    texts = (data[offsets[row] : offsets[row + 1]].tobytes() for row in first_rows[:distinct_count])
    # The bytes of a null cell are arbitrary.
    return (
        EncodedColumn([text.decode(errors="replace") for text in texts], indices)
        if distinct_count >= 0
        else None
    )
