"""Mode-jumping proposals, and the clustering of the chains into modes."""

from dataclasses import dataclass

import numpy as np

from pgmdsl.backends.chain_state import (
    Move,
    Transition,
)
from pgmdsl.backends.density_chain_state import DensityChainState
from pgmdsl.inference.mcmc.transition_kernel import Chains, TransitionKernel
from pgmdsl.inference.mcmc.transitions.hamiltonian_monte_carlo import HamiltonianMonteCarlo
from pgmdsl.model.factors import Table

_MAX_MODES = 32
_SNAPSHOT_COUNT, _SNAPSHOT_INTERVAL = 24, 4
_MIN_MODE_DISTANCE = 6.0  # in some coordinate, in units of a chain's scale


@dataclass(eq=False)
class ModeJumps(TransitionKernel[DensityChainState]):
    """Propose the affine map between the first mode and another, or its inverse."""

    # [other mode, (first centre, second centre, scale factor), block coordinate + 1]. The scale
    # factors end with the log of their product.
    maps: Table

    def step(self, chains: Chains[DensityChainState]) -> Transition:
        hmc = chains.kernel.find_part(HamiltonianMonteCarlo)
        is_paused = hmc and hmc.is_adapting  # a chain's scales must fit the mode that it is in
        return Transition(() if is_paused else (Move("mode_jump", self.maps.ravel(), 1),))


def find_mode_maps(chains: Chains[DensityChainState], hmc: HamiltonianMonteCarlo) -> Table:
    """Return `ModeJumps.maps`, which is empty for one mode or too many."""
    state, dimension, snapshots = chains.state, len(chains.state.updates.block_ids), []
    # Each chain adapts its scales separately, since the modes may differ in width.
    hmc.find_scales(chains, chains.sweep_count + 48, True)
    for _ in range(_SNAPSHOT_COUNT):
        hmc.run_adaptive_sweeps(chains, 0.1, 0.01, _SNAPSHOT_INTERVAL, True)
        snapshots.append(state.get_points()[:dimension, 0])
    positions, energies = np.stack(snapshots, axis=1), state.get_energies()
    means = positions.mean(axis=1)
    scales = np.maximum(state.get_scales()[:-1, 0], positions.std(axis=1))

    modes, unassigned = list[tuple[Table, Table, int]](), np.argsort(energies)
    while len(unassigned) and len(modes) <= _MAX_MODES:
        is_near = (
            np.abs(means[:, unassigned] - means[:, unassigned[:1]])
            <= _MIN_MODE_DISTANCE * scales[:, unassigned[:1]]
        ).all(axis=0)
        is_near[0] = True
        mode_positions = positions[:, :, unassigned[is_near]].reshape(dimension, -1)
        unassigned = unassigned[~is_near]
        modes.append(
            (mode_positions.mean(axis=1), mode_positions.std(axis=1), mode_positions.shape[1])
        )
    jumps = np.zeros((len(modes) - 1 if len(modes) <= _MAX_MODES else 0, 3, dimension + 1))
    for pair, (mean, sd, count) in zip(jumps, modes[1:], strict=False):
        first_mean, first_sd, first_count = modes[0]
        with np.errstate(all="ignore"):
            log_ratios = np.nan_to_num(np.log(sd / first_sd), posinf=0, neginf=0)
        # sampling noise would accumulate over the coordinates
        log_ratios[log_ratios**2 < 9 * (1 / count + 1 / first_count)] = 0
        pair[:, :dimension] = first_mean, mean, np.exp(log_ratios)
        pair[2, dimension] = log_ratios.sum()
    return jumps
