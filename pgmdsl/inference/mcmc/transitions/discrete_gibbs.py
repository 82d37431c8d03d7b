"""Gibbs updates of the discrete variables of a model that also has continuous ones."""

import math

import numpy as np

from pgmdsl.backends.chain_state import Move, Transition
from pgmdsl.backends.density_chain_state import DensityChainState
from pgmdsl.inference.mcmc.transition_kernel import CLAMPED_SWEEPS, Chains, TransitionKernel
from pgmdsl.inference.mcmc.transitions.gibbs_composition import GibbsComposition
from pgmdsl.inference.mcmc.transitions.hamiltonian_monte_carlo import HamiltonianMonteCarlo
from pgmdsl.inference.mcmc.transitions.mode_jumps import ModeJumps


class DiscreteGibbs(TransitionKernel[DensityChainState]):
    def step(self, chains: Chains[DensityChainState]) -> Transition:
        needs_log_prob = chains.kernel.find_part(ModeJumps) is not None
        return Transition((Move("discrete", np.array([needs_log_prob])),))

    def adapt(self, chains: Chains[DensityChainState], sweep_count: int | None) -> None:
        """Equilibrate the continuous variables of new chains to their initial discrete states.

        Otherwise every chain would move at once to the state that best tolerates a poor fit, and
        never return.
        """
        is_new = sweep_count is None and not (chains.sweep_count or chains.context.options.start)
        if not (is_new and len(chains.state.updates.reals)):
            return
        _randomise_states(chains.state, chains.context.rng)
        with chains.use_kernel(
            GibbsComposition(*(p for p in chains.kernel.parts if p is not self))
        ):
            if hmc := chains.kernel.find_part(HamiltonianMonteCarlo):
                hmc.find_scales(chains, math.inf, open_ended=True)
            chains.discard_sweeps(CLAMPED_SWEEPS, open_ended=True)


def _randomise_states(state: DensityChainState, rng: np.random.Generator) -> None:
    """In a quarter of the chains, redraw one discrete variable uniformly, where that is feasible.

    Evidence can favour a state that no prior draw has. Redrawing every variable would start a chain
    in many rare states at once, which it might never leave.
    """
    state_counts = state.updates.graph.state_counts[state.updates.variables]
    ids, state_counts = state.updates.variables[state_counts > 0], state_counts[state_counts > 0]
    previous_points, values = state.get_points(), state.get_values(ids)
    for columns in np.arange(0, state.running_count, 4).reshape(-1, state.batch_size // 4):
        rows = rng.choice(len(ids), len(columns))
        values[rows, columns] = rng.integers(state_counts[rows])
    state.set_values(ids, values)
    points = state.get_points()
    is_feasible = np.isfinite(state.evaluate_points(points[:, 0]).energies)
    state.set_points(np.where(is_feasible, points, previous_points))
