"""Converts a model to pgmpy objects."""

import warnings
from importlib import import_module
from typing import Any

import numpy as np

from pgmdsl.errors import ModelNote, PgmError, Report, make_model_error
from pgmdsl.io.network import GaussianCpd, TabularCpd, model_export
from pgmdsl.model.factors import Factor, make_mask
from pgmdsl.model.model_definition import Model
from pgmdsl.model.variables import Variables

_TARGET_NAME = "pgmpy"


def convert_model(model: Model) -> Any:
    try:
        import_module("pgmpy")
    except ImportError:
        raise PgmError("to_pgmpy needs pgmpy: pip install pgmpy") from None
    report, variables = Report(), model.variables
    if not model_export.is_network(model):
        network = _build_markov_network(
            model_export.export_factors(model, _TARGET_NAME, report), variables
        )
    else:
        nodes = model_export.export_cpds(model, _TARGET_NAME, report, allow_gaussians=True)
        tabular_nodes = [node for node in nodes if isinstance(node, TabularCpd)]
        if 0 < len(tabular_nodes) < len(nodes):
            message = "a network in pgmpy cannot have both discrete and Gaussian nodes"
            raise make_model_error(message, hint="a Hugin .net file can")
        network = _build_bayesian_network(nodes, variables)
    for note in report.notes:
        warnings.warn(str(note), ModelNote, stacklevel=3)
    return network


def _import_pgmpy_module(name: str) -> Any:
    """Import lazily, because pgmpy is optional and takes seconds to import."""
    return import_module(f"pgmpy.{name}")


def _build_bayesian_network(nodes: list[TabularCpd | GaussianCpd], variables: Variables) -> Any:
    models, discrete, continuous = map(
        _import_pgmpy_module, ("models", "factors.discrete", "factors.continuous")
    )
    names, cpds = list(variables.names), []
    for node in nodes:
        child, parents = names[node.child], [names[v] for v in node.parents]
        if isinstance(node, GaussianCpd):
            beta = np.append(node.intercepts, node.slopes)
            cpds.append(
                continuous.LinearGaussianCPD(child, beta, float(np.sqrt(node.variances)), parents)
            )
            continue
        *sizes, state_count = node.table.shape
        states = {names[v]: list(variables.get_states(v)) for v in (node.child, *node.parents)}
        columns = node.table.reshape(-1, state_count).T
        columns = columns / columns.sum(axis=0)  # pgmpy does not rescale
        cpds.append(
            discrete.TabularCPD(child, state_count, columns, parents or None, sizes or None, states)
        )
    network_class = (
        models.DiscreteBayesianNetwork
        if isinstance(nodes[0], TabularCpd)
        else models.LinearGaussianBayesianNetwork
    )
    network = network_class()
    network.add_nodes_from(names)
    network.add_edges_from([(names[v], names[node.child]) for node in nodes for v in node.parents])
    network.cpds.extend(cpds)  # `add_cpds` compares each with all the others
    return network


def _build_markov_network(factors: list[Factor], variables: Variables) -> Any:
    names, network = list(variables.names), _import_pgmpy_module("models").DiscreteMarkovNetwork()
    network.add_nodes_from(names)
    # In pgmpy, every variable needs a factor, and every factor needs a variable.
    is_isolated = ~make_mask((v for scope, _ in factors for v in scope), len(names))
    sizes = variables.cardinalities
    factors += [Factor((v,), np.ones(sizes[v])) for v in np.flatnonzero(is_isolated).tolist()]
    for scope, table in (f if f.scope else ((0,), np.full(sizes[0], f.table)) for f in factors):
        states = {names[v]: list(variables.get_states(v)) for v in scope}
        network.add_edges_from([(names[a], names[b]) for a in scope for b in scope if a < b])
        network.add_factors(
            _import_pgmpy_module("factors.discrete").DiscreteFactor(
                list(states), table.shape, np.array(table), states
            )
        )
    return network
