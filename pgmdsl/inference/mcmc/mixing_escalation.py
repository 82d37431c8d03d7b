"""Escalation: after each round of sweeps, ordered rules may give the chains a stronger kernel."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pgmdsl.inference.mcmc.chain_loop import ChainLoop
from pgmdsl.inference.mcmc.transition_kernel import TransitionKernel
from pgmdsl.inference.mcmc.transitions.parallel_tempering import tune_tempering
from pgmdsl.model.factors import Table

SLOW_SWEEPS = 1000


class Escalation(NamedTuple):
    kernel: TransitionKernel[Any]
    reason: str  # for the result; "" if there is nothing to report
    max_chains: int | None = None  # None: the rule has already installed `kernel`
    trial_sweeps: int = 0  # that must pass before an expensive rule applies
    restarts_round: bool = True  # otherwise, the later rules are also tried


@dataclass
class MixingHistory:
    is_recording: bool
    sweeps_to_converge: float = 0  # as predicted after the last round; 0 if converged
    previous_peak: float = 0  # of the earlier predictions
    is_converging: bool = False
    trial_end_sweep: int = 0
    mean_energy: float = math.inf
    has_searched_modes: bool = False
    reasons: list[str] = field(default_factory=list)


type MixingRule = Callable[[ChainLoop[Any], MixingHistory], Escalation | None]


def _limit_chain_count(chains: ChainLoop[Any], max_chains: int) -> int:
    return min(chains.state.chain_count, chains.context.options.chains or max_chains)


def temper_chains(
    chains: ChainLoop[Any],
    max_chains: int,
    max_log_weight_range: float,
    reference: Table | None = None,
) -> Escalation:
    kernel = tune_tempering(
        chains, _limit_chain_count(chains, max_chains), max_log_weight_range, reference
    )
    reason = f"the chains did not mix, so {len(kernel.betas)} levels tempered them"
    return Escalation(kernel, reason, max_chains)


def escalate_kernel(
    chains: ChainLoop[Any],
    rules: Sequence[MixingRule],
    history: MixingHistory,
    sweeps_to_converge: float,
) -> bool:
    """Apply the first rule that matches; return whether the measurement must start again."""
    if chains.context.options.warmup is not None or len(chains.betas) > 1:
        return False
    # The prediction stays constant while chains converge, and grows each round if they are stuck.
    history.is_converging = sweeps_to_converge <= 2 * min(
        history.sweeps_to_converge, chains.sweep_count
    )
    history.previous_peak = max(history.previous_peak, history.sweeps_to_converge)
    history.sweeps_to_converge = sweeps_to_converge
    for escalation in filter(None, (rule(chains, history) for rule in rules)):
        if escalation.max_chains:
            chains.set_kernel(escalation.kernel, _limit_chain_count(chains, escalation.max_chains))
        if escalation.trial_sweeps:
            history.trial_end_sweep = chains.sweep_count + escalation.trial_sweeps
        history.reasons += filter(None, [escalation.reason])
        if escalation.restarts_round:
            return True
    return False
