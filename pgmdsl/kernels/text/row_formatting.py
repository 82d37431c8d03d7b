"""Formatting of draws as lines of text."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgmdsl.kernels.kernel_arrays import TEXT_CHUNK_BYTES
from pgmdsl.kernels.simd.simd_vectors import force_inline, make_loader, store_lanes

_load_chunk = make_loader(TEXT_CHUNK_BYTES)


@force_inline
def join_rows(
    codes: Any,
    start: int,
    stop: int,
    first_label: NDArray[np.int64],
    label_starts: NDArray[np.int64],
    labels: NDArray[np.uint8],
    out: NDArray[np.uint8],
) -> int:
    """Concatenate the labels of draws `start` to `stop` in `out`; return the byte count."""
    byte_count = 0
    for draw in range(np.uint64(start), np.uint64(stop)):
        for column in range(len(first_label)):
            label = np.uint64(first_label[column] + codes[column, draw])
            label_start = label_starts[label]
            length = label_starts[label + np.uint64(1)] - label_start
            store_lanes(out, 0, byte_count, _load_chunk(labels, 0, label_start))
            for offset in range(TEXT_CHUNK_BYTES, length, TEXT_CHUNK_BYTES):
                store_lanes(
                    out, 0, byte_count + offset, _load_chunk(labels, 0, label_start + offset)
                )
            byte_count += length
    return byte_count
