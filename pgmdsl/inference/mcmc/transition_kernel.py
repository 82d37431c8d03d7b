"""The `TransitionKernel` protocol, and the view of the chain loop that a kernel gets."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import Any, Protocol

from pgmdsl.backends.chain_state import ChainState, StepInfo, Transition
from pgmdsl.execution.execution_context import ExecutionContext

CLAMPED_SWEEPS = 8  # some variables are clamped, so that the others equilibrate to them


class TransitionKernel[StateT: ChainState](ABC):
    """A Markov transition that leaves the target invariant. An instance serves one ensemble."""

    def init(self, chains: Chains[StateT]) -> None:  # noqa: B027
        """Set the initial parameters, for new chains or new coordinates."""

    @abstractmethod
    def step(self, chains: Chains[StateT]) -> Transition:
        """Describe one sweep, which the device repeats in a compiled loop."""

    def adapt(self, chains: Chains[StateT], sweep_count: int | None) -> None:  # noqa: B027
        """Tune the parameters in at most `sweep_count` warm-up sweeps (None: no limit)."""

    def readapt(self, chains: Chains[StateT]) -> None:
        """Tune the parameters again, after the temperature levels or the other moves changed."""
        self.adapt(chains, None)

    @property
    def parts(self) -> tuple[TransitionKernel[Any], ...]:
        """The elementary kernels in this one."""
        return (self,)

    def find_part[Part](self, part_class: type[Part]) -> Part | None:
        return next((part for part in self.parts if isinstance(part, part_class)), None)


class Chains[StateT: ChainState](Protocol):
    state: StateT
    kernel: TransitionKernel[StateT]  # the whole transition, of which a kernel may be one part
    context: ExecutionContext
    sweep_count: int  # so far
    sweep_cost: int  # per chain, in table lookups

    def discard_sweeps(self, sweep_count: int, open_ended: bool) -> StepInfo:
        """Run sweeps without counting them. If `open_ended`, the default time limit applies."""

    def init_kernel(self, kernel: TransitionKernel[StateT]) -> None:
        """Continue with a new, untempered `kernel`."""

    def set_kernel(self, kernel: TransitionKernel[StateT], chain_count: int) -> None:
        """Continue the last `chain_count` chains with `kernel` and its levels, and readapt it."""

    def use_kernel(self, kernel: TransitionKernel[StateT]) -> AbstractContextManager[None]:
        """Use `kernel` in a `with` block."""
