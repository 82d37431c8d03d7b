"""Gibbs updates of continuous variables from normal, gamma and beta full conditionals."""

from dataclasses import dataclass

from pgmdsl.backends.chain_state import Move, Transition
from pgmdsl.backends.density_chain_state import DensityChainState
from pgmdsl.inference.mcmc.transition_kernel import Chains, TransitionKernel


@dataclass(eq=False)
class ConjugateGibbs(TransitionKernel[DensityChainState]):
    has_gaussians: bool  # whether some variables have only quadratic terms
    has_colours: bool  # whether some have conjugate terms of other forms

    def step(self, chains: Chains[DensityChainState]) -> Transition:
        return Transition(
            (Move("gaussian"),) * self.has_gaussians + (Move("conjugate"),) * self.has_colours
        )
