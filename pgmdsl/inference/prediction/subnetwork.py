"""The part of a model that given columns and targets require, as CPTs and linear Gaussian nodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pgmdsl.compiler.elimination.row_planning import RowGraph
from pgmdsl.compiler.graph_structure import find_ancestors
from pgmdsl.io.network import GaussianCpd, UnsupportedCpd
from pgmdsl.io.network.cpd_types import Cpd, get_family
from pgmdsl.model.continuous.density import NO_NODE
from pgmdsl.model.factors import (
    FactorGroup,
    Groups,
    Mask,
    make_mask,
    make_scope_mask,
    select_by_child,
    to_log_weights,
)
from pgmdsl.model.model_definition import Model
from pgmdsl.model.topological_sort import list_edges, sort_topologically
from pgmdsl.model.variables import REAL_DOMAIN, Ids

_NO_TABLES = np.zeros(0)


@dataclass(frozen=True, eq=False)
class Subnetwork:
    graph: RowGraph
    gaussians: Sequence[GaussianCpd]
    # nodes with any other density, which the solver excludes
    other_densities: Sequence[UnsupportedCpd]


def has_continuous_energy(model: Model) -> bool:
    if model.density is None:
        return False
    undirected = (model.variables.domain_ids == REAL_DOMAIN) & ~model.density.is_node
    return bool(undirected.any()) or any(NO_NODE in stage.outputs for stage in model.density.terms)


def is_directed(model: Model) -> bool:
    """Return whether `model` has only nodes, with no factor or energy."""
    has_undirected_terms = model.factors or model.log_factors or has_continuous_energy(model)
    return not has_undirected_terms and bool(model.is_node.all())


class ParentGraph(NamedTuple):
    """The nodes of a model and their parents."""

    tables: Groups
    continuous: Sequence[GaussianCpd | UnsupportedCpd]
    families: Groups  # scopes of both `tables` and `continuous`
    order: Ids

    def add_ancestors(self, variables: Mask) -> Mask:
        return find_ancestors(self.order, self.families, variables)


def build_parent_graph(model: Model, descriptions: Sequence[Cpd], nodes: Groups) -> ParentGraph:
    """Build the graph of the CPTs `nodes` and the continuous nodes in `descriptions`, excluding
    intervened nodes.
    """
    variable_count, density = len(model.circuit.cardinalities), model.density
    is_intervened = make_mask(model.interventions, variable_count)
    nodes = select_by_child(nodes, ~is_intervened)
    continuous = [
        node
        for node in descriptions
        if isinstance(node, GaussianCpd | UnsupportedCpd)
        and density
        and density.is_node[node.child]
        if not is_intervened[node.child]
    ]
    families = nodes + tuple(FactorGroup(np.array([get_family(n)]), _NO_TABLES) for n in continuous)
    return ParentGraph(
        nodes, continuous, families, sort_topologically(list_edges(families), variable_count)
    )


def extract_subnetwork(
    model: Model, required_ids: Ids, descriptions: Sequence[Cpd], nodes: Groups
) -> Subnetwork:
    """Extract the ancestral subnetwork of `required_ids` and of the factors' variables."""
    circuit, parent_graph = model.circuit, build_parent_graph(model, descriptions, nodes)
    variable_count = len(circuit.cardinalities)
    factors = to_log_weights(model.factors + model.likelihoods) + model.log_factors
    is_undirected = np.zeros(variable_count, bool)
    is_undirected[: len(model.variables)] = ~model.is_node
    is_required = parent_graph.add_ancestors(
        make_mask(required_ids, variable_count) | make_scope_mask(factors, variable_count)
    )
    log_tables = to_log_weights(select_by_child(parent_graph.tables, is_required))
    continuous = [node for node in parent_graph.continuous if is_required[node.child]]
    return Subnetwork(
        RowGraph(
            circuit.cardinalities,
            parent_graph.order,
            log_tables,
            factors,
            is_undirected,
            circuit.is_deterministic,
        ),
        [node for node in continuous if isinstance(node, GaussianCpd)],
        [node for node in continuous if isinstance(node, UnsupportedCpd)],
    )
