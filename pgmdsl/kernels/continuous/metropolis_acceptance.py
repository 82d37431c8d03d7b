"""Steps shared by all proposals: the energy and gradient at a point, and the Metropolis test."""

import math

import numpy as np

from pgmdsl.kernels.continuous.continuous_arrays import (
    GRADIENT,
    ChainState,
    Floats,
    MoveCall,
    Program,
    Sweep,
)
from pgmdsl.kernels.continuous.continuous_draws import call_routine
from pgmdsl.kernels.continuous.vector_maths import vector_math
from pgmdsl.kernels.simd.exp_log import exp2
from pgmdsl.kernels.simd.simd_random import draw_uniform32
from pgmdsl.kernels.simd.simd_vectors import (
    Vector,
    cast_lanes,
    force_inline,
    int64,
    load_lanes,
    no_force_inline,
    select_lanes,
    store_lanes,
)


@force_inline
def run_sweep_routine(program: Program, sweep: Sweep, chains: ChainState, routine: int) -> None:
    start, end = sweep.routines[routine, 0], sweep.routines[routine, 1]
    call_routine(program, start, end, chains.values, chains.generators)


@force_inline
def load_gradient(program: Program, chains: ChainState, row: int) -> Vector:
    """Load the gradient of `row`, or 0 if it is not finite: any force preserves the target."""
    return vector_math.finite(load_lanes(chains.values, row + program.gradient_offset, 0))


@force_inline
def compute_reference_energy(reference: Floats, i: int, position: Vector) -> Vector:
    deviation = position - reference[0, i]
    return deviation * deviation * (reference[1, i] * 0.5)


@force_inline
def temper_gradient(move: MoveCall, i: int, position: Vector, gradient: Vector) -> Vector:
    """Return the derivative of the level's energy in block row `i`, given that of the model's."""
    if move.beta == 1:
        return gradient
    reference_gradient = (position - move.reference[0, i]) * (
        move.reference[1, i] * (1 - move.beta)
    )
    return vector_math.fma(gradient, move.beta, reference_gradient)


@force_inline
def compute_log_density_ratio(sweep: Sweep, chains: ChainState, move: MoveCall) -> Vector:
    """Return the level's log density at the proposal, minus that at the current state.

    Working memory must hold the proposal, after the GRADIENT routine.
    """
    values, state, reference = chains.values, chains.state, move.reference
    old_energy = load_lanes(state, len(state) - 1, move.lane)
    log_ratio = (old_energy - load_lanes(values, sweep.energy_row, 0)) * move.beta
    for i in range(sweep.block_size if move.beta != 1 else 0):
        old = compute_reference_energy(reference, i, load_lanes(state, i, move.lane))
        new = compute_reference_energy(reference, i, load_lanes(values, sweep.state_rows[i], 0))
        log_ratio = log_ratio + (old - new) * (1 - move.beta)
    return log_ratio


@no_force_inline
def store_chain_state(program: Program, sweep: Sweep, chains: ChainState, lane: int) -> None:
    """Store the state in working memory as the chains' state, with its gradient and energy."""
    values, state, state_size = chains.values, chains.state, len(sweep.state_rows)
    run_sweep_routine(program, sweep, chains, int64(GRADIENT))
    for i in range(state_size):
        store_lanes(state, i, lane, load_lanes(values, sweep.state_rows[i], 0))
    for i in range(sweep.block_size):
        store_lanes(
            state, state_size + i, lane, load_gradient(program, chains, sweep.state_rows[i])
        )
    store_lanes(state, state_size + sweep.block_size, lane, load_lanes(values, sweep.energy_row, 0))


@force_inline
def accept_or_reject(
    program: Program,
    sweep: Sweep,
    chains: ChainState,
    move: MoveCall,
    log_ratio: Vector,
    row_count: int,
) -> Vector:
    """Accept the proposal's first `row_count` rows with probability min(1, e^log_ratio).

    Return that probability. Working memory holds the proposal on entry, and the new state on exit.
    """
    values, state, state_size = chains.values, chains.state, len(sweep.state_rows)
    energy, lane = load_lanes(values, sweep.energy_row, 0), move.lane
    log_ratio = select_lanes(
        energy > -math.inf, select_lanes(log_ratio > 0.0, 0.0, log_ratio), -math.inf
    )
    probability = exp2(cast_lanes(log_ratio * (1 / math.log(2)), np.float32))
    accepted = draw_uniform32(chains.generators, int64(0)) < probability
    for i in range(row_count):
        row = sweep.state_rows[i]
        position = select_lanes(accepted, load_lanes(values, row, 0), load_lanes(state, i, lane))
        store_lanes(state, i, lane, position)
        store_lanes(values, row, 0, position)
        if i < sweep.block_size:
            old_gradient = load_lanes(state, state_size + i, lane)
            store_lanes(
                state,
                state_size + i,
                lane,
                select_lanes(accepted, load_gradient(program, chains, row), old_gradient),
            )
    store_lanes(
        state,
        len(state) - 1,
        lane,
        select_lanes(accepted, energy, load_lanes(state, len(state) - 1, lane)),
    )
    total = load_lanes(chains.acceptance, move.move_index, lane) + cast_lanes(
        probability, np.float64
    )
    store_lanes(chains.acceptance, move.move_index, lane, total)
    return probability
