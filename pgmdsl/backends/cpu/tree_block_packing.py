"""Packing tree blocks for their kernel. They store only indices into the program's weights."""

import math
from collections import defaultdict

import numpy as np

from pgmdsl.backends.cpu.plan_packing import compute_strides
from pgmdsl.compiler.elimination.bucket_elimination import Buckets
from pgmdsl.compiler.elimination.flat_factors import FlatFactors
from pgmdsl.compiler.gibbs.tree_block_selection import find_tree_blocks
from pgmdsl.compiler.kernel_launcher import KernelLauncher
from pgmdsl.compiler.sampling_plan import Plan
from pgmdsl.kernels.elimination.elimination_arrays import NONE
from pgmdsl.kernels.kernel_arrays import BUCKET, BUCKET_OPERAND, LINK, Program, TreeBlocks
from pgmdsl.model.factors import FactorGroup
from pgmdsl.model.index_arrays import concatenate_flat
from pgmdsl.model.variables import Ids

Links = list[tuple[int, int]]  # (variable, stride) pairs


def pack_tree_blocks(plan: Plan, program: Program, launcher: KernelLauncher) -> TreeBlocks:
    sizes = plan.graph.cardinalities
    block_ids, order = find_tree_blocks(plan.weights, sizes, launcher)
    factors, slices = _slice_weights(
        program, sizes, dict(zip(order.tolist(), block_ids[order].tolist(), strict=True))
    )
    tree = Buckets(factors, order, launcher).tree
    tables, axes, states = tree.tables.tolist(), tree.axes, sizes.tolist()
    offsets, buckets = _OffsetPool(), []
    links: Links = []
    parts: list[tuple[int, ...]] = []
    message_offsets: dict[int, int] = {}  # in the workspace
    first_bucket = np.flatnonzero(np.diff(block_ids[order], prepend=NONE, append=NONE))
    # the first rows hold one sliced table
    scratch_rows = int(factors.tables["size"].max(initial=0))
    block_starts, used_rows, max_rows = set(first_bucket.tolist()), scratch_rows, scratch_rows

    def make_table_links(t: int) -> Links:
        scope = axes[tables[t][0] : tables[t][1]].tolist()
        return list(zip(scope, compute_strides([states[v] for v in scope]), strict=True))

    def append_links(new_links: Links) -> tuple[int, int]:
        links.extend(new_links)
        return len(links) - len(new_links), len(links)

    for c, (v, t, message) in enumerate(tree.clusters[["variable", "tables", "message"]].tolist()):
        separator, row_count, first_part = make_table_links(message), tables[message][3], len(parts)
        while t != NONE:
            table_strides = dict(make_table_links(t))
            entry_offsets = offsets.intern_offsets(
                [(states[u], table_strides.get(u, 0)) for u in (v, *dict(separator))]
            )
            if t in message_offsets:
                parts.append((0, 0, 0, 0, 0, 0, message_offsets[t], entry_offsets))
            else:
                inner_links, outer_links, start, size = slices[t]
                slice_offsets = offsets.intern_offsets(
                    [(states[u], stride) for u, stride in inner_links]
                )
                parts.append(
                    (
                        *append_links(outer_links),
                        start,
                        size,
                        tables[t][3],
                        slice_offsets,
                        0,
                        entry_offsets,
                    )
                )
            t = tables[t][4]
        used_rows = scratch_rows if c in block_starts else used_rows
        buckets.append(
            (*append_links(separator), v, states[v], row_count, first_part, len(parts), used_rows)
        )
        message_offsets[message] = used_rows + states[v] * row_count
        used_rows = message_offsets[message] + row_count
        max_rows = max(max_rows, used_rows)
    arrays = np.array(buckets, BUCKET), np.array(parts, BUCKET_OPERAND), np.array(links, LINK)
    return TreeBlocks(first_bucket, *arrays, concatenate_flat(offsets.lists, np.int64), max_rows)


def estimate_tree_block_cost(tree_blocks: TreeBlocks) -> int:
    """Return the cost in table lookups, the unit of `PackedProgram.cost`."""
    return 4 * int(tree_blocks.buckets["states"].astype(np.int64) @ tree_blocks.buckets["rows"])


def _slice_weights(
    program: Program, sizes: Ids, block_by_variable: dict[int, int]
) -> tuple[FlatFactors, list[tuple[Links, Links, int, int]]]:
    """Split each weight's links, per block, into inner and outer; also return its start and
    size.
    """
    by_shape, all_links, states = defaultdict(list), program.links.tolist(), sizes.tolist()
    for first, end, size, start in program.terms[program.first_weight_term :].tolist():
        links = all_links[first:end]
        for block_id in sorted({block_by_variable[v] for v, _ in links if v in block_by_variable}):
            inner_links = [link for link in links if block_by_variable.get(link[0]) == block_id]
            outer_links = [link for link in links if link not in inner_links]
            by_shape[tuple(states[v] for v, _ in inner_links)].append(
                (inner_links, outer_links, start, size)
            )
    groups = tuple(
        FactorGroup(
            np.array([[v for v, _ in inner_links] for inner_links, *_ in slices]),
            np.broadcast_to(0.0, (len(slices), *shape)),
        )
        for shape, slices in by_shape.items()
    )
    return FlatFactors(groups, sizes), [
        table_slice for slices in by_shape.values() for table_slice in slices
    ]


class _OffsetPool:
    """Lists of offsets, each stored once."""

    def __init__(self) -> None:
        self.lists: list[Ids] = []
        self._starts: dict[tuple[tuple[int, int], ...], int] = {}
        self._length = 0

    def intern_offsets(self, axes: list[tuple[int, int]]) -> int:
        """Return the start of the offset list for `axes`, a list of (length, stride) pairs."""
        if (key := tuple(axes)) not in self._starts:
            shape, strides = zip(*axes, strict=True)
            self._starts[key] = self._length
            self.lists.append(strides @ np.indices(shape).reshape(len(shape), -1))
            self._length += math.prod(shape)
        return self._starts[key]
