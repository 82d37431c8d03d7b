"""Launching the kernels that evaluate a continuous model's routines and draw from them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pgmdsl.backends.backend import (
    MAX_SMALL_BATCH_CELLS,
    DrawArrays,
    DrawSlots,
    DrawTask,
    KeyFactory,
    ObservedStates,
    UndefinedDraw,
)
from pgmdsl.backends.cpu.routine_packing import PackedRoutines, allocate_generators
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.execution.memory_limits import require_memory
from pgmdsl.execution.random_seeds import Key
from pgmdsl.execution.sampling_jobs import Job
from pgmdsl.kernels.continuous.continuous_arrays import (
    SCRATCH_ROW,
    DrawBuffer,
    Program,
    allocate_draw_buffer,
)
from pgmdsl.kernels.continuous.continuous_entry_points import FORWARD_SOURCE, ROUTINE_SOURCE
from pgmdsl.kernels.kernel_arrays import LANES, pad_to_lanes
from pgmdsl.model.factors import Table
from pgmdsl.model.variables import Ids

_NO_STATES = np.zeros((0, 0), np.uint16)


@dataclass(eq=False)
class _DrawJob(Job):
    packed: PackedRoutines
    key: Key
    rows: DrawSlots  # the workspace row of each slot

    @cached_property
    def _program(self) -> Program:
        return self.packed.load_program()

    def allocate_draws(self, draw_count: int) -> DrawBuffer:
        _, reals, discrete = self.rows
        draw_bytes = 8 * len(reals) + 3 * len(discrete)
        require_memory(pad_to_lanes(draw_count) * draw_bytes, f"{draw_count:,} draws")
        return allocate_draw_buffer(reals, discrete, draw_count, LANES)

    def record_draws(
        self, task: DrawTask, out: DrawBuffer, column: int, key: Key | None = None
    ) -> None:
        (start, draw_count, presampled_states), rows, scratch = task, self.rows, self.scratch
        if not hasattr(scratch, "values"):
            scratch.values = self.packed.allocate_workspace()
            scratch.generators = allocate_generators()
            scratch.nan_snapshot = np.zeros(self.packed.row_count)
        self.kernels[0](
            *(self._program, scratch.values, scratch.generators, self.key if key is None else key),
            *(start, draw_count, rows.presampled, presampled_states),
            *(out, column, scratch.nan_snapshot),
        )
        if (nan_snapshot := scratch.nan_snapshot)[SCRATCH_ROW]:
            scratch.nan_snapshot = np.zeros_like(nan_snapshot)
            raise UndefinedDraw(nan_snapshot)


class _SmallBatchSampler:
    def __init__(self, job: _DrawJob, code_dtype: type) -> None:
        self.observed: list[int] = []
        self.max_draws = MAX_SMALL_BATCH_CELLS // 8 // job.packed.row_count
        self._job, self._code_dtype = job, code_dtype

    def __call__(self, states: ObservedStates, n: int, key: KeyFactory) -> DrawArrays | None:
        rows, width = self._job.rows, pad_to_lanes(n)
        # Arrays this small never get streaming stores, so they need no alignment.
        reals = np.empty((len(rows.reals), width))
        codes = np.empty((len(rows.discrete), width), np.uint16)
        out = DrawBuffer(rows.reals, reals, rows.discrete, codes, n, bypass_cache=False)
        try:
            self._job.record_draws((0, n, _NO_STATES), out, 0, key())
        except UndefinedDraw:
            return None
        return codes.astype(self._code_dtype, copy=False), reals


class _Evaluator:
    width = LANES

    def __init__(
        self, packed: PackedRoutines, rng: np.random.Generator, context: ExecutionContext
    ) -> None:
        for source in packed.sources:
            context.load_kernel(source)
        self._packed, self._kernel = packed, context.load_kernel(ROUTINE_SOURCE)
        self._program, self._workspace = packed.load_program(), packed.allocate_workspace()
        self._generators = allocate_generators()
        self._generators[:] = rng.bit_generator.random_raw(self._generators.shape)

    def get_values(self, slots: Ids | int) -> Table:
        return np.array(self._workspace[self._packed.row_by_slot[slots]])

    def set_values(self, slots: Ids, values: Table) -> None:
        self._workspace[self._packed.row_by_slot[slots]] = values

    def run_routine(self, index: int) -> None:
        runs = self._packed.routines[index]
        self._kernel(self._program, *runs, self._workspace, self._generators)


class CpuRoutineProgram:
    def __init__(self, packed: PackedRoutines) -> None:
        self._packed, self.costs = packed, packed.costs
        self.read_slot_values = packed.read_slot_values
        self.bytes = float(packed.program.ints.nbytes + packed.program.numbers.nbytes)

    def get_source_text(self) -> str:
        return "\n\n".join(source.text for source in (FORWARD_SOURCE, *self._packed.sources[1:]))

    def create_draw_job(self, slots: DrawSlots, key: Key, context: ExecutionContext) -> _DrawJob:
        packed = self._packed
        rows = DrawSlots(*(packed.row_by_slot[ids] for ids in slots))
        return _DrawJob((FORWARD_SOURCE, *packed.sources), packed, key, rows).compile_kernels(
            context
        )

    def create_evaluator(self, rng: np.random.Generator, context: ExecutionContext) -> _Evaluator:
        return _Evaluator(self._packed, rng, context)

    def create_small_batch_sampler(
        self, slots: DrawSlots, code_dtype: type, context: ExecutionContext
    ) -> _SmallBatchSampler:
        job = self.create_draw_job(slots, np.zeros(2, np.uint64), context)
        return _SmallBatchSampler(job, code_dtype)
