"""Launching the kernels that make independent draws from a plan's tables."""

import math
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np

from pgmdsl.backends.backend import (
    MAX_SMALL_BATCH_CELLS,
    DrawArrays,
    DrawRange,
    KeyFactory,
    ObservedStates,
)
from pgmdsl.backends.cpu.packed_programs import PackedProgram, WorkspaceSpec, allocate_draws
from pgmdsl.backends.cpu.plan_packing import pack_counters
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.execution.random_seeds import Key
from pgmdsl.execution.sampling_jobs import Job
from pgmdsl.kernels.kernel_arrays import LANES, TERM, Lanes, Program
from pgmdsl.kernels.kernel_cache import get_unchecked_entry_point
from pgmdsl.kernels.kernel_codegen import Sink
from pgmdsl.model.factors import Table
from pgmdsl.model.index_arrays import Codes, get_code_dtype
from pgmdsl.model.query_joints import Joints
from pgmdsl.model.variables import Ids

_MAX_TILE_WIDTH = 2048


@dataclass(eq=False)
class _DrawJob(Job):
    program: Program
    workspace_spec: WorkspaceSpec
    tile_width: int
    key: Key
    targets: Any  # counters, or the ids to record
    row_count: int  # cells, or recorded variables

    def _launch_kernel(self, batch: DrawRange, *outputs: Any) -> Any:
        if not hasattr(self.scratch, "lanes"):
            self.scratch.lanes = self.workspace_spec.allocate_lanes(self.tile_width)
        lanes = self.scratch.lanes
        return self.kernels[0](self.program, lanes, self.key, *batch, self.targets, *outputs)

    def count_draws(self, batch: DrawRange) -> tuple[Table, float]:
        sums = np.zeros((2, self.row_count))
        if (scale := self._launch_kernel(batch, sums)) is None:  # the draws have no weights
            sums[1], scale = sums[0], 0.0
        return sums, scale * math.log(2)

    def allocate_draws(self, draw_count: int) -> Codes:
        code_dtype = get_code_dtype(self.workspace_spec.max_states)
        return allocate_draws(self.row_count, draw_count, code_dtype)

    def record_draws(
        self, batch: DrawRange, out: Codes, column: int, log2_weights: Table | None = None
    ) -> None:
        self._launch_kernel(batch, out, column, *[log2_weights] * (log2_weights is not None))


class TableForwardProgram(PackedProgram):
    batch_multiple = LANES

    def get_source_text(self) -> str:
        return self.get_source("count").text

    def _create_job(self, sink: Sink, key: Key, targets: object, row_count: int) -> _DrawJob:
        sources, width = (self.get_source(sink),), self.choose_tile_width(_MAX_TILE_WIDTH)
        return _DrawJob(sources, self.program, self.workspace_spec, width, key, targets, row_count)

    def create_counting_job(self, joints: Joints, key: Key, context: ExecutionContext) -> _DrawJob:
        counters = pack_counters(joints, self.plan, first_cell=1)
        counters = counters._replace(terms=np.append(np.array((0, 0, 1, 0), TERM), counters.terms))
        cell_count = 1 + joints.compute_offsets(self.graph.cardinalities)[-1]
        return self._create_job("count", key, counters, cell_count).compile_kernels(context)

    def create_recording_job(
        self, recorded_ids: Ids, key: Key, context: ExecutionContext
    ) -> _DrawJob:
        job = self._create_job("record", key, recorded_ids, len(recorded_ids))
        return job.compile_kernels(context)

    def create_small_batch_sampler(
        self, recorded_ids: Ids, context: ExecutionContext
    ) -> DiscreteSmallBatchSampler:
        return DiscreteSmallBatchSampler(self, recorded_ids, context)


class DiscreteSmallBatchSampler:
    """Small-batch sampler whose tables are conditioned on one fixed evidence assignment."""

    def __init__(self, packed: PackedProgram, recorded_ids: Ids, context: ExecutionContext) -> None:
        self.observed: list[int] = []
        self.max_draws = MAX_SMALL_BATCH_CELLS // packed.graph.size
        self.packed, self._recorded_ids, self._local = packed, recorded_ids, threading.local()
        self._kernel = get_unchecked_entry_point(context.load_kernel(packed.get_source("record")))

    @property
    def lanes(self) -> Lanes:
        """The calling thread's lane workspace."""
        lanes: Lanes | None = getattr(self._local, "lanes", None)
        if lanes is None:
            lanes = self._local.lanes = self.packed.workspace_spec.allocate_lanes(4 * LANES)
        return lanes

    def draw_batch(self, program: Program, n: int, key: Key) -> DrawArrays:
        lanes = self.lanes
        # An array this small never gets streaming stores, so it needs no alignment.
        out = np.empty((len(self._recorded_ids), n), lanes.state.dtype)
        self._kernel(program, lanes, key, 0, n, self._recorded_ids, out, 0)
        return out, None

    def __call__(self, states: ObservedStates, n: int, key: KeyFactory) -> DrawArrays:
        return self.draw_batch(self.packed.program, n, key())
