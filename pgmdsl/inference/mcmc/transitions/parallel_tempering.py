"""Parallel tempering of any kernel, and the tuning of its inverse temperatures (betas)."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pgmdsl.backends.chain_state import (
    ChainState,
    Transition,
)
from pgmdsl.inference.mcmc.transition_kernel import Chains, TransitionKernel
from pgmdsl.model.factors import Table

_MIN_BETA = 1e-12  # of the hottest level, which is nearly uniform
_INITIAL_LEVELS, _MAX_LEVELS = 16, 128
_LEVEL_SPACING = 1.2  # standard deviations of the log weight; about 40% of swaps are then accepted
_TUNING_SWEEPS = (16, 32, 64)


@dataclass(eq=False)
class ParallelTempering[StateT: ChainState](TransitionKernel[StateT]):
    """Run `kernel` at each of `betas`, which fall from 1, and swap adjacent levels."""

    kernel: TransitionKernel[StateT]
    betas: Table
    reference: Table | None = None  # see `Transition`

    @property
    def parts(self) -> tuple[TransitionKernel[Any], ...]:
        return self.kernel.parts

    def init(self, chains: Chains[StateT]) -> None:
        self.kernel.init(chains)

    def step(self, chains: Chains[StateT]) -> Transition:
        return Transition(self.kernel.step(chains).moves, self.betas, self.reference)

    def adapt(self, chains: Chains[StateT], sweep_count: int | None) -> None:
        self.kernel.adapt(chains, sweep_count)

    def readapt(self, chains: Chains[StateT]) -> None:
        self.kernel.readapt(chains)


def tune_tempering[StateT: ChainState](
    chains: Chains[StateT],
    chain_count: int,
    max_log_weight_range: float,
    reference: Table | None = None,
) -> ParallelTempering[StateT]:
    """Wrap the kernel of `chains`, with betas tuned in short pilot runs of `chain_count` chains.

    `max_log_weight_range` is the largest range of log weights within one table.
    """
    betas = np.geomspace(1, 0.25 / (1 + max_log_weight_range), _INITIAL_LEVELS - 1)
    betas = np.append(betas, min(_MIN_BETA, betas[-1] / 16))
    kernel = ParallelTempering(chains.kernel, betas, reference)
    for sweep_count in _TUNING_SWEEPS:
        chains.set_kernel(kernel, chain_count)
        chains.discard_sweeps(sweep_count, open_ended=True)
        sums = chains.discard_sweeps(sweep_count, open_ended=True).log2_weight_sums
        # An energy is unbounded, so one outlying chain on a hot level would dominate a mean.
        averages = (
            sums.mean(axis=1)
            if reference is None
            else np.median(np.nan_to_num(sums, nan=-1e300, neginf=-1e300), axis=1)
        )
        kernel = replace(
            kernel, betas=_respace_betas(kernel.betas, averages * math.log(2) / sweep_count)
        )
    return kernel


def _respace_betas(betas: Table, means: Table) -> Table:
    """Return betas whose adjacent levels overlap equally, given each level's mean log weight.

    The product of two levels' differences in beta and in mean is their symmetric KL divergence.
    """
    steps = np.sqrt(np.maximum(np.diff(betas) * np.diff(means), 0))
    log_temperatures = -np.log(betas + betas[-2])
    # Ranges where the chain is frozen get levels too, since a lower-energy state may be found.
    distance = np.append(0, np.cumsum(np.hypot(steps, np.diff(log_temperatures))))
    level_count = min(_MAX_LEVELS, 2 + math.ceil(distance[-1] / _LEVEL_SPACING))
    inner_log_temperatures = np.interp(
        np.linspace(0, distance[-1], level_count)[1:-1], distance, log_temperatures
    )
    return np.concatenate([[1], np.exp(-inner_log_temperatures) - betas[-2], betas[-1:]])
