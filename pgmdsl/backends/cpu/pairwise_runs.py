"""The blocks and neighbour runs of a pairwise MRF. They depend on its edges, not its weights."""

from dataclasses import dataclass, replace

import numpy as np

from pgmdsl.compiler.gibbs.pairwise_detection import PairwiseMrf, iter_chunks
from pgmdsl.compiler.kernel_launcher import KernelLauncher
from pgmdsl.kernels.kernel_arrays import LANES, Records, pad_to_lanes
from pgmdsl.kernels.kernel_codegen import RUNS_SOURCE
from pgmdsl.kernels.pairwise.pairwise_arrays import (
    BLOCK,
    COLOUR,
    GROUP_SIZE,
    PREFETCH_DISTANCE,
    RUN,
)
from pgmdsl.model.index_arrays import (
    concatenate_flat,
    concatenate_ranges,
    to_offsets,
)
from pgmdsl.model.variables import Ids

_MIN_ACTIVE_LANES = 6  # mean per run; with fewer, vectorising over a colour's sites is slower
_MIN_DENSITY, _MIN_DENSE_DEGREE = 0.3, 16  # fraction of the possible edges; neighbours per site


@dataclass(frozen=True, eq=False)
class RunLayout:
    width: int  # sites per block
    constant_block_count: int
    positions: Ids
    colours: Records
    blocks: Records
    runs: Records  # with padding
    members: np.ndarray
    # Each entry of the dense colours' matrices, as an index into (0, *biases, *couplings).
    dense_indices: np.ndarray
    bias_runs: np.ndarray  # [block, bias]
    slots: np.ndarray  # by site: its index among the lanes of the blocks
    run_by_edge: np.ndarray  # these three are by entry of the adjacency lists
    lanes: np.ndarray
    edges: np.ndarray

    def build_run_rows(self, by_site: np.ndarray, by_edge: np.ndarray) -> np.ndarray:
        """Arrange values as [run, lane]."""
        block_count, bias_count = self.bias_runs.shape
        table = np.zeros((len(self.runs) - PREFETCH_DISTANCE, self.width), by_edge.dtype)
        for chunk in iter_chunks(len(self.edges)):
            table[self.run_by_edge[chunk], self.lanes[chunk]] = by_edge[self.edges[chunk]]
        by_slot = np.zeros((block_count * self.width, bias_count), by_site.dtype)
        by_slot[self.slots] = by_site[:, :bias_count]
        table[self.bias_runs] = by_slot.reshape(block_count, self.width, bias_count).swapaxes(1, 2)
        return table


