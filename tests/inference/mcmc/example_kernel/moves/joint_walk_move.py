"""Device code of `JointRandomWalk`."""

from pgmdsl.kernels.continuous.continuous_arrays import (
    GRADIENT,
    ChainState,
    MoveCall,
    Program,
    Sweep,
)
from pgmdsl.kernels.continuous.metropolis_acceptance import (
    accept_or_reject,
    compute_log_density_ratio,
    run_sweep_routine,
)
from pgmdsl.kernels.continuous.random_variates import draw_normal
from pgmdsl.kernels.simd.simd_vectors import inline_always, int64, load_lanes, store_lanes


@inline_always
def run_move(program: Program, sweep: Sweep, chains: ChainState, move: MoveCall) -> None:
    step_size = load_lanes(chains.scales, sweep.block_size, move.lane)
    for i in range(sweep.block_size):
        x = load_lanes(chains.state, i, move.lane) + draw_normal(chains.generators) * step_size
        store_lanes(chains.values, sweep.state_rows[i], 0, x)
    run_sweep_routine(program, sweep, chains, int64(GRADIENT))
    log_ratio = compute_log_density_ratio(sweep, chains, move)
    accept_or_reject(program, sweep, chains, move, log_ratio, sweep.block_size)
