"""Drawing one variable in every lane: the inner loop of every sampler.

`_draw_lane_f64` defines a draw: invert the cumulative distribution at a uniform number, in float64.
The vector code uses only that number's first 16 bits and rounded tables, and defers the few lanes
whose result is ambiguous. So rounding never affects a draw: a probability of 1e-12 stays 1e-12, and
a state of probability 0 is never drawn.
"""

import math
from typing import Any

import numpy as np

from pgmdsl.kernels.kernel_arrays import (
    BYTE_TABLE_SIZE,
    LANES,
    THRESHOLD_SCALE,
    Lanes,
    Program,
    Records,
)
from pgmdsl.kernels.simd.exp_log import exp2, log2
from pgmdsl.kernels.simd.simd_random import draw_uniform16, extend_uniform
from pgmdsl.kernels.simd.simd_vectors import (
    Vector,
    bitcast_lanes,
    cast_lanes,
    count_set_bits,
    extend_mask,
    fill_lanes,
    force_inline,
    load_lanes,
    no_force_inline,
    pack_mask,
    select_max,
    store_lanes,
)
from pgmdsl.kernels.simd.table_lookup import look_up_lanes, prefers_byte_lookup


@force_inline
def compute_rows(links: Records, term: Any, state: Any, lane: int, dtype: Any) -> Vector:
    """Return the row of `term` that each lane's state selects."""
    row = fill_lanes(0, dtype)
    for i in range(term.first_link, term.end_link):
        row = row + cast_lanes(load_lanes(state, links[i].variable, lane), dtype) * links[i].stride
    return row


@force_inline
def compute_byte_rows(links: Records, term: Any, state: Any, lane: int) -> Vector:
    """Return `compute_rows` as bytes. No byte carries, so two lanes are multiplied as one word."""
    row = bitcast_lanes(fill_lanes(0, np.uint8), np.uint16)
    for i in range(term.first_link, term.end_link):
        codes = cast_lanes(load_lanes(state, links[i].variable, lane), np.uint8)
        row = row + bitcast_lanes(codes, np.uint16) * links[i].stride
    return bitcast_lanes(row, np.uint8)


@force_inline
def _draw_by_threshold_bytes(
    program: Program, step: Any, lanes: Lanes, start: int, stop: int
) -> Any:
    """Draw as `_draw_by_thresholds` does, with each threshold split into high and low bytes."""
    term, state, any_ambiguous = program.terms[step.first_term], lanes.state, np.uint64(0)
    variable, depth, row_count = step.variable, np.int64(step.levels), np.int64(term.rows)
    length, table = (row_count << depth) - row_count, program.threshold_bytes
    high_offset = 2 * (step.tree + length)
    for lane in range(start, stop, LANES):
        u = draw_uniform16(lanes.generators, lane)
        high, low = cast_lanes(u >> 8, np.uint8), cast_lanes(u, np.uint8)
        node = compute_byte_rows(program.links, term, state, lane)
        ambiguous = fill_lanes(0, np.uint8)
        offset, size = high_offset, row_count
        for _ in range(depth):
            threshold_high = look_up_lanes(table, offset, size, node)
            threshold_low = look_up_lanes(table, offset + length, size, node)
            is_tied = high == threshold_high
            ambiguous = ambiguous | extend_mask(is_tied & (low == threshold_low), np.uint8)
            node = (
                node
                + node
                - extend_mask((high > threshold_high) | (is_tied & (low > threshold_low)), np.uint8)
            )
            offset += size
            size += size
        store_lanes(state, variable, lane, cast_lanes(node & ((1 << depth) - 1), state.dtype))
        any_ambiguous |= _defer_ambiguous(lanes, lane, pack_mask(ambiguous > 127), u)
    return any_ambiguous


