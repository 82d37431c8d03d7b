"""Gibbs updates of the discrete variables, from the energy of each state."""

import math
from typing import Any

import numpy as np

from pgmdsl.kernels.continuous.continuous_arrays import (
    BY_STATES,
    ChainState,
    MoveCall,
    Program,
    Sweep,
)
from pgmdsl.kernels.continuous.continuous_draws import call_routine, check_lanes
from pgmdsl.kernels.continuous.random_variates import draw_uniform
from pgmdsl.kernels.continuous.site_probing import evaluate_at
from pgmdsl.kernels.continuous.vector_maths import vector_math
from pgmdsl.kernels.simd.simd_vectors import (
    Vector,
    fill_lanes,
    inline_always,
    load_lanes,
    select_lanes,
    store_lanes,
)


@inline_always
def run_move(program: Program, sweep: Sweep, chains: ChainState, move: MoveCall) -> None:
    """The one parameter says whether a mode jump needs the log probability of the draw."""
    needs_log_prob = move.parameters[0] != 0 and move.lane == 0
    draw_discrete(program, sweep, chains, move.beta, move.check_nan, needs_log_prob)


@inline_always
def draw_discrete(
    program: Program,
    sweep: Sweep,
    chains: ChainState,
    beta: float,
    check_nan: bool,
    needs_log_prob: bool,
) -> None:
    """Draw the discrete sites.

    With `needs_log_prob`, the last scratch row gets the draw's log probability.
    """
    log_prob = fill_lanes(0.0, np.float64)
    for c in range(len(sweep.colours)):
        colour = sweep.colours[c]
        if colour.conditional == BY_STATES:
            call_routine(
                program, colour.first_run, colour.first_probe, chains.values, chains.generators
            )
            _compute_energies(program, sweep, colour, chains, beta, check_nan)
            for s in range(colour.end_site - colour.first_site):
                probability = _draw_state(
                    chains, sweep.sites[colour.first_site + s].row, s, colour.states
                )
                if needs_log_prob:
                    log_prob = log_prob + vector_math.log(probability)
    store_lanes(chains.scratch, len(chains.scratch) - 1, 0, log_prob)


@inline_always
def _compute_energies(
    program: Program, sweep: Sweep, colour: Any, chains: ChainState, beta: float, check_nan: bool
) -> None:
    """Fill each site's scratch rows: the energy of each state, then its previous state."""
    values, scratch, state_count = chains.values, chains.scratch, colour.states
    sites = sweep.sites[colour.first_site : colour.end_site]
    for s in range(len(sites)):
        store_lanes(
            scratch, s * (state_count + 1) + state_count, 0, load_lanes(values, sites[s].row, 0)
        )
    for k in range(state_count):
        evaluate_at(program, sweep, colour, chains, np.float64(k))
        for s in range(len(sites)):
            quadratic = (load_lanes(values, sites[s].field, 0) + sites[s].curvature * k / 2) * k
            energy = load_lanes(values, sites[s].score, 0) + quadratic
            if check_nan:
                check_lanes(energy > -math.inf, values, chains.nan_snapshot)
            store_lanes(
                scratch,
                s * (state_count + 1) + k,
                0,
                select_lanes(energy > -math.inf, energy * beta, math.inf),
            )


@inline_always
def _draw_state(chains: ChainState, row: int, site: int, state_count: int) -> Vector:
    """Draw a state and return its probability. If no state is feasible, keep the previous one."""
    scratch = chains.scratch
    start = site * (state_count + 1)
    min_energy = fill_lanes(math.inf, np.float64)
    for k in range(start, start + state_count):
        min_energy = select_lanes(
            load_lanes(scratch, k, 0) < min_energy, load_lanes(scratch, k, 0), min_energy
        )
    total = fill_lanes(0.0, np.float64)
    for k in range(start, start + state_count):
        weight = vector_math.exp(min_energy - load_lanes(scratch, k, 0))
        store_lanes(scratch, k, 0, weight)
        total = total + weight
    remainder = draw_uniform(chains.generators) * total
    state = load_lanes(scratch, start + state_count, 0)
    chosen_weight = total
    for k in range(state_count):
        weight = load_lanes(scratch, start + k, 0)
        is_selected = (remainder > 0.0) & (weight > 0.0)
        state = select_lanes(is_selected, k, state)
        chosen_weight = select_lanes(is_selected, weight, chosen_weight)
        remainder = remainder - weight
    store_lanes(chains.values, row, 0, state)
    return chosen_weight / total
