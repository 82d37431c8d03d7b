"""HMC with a diagonal mass matrix, in rotated coordinates. With one leapfrog step it is MALA.

Each chain first adapts its step size and scales separately, since it may start far from the others.
All then use the medians. Nothing adapts after warm-up, so the target distribution is exact.
"""

import math

import numpy as np

from pgmdsl.backends.chain_state import Move, Transition
from pgmdsl.backends.density_chain_state import DensityChainState
from pgmdsl.inference.mcmc import block_adaptation
from pgmdsl.inference.mcmc.transition_kernel import Chains
from pgmdsl.inference.mcmc.transitions.block_kernel import BlockKernel
from pgmdsl.model.factors import Table

_WINDOW_SWEEPS, _MIN_WINDOWS, _MAX_WINDOWS = 16, 3, 120
_STEP_ROUNDS = ((0.6, 12), (0.2, 16))  # (adaptation rate, sweep count)
_STEP_SWEEPS = sum(sweep_count for _, sweep_count in _STEP_ROUNDS)
_MAX_ROTATIONS, _ROTATION_SWEEPS = 4, 120


class HamiltonianMonteCarlo(BlockKernel):
    label = "MALA"

    def __init__(self, max_leapfrog_steps: int = 1) -> None:
        self.max_leapfrog_steps = max_leapfrog_steps
        # the adaptation rates of the step size and of the scales, then the largest scales
        self._adaptation: Table = np.zeros(2)

    @property
    def is_adapting(self) -> bool:
        return bool(self._adaptation[0])

    def step(self, chains: Chains[DensityChainState]) -> Transition:
        parameters = np.append(self.max_leapfrog_steps, self._adaptation)
        return Transition((Move("hmc", parameters, (1 + self.max_leapfrog_steps) // 2),))

    def adapt(self, chains: Chains[DensityChainState], sweep_count: int | None) -> None:
        end = math.inf if sweep_count is None else chains.sweep_count + sweep_count
        fraction = 1.0 if sweep_count is None else min(1.0, sweep_count / 3 / _STEP_SWEEPS)
        for remaining_rotations in range(_MAX_ROTATIONS, -1, -1):
            self.find_scales(chains, end - fraction * _STEP_SWEEPS, sweep_count is None)
            block_adaptation.reset_outlier_chains(chains)
            block_adaptation.pool_scales(chains.state)
            has_time = remaining_rotations and end - chains.sweep_count >= _ROTATION_SWEEPS
            if not (has_time and block_adaptation.try_rotation(chains)):
                break
        self._find_step_size(chains, fraction, sweep_count is None)

    def readapt(self, chains: Chains[DensityChainState]) -> None:
        self.find_scales(chains, chains.sweep_count + 2 * _WINDOW_SWEEPS, True)
        block_adaptation.pool_scales(chains.state)
        self._find_step_size(chains, 1, True)

    def run_adaptive_sweeps(
        self,
        chains: Chains[DensityChainState],
        step_rate: float,
        scale_rate: float,
        sweep_count: int,
        open_ended: bool,
    ) -> None:
        """A positive `scale_rate` requires an earlier call of `find_scales`."""
        self._adaptation[:2] = step_rate, scale_rate
        chains.discard_sweeps(sweep_count, open_ended)
        self._adaptation[:2] = 0

    def find_scales(self, chains: Chains[DensityChainState], end: float, open_ended: bool) -> None:
        """Adapt the scales until they stabilise and the energy stops falling, or to sweep `end`."""
        state, size = chains.state, len(chains.state.updates.block_ids)
        scales, energies = np.full(size, math.inf), np.full(state.running_count, math.inf)
        min_energy_drop = 10 + 5 * math.sqrt(len(state.updates.variables))
        for window in range(_MAX_WINDOWS):
            block_adaptation.reset_diverged_chains(chains)
            # Between hard constraints nothing else would limit a scale.
            spread = state.get_points()[:size].reshape(size, -1).std(axis=1)
            self._adaptation = np.append([0, 0], np.where(spread > 0, 2 * spread, math.inf))
            sweep_count = int(min(_WINDOW_SWEEPS, end - chains.sweep_count))
            if sweep_count < 1 or chains.context.is_timed_out(open_ended):
                return
            self.run_adaptive_sweeps(chains, 1.0, 0.4, sweep_count, open_ended)
            previous_scales, previous_energies = scales, energies
            scales = np.log(state.get_scales()[:-1, 0, : state.batch_size]).mean(axis=1)
            energies = state.get_energies()
            is_falling = (
                np.count_nonzero(previous_energies - energies > min_energy_drop)
                > len(energies) / 50
            )
            if (
                window + 1 >= _MIN_WINDOWS
                and not is_falling
                and (np.abs(scales - previous_scales) < 0.5).all()
            ):
                return

    def _find_step_size(
        self, chains: Chains[DensityChainState], fraction: float, open_ended: bool
    ) -> None:
        for rate, sweep_count in _STEP_ROUNDS:
            self.run_adaptive_sweeps(chains, rate, 0.0, int(sweep_count * fraction), open_ended)
            block_adaptation.pool_scales(chains.state, slice(-1, None))
