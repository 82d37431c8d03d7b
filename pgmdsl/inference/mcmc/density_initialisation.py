"""Initial states of mixed chains: overdispersed, so that the convergence test is meaningful."""

from functools import cache

import numpy as np

from pgmdsl.backends.chain_state import (
    SweepSegment,
)
from pgmdsl.backends.density_chain_state import DensityChainState
from pgmdsl.compiler.continuous.variable_transforms import MAX_COORDINATE
from pgmdsl.errors import OptionError
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.execution.initial_states import InitialStates, make_impossible_start_error
from pgmdsl.inference.checks.numerical_errors import (
    format_names,
    make_no_start_error,
    make_undefined_error,
)
from pgmdsl.inference.mcmc.chain_loop import ChainLoop
from pgmdsl.inference.mcmc.transition_kernel import Chains
from pgmdsl.inference.mcmc.transitions.random_walk_metropolis import RandomWalkMetropolis
from pgmdsl.model.continuous.bijections import group_bijections
from pgmdsl.model.continuous.formula_algebra import wrap_constant
from pgmdsl.model.factors import Table, make_mask
from pgmdsl.model.variables import Ids

_MAX_ATTEMPTS, _MIN_ATTEMPTS = 200, 6
_LONG_WARMUP_SWEEPS = 400  # with fewer, a chain might not return from a distant start
_BOUNDARY_COORDINATE = 27.6  # the coordinate of a value that is 1e-12 from its bound
_MAX_BOUNDED_COORDINATE = 10.0


def initialise_chains(chains: Chains[DensityChainState]) -> None:
    """Draw nodes from their priors, and other variables on scales from 0.01 to 1,000.

    A chain whose state has zero density is redrawn, and finally copies a valid chain.
    """
    state, context, width = chains.state, chains.context, chains.state.batch_size
    points, updates = state.get_points(), state.updates
    is_valid, undefined_values = np.zeros(state.running_count, bool), None
    for attempt in range(_MAX_ATTEMPTS):
        first_chains = np.flatnonzero(~is_valid.reshape(-1, width).all(axis=1)) * width
        for first_chain in first_chains.tolist():
            _draw_batch(state, first_chain, attempt % 3 != 2, context)
            if attempt > 2 and updates.colours:  # Gibbs updates repair one variable at a time
                segment = SweepSegment(chains.kernel.step(chains), context.make_key())
                state.sweep_batch(segment, min(2**attempt, 64) // 4, first_chain, context)
        new_points = state.get_points()
        energies = state.evaluate_points(new_points[:, 0]).energies
        is_new = np.isfinite(energies) & np.isfinite(new_points[:, 0]).all(axis=0) & ~is_valid
        points[:, :, is_new], is_valid = new_points[:, :, is_new], is_valid | is_new
        if undefined_values is None and (is_undefined := ~(energies > -np.inf)).any():
            undefined_values = state.get_slot_values(int(is_undefined.argmax()))
        if (
            is_valid.all()
            or (attempt >= _MIN_ATTEMPTS and is_valid.sum() >= width)
            or context.is_timed_out()
        ):
            break
    if not is_valid.any():
        if undefined_values is not None:
            raise make_undefined_error(updates.graph, undefined_values, context)
        raise make_no_start_error(updates.graph, state.get_slot_values(0), context)
    sources = context.rng.choice(np.flatnonzero(is_valid), (~is_valid).sum())
    points[:, :, ~is_valid] = points[:, :, sources]
    state.set_points(points)


def apply_initial_states(chains: ChainLoop[DensityChainState], start: InitialStates) -> None:
    """Set the chains to `start`. Without `warmup`, tune the moves in a pilot run and reset the
    states.
    """
    state, updates = chains.state, chains.state.updates
    variable_ids, model = updates.variables, updates.graph.model
    if variable_ids.max() >= len(model.variables):
        raise OptionError("start cannot set the hidden variables of gates beside continuous ones")
    if len(missing_ids := np.setdiff1d(variable_ids, start.variables)):
        raise OptionError(
            "with continuous variables, start must give all that the chains move, and it lacks "
            + format_names(model, missing_ids, 6)
        )
    selection = start.select_states(
        make_mask(variable_ids, len(model.variables)), state.chain_count, state.running_count
    )
    set_natural_values(state, *selection)
    has_walks = chains.kernel.find_part(RandomWalkMetropolis) is not None
    if (len(updates.block_ids) or has_walks) and not chains.context.options.warmup:
        chains.warm_up(None)
        set_natural_values(state, *selection)


def set_natural_values(state: DensityChainState, variables: Ids, states: Table) -> None:
    """Set the first chains to `states`, which are on the scale of the model's variables."""
    model = state.updates.graph.model
    lower, upper = model.variables.bounds[:, variables, None]
    is_valid = ((states >= lower) & (states <= upper)).all(axis=0)
    states, order = states.astype(np.float64), np.argsort(variables)
    for bijection in group_bijections(model.variables, variables):
        indices = order[np.searchsorted(variables, bijection.ids, sorter=order)]
        coordinates = bijection.compute_coordinate(wrap_constant(states[indices])).constant_values
        assert coordinates is not None
        states[indices] = np.clip(coordinates, -MAX_COORDINATE, MAX_COORDINATE)
    state.set_values(variables, states)
    is_valid &= np.isfinite(
        state.evaluate_points(state.get_points()[:, 0]).energies[: len(is_valid)]
    )
    if not is_valid.all():
        raise make_impossible_start_error(int(is_valid.argmin()))


def _draw_batch(
    state: DensityChainState, first_chain: int, from_prior: bool, context: ExecutionContext
) -> None:
    updates, rng, warmup = state.updates, context.rng, context.options.warmup
    is_bounded = np.isfinite(updates.graph.model.variables.bounds[:, updates.reals]).any(axis=0)

    @cache
    def draw_overdispersed() -> Table:
        """Draw half of the chains near 0, and each of the others at a random scale."""
        scales = np.full(state.batch_size, 1.5)
        if not updates.is_gaussian and (warmup is None or warmup >= _LONG_WARMUP_SWEEPS):
            scales[1::2] = 10 ** rng.uniform(-2, 3, len(scales) // 2)
        x = rng.standard_normal((len(is_bounded), len(scales))) * scales
        x[is_bounded] = _MAX_BOUNDED_COORDINATE * np.tanh(x[is_bounded] / _MAX_BOUNDED_COORDINATE)
        return np.asarray(x)

    values = state.draw_from_prior(first_chain, rng, draw_overdispersed)
    is_real = updates.graph.state_counts[updates.variables] == 0
    # A vague prior, such as gamma(0.001), gives draws too extreme for any sampler to return from.
    is_extreme = (np.abs(values[is_real][is_bounded]) > _BOUNDARY_COORDINATE).any(axis=0)
    values[is_real] = np.where(is_extreme | (not from_prior), draw_overdispersed(), values[is_real])
    state.set_values(updates.variables, values, first_chain)
