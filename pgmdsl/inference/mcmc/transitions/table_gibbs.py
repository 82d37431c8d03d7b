"""Single-site Gibbs updates from tables, with collapsed blocks drawn given the result."""

from dataclasses import dataclass

import numpy as np

from pgmdsl.backends.chain_state import ChainState, Move, Transition
from pgmdsl.inference.mcmc.transition_kernel import Chains, TransitionKernel
from pgmdsl.model.variables import Ids


@dataclass(eq=False)
class TableGibbs(TransitionKernel[ChainState]):
    """The plan determines the blocks; with `block=1` there are none."""

    clamped_ids: Ids | None = None  # not updated; sweeps with these must not be counted

    def step(self, chains: Chains[ChainState]) -> Transition:
        clamped_ids = np.zeros(0, np.int64) if self.clamped_ids is None else self.clamped_ids
        return Transition((Move("table_gibbs", clamped_ids),))
