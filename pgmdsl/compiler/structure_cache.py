"""Planning results that depend on scopes and cardinalities alone, shared by all models.

A model with new tables, data or evidence values has the same structure, and so reuses them.
"""

import hashlib
from collections.abc import Callable, Hashable

import numpy as np

from pgmdsl.compiler.bounded_cache import BoundedCache

STRUCTURE_CACHE = BoundedCache(max_entries=256, max_bytes=2**26)
_MAX_KEY_BYTES = 2**22  # hashing a larger structure would slow down its first call noticeably


def get_by_structure[Result](
    inputs: tuple[Hashable | np.ndarray, ...], build: Callable[[], tuple[Result, float]]
) -> Result:
    """Get or build a result that is a function of `inputs`. The caller must not modify it.

    `build` returns (result, size in bytes).
    """
    if sum(x.nbytes for x in inputs if isinstance(x, np.ndarray)) > _MAX_KEY_BYTES:
        return build()[0]
    key = tuple(
        (x.dtype, x.shape, hashlib.blake2b(x.tobytes()).digest())
        if isinstance(x, np.ndarray)
        else x
        for x in inputs
    )
    return STRUCTURE_CACHE.get_or_build(key, build)
