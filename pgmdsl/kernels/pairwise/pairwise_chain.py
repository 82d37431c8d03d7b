"""Chain driver for a pairwise MRF: sweeps, replica exchange and counting."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgmdsl.kernels.kernel_arrays import LANES, ChainTotals
from pgmdsl.kernels.pairwise.pairwise_arrays import (
    STREAM_COUNT,
    PairwiseCounters,
    PairwiseProgram,
    PairwiseState,
)
from pgmdsl.kernels.pairwise.pairwise_sweep import compute_log_weights, sweep_pairwise
from pgmdsl.kernels.simd.simd_random import draw_uniform16, seed_generators
from pgmdsl.kernels.simd.simd_vectors import (
    cast_lanes,
    extend_mask,
    fence_stores,
    fill_lanes,
    inline_always,
    int64,
    load_lanes,
    select_lanes,
    store_lanes,
)
from pgmdsl.kernels.tables.draw_sinks import flush_counts, record_states
from pgmdsl.kernels.tables.replica_exchange import draw_swap_mask, swap_levels, update_ladder_totals


@inline_always
def _shift_states(program: PairwiseProgram, chains: PairwiseState) -> None:
    """Add one random shift to every state of a chain, which leaves all couplings unchanged."""
    store_lanes(chains.leading_bits, 0, 0, draw_uniform16(chains.generators, int64(0)))
    shift = cast_lanes(
        (cast_lanes(load_lanes(chains.leading_bits, 0, 0), np.uint32) * program.state_count) >> 16,
        np.uint8,
    )
    if program.weights.shape[1] > 1:
        shift = fill_lanes(chains.leading_bits[0, 0] * program.state_count >> 16, np.uint8)
    for b in range(len(program.blocks)):
        position = program.blocks[b].position
        shifted = load_lanes(chains.state, 0, position) + shift
        store_lanes(
            chains.state,
            0,
            position,
            select_lanes(shifted < program.state_count, shifted, shifted - program.state_count),
        )


@inline_always
def _exchange_replicas(
    program: PairwiseProgram, chains: PairwiseState, totals: ChainTotals, parity: int
) -> None:
    for level in range(parity, len(chains.betas) - 1, 2):
        accepted = draw_swap_mask(
            chains.log_weights, chains.betas, level * LANES, chains.generators, int64(0)
        )
        for b in range(len(program.blocks)):
            position = program.blocks[b].position
            cold_values = load_lanes(chains.state, level, position)
            hot_values = load_lanes(chains.state, level + 1, position)
            store_lanes(
                chains.state, level, position, select_lanes(accepted, hot_values, cold_values)
            )
            store_lanes(
                chains.state, level + 1, position, select_lanes(accepted, cold_values, hot_values)
            )
        swap_levels(totals.visited_hottest, 0, level * LANES, accepted)
    update_ladder_totals(totals, chains.log_weights)


@inline_always
def _count_states(
    program: PairwiseProgram, chains: PairwiseState, counters: PairwiseCounters, totals: ChainTotals
) -> None:
    nonzero_count = program.state_count - 1
    for i in range(len(counters.blocks)):
        codes = load_lanes(chains.blocks, counters.blocks[i], 0)
        for k in range(nonzero_count):
            counts = load_lanes(totals.byte_counts, i * nonzero_count + k, 0)
            store_lanes(
                totals.byte_counts,
                i * nonzero_count + k,
                0,
                counts - extend_mask(codes == k + 1, np.uint8),
            )
    for t in range(len(counters.terms)):
        term = counters.terms[t]
        for lane in range(1 if program.weights.shape[1] > 1 else LANES):
            cell = int64(term.start)
            for i in range(term.first_link, term.end_link):
                cell += (
                    int64(chains.state[0, counters.links[i].variable + lane])
                    * counters.links[i].stride
                )
            totals.counts[cell, lane] += 1


@inline_always
def advance_chains(
    program: PairwiseProgram,
    chains: PairwiseState,
    key: NDArray[np.uint64],
    first_chain: int,
    start: int,
    stop: int,
    thin: int,
    weight_interval: int,
    should_shift: int,
    counters: PairwiseCounters,
    totals: ChainTotals,
    recorded_ids: NDArray[np.int64],
    out: Any,
    total_chain_count: int,
    draw_count: int,
) -> None:
    """Run sweeps `start` to `stop` of a segment, counting and recording every `thin`-th.

    Every `weight_interval`-th of those adds its log weight to the moments. If the lanes are the
    sites of one chain, `out` is [draw, variable].
    """
    level_count, unflushed_count = len(chains.betas), 0
    if start == 0:
        seed_generators(
            chains.generators, key, first_chain * STREAM_COUNT * LANES, int64(STREAM_COUNT * LANES)
        )
    for t in range(start, stop):
        is_counted = (t + 1) % thin == 0
        needs_log_weight = is_counted and (t // thin + 1) % weight_interval == 0
        for level in range(level_count):
            sweep_pairwise(program, chains, level)
            if needs_log_weight or level_count > 1:
                compute_log_weights(program, chains, level)
        if needs_log_weight:
            log_weights = load_lanes(chains.log_weights, 0, 0)
            store_lanes(chains.moments, 0, 0, load_lanes(chains.moments, 0, 0) + log_weights)
            store_lanes(
                chains.moments, 1, 0, load_lanes(chains.moments, 1, 0) + log_weights * log_weights
            )
        if level_count > 1:
            _exchange_replicas(program, chains, totals, t % 2)
        if should_shift:
            _shift_states(program, chains)
        if is_counted:
            _count_states(program, chains, counters, totals)
            unflushed_count += 1
            column = t // thin * total_chain_count + first_chain
            count = min(total_chain_count - first_chain, draw_count - column)
            if count > 0 and program.weights.shape[1] > 1:
                row, state = out[column], chains.state[0]
                for i in range(len(recorded_ids)):
                    row[i] = state[np.uint64(recorded_ids[i])]
            elif count > 0:
                record_states(chains.blocks, recorded_ids, min(count, LANES), out, column)
        if unflushed_count == 255 or (unflushed_count and t + 1 == stop):
            flush_counts(totals.byte_counts, totals.counts)
            unflushed_count = 0
    fence_stores()
