"""A `Solver` that gives importance sampling the remaining time if MCMC fails early."""

import math
from collections.abc import Callable, Iterator

from pgmdsl.compiler.elimination.state_pruning import prune_states
from pgmdsl.compiler.factor_graph import FactorGraph
from pgmdsl.errors import NotConverged
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.inference.importance.discrete_forward_sampler import MIN_ESS
from pgmdsl.inference.importance.proposal_search import search_proposal
from pgmdsl.inference.importance.table_forward_solver import TableForwardSolver
from pgmdsl.inference.inference_result import InferenceResult
from pgmdsl.inference.solver import Solver
from pgmdsl.model.model_definition import Model
from pgmdsl.model.query_joints import Joints


class ImportanceFallback(Solver):
    def __init__(self, chains: Solver, graph: FactorGraph, joints: Joints) -> None:
        self._chains, self._graph, self._joints = chains, graph, joints
        self.method, self.bytes, self.table_graph = chains.method, chains.bytes, chains.table_graph

    def run_query(self, context: ExecutionContext) -> InferenceResult:
        return self._solve_with_fallback(lambda solver: solver.run_query(context), context)

    def draw_samples(self, n: int, context: ExecutionContext) -> InferenceResult:
        return self._solve_with_fallback(lambda solver: solver.draw_samples(n, context), context)

    def _solve_with_fallback(
        self, solve: Callable[[Solver], InferenceResult], context: ExecutionContext
    ) -> InferenceResult:
        time_budget, result = context.remaining_seconds, solve(self._chains)
        if result.estimate.is_converged or context.remaining_seconds < time_budget / 5:
            return result
        try:
            graph = prune_states(self._graph, context)
            seconds = min(context.time_limit / 4, context.remaining_seconds / 2)
            proposal = search_proposal(graph, None, context, seconds, math.inf, is_exhaustive=True)
            fallback = solve(TableForwardSolver(proposal.program, self._joints))
        except NotConverged:
            return result
        # If neither is reliable, many effective draws are preferable to unconverged chains.
        is_usable = fallback.estimate.ess > MIN_ESS / 10 and not result.estimate.inconclusive_reason
        if fallback.problem and not is_usable:
            return result
        return fallback._replace(
            reason=f"Gibbs sampling was tried, but {result.problem}; {proposal}"
        )

    def describe_plan(self, model: Model, context: ExecutionContext) -> Iterator[str]:
        yield from self._chains.describe_plan(model, context)
        yield "if the chains do not converge: importance sampling"

    def get_kernel_source(self) -> str:
        return self._chains.get_kernel_source()
