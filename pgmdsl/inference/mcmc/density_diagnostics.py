"""Checks for two ways in which continuous chains can converge to a biased answer."""

from dataclasses import replace

import numpy as np

from pgmdsl.backends.density_chain_state import DensityChainState
from pgmdsl.compiler.continuous.slot_dependencies import collect_input_slots
from pgmdsl.inference.checks import numerical_errors
from pgmdsl.inference.mcmc.transition_kernel import Chains
from pgmdsl.model.continuous.bijections import get_closed_bounds
from pgmdsl.model.continuous.stages import filter_by_output
from pgmdsl.model.factors import Table, make_mask
from pgmdsl.stats.probability_estimates import Estimate

_RELATIVE_ROUNDING, _NEGLIGIBLE_ENERGY = 1e-12, 1e-3
_MAX_LOG_RANGE = 40.0


def check_density_estimate(
    chains: Chains[DensityChainState], extremes: Table, estimate: Estimate
) -> Estimate:
    """`extremes` is [(minimum, maximum), variable] over the last measurement."""
    cause = _check_funnels(chains, extremes) or _check_rounding(chains.state)
    return replace(estimate, inconclusive_reason=cause) if cause else estimate


def _check_funnels(chains: Chains[DensityChainState], extremes: Table) -> str | None:
    """Detect funnels. A variable and its continuous children cross orders of magnitude by a
    random walk, so the chains can appear converged long before they cover so wide a range.
    """
    updates = chains.state.updates
    graph, variables = updates.graph, updates.variables
    is_bounded = np.isfinite(graph.model.variables.bounds[:, updates.reals]).any(axis=0)
    is_wide = make_mask(variables[np.ptp(extremes, axis=0) > _MAX_LOG_RANGE], graph.size)
    ids = updates.reals[is_bounded & is_wide[updates.reals]]
    if not len(ids):
        return None
    sums = graph.build_sum_graph(chains.context)
    is_real = make_mask(updates.reals, graph.size + 1)
    other_terms = filter_by_output(updates.terms, is_real & ~make_mask(ids, graph.size + 1))
    if not len(ids := ids[sums.find_ancestors(collect_input_slots(other_terms))[ids]]):
        return None
    names = numerical_errors.format_names(graph.model, ids, 6)
    return f"{names} spans more orders of magnitude than they can cross; use a less vague prior"


def _check_rounding(state: DensityChainState) -> str | None:
    """Check that the energy does not depend on digits lost to rounding near a nonzero bound."""
    graph, block_ids = state.updates.graph, state.updates.block_ids
    bounds = get_closed_bounds(graph.model.variables, block_ids)[..., None]
    if not (is_rounded := np.isfinite(bounds) & (bounds != 0)).any():
        return None
    _, values, gradients = state.evaluate_points(
        state.get_points()[:, 0], graph.value_slots[block_ids]
    )
    margins = np.where(is_rounded, _RELATIVE_ROUNDING * np.abs(bounds), 0)
    is_affected = (np.abs(values - bounds) < margins) & (
        np.abs(gradients) * margins > _NEGLIGIBLE_ENERGY
    )
    if not (is_at_bound := is_affected.any(axis=0).sum(axis=1) > 1).any():
        return None
    names = numerical_errors.format_names(graph.model, block_ids[is_at_bound], 6)
    return f"{names} has weight within rounding of a bound, where MALA cannot go"
