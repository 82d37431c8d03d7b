"""Exact redraws of overlapping low-treewidth blocks, each given the other variables."""

from pgmdsl.backends.chain_state import ChainState, Move, Transition
from pgmdsl.inference.mcmc.transition_kernel import Chains, TransitionKernel


class TreeBlocks(TransitionKernel[ChainState]):
    def step(self, chains: Chains[ChainState]) -> Transition:
        return Transition((Move("tree_blocks"),))
