"""Mixing rules for discrete chains: tree blocks, mode search, cluster moves and tempering."""

import math
from functools import partial
from typing import Any

import numpy as np

from pgmdsl.compiler import cost_model
from pgmdsl.compiler.gibbs.gibbs_planning import (
    LARGE_CHAIN_SIZE,
    STRONG_COUPLING_RATIO,
    compute_max_log_weight_range,
    plan_tempered_chain,
)
from pgmdsl.compiler.gibbs.pairwise_detection import LARGE_MRF_SITES, PairwiseMrf
from pgmdsl.compiler.sampling_plan import Plan
from pgmdsl.execution.inference_options import Options
from pgmdsl.inference.mcmc.chain_loop import ChainLoop
from pgmdsl.inference.mcmc.mixing_escalation import (
    SLOW_SWEEPS,
    Escalation,
    MixingHistory,
    MixingRule,
    temper_chains,
)
from pgmdsl.inference.mcmc.transitions.cluster_moves import SwendsenWang
from pgmdsl.inference.mcmc.transitions.gibbs_composition import GibbsComposition
from pgmdsl.inference.mcmc.transitions.parallel_tempering import ParallelTempering
from pgmdsl.inference.mcmc.transitions.tree_blocks import TreeBlocks
from pgmdsl.model.factors import Table, sum_log_weights
from pgmdsl.model.variables import Ids

_MIXING_CHAINS = 256  # fewer and longer chains, since each has a long warm-up
_SWEEPS_PER_LEVEL = 100  # assumed cost of tempering; the level count grows as sqrt(variable count)
_MAX_VARIABLES = 2**16
_FROZEN_PROBABILITY = 0.99
_MAX_CHECKED_VARIABLES = 250  # above this, tempering is too expensive as a check of a frozen chain
_SEARCH_CHAINS, _COMPARED_CHAINS, _SEARCH_SWEEPS, _LOG_WEIGHT_MARGIN = 4, 64, 32, 20.0

_CLUSTER_SWEEPS = 400  # two cluster moves take about as long
_COUNTING_PERIOD = 64  # sweeps per cluster move, when draws are counted but not recorded
_TRIAL_CLUSTER_MOVES = 128


def needs_table_moves(mrf: PairwiseMrf, options: Options) -> bool:
    """This is the only selection rule that reads the values of the couplings."""
    is_strong = np.abs(mrf.couplings).max(initial=0) >= math.log(STRONG_COUPLING_RATIO)
    return bool(is_strong or (options.warmup is None and mrf.is_frustrated))


def list_table_rules(
    plan: Plan, cell_offsets: Ids, monitored_ids: Ids, options: Options
) -> list[MixingRule]:
    """`cell_offsets` gives, by variable, the first cell of the marginal of each monitored one."""
    if not plan.weights or len(plan.chain) > _MAX_VARIABLES:
        return []
    check_frozen = partial(_check_frozen_chains, plan, cell_offsets, monitored_ids)
    if options.block:  # the option fixes the transition
        return [check_frozen]
    return [partial(_add_tree_blocks, plan), partial(_temper_slow_tables, plan), check_frozen]


def list_pairwise_rules(mrf: PairwiseMrf, options: Options) -> list[MixingRule]:
    return (
        [] if options.block else [partial(_add_cluster_moves, mrf), partial(_temper_slow_mrf, mrf)]
    )


def _is_too_slow(chains: ChainLoop[Any], history: MixingHistory) -> bool:
    """Return whether, after a trial, converging would take over a third of the time limit."""
    lookups = history.sweeps_to_converge * chains.sweep_cost * chains.state.chain_count
    return (
        chains.sweep_count > max(history.trial_end_sweep, SLOW_SWEEPS)
        and cost_model.estimate_sampling_seconds(lookups) > chains.context.time_limit / 3
    )


def _add_tree_blocks(
    plan: Plan, chains: ChainLoop[Any], history: MixingHistory
) -> Escalation | None:
    if (
        plan.has_joint_moves
        or not history.previous_peak <= SLOW_SWEEPS < history.sweeps_to_converge
    ):
        return None
    kernel = GibbsComposition(chains.kernel, TreeBlocks())
    if not chains.state.is_supported(kernel.step(chains), chains.context):
        return None
    reason = "the chains were slow to converge, so tree blocks were resampled"
    return Escalation(kernel, reason, _MIXING_CHAINS)


def temper_tables(plan: Plan, chains: ChainLoop[Any]) -> Escalation:
    return temper_chains(
        chains, _MIXING_CHAINS, compute_max_log_weight_range(plan_tempered_chain(plan).weights)
    )


