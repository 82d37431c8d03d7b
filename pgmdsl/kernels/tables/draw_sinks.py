"""Sinks for draws: the caller's array, or counts, which take constant memory."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgmdsl.kernels.kernel_arrays import LANES, Counters, Lanes, Program
from pgmdsl.kernels.simd.exp_log import MIN_LOG2_WEIGHT, exp2
from pgmdsl.kernels.simd.simd_vectors import (
    cast_lanes,
    count_set_bits,
    fill_lanes,
    force_inline,
    load_lanes,
    pack_mask,
    reduce_max,
    reduce_sum,
    select_lanes,
    select_max,
    store_lanes,
    stream_lanes,
)
from pgmdsl.kernels.tables.table_sweep import (
    compute_byte_rows,
    compute_relative_weights,
    compute_rows,
)

# up to this, a vector comparison per cell is faster than a scalar step per lane
_MAX_VECTOR_CELLS = 24
_CACHE_BYTES = 2**20


@force_inline
def record_states(
    state: Any, recorded_ids: NDArray[np.int64], lane_count: int, out: Any, column: int
) -> None:
    """Copy `state[recorded_ids, :lane_count]` to `out[:, column:]`.

    The kernel must call `fence_stores` afterwards.
    """
    vector_end = lane_count - lane_count % LANES
    # A large output would evict the tables from the CPU cache.
    if column % LANES == 0 and out.size > _CACHE_BYTES:
        for row, v in enumerate(recorded_ids):
            for lane in range(0, vector_end, LANES):
                stream_lanes(out, row, column + lane, load_lanes(state, v, lane))
    else:
        for row, v in enumerate(recorded_ids):
            for lane in range(0, vector_end, LANES):
                store_lanes(out, row, column + lane, load_lanes(state, v, lane))
    if vector_end < lane_count:
        for row, v in enumerate(recorded_ids):
            for lane in range(vector_end, lane_count):
                out[row, column + lane] = state[v, lane]


@force_inline
def _find_cells(counters: Counters, term: Any, lanes: Lanes, lane_count: int) -> None:
    for lane in range(0, lane_count, LANES):
        store_lanes(
            lanes.cells, 0, lane, compute_rows(counters.links, term, lanes.state, lane, np.uint16)
        )


@force_inline
def count_draws(
    counters: Counters, lanes: Lanes, lane_count: int, sums: NDArray[np.float64]
) -> None:
    """Add to `sums[0, cell]` the number of lanes in that cell."""
    vector_end = lane_count - lane_count % LANES
    for t in range(len(counters.terms)):
        term = counters.terms[t]
        _find_cells(counters, term, lanes, lane_count)
        scalar_start = vector_end if term.rows <= 4 * _MAX_VECTOR_CELLS else 0
        if scalar_start:
            nonzero_count = 0
            for cell in range(1, term.rows):
                match_count = 0
                for lane in range(0, vector_end, LANES):
                    match_count += count_set_bits(
                        pack_mask(load_lanes(lanes.cells, 0, lane) == cell)
                    )
                sums[0, term.start + cell] += match_count
                nonzero_count += match_count
            sums[0, term.start] += vector_end - nonzero_count
        for lane in range(scalar_start, lane_count):
            sums[0, term.start + lanes.cells[0, lane]] += 1


@force_inline
def count_weighted_draws(
    counters: Counters, lanes: Lanes, lane_count: int, sums: NDArray[np.float64], scale: float
) -> float:
    """Add each cell's weights to `sums[0]` and their squares to `sums[1]`.

    The sums are in units of 2^scale, which rises to the largest weight so far and is returned.
    """
    lane_maxima = fill_lanes(-math.inf, np.float64)
    for lane in range(0, lane_count, LANES):
        lane_maxima = select_max(lane_maxima, load_lanes(lanes.log_weights, 0, lane))
    max_log_weight = reduce_max(lane_maxima)
    if max_log_weight == -math.inf:
        return scale
    if max_log_weight > scale:
        rescale_factor = math.exp((scale - max_log_weight) * math.log(2))
        for cell in range(sums.shape[1]):
            sums[0, cell] *= rescale_factor
            sums[1, cell] *= rescale_factor * rescale_factor
        scale = max_log_weight
    weights = lanes.scaled_weights
    for lane in range(0, lane_count, LANES):
        log_weight = cast_lanes(load_lanes(lanes.log_weights, 0, lane) - scale, np.float32)
        weight = select_lanes(log_weight > MIN_LOG2_WEIGHT, exp2(log_weight), 0)
        store_lanes(weights, 0, lane, weight)
        store_lanes(weights, 1, lane, weight * weight)
    for t in range(len(counters.terms)):
        term = counters.terms[t]
        _find_cells(counters, term, lanes, lane_count)
        if term.rows <= _MAX_VECTOR_CELLS:
            for cell in range(term.rows):
                sum1, sum2 = fill_lanes(0, np.float32), fill_lanes(0, np.float32)
                for lane in range(0, lane_count, LANES):
                    is_in_cell = load_lanes(lanes.cells, 0, lane) == cell
                    sum1 = select_lanes(is_in_cell, sum1 + load_lanes(weights, 0, lane), sum1)
                    sum2 = select_lanes(is_in_cell, sum2 + load_lanes(weights, 1, lane), sum2)
                sums[0, term.start + cell] += reduce_sum(sum1)
                sums[1, term.start + cell] += reduce_sum(sum2)
        else:
            for lane in range(lane_count):
                sums[0, term.start + lanes.cells[0, lane]] += weights[0, lane]
                sums[1, term.start + lanes.cells[0, lane]] += weights[1, lane]
    return scale


@force_inline
def count_chain_states(
    counters: Counters, lanes: Lanes, lane_count: int, byte_counts: NDArray[np.uint8]
) -> None:
    """Add 1 to `byte_counts[cell, lane]` for each lane's cell."""
    for t in range(len(counters.terms)):
        term = counters.terms[t]
        if term.rows <= _MAX_VECTOR_CELLS:
            for lane in range(0, lane_count, LANES):
                cells = compute_byte_rows(counters.links, term, lanes.state, lane)
                for cell in range(term.rows):
                    cell_counts = load_lanes(byte_counts, term.start + cell, lane)
                    store_lanes(
                        byte_counts,
                        term.start + cell,
                        lane,
                        select_lanes(cells == cell, cell_counts + 1, cell_counts),
                    )
        else:
            _find_cells(counters, term, lanes, lane_count)
            for lane in range(lane_count):
                byte_counts[term.start + lanes.cells[0, lane], lane] += 1


