"""Gibbs sweeps and log weights of a pairwise MRF.

As in `table_sweep`, a binary site uses 16 random bits, and more only if the result is ambiguous.
"""

import math
from typing import Any

import numpy as np

from pgmdsl.kernels.kernel_arrays import LANES, THRESHOLD_SCALE
from pgmdsl.kernels.pairwise.dense_couplings import compute_dense_fields, compute_group_indices
from pgmdsl.kernels.pairwise.pairwise_arrays import (
    MAX_ODDS_COUNT,
    PREFETCH_DISTANCE,
    STREAM_COUNT,
    PairwiseProgram,
    PairwiseState,
)
from pgmdsl.kernels.simd.exp_log import exp2
from pgmdsl.kernels.simd.simd_random import draw_uniform16, draw_uniform32, extend_uniform
from pgmdsl.kernels.simd.simd_vectors import (
    Vector,
    bitcast_lanes,
    cast_lanes,
    count_set_bits,
    extend_mask,
    fill_lanes,
    force_inline,
    int64,
    load_lanes,
    no_force_inline,
    pack_mask,
    prefetch_lanes,
    reduce_sum,
    select_lanes,
    select_max,
    store_lanes,
)
from pgmdsl.kernels.simd.table_lookup import look_up_lanes

_PREFETCH_DISTANCE = np.uint32(PREFETCH_DISTANCE)
_CACHE_BYTES = 2**20


@force_inline
def _load_run_values(table: Any, run: Any) -> Vector:
    return (
        load_lanes(table, run.row, 0)
        if table.shape[1] > 1
        else fill_lanes(table[run.row, 0], table.dtype)
    )


@force_inline
def _sum_couplings(
    program: PairwiseProgram, state: Any, level: int, start: Any, end: Any, k: Vector
) -> Vector:
    """Return the sum of the couplings to the neighbours that are in state `k`."""
    local_field = fill_lanes(0, np.float32)
    for r in range(start, end):
        run = program.runs[r]
        prefetch_lanes(state, level, program.runs[r + _PREFETCH_DISTANCE].source)
        local_field = select_lanes(
            load_lanes(state, level, run.source) == k,
            local_field + _load_run_values(program.weights, run),
            local_field,
        )
    return local_field


@force_inline
def _negate_abs(x: Vector) -> Vector:
    return bitcast_lanes(bitcast_lanes(x, np.uint32) | 0x80000000, np.float32)


@no_force_inline
def _resolve_ambiguous(
    chains: PairwiseState, level: int, position: int, stream: int, ambiguous: Any, row: int
) -> None:
    """Redraw the `ambiguous` lanes in float64.

    `chains.local_fields[row]` has the log2 odds; if `row` is negative, row 0 has the odds indices.
    """
    while ambiguous:
        decremented = ambiguous - np.uint64(1)
        lane = count_set_bits(~ambiguous & decremented)
        u = extend_uniform(chains.generators, stream + lane, chains.leading_bits[0, lane])
        if row < 0:
            code = u < chains.probabilities[level, int(chains.local_fields[0, lane])]
        else:
            odds = np.float64(chains.local_fields[row, lane])
            code = (u < 1 / (1 + math.exp(abs(odds) * math.log(2)))) != (odds > 0)
        chains.state[level, position + lane] = code
        ambiguous &= decremented


@force_inline
def _draw_by_odds_index(
    program: PairwiseProgram,
    chains: PairwiseState,
    level: int,
    lanes_are_sites: bool,
    start: int,
    end: int,
) -> None:
    state = chains.state[level : level + 1]
    steps = program.odds_steps
    odds_count = program.odds_count
    should_prefetch = not lanes_are_sites and state.size > _CACHE_BYTES
    for b in range(np.uint64(start), np.uint64(end)):
        block = program.blocks[b]
        stream = (int64(b) & (STREAM_COUNT - 1)) * LANES
        odds_index = fill_lanes(0, np.uint8)
        position = block.position
        for r in range(block.first, block.end):
            run = program.runs[r]
            if should_prefetch:
                prefetch_lanes(state, 0, program.runs[r + _PREFETCH_DISTANCE].source)
            step = (
                load_lanes(steps, run.row, 0)
                if lanes_are_sites
                else fill_lanes(steps[r, 0], np.uint8)
            )
            odds_index = odds_index + (
                step & (fill_lanes(0, np.uint8) - load_lanes(state, 0, run.source))
            )
        threshold = look_up_lanes(
            chains.thresholds, level * MAX_ODDS_COUNT, odds_count, cast_lanes(odds_index, np.uint16)
        )
        u = draw_uniform16(chains.generators, stream)
        store_lanes(state, 0, position, cast_lanes(u < threshold, np.uint8))
        ambiguous = pack_mask(u == threshold)
        if ambiguous:
            store_lanes(chains.leading_bits, 0, 0, u)
            store_lanes(chains.local_fields, 0, 0, cast_lanes(odds_index, np.float32))
            _resolve_ambiguous(chains, level, int64(position), stream, ambiguous, int64(-1))


