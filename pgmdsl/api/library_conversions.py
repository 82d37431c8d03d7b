"""Conversions from pgmpy and pyAgrum. Neither is imported: objects are identified by class name."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from pgmdsl.api import pgmpy_export as exporter
from pgmdsl.api.model_builder import Builder
from pgmdsl.api.public_model import Model
from pgmdsl.errors import format_list, make_model_error
from pgmdsl.model.factors import Table
from pgmdsl.model.model_limits import MAX_ENTRIES


def to_pgmpy(model: Model) -> Any:
    """Convert a model to pgmpy.

    Args:
        model: A discrete model, or a linear Gaussian Bayesian network.

    Returns:
        A `DiscreteBayesianNetwork`, `LinearGaussianBayesianNetwork` or
        `DiscreteMarkovNetwork`.

    Raises:
        PgmError: pgmpy is not installed, or cannot represent `model`.
    """
    if not isinstance(model, Model):
        raise make_model_error(f"to_pgmpy takes a pgmdsl.Model, not {type(model).__name__}")
    return exporter.convert_model(model._definition)


def from_pgmpy(model: Any) -> Model:
    """Convert a pgmpy model.

    Args:
        model: A `DiscreteBayesianNetwork` or `LinearGaussianBayesianNetwork` with a CPD for
            every node, a `DiscreteMarkovNetwork`, or a `FactorGraph`.

    Returns:
        A `Model` with the same variables, states and distribution.

    Raises:
        ModelError: The class is unsupported, or a CPD or factor is missing or inconsistent.
    """
    builder, classes = Builder(), _get_class_names(model)
    if "LinearGaussianBayesianNetwork" in classes:
        for name, cpd in _collect_cpds(model).items():
            intercept, *slopes = np.ravel(cpd.beta)
            if len(slopes) != len(cpd.evidence):
                raise make_model_error(
                    f"the CPD of {name} needs an intercept and a slope for each parent"
                )
            weights = dict(zip(cpd.evidence, slopes, strict=True))
            builder.normal(name, cpd.evidence, intercept=intercept, slopes=weights, sd=cpd.std)
    elif "DiscreteBayesianNetwork" in classes and "FunctionalBayesianNetwork" not in classes:
        cpds = _collect_cpds(model)
        states = {name: _get_states(cpd, name) for name, cpd in cpds.items()}
        for name, cpd in cpds.items():
            table = np.moveaxis(_reorder_states(cpd, states), 0, -1)
            builder.node(name, states[name], cpd.variables[1:], table)
    elif classes & {"DiscreteMarkovNetwork", "FactorGraph"}:
        states = {v: _get_states(f, v) for f in reversed(model.factors) for v in f.variables}
        for name in model.nodes():
            if name in states:
                builder.var(name, states[name])
            elif "FactorGraph" not in classes:  # in a FactorGraph, factors are nodes too
                raise make_model_error(f"{name} is in no factor, so its states are not known")
        for factor in model.factors:
            builder.factor(factor.variables, _reorder_states(factor, states))
    else:
        hint = "it takes a discrete or Gaussian Bayesian network, a Markov network or a FactorGraph"
        raise make_model_error(f"from_pgmpy cannot read this {type(model).__name__}", hint=hint)
    return builder.build()


def _get_class_names(model: object) -> set[str]:
    return {base.__name__ for base in type(model).__mro__}


def _collect_cpds(network: Any) -> dict[Any, Any]:
    """Return the CPDs by node name, in node order."""
    cpds = {cpd.variable: cpd for cpd in network.cpds}
    if missing_names := [name for name in network.nodes() if name not in cpds]:
        hint = "to fit a bare structure, state it with pgmdsl.Builder"
        raise make_model_error(f"these nodes have no CPD: {format_list(missing_names)}", hint=hint)
    for name in network.nodes():
        if set(cpds[name].variables[1:]) != set(network.get_parents(name)):
            raise make_model_error(f"the CPD of {name} and the edges give it different parents")
    return {name: cpds[name] for name in network.nodes()}


def _get_states(factor: Any, name: object) -> list[Any]:
    return list(factor.state_names[name])


def _reorder_states(factor: Any, states: Mapping[Any, list[Any]]) -> Table:
    """Return the table of `factor` in the order of `states`. In pgmpy, each table has its own state
    order.
    """
    table = np.asarray(factor.values)
    for axis, name in enumerate(factor.variables):
        factor_states = _get_states(factor, name)
        if (model_states := states.get(name, factor_states)) != factor_states:
            if len(model_states) != len(factor_states) or set(model_states) != set(factor_states):
                message = (
                    f"{name} has the states {format_list(model_states)}, but also "
                    f"{format_list(factor_states)}"
                )
                raise make_model_error(message, hint="give every table the same state_names")
            table = table.take([factor_states.index(state) for state in model_states], axis)
    return table


def from_pyagrum(model: Any) -> Model:
    """Convert a pyAgrum model.

    Args:
        model: A `BayesNet`, a `MarkovRandomField` or a `CLG` (linear Gaussian network).

    Returns:
        A `Model` with the same variables, states and distribution.

    Raises:
        ModelError: The class is unsupported, or a CPT or factor exceeds the size limit.
    """
    builder, classes = Builder(), _get_class_names(model)
    if "CLG" in classes:
        for v in sorted(model.nodes()):
            variable = model.variable(v)
            slopes = {model.name(p): model.coefArc(p, v) for p in sorted(model.parents(v))}
            builder.normal(
                variable.name(), slopes, intercept=variable.mu(), slopes=slopes, sd=variable.sigma()
            )
    elif "IBayesNet" in classes:
        for v in sorted(model.nodes()):
            (*parents, name), table = _read_tensor(model.cpt(v))
            builder.node(name, model.variable(v).labels(), parents, table)
    elif "IMarkovRandomField" in classes:
        for v in sorted(model.nodes()):
            builder.var(model.variable(v).name(), model.variable(v).labels())
        for scope in model.factors():
            builder.factor(*_read_tensor(model.factor(scope)))
    else:
        hint = "it takes a BayesNet, a MarkovRandomField or a CLG"
        raise make_model_error(f"from_pyagrum cannot read this {type(model).__name__}", hint=hint)
    return builder.build()


def _read_tensor(tensor: Any) -> tuple[Iterable[str], Table]:
    """Return the axis names and the dense table of a pyAgrum tensor.

    pyAgrum lists variables from the fastest-varying to the slowest. Its gates have no table until
    they are copied, and `toarray` would read invalid memory.
    """
    dense, variables = type(tensor)(), tensor.variablesSequence()
    if math.prod(variable.domainSize() for variable in variables) > MAX_ENTRIES:
        raise make_model_error(
            f"the table of {format_list(tensor.names)} has over {MAX_ENTRIES:,} entries"
        )
    for variable in variables:
        dense.add(variable)
    return dense.names[::-1], dense.fillWith(tensor).toarray()
