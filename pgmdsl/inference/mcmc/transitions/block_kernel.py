"""The base of kernels that make a joint proposal for the continuous block."""

from typing import ClassVar

from pgmdsl.backends.density_chain_state import DensityChainState
from pgmdsl.inference.mcmc.transition_kernel import TransitionKernel


class BlockKernel(TransitionKernel[DensityChainState]):
    """The constructor takes no required argument. The moves have a positive `gradient_count`."""

    label: ClassVar[str]  # in `explain` and in reasons
    adaptation_summary: ClassVar[str] = "the step and the scales adapt, and are then frozen"