@force_inline
def _draw_by_thresholds(program: Program, step: Any, lanes: Lanes, start: int, stop: int) -> Any:
    """Binary-search one table's cumulative probabilities. Return nonzero if a lane is ambiguous."""
    term, state, any_ambiguous = program.terms[step.first_term], lanes.state, np.uint64(0)
    # Read the fields once: LLVM must assume that each store below could alias them.
    variable, depth, tree, row_count = step.variable, step.levels, step.tree, term.rows
    for lane in range(start, stop, LANES):
        u = draw_uniform16(lanes.generators, lane)
        node = compute_rows(program.links, term, state, lane, np.uint16)
        offset, size, ambiguous = np.int64(tree), np.int64(row_count), np.uint64(0)
        if depth == 1:
            threshold = look_up_lanes(program.thresholds, offset, size, node)
            ambiguous = pack_mask(u == threshold)
            store_lanes(state, variable, lane, cast_lanes(u > threshold, state.dtype))
        else:
            for _ in range(depth):
                threshold = look_up_lanes(program.thresholds, offset, size, node)
                ambiguous |= pack_mask(u == threshold)
                node = node + node - extend_mask(u > threshold, np.uint16)
                offset += size
                size += size
            store_lanes(state, variable, lane, cast_lanes(node, state.dtype) & ((1 << depth) - 1))
        any_ambiguous |= _defer_ambiguous(lanes, lane, ambiguous, u)
    return any_ambiguous


