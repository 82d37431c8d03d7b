"""Gibbs updates of each stochastic input together with its deterministic descendants."""

from pgmdsl.backends.chain_state import ChainState, Move, Transition
from pgmdsl.inference.mcmc.transition_kernel import Chains, TransitionKernel


class JointMoves(TransitionKernel[ChainState]):
    def step(self, chains: Chains[ChainState]) -> Transition:
        return Transition((Move("joint_moves"),))
