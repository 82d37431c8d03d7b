"""Planning of exact answers and draws for conditional linear Gaussian models."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from pgmdsl.compiler.continuous.energy_graph import EnergyGraph
from pgmdsl.compiler.continuous.gaussian_elimination import GaussianElimination, NotGaussianError
from pgmdsl.compiler.continuous.mixture_expansion import MixtureSizeError
from pgmdsl.compiler.continuous.sparse_gaussian import CholeskyFactor
from pgmdsl.errors import OptionError
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.execution.memory_limits import format_byte_size
from pgmdsl.execution.plan_cache import PlanCache
from pgmdsl.inference.checks.density_checks import condition_and_validate
from pgmdsl.inference.checks.numerical_errors import format_location, format_names, translate_errors
from pgmdsl.inference.density_request import DensityRequest
from pgmdsl.inference.exact.closed_form_solver import ClosedFormSolver
from pgmdsl.inference.importance.continuous_forward import plan_forward
from pgmdsl.inference.importance.density_forward_solver import make_forward_candidate
from pgmdsl.inference.inference_planning import plan_inference
from pgmdsl.inference.method_registry import Assessment, Candidate, Unsupported
from pgmdsl.model.factors import UNOBSERVED, Mask
from pgmdsl.model.model_definition import Model
from pgmdsl.model.query_joints import Joints
from pgmdsl.model.variables import REAL_DOMAIN, Ids


class _NoClosedForm(Exception):
    """The message gives the reason."""


def assess_closed_form(request: DensityRequest) -> Assessment:
    """Plan an exact answer, or exact draws."""
    if request.is_drawing:
        return assess_posterior_network(request)
    graph, context = request.graph, request.context
    try:
        with _translate_failures(graph):
            require_affordable = partial(_require_affordable, context)
            solver = ClosedFormSolver(graph, request.joints, context, require_affordable)
    except _NoClosedForm as cause:
        return Unsupported(str(cause), f"there is no exact answer, since {cause}; use auto", True)
    reason = "the continuous variables are Gaussian"
    reason += " given the discrete ones" * bool(len(graph.discrete))
    return Candidate(
        lambda: solver, "no continuous variable is free" if request.is_tabular else reason
    )


def reduce_to_tables(request: DensityRequest) -> Candidate | None:
    """If no continuous variable is free, plan to run the same method on the densities as tables."""
    assessment = assess_closed_form(request) if request.is_tabular else None
    return assessment if isinstance(assessment, Candidate) else None


def assess_posterior_network(request: DensityRequest) -> Assessment:
    """Plan forward draws from the posterior, rewritten as a Bayesian network."""
    graph, context, plans = request.graph, request.context, PlanCache()
    try:
        reduction = _eliminate_gaussians(graph, graph.is_constrained, context)
    except _NoClosedForm as cause:
        return Unsupported(str(cause), f"there are no exact draws, since {cause}; use auto", True)
    ids, discrete_model = graph.discrete, reduction.discrete_model
    presampled_ids = ids[graph.is_constrained[ids] & (ids < len(graph.model.variables))]
    if len(presampled_ids) and not request.is_drawing:
        subproblems = plan_inference(discrete_model, Joints(presampled_ids), True, context, plans)
        if any(p.solver and p.solver.method not in ("exact", "ancestral") for p in subproblems):
            return Unsupported("the discrete variables have no exact draws")
    log_constant = None if request.feasible_graph.has_tables else reduction.log_constant
    graph, counters = request.prepare_sampling(reduction.to_network(), presampled_ids)
    method = "exact" if request.is_drawing else "ancestral"
    plan = plan_forward(method, graph, counters, (), log_constant, context, presampled_ids)
    plan = replace(plan, discrete_model=discrete_model, plans=plans)
    reason = "the posterior is again a Bayes net, so forward draws from it are exact"
    return make_forward_candidate(request, plan, reason)


def integrate_continuous(
    model: Model, targets: Ids, context: ExecutionContext
) -> tuple[Model, float]:
    """Integrate out the continuous variables. Return the discrete model and its log constant."""
    is_real = model.variables.domain_ids[targets] == REAL_DOMAIN
    if len(real_ids := targets[is_real & (model.fixed_states[targets] == UNOBSERVED)]):
        raise OptionError(
            "map finds states of discrete variables, and not values of "
            f"{format_names(model, real_ids, 6)}; "
            "name the discrete ones, or use query, since a Gaussian's mean is also its mode"
        )
    graph = condition_and_validate(model, targets, [], context)
    try:
        with translate_errors(graph, context):
            reduction = _eliminate_gaussians(graph, graph.is_needed, context)
    except _NoClosedForm as cause:
        message = f"map cannot integrate out the continuous variables, since {cause}"
        raise OptionError(message) from None
    return reduction.discrete_model, reduction.log_constant


def _eliminate_gaussians(
    graph: EnergyGraph, scope: Mask, context: ExecutionContext
) -> GaussianElimination:
    with _translate_failures(graph):
        require_affordable = partial(_require_affordable, context)
        return GaussianElimination(graph, scope, graph.free[:0], [], context, require_affordable)


def _require_affordable(context: ExecutionContext, factor: CholeskyFactor) -> None:
    if factor.bytes == math.inf:
        raise _NoClosedForm("the Gaussian has far too high a treewidth to factorise")
    if not context.fits_in_memory(factor.bytes):
        needed, available = map(format_byte_size, (factor.bytes, context.memory_limit))
        raise _NoClosedForm(
            f"factorising the Gaussian needs {needed}, and {available} is available"
        )
    if factor.seconds > context.time_limit * (0.5 if context.options.method == "auto" else 10):
        raise _NoClosedForm(f"factorising the Gaussian would take about {factor.seconds:.2g} s")


@contextmanager
def _translate_failures(graph: EnergyGraph) -> Iterator[None]:
    try:
        yield
    except MixtureSizeError as error:
        names = format_names(graph.model, error.keys, 6)
        raise _NoClosedForm(f"too many discrete variables interact ({names})") from None
    except NotGaussianError as error:
        if error.line is None:
            name = format_names(graph.model, np.array([error.slot]))
        else:
            name = format_location(graph, error.line)
        cause = f"{name} is not Gaussian" if name else "the event has no closed form"
        raise _NoClosedForm(cause) from None
