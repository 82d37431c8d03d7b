"""Gibbs updates from normal, gamma and beta full conditionals."""

import math
from typing import Any

import numpy as np

from pgmdsl.kernels.continuous.continuous_arrays import (
    BY_GAMMA,
    BY_NORMAL,
    BY_STATES,
    BY_WALK,
    ChainState,
    MoveCall,
    Program,
    Sweep,
)
from pgmdsl.kernels.continuous.continuous_draws import call_routine, check_lanes
from pgmdsl.kernels.continuous.random_variates import draw_log_gamma, draw_normal
from pgmdsl.kernels.continuous.site_probing import evaluate_at
from pgmdsl.kernels.continuous.vector_maths import vector_math
from pgmdsl.kernels.simd.simd_vectors import (
    inline_always,
    load_lanes,
    select_lanes,
    store_lanes,
)

# Probe points at which one of a conditional's two parameters dominates its gradient.
# exp(-_SATURATED_PROBE) is far from the subnormal numbers, whose arithmetic is many times slower.
_NORMAL_PROBE, _SATURATED_PROBE = 2.0**100, 460.0


@inline_always
def run_move(program: Program, sweep: Sweep, chains: ChainState, move: MoveCall) -> None:
    # Hot levels have no conjugate conditionals; the block kernel updates these variables.
    for c in range(0 if move.lane else len(sweep.colours)):
        colour = sweep.colours[c]
        if colour.conditional != BY_STATES and colour.conditional != BY_WALK:
            call_routine(
                program, colour.first_run, colour.first_probe, chains.values, chains.generators
            )
            _draw_conjugate(program, sweep, colour, chains, move.check_nan)


@inline_always
def _draw_conjugate(
    program: Program, sweep: Sweep, colour: Any, chains: ChainState, check_nan: bool
) -> None:
    """Draw from conjugate conditionals, whose parameters are recovered from the gradient.

    The gradient is a + b x for a normal. In the coordinate u it is rate exp(u) - shape for a gamma,
    and (a + b) sigmoid(u) - a for a beta.
    """
    values, scratch, generators = chains.values, chains.scratch, chains.generators
    sites, conditional = sweep.sites[colour.first_site : colour.end_site], colour.conditional
    for s in range(len(sites)):
        store_lanes(scratch, 2 * s, 0, load_lanes(values, sites[s].row, 0))
    evaluate_at(
        program,
        sweep,
        colour,
        chains,
        np.float64(0.0 if conditional == BY_NORMAL else -_SATURATED_PROBE),
    )
    if check_nan:
        check_lanes(
            load_lanes(values, sweep.energy_row, 0) > -math.inf, values, chains.nan_snapshot
        )
    for s in range(len(sites)):
        store_lanes(
            scratch, 2 * s + 1, 0, load_lanes(values, sites[s].row + program.gradient_offset, 0)
        )
    if conditional != BY_GAMMA:
        evaluate_at(
            program,
            sweep,
            colour,
            chains,
            np.float64(_NORMAL_PROBE if conditional == BY_NORMAL else _SATURATED_PROBE),
        )
    for s in range(len(sites)):
        low = load_lanes(scratch, 2 * s + 1, 0)
        high = load_lanes(values, sites[s].row + program.gradient_offset, 0)
        linear_term = load_lanes(values, sites[s].field, 0)
        if conditional == BY_NORMAL:
            sqrt_precision = vector_math.sqrt(
                (high - low) * (1 / _NORMAL_PROBE) + sites[s].curvature
            )
            x = (draw_normal(generators) - (low + linear_term) / sqrt_precision) / sqrt_precision
        elif conditional == BY_GAMMA:
            rate = load_lanes(values, sites[s].value + program.gradient_offset, 0)
            shape = rate * load_lanes(values, sites[s].value, 0) - (low + linear_term)
            x = draw_log_gamma(generators, shape) - vector_math.log(rate)
        else:
            x = draw_log_gamma(generators, (low + linear_term) * -1.0) - draw_log_gamma(
                generators, high + linear_term
            )
        is_valid = x - x == 0.0
        store_lanes(
            values, sites[s].row, 0, select_lanes(is_valid, x, load_lanes(scratch, 2 * s, 0))
        )
        if check_nan:
            check_lanes(is_valid, values, chains.nan_snapshot)
