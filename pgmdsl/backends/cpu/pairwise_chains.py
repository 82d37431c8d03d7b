"""Chains on a pairwise MRF. A group is a vector of chains, or one chain whose sites fill lanes."""

from dataclasses import dataclass
from typing import Any, NamedTuple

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
    collect_sums,
)
from pgmdsl.backends.cpu.packed_programs import PackedPairwiseMrf
from pgmdsl.backends.cpu.pairwise_packing import PairwiseLayout, pack_bonds
from pgmdsl.backends.cpu.plan_packing import build_counter_terms
from pgmdsl.compiler.gibbs.pairwise_detection import PairwiseMrf
from pgmdsl.compiler.structure_cache import get_by_structure
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.execution.memory_limits import require_memory
from pgmdsl.kernels.kernel_arrays import LANES, allocate_totals, allocate_zeros
from pgmdsl.kernels.kernel_codegen import CLUSTERS_SOURCE, PAIRWISE_SOURCE
from pgmdsl.kernels.pairwise.pairwise_arrays import (
    Bonds,
    PairwiseCounters,
    PairwiseProgram,
    PairwiseState,
    allocate_forest,
    allocate_pairwise_state,
)
from pgmdsl.model.factors import Table, make_mask
from pgmdsl.model.index_arrays import Codes
from pgmdsl.model.query_joints import Joints
from pgmdsl.model.variables import Ids

_MONITORED_SITES = 512  # in addition to the query targets
_CLUSTER_LOOKUPS = 20  # per edge


class PairwiseChainProgram(PackedPairwiseMrf):
    def get_source_text(self) -> str:
        return PAIRWISE_SOURCE.text

    def get_chain_multiple(self, chain_count: int, context: ExecutionContext) -> int:
        return 1 if self.get_layout(chain_count, context).lanes_are_sites else LANES

    def create_state(
        self,
        joints: Joints,
        monitored_ids: Ids | None,
        chain_count: int,
        min_running_count: int,
        context: ExecutionContext,
    ) -> PairwiseChainState:
        layout = self.get_layout(max(chain_count, min_running_count), context)
        return PairwiseChainState(
            self.mrf, layout, joints, chain_count, min_running_count, context.rng
        )


@dataclass
class _PairwiseGroup(ChainGroup):
    arrays: PairwiseState  # without `blocks`, a view that pickling would turn into a copy

    def get_state_arrays(self) -> Arrays:
        arrays = self.arrays
        return [arrays.state, arrays.generators, arrays.log_weights, arrays.moments, *self.totals]

    def get_cold_rows(self) -> Codes:
        """Return level 0 as [position // size, chain]."""
        return np.asarray(self.arrays.state[0].reshape(-1, self.size))


