"""`importance`: likelihood weighting, or weighted draws from a mini-bucket proposal."""

import math
from typing import TYPE_CHECKING

from pgmdsl.backends.backend import KernelSet
from pgmdsl.inference.importance import proposal_search
from pgmdsl.inference.importance.table_forward_solver import TableForwardSolver
from pgmdsl.inference.method_registry import (
    Assessment,
    Candidate,
    InferenceMethod,
    Unsupported,
    register_method,
)
from pgmdsl.inference.table_request import EXACT_PREFERENCE_FACTOR, TableRequest

if TYPE_CHECKING:
    from pgmdsl.inference.density_request import DensityRequest


@register_method
class ImportanceMethod(InferenceMethod):
    name, rank = "importance", 4
    summary = "draw forward from a proposal, and weight each draw by the ratio of model to proposal"
    kernels, splits_components = KernelSet.ELIMINATION | KernelSet.WEIGHTED, True

    def assess_tables(self, request: TableRequest) -> Assessment:
        if request.is_high_treewidth:
            return Unsupported("mini-buckets are too weak for a graph like this")
        context, best, joints = request.context, request.likelihood_weighting, request.joints
        if best is None or best.seconds > proposal_search.QUICK_SECONDS:
            baseline_seconds = best.seconds if best else math.inf
            proposal = proposal_search.search_proposal(
                request.pruned_graph,
                request.elimination.order,
                context,
                min(request.time_budget / 4, request.elimination_seconds / EXACT_PREFERENCE_FACTOR),
                baseline_seconds,
                is_exhaustive=context.options.method == self.name,
            )
            best = proposal if best is None or proposal.seconds <= baseline_seconds else best
        solver = TableForwardSolver(best.program, joints)
        return Candidate(lambda: solver, str(best), best.seconds, f"{best}, which is too little")

    def assess_density(self, request: DensityRequest) -> Assessment:
        from pgmdsl.inference.exact.gaussian_planning import reduce_to_tables
        from pgmdsl.inference.importance.density_forward_solver import assess_weighting

        if request.context.options.method == self.name:
            return reduce_to_tables(request) or assess_weighting(request, self.name)
        if request.graph.has_energies:
            return Unsupported("the weights of an energy have no known bound")
        return assess_weighting(request, self.name, needs_pilot=True)
