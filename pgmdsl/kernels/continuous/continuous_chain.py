"""Sweeps of a vector of chains: a list of moves, run at each temperature level."""

import math

import numpy as np

from pgmdsl.kernels.continuous.continuous_arrays import (
    DIRECT,
    ENTER,
    FINISH,
    LEAVE,
    ChainState,
    DrawBuffer,
    MoveCall,
    MoveList,
    Program,
    Sweep,
)
from pgmdsl.kernels.continuous.continuous_draws import check_lanes, record_draws
from pgmdsl.kernels.continuous.form_intrinsics import call_kernel
from pgmdsl.kernels.continuous.metropolis_acceptance import (
    compute_reference_energy,
    run_sweep_routine,
    store_chain_state,
)
from pgmdsl.kernels.continuous.vector_maths import vector_math
from pgmdsl.kernels.kernel_arrays import LANES, ChainTotals
from pgmdsl.kernels.simd.simd_random import Words, seed_generators
from pgmdsl.kernels.simd.simd_vectors import (
    fence_stores,
    force_inline,
    inline_always,
    int64,
    load_lanes,
    no_force_inline,
    store_lanes,
)
from pgmdsl.kernels.tables.replica_exchange import draw_swap_mask, swap_levels, update_ladder_totals


@no_force_inline
def _load_state(sweep: Sweep, chains: ChainState, lane: int) -> None:
    for i in range(len(sweep.state_rows)):
        store_lanes(chains.values, sweep.state_rows[i], 0, load_lanes(chains.state, i, lane))


@no_force_inline
def _store_site_rows(sweep: Sweep, chains: ChainState, lane: int) -> None:
    for i in range(sweep.block_size, len(sweep.state_rows)):
        store_lanes(chains.state, i, lane, load_lanes(chains.values, sweep.state_rows[i], 0))


@force_inline
def _make_call(moves: MoveList, k: int, level: int, t: int, check_nan: bool) -> MoveCall:
    parameters = moves.parameters[moves.offsets[k] : moves.offsets[k + 1]]
    return MoveCall(
        parameters,
        moves.reference,
        moves.betas[level],
        level * LANES,
        t,
        k,
        check_nan and level == 0,
    )


@inline_always
def advance_chains(
    program: Program,
    sweep: Sweep,
    chains: ChainState,
    moves: MoveList,
    totals: ChainTotals,
    key: Words,
    first_chain: int,
    start: int,
    stop: int,
    thin: int,
    check_nan: bool,
    output: DrawBuffer,
    stride: int,
    total_chain_count: int,
) -> None:
    """Run sweeps `start` to `stop`; count every `thin`-th, and record every `stride`-th of
    those.
    """
    level_count, has_gibbs = len(moves.betas), moves.site_move_count > 0
    needs_energy = sweep.block_size > 0 or level_count > 1
    if start == 0:
        seed_generators(chains.generators, key, first_chain, int64(LANES))
    for t in range(start, stop):
        for level in range(level_count - 1, -1, -1):
            lane = level * LANES
            if level_count > 1 or t == start:
                _load_state(sweep, chains, lane)
            if has_gibbs:
                run_sweep_routine(program, sweep, chains, int64(LEAVE))
                for k in range(moves.site_move_count):
                    if moves.entries[k]:
                        call = _make_call(moves, k, level, t, check_nan)
                        call_kernel(moves.entries[k], (program, sweep, chains, call))
                    elif level == 0:
                        run_sweep_routine(program, sweep, chains, int64(DIRECT))
                run_sweep_routine(program, sweep, chains, int64(ENTER))
            if needs_energy and (has_gibbs or t == 0):
                store_chain_state(program, sweep, chains, lane)
            for k in range(moves.site_move_count, len(moves.entries)):
                call_kernel(
                    moves.entries[k],
                    (program, sweep, chains, _make_call(moves, k, level, t, check_nan)),
                )
            if level_count > 1 or t == stop - 1:
                _store_site_rows(sweep, chains, lane)
        if (t + 1) % thin == 0:
            run_sweep_routine(program, sweep, chains, int64(FINISH))
            _accumulate_statistics(sweep, chains, totals)
            column = t // thin // stride * total_chain_count + first_chain
            count = min(LANES, total_chain_count - first_chain)
            if t // thin % stride == 0 and count > 0 and column < output.draw_count:
                record_draws(chains.values, output, column, count, chains.nan_snapshot)
        if level_count > 1:
            _exchange_replicas(sweep, chains, moves, totals, t % 2)
    fence_stores()


@inline_always
def _accumulate_statistics(sweep: Sweep, chains: ChainState, totals: ChainTotals) -> None:
    values, counts = chains.values, totals.counts
    for w in range(len(sweep.monitored_rows)):
        monitored = sweep.monitored_rows[w]
        x, cell = load_lanes(values, monitored.row, 0) - monitored.centre, monitored.cell
        check_lanes(x - x == 0.0, values, chains.nan_snapshot)
        if monitored.states == 0:
            store_lanes(counts, cell, 0, load_lanes(counts, cell, 0) + x)
            store_lanes(counts, cell + 1, 0, vector_math.fma(x, x, load_lanes(counts, cell + 1, 0)))
            store_lanes(counts, cell + 2, 0, load_lanes(counts, cell + 2, 0) + vector_math.abs(x))
            continue
        for lane in range(LANES):
            state = values[monitored.row, lane]
            if state >= 0 and state < monitored.states:
                counts[np.uint64(cell + int64(state)), lane] += 1


@inline_always
def _exchange_replicas(
    sweep: Sweep, chains: ChainState, moves: MoveList, totals: ChainTotals, parity: int
) -> None:
    state, weights = chains.state, chains.log_weights
    for lane in range(0, state.shape[1], LANES):
        weight = load_lanes(state, len(state) - 1, lane) * -1.0
        for i in range(sweep.block_size):
            weight = weight + compute_reference_energy(
                moves.reference, i, load_lanes(state, i, lane)
            )
        store_lanes(weights, 0, lane, weight * (1 / math.log(2)))
    for cold_lane in range(parity * LANES, state.shape[1] - LANES, 2 * LANES):
        accepted = draw_swap_mask(weights, moves.betas, cold_lane, chains.generators, int64(0))
        for row in range(len(state)):
            swap_levels(state, row, cold_lane, accepted)
        swap_levels(totals.visited_hottest, 0, cold_lane, accepted)
    update_ladder_totals(totals, weights)