def _temper_slow_tables(
    plan: Plan, chains: ChainLoop[Any], history: MixingHistory
) -> Escalation | None:
    should_temper = (
        max(history.previous_peak, history.sweeps_to_converge) > SLOW_SWEEPS
        and history.sweeps_to_converge > _SWEEPS_PER_LEVEL * math.sqrt(len(plan.chain))
        # Gates need so many temperature levels that tempering is the last resort.
        and (not plan.has_joint_moves or _is_too_slow(chains, history))
    )
    return temper_tables(plan, chains) if should_temper else None


def _check_frozen_chains(
    plan: Plan,
    cell_offsets: Ids,
    monitored_ids: Ids,
    chains: ChainLoop[Any],
    history: MixingHistory,
) -> Escalation | None:
    """Frozen chains may appear converged because all are stuck in the same mode."""
    if history.sweeps_to_converge or history.has_searched_modes or not chains.last_measurement:
        return None
    history.has_searched_modes, sizes = True, plan.graph.cardinalities
    means = chains.last_measurement.counts.mean(axis=1) / chains.last_measurement.draw_count
    marginals = [means[cell_offsets[v] :][: sizes[v]] for v in monitored_ids.tolist()]
    if not any(marginal.max() > _FROZEN_PROBABILITY for marginal in marginals):
        return None
    if should_search := not plan.has_zeros and len(plan.chain) <= LARGE_CHAIN_SIZE:
        _search_modes(plan, chains, marginals)
    if len(plan.chain) <= _MAX_CHECKED_VARIABLES and not chains.context.options.block:
        reason = "some variables were frozen, so tempering searched for modes"
        return temper_tables(plan, chains)._replace(reason=reason)
    return Escalation(chains.kernel, "") if should_search else None


def _search_modes(plan: Plan, chains: ChainLoop[Any], marginals: list[Table]) -> None:
    """Restart a few chains at each variable's rarest state, to search for a missed mode.

    Those that end at a far lower weight are restored. The others may now fail the convergence test.
    """
    state, all_ids = chains.state, np.arange(plan.graph.size)
    first_chain = state.running_count - _COMPARED_CHAINS
    previous_values = state.get_values(all_ids)[:, first_chain:]
    rarest_states = np.array([[marginal.argmin()] * _SEARCH_CHAINS for marginal in marginals])
    state.set_values(plan.chain, rarest_states, state.running_count - _SEARCH_CHAINS)
    chains.discard_sweeps(_SEARCH_SWEEPS, open_ended=True)
    values = state.get_values(all_ids)[:, first_chain:]
    weights = sum_log_weights(plan.weights, values)
    baseline = weights[:-_SEARCH_CHAINS]
    is_outlier = weights < baseline.mean() - 6 * baseline.std() - _LOG_WEIGHT_MARGIN
    state.set_values(all_ids, np.where(is_outlier, previous_values, values), first_chain)


def _add_cluster_moves(
    mrf: PairwiseMrf, chains: ChainLoop[Any], history: MixingHistory
) -> Escalation | None:
    if (
        history.sweeps_to_converge <= _CLUSTER_SWEEPS
        or history.trial_end_sweep
        or mrf.is_frustrated
    ):
        return None
    period = 1 if history.is_recording else _COUNTING_PERIOD
    kernel = GibbsComposition(chains.kernel, SwendsenWang(period))
    reason = "the chains were slow to converge, so clusters were flipped"
    return Escalation(kernel, reason, _MIXING_CHAINS, _TRIAL_CLUSTER_MOVES * period)


def temper_mrf(mrf: PairwiseMrf, chains: ChainLoop[Any]) -> Escalation:
    max_magnitude = max(np.abs(mrf.couplings).max(initial=0), np.abs(mrf.biases).max())
    return temper_chains(chains, _MIXING_CHAINS, float(max_magnitude))


def _temper_slow_mrf(
    mrf: PairwiseMrf, chains: ChainLoop[Any], history: MixingHistory
) -> Escalation | None:
    transition = ParallelTempering(chains.kernel, np.array([1, 0.5])).step(chains)
    should_temper = (
        history.sweeps_to_converge > _CLUSTER_SWEEPS
        and _is_too_slow(chains, history)
        and len(mrf.sites) < LARGE_MRF_SITES
        and chains.state.is_supported(transition, chains.context)
    )
    return temper_mrf(mrf, chains) if should_temper else None
