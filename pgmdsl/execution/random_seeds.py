"""Random generators and stream keys from a caller's seed."""

import os

import numpy as np
from numpy.typing import NDArray

Seed = int | np.random.Generator | None
Key = NDArray[np.uint64]  # identifies one random stream of a kernel


def make_generator(seed: Seed) -> np.random.Generator:
    return np.random.default_rng(_draw_entropy(seed))


def derive_first_key(seed: Seed) -> Key:
    """Return the first key that `make_generator(seed)` would give, without building it."""
    if seed is None:
        return np.frombuffer(bytearray(os.urandom(16)), np.uint64)
    return np.random.PCG64(_draw_entropy(seed)).random_raw(2)


def _draw_entropy(seed: Seed) -> int | None:
    """Return `seed` as an integer or None. A `Generator` advances by a fixed step per call."""
    if isinstance(seed, np.random.Generator):
        return int.from_bytes(seed.random(2).astype("<f8").tobytes())
    return seed
