"""The kernel of chains with continuous variables, and the rules that strengthen it."""

from dataclasses import replace
from functools import partial

import numpy as np

from pgmdsl.backends.density_chain_state import DensityChainState
from pgmdsl.compiler.continuous.update_planning import BY_STATES, BY_WALK, UpdatePlan
from pgmdsl.execution.inference_options import Options
from pgmdsl.inference.mcmc.chain_loop import ChainLoop
from pgmdsl.inference.mcmc.mixing_escalation import (
    SLOW_SWEEPS,
    Escalation,
    MixingHistory,
    MixingRule,
    temper_chains,
)
from pgmdsl.inference.mcmc.transitions.block_kernel import BlockKernel
from pgmdsl.inference.mcmc.transitions.conjugate_gibbs import ConjugateGibbs
from pgmdsl.inference.mcmc.transitions.discrete_gibbs import DiscreteGibbs
from pgmdsl.inference.mcmc.transitions.gibbs_composition import GibbsComposition
from pgmdsl.inference.mcmc.transitions.hamiltonian_monte_carlo import HamiltonianMonteCarlo
from pgmdsl.inference.mcmc.transitions.mode_jumps import ModeJumps, find_mode_maps
from pgmdsl.inference.mcmc.transitions.random_walk_metropolis import RandomWalkMetropolis

_STUCK_SWEEPS, _TRIAL_SWEEPS = 4000, 1000
_TEMPERED_CHAINS = 128
_CHEAP_SWEEP_COST = 100
_LEAPFROG_STEPS, _MIN_LEAPFROG_VARIABLES = 32, 8  # with fewer variables, tempering is better
_MAX_VARIABLES = 2**14
_REFERENCE_SD_FACTOR = 0.6  # the reference distribution's sd over half of the chains' range

type DensityLoop = ChainLoop[DensityChainState]


def compose_kernel(
    updates: UpdatePlan, block_class: type[BlockKernel]
) -> GibbsComposition[DensityChainState]:
    """`DiscreteGibbs` is last so that it adapts first."""
    conditionals = {colour.conditional for colour in updates.colours}
    return GibbsComposition(
        ConjugateGibbs(len(updates.direct_ids) > 0, bool(conditionals - {BY_STATES, BY_WALK})),
        *[RandomWalkMetropolis()] * (BY_WALK in conditionals),
        *[block_class()] * (len(updates.block_ids) > 0),
        *[DiscreteGibbs()] * (BY_STATES in conditionals),
    )


def list_density_rules(
    updates: UpdatePlan, block_class: type[BlockKernel], options: Options
) -> list[MixingRule]:
    is_fixed = options.block or (updates.is_gaussian and options.method == "gibbs")
    if is_fixed or len(updates.variables) > _MAX_VARIABLES:
        return []
    return [
        partial(_widen_block, block_class),
        _add_mode_jumps,
        _add_leapfrog_steps,
        _temper_stuck_chains,
    ]


def _widen_block(
    block_class: type[BlockKernel], chains: DensityLoop, history: MixingHistory
) -> Escalation | None:
    updates = chains.state.updates
    if history.sweeps_to_converge <= SLOW_SWEEPS or len(updates.block_ids) == len(updates.reals):
        return None
    updates = replace(
        updates, colours=updates.colours + updates.walk_colours, block_ids=updates.reals
    )
    chains.state.set_block(updates, None, False, chains.context)
    chains.init_kernel(compose_kernel(updates, block_class))
    chains.warm_up(None)
    change = f"{block_class.label} also moved all the continuous variables together"
    return Escalation(chains.kernel, f"the chains were slow to converge, so {change}")


