"""Random numbers: xoroshiro128++ (Blackman and Vigna), seeded by SplitMix64.

Each 64-lane vector has 16 generators, and one step of them gives each lane 16 bits. Lanes are
numbered across the whole run, so a lane's draws do not depend on threads or tiles.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgmdsl.kernels.kernel_arrays import LANES, LANES_PER_GENERATOR
from pgmdsl.kernels.simd.simd_vectors import (
    Vector,
    bitcast_lanes,
    cast_lanes,
    fill_lanes,
    force_inline,
    make_loader,
    store_lanes,
)

Words = NDArray[np.uint64]

_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_load_words = make_loader(LANES // LANES_PER_GENERATOR)
_SEED_OFFSETS = np.arange(LANES // LANES_PER_GENERATOR, dtype=np.uint64)[None, :] * _GOLDEN_GAMMA


@force_inline
def mix_bits(x: Any) -> Any:
    """Apply SplitMix64's output function to a word or a vector of words."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@force_inline
def hash_counter(key: Any, counter: Any) -> Any:
    """Return word `counter` of the SplitMix64 stream that starts at `key`."""
    return mix_bits(key + np.uint64(counter) * _GOLDEN_GAMMA)


@force_inline
def seed_generators(generators: Words, key: Words, first_lane: int, lane_count: int) -> None:
    for lane in range(0, lane_count, LANES):
        generator_index = np.uint64((first_lane + lane) // LANES_PER_GENERATOR)
        for half in range(2):
            words = mix_bits(
                _load_words(_SEED_OFFSETS, 0, 0) + (key[half] + generator_index * _GOLDEN_GAMMA)
            )
            store_lanes(generators, half, lane // LANES_PER_GENERATOR, words)


@force_inline
def draw_uniform16(generators: Words, lane: int) -> Vector:
    """Draw the leading 16 bits of a uniform number for each of the 64 lanes from `lane`."""
    column = np.uint64(lane) // np.uint64(LANES_PER_GENERATOR)
    s0, s1 = _load_words(generators, 0, column), _load_words(generators, 1, column)
    state_sum = s0 + s1
    result = ((state_sum << 17) | (state_sum >> 47)) + s0
    s1 = s1 ^ s0
    store_lanes(generators, 0, column, ((s0 << 49) | (s0 >> 15)) ^ s1 ^ (s1 << 21))
    store_lanes(generators, 1, column, (s1 << 28) | (s1 >> 36))
    return bitcast_lanes(result, np.uint16)


@force_inline
def draw_uniform32(generators: Words, lane: int) -> Vector:
    """Draw a float32 in (0, 1] for each lane, from 32 random bits."""
    u = fill_lanes(0.5, np.float32)
    for _ in range(2):
        u = (u + cast_lanes(draw_uniform16(generators, lane), np.float32)) * 2.0**-16
    return u


@force_inline
def extend_uniform(generators: Words, lane: int, leading_bits: int) -> float:
    """Extend the 16 `leading_bits` that `lane` just drew to a float64 uniform number.

    The other bits are a hash of the generator state, which does not advance. So draws are the same
    on machines that need this fallback at different rates.
    """
    word = hash_counter(generators[0, lane // LANES_PER_GENERATOR], lane % LANES_PER_GENERATOR)
    return float((leading_bits + (word >> np.uint64(11)) * 2.0**-53) * 2.0**-16)
