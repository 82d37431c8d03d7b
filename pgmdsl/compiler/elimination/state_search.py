"""The constraint search for states of positive probability."""

from enum import IntEnum

import numpy as np

from pgmdsl.compiler.factor_graph import FactorGraph
from pgmdsl.compiler.kernel_launcher import KernelLauncher
from pgmdsl.kernels.elimination import constraint_arrays
from pgmdsl.kernels.kernel_codegen import SEARCH_SOURCE
from pgmdsl.model.factors import Mask
from pgmdsl.model.variables import Ids


class SearchStatus(IntEnum):
    FOUND = constraint_arrays.FOUND
    IMPOSSIBLE = constraint_arrays.IMPOSSIBLE
    STOPPED = constraint_arrays.STOPPED


class StateSearch:
    """A search over the variables in `mask`, which must include their ancestors."""

    def __init__(self, graph: FactorGraph, mask: Mask, launcher: KernelLauncher) -> None:
        self.order = graph.sort_topologically(mask)
        tables = graph.select_tables(mask)
        self._problem = constraint_arrays.pack_constraints(tables, graph.cardinalities, self.order)
        self._kernel, self._stop = launcher.load_kernel(SEARCH_SOURCE), launcher.stop

    def find_states(
        self, count: int, max_failures: int, key: np.uint64
    ) -> tuple[SearchStatus, Ids]:
        """Return the status, and `count` random solutions as [solution, position in `order`]."""
        solutions = np.zeros((count, len(self.order)), np.int64)
        state = constraint_arrays.allocate_search_state(self._problem)
        status = self._kernel(self._problem, state, key, max_failures, solutions, self._stop)
        return SearchStatus(status), solutions
