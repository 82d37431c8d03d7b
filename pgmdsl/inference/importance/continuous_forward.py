"""Independent draws: ancestral, exact, by rejection, or with importance weights."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pgmdsl.backends.backend import (
    DrawOutput,
    DrawSlots,
    DrawTask,
    RoutineDrawJob,
    RoutineProgram,
    UndefinedDraw,
    get_backend,
)
from pgmdsl.compiler.continuous import routine_builder
from pgmdsl.compiler.continuous.energy_graph import EnergyGraph
from pgmdsl.compiler.continuous.monitored_slots import MonitoredSlots
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.execution.plan_cache import PlanCache
from pgmdsl.execution.random_seeds import Key
from pgmdsl.execution.sampling_jobs import distribute_job
from pgmdsl.inference import plan_execution
from pgmdsl.inference.checks.numerical_errors import make_undefined_error
from pgmdsl.inference.inference_result import Continuation, InferenceResult
from pgmdsl.model.continuous.stages import Stages, filter_by_output
from pgmdsl.model.factors import Table, make_mask
from pgmdsl.model.index_arrays import Codes
from pgmdsl.model.model_definition import Model
from pgmdsl.model.variables import Ids
from pgmdsl.stats.tail_bias import TailSample

MIN_WEIGHT_RATIO = 0.05  # mean over maximum weight, above which `auto` prefers weighting to MCMC
REPLICATES = 256  # a batch is a multiple of this many draws
_BATCH_VALUES, _BATCH_COST, _MAX_BATCH_SIZE = 2**18, 2**25, 2**14
_FILL_TASK_COST = 2**22  # per task, in the units of `costs.draws`
_NO_PRESAMPLED_STATES = np.zeros((0, 0), np.uint16)


@dataclass(frozen=True, eq=False)
class ForwardPlan:
    method: str
    graph: EnergyGraph
    program: RoutineProgram
    counters: MonitoredSlots
    weights: Stages  # terms of the negative log weight
    energy_slot: int | None  # the slot of their sum, if there are any
    presampled_ids: Ids  # discrete variables drawn first, from `discrete_model`
    log_constant: float | None
    discrete_model: Model | None = None
    plans: PlanCache = field(default_factory=PlanCache)
    tails: tuple[TailSample, ...] = ()  # of `counters.reals`, too rare for the draws to reach
    weight_ratio: float = MIN_WEIGHT_RATIO  # the mean weight over the maximum possible
    is_log_z_exact: bool = False  # whether `log_constant` is log Z, regardless of the weights

    @property
    def draw_slots(self) -> DrawSlots:
        """If there are weights, the last real slot is the negative log weight."""
        weight_slots = np.array([self.energy_slot] * (self.energy_slot is not None), np.int64)
        reals = np.append(self.counters.reals, weight_slots)
        return DrawSlots(self.presampled_ids, reals, self.counters.discrete)


def plan_forward(
    method: str,
    graph: EnergyGraph,
    counters: MonitoredSlots,
    weights: Stages,
    log_constant: float | None,
    context: ExecutionContext,
    presampled_ids: Ids,
) -> ForwardPlan:
    lowering = graph.create_lowering()
    energy = lowering.allocate_slots(int(bool(weights)))
    graph = graph.replace_density(lowering.build_density())
    draws = filter_by_output(graph.density.draws, ~make_mask(presampled_ids, graph.size))
    sums = graph.build_sum_graph(
        context, draws, tuple(stage.with_outputs(energy[0]) for stage in weights)
    )
    slots = np.append(counters.slots, energy)
    presampled_ids = presampled_ids[sums.find_ancestors(slots)[presampled_ids]]
    routines = [routine_builder.build_evaluation(sums, slots)]
    return ForwardPlan(
        method,
        graph,
        get_backend(context.options).compile_routines(graph, routines, slots),
        counters,
        weights,
        int(energy[0]) if weights else None,
        presampled_ids,
        log_constant,
    )


class DrawBatch(NamedTuple):
    reals: Table  # [slot, draw]
    codes: Codes
    log_weights: Table | None


def _draw_batch(is_weighted: bool, job: RoutineDrawJob[Any], task: DrawTask) -> DrawBatch:
    job.record_draws(task, out := job.allocate_draws(task[1]), 0)
    reals, codes = out.reals[:, : task[1]], out.codes[:, : task[1]]
    return (
        DrawBatch(reals[:-1], codes, -reals[-1]) if is_weighted else DrawBatch(reals, codes, None)
    )


class DrawStream:
    """A stream of numbered draws, which do not depend on the batch boundaries."""

    def __init__(
        self, plan: ForwardPlan, context: ExecutionContext, key: Key | None = None
    ) -> None:
        self.plan, self.context = plan, context
        key = context.make_key() if key is None else key
        self.job = plan.program.create_draw_job(plan.draw_slots, key, context)
        self.draw_batch = partial(_draw_batch, plan.energy_slot is not None)
        self.draw_cost = int(plan.program.costs[0]) + 4 * len(plan.counters.slots) + 1
        max_size = min(
            _MAX_BATCH_SIZE,
            _BATCH_VALUES // (len(plan.counters.slots) + 1),
            _BATCH_COST // self.draw_cost,
        )
        self.batch_size = max(1, max_size // REPLICATES) * REPLICATES
        # the latest draws of the discrete variables
        self.discrete_result: InferenceResult | None = None

    def presample_discrete(self, draw_count: int, draw_more: Continuation | None = None) -> Codes:
        plan = self.plan
        if not len(plan.presampled_ids):
            return _NO_PRESAMPLED_STATES
        assert plan.discrete_model
        draw_first = partial(
            plan_execution.draw_samples, plan.discrete_model, plan.presampled_ids, plans=plan.plans
        )
        self.discrete_result = (draw_more or draw_first)(draw_count, self.context)
        return np.ascontiguousarray(self.discrete_result.table, np.uint16)

    def iter_tasks(self, max_draws: int | None) -> Iterator[DrawTask]:
        for start in range(0, max_draws or 2**62, self.batch_size):
            draw_count = min(self.batch_size, (max_draws or 2**62) - start)
            with self.context.disable_remote():
                presampled_states = self.presample_discrete(draw_count)
            yield start, draw_count, presampled_states

    def map_tasks[Result](
        self,
        function: Callable[[RoutineDrawJob[Any], DrawTask], Result],
        tasks: Iterable[DrawTask],
        open_ended: bool,
        inline_count: int = 1,
    ) -> Iterator[Result]:
        try:
            yield from distribute_job(
                self.context, function, self.job, tasks, open_ended, inline_count
            )
        except UndefinedDraw as error:
            graph = self.plan.graph
            values = self.plan.program.read_slot_values(error.args[0], graph)
            raise make_undefined_error(graph, values, self.context) from None

    def iter_batches(self, max_draws: int | None = None) -> Iterator[DrawBatch]:
        return self.map_tasks(self.draw_batch, self.iter_tasks(max_draws), max_draws is None)

    def iter_fill(
        self, buffer: DrawOutput, presampled_states: Codes, draw_count: int
    ) -> Iterator[int]:
        """Yield the completed draw count after each batch. Threads write directly into `buffer`."""
        size = max(1, _FILL_TASK_COST // self.draw_cost // REPLICATES) * REPLICATES
        completed_count = 0
        tasks = (
            (start, min(size, draw_count - start), presampled_states)
            for start in range(0, draw_count, size)
        )

        def fill_task(job: RoutineDrawJob[Any], task: DrawTask) -> int:
            job.record_draws(task, buffer, task[0])
            return task[0] + task[1]

        if not self.context.remote:
            yield from self.map_tasks(fill_task, tasks, False, inline_count=int(draw_count <= size))
            return
        remote_tasks = (
            (start, n, presampled_states[:, start : start + n].copy()) for start, n, _ in tasks
        )
        for reals, codes, _ in self.map_tasks(partial(_draw_batch, False), remote_tasks, False):
            columns = slice(completed_count, completed_count := completed_count + reals.shape[1])
            buffer.reals[:, columns], buffer.codes[:, columns] = reals, codes
            yield completed_count
