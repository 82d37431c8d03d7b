"""Chains with continuous variables. A group is one vector of chains, with all their levels."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgmdsl.backends.chain_state import NEVER_COUNTED, StepInfo, SweepSegment, Transition
from pgmdsl.backends.cpu.chain_groups import (
    Arrays,
    ChainGroup,
    GroupedChainState,
    SweepChunk,
    Sweeper,
    collect_sums,
)
from pgmdsl.backends.cpu.routine_packing import PackedRoutines, allocate_generators
from pgmdsl.backends.cpu.sweep_packing import START_ROUTINE, SweepProgram, pack_sweep
from pgmdsl.backends.density_chain_state import SUMS_PER_REAL, DensityChainState, Evaluation
from pgmdsl.compiler.continuous.update_planning import UpdatePlan
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.execution.memory_limits import require_memory
from pgmdsl.kernels.continuous.continuous_arrays import (
    EMPTY_DRAW_BUFFER,
    ENTER,
    FINISH,
    GRADIENT,
    LEAVE,
    MAX_MOVES,
    MONITORED_ROW,
    SCRATCH_ROW,
    ChainState,
    DrawBuffer,
    Longs,
    MoveList,
    Program,
    allocate_draw_buffer,
)
from pgmdsl.kernels.continuous.continuous_entry_points import (
    CHAIN_SOURCE,
    ROUTINE_SOURCE,
    generate_move_source,
    list_move_names,
)
from pgmdsl.kernels.kernel_arrays import (
    LANES,
    allocate_aligned,
    allocate_totals,
    allocate_zeros,
    pad_to_lanes,
)
from pgmdsl.kernels.kernel_cache import get_kernel_address
from pgmdsl.model.factors import Table
from pgmdsl.model.index_arrays import concatenate_flat, round_up, to_offsets
from pgmdsl.model.variables import Ids

_INITIAL_STEP_SIZE = 0.5
# The chain kernel runs this move itself, since a call would slow a small Gaussian model.
_INLINE_MOVE = "gaussian"


class CpuDensityChainProgram:
    def __init__(self, updates: UpdatePlan, output_slots: Ids, context: ExecutionContext) -> None:
        self.updates, self.output_slots = updates, output_slots
        self.program = pack_sweep(updates, None, False, output_slots, context)
        self.bytes = 4.0 * self.program.packed.program.numbers.nbytes
        self.row_count = self.program.packed.row_count

    def get_source_text(self) -> str:
        return "\n\n".join(s.text for s in (CHAIN_SOURCE, *self.program.packed.sources[1:]))

    def create_state(
        self, chain_count: int, cell_count: int, context: ExecutionContext
    ) -> CpuDensityChainState:
        return CpuDensityChainState(self, chain_count, cell_count, context)


@dataclass
class _DensityGroup(ChainGroup):
    arrays: ChainState

    def get_state_arrays(self) -> Arrays:
        return [*self.arrays, *self.totals]


class _DensityRecording(NamedTuple):
    buffer: DrawBuffer
    stride: int

    @property
    def draw_count(self) -> int:
        return self.buffer.draw_count

    def get_tables(self) -> Arrays:
        return [self.buffer.codes, self.buffer.reals]

    def allocate_like(self, draw_count: int) -> _DensityRecording:
        rows = self.buffer.real_rows, self.buffer.code_rows
        return self._replace(buffer=allocate_draw_buffer(*rows, draw_count, LANES))


@dataclass(eq=False)
class _DensitySweeper(Sweeper[_DensityGroup]):
    """The sources are those of the chain kernel, the routines and the moves."""

    packed: PackedRoutines
    move_names: list[str]

    @cached_property
    def _linked_code(self) -> tuple[Program, Longs]:
        addresses = map(get_kernel_address, self.kernels[1 + len(self.packed.sources) :])
        entries = [0 if name == _INLINE_MOVE else next(addresses) for name in self.move_names]
        return self.packed.load_program(), np.array(entries, np.int64)

    def run_sweeps(self, chunk: SweepChunk, group: _DensityGroup, first_chain: int) -> None:
        segment = chunk.segment
        sweep, moves = chunk.settings
        program, entries = self._linked_code
        recording = segment.recording or _DensityRecording(EMPTY_DRAW_BUFFER, 1)
        assert isinstance(recording, _DensityRecording)
        self.kernels[0](
            *(program, sweep, group.arrays, MoveList(entries, *moves), group.totals, segment.key),
            *(first_chain, chunk.start, chunk.stop, segment.thin, segment.thin != NEVER_COUNTED),
            *(recording.buffer, recording.stride, chunk.chain_count),
        )


class CpuDensityChainState(GroupedChainState[_DensityGroup], DensityChainState):
    batch_size = LANES
    rotation: Table | None

    def __init__(
        self,
        source: CpuDensityChainProgram,
        chain_count: int,
        cell_count: int,
        context: ExecutionContext,
    ) -> None:
        super().__init__()
        self.updates, self.rotation = source.updates, None
        self._output_slots, self._cell_count = source.output_slots, cell_count
        self._monitored: tuple[Ids, Ids, Table] = (
            np.zeros(0, np.int64),
            np.zeros(0, np.int64),
            np.zeros(0),
        )
        self._load_program(source.program, context)
        self._allocate_groups(chain_count, 1)

    def _load_program(self, program: SweepProgram, context: ExecutionContext) -> None:
        for source in program.packed.sources:
            context.load_kernel(source)
        self._program, self._row_by_slot = program, program.packed.row_by_slot
        self._routine_kernel = context.load_kernel(ROUTINE_SOURCE)
        self._routines = program.packed.load_program()
        self.set_monitored_slots(*self._monitored)

    def set_monitored_slots(self, slots: Ids, state_counts: Ids, centres: Table) -> None:
        self._monitored = slots, state_counts, centres
        records = np.zeros(len(slots), MONITORED_ROW)
        records["row"] = self._row_by_slot[slots]
        records["states"] = state_counts
        records["centre"] = centres
        records["cell"] = to_offsets(np.where(state_counts, state_counts, SUMS_PER_REAL))[:-1]
        self._sweep = self._program.sweep._replace(monitored_rows=records)

    def _allocate_groups(self, chain_count: int, level_count: int) -> None:
        program, size, width = self._program, self._sweep.block_size, LANES * level_count
        state_size, groups = len(self._sweep.state_rows) + size + 1, []
        row_count = program.packed.row_count + program.scratch_rows + 4 * self._cell_count
        row_count += (state_size + size + 1) * level_count
        require_memory(8 * row_count * pad_to_lanes(chain_count), f"{chain_count:,} chains")
        for first_chain in range(0, chain_count, LANES):
            arrays = ChainState(
                values=program.packed.allocate_workspace(),
                scratch=allocate_aligned(program.scratch_rows, LANES, np.float64),
                state=allocate_zeros(state_size, width, np.float64),
                scales=allocate_aligned(size + 1, width, np.float64),
                log_weights=allocate_zeros(1, width, np.float64),
                acceptance=allocate_zeros(MAX_MOVES, width, np.float64),
                generators=allocate_generators(),
                nan_snapshot=np.zeros(program.packed.row_count),
            )
            arrays.scales[:-1], arrays.scales[-1] = 1, _INITIAL_STEP_SIZE
            totals = allocate_totals(self._cell_count, LANES, width)
            groups.append(_DensityGroup(first_chain, LANES, totals, arrays))
        self._set_groups(groups, chain_count)

    def _gather_rows(self, name: str, rows: slice = slice(None)) -> Table:
        """Return `rows` of each group's array `name`, as [row, level, chain]."""
        arrays = (getattr(group.arrays, name)[rows] for group in self.groups)
        return np.concatenate(
            [x.reshape(len(x), x.shape[1] // LANES, LANES) for x in arrays], axis=2
        )

    def _scatter_rows(self, name: str, values: Table) -> None:
        values = np.broadcast_to(values, (*values.shape[:2], self.running_count))
        for group in self.groups:
            rows = getattr(group.arrays, name)[: len(values)]
            rows[:] = values[:, :, group.first_chain : group.first_chain + LANES].reshape(
                rows.shape
            )

    def resize_ensemble(self, chain_count: int, betas: Table, source_levels: Ids) -> None:
        arrays = {name: self._gather_rows(name) for name in ("state", "scales")}
        self._allocate_groups(chain_count, len(betas))
        for name, values in arrays.items():
            self._scatter_rows(name, values[:, source_levels, -self.running_count :])

    def set_block(
        self,
        updates: UpdatePlan,
        rotation: Table | None,
        is_tempered: bool,
        context: ExecutionContext,
    ) -> None:
        values, self.updates, self.rotation = self.get_values(updates.variables), updates, rotation
        self._load_program(
            pack_sweep(updates, rotation, is_tempered, self._output_slots, context), context
        )
        self._allocate_groups(self.chain_count, 1)
        self.set_values(updates.variables, values)

    def get_points(self) -> Table:
        return self._gather_rows("state", slice(len(self._sweep.state_rows)))

    def set_points(self, points: Table) -> None:
        self._scatter_rows("state", points)

    def get_energies(self) -> Table:
        return np.hstack([group.arrays.state[-1, :LANES] for group in self.groups])

    def get_scales(self) -> Table:
        return self._gather_rows("scales")

    def set_scales(self, scales: Table) -> None:
        self._scatter_rows("scales", scales)

    def copy_chains(self, sources: Ids) -> None:
        for name in ("state", "scales"):
            self._scatter_rows(name, self._gather_rows(name)[:, :, sources])

    def _run_routine(
        self, routine: int, group: _DensityGroup, points: Table | None = None
    ) -> Table:
        """Run `routine` on the working memory of `group`, after loading any `points` into it."""
        arrays = group.arrays
        rows = self._sweep.state_rows
        start, end = self._program.packed.routines[routine]
        if points is not None:
            arrays.values[rows] = points[: len(rows), :LANES]
        if start < end:
            self._routine_kernel(self._routines, start, end, arrays.values, arrays.generators)
        return arrays.values

    def get_values(self, variable_ids: Ids) -> Table:
        rows = self._row_by_slot[variable_ids]
        return np.hstack([self._run_routine(LEAVE, g, g.arrays.state)[rows] for g in self.groups])

    def set_values(self, variable_ids: Ids, values: NDArray[Any], first_chain: int = 0) -> None:
        rows, state_rows = self._row_by_slot[variable_ids], self._sweep.state_rows
        for group, lanes, group_values in self._iter_overlaps(values, first_chain):
            self._run_routine(LEAVE, group, group.arrays.state)[rows, lanes] = group_values
            group.arrays.state[: len(state_rows)] = self._run_routine(ENTER, group)[state_rows]

    def evaluate_points(self, points: Table, slots: Ids | None = None) -> Evaluation:
        sweep, batches = self._sweep, []
        rows = sweep.state_rows[: sweep.block_size] if slots is None else self._row_by_slot[slots]
        rows = np.maximum(rows, SCRATCH_ROW)
        for start in range(0, points.shape[1], LANES):
            values = self._run_routine(GRADIENT, self.groups[0], points[:, start:])
            gradients = values[rows + self._routines.gradient_offset]
            gradients[rows == SCRATCH_ROW] = 0
            batches.append((values[sweep.energy_row].copy(), values[rows], gradients))
        return Evaluation(*map(np.hstack, zip(*batches, strict=True)))

    def draw_outputs(self, slots: Ids, first_chain: int = 0) -> Table:
        group = self.groups[first_chain // LANES]
        return self._run_routine(FINISH, group, group.arrays.state)[self._row_by_slot[slots]]

    def draw_from_prior(
        self, first_chain: int, rng: np.random.Generator, draw_reals: Callable[[], Table]
    ) -> Table:
        group = self.groups[first_chain // LANES]
        group.arrays.generators[:] = rng.bit_generator.random_raw(group.arrays.generators.shape)
        group.arrays.values[self._row_by_slot[self.updates.reals]] = draw_reals()
        return self._run_routine(START_ROUTINE, group)[self._row_by_slot[self.updates.variables]]

    def sweep_batch(
        self, segment: SweepSegment, sweep_count: int, first_chain: int, context: ExecutionContext
    ) -> None:
        sweeper, chunk = self._prepare_chunk(segment, range(sweep_count), context)
        sweeper.run_sweeps(chunk, self.groups[first_chain // LANES], first_chain)

    def get_slot_values(self, chain: int) -> Table:
        group = self.groups[chain // LANES]
        values = self._run_routine(GRADIENT, group, group.arrays.state)[:, chain % LANES]
        return self._program.packed.read_slot_values(values, self.updates.graph)

    def find_undefined_values(self) -> Table | None:
        for group in self.groups:
            if (snapshot := group.arrays.nan_snapshot)[SCRATCH_ROW]:
                return self._program.packed.read_slot_values(snapshot, self.updates.graph)
        return None

    def is_supported(self, transition: Transition, context: ExecutionContext) -> bool:
        return {move.name for move in transition.moves} <= {_INLINE_MOVE, *list_move_names()}

    def estimate_cost(self, transition: Transition, context: ExecutionContext) -> int:
        cost = self._program.cost * max(1, sum(move.gradient_count for move in transition.moves))
        return (cost + len(self._sweep.monitored_rows)) * len(transition.betas)

    def _split_transition(self, transition: Transition) -> tuple[Hashable, Any]:
        moves, betas, reference = transition
        site_move_count = sum(not move.gradient_count for move in moves)
        assert len(moves) <= MAX_MOVES and all(
            move.gradient_count for move in moves[site_move_count:]
        )
        offsets = to_offsets(np.array([move.parameters.size for move in moves], np.int64))
        parameters = concatenate_flat([move.parameters for move in moves], np.float64)
        reference = np.zeros((2, self._sweep.block_size)) if reference is None else reference
        settings = self._sweep, (offsets, parameters, site_move_count, betas, reference)
        return tuple(move.name for move in moves), settings

    def _create_sweeper(self, transition: Transition, context: ExecutionContext) -> _DensitySweeper:
        names, packed = [move.name for move in transition.moves], self._program.packed
        moves = (generate_move_source(name) for name in names if name != _INLINE_MOVE)
        return _DensitySweeper((CHAIN_SOURCE, *packed.sources, *moves), packed, names)

    def allocate_recording(
        self, discrete_ids: Ids, real_ids: Ids, draw_count: int, stride: int
    ) -> _DensityRecording:
        width = round_up(draw_count, self.chain_count)  # the kernel records whole sweeps
        require_memory(width * (8 * len(real_ids) + 3 * len(discrete_ids)), f"{width:,} draws")
        rows = self._row_by_slot[real_ids], self._row_by_slot[discrete_ids]
        return _DensityRecording(allocate_draw_buffer(*rows, width, self.chain_count), stride)

    def collect_step_info(self, transition: Transition, sweep_count: int) -> StepInfo:
        moves, info = transition.moves, super().collect_step_info(transition, sweep_count)
        shape = len(moves), len(transition.betas), LANES
        sums = collect_sums([g.arrays.acceptance[: len(moves)].reshape(shape) for g in self.groups])
        rates = zip(moves, sums.mean(axis=2) / max(sweep_count, 1), strict=True)
        return info._replace(
            acceptance_rates={m.name: rate for m, rate in rates if m.gradient_count}
        )
