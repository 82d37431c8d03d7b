"""Swendsen-Wang cluster moves on a pairwise MRF, at the coldest level."""

from dataclasses import dataclass

import numpy as np

from pgmdsl.backends.chain_state import ChainState, Move, Transition
from pgmdsl.inference.mcmc.transition_kernel import Chains, TransitionKernel


@dataclass(eq=False)
class SwendsenWang(TransitionKernel[ChainState]):
    period: int  # sweeps per cluster move

    def step(self, chains: Chains[ChainState]) -> Transition:
        return Transition((Move("swendsen_wang", np.array([self.period])),))
