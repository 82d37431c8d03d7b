"""Planning elimination once for all the rows of a table of cases."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pgmdsl.compiler import cost_model
from pgmdsl.compiler.elimination.flat_factors import FlatFactors
from pgmdsl.compiler.elimination.order_search import (
    EliminationOrder,
    assign_stages,
    find_best_order,
)
from pgmdsl.compiler.kernel_launcher import KernelLauncher
from pgmdsl.kernels.elimination.batch_elimination_arrays import (
    AXIS,
    FACTOR,
    ROW_LANES,
    SITE,
    RowProgram,
)
from pgmdsl.kernels.elimination.elimination_arrays import NONE
from pgmdsl.kernels.kernel_arrays import Records
from pgmdsl.model.factors import (
    FactorGroup,
    Groups,
    Mask,
    Table,
    make_factor_group,
    make_scope_mask,
)
from pgmdsl.model.index_arrays import concatenate_flat, concatenate_ranges, to_offsets
from pgmdsl.model.variables import Ids

MAX_TILE_BYTES = 2**28  # a row that needs more is better served by a separate plan
_ENTRY_BYTES = 16  # a value and an index
_CACHE_BYTES = 2**25  # above this, the lanes no longer fit in the CPU cache
_SEARCH_SECONDS = 0.5


@dataclass(frozen=True, eq=False)
class RowGraph:
    """Tables of log weights, not sliced by evidence."""

    cardinalities: Ids
    order: Ids  # parents before children
    nodes: Groups
    factors: Groups
    is_undirected: Mask
    is_deterministic: Mask

    @property
    def values(self) -> Table:
        return concatenate_flat([group.tables for group in self.nodes + self.factors], np.float64)


@dataclass(frozen=True, eq=False)
class RowPlan:
    """The values are those of the graph's tables, followed by each row's per-row tables."""

    program: RowProgram
    sites: Records
    width: int  # rows in a tile
    max_entries: int  # per row
    row_table_offsets: Ids  # the start of each per-row table, and then their end
    seconds: float  # predicted, per row

    @property
    def bytes(self) -> int:
        return self.max_entries * self.width * _ENTRY_BYTES


def plan_rows(
    graph: RowGraph,
    row_scopes: Sequence[tuple[int, ...]],
    columns: Ids,
    missing_rates: Table,
    count_nodes: bool,
    allow_lanes: bool,
    max_bytes: float,
    launcher: KernelLauncher,
) -> RowPlan:
    """Plan one elimination for rows that each have their own tables over `row_scopes`.

    It computes those tables' beliefs, and the nodes' too if `count_nodes`. `missing_rates` is the
    fraction of rows in which each variable is missing.
    """
    sizes = graph.cardinalities
    groups = (
        *graph.nodes,
        *graph.factors,
        *(_make_unit_factor(scope, sizes) for scope in row_scopes),
    )
    is_free = (
        (make_scope_mask(groups, len(sizes)) | graph.is_undirected)
        & (missing_rates > 0)
        & (sizes > 1)
    )
    flat, stages = FlatFactors(groups, sizes), assign_stages(is_free)
    # For ordering, a column with no missing values is a variable with one state.
    shapes = FlatFactors(groups, np.where(is_free, sizes, 1)).restrict_scopes(is_free)
    order = find_best_order(shapes, stages, launcher, 0, 0, graph.is_deterministic)
    seconds = _estimate_row_seconds(order, missing_rates, len(flat.axes))
    if seconds[1] > cost_model.SLOW_ROW_SECONDS:
        order = find_best_order(
            shapes, stages, launcher, 0, _SEARCH_SECONDS, graph.is_deterministic
        )
        seconds = _estimate_row_seconds(order, missing_rates, len(flat.axes))
    bucket_entries = (
        order.entries @ (1 + 2 / sizes[order.variables]) if not len(order.skipped) else math.inf
    )
    entries = 1 + bucket_entries + shapes.entry_count
    lanes_fit = entries * ROW_LANES * _ENTRY_BYTES <= min(max_bytes, 2 * _CACHE_BYTES)
    width = ROW_LANES if allow_lanes and lanes_fit and seconds[ROW_LANES] < seconds[1] else 1

    sites, full_order = np.zeros(len(sizes), SITE), np.append(order.variables, order.skipped)
    sites["states"], sites["is_required"], sites["column"] = sizes, graph.is_undirected, NONE
    sites["column"][columns] = np.arange(len(columns))
    sites["position"][full_order] = np.arange(len(full_order))
    first_row_table = len(flat.tables) - len(row_scopes)
    offsets = to_offsets(flat.tables["size"][first_row_table:])
    program = _build_row_program(
        graph, flat, full_order, first_row_table, int(offsets[-1]), count_nodes
    )
    max_entries = int(min(entries, max_bytes // _ENTRY_BYTES))
    return RowPlan(program, sites, width, max_entries, offsets, seconds[width])


def _make_unit_factor(scope: tuple[int, ...], sizes: Ids) -> FactorGroup:
    return make_factor_group(np.array([scope], np.int64), np.zeros((1, *sizes[list(scope)])))


def _estimate_row_seconds(
    order: EliminationOrder, missing_rates: Table, axis_count: int
) -> dict[int, float]:
    """Map tile width to seconds per row. Slicing leaves about entries ** mean_rate per bucket."""
    rates = missing_rates[order.variables]
    mean_rate = (
        float(missing_rates[np.append(order.variables, order.skipped)].mean())
        if len(rates)
        else 0.0
    )
    sliced_entries = np.minimum(order.entries**mean_rate, MAX_TILE_BYTES / _ENTRY_BYTES)
    scalar_seconds = cost_model.estimate_scalar_row_seconds(
        axis_count, float(rates.sum()), float(rates @ sliced_entries)
    )
    return {
        1: scalar_seconds,
        ROW_LANES: cost_model.estimate_vector_row_seconds(
            axis_count, len(rates), order.total_entries
        ),
    }


def _build_row_program(
    graph: RowGraph,
    flat: FlatFactors,
    order: Ids,
    first_row_table: int,
    row_stride: int,
    count_nodes: bool,
) -> RowProgram:
    sizes, node_count = graph.cardinalities, sum(map(len, graph.nodes))
    factors, tables = np.zeros(len(flat.tables), FACTOR), flat.tables
    factors["start"], factors["child"] = tables["start"], NONE
    factors["child"][:node_count] = flat.axes[tables["end_axis"][:node_count] - 1]
    factors["needs_belief"][:node_count] = count_nodes
    factors["needs_belief"][first_row_table:] = True
    factors["step"][first_row_table:] = row_stride
    axes = np.empty(len(flat.axes), AXIS)
    axes["variable"], axes["stride"] = flat.axes, flat.strides

    ranks = np.append(np.argsort(graph.order), len(sizes))  # NONE indexes the last element
    reverse_order = np.argsort(-ranks[factors["child"]], kind="stable")
    factors = factors[reverse_order]
    axes = axes[
        concatenate_ranges(tables["first_axis"][reverse_order], flat.arities[reverse_order])
    ]
    is_varying = sizes[axes["variable"]] > 1
    ends = to_offsets(is_varying)[to_offsets(flat.arities[reverse_order])]
    factors["first_axis"], factors["end_axis"] = ends[:-1], ends[1:]
    return RowProgram(order, factors, axes[is_varying])
