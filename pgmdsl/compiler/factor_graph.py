"""The factor graph of a model: evidence applied and barren nodes removed."""

from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np

from pgmdsl.compiler.graph_structure import find_ancestors
from pgmdsl.model.factors import (
    UNOBSERVED,
    FactorGroup,
    Groups,
    Mask,
    Table,
    condition_group,
    make_child_mask,
    make_factor_group,
    make_mask,
    make_scope_mask,
    select_by_child,
    to_log_weights,
)
from pgmdsl.model.model_definition import Model
from pgmdsl.model.variables import Ids


@dataclass(frozen=True, eq=False)
class FactorGraph:
    """The log weight of a state of `free` is `log_constant` plus one entry of every table."""

    cardinalities: Ids
    states: Ids  # per variable: its fixed state, or UNOBSERVED
    free: Ids  # in topological order
    nodes: Groups  # log P(last variable | the others); only these allow ancestral sampling
    factors: Groups  # log weights: factors, likelihoods, and the tables of observed nodes
    log_constant: float
    is_deterministic: Mask  # per variable: whether it is a function of its parents
    # Pruning appends proxy variables after the model's. These are the ids that they replace.
    pruned_ids: Ids = field(default_factory=lambda: np.zeros(0, np.int64))
    live_states: tuple[Ids, ...] = ()  # per proxy: the original index of each of its states

    @property
    def size(self) -> int:
        """The number of variables, free or not."""
        return len(self.cardinalities)

    def find_constrained(self) -> Mask:
        """Return the mask of factor variables and their ancestors. The rest can be drawn
        forward.
        """
        return find_ancestors(self.free, self.nodes, make_scope_mask(self.factors, self.size))

    def find_undirected(self) -> Mask:
        """Return the mask of free variables that are not nodes, and so have no CPD."""
        return make_mask(self.free, self.size) & ~make_child_mask(self.nodes, self.size)

    def sort_topologically(self, variables: Mask) -> Ids:
        """Return the ids of the free variables in the mask `variables`, parents first."""
        return self.free[variables[self.free]]

    def select_tables(self, variables: Mask) -> Groups:
        """Return the tables over `variables`, which must include all constrained variables."""
        return select_by_child(self.nodes, variables) + self.factors

    def select_subgraph(self, variables: Mask) -> FactorGraph:
        """Restrict to `variables`, a union of connected components, and drop `log_constant`."""
        return replace(
            self,
            free=self.sort_topologically(variables),
            nodes=select_by_child(self.nodes, variables),
            factors=select_by_child(self.factors, variables),
            log_constant=0.0,
        )


def build_factor_graph(model: Model, targets: Ids, balanced: bool = False) -> FactorGraph:
    """Convert the evidence to factors. Gates become trees if `balanced`, otherwise chains."""
    graph = build_unsliced_graph(model, targets, balanced)
    log_factors = _slice_groups(graph.factors, graph.states)
    if model.has_noisy:  # a negative noisy observation factorises over its causes
        log_factors = tuple(part for group in log_factors for part in _split_separable(group))
    weights, log_constant = extract_constants(log_factors)
    return replace(
        graph,
        nodes=_slice_groups(graph.nodes, graph.states),
        factors=weights,
        log_constant=-np.inf if model.is_contradictory else log_constant,
    )


def build_unsliced_graph(model: Model, targets: Ids, balanced: bool = False) -> FactorGraph:
    """Keep the ancestors of `targets`, evidence and factors, without slicing observed axes.

    Any other node is barren: it sums to 1 for all parent states, so removing it changes no answer.
    """
    cardinalities, nodes, order, is_node, is_deterministic = model.gates.get_circuit(balanced)
    variable_count, states = len(order), np.where(cardinalities == 1, 0, UNOBSERVED)
    states[list(model.fixed)] = list(model.fixed.values())
    if model.interventions:
        nodes = select_by_child(nodes, ~make_mask(model.interventions, variable_count))
    factors = model.factors + model.likelihoods

    is_needed = (
        make_mask(targets, variable_count) | make_mask(model.evidence, variable_count) | ~is_node
    )
    if not is_needed.all():
        is_needed = find_ancestors(
            order, nodes, is_needed | make_scope_mask(factors + model.log_factors, variable_count)
        )
    is_free = is_needed & (states == UNOBSERVED)
    return FactorGraph(
        cardinalities=cardinalities,
        states=states,
        free=order if is_free.all() else order[is_free[order]],
        nodes=to_log_weights(select_by_child(nodes, is_free)),
        factors=to_log_weights(select_by_child(nodes, is_needed & ~is_free) + factors)
        + model.log_factors,
        log_constant=0.0,
        is_deterministic=is_deterministic,
    )


def extract_constants(groups: Groups) -> tuple[Groups, float]:
    """Return the non-constant factors, and the log of the product of the constant ones."""
    nonconstant, log_constant = [], 0.0
    for group in groups:
        is_varying = group.test_tables(_find_nonconstant)
        nonconstant.append(group[is_varying])
        if nonconstant[-1] is not group:
            log_constant += float(group.flat[~is_varying, 0].sum())
    return tuple(filter(len, nonconstant)), log_constant


def _find_nonconstant(flat: Table) -> Mask:
    """Comparing two entries nearly always suffices, and NumPy is slow to reduce short rows."""
    is_varying: Mask = flat[:, 0] != flat[:, -1]
    return is_varying if is_varying.all() else np.asarray((flat != flat[:, :1]).any(axis=1))


def _split_separable(group: FactorGroup) -> Groups:
    """Split each additively separable table into unary tables; keep the others unchanged."""
    if len(group.shape) < 2:
        return (group,)
    tables, maxima = group.distinct.tables, group.distinct.flat.max(axis=1)
    rows = np.arange(len(tables))
    argmax_index = np.unravel_index(group.distinct.flat.argmax(axis=1), group.shape)
    with np.errstate(invalid="ignore"):
        indices: list[Any] = [
            (*argmax_index[:i], slice(None), *argmax_index[i + 1 :])
            for i in range(len(argmax_index))
        ]
        unary_terms = [tables[rows, *index] for index in indices]
        unary_terms[1:] = [term - maxima[:, None] for term in unary_terms[1:]]
        total = reduce(lambda a, b: (a[:, :, None] + b[:, None]).reshape(len(a), -1), unary_terms)
        is_separable = np.isclose(total, group.distinct.flat, rtol=1e-13, atol=1e-13).all(axis=1)
    is_separable = np.broadcast_to(is_separable, len(group))
    unary_groups = (
        make_factor_group(group.scopes[:, i, None], term)[is_separable]
        for i, term in enumerate(unary_terms)
    )
    return tuple(filter(len, (group[~is_separable], *unary_groups)))


def _slice_groups(groups: Groups, states: Ids) -> Groups:
    return tuple(part for group in groups for part in condition_group(group, states))
