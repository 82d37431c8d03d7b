"""Random-walk Metropolis on single variables, for those with hard constraints."""

import numpy as np

from pgmdsl.backends.chain_state import Move, Transition
from pgmdsl.backends.density_chain_state import DensityChainState
from pgmdsl.inference.mcmc.transition_kernel import Chains, TransitionKernel
from pgmdsl.model.factors import Table

_ADAPTATION_SWEEPS = 32


class RandomWalkMetropolis(TransitionKernel[DensityChainState]):
    def init(self, chains: Chains[DensityChainState]) -> None:
        self._scales: Table = np.ones(len(chains.state.updates.site_ids))

    def step(self, chains: Chains[DensityChainState]) -> Transition:
        return Transition((Move("random_walk", self._scales),))

    def adapt(self, chains: Chains[DensityChainState], sweep_count: int | None) -> None:
        """Set each scale from the spread of the chains, twice."""
        for _ in range(2):
            chains.discard_sweeps(
                _ADAPTATION_SWEEPS if sweep_count is None else sweep_count // 4, open_ended=False
            )
            values = chains.state.get_values(chains.state.updates.site_ids)
            with np.errstate(all="ignore"):
                spread = np.subtract(*np.quantile(values, [0.85, 0.15], axis=1))
            self._scales = np.where(spread > 0, spread / 2, self._scales)

    def readapt(self, chains: Chains[DensityChainState]) -> None:
        """The scales remain valid, since the walks run only at the coldest level."""
