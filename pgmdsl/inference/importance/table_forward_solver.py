"""The `Solver` for independent draws of discrete variables, with or without weights."""

from collections.abc import Iterator
from functools import partial

from pgmdsl.backends.backend import ForwardProgram, SmallBatchSampler
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.execution.random_seeds import Key
from pgmdsl.inference.importance.discrete_forward_draws import ForwardDrawSampler
from pgmdsl.inference.importance.discrete_forward_sampler import ForwardSampler
from pgmdsl.inference.inference_result import Continuation, InferenceResult
from pgmdsl.inference.plan_text import describe_sampling_plan, make_name_formatter
from pgmdsl.inference.solver import Solver
from pgmdsl.model.model_definition import Model
from pgmdsl.model.query_joints import Joints
from pgmdsl.stats.probability_estimates import make_empty_estimate


class TableForwardSolver(Solver):
    def __init__(self, program: ForwardProgram, joints: Joints) -> None:
        self._program, self._joints = program, joints
        self.method, self.bytes = program.plan.method, program.bytes
        self.table_graph = program.plan.graph

    def run_query(self, context: ExecutionContext) -> InferenceResult:
        estimate, warning = ForwardSampler(self._program, context).run_query(self._joints)
        return InferenceResult(self.method, "", estimate, warning)

    def draw_samples(
        self, n: int, context: ExecutionContext, key: Key | None = None, start: int = 0
    ) -> InferenceResult:
        """Draw from index `start` of the stream `key`. Weighted draws always begin a new stream."""
        program, skip_count = self._program, start % self._program.batch_multiple
        sampler = ForwardDrawSampler(program, context, key)
        table, estimate, warning = sampler.draw_samples(
            self._joints.marginals, skip_count + n, start - skip_count
        )
        if skip_count:
            draw_count = max(0, estimate.samples - skip_count)
            table = table[:, skip_count:].copy()
            estimate = make_empty_estimate(draw_count, draw_count)
        draw_more: Continuation = self.draw_samples
        if not program.plan.is_weighted:
            draw_more = partial(self.draw_samples, key=sampler.key, start=start + n)
        return InferenceResult(self.method, "", estimate, warning, table, continuation=draw_more)

    def describe_plan(self, model: Model, context: ExecutionContext) -> Iterator[str]:
        plan = self._program.plan
        return describe_sampling_plan(plan, make_name_formatter(model, plan.graph))

    def get_kernel_source(self) -> str:
        return self._program.get_source_text()

    def create_small_batch_sampler(self, context: ExecutionContext) -> SmallBatchSampler | None:
        if self._program.plan.is_weighted:
            return None
        return self._program.create_small_batch_sampler(self._joints.marginals, context)
