"""The `Solver` for exact answers by variable elimination."""

from collections.abc import Iterator

from pgmdsl.compiler.elimination.bucket_elimination import get_elimination_source
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.execution.memory_limits import format_byte_size
from pgmdsl.inference.checks.feasibility import require_feasible
from pgmdsl.inference.exact.elimination_plan import EliminationPlan
from pgmdsl.inference.inference_result import InferenceResult
from pgmdsl.inference.plan_text import make_name_formatter
from pgmdsl.inference.solver import Solver
from pgmdsl.model.model_definition import Model


def format_exact_reason(byte_count: float, seconds: float) -> str:
    return f"elimination needs {format_byte_size(byte_count)} and about {max(seconds, 0.001):.1g} s"


class EliminationSolver(Solver):
    method = "exact"

    def __init__(self, exact: EliminationPlan) -> None:
        self._exact, self.table_graph = exact, exact.graph

    def run_query(self, context: ExecutionContext) -> InferenceResult:
        return InferenceResult(self.method, "", self._exact.compute_estimate(context), None)

    def describe_plan(self, model: Model, context: ExecutionContext) -> Iterator[str]:
        exact = self._exact
        require_feasible(exact.graph, context)  # samplers have checked this while planning
        max_entries, size = exact.order.entries.max(initial=0), format_byte_size(exact.bytes)
        yield f"order: {make_name_formatter(model, exact.graph)(exact.order.variables)}"
        yield f"tables: {max_entries:,.0f} entries in the largest bucket, {size} in all"

    def get_kernel_source(self) -> str:
        return get_elimination_source()
