"""Routine execution: linear rows are evaluated here, and every other form in its own kernel."""

import numpy as np

from pgmdsl.kernels.continuous.continuous_arrays import (
    FORM_LANES,
    HEADER_INTS,
    HEADER_NUMBERS,
    LOG_GAMMA,
    NORMAL,
    ROUTINE_ENTRY,
    ROW_BLOCK_SIZE,
    ROW_BLOCKED,
    UNIFORM,
    Floats,
    Program,
)
from pgmdsl.kernels.continuous.form_intrinsics import call_kernel, load_constant
from pgmdsl.kernels.continuous.random_variates import draw_log_gamma, draw_normal, draw_uniform
from pgmdsl.kernels.continuous.vector_maths import vector_math
from pgmdsl.kernels.kernel_arrays import LANES
from pgmdsl.kernels.simd.simd_random import Words
from pgmdsl.kernels.simd.simd_vectors import (
    fill_lanes,
    inline_always,
    int64,
    load_lanes,
    make_loader,
    store_lanes,
)

_load_form_lanes = make_loader(FORM_LANES)


@inline_always
def run_routine(program: Program, start: int, end: int, values: Floats, generators: Words) -> None:
    for r in range(start, end):
        run = program.runs[r]
        if run.entry == ROUTINE_ENTRY:
            _run_linear_rows(
                program, run.count, run.first_int, run.first_number, values, generators
            )
        else:
            arrays = program.ints, program.numbers, program.tables, values
            run_arguments = (
                run.count,
                run.first_int,
                run.first_number,
                program.gradient_offset,
                run.add_values,
            )
            call_kernel(program.entries[run.entry], arrays + run_arguments)


@inline_always
def _run_linear_rows(
    program: Program, row_count: int, i: int, n: int, values: Floats, generators: Words
) -> None:
    """Evaluate linear rows in sequence, so that this is also a Gibbs sweep of a Gaussian."""
    ints, numbers = program.ints, program.numbers
    while row_count > 0:
        input_count, noise, block_size = int64(ints[i + 1]), ints[i + 2], 1
        if noise == ROW_BLOCKED:
            _run_row_block(program, i, n, input_count, values)
            block_size = ROW_BLOCK_SIZE
            for k in range(ROW_BLOCK_SIZE):
                row = ints[i + k * (HEADER_INTS + input_count)]
                scale = numbers[n + k * (HEADER_NUMBERS + input_count) + 1]
                if scale:
                    store_lanes(
                        values,
                        row,
                        0,
                        vector_math.fma(draw_normal(generators), scale, load_lanes(values, row, 0)),
                    )
        else:
            total = fill_lanes(numbers[n], np.float64)
            if noise == NORMAL:
                total = vector_math.fma(draw_normal(generators), numbers[n + 1], total)
            elif noise == UNIFORM:
                total = vector_math.fma(draw_uniform(generators), numbers[n + 1], total)
            for k in range(input_count):
                operand = load_lanes(values, ints[np.uint64(i + HEADER_INTS + k)], 0)
                total = vector_math.fma(operand, numbers[np.uint64(n + HEADER_NUMBERS + k)], total)
            store_lanes(
                values,
                ints[i],
                0,
                draw_log_gamma(generators, total) if noise == LOG_GAMMA else total,
            )
        row_count = row_count - block_size
        i = i + block_size * (HEADER_INTS + input_count)
        n = n + block_size * (HEADER_NUMBERS + input_count)


@inline_always
def _run_row_block(program: Program, i: int, n: int, input_count: int, values: Floats) -> None:
    """Evaluate four rows of a dense matrix, loading each input once."""
    ints, numbers, stride = program.ints, program.numbers, HEADER_NUMBERS + input_count
    for lane in range(0, LANES, FORM_LANES):
        a, b = load_constant(numbers, n), load_constant(numbers, n + stride)
        c, d = load_constant(numbers, n + 2 * stride), load_constant(numbers, n + 3 * stride)
        for k in range(input_count):
            operand = _load_form_lanes(values, ints[np.uint64(i + HEADER_INTS + k)], lane)
            offset = n + HEADER_NUMBERS + k
            a = vector_math.fma(operand, load_constant(numbers, offset), a)
            b = vector_math.fma(operand, load_constant(numbers, offset + stride), b)
            c = vector_math.fma(operand, load_constant(numbers, offset + 2 * stride), c)
            d = vector_math.fma(operand, load_constant(numbers, offset + 3 * stride), d)
        store_lanes(values, ints[i], lane, a)
        store_lanes(values, ints[i + HEADER_INTS + input_count], lane, b)
        store_lanes(values, ints[i + 2 * (HEADER_INTS + input_count)], lane, c)
        store_lanes(values, ints[i + 3 * (HEADER_INTS + input_count)], lane, d)
