"""The part of `ChainState` that the CPU's layouts share: groups of chains, one per kernel call."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgmdsl.backends.chain_state import ChainState, Recording, StepInfo, SweepSegment, Transition
from pgmdsl.backends.cpu.packed_programs import allocate_draws
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.execution.memory_limits import require_memory
from pgmdsl.execution.sampling_jobs import Job, distribute_job
from pgmdsl.kernels.kernel_arrays import ChainTotals
from pgmdsl.model.factors import Table
from pgmdsl.model.index_arrays import Codes
from pgmdsl.model.variables import Ids

Arrays = list[NDArray[Any]]


@dataclass
class ChainGroup(ABC):
    first_chain: int
    size: int  # chains
    totals: ChainTotals

    @abstractmethod
    def get_state_arrays(self) -> Arrays:
        """Return every array that a sweep changes, except scratch memory."""


class CodeRecording(NamedTuple):
    """The `Recording` of the discrete kernels."""

    rows: Ids
    out: Codes
    draw_count: int
    is_draw_major: bool = False  # whether `out` is [draw, variable]
    stride: int = 1

    def get_tables(self) -> Arrays:
        return [self.out.T if self.is_draw_major else self.out]

    def allocate_like(self, draw_count: int) -> CodeRecording:
        if self.is_draw_major:
            require_memory(len(self.rows) * draw_count, f"{draw_count:,} draws")
            out = np.empty((draw_count, len(self.rows)), self.out.dtype)
        else:
            out = allocate_draws(len(self.rows), draw_count, self.out.dtype)
        return self._replace(out=out, draw_count=draw_count)


class SweepChunk(NamedTuple):
    """The k-th recorded sweep of a group goes to column `k * chain_count + first_chain`."""

    segment: SweepSegment
    start: int
    stop: int
    chain_count: int
    settings: Any  # kernel arguments that change too often to be fields of the sweeper


class Sweeper[GroupT: ChainGroup](Job, ABC):
    @abstractmethod
    def run_sweeps(self, chunk: SweepChunk, group: GroupT, first_chain: int) -> None:
        """At the start of a segment, `first_chain` also selects the group's random stream."""


class GroupedChainState[GroupT: ChainGroup](ChainState):
    groups: list[GroupT]

    def __init__(self) -> None:
        # An executor's workers receive each sweeper once, so equal transitions share one.
        self._sweepers: dict[Hashable, Sweeper[GroupT]] = {}

    @abstractmethod
    def _create_sweeper(
        self, transition: Transition, context: ExecutionContext
    ) -> Sweeper[GroupT]: ...

    def _split_transition(self, transition: Transition) -> tuple[Hashable, Any]:
        """Return what determines the sweeper, and the chunk's settings."""
        moves = tuple((move.name, move.parameters.tobytes()) for move in transition.moves)
        return (moves, len(transition.betas) > 1), None

    def _set_groups(self, groups: list[GroupT], chain_count: int) -> None:
        self.groups, self.chain_count = groups, chain_count
        self.running_count = sum(group.size for group in groups)
        self._sweepers.clear()

    def _iter_overlaps(
        self, values: NDArray[Any], first_chain: int
    ) -> Iterator[tuple[GroupT, slice, NDArray[Any]]]:
        """Yield each group that `values[variable, chain]` covers, with its lanes and columns."""
        for group in self.groups:
            offset = group.first_chain - first_chain
            start, stop = max(offset, 0), min(offset + group.size, values.shape[1])
            if start < stop:
                yield group, slice(start - offset, stop - offset), values[:, start:stop]

    def _prepare_chunk(
        self, segment: SweepSegment, sweeps: range, context: ExecutionContext
    ) -> tuple[Sweeper[GroupT], SweepChunk]:
        key, settings = self._split_transition(segment.transition)
        if key not in self._sweepers:
            self._sweepers[key] = self._create_sweeper(segment.transition, context).compile_kernels(
                context
            )
        return self._sweepers[key], SweepChunk(
            segment, sweeps.start, sweeps.stop, self.chain_count, settings
        )

    def run_sweeps(
        self, segment: SweepSegment, sweeps: range, context: ExecutionContext, use_threads: bool
    ) -> None:
        sweeper, chunk = self._prepare_chunk(segment, sweeps, context)
        if use_threads:
            context.process_items(
                lambda g: sweeper.run_sweeps(chunk, g, g.first_chain), self.groups
            )
            return
        for group in self.groups:
            sweeper.run_sweeps(chunk, group, group.first_chain)

    def run_sweeps_remotely(
        self, segment: SweepSegment, sweeps: range, context: ExecutionContext, open_ended: bool
    ) -> float | None:
        sweeper, chunk = self._prepare_chunk(segment, sweeps, context)
        recording, task_count = segment.recording, min(context.capacity, len(self.groups))
        sent_segment = replace(segment, recording=recording and recording.allocate_like(0))
        partitions = [self.groups[i::task_count] for i in range(task_count)]
        tasks = [(chunk._replace(segment=sent_segment), groups) for groups in partitions]
        replies = list(distribute_job(context, _run_chunk_task, sweeper, tasks, open_ended))
        if len(replies) < task_count:
            return None
        for groups, (results, _) in zip(partitions, replies, strict=True):
            for group, (arrays, tables) in zip(groups, results, strict=True):
                for array, updated_array in zip(group.get_state_arrays(), arrays, strict=True):
                    array[...] = updated_array
                if recording:
                    _merge_draws(tables, recording, chunk, group)
        return float(max(seconds for _, seconds in replies))

    def collect_counts(self, draw_count: int) -> tuple[Table, Table | None]:
        return collect_sums([group.totals.counts for group in self.groups]), None

    def collect_step_info(self, transition: Transition, sweep_count: int) -> StepInfo:
        if (level_count := len(transition.betas)) == 1:
            return StepInfo({}, np.zeros((1, 0)), math.inf)
        sums = collect_sums([g.totals.log_weights.reshape(level_count, -1) for g in self.groups])
        round_trips = collect_sums([group.totals.round_trips for group in self.groups]).sum()
        return StepInfo({}, sums, int(round_trips) / self.running_count)


