"""`gibbs`: MCMC by draws from full conditionals. It is the last resort of `auto`."""

import math
from typing import TYPE_CHECKING

from pgmdsl.backends.backend import KernelSet
from pgmdsl.inference.importance.importance_fallback import ImportanceFallback
from pgmdsl.inference.mcmc.gibbs_selection import create_gibbs_solver
from pgmdsl.inference.method_registry import Assessment, Candidate, InferenceMethod, register_method
from pgmdsl.inference.solver import Solver
from pgmdsl.inference.table_request import HUGE_VARIABLE_COUNT, TableRequest

if TYPE_CHECKING:
    from pgmdsl.inference.density_request import DensityRequest


@register_method
class GibbsMethod(InferenceMethod):
    name, rank = "gibbs", 5
    summary = "redraw each variable or block given the others, in many chains at once"
    kernels = KernelSet.ELIMINATION | KernelSet.CHAINS

    def assess_tables(self, request: TableRequest) -> Assessment:
        graph, importance_seconds = request.feasible_graph, request.costs.get("importance")
        if request.is_high_treewidth and len(graph.free) <= HUGE_VARIABLE_COUNT:
            importance_seconds = math.inf

        def build_solver() -> Solver:
            solver = create_gibbs_solver(request, importance_seconds)
            if importance_seconds is None:
                return solver
            return ImportanceFallback(solver, graph, request.joints)

        # The mixing time is unknown, so it is taken to be half of the budget.
        return Candidate(build_solver, cost=request.time_budget / 2 if request.costs else 0)

    def assess_density(self, request: DensityRequest) -> Assessment:
        from pgmdsl.inference.exact.gaussian_planning import reduce_to_tables
        from pgmdsl.inference.mcmc.density_chain_solver import DensityChainSolver

        return reduce_to_tables(request) or Candidate(lambda: DensityChainSolver(request))