def plan_runs(
    mrf: PairwiseMrf, lanes_are_sites: bool, bias_count: int, launcher: KernelLauncher
) -> RunLayout | None:
    """Return None if `lanes_are_sites` and the neighbour pattern is too irregular to vectorise."""
    adjacency, count, width = mrf.adjacency, len(mrf.sites), LANES if lanes_are_sites else 1
    constant_block_count = max(mrf.state_count, int(mrf.graph.states.max()) + 1)
    colour_sizes = np.bincount(adjacency.colour)
    dense_colours = (
        [] if lanes_are_sites or mrf.state_count > 2 else _find_dense_colours(mrf, colour_sizes)
    )
    offsets = to_offsets(-(-colour_sizes // width) * width)
    slots, sites = np.empty(count, np.int32), np.full(offsets[-1], -1, np.int32)
    by_colour = np.argsort(
        adjacency.colour.astype(np.min_scalar_type(len(colour_sizes))), kind="stable"
    )
    slots[by_colour] = concatenate_ranges(offsets[:-1], colour_sizes)
    sites[slots] = np.arange(count, dtype=np.int32)
    del by_colour
    slots += constant_block_count * width

    blocks = np.zeros(len(sites) // width, BLOCK)
    blocks["position"] = (constant_block_count + np.arange(len(blocks))) * LANES
    capacity = bias_count * len(blocks) + len(adjacency.edges) // (
        _MIN_ACTIVE_LANES if lanes_are_sites else 1
    )
    sources, run_by_edge = np.zeros(capacity, np.int32), np.empty(len(adjacency.edges), np.int32)
    arguments = adjacency, sites.reshape(-1, width), slots, bias_count, blocks, sources, run_by_edge
    if (run_count := launcher.call_kernel(RUNS_SOURCE, *arguments, seconds=0)) < 0:
        return None
    padded_runs = np.zeros(run_count + PREFETCH_DISTANCE, RUN)
    runs = padded_runs[:run_count]
    runs["source"] = sources[:run_count].astype(np.int64) * (LANES // width)
    bias_runs = blocks["first"][:, None] + np.arange(bias_count, dtype=np.uint32)
    runs["source"][bias_runs] = LANES * np.arange(1, bias_count + 1)
    lanes = np.repeat((slots % width).astype(np.uint8), np.diff(adjacency.offsets))

    runs["row"] = np.arange(run_count)
    colours = np.zeros(len(colour_sizes), COLOUR)
    colours["first_block"], colours["end_block"] = offsets[:-1] // width, offsets[1:] // width
    positions = np.maximum(mrf.graph.states, 0) * LANES
    positions[mrf.sites] = slots.astype(np.int64) * (LANES // width)
    layout = RunLayout(
        *(width, constant_block_count, positions, colours, blocks, padded_runs),
        *(np.zeros((0, GROUP_SIZE), np.uint32), np.zeros(0, np.uint32), bias_runs),
        *(slots - constant_block_count * width, run_by_edge, lanes, adjacency.edges),
    )
    if not dense_colours:
        return layout
    indices = np.arange(1, 1 + count + len(mrf.couplings), dtype=np.uint32)
    weight_indices = layout.build_run_rows(indices[:count, None], indices[count:])
    members, indices = _index_dense_couplings(colours, dense_colours, blocks, runs, weight_indices)
    return replace(layout, members=members, dense_indices=indices)


def _find_dense_colours(mrf: PairwiseMrf, colour_sizes: Ids) -> list[int]:
    """Return the colours whose sites share most of their neighbours, as an RBM's layers do."""
    adjacency = mrf.adjacency
    degrees = np.diff(adjacency.offsets)
    edge_counts, dense_colours = np.bincount(adjacency.colour, degrees), []
    for colour in np.flatnonzero(
        (edge_counts >= _MIN_DENSE_DEGREE * colour_sizes) & (colour_sizes >= GROUP_SIZE)
    ).tolist():
        site_ids = np.flatnonzero(adjacency.colour == colour)
        neighbour_count = np.count_nonzero(
            np.bincount(
                adjacency.neighbours[
                    concatenate_ranges(
                        adjacency.offsets[site_ids].astype(np.int64), degrees[site_ids]
                    )
                ]
            )
        )
        dense_colours += (
            [colour]
            if edge_counts[colour] >= _MIN_DENSITY * len(site_ids) * neighbour_count
            else []
        )
    return dense_colours


def _index_dense_couplings(
    colours: Records,
    dense_colours: list[int],
    blocks: Records,
    runs: Records,
    weight_indices: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the neighbours of dense colours in groups, and their matrix of weight indices."""
    members, couplings, first_group, start = [], [], 0, 0
    for colour in (colours[c] for c in dense_colours):
        colour_blocks = blocks[colour["first_block"] : colour["end_block"]]
        run_range = slice(colour_blocks["first"][0], colour_blocks["end"][-1])
        sources = runs["source"][run_range] // LANES
        is_source = np.bincount(sources) > 0
        earlier_count = np.count_nonzero(is_source[: colour_blocks["position"][0] // LANES])
        member_indices = is_source.cumsum() - 1
        # later neighbours start a new group
        member_indices += (-earlier_count % GROUP_SIZE) * (member_indices >= earlier_count)
        group_count = member_indices[-1] // GROUP_SIZE + 1
        members.append(np.zeros(group_count * GROUP_SIZE, np.uint32))  # padded with the constant 0
        members[-1][member_indices[is_source]] = np.flatnonzero(is_source) * LANES
        matrix = np.zeros(
            (pad_to_lanes(len(colour_blocks)) // LANES, group_count * GROUP_SIZE, LANES), np.uint32
        )
        tile, lane = np.divmod(np.arange(len(colour_blocks)), LANES)
        site_offsets = np.repeat(
            tile * matrix[0].size + lane, colour_blocks["end"] - colour_blocks["first"]
        )
        matrix.put(site_offsets + (member_indices * LANES)[sources], weight_indices[run_range, 0])
        couplings.append(matrix)
        colour["first"] = first_group
        colour["middle"] = first_group - (-earlier_count // GROUP_SIZE)
        colour["end"], colour["start"] = (first_group := first_group + group_count), start
        start += matrix.size // LANES
    return concatenate_flat(members, np.uint32).reshape(-1, GROUP_SIZE), concatenate_flat(
        couplings, np.uint32
    )
