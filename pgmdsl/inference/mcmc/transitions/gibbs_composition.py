"""Gibbs composition: each of several kernels updates its own block, given the others."""

from typing import Any

from pgmdsl.backends.chain_state import ChainState, Transition
from pgmdsl.inference.mcmc.transition_kernel import Chains, TransitionKernel


class GibbsComposition[StateT: ChainState](TransitionKernel[StateT]):
    """The kernels run in order, with joint proposals after the rest. They adapt in reverse."""

    def __init__(self, *kernels: TransitionKernel[StateT]) -> None:
        self._parts = tuple(part for kernel in kernels for part in kernel.parts)

    @property
    def parts(self) -> tuple[TransitionKernel[Any], ...]:
        return self._parts

    def init(self, chains: Chains[StateT]) -> None:
        for part in self.parts:
            part.init(chains)

    def step(self, chains: Chains[StateT]) -> Transition:
        moves = (move for part in self.parts for move in part.step(chains).moves)
        return Transition(tuple(sorted(moves, key=lambda move: move.gradient_count > 0)))

    def adapt(self, chains: Chains[StateT], sweep_count: int | None) -> None:
        end = None if sweep_count is None else chains.sweep_count + sweep_count
        for part in reversed(self.parts):
            part.adapt(chains, None if end is None else end - chains.sweep_count)

    def readapt(self, chains: Chains[StateT]) -> None:
        for part in reversed(self.parts):
            part.readapt(chains)
