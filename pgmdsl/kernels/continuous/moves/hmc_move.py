"""MALA, written as one leapfrog step from a new momentum. With more steps it is HMC."""

import math

import numpy as np

from pgmdsl.kernels.continuous.continuous_arrays import (
    GRADIENT,
    ChainState,
    MoveCall,
    Program,
    Sweep,
)
from pgmdsl.kernels.continuous.continuous_draws import FULL_MASK, check_lanes
from pgmdsl.kernels.continuous.metropolis_acceptance import (
    accept_or_reject,
    compute_log_density_ratio,
    load_gradient,
    run_sweep_routine,
    temper_gradient,
)
from pgmdsl.kernels.continuous.random_variates import draw_normal
from pgmdsl.kernels.continuous.vector_maths import vector_math
from pgmdsl.kernels.simd.simd_vectors import (
    Vector,
    cast_lanes,
    fill_lanes,
    force_inline,
    inline_always,
    int64,
    load_lanes,
    no_force_inline,
    pack_mask,
    select_lanes,
    store_lanes,
)

_MALA_TARGET_RATE, _HMC_TARGET_RATE = 0.574, 0.75  # the optimal acceptance rates in high dimensions
_MAX_STEP_SIZE = 4.0
# The step size's factor in each sweep. Short steps leave regions that are far narrower than the
# rest of the distribution, and long steps cross heavy tails.
_JITTER = np.ones(64)
_JITTER[5::10] = 1 / 4, 1 / 16, 3, 1 / 64, 1 / 4, 1 / 512


# The parameters. A rate is 0 unless adapting. The largest scale of each block row comes last.
_MAX_LEAPFROG_STEPS, _STEP_RATE, _SCALE_RATE, _MAX_SCALES = range(4)


@force_inline
def _get_step_size(
    chains: ChainState, scale_rate: float, i: int, lane: int, step: Vector
) -> Vector:
    """Return `step` times the scale of row `i`, which a level's chains share unless it adapts."""
    return (
        step * load_lanes(chains.scales, i, lane) if scale_rate else step * chains.scales[i, lane]
    )


@inline_always
def run_move(program: Program, sweep: Sweep, chains: ChainState, move: MoveCall) -> None:
    values, momenta, state, scales = chains.values, chains.scratch, chains.state, chains.scales
    block_size, state_size = sweep.block_size, len(sweep.state_rows)
    lane, t, max_steps = move.lane, move.sweep_index, int64(move.parameters[_MAX_LEAPFROG_STEPS])
    step_rate, scale_rate = move.parameters[_STEP_RATE], move.parameters[_SCALE_RATE]
    jitter = 1.0 if step_rate else _JITTER[t % len(_JITTER)]
    step, kinetic = load_lanes(scales, block_size, lane) * jitter, fill_lanes(0.0, np.float64)
    for i in range(block_size):
        position = load_lanes(state, i, lane)
        size = _get_step_size(chains, scale_rate, i, lane, step)
        force = temper_gradient(move, i, position, load_lanes(state, state_size + i, lane))
        z = draw_normal(chains.generators)
        momentum, kinetic = vector_math.fma(size * -0.5, force, z), vector_math.fma(z, z, kinetic)
        store_lanes(momenta, i, 0, momentum)
        store_lanes(values, sweep.state_rows[i], 0, vector_math.fma(size, momentum, position))
    # a fixed length would resonate with some scale
    for remaining_steps in range(t * 7 % max_steps, -1, -1):
        run_sweep_routine(program, sweep, chains, int64(GRADIENT))
        for i in range(block_size if remaining_steps else 0):
            position = load_lanes(values, sweep.state_rows[i], 0)
            size = _get_step_size(chains, scale_rate, i, lane, step)
            force = temper_gradient(
                move, i, position, load_gradient(program, chains, sweep.state_rows[i])
            )
            momentum = load_lanes(momenta, i, 0) - size * force
            store_lanes(momenta, i, 0, momentum)
            store_lanes(values, sweep.state_rows[i], 0, vector_math.fma(size, momentum, position))

    new_energy = load_lanes(values, sweep.energy_row, 0)
    if move.check_nan and jitter <= 1 and pack_mask(new_energy > -math.inf) != FULL_MASK:
        _check_energy(sweep, chains, new_energy)
    log_ratio = compute_log_density_ratio(sweep, chains, move)
    for i in range(block_size):
        position = load_lanes(values, sweep.state_rows[i], 0)
        gradient = load_gradient(program, chains, sweep.state_rows[i])
        size = _get_step_size(chains, scale_rate, i, lane, step)
        force = temper_gradient(move, i, position, gradient)
        momentum = vector_math.fma(size * -0.5, force, load_lanes(momenta, i, 0))
        kinetic = kinetic - momentum * momentum
        if scale_rate:
            _adapt_scale(sweep, chains, move, i, force, new_energy - new_energy == 0.0)
    # While scales adapt, a chain may be far in the tail, so accept any large drop in energy.
    is_large_descent = log_ratio > (block_size + 10.0 if scale_rate else math.inf)
    log_ratio = select_lanes(is_large_descent, log_ratio, log_ratio + kinetic * 0.5)
    probability = accept_or_reject(program, sweep, chains, move, log_ratio, block_size)
    if step_rate:
        target_rate = _MALA_TARGET_RATE if max_steps == 1 else _HMC_TARGET_RATE
        step = step * vector_math.exp(
            (cast_lanes(probability, np.float64) - target_rate) * step_rate
        )
        store_lanes(
            scales, block_size, lane, select_lanes(step > _MAX_STEP_SIZE, _MAX_STEP_SIZE, step)
        )


@no_force_inline
def _adapt_scale(
    sweep: Sweep, chains: ChainState, move: MoveCall, i: int, force: Vector, is_valid: Vector
) -> None:
    """Adapt the scale of row `i` so that a move changes the force as much as the position.

    For a normal that scale is its sd, at any distance from the mean.
    """
    state, lane, max_scale = chains.state, move.lane, move.parameters[_MAX_SCALES + i]
    scale, scale_rate = load_lanes(chains.scales, i, lane), move.parameters[_SCALE_RATE]
    position = load_lanes(state, i, lane)
    position_change = (
        vector_math.abs(load_lanes(chains.values, sweep.state_rows[i], 0) - position) / scale
    )
    old_force = temper_gradient(
        move, i, position, load_lanes(state, len(sweep.state_rows) + i, lane)
    )
    force_change = vector_math.abs(force - old_force) * scale
    # A move too small to change the position means that the scale must grow.
    adjustment = select_lanes(
        position_change == 0.0,
        1.0,
        vector_math.finite((position_change - force_change) / (position_change + force_change)),
    )
    scale = scale * vector_math.exp(select_lanes(is_valid, adjustment, -0.2) * scale_rate)
    store_lanes(chains.scales, i, lane, select_lanes(scale > max_scale, max_scale, scale))


@no_force_inline
def _check_energy(sweep: Sweep, chains: ChainState, energy: Vector) -> None:
    """Snapshot a lane of invalid `energy`, unless its momentum is large enough to overflow."""
    squared_momentum = fill_lanes(0.0, np.float64)
    for i in range(sweep.block_size):
        squared_momentum = squared_momentum + load_lanes(chains.scratch, i, 0) * load_lanes(
            chains.scratch, i, 0
        )
    checked_energy = select_lanes(squared_momentum < 4.0 * sweep.block_size + 20, energy, 0.0)
    check_lanes(checked_energy > -math.inf, chains.values, chains.nan_snapshot)
