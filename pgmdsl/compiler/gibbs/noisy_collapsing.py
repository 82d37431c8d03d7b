"""Observed noisy gates for Gibbs sampling, with their hidden variables summed out.

With the hidden variables in the chain, a cause gains no weight from an observation that a noise
variable already explains, so it mixes very slowly. Once they are summed out, the probability of the
observed state is a factor on each cause, times 1 - exp(-total) unless it is the lowest state; each
cause adds its strength to that total.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pgmdsl.compiler.factor_graph import FactorGraph
from pgmdsl.compiler.graph_structure import find_ancestors
from pgmdsl.model.factors import (
    UNOBSERVED,
    FactorGroup,
    Table,
    make_mask,
    make_scope_mask,
    select_by_child,
)
from pgmdsl.model.gate_circuits import NO_CAUSE, NoisyLinks
from pgmdsl.model.model_definition import Model
from pgmdsl.model.state_polarity import StateView, get_levels
from pgmdsl.model.variables import Ids, Variables

# Integer multiples of _QUANTUM add without rounding, so a total that should be 0 is exactly 0.
_QUANTUM, _MIN_STRENGTH, _MAX_STRENGTH = 2.0**-38, 1e-6, 32.0


class CauseLinks(NamedTuple):
    observations: Ids
    causes: Ids
    strengths: Table  # [link, the cause's state]


@dataclass(frozen=True, eq=False)
class NoisyObservations:
    leaks: Table  # per observation: the part of its total that no free variable changes
    links: tuple[CauseLinks, ...]
    full_graph: FactorGraph  # with the hidden variables, to search for feasible states

    @cached_property
    def causes(self) -> Ids:
        return np.unique(np.concatenate([links.causes for links in self.links]))


def collapse_noisy_gates(
    graph: FactorGraph, model: Model
) -> tuple[FactorGraph, NoisyObservations | None]:
    """Return `graph` without its observed noisy gates, and those gates. It must be unpruned."""
    if not model.gates.noisy_links:
        return graph, None
    variable_count, is_free = len(model.variables), make_mask(graph.free, graph.size)
    output_ids = np.zeros(variable_count, np.int64)  # the hidden variable that a gate's node copies
    for group in model.gates.nodes:
        if len(group.shape) == 2:
            scopes = group.scopes[group.scopes[:, 1] < variable_count]
            output_ids[scopes[:, 1]] = scopes[:, 0]
    is_collapsed = (
        make_mask(model.evidence.keys() - model.interventions.keys(), variable_count)
        & is_free[output_ids]
    )
    is_collapsed &= make_mask(
        np.concatenate([noisy.children for noisy in model.gates.noisy_links]), variable_count
    )
    parts = [_factorise_gate(noisy, model) for noisy in model.gates.noisy_links]
    for links, _ in parts:
        has_cause = links.causes != NO_CAUSE
        is_weak = ((links.strengths > 0) & (links.strengths < _MIN_STRENGTH)).any(axis=1)
        is_collapsed[
            links.observations[has_cause & (is_weak | graph.is_deterministic[links.causes])]
        ] = False
    if not is_collapsed.any():
        return graph, None

    is_positive = np.zeros(variable_count, bool)  # in a state above the lowest
    for links, _ in parts:
        is_positive[links.observations[links.strengths.any(axis=1)]] = True
    is_positive &= is_collapsed
    observation_index, leaks = is_positive.cumsum() - 1, np.zeros(is_positive.sum())
    is_removed = make_mask(output_ids[is_collapsed], graph.size)
    factors, free_links = list(select_by_child(graph.factors, ~is_removed)), []
    for (child_ids, causes, strengths), log_factors in parts:
        states = np.where(causes == NO_CAUSE, 1, graph.states[causes])
        is_free_link = is_collapsed[child_ids] & (states == UNOBSERVED)
        is_positive_link = is_positive[child_ids]
        is_fixed_link = is_positive_link & ~is_free_link
        np.add.at(
            leaks,
            observation_index[child_ids[is_fixed_link]],
            strengths[is_fixed_link, states[is_fixed_link]],
        )
        sums = np.zeros((graph.size, log_factors.shape[1]))
        np.add.at(sums, causes[is_free_link], log_factors[is_free_link])
        if len(scopes := np.unique(causes[is_free_link])):
            factors.append(FactorGroup(scopes[:, None], sums[scopes]))
        rounded = np.round(strengths[is_free_link & is_positive_link] / _QUANTUM) * _QUANTUM
        free_links.append(
            CauseLinks(
                observation_index[child_ids[is_free_link & is_positive_link]],
                causes[is_free_link & is_positive_link],
                rounded,
            )
        )
    is_visible = is_free & (np.arange(graph.size) < variable_count)
    is_needed = find_ancestors(
        graph.free, graph.nodes, is_visible | make_scope_mask(factors, graph.size)
    )
    collapsed_graph = replace(graph, factors=tuple(factors)).select_subgraph(is_needed)
    return collapsed_graph, NoisyObservations(leaks, tuple(free_links), graph) if any(
        len(k.causes) for k in free_links
    ) else None


def _factorise_gate(noisy: NoisyLinks, model: Model) -> tuple[CauseLinks, Table]:
    """Return each link's strengths and its cause's log factor, given the child's observed state."""
    children, causes, effects, child_view, cause_view = noisy
    observed_states = np.maximum(model.fixed_states[children], 0)
    levels = _tabulate_levels(model.variables, children, effects.shape[2], child_view)
    level = levels[np.arange(len(observed_states)), observed_states]
    rows = np.arange(len(children))
    level_offsets = np.arange(effects.shape[2]) - level[:, None, None]
    with np.errstate(divide="ignore", invalid="ignore"):
        log_cdf, previous_log_cdf = (
            np.log1p(-np.minimum((effects * (level_offsets > k)).sum(axis=2), 1)) for k in (0, -1)
        )
        strengths = np.where(
            log_cdf > -np.inf, np.minimum(log_cdf - previous_log_cdf, _MAX_STRENGTH), 0
        )
    by_level = [
        np.pad(table, ((0, 0), (1, 0))) for table in (strengths * (level > 0)[:, None], log_cdf)
    ]
    order = _tabulate_levels(model.variables, causes, effects.shape[1] + 1, cause_view)
    strengths, log_factors = (table[rows[:, None], order] for table in by_level)
    return CauseLinks(children, causes, strengths), log_factors


def _tabulate_levels(variables: Variables, ids: Ids, state_count: int, view: StateView) -> Ids:
    """Return the levels as [variable, state]."""
    levels = np.tile(np.arange(state_count), (len(ids), 1))
    for kind in variables.list_domain_ids(ids[ids != NO_CAUSE]):
        if len(states := variables.domains[kind]) == state_count:
            levels[(variables.domain_ids[ids] == kind) & (ids != NO_CAUSE)] = get_levels(
                states, view
            )
    return levels