def collect_sums(arrays: Arrays) -> NDArray[Any]:
    """Join the groups' `arrays` along their last axis, and reset them."""
    sums = np.concatenate(arrays, axis=-1)
    for array in arrays:
        array.fill(0)
    return sums


def _find_recorded_sweeps(chunk: SweepChunk, recording: Recording) -> range:
    """Return the indices, among the segment's recorded sweeps, of those in `chunk`."""
    thin = chunk.segment.thin
    return range(*(-(-(sweep // thin) // recording.stride) for sweep in (chunk.start, chunk.stop)))


def _run_chunk_task[GroupT: ChainGroup](
    sweeper: Sweeper[GroupT], task: tuple[SweepChunk, Sequence[GroupT]]
) -> tuple[list[tuple[Arrays, Arrays]], float]:
    """Advance a worker's copies of the groups. Return their arrays and draws, and the duration."""
    (chunk, groups), results, start_time = task, [], time.monotonic()
    for group in groups:
        if recording := chunk.segment.recording:
            recorded = _find_recorded_sweeps(chunk, recording)
            recording = recording.allocate_like(len(recorded) * group.size)
            segment = replace(chunk.segment, recording=recording)
            group_chunk = chunk._replace(segment=segment, chain_count=group.size)
            sweeper.run_sweeps(group_chunk, group, -recorded.start * group.size)
        else:
            sweeper.run_sweeps(chunk, group, group.first_chain)
        results.append((group.get_state_arrays(), recording.get_tables() if recording else []))
    return results, time.monotonic() - start_time


def _merge_draws(
    tables: Arrays, recording: Recording, chunk: SweepChunk, group: ChainGroup
) -> None:
    """Copy one group's draws into its columns of `recording`. The last sweep may be partial."""
    recorded, chain_count = _find_recorded_sweeps(chunk, recording), chunk.chain_count
    first_chain, width = group.first_chain, group.size
    used_count = max(0, min(width, chain_count - first_chain))
    for table, out in zip(tables, recording.get_tables(), strict=True):
        draws = table[:, : len(recorded) * width].reshape(len(table), len(recorded), width)
        out = out[
            :, recorded.start * chain_count : min(recording.draw_count, recorded.stop * chain_count)
        ]
        full_count = out.shape[1] // chain_count
        by_sweep = out[:, : full_count * chain_count].reshape(len(out), full_count, chain_count)
        by_sweep[:, :, first_chain : first_chain + used_count] = draws[:, :full_count, :used_count]
        if (partial_sweep := out[:, full_count * chain_count + first_chain :][:, :used_count]).size:
            partial_sweep[:] = draws[:, full_count, : partial_sweep.shape[1]]
