"""`ancestral`: forward sampling of a Bayesian network whose parents have no evidence."""

from typing import TYPE_CHECKING

import numpy as np

from pgmdsl.backends.backend import KernelSet, get_backend
from pgmdsl.compiler.forward_planning import plan_ancestral
from pgmdsl.errors import format_list
from pgmdsl.inference.importance.table_forward_solver import TableForwardSolver
from pgmdsl.inference.method_registry import (
    Assessment,
    Candidate,
    InferenceMethod,
    Unsupported,
    register_method,
)
from pgmdsl.inference.table_request import TableRequest
from pgmdsl.model.factors import make_scope_mask
from pgmdsl.model.model_definition import Model
from pgmdsl.model.variables import Ids

if TYPE_CHECKING:
    from pgmdsl.inference.density_request import DensityRequest


@register_method
class AncestralMethod(InferenceMethod):
    name, rank = "ancestral", 2
    summary = "draw each variable given its parents"
    kernels = KernelSet.FORWARD

    def assess_tables(self, request: TableRequest) -> Assessment:
        graph, variable_count = request.graph, len(request.model.variables)
        if graph.factors:
            is_weighted = make_scope_mask(graph.factors, graph.size)
            if not is_weighted[:variable_count].any():
                is_weighted = graph.find_constrained()
            if request.context.options.method == self.name:
                graph = request.feasible_graph  # impossible evidence is the more useful error
            return _describe_evidence(request.model, np.flatnonzero(is_weighted), "factors")
        program = get_backend(request.context.options).compile_plan(plan_ancestral(graph))
        reason = "no evidence or factor bears on a parent, so forward draws are exact"
        return Candidate(lambda: TableForwardSolver(program, request.joints), reason)

    def assess_density(self, request: DensityRequest) -> Assessment:
        from pgmdsl.inference.exact.gaussian_planning import assess_posterior_network
        from pgmdsl.inference.importance.density_forward_solver import assess_prior

        graph = request.graph
        if cause := graph.describe_missing_sampler():
            return Unsupported(
                cause, f"ancestral sampling cannot serve this model: {cause}; use auto"
            )
        if not request.is_constrained:
            return assess_prior(request, self.name)
        if request.context.options.method == "auto" and not request.is_drawing:
            return assess_posterior_network(request)
        constrained_ids = graph.free[graph.is_constrained[graph.free]]
        return _describe_evidence(graph.model, constrained_ids, "energies")


def _describe_evidence(model: Model, ids: Ids, term_name: str) -> Unsupported:
    names = format_list(map(model.variables.names.__getitem__, ids[ids < len(model.variables)]))
    cause = f"evidence or {term_name} bear on {names}"
    return Unsupported(
        cause,
        "ancestral sampling cannot serve this model: it draws children from parents, and here "
        f"{cause}; use auto, or another method",
    )
