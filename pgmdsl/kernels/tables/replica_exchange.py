"""Parallel tempering: replica exchange between adjacent temperature levels."""

import math
from typing import Any

import numpy as np

from pgmdsl.kernels.kernel_arrays import LANES, ChainTotals, Lanes, Program
from pgmdsl.kernels.simd.exp_log import exp2
from pgmdsl.kernels.simd.simd_random import draw_uniform32
from pgmdsl.kernels.simd.simd_vectors import (
    Vector,
    cast_lanes,
    count_set_bits,
    fill_lanes,
    force_inline,
    int64,
    load_lanes,
    pack_mask,
    select_lanes,
    store_lanes,
)
from pgmdsl.kernels.tables.log_weights import add_log_weights, reset_weights


@force_inline
def swap_levels(array: Any, row: int, cold_lane: int, accepted: Vector) -> None:
    cold_values = load_lanes(array, row, cold_lane)
    hot_values = load_lanes(array, row, cold_lane + LANES)
    store_lanes(array, row, cold_lane, select_lanes(accepted, hot_values, cold_values))
    store_lanes(array, row, cold_lane + LANES, select_lanes(accepted, cold_values, hot_values))


@force_inline
def draw_swap_mask(
    log_weights: Any, betas: Any, cold_lane: int, generators: Any, stream: int
) -> Vector:
    """Return the lanes in which the level at `cold_lane` swaps with the next hotter level."""
    beta_delta = np.float64(betas[cold_lane // LANES]) - betas[cold_lane // LANES + 1]
    log_ratio = (
        load_lanes(log_weights, 0, cold_lane + LANES) - load_lanes(log_weights, 0, cold_lane)
    ) * beta_delta
    return draw_uniform32(generators, stream) < exp2(
        cast_lanes(select_lanes(log_ratio < 0, log_ratio, 0), np.float32)
    )


@force_inline
def update_ladder_totals(totals: ChainTotals, log_weights: Any) -> None:
    """Accumulate each level's log weights, and count round trips from the hottest level."""
    width, sums = log_weights.shape[1], totals.log_weights
    for lane in range(0, width, LANES):
        store_lanes(sums, 0, lane, load_lanes(sums, 0, lane) + load_lanes(log_weights, 0, lane))
    totals.round_trips[0] += count_set_bits(
        pack_mask(load_lanes(totals.visited_hottest, 0, 0) == 1)
    )
    store_lanes(totals.visited_hottest, 0, 0, fill_lanes(0, np.uint8))
    store_lanes(totals.visited_hottest, 0, width - LANES, fill_lanes(1, np.uint8))


@force_inline
def exchange_replicas(
    program: Program,
    hot_program: Program,
    chain_step_count: int,
    lanes: Lanes,
    totals: ChainTotals,
    parity: int,
) -> None:
    """Propose swaps of the first `chain_step_count` steps' variables between pairs of levels.

    `parity` selects the even or odd pairs; alternating it keeps a state moving in one direction.
    `hot_program` has small weights instead of zeros, so only a feasible state may enter the coldest
    level.
    """
    width, weights = lanes.state.shape[1], lanes.log_weights
    reset_weights(lanes, width)
    add_log_weights(program, lanes, int64(LANES), int64(LANES if parity else 2 * LANES))
    is_feasible = load_lanes(weights, 0, LANES) > -math.inf
    for lane in range(0, width, LANES):
        store_lanes(weights, 0, lane, load_lanes(lanes.noisy_log_weights, 0, lane))
    add_log_weights(hot_program, lanes, int64(0), width)
    for cold_lane in range(parity * LANES, width - LANES, 2 * LANES):
        accepted = draw_swap_mask(weights, lanes.betas, cold_lane, lanes.generators, cold_lane)
        if cold_lane == 0:
            accepted = accepted & is_feasible
        for s in range(chain_step_count):
            swap_levels(lanes.state, program.steps[s].variable, cold_lane, accepted)
        swap_levels(totals.visited_hottest, 0, cold_lane, accepted)
    update_ladder_totals(totals, weights)
