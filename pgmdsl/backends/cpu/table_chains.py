"""Chains that draw from a plan's tables. A group's state is [variable, level and lane]."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgmdsl.backends.chain_state import Transition
from pgmdsl.backends.cpu.chain_groups import (
    Arrays,
    ChainGroup,
    CodeRecording,
    GroupedChainState,
    SweepChunk,
    Sweeper,
)
from pgmdsl.backends.cpu.packed_programs import PackedProgram
from pgmdsl.backends.cpu.plan_packing import pack_counters, pack_plan
from pgmdsl.backends.cpu.tree_block_packing import estimate_tree_block_cost, pack_tree_blocks
from pgmdsl.compiler.gibbs.deterministic_moves import pack_deterministic_moves
from pgmdsl.compiler.gibbs.gibbs_planning import plan_tempered_chain
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.execution.memory_limits import require_memory
from pgmdsl.kernels.kernel_arrays import (
    LANES,
    NO_DETERMINISTIC_MOVES,
    NO_TREE_BLOCKS,
    Counters,
    DeterministicMoves,
    Lanes,
    Program,
    TreeBlocks,
    allocate_aligned,
    allocate_totals,
    pad_to_lanes,
)
from pgmdsl.kernels.kernel_codegen import generate_sampler_source
from pgmdsl.model.factors import Table
from pgmdsl.model.index_arrays import Codes
from pgmdsl.model.query_joints import Joints
from pgmdsl.model.variables import Ids

_MAX_WIDTH = 256
_MOVE_NAMES = {"table_gibbs", "tree_blocks", "joint_moves"}


class TableChainProgram(PackedProgram):
    @cached_property
    def joint_moves(self) -> DeterministicMoves:
        return pack_deterministic_moves(self.plan, self.program)

    @cached_property
    def cold_program(self) -> Program:
        return self._skip_joint_steps(self.program)

    def pack_hot_program(self) -> Program:
        program = self._skip_joint_steps(pack_plan(plan_tempered_chain(self.plan)))
        program.steps["levels"] = 0  # thresholds are valid only for beta = 1
        return program

    def _skip_joint_steps(self, program: Program) -> Program:
        """Single-site updates cannot change a deterministic variable or its inputs."""
        steps, joint = program.steps.copy(), self.joint_moves
        skipped_ids = np.append(joint.moves["variable"], joint.rules["variable"])
        steps["is_skipped"] = np.isin(steps["variable"], skipped_ids)
        return program._replace(steps=steps)

    def get_source_text(self) -> str:
        return self.get_source("count").text

    def get_chain_multiple(self, chain_count: int, context: ExecutionContext) -> int:
        return LANES

    def create_state(
        self,
        joints: Joints,
        monitored_ids: Ids | None,
        chain_count: int,
        min_running_count: int,
        context: ExecutionContext,
    ) -> TableChainState:
        assert min_running_count <= LANES
        plan, sizes = self.plan, self.graph.cardinalities
        monitored = Joints(plan.chain[:0] if monitored_ids is None else monitored_ids)
        first_cell = int(joints.compute_offsets(sizes)[-1])
        counters = pack_counters(joints, plan, averaged=True)
        extra_counters = pack_counters(monitored, plan, first_cell=first_cell)
        for name in ("first_link", "end_link"):
            extra_counters.terms[name] += len(counters.links)
        counters = counters._replace(
            terms=np.append(counters.terms, extra_counters.terms),
            links=np.append(counters.links, extra_counters.links),
        )
        cell_count = first_cell + int(sizes[monitored.marginals].sum())
        require_memory(
            pad_to_lanes(chain_count) * (len(sizes) * 9 + cell_count * 40),
            f"{chain_count:,} chains",
        )
        return TableChainState(self, counters, cell_count, chain_count, context.capacity)


@dataclass
class _TableGroup(ChainGroup):
    lanes: Lanes
    noisy_sums: Table  # for noisy observations

    def get_state_arrays(self) -> Arrays:
        return [*self.lanes, *self.totals, self.noisy_sums]


@dataclass(eq=False)
class _TableSweeper(Sweeper[_TableGroup]):
    program: Program
    chain_step_count: int  # the leading steps of `program`
    counters: Counters
    mixing_arguments: tuple[Any, ...]  # hot program, tree blocks and joint moves
    scratch_rows: int

    def run_sweeps(self, chunk: SweepChunk, group: _TableGroup, first_chain: int) -> None:
        segment, extra_arguments = chunk.segment, self.mixing_arguments
        recording = segment.recording or CodeRecording(np.zeros(0, np.int64), group.lanes.state, 0)
        assert isinstance(recording, CodeRecording)
        if extra_arguments:
            if not hasattr(self.scratch, "rows"):
                self.scratch.rows = allocate_aligned(self.scratch_rows, LANES, np.float32)
            extra_arguments += (self.scratch.rows, group.noisy_sums)
        self.kernels[0](
            *(self.program, self.chain_step_count, group.lanes, segment.key, first_chain),
            min(group.size, chunk.chain_count - first_chain),
            *(chunk.start, chunk.stop, segment.thin, self.counters, group.totals),
            *(recording.rows, recording.out, chunk.chain_count, recording.draw_count),
            *extra_arguments,
        )


class TableChainState(GroupedChainState[_TableGroup]):
    """The chain count is padded to a multiple of `LANES`. The extra chains cost nothing, so even a
    single chain is checked against 63 others.
    """

    def __init__(
        self,
        packed: TableChainProgram,
        counters: Counters,
        cell_count: int,
        chain_count: int,
        task_count: int,
    ) -> None:
        super().__init__()
        self._packed, self._counters, self._cell_count = packed, counters, cell_count
        self._task_count = task_count
        self._tree_blocks: TreeBlocks | None = None
        self._allocate_groups(chain_count, np.ones(1))

    @cached_property
    def _hot_program(self) -> Program:
        return self._packed.pack_hot_program()

    def _allocate_groups(self, chain_count: int, betas: Table) -> None:
        """With tempering, each level is one vector."""
        running_count, packed, groups = pad_to_lanes(chain_count), self._packed, []
        max_size = min(_MAX_WIDTH, pad_to_lanes(-(-running_count // self._task_count)))
        max_size = LANES if len(betas) > 1 else max_size
        for first_chain in range(0, running_count, max_size):
            size = min(max_size, running_count - first_chain)
            lanes = packed.workspace_spec.allocate_lanes(size * len(betas))
            lanes.betas[:] = betas
            totals = allocate_totals(self._cell_count, size, size * len(betas))
            noisy_sums = allocate_aligned(len(packed.joint_moves.leaks), LANES, np.float64)
            groups.append(_TableGroup(first_chain, size, totals, lanes, noisy_sums))
        self._set_groups(groups, chain_count)

    def resize_ensemble(self, chain_count: int, betas: Table, source_levels: Ids) -> None:
        ids = self._packed.plan.order
        states = np.dstack([g.lanes.state[ids].reshape(len(ids), -1, g.size) for g in self.groups])
        self._allocate_groups(chain_count, betas)
        states = states[:, source_levels, -self.running_count :]
        for group in self.groups:
            group_states = states[:, :, group.first_chain : group.first_chain + group.size]
            group.lanes.state[ids] = group_states.reshape(len(ids), -1)

    def get_values(self, variable_ids: Ids) -> Codes:
        return np.hstack([group.lanes.state[variable_ids, : group.size] for group in self.groups])

    def set_values(self, variable_ids: Ids, values: NDArray[Any], first_chain: int = 0) -> None:
        for group, lanes, group_values in self._iter_overlaps(values, first_chain):
            group.lanes.state[variable_ids, lanes] = group_values

    def _get_extra_moves(
        self, transition: Transition, context: ExecutionContext
    ) -> tuple[TreeBlocks, DeterministicMoves]:
        names = {move.name for move in transition.moves}
        packed = self._packed
        blocks = NO_TREE_BLOCKS
        if "tree_blocks" in names:
            blocks = self._tree_blocks = self._tree_blocks or pack_tree_blocks(
                packed.plan, packed.program, context
            )
        return blocks, packed.joint_moves if "joint_moves" in names else NO_DETERMINISTIC_MOVES

    def is_supported(self, transition: Transition, context: ExecutionContext) -> bool:
        names = {move.name for move in transition.moves}
        has_blocks = len(self._get_extra_moves(transition, context)[0].buckets) > 0
        return names <= _MOVE_NAMES and has_blocks == ("tree_blocks" in names)

    def estimate_cost(self, transition: Transition, context: ExecutionContext) -> int:
        blocks, joint = self._get_extra_moves(transition, context)
        cost = 4 * len(joint.moves) + 2 * (len(joint.rule_ids) + len(joint.term_ids))
        cost += 3 * len(joint.observation_ids) + estimate_tree_block_cost(blocks)
        return (self._packed.sweep_cost + cost) * len(transition.betas)

    def _create_sweeper(self, transition: Transition, context: ExecutionContext) -> _TableSweeper:
        program, step_count = self._packed.cold_program, len(self._packed.plan.chain)
        if len(clamped_ids := transition.moves[0].parameters):
            steps = program.steps[:step_count]
            program = program._replace(steps=steps[~np.isin(steps["variable"], clamped_ids)])
            step_count = len(program.steps)
        blocks, joint = self._get_extra_moves(transition, context)
        is_tempered = len(transition.betas) > 1
        is_mixing = is_tempered or len(transition.moves) > 1
        source = generate_sampler_source(
            "mixing" if is_mixing else "gibbs", self._packed.code_dtype.name, "count"
        )
        extra_arguments = (
            (self._hot_program if is_tempered else program, blocks, joint) if is_mixing else ()
        )
        rule_counts = joint.moves["end_rule"] - joint.moves["first_rule"]
        scratch_rows = int(rule_counts.max(initial=blocks.scratch_size))
        return _TableSweeper(
            (source,), program, step_count, self._counters, extra_arguments, scratch_rows
        )

    def allocate_recording(
        self, discrete_ids: Ids, real_ids: Ids, draw_count: int, stride: int
    ) -> CodeRecording:
        return CodeRecording(discrete_ids, self.groups[0].lanes.state, 0).allocate_like(draw_count)
