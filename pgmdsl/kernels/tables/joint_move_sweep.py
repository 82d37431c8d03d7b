"""Joint moves of a variable and its deterministic descendants, which block single-site moves."""

from typing import Any

import numpy as np

from pgmdsl.kernels.kernel_arrays import LANES, DeterministicMoves, Lanes, Program
from pgmdsl.kernels.simd.exp_log import exp2
from pgmdsl.kernels.simd.simd_random import draw_uniform16, draw_uniform32
from pgmdsl.kernels.simd.simd_vectors import (
    bitcast_lanes,
    cast_lanes,
    fill_lanes,
    int64,
    load_lanes,
    no_force_inline,
    select_lanes,
    store_lanes,
)
from pgmdsl.kernels.simd.table_lookup import look_up_lanes
from pgmdsl.kernels.tables.noisy_likelihood import add_strengths, compute_log2_likelihood
from pgmdsl.kernels.tables.table_sweep import compute_rows


@no_force_inline
def _compute_log_weight(
    program: Program,
    moves: DeterministicMoves,
    move: Any,
    lanes: Lanes,
    lane: int,
    strengths: Any,
    row: int,
) -> None:
    log_weight = fill_lanes(0, np.float32)
    for i in range(move.first_term, move.end_term):
        term = program.terms[program.first_weight_term + moves.term_ids[i]]
        index = compute_rows(program.links, term, lanes.state, lane, np.uint32)
        log_weight = log_weight + look_up_lanes(program.tables_f32, term.start, term.rows, index)
    for i in range(move.first_link, move.end_link):
        log_weight = log_weight + compute_log2_likelihood(
            moves, strengths, moves.observation_ids[i]
        )
    store_lanes(lanes.weights, row, 0, log_weight)


@no_force_inline
def run_joint_moves(
    program: Program,
    moves: DeterministicMoves,
    lanes: Lanes,
    scratch: Any,
    strengths: Any,
    start: int,
    stop: int,
) -> None:
    """Propose another state for each move's variable, and accept it by Barker's rule."""
    state = lanes.state
    for lane in range(start, stop, LANES):
        for observation in range(len(strengths)):
            store_lanes(strengths, observation, 0, fill_lanes(0, np.float64))
        for m in range(len(moves.moves)):
            add_strengths(moves, moves.moves[m], lanes, lane, strengths, 1.0)
        for m in range(len(moves.moves)):
            move = moves.moves[m]
            _compute_log_weight(program, moves, move, lanes, lane, strengths, int64(0))
            add_strengths(moves, move, lanes, lane, strengths, -1.0)
            old_code = cast_lanes(load_lanes(state, move.variable, lane), np.uint32)
            new_code = old_code + 1
            if move.states > 2:  # the proposal must be exactly symmetric
                u = cast_lanes(draw_uniform16(lanes.generators, lane), np.uint32)
                step = (((u >> 1) * (move.states - 1)) >> 15) + 1
                new_code = old_code + select_lanes(
                    (u & 1) > 0, step, fill_lanes(move.states, np.uint32) - step
                )
            new_code = select_lanes(new_code < move.states, new_code, new_code - move.states)
            store_lanes(state, move.variable, lane, cast_lanes(new_code, state.dtype))
            for i in range(move.first_rule, move.end_rule):
                rule = moves.rules[moves.rule_ids[i]]
                old_value = cast_lanes(load_lanes(state, rule.variable, lane), np.uint32)
                store_lanes(scratch, i - move.first_rule, 0, bitcast_lanes(old_value, np.float32))
                index = compute_rows(moves.links, rule, state, lane, np.uint32)
                new_value = look_up_lanes(moves.results, rule.start, rule.rows, index)
                store_lanes(state, rule.variable, lane, cast_lanes(new_value, state.dtype))
            add_strengths(moves, move, lanes, lane, strengths, 1.0)
            _compute_log_weight(program, moves, move, lanes, lane, strengths, int64(1))
            add_strengths(moves, move, lanes, lane, strengths, -1.0)
            log_ratio = (
                load_lanes(lanes.weights, 1, 0) - load_lanes(lanes.weights, 0, 0)
            ) * lanes.betas[lane // LANES]
            e = exp2(select_lanes(log_ratio > 0, fill_lanes(0, np.float32) - log_ratio, log_ratio))
            accepted = (draw_uniform32(lanes.generators, lane) * (e + 1) < e) ^ (log_ratio > 0)
            store_lanes(
                state,
                move.variable,
                lane,
                cast_lanes(select_lanes(accepted, new_code, old_code), state.dtype),
            )
            add_strengths(moves, move, lanes, lane, strengths, 1.0)
            for i in range(move.first_rule, move.end_rule):
                v = moves.rules[moves.rule_ids[i]].variable
                saved_value = cast_lanes(
                    bitcast_lanes(load_lanes(scratch, i - move.first_rule, 0), np.uint32),
                    state.dtype,
                )
                store_lanes(
                    state, v, lane, select_lanes(accepted, load_lanes(state, v, lane), saved_value)
                )
        log_weight = fill_lanes(0, np.float64)
        for observation in range(len(strengths)):
            log_weight = log_weight + cast_lanes(
                compute_log2_likelihood(moves, strengths, observation), np.float64
            )
        store_lanes(lanes.noisy_log_weights, 0, lane, log_weight)
