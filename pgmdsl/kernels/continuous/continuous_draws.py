"""Independent draws, and helpers shared with chains: calling a routine and recording rows."""

import numpy as np

from pgmdsl.kernels.continuous.continuous_arrays import (
    ROUTINE_ENTRY,
    SCRATCH_ROW,
    DrawBuffer,
    Floats,
    Longs,
    Program,
)
from pgmdsl.kernels.continuous.form_intrinsics import call_kernel
from pgmdsl.kernels.kernel_arrays import LANES
from pgmdsl.kernels.simd.simd_random import Words, seed_generators
from pgmdsl.kernels.simd.simd_vectors import (
    Vector,
    fence_stores,
    force_inline,
    inline_always,
    int64,
    load_lanes,
    no_force_inline,
    pack_mask,
    store_lanes,
    stream_lanes,
)

FULL_MASK = np.uint64(2**LANES - 1)


@force_inline
def call_routine(program: Program, start: int, end: int, values: Floats, generators: Words) -> None:
    if start < end:
        call_kernel(program.entries[ROUTINE_ENTRY], (program, start, end, values, generators))


@no_force_inline
def save_invalid_lane(lane_mask: int, values: Floats, nan_snapshot: Floats) -> None:
    """Copy the first lane in `lane_mask` to `nan_snapshot`, unless that is already set."""
    if nan_snapshot[SCRATCH_ROW] == 0:
        lane = 0
        while not (lane_mask >> np.uint64(lane)) & np.uint64(1):
            lane += 1
        for row in range(len(nan_snapshot)):
            nan_snapshot[row] = values[row, lane]
        nan_snapshot[SCRATCH_ROW] = 1


@force_inline
def check_lanes(is_valid: Vector, values: Floats, nan_snapshot: Floats) -> None:
    if pack_mask(is_valid) != FULL_MASK:
        save_invalid_lane(pack_mask(is_valid) ^ FULL_MASK, values, nan_snapshot)


@no_force_inline
def record_draws(
    values: Floats, output: DrawBuffer, column: int, lane_count: int, nan_snapshot: Floats
) -> None:
    """Record the first `lane_count` lanes in `output`, from `column`."""
    for k in range(len(output.real_rows)):
        row_values = load_lanes(values, output.real_rows[k], 0)
        check_lanes(row_values == row_values, values, nan_snapshot)
        if lane_count == LANES and output.bypass_cache:
            stream_lanes(output.reals, k, column, row_values)
        elif lane_count == LANES:
            store_lanes(output.reals, k, column, row_values)
        else:
            for lane in range(lane_count):
                output.reals[k, column + lane] = values[output.real_rows[k], lane]
    for k in range(len(output.code_rows)):
        row = output.code_rows[k]
        check_lanes(load_lanes(values, row, 0) > -1.0, values, nan_snapshot)
        for lane in range(lane_count):
            output.codes[k, np.uint64(column + lane)] = np.int32(values[row, np.uint64(lane)])


@inline_always
def draw_forward(
    program: Program,
    values: Floats,
    generators: Words,
    key: Words,
    first_draw: int,
    draw_count: int,
    input_rows: Longs,
    input_codes: np.ndarray,
    output: DrawBuffer,
    column: int,
    nan_snapshot: Floats,
) -> None:
    """Make `draw_count` draws, numbered from `first_draw`.

    `input_codes[k, column + draw]` is the state of `input_rows[k]`.
    """
    for start in range(0, draw_count, LANES):
        lane_count = min(LANES, draw_count - start)
        seed_generators(generators, key, first_draw + start, int64(LANES))
        for k in range(len(input_rows)):
            for lane in range(LANES):
                values[input_rows[k], lane] = input_codes[
                    k, column + start + min(lane, lane_count - 1)
                ]
        call_routine(program, int64(0), len(program.runs), values, generators)
        record_draws(values, output, column + start, lane_count, nan_snapshot)
    fence_stores()
