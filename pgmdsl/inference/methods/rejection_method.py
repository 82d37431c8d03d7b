"""`rejection`: forward draws, each accepted with a probability proportional to its weight."""

import math
from typing import TYPE_CHECKING

import numpy as np

from pgmdsl.backends.backend import KernelSet, get_backend
from pgmdsl.compiler.forward_planning import plan_rejection, plan_weighting
from pgmdsl.inference.importance.discrete_forward_sampler import LOW_MEAN_WEIGHT
from pgmdsl.inference.importance.table_forward_solver import TableForwardSolver
from pgmdsl.inference.method_registry import (
    Assessment,
    Candidate,
    InferenceMethod,
    Unsupported,
    register_method,
)
from pgmdsl.inference.table_request import TableRequest
from pgmdsl.model.continuous.density import NO_NODE
from pgmdsl.model.variables import REAL_DOMAIN

if TYPE_CHECKING:
    from pgmdsl.inference.density_request import DensityRequest

_WEIGHTING_IS_FASTER = Unsupported("importance sampling uses the same draws better")


@register_method
class RejectionMethod(InferenceMethod):
    name, rank = "rejection", 3
    summary = "draw forward, and accept a draw with probability proportional to its weight"
    kernels = KernelSet.ELIMINATION | KernelSet.WEIGHTED

    def assess_tables(self, request: TableRequest) -> Assessment:
        context = request.context
        if context.options.method == self.name:
            plan, reason = plan_weighting(request.feasible_graph, context), ""
        elif not request.is_drawing or request.is_high_treewidth:
            return _WEIGHTING_IS_FASTER
        else:
            proposal = request.likelihood_weighting
            if not proposal or math.exp(-proposal.log_weight_gap) < LOW_MEAN_WEIGHT:
                return Unsupported("too few draws would be accepted")
            plan, reason = proposal.program.plan, f"{proposal}, so about that fraction is accepted"
        program = get_backend(context.options).compile_plan(plan_rejection(plan))
        return Candidate(lambda: TableForwardSolver(program, request.joints), reason)

    def assess_density(self, request: DensityRequest) -> Assessment:
        from pgmdsl.inference.checks.numerical_errors import format_names
        from pgmdsl.inference.exact.gaussian_planning import reduce_to_tables
        from pgmdsl.inference.importance.density_forward_solver import assess_weighting

        model = request.graph.model
        if request.context.options.method != self.name:
            return _WEIGHTING_IS_FASTER
        observed_ids = np.array(list(model.evidence), np.int64)
        if len(real_ids := observed_ids[model.variables.domain_ids[observed_ids] == REAL_DOMAIN]):
            names = format_names(model, real_ids, 6)
            cause = f"a draw of {names} never equals its observed value, so none would be kept"
            error = "rejection sampling cannot serve continuous evidence"
            return Unsupported(cause, f"{error}: {cause}; use auto, or importance")
        if any((stage.outputs == NO_NODE).any() for stage in request.graph.density.terms):
            cause = "a continuous energy, whose weight has no known bound"
            return Unsupported(cause, f"rejection sampling cannot serve {cause}; use auto")
        return reduce_to_tables(request) or assess_weighting(request, self.name)
