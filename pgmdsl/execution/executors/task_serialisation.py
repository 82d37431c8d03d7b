"""Serialises values to bytes, so that kernels do not depend on how an executor transfers arrays."""

import pickle
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgmdsl.kernels.kernel_arrays import allocate_aligned


def encode_message(value: object) -> bytes:
    buffers: list[pickle.PickleBuffer] = []
    header = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    return pickle.dumps([header, *buffers], protocol=5)


def decode_message(message: bytes) -> Any:
    """Decode `message`. Each array is cache-line aligned, and writable if the original was."""
    header, *buffers = pickle.loads(message)
    return pickle.loads(header, buffers=map(_copy_aligned, buffers))


def _copy_aligned(buffer: bytes) -> NDArray[np.uint8]:
    copy: NDArray[np.uint8] = allocate_aligned(1, len(buffer), np.uint8)[0]
    copy[:] = np.frombuffer(buffer, np.uint8)
    return copy