def _add_mode_jumps(chains: DensityLoop, history: MixingHistory) -> Escalation | None:
    if history.sweeps_to_converge <= _STUCK_SWEEPS or history.trial_end_sweep:
        return None
    history.trial_end_sweep = chains.sweep_count + _TRIAL_SWEEPS
    hmc, chain_count = chains.kernel.find_part(HamiltonianMonteCarlo), chains.state.chain_count
    if not hmc or chains.state.updates.is_gaussian:
        return None
    if not len(maps := find_mode_maps(chains, hmc)):  # the search left the scales unequal
        return Escalation(chains.kernel, "", chain_count, restarts_round=False)
    kernel = GibbsComposition(ModeJumps(maps), chains.kernel)
    reason = f"the chains had found {len(maps) + 1} modes, so they jumped between them"
    # Tempering may also find modes that no chain has visited, so add it too if it is cheap.
    is_expensive = (
        chains.state.estimate_cost(kernel.step(chains), chains.context) > _CHEAP_SWEEP_COST
    )
    return Escalation(kernel, reason, chain_count, restarts_round=is_expensive)


def _is_stuck(chains: DensityLoop, history: MixingHistory) -> bool:
    are_jumps_on_trial = (
        chains.kernel.find_part(ModeJumps)
        and chains.sweep_cost > _CHEAP_SWEEP_COST
        and chains.sweep_count < history.trial_end_sweep
    )
    return history.sweeps_to_converge > _STUCK_SWEEPS and not are_jumps_on_trial


def _add_leapfrog_steps(chains: DensityLoop, history: MixingHistory) -> Escalation | None:
    mala = chains.kernel.find_part(HamiltonianMonteCarlo)
    if not (
        mala
        and mala.max_leapfrog_steps == 1
        and len(chains.state.updates.block_ids) >= _MIN_LEAPFROG_VARIABLES
        and chains.context.options.method != "mala"
        and _is_stuck(chains, history)
    ):
        return None
    hmc = HamiltonianMonteCarlo(_LEAPFROG_STEPS)
    kernel = GibbsComposition(*(hmc if part is mala else part for part in chains.kernel.parts))
    reason = (
        f"the chains were slow to converge, so moves took up to {_LEAPFROG_STEPS} leapfrog steps"
    )
    return Escalation(kernel, reason, 2 * _TEMPERED_CHAINS, _TRIAL_SWEEPS)


def _temper_stuck_chains(chains: DensityLoop, history: MixingHistory) -> Escalation | None:
    if not _is_stuck(chains, history) or chains.state.updates.is_gaussian or history.is_converging:
        return None
    if chains.sweep_cost > _CHEAP_SWEEP_COST:
        energies = chains.state.get_energies()
        previous_energy, history.mean_energy = history.mean_energy, float(energies.mean())
        is_falling = history.mean_energy < previous_energy - 0.2 * float(energies.std())
        if is_falling or chains.sweep_count < history.trial_end_sweep:
            return None
    return temper_density(chains)


def temper_density(chains: DensityLoop) -> Escalation:
    """Use a normal that covers every chain as the hottest level, since a flattened energy with
    heavy tails could not be normalised.
    """
    state, size = chains.state, len(chains.state.updates.block_ids)
    if not size:
        state.set_block(state.updates, None, True, chains.context)
        chains.init_kernel(chains.kernel)
    points = state.get_points()[:, 0]
    minima, maxima = points[:size].min(axis=1), points[:size].max(axis=1)
    centres, points = (minima + maxima) / 2, points[:, : state.batch_size]
    sds = np.maximum(_REFERENCE_SD_FACTOR * (maxima - minima) / 2, state.get_scales()[:-1, 0, 0])

    median_energy = np.median(state.evaluate_points(points).energies)
    noise = chains.context.rng.standard_normal((size, state.batch_size))
    points[:size] = centres[:, None] + sds[:, None] * noise
    energies = state.evaluate_points(points).energies
    changes = np.abs(energies[np.isfinite(energies)] - median_energy)
    energy_range = float(np.clip(np.quantile(changes, 0.9) if len(changes) else 0, 20, 1e30))
    return temper_chains(chains, _TEMPERED_CHAINS, energy_range, np.array([centres, sds**-2.0]))
