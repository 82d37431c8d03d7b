"""Gibbs updates of a pairwise MRF, one colour of conditionally independent sites at a time."""

from dataclasses import dataclass

import numpy as np

from pgmdsl.backends.chain_state import ChainState, Move, Transition
from pgmdsl.inference.mcmc.transition_kernel import Chains, TransitionKernel


@dataclass(eq=False)
class ChromaticGibbs(TransitionKernel[ChainState]):
    colours: tuple[int, ...] = ()  # to update; by default, all

    def step(self, chains: Chains[ChainState]) -> Transition:
        return Transition((Move("chromatic_gibbs", np.array(self.colours, np.int64)),))
