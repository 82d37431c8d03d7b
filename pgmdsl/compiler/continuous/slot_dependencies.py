"""The dependency graph of slots."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order

from pgmdsl.compiler.kernel_launcher import KernelLauncher
from pgmdsl.kernels.continuous.continuous_entry_points import LEVELS_SOURCE
from pgmdsl.model.continuous.stages import Stage, Stages, filter_by_output, list_slot_edges
from pgmdsl.model.factors import Mask, make_mask
from pgmdsl.model.index_arrays import concatenate_flat
from pgmdsl.model.variables import Ids

Matrix = Any  # a SciPy CSR array

MAX_MATRIX_ENTRIES = 2**26  # in a matrix produced by substitution


def build_sparse_matrix(
    rows: Ids, columns: Ids, shape: tuple[int, int], entries: Any = 1.0
) -> Matrix:
    """Entries with the same row and column are summed."""
    entries = np.broadcast_to(np.asarray(entries, np.float64), len(rows))
    return sparse.csr_array((entries, (rows, columns)), shape=shape)


def find_reachable(edges: Matrix, roots: Ids) -> Mask:
    """Return the mask reachable from `roots`, inclusive, along edges from row to column."""
    size, indices = edges.shape[0], np.concatenate([edges.indices, roots]).astype(np.int32)
    indptr = np.append(edges.indptr, len(indices)).astype(np.int32)
    rooted_graph = sparse.csr_array(
        (np.ones(len(indices)), indices, indptr), shape=(size + 1, size + 1)
    )
    return make_mask(breadth_first_order(rooted_graph, size, return_predecessors=False)[1:], size)


def collect_input_slots(stages: Stages) -> Ids:
    return concatenate_flat([stage.slots for stage in stages], np.int64)


def collect_output_slots(stages: Stages) -> Ids:
    return concatenate_flat([stage.outputs for stage in stages], np.int64)


class SumGraph:
    """An acyclic set of stages that define slots."""

    def __init__(self, stages: Stages, size: int, launcher: KernelLauncher) -> None:
        self.stages, self.size, (inputs, outputs) = stages, size, list_slot_edges(stages).T
        self._children = build_sparse_matrix(inputs, outputs, (size, size))
        self._parents = self._children.T.tocsr()
        self.is_defined = make_mask(collect_output_slots(stages), size)
        # An undefined slot is at level 0; any other is at a higher level than its inputs.
        self.levels = self.is_defined.astype(np.int64)
        if self.is_defined[inputs].any():
            graph = (self._children.indptr, self._children.indices, np.diff(self._parents.indptr))
            starts, ends, in_degrees = (x.astype(np.int64) for x in graph)
            launcher.call_kernel(
                LEVELS_SOURCE,
                starts,
                ends,
                in_degrees,
                np.empty(size, np.int64),
                self.levels,
                seconds=0,
            )
            assert not in_degrees.any(), "the sums form a cycle"

    def find_ancestors(self, slots: Ids) -> Mask:
        return find_reachable(self._parents, slots)

    def find_descendants(self, slots: Ids) -> Mask:
        return find_reachable(self._children, slots)

    def iter_levels(self, slots: Mask) -> Iterator[tuple[Ids, list[Stage]]]:
        """Yield the defined slots in the mask `slots`, with their rows, one level at a time."""
        ids = np.flatnonzero(slots & self.is_defined)
        ids = ids[np.argsort(self.levels[ids], kind="stable")]
        levels, level_starts = np.unique(self.levels[ids], return_index=True)
        parts: list[list[Stage]] = [[] for _ in levels]
        for stage in filter_by_output(self.stages, slots):
            order = np.argsort(self.levels[stage.outputs], kind="stable")
            stage_levels, starts = np.unique(self.levels[stage.outputs[order]], return_index=True)
            for k, rows in zip(
                np.searchsorted(levels, stage_levels).tolist(),
                np.split(order, starts[1:]),
                strict=True,
            ):
                parts[k].append(stage[rows])
        return zip(np.split(ids, level_starts[1:]), parts, strict=False)

    def compute_dependence(self, variables: Ids, slots: Mask) -> Matrix | None:
        """Return the [slot, variable] dependence pattern of `slots`, or None if it is too large."""
        is_on_path = slots & self.find_descendants(variables)
        steps = (
            sparse.diags_array(is_on_path * 1.0)
            @ self._parents
            @ sparse.diags_array(is_on_path * 1.0)
        )
        return substitute_slots(steps.tocsr(), variables, pattern_only=True)


def substitute_slots(steps: Matrix, leaves: Ids, pattern_only: bool = False) -> Matrix | None:
    """Return [slot, leaf] coefficients; each row of `steps` gives a slot as a sum of others.

    Repeated squaring takes log(depth) rounds. Returns None if a product would be too large.
    """
    is_leaf = make_mask(leaves, steps.shape[0])
    steps = steps + build_sparse_matrix(leaves, leaves, steps.shape)
    while not is_leaf[steps.indices].all():
        if estimate_product_size(steps, steps, len(leaves) + 1024) > MAX_MATRIX_ENTRIES:
            return None
        steps = steps @ steps
        if pattern_only:
            steps.data[:] = 1
    return steps[:, leaves]


def estimate_product_size(left: Matrix, right: Matrix, max_row_entries: int) -> float:
    """Bound the entries of `left @ right`, given that no row exceeds `max_row_entries`."""
    sums = np.append(0, np.diff(right.indptr)[left.indices].cumsum(dtype=np.int64))
    return float(np.minimum(np.diff(sums[left.indptr]), max_row_entries).sum())
