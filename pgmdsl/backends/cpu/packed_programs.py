"""Plans and pairwise MRFs packed for the kernels, and their working memory."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from pgmdsl.backends.cpu.pairwise_packing import PairwiseLayout, RunLayouts, pack_pairwise_mrf
from pgmdsl.backends.cpu.plan_packing import pack_plan
from pgmdsl.compiler import cost_model
from pgmdsl.compiler.gibbs.pairwise_detection import LARGE_MRF_SITES, PairwiseMrf
from pgmdsl.compiler.kernel_launcher import KernelLauncher
from pgmdsl.compiler.sampling_plan import Plan
from pgmdsl.execution.memory_limits import require_memory
from pgmdsl.kernels.kernel_arrays import (
    LANES,
    Lanes,
    Program,
    allocate_aligned,
    allocate_lanes,
    pad_to_lanes,
)
from pgmdsl.kernels.kernel_codegen import (
    KernelSource,
    Sink,
    generate_sampler_source,
)
from pgmdsl.model.factors import UNOBSERVED
from pgmdsl.model.index_arrays import Codes, get_code_dtype
from pgmdsl.model.variables import Ids

_MIN_SITE_LANE_SITES = 2**10
_CACHED_STATE_BYTES = 2**19  # a tile should fit in one core's cache


class WorkspaceSpec(NamedTuple):
    """The values needed to allocate working memory without the plan."""

    row_count: int
    max_states: int
    fixed_ids: Ids
    states: Ids  # [fixed variable, 1]

    def allocate_lanes(self, width: int) -> Lanes:
        """Allocate `width` lanes, with the observed variables set."""
        lanes = allocate_lanes(self.row_count, self.max_states, width)
        lanes.state[self.fixed_ids] = self.states
        return lanes


class PackedProgram:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.method, self.graph = plan, plan.method, plan.graph
        self.max_states = int(plan.graph.cardinalities.max(initial=2))
        self.code_dtype = np.dtype(get_code_dtype(self.max_states))

    @property
    def bytes(self) -> float:
        return cost_model.estimate_table_bytes(
            0, sum(group.distinct.tables.size for group in self.plan.conditionals)
        )

    @cached_property
    def program(self) -> Program:
        return pack_plan(self.plan)

    @cached_property
    def sweep_cost(self) -> int:
        """Approximate table lookups per sweep. It sizes work without reading a clock."""
        steps, terms = self.program.steps, self.program.terms
        products = steps["states"].astype(np.int64) * (steps["end_term"] - steps["first_term"] + 1)
        draw_lookups = np.where(steps["levels"] > 0, steps["levels"], products)
        weight_lookups = (
            0 if self.method == "gibbs" else len(terms) - self.program.first_weight_term
        )
        return 1 + int(draw_lookups.sum()) + weight_lookups

    def get_source(self, sink: Sink) -> KernelSource:
        return generate_sampler_source(self.plan.method, self.code_dtype.name, sink)

    def choose_tile_width(self, max_width: int) -> int:
        cached_width = _CACHED_STATE_BYTES // (len(self.plan.order) + 1)
        return min(max_width, max(4 * LANES, 1 << cached_width.bit_length() >> 1))

    @cached_property
    def workspace_spec(self) -> WorkspaceSpec:
        graph = self.plan.graph
        row_count = max(graph.size, int(self.plan.order.max(initial=0)) + 1)
        fixed_ids = np.flatnonzero(graph.states != UNOBSERVED)
        return WorkspaceSpec(row_count, self.max_states, fixed_ids, graph.states[fixed_ids, None])


class PackedPairwiseMrf:
    def __init__(self, mrf: PairwiseMrf, run_layouts: RunLayouts | None = None) -> None:
        self.mrf, self.graph, self._run_layouts = mrf, mrf.graph, run_layouts
        self.bytes = 40.0 * len(mrf.adjacency.edges)
        self._layouts: dict[bool, PairwiseLayout | None] = {}

    def get_layout(self, chain_count: int, launcher: KernelLauncher) -> PairwiseLayout:
        """Use the sites of a colour as lanes if `chain_count` is small, or if 64 chains would not
        fit in the cache; otherwise use chains as lanes.
        """
        site_count = len(self.mrf.sites)
        for has_site_lanes in (True, False)[
            not (
                site_count >= LARGE_MRF_SITES
                or (site_count >= _MIN_SITE_LANE_SITES and chain_count <= LANES // 4)
            ) :
        ]:
            if has_site_lanes not in self._layouts:
                self._layouts[has_site_lanes] = pack_pairwise_mrf(
                    self.mrf, has_site_lanes, launcher, self._run_layouts
                )
            if layout := self._layouts[has_site_lanes]:
                return layout
        raise AssertionError("the layout with chains as lanes must support every pairwise MRF")


def allocate_draws(variable_count: int, draw_count: int, code_dtype: DTypeLike) -> Codes:
    width = pad_to_lanes(draw_count)
    if width % 1024 == 0:
        width += LANES  # rows a power of two apart would compete for the same cache sets
    require_memory(variable_count * width * np.dtype(code_dtype).itemsize, f"{draw_count:,} draws")
    return allocate_aligned(variable_count, width, code_dtype)
