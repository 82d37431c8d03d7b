"""Random-walk Metropolis on one colour of variables, each accepted or rejected separately.

MALA's joint test would fail whenever any one of them met a hard constraint or a funnel's neck.
"""

import math
from typing import Any

from pgmdsl.kernels.continuous.continuous_arrays import (
    BY_WALK,
    WALK_PROPOSAL_COUNT,
    ChainState,
    MoveCall,
    Program,
    Sweep,
)
from pgmdsl.kernels.continuous.continuous_draws import call_routine, check_lanes
from pgmdsl.kernels.continuous.random_variates import draw_normal, draw_uniform
from pgmdsl.kernels.continuous.vector_maths import vector_math
from pgmdsl.kernels.simd.simd_vectors import inline_always, load_lanes, select_lanes, store_lanes


@inline_always
def run_move(program: Program, sweep: Sweep, chains: ChainState, move: MoveCall) -> None:
    """The parameters are the typical step of each site of the sweep."""
    for c in range(0 if move.lane else len(sweep.colours)):
        colour = sweep.colours[c]
        if colour.conditional == BY_WALK:
            call_routine(
                program, colour.first_run, colour.first_probe, chains.values, chains.generators
            )
            _update_colour(program, sweep, colour, chains, move)


@inline_always
def _update_colour(
    program: Program, sweep: Sweep, colour: Any, chains: ChainState, move: MoveCall
) -> None:
    """Update the sites of `colour`. Each has two scratch rows: its value and its energy."""
    values, scratch, generators = chains.values, chains.scratch, chains.generators
    sites = sweep.sites[colour.first_site : colour.end_site]
    for iteration in range(WALK_PROPOSAL_COUNT + 1):
        call_routine(program, colour.first_probe, colour.end, values, generators)
        for s in range(len(sites)):
            site = sites[s]
            x = load_lanes(values, site.row, 0)
            energy = (
                load_lanes(values, site.score, 0)
                + (load_lanes(values, site.field, 0) + x * (site.curvature / 2)) * x
            )
            if move.check_nan:
                check_lanes(energy > -math.inf, values, chains.nan_snapshot)
            energy = select_lanes(energy > -math.inf, energy, math.inf)
            if iteration:
                old_energy = load_lanes(scratch, 2 * s + 1, 0)
                accepted = vector_math.log(draw_uniform(generators)) < old_energy - energy
                x = select_lanes(accepted, x, load_lanes(scratch, 2 * s, 0))
                energy = select_lanes(accepted, energy, old_energy)
            store_lanes(scratch, 2 * s, 0, x)
            store_lanes(scratch, 2 * s + 1, 0, energy)
            if iteration < WALK_PROPOSAL_COUNT:
                # Randomise the step size, over a wider range from an infeasible state.
                u = draw_uniform(generators)
                step_size = vector_math.exp(
                    select_lanes(energy < math.inf, u * u * -6.0 + 1.0, u * 12.0 - 4.0)
                )
                x = x + draw_normal(generators) * step_size * move.parameters[colour.first_site + s]
            store_lanes(values, site.row, 0, x)