@force_inline
def add_conditionals(
    program: Program, counters: Counters, lanes: Lanes, lane_count: int, counts: NDArray[np.float64]
) -> None:
    """Add each state's probability given the other variables to `counts` (Rao-Blackwellisation).

    This has the mean of counting with less variance, and covers states that are never drawn.
    """
    weights = lanes.weights
    for i in range(len(counters.averaged_steps)):
        step, offset = program.steps[counters.averaged_steps[i, 0]], counters.averaged_steps[i, 1]
        for lane in range(0, lane_count, LANES):
            compute_relative_weights(program, step, lanes, lane)
            weight_sum = fill_lanes(0, np.float32)
            for k in range(step.states):
                weight_sum = weight_sum + load_lanes(weights, k, 0)
            normaliser = fill_lanes(1, np.float32) / weight_sum
            for k in range(step.states):
                weight, cell = load_lanes(weights, k, 0), counters.cells[offset + k]
                probability = cast_lanes(
                    select_lanes(weight > 2 ** (MIN_LOG2_WEIGHT + 1), weight * normaliser, 0),
                    np.float64,
                )
                store_lanes(counts, cell, lane, load_lanes(counts, cell, lane) + probability)


@force_inline
def flush_counts(byte_counts: NDArray[np.uint8], counts: NDArray[np.float64]) -> None:
    """Move the byte counts into `counts`, before they can overflow."""
    for cell in range(byte_counts.shape[0]):
        for lane in range(0, byte_counts.shape[1], LANES):
            cell_counts = cast_lanes(load_lanes(byte_counts, cell, lane), np.float64)
            store_lanes(counts, cell, lane, load_lanes(counts, cell, lane) + cell_counts)
            store_lanes(byte_counts, cell, lane, fill_lanes(0, np.uint8))
