"""Launching precompiled elimination schedules, with one workspace per thread."""

import math
import threading

from pgmdsl.backends.backend import DrawArrays, KeyFactory, ObservedStates
from pgmdsl.backends.cpu.packed_programs import PackedProgram
from pgmdsl.backends.cpu.table_forward_program import DiscreteSmallBatchSampler
from pgmdsl.compiler.elimination.schedule_planning import (
    SchedulePlan,
    plan_schedule_draws,
)
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.kernels.elimination.schedule_arrays import (
    ScheduleWorkspace,
    allocate_schedule_workspace,
)
from pgmdsl.kernels.kernel_cache import get_unchecked_entry_point
from pgmdsl.kernels.kernel_codegen import RUN_SCHEDULE_SOURCE
from pgmdsl.model.model_definition import Model
from pgmdsl.model.variables import Ids
from pgmdsl.stats.probability_estimates import Floats


class _ScheduleRunner:
    def __init__(self, plan: SchedulePlan, context: ExecutionContext) -> None:
        self.observed, self.bytes, self._plan = plan.observed.tolist(), plan.bytes, plan
        self._schedule, self._local = plan.schedule, threading.local()
        self._kernel = (
            get_unchecked_entry_point(context.load_kernel(RUN_SCHEDULE_SOURCE))
            if len(plan.schedule.starts)
            else lambda *_: 0.0
        )

    def get_observed_states(self, model: Model) -> ObservedStates:
        return [model.fixed[v] for v in self.observed]

    def supports_evidence(self, model: Model) -> bool:
        return not math.isnan(self._run_schedule(self.get_observed_states(model)))

    def _create_workspace(self) -> ScheduleWorkspace:
        return allocate_schedule_workspace(self._schedule, self._plan.weights, len(self.observed))

    def _run_schedule(self, states: ObservedStates) -> float:
        """Return log Z without the plan's constant, or NaN."""
        try:
            workspace = self._local.workspace
        except AttributeError:
            workspace = self._local.workspace = self._create_workspace()
        workspace.states[:] = states
        return self._kernel(self._schedule, workspace)


class CpuScheduledQuery(_ScheduleRunner):
    def __init__(self, plan: SchedulePlan, reason: str, context: ExecutionContext) -> None:
        super().__init__(plan, context)
        self.reason = reason

    def __call__(self, states: ObservedStates) -> tuple[Floats, float] | None:
        """Return the joints' probabilities and log Z."""
        if math.isnan(log_z := self._run_schedule(states)):
            return None
        return self._local.workspace.joints.copy(), log_z + self._plan.log_constant


class CpuScheduledSampler(_ScheduleRunner):
    def __init__(
        self,
        plan: SchedulePlan,
        recorded_ids: Ids,
        context: ExecutionContext,
    ) -> None:
        super().__init__(plan, context)
        self._sampler = sampler = DiscreteSmallBatchSampler(
            PackedProgram(plan_schedule_draws(plan.graph, plan.tree)), recorded_ids, context
        )
        products, program = plan.schedule.products.copy(), sampler.packed.program
        steps = program.steps[: len(products)][::-1]
        products["table_start"], steps["levels"] = program.terms["start"][steps["first_term"]], 0
        self._schedule = plan.schedule._replace(products=products)
        self.method, self.max_draws = sampler.packed.method, sampler.max_draws
        parents = set(program.links["variable"].tolist())
        self._parents = [(v, i) for i, v in enumerate(self.observed) if v in parents]

    def _create_workspace(self) -> ScheduleWorkspace:
        """Also create the thread's program, whose tables the schedule fills."""
        program = self._sampler.packed.program
        if len(self._schedule.products):
            program = program._replace(
                tables_f64=program.tables_f64.copy(), tables_f32=program.tables_f32.copy()
            )
        self._local.program = program
        workspace = super()._create_workspace()
        return workspace._replace(tables_f64=program.tables_f64, tables_f32=program.tables_f32)

    def _run_schedule(self, states: ObservedStates) -> float:
        local = self._local
        if getattr(local, "states", None) != states:
            local.states = None  # in case of an interrupt
            local.log_z = super()._run_schedule(states)
            for v, i in self._parents:
                self._sampler.lanes.state[v] = states[i]
            local.states = states
        return local.log_z  # type: ignore[no-any-return]

    def __call__(self, states: ObservedStates, n: int, key: KeyFactory) -> DrawArrays | None:
        if math.isnan(self._run_schedule(states)):
            return None
        return self._sampler.draw_batch(self._local.program, n, key())
