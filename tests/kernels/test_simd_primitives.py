"""Accuracy of the SIMD primitives."""

import numpy as np
import pytest
from numba import njit

from pgmdsl.kernels.kernel_arrays import LANES, allocate_lanes
from pgmdsl.kernels.simd.exp_log import exp, exp2, log, log2
from pgmdsl.kernels.simd.simd_random import draw_uniform16, seed_generators
from pgmdsl.kernels.simd.simd_vectors import load_lanes, store_lanes
from pgmdsl.kernels.simd.table_lookup import look_up_lanes


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.uint32])
def test_lookup_returns_every_entry_for_every_table_size(dtype):
    @njit
    def apply_kernel(table, size, x):
        for i in range(0, x.shape[1], LANES):
            store_lanes(x, 0, i, look_up_lanes(table, 3, size, load_lanes(x, 0, i)))

    rng = np.random.default_rng(0)
    for size in range(1, 257 if dtype == np.uint8 else 2200):
        table = rng.integers(0, np.iinfo(dtype).max, 3 + size + LANES, dtype, endpoint=True)
        x = (rng.permutation(size + -size % LANES) % size).astype(dtype)[None]
        expected = table[3:][x]
        apply_kernel(table, size, x)
        assert (x == expected).all(), size


def test_exp2_error_is_within_the_assumed_bound():
    @njit
    def apply_kernel(x):
        for i in range(0, x.shape[1], LANES):
            store_lanes(x, 0, i, exp2(load_lanes(x, 0, i)))

    x = np.linspace(-59.9, 0, 2**20, dtype=np.float32)[None, :]
    exact = np.exp2(x.astype(np.float64))
    apply_kernel(x)
    assert np.abs(x / exact - 1).max() < 4e-7


def test_exp_log_and_log2_are_accurate():
    @njit
    def apply_kernel(x, y):
        for i in range(x.shape[1]):
            x[0, i], x[1, i] = exp(x[0, i]), log(x[1, i])
        for i in range(0, y.shape[1], LANES):
            store_lanes(y, 0, i, log2(load_lanes(y, 0, i)))

    x = np.stack([-np.geomspace(1e-9, 689, 2**16), np.geomspace(1e-300, 1e300, 2**16)])
    y = np.geomspace(1, 65535, 2**16, dtype=np.float32)[None, :]
    exact, exact_log2 = np.stack([np.exp(x[0]), np.log(x[1])]), np.log2(y.astype(np.float64))
    apply_kernel(x, y)
    assert np.abs(x / exact - 1).max() < 1e-15
    assert np.abs(y - exact_log2).max() < 1e-6


def test_generator_is_xoroshiro128_plus_plus():
    @njit
    def draw_words(generators, key, out):
        seed_generators(generators, key, 0, LANES)
        start = generators[:, 3].copy()
        for i in range(len(out)):
            store_lanes(out, i, 0, draw_uniform16(generators, 0))
        return start

    def rotate_left(x, k):
        return (x << k | x >> (64 - k)) % 2**64

    out = np.zeros((50, LANES), np.uint16)
    s0, s1 = draw_words(
        allocate_lanes(1, 2, LANES).generators, np.array([1, 2], np.uint64), out
    ).tolist()
    for word in out.view(np.uint64)[:, 3].tolist():
        assert word == (rotate_left((s0 + s1) % 2**64, 17) + s0) % 2**64
        s1 ^= s0
        s0, s1 = rotate_left(s0, 49) ^ s1 ^ (s1 << 21) % 2**64, rotate_left(s1, 28)
