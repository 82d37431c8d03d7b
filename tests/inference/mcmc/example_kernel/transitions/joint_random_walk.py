"""Random-walk Metropolis on the whole continuous block, with an adapted step size."""

import numpy as np

from pgmdsl.backends.chain_state import Move, Transition
from pgmdsl.backends.density_chain_state import DensityChainState
from pgmdsl.inference.mcmc.block_method import register_block_method
from pgmdsl.inference.mcmc.transition_kernel import Chains
from pgmdsl.inference.mcmc.transitions.block_kernel import BlockKernel


@register_block_method("joint-walk", "propose a normal step in all the continuous variables")
class JointRandomWalk(BlockKernel):
    label, adaptation_summary = "joint random walk", "the step size adapts, and is then frozen"

    def step(self, chains: Chains[DensityChainState]) -> Transition:
        return Transition((Move("joint_walk", gradient_count=1),))

    def adapt(self, chains: Chains[DensityChainState], sweep_count: int | None) -> None:
        for _ in range(20 if sweep_count is None else sweep_count // 20):
            rates = chains.discard_sweeps(10, open_ended=False).acceptance_rates["joint_walk"]
            scales = chains.state.get_scales()
            scales[-1] *= np.exp(2 * (rates[:, None] - 0.3))  # for each temperature level
            chains.state.set_scales(scales)
