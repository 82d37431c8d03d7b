"""Mode-jumping proposals: the affine map between two modes that warm-up found."""

import numpy as np

from pgmdsl.kernels.continuous.continuous_arrays import (
    GRADIENT,
    LEAVE,
    ChainState,
    MoveCall,
    Program,
    Sweep,
)
from pgmdsl.kernels.continuous.metropolis_acceptance import accept_or_reject, run_sweep_routine
from pgmdsl.kernels.continuous.moves.discrete_move import draw_discrete
from pgmdsl.kernels.simd.simd_random import draw_uniform16
from pgmdsl.kernels.simd.simd_vectors import (
    fill_lanes,
    inline_always,
    int64,
    load_lanes,
    select_lanes,
    store_lanes,
)


@inline_always
def run_move(program: Program, sweep: Sweep, chains: ChainState, move: MoveCall) -> None:
    """Propose the affine map or its inverse, chosen at random in each chain.

    The parameters are [pair of modes, (first centre, second centre, scale factor), block row + 1],
    flattened. The scale factors end with the log of their product.

    If the discrete variables are conditionally independent, they are redrawn at the proposal, which
    sums them out of the test. They must just have been drawn with `needs_log_prob`.
    """
    values, state, block_size = chains.values, chains.state, sweep.block_size
    if move.lane:
        return
    width, modes = block_size + 1, move.parameters
    start = move.sweep_index * 3 * width % len(modes)
    is_forward = draw_uniform16(chains.generators, int64(0)) < 2**15
    for i in range(block_size):
        source, target = modes[start + i], modes[start + width + i]
        scale, x = modes[start + 2 * width + i], load_lanes(state, i, 0)
        store_lanes(
            values,
            sweep.state_rows[i],
            0,
            select_lanes(is_forward, (x - source) * scale + target, (x - target) / scale + source),
        )
    log_volume = modes[start + 3 * width - 1]
    log_ratio = select_lanes(is_forward, fill_lanes(log_volume, np.float64), -log_volume)
    if sweep.is_separable:
        log_ratio = log_ratio + load_lanes(chains.scratch, len(chains.scratch) - 1, 0)
        run_sweep_routine(program, sweep, chains, int64(LEAVE))
        draw_discrete(program, sweep, chains, 1.0, False, True)
        log_ratio = log_ratio - load_lanes(chains.scratch, len(chains.scratch) - 1, 0)
    run_sweep_routine(program, sweep, chains, int64(GRADIENT))
    log_ratio = (
        log_ratio + load_lanes(state, len(state) - 1, 0) - load_lanes(values, sweep.energy_row, 0)
    )
    accept_or_reject(program, sweep, chains, move, log_ratio, len(sweep.state_rows))
