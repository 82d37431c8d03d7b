"""Packing routines into the flat arrays that the kernels read."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pgmdsl.compiler.continuous.energy_graph import EnergyGraph
from pgmdsl.compiler.continuous.routine_builder import EvaluationMode, Routine, TimedStage
from pgmdsl.kernels.continuous import continuous_arrays
from pgmdsl.kernels.continuous.continuous_arrays import (
    HEADER_INTS,
    HEADER_NUMBERS,
    ROW_BLOCK_SIZE,
    RUN,
    Program,
)
from pgmdsl.kernels.continuous.continuous_entry_points import ROUTINE_SOURCE
from pgmdsl.kernels.continuous.form_codegen import generate_form_source
from pgmdsl.kernels.kernel_arrays import (
    LANES,
    LANES_PER_GENERATOR,
    allocate_aligned,
    allocate_zeros,
)
from pgmdsl.kernels.kernel_cache import get_kernel_address, load_kernel
from pgmdsl.kernels.kernel_codegen import KernelSource
from pgmdsl.model.continuous.stages import (
    BUILT_IN_FORMS,
    CONSTANT,
    LINEAR,
    LOG_GAMMA,
    NORMAL,
    UNIFORM,
    Form,
    merge_stages,
)
from pgmdsl.model.factors import Table, make_mask
from pgmdsl.model.index_arrays import concatenate_flat, concatenate_ranges, to_offsets
from pgmdsl.model.variables import Ids

_SERIES_FUNCTIONS = (
    "cos cosh exp lgamma log log1m log_sum logit normal_cdf power sigmoid sin softplus tanh"
)
_SERIES_FUNCTIONS += " log1m_exp log_normal_cdf log_sigmoid positive_exp"
_NOISE_CODES = {
    NORMAL: continuous_arrays.NORMAL,
    UNIFORM: continuous_arrays.UNIFORM,
    LOG_GAMMA: continuous_arrays.LOG_GAMMA,
}
_EXPENSIVE_OPERATIONS, _EXPENSIVE_STEPS = {*_SERIES_FUNCTIONS.split(), "lookup"}, 25
_MIN_BLOCKED_INPUTS = 8  # rows with this many inputs are evaluated in blocks


@dataclass(frozen=True, eq=False)
class PackedRoutines:
    program: Program  # without its entry points, whose addresses are specific to a process
    sources: tuple[KernelSource, ...]  # of the entry points
    routines: Ids  # [routine, (first run, end)]
    costs: Ids  # per routine, in table lookups
    row_by_slot: Ids  # negative for a fixed slot, and `layout.SCRATCH_ROW` for an unused one
    row_count: int

    def load_program(self) -> Program:
        return self.program._replace(
            entries=np.array([get_kernel_address(load_kernel(s)) for s in self.sources])
        )

    def allocate_workspace(self) -> Table:
        return allocate_zeros(self.row_count, LANES, np.float64)

    def read_slot_values(self, rows: Table, graph: EnergyGraph) -> Table:
        """`rows` is one lane of a workspace."""
        row_ids = self.row_by_slot[: graph.size]
        return np.where(
            row_ids > continuous_arrays.SCRATCH_ROW, rows[np.maximum(row_ids, 0)], graph.values
        )


def allocate_generators() -> NDArray[np.uint64]:
    """Allocate the random number generators of one workspace."""
    return allocate_aligned(2, LANES // LANES_PER_GENERATOR, np.uint64)


def pack_routines(
    graph: EnergyGraph, routines: Sequence[Routine], extra_slots: Ids
) -> PackedRoutines:
    """`extra_slots` get workspace rows too."""
    size, is_fixed = graph.size, graph.is_fixed
    stages = [block.stage for routine in routines for block in routine]
    referenced = concatenate_flat(
        [extra_slots, *(x for stage in stages for x in (stage.outputs, stage.slots))], np.int64
    )
    is_used = make_mask(referenced % size, size)
    free_slots = np.flatnonzero(is_used & ~is_fixed)
    fixed_slots = np.flatnonzero(is_used & is_fixed)
    gradient_offset, row_by_slot = len(free_slots) + 1, np.zeros(2 * size, np.int64)
    row_by_slot[free_slots] = np.arange(1, gradient_offset)
    row_by_slot[free_slots + size] = gradient_offset + np.arange(1, gradient_offset)
    row_by_slot[fixed_slots] = -len(graph.density.tables) - np.arange(len(fixed_slots))
    packer = _RoutinePacker(row_by_slot, np.append(graph.density.tables, graph.values[fixed_slots]))
    counts, costs = np.array([packer.add_routine(routine) for routine in routines], np.int64).T
    ends = to_offsets(counts)
    program = Program(
        concatenate_flat(packer.runs, RUN),
        concatenate_flat(packer.ints, np.int32),
        concatenate_flat(packer.numbers, np.float64),
        packer.tables,
        ends[:0],
        gradient_offset,
    )
    row_count = gradient_offset * (1 + bool((referenced >= size).any()))
    return PackedRoutines(
        program,
        tuple(packer.entries),
        np.stack([ends[:-1], ends[1:]], 1),
        costs,
        row_by_slot,
        row_count,
    )


class _RoutinePacker:
    def __init__(self, row_by_slot: Ids, tables: Table) -> None:
        self.row_by_slot = row_by_slot
        self.tables = tables
        self.entries = {ROUTINE_SOURCE: continuous_arrays.ROUTINE_ENTRY}
        self.runs: list[np.ndarray] = []
        self.ints: list[np.ndarray] = []
        self.numbers: list[Table] = []
        self._int_count = self._number_count = 0

    def add_routine(self, routine: Routine) -> tuple[int, int]:
        """Return the run count and the cost of `routine`."""
        kinds: dict[tuple[Form, EvaluationMode], list[TimedStage]] = defaultdict(list)
        for block in filter(lambda block: len(block.stage), routine):
            kinds[
                CONSTANT if block.stage.form in BUILT_IN_FORMS else block.stage.form, block.mode
            ].append(block)
        if not kinds:
            return 0, 0
        built_in = kinds.pop((CONSTANT, EvaluationMode.VALUE), [])
        other_times = concatenate_flat(
            [block.times for blocks in kinds.values() for block in blocks], np.int64
        )
        parts = [self._pack_built_in(built_in, np.unique(other_times))] if built_in else []
        parts += [self._pack_form(*kind, blocks) for kind, blocks in kinds.items()]
        runs, times = (np.concatenate([part[k] for part in parts]) for k in range(2))
        runs = runs[np.argsort(times, kind="stable")]
        # Rows of one kind are stored in time order, so consecutive runs of that kind can be merged.
        kind = runs["entry"] * 2 + runs["add_values"]
        starts = np.flatnonzero(np.diff(kind, prepend=-1))
        self.runs.append(runs[starts])
        self.runs[-1]["count"] = np.add.reduceat(runs["count"], starts)
        return len(starts), sum(part[2] for part in parts)

    def _build_runs(
        self, entry: int, times: Ids, int_offsets: Ids, number_offsets: Ids, accumulate: bool
    ) -> tuple[np.ndarray, Ids]:
        """Group rows, sorted by `times`, into runs. Offsets refer to the arrays last appended."""
        times, starts, counts = np.unique(times, return_index=True, return_counts=True)
        runs = np.zeros(len(times), RUN)
        runs["entry"], runs["count"], runs["add_values"] = entry, counts, accumulate
        runs["first_int"] = self._int_count + int_offsets[starts]
        runs["first_number"] = self._number_count + number_offsets[starts]
        self._int_count, self._number_count = (
            self._int_count + self.ints[-1].size,
            self._number_count + self.numbers[-1].size,
        )
        return runs, times

    def _pack_form(
        self, form: Form, mode: EvaluationMode, blocks: list[TimedStage]
    ) -> tuple[np.ndarray, Ids, int]:
        times = np.concatenate([block.times for block in blocks])
        order = np.argsort(times, kind="stable")
        stage, rows = merge_stages(block.stage for block in blocks)[0][order], np.arange(len(order))
        self.ints.append(self.row_by_slot[np.column_stack([stage.outputs, stage.slots])])
        self.numbers.append(stage.numbers)
        source = generate_form_source(
            form, mode is not EvaluationMode.VALUE, mode is EvaluationMode.SINGLE_ROW_GRADIENT
        )
        entry = self.entries.setdefault(source, len(self.entries))
        offsets = rows * self.ints[-1].shape[1], rows * stage.numbers.shape[1]
        step_count = sum(
            _EXPENSIVE_STEPS if name in _EXPENSIVE_OPERATIONS else 1 for name, _ in form
        )
        cost = math.ceil(
            len(stage) * (0.5 + step_count / (16 if mode is EvaluationMode.VALUE else 10))
        )
        return *self._build_runs(
            entry, times[order], *offsets, mode is EvaluationMode.VALUE_AND_GRADIENT
        ), cost

    def _pack_built_in(
        self, blocks: list[TimedStage], other_times: Ids
    ) -> tuple[np.ndarray, Ids, int]:
        """Pack one row per output and time."""
        slot_count = len(self.row_by_slot)
        keys, row = np.unique(
            concatenate_flat([b.times * slot_count + b.stage.outputs for b in blocks], np.int64),
            return_inverse=True,
        )
        (constants, scales), noises = np.zeros((2, len(keys))), np.zeros(len(keys), np.int64)
        entries = [(row[:0], row[:0], scales[:0])]
        for (stage, _, _), stage_rows in zip(
            blocks, np.split(row, np.cumsum([len(b.stage) for b in blocks])), strict=False
        ):
            if stage.form in _NOISE_CODES:
                noises[stage_rows] = _NOISE_CODES[stage.form]
            if stage.form in (LINEAR, LOG_GAMMA):
                weights = stage.numbers[:, 0] if stage.form == LINEAR else np.ones(len(stage))
                entries.append((stage_rows, self.row_by_slot[stage.slots[:, 0]], weights))
            else:
                np.add.at(
                    constants if stage.form == CONSTANT else scales, stage_rows, stage.numbers[:, 0]
                )
        row_ids, inputs, weights = map(np.concatenate, zip(*entries, strict=True))
        constants += np.bincount(
            row_ids[inputs < 0],
            (weights * self.tables[np.maximum(-inputs, 0)])[inputs < 0],
            len(keys),
        )
        order = np.flatnonzero(inputs > 0)
        order = order[np.argsort(row_ids[order], kind="stable")]
        counts, inputs = np.bincount(row_ids[order], minlength=len(keys)), inputs[order]
        times, outputs = np.divmod(keys, slot_count)
        noises[_find_row_blocks(inputs, counts, noises, np.searchsorted(other_times, times))] = (
            continuous_arrays.ROW_BLOCKED
        )

        ints, numbers = (to_offsets(counts + head) for head in (HEADER_INTS, HEADER_NUMBERS))
        self.ints.append(np.empty(ints[-1], np.int32))
        self.numbers.append(np.empty(numbers[-1]))
        for pool, starts, heads, tail in (
            (self.ints[-1], ints[:-1], (self.row_by_slot[outputs], counts, noises), inputs),
            (self.numbers[-1], numbers[:-1], (constants, scales), weights[order]),
        ):
            pool[starts[:, None] + np.arange(len(heads))] = np.stack(heads, 1)
            pool[concatenate_ranges(starts + len(heads), counts)] = tail
        cost = (
            (len(inputs) + len(keys)) // 8
            + 2 * np.count_nonzero(scales)
            + 40 * int((noises == continuous_arrays.LOG_GAMMA).sum())
        )
        return *self._build_runs(continuous_arrays.ROUTINE_ENTRY, times, ints, numbers, False), int(
            cost
        )


def _find_row_blocks(inputs: Ids, counts: Ids, noises: Ids, run_ids: Ids) -> Ids:
    """Return the first row of each four in a run that have equal inputs, and so are independent."""
    is_eligible = (counts >= _MIN_BLOCKED_INPUTS) & (noises <= continuous_arrays.NORMAL)
    matches_previous = np.append(
        False, is_eligible[1:] & is_eligible[:-1] & (np.diff(counts) == 0) & (np.diff(run_ids) == 0)
    )
    rows = np.flatnonzero(matches_previous)
    indices = concatenate_ranges(to_offsets(counts)[rows], counts[rows])
    is_different = inputs[indices] != inputs[indices - counts[rows].repeat(counts[rows])]
    matches_previous[rows.repeat(counts[rows])[is_different]] = False
    match_counts = np.arange(len(matches_previous)) - np.maximum.accumulate(
        np.where(matches_previous, 0, np.arange(len(matches_previous)))
    )
    return np.flatnonzero(match_counts % ROW_BLOCK_SIZE == ROW_BLOCK_SIZE - 1) - (
        ROW_BLOCK_SIZE - 1
    )