@force_inline
def _defer_ambiguous(lanes: Lanes, lane: int, ambiguous: Any, u: Vector) -> Any:
    """Save the ambiguous lanes for after the loop, which a call inside it would slow."""
    if ambiguous:
        lanes.ambiguous_masks[lane // LANES] = ambiguous
        store_lanes(lanes.leading_bits, 0, lane, u)
    return ambiguous


@force_inline
def compute_relative_weights(program: Program, step: Any, lanes: Lanes, lane: int) -> None:
    """Fill `lanes.weights` with each state's weight over the maximum, then log2 of the maximum."""
    weights, state_count = lanes.weights, np.int64(step.states)
    for k in range(state_count):
        store_lanes(weights, k, 0, fill_lanes(0, np.float32))
    for t in range(step.first_term, step.end_term):
        term = program.terms[t]
        if prefers_byte_lookup() and term.rows <= BYTE_TABLE_SIZE:
            row = cast_lanes(compute_byte_rows(program.links, term, lanes.state, lane), np.uint32)
        else:
            row = compute_rows(program.links, term, lanes.state, lane, np.uint32)
        for k in range(state_count):
            entry = look_up_lanes(program.tables_f32, term.start + k * term.rows, term.rows, row)
            store_lanes(weights, k, 0, load_lanes(weights, k, 0) + entry)
    max_log_weight, beta = load_lanes(weights, 0, 0), lanes.betas[lane // LANES]
    for k in range(1, state_count):
        max_log_weight = select_max(max_log_weight, load_lanes(weights, k, 0))
    for k in range(state_count):
        store_lanes(weights, k, 0, exp2((load_lanes(weights, k, 0) - max_log_weight) * beta))
    store_lanes(weights, state_count, 0, max_log_weight * beta)


@force_inline
def _draw_by_product(program: Program, step: Any, lanes: Lanes, lane: int) -> Any:
    """Multiply the terms, and search their cumulative sum. Return the ambiguous-lane mask."""
    compute_relative_weights(program, step, lanes, lane)
    weights, state_count = lanes.weights, np.int64(step.states)
    max_log_weight, total = load_lanes(weights, state_count, 0), fill_lanes(0, np.float32)
    for k in range(state_count):
        total = total + load_lanes(weights, k, 0)
        store_lanes(weights, k, 0, total)
    if step.adds_weight:
        log_total = cast_lanes(max_log_weight + log2(total), np.float64)
        store_lanes(lanes.log_weights, 0, lane, load_lanes(lanes.log_weights, 0, lane) + log_total)

    # `tolerance` covers the bits of u after the first 16, and all rounding. A term's error is at
    # most 2^-24 of the partial sum, which only decreases, so for a state of non-negligible weight
    # that sum is near `max_log_weight` at worst.
    term_count = np.int64(step.end_term) - step.first_term
    rounding_error = (max_log_weight - (2 + state_count // 4)) * (-(term_count + 1) * 2.0**-23) + (
        state_count + 16
    ) * 2.0**-23
    u = draw_uniform16(lanes.generators, lane)
    tolerance = total * (rounding_error + 0.5 / THRESHOLD_SCALE)
    target = total * ((cast_lanes(u, np.float32) + 0.5) * (1 / THRESHOLD_SCALE))
    low, high = target - tolerance, target + tolerance
    code, ambiguous = fill_lanes(0, np.uint16), np.uint64(0)
    for k in range(state_count - 1):
        cumulative = load_lanes(weights, k, 0)
        is_below = cumulative < low
        code = code - extend_mask(is_below, np.uint16)
        ambiguous |= pack_mask(is_below ^ (cumulative < high))
    store_lanes(lanes.state, step.variable, lane, cast_lanes(code, lanes.state.dtype))
    # A proposal can have no possible state. That lane has weight 0, so any state is valid.
    return _defer_ambiguous(lanes, lane, ambiguous & pack_mask(max_log_weight > -math.inf), u)


@force_inline
def _draw_lane_f64(program: Program, step: Any, lanes: Lanes, lane: int) -> None:
    """Draw one lane in full precision."""
    weights, state_count = lanes.weights_f64, np.int64(step.states)
    for k in range(state_count):
        weights[k] = 0.0
    for t in range(step.first_term, step.end_term):
        term = program.terms[t]
        entry = np.int64(term.start)
        for i in range(term.first_link, term.end_link):
            entry += (
                np.int64(lanes.state[program.links[i].variable, lane]) * program.links[i].stride
            )
        for k in range(state_count):
            weights[k] += program.tables_f64[entry + k * term.rows]
    max_log_weight, total = -math.inf, 0.0
    for k in range(state_count):
        max_log_weight = weights[k] if weights[k] > max_log_weight else max_log_weight
    for k in range(state_count):
        weights[k] = math.exp(
            (weights[k] - max_log_weight) * lanes.betas[lane // LANES] * math.log(2)
        )
        total += weights[k]
    remainder, code = total * extend_uniform(lanes.generators, lane, lanes.leading_bits[0, lane]), 0
    for k in range(state_count):
        if weights[k] > 0 and remainder >= 0:
            code = k
            remainder -= weights[k]
    lanes.state[step.variable, lane] = code


@no_force_inline
def _resolve_ambiguous(program: Program, step: Any, lanes: Lanes) -> None:
    for vector in range(len(lanes.ambiguous_masks)):
        ambiguous = lanes.ambiguous_masks[vector]
        lanes.ambiguous_masks[vector] = 0
        while ambiguous:
            decremented = ambiguous - np.uint64(1)
            _draw_lane_f64(
                program, step, lanes, vector * LANES + count_set_bits(~ambiguous & decremented)
            )
            ambiguous &= decremented


@no_force_inline
def run_sweep(
    program: Program, first_step: int, end_step: int, lanes: Lanes, start: int, stop: int
) -> None:
    """Run steps `first_step` to `end_step` in lanes `start` to `stop`, in whole vectors."""
    for s in range(first_step, end_step):
        step, ambiguous = program.steps[s], np.uint64(0)
        if step.is_skipped:
            continue
        if step.levels and step.is_byte_indexed and prefers_byte_lookup():
            ambiguous = _draw_by_threshold_bytes(program, step, lanes, start, stop)
        elif step.levels:
            ambiguous = _draw_by_thresholds(program, step, lanes, start, stop)
        else:
            for lane in range(start, stop, LANES):
                ambiguous |= _draw_by_product(program, step, lanes, lane)
        if ambiguous:
            _resolve_ambiguous(program, step, lanes)