@dataclass(eq=False)
class _PairwiseSweeper(Sweeper[_PairwiseGroup]):
    program: PairwiseProgram
    counters: PairwiseCounters
    running_count: int  # over all groups
    bonds: Bonds | None
    cluster_period: int  # sweeps per cluster move
    shifts_states: bool

    def run_sweeps(self, chunk: SweepChunk, group: _PairwiseGroup, first_chain: int) -> None:
        segment, start, period = chunk.segment, chunk.start, self.cluster_period or chunk.stop
        arrays = group.arrays._replace(blocks=group.arrays.state[0].reshape(-1, LANES))
        recording = segment.recording or CodeRecording(np.zeros(0, np.int64), arrays.blocks, 0)
        assert isinstance(recording, CodeRecording)
        while start < chunk.stop:
            if self.bonds and not start % period:
                if not hasattr(self.scratch, "forest"):
                    self.scratch.forest = allocate_forest(self.bonds)
                stream = (
                    segment.key[::-1].copy(),
                    start // period * self.running_count + group.first_chain,
                )
                self.kernels[1](
                    self.bonds, self.scratch.forest, arrays.state[0], group.size, *stream
                )
            end = min(chunk.stop, (start // period + 1) * period)
            self.kernels[0](
                *(self.program, arrays, segment.key, first_chain, start, end, segment.thin),
                *(segment.log_weight_interval, self.shifts_states, self.counters, group.totals),
                *(recording.rows, recording.out, chunk.chain_count, recording.draw_count),
            )
            start = end


def _get_cluster_period(transition: Transition) -> int:
    return sum(int(move.parameters[0]) for move in transition.moves if move.name == "swendsen_wang")


class _CountPlan(NamedTuple):
    counters: PairwiseCounters
    block_row_count: int
    count_offsets: Ids  # of each monitored site's counter for state 1
    cell_offsets: Ids  # of each monitored site's first cell
    other_cells: Ids
    cell_count: int


def _plan_counts(mrf: PairwiseMrf, layout: PairwiseLayout, joints: Joints) -> _CountPlan:
    """Plan counters: marginals are counted a block at a time, and state 0 by subtraction."""
    positions, sizes = layout.positions, mrf.graph.cardinalities
    group_size = 1 if layout.lanes_are_sites else LANES
    is_site = make_mask(mrf.sites, len(sizes))[joints.marginals]
    blocks = layout.program.blocks["position"].astype(np.int64)
    sampled_blocks = np.random.default_rng(0).permutation(len(blocks))[
        : _MONITORED_SITES * group_size // LANES
    ]
    is_sampled = make_mask(blocks[sampled_blocks] // LANES, layout.state_size // LANES)[
        positions[mrf.sites] // LANES
    ]
    extra_sites = mrf.sites[is_sampled & ~make_mask(joints.marginals, len(sizes))[mrf.sites]]
    site_positions = positions[np.append(joints.marginals[is_site], extra_sites)]
    is_monitored = make_mask(site_positions // LANES, layout.state_size // LANES)
    rows = (is_monitored.cumsum() - 1)[site_positions // LANES] * (mrf.state_count - 1)
    count_offsets = rows * LANES + site_positions % LANES

    # All other query targets are counted cell by cell.
    other_joints = Joints(joints.marginals[~is_site], joints.joint_scopes)
    terms, links = build_counter_terms(other_joints, sizes)
    block_row_count = int(is_monitored.sum()) * (mrf.state_count - 1)
    links["variable"] = positions[links["variable"]]
    terms["start"] += block_row_count
    counters = PairwiseCounters(np.flatnonzero(is_monitored), terms, links)
    other_cells = joints.find_flat_indices(other_joints, sizes)
    offsets = joints.compute_offsets(sizes)
    extra_offsets = offsets[-1] + mrf.state_count * np.arange(len(extra_sites))
    cell_offsets = np.append(offsets[: len(joints.marginals)][is_site], extra_offsets)
    cell_count = int(offsets[-1]) + mrf.state_count * len(extra_sites)
    return _CountPlan(
        counters, block_row_count, count_offsets, cell_offsets, other_cells, cell_count
    )


class PairwiseChainState(GroupedChainState[_PairwiseGroup]):
    """The chains start uniformly at random."""

    def __init__(
        self,
        mrf: PairwiseMrf,
        layout: PairwiseLayout,
        joints: Joints,
        chain_count: int,
        min_running_count: int,
        rng: np.random.Generator,
    ) -> None:
        super().__init__()
        self.mrf, self.layout, self._min_running_count = mrf, layout, min_running_count
        self._group_size = 1 if layout.lanes_are_sites else LANES
        structure = mrf.sites, mrf.graph.cardinalities, layout.positions, layout.program.blocks
        self._counts = get_by_structure(
            ("counts", *structure, layout.lanes_are_sites, layout.state_size, joints.key),
            lambda: (_plan_counts(mrf, layout, joints), 32 * (len(joints) + _MONITORED_SITES)),
        )
        self._allocate_groups(chain_count, np.ones(1))
        constants = np.arange(layout.constant_block_count).repeat(LANES)
        for group in self.groups:
            state = group.arrays.state[0]
            noise = rng.bit_generator.random_raw(len(state) // 8).view(np.uint8)
            state[:] = noise & 1 if mrf.state_count == 2 else noise % mrf.state_count
            state[: len(constants)] = constants

    def _allocate_groups(self, chain_count: int, betas: Table) -> None:
        layout, size, groups = self.layout, self._group_size, []
        first_chains = range(0, max(chain_count, self._min_running_count), size)
        row_count = self._counts.block_row_count + len(self._counts.other_cells)
        group_bytes = (
            layout.state_size * len(betas)
            + row_count * LANES * 9
            + self._counts.cell_count * size * 12
        )
        require_memory(len(first_chains) * group_bytes, f"{chain_count:,} chains")
        probabilities = layout.compute_probabilities(betas)
        for first_chain in first_chains:
            totals = allocate_totals(0, LANES, LANES * len(betas))._replace(
                byte_counts=allocate_zeros(self._counts.block_row_count, LANES, np.uint8),
                counts=allocate_zeros(row_count, LANES, np.float64),
            )
            arrays = allocate_pairwise_state(
                layout.program, layout.state_size, betas, probabilities
            )
            groups.append(
                _PairwiseGroup(first_chain, size, totals, arrays._replace(blocks=arrays.blocks[:0]))
            )
        self._set_groups(groups, chain_count)

    def resize_ensemble(self, chain_count: int, betas: Table, source_levels: Ids) -> None:
        states, self.groups = [group.arrays.state for group in self.groups], []
        self._allocate_groups(chain_count, betas)
        for group, state in zip(self.groups, states[-len(self.groups) :], strict=True):
            group.arrays.state[:] = state[source_levels]

    def get_values(self, variable_ids: Ids) -> Codes:
        rows = self.layout.positions[variable_ids] // self._group_size
        return np.hstack([group.get_cold_rows()[rows] for group in self.groups])

    def set_values(self, variable_ids: Ids, values: NDArray[Any], first_chain: int = 0) -> None:
        rows = self.layout.positions[variable_ids] // self._group_size
        for group, lanes, group_values in self._iter_overlaps(values, first_chain):
            group.get_cold_rows()[rows, lanes] = group_values

    def is_supported(self, transition: Transition, context: ExecutionContext) -> bool:
        names = {move.name for move in transition.moves}
        is_tempered = len(transition.betas) > 1
        return names <= {"chromatic_gibbs", "swendsen_wang"} and not (
            is_tempered and self.layout.lanes_are_sites
        )

    def estimate_cost(self, transition: Transition, context: ExecutionContext) -> int:
        period, level_count = _get_cluster_period(transition), len(transition.betas)
        cold_cost = self._counts.block_row_count * LANES // self._group_size // 10
        cold_cost += period and _CLUSTER_LOOKUPS * len(self.mrf.couplings) // period
        return (self.layout.cost + cold_cost // level_count) * level_count

    def _create_sweeper(
        self, transition: Transition, context: ExecutionContext
    ) -> _PairwiseSweeper:
        program, period = self.layout.program, _get_cluster_period(transition)
        if len(colours := transition.moves[0].parameters):
            program = program._replace(colours=program.colours[colours])
        return _PairwiseSweeper(
            (PAIRWISE_SOURCE, CLUSTERS_SOURCE) if period else (PAIRWISE_SOURCE,),
            *(program, self._counts.counters, self.running_count),
            bonds=pack_bonds(self.mrf, self.layout) if period else None,
            cluster_period=period,
            shifts_states=bool(period and self.mrf.is_symmetric),
        )

    def allocate_recording(
        self, discrete_ids: Ids, real_ids: Ids, draw_count: int, stride: int
    ) -> CodeRecording:
        rows = self.layout.positions[discrete_ids] // self._group_size
        empty = CodeRecording(rows, self.groups[0].arrays.blocks, 0, self.layout.lanes_are_sites)
        return empty.allocate_like(draw_count)

    def collect_counts(self, draw_count: int) -> tuple[Table, Table]:
        group_size, state_count = self._group_size, self.mrf.state_count
        # ordered so that each group writes contiguous ranges
        shape = self._counts.cell_count, self.running_count
        counts: Any = np.empty(shape, np.float32, "F") if group_size == 1 else np.empty(shape)
        moments = collect_sums([group.arrays.moments[:, :group_size] for group in self.groups])
        for group in self.groups:
            group_counts = counts[:, group.first_chain :][:, :group_size]
            raw_counts = group.totals.counts
            zero_counts = np.full((len(self._counts.count_offsets), group_size), float(draw_count))
            for k in range(1, state_count):
                state_counts = raw_counts.reshape(-1, group_size)[
                    self._counts.count_offsets // group_size + (k - 1) * LANES // group_size
                ]
                group_counts[self._counts.cell_offsets + k] = state_counts
                zero_counts -= state_counts
            group_counts[self._counts.cell_offsets] = zero_counts
            group_counts[self._counts.other_cells] = raw_counts[
                self._counts.block_row_count :, :group_size
            ]
            raw_counts.fill(0)
        return counts, moments