@force_inline
def _draw_by_odds(
    program: PairwiseProgram,
    chains: PairwiseState,
    level: int,
    b: int,
    row: int,
    local_field: Vector,
) -> None:
    """Draw binary sites from their log2 odds. The less likely state has probability e / (1 + e)."""
    position = program.blocks[b].position
    stream = (b & (STREAM_COUNT - 1)) * LANES
    odds = local_field * chains.betas[level]
    e, u = exp2(_negate_abs(odds)), draw_uniform16(chains.generators, stream)
    margin = (cast_lanes(u, np.float32) + 0.5) * (e + 1) - e * THRESHOLD_SCALE
    store_lanes(chains.state, level, position, cast_lanes((margin < 0) ^ (odds > 0), np.uint8))
    ambiguous = pack_mask(_negate_abs(margin) > -1.125)
    if ambiguous:
        store_lanes(chains.leading_bits, 0, 0, u)
        store_lanes(chains.local_fields, row, 0, odds)
        _resolve_ambiguous(chains, level, int64(position), stream, ambiguous, row)


@force_inline
def _draw_by_weights(program: PairwiseProgram, chains: PairwiseState, level: int, b: int) -> None:
    """Draw a block of sites that have more than two states."""
    block = program.blocks[b]
    weights = chains.local_fields
    max_log_weight = fill_lanes(-math.inf, np.float32)
    for k in range(program.state_count):
        local_field = _sum_couplings(
            program, chains.state, level, block.first, block.end, fill_lanes(k, np.uint8)
        )
        store_lanes(weights, k, 0, local_field)
        max_log_weight = select_max(max_log_weight, local_field)
    cumulative = fill_lanes(0, np.float32)
    for k in range(program.state_count):
        cumulative = cumulative + exp2(
            (load_lanes(weights, k, 0) - max_log_weight) * chains.betas[level]
        )
        store_lanes(weights, k, 0, cumulative)
    target = cumulative * draw_uniform32(chains.generators, (b & (STREAM_COUNT - 1)) * LANES)
    code = fill_lanes(0, np.uint8)
    for k in range(program.state_count - 1):
        code = code - extend_mask(load_lanes(weights, k, 0) < target, np.uint8)
    store_lanes(chains.state, level, block.position, code)


@no_force_inline
def sweep_pairwise(program: PairwiseProgram, chains: PairwiseState, level: int) -> None:
    for c in range(len(program.colours)):
        colour = program.colours[c]
        if program.odds_count:
            if program.odds_steps.shape[1] > 1:
                _draw_by_odds_index(
                    program, chains, level, True, colour.first_block, colour.end_block
                )
            else:
                _draw_by_odds_index(
                    program, chains, level, False, colour.first_block, colour.end_block
                )
        elif program.state_count > 2:
            for b in range(colour.first_block, colour.end_block):
                _draw_by_weights(program, chains, level, b)
        else:
            is_dense, one = colour.end > colour.first, fill_lanes(1, np.uint8)
            compute_group_indices(program, chains, level, colour.first, colour.end)
            for b in range(colour.first_block, colour.end_block):
                block, row = program.blocks[b], ((b - colour.first_block) & (LANES - 1)) * is_dense
                if not is_dense:
                    local_field = _sum_couplings(
                        program, chains.state, level, block.first, block.end, one
                    )
                else:
                    if not row:
                        compute_dense_fields(program, chains, colour, b, colour.end)
                    local_field = load_lanes(chains.local_fields, row, 0)
                _draw_by_odds(program, chains, level, b, row, local_field)


@no_force_inline
def compute_log_weights(program: PairwiseProgram, chains: PairwiseState, level: int) -> None:
    """Store the log2 weights of `level`, up to a constant, in `chains.log_weights`."""
    sums = fill_lanes(0, np.float64)
    for c in range(len(program.colours)):
        colour = program.colours[c]
        compute_group_indices(program, chains, level, colour.first, colour.middle)
        for b in range(colour.first_block, colour.end_block):
            block, row = program.blocks[b], (b - colour.first_block) & (LANES - 1)
            codes = load_lanes(chains.state, level, block.position)
            if colour.end == colour.first:
                local_field = _sum_couplings(
                    program, chains.state, level, block.first, block.middle, codes
                )
            else:
                if not row:
                    compute_dense_fields(program, chains, colour, b, colour.middle)
                local_field = load_lanes(chains.local_fields, row, 0)
            if program.state_count == 2:  # only pairs of ones have weight
                local_field = select_lanes(codes > 0, local_field, 0)
            sums = sums + cast_lanes(local_field, np.float64)
    if program.weights.shape[1] > 1:  # the lanes are one chain
        sums = fill_lanes(reduce_sum(sums), np.float64)
    store_lanes(chains.log_weights, 0, level * LANES, sums)
