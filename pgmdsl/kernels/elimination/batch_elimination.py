"""Elimination for every row of a table of cases, in tiles of `width` rows.

The order is fixed, and each tile computes its own buckets. A variable that is observed in all its
rows is sliced out, and one observed in only some is summed over, with an indicator. So in a one-row
tile the observations split the graph into small components, and in a wide tile the lanes share the
index computations.
"""

import math
from typing import Any

import numpy as np

from pgmdsl.kernels.elimination.batch_elimination_arrays import RowProgram, Tile
from pgmdsl.kernels.elimination.elimination_arrays import NONE
from pgmdsl.kernels.elimination.message_passing import sum_out_axis
from pgmdsl.kernels.simd.simd_vectors import (
    cast_lanes,
    force_inline,
    gather_lanes,
    inline_always,
    int64,
    load_n_lanes,
    pack_mask,
    store_lanes,
    uint64,
)
from pgmdsl.model.case_batch import MISSING_CODE


@force_inline
def _prepend_axis(offsets: Any, count: int, state_count: int, stride: int) -> int:
    """Extend `count` offsets by a new slowest axis, and return the new count."""
    for k in range(1, state_count):
        target_start, step = uint64(k * count), k * stride
        for i in range(uint64(count)):
            offsets[target_start + i] = offsets[i] + step
    return count * state_count


@force_inline
def _compute_slice_offsets(tile: Tile, table: Any) -> None:
    """Fill `tile.offsets` with the offsets of a slice's entries in its factor."""
    tile.offsets[0], count = 0, int64(1)
    for a in range(table.end_axis - 1, table.first_axis - 1, -1):
        axis = tile.axes[uint64(a)]
        count = _prepend_axis(
            tile.offsets, count, tile.sites[uint64(axis.variable)].states, axis.stride
        )


@force_inline
def _compute_bucket_offsets(tile: Tile, table: Any, message: Any, width: int) -> None:
    """Fill `tile.offsets` with the offsets of a bucket's entries in `table`.

    The bucket's axes are its variable, then those of `message`.
    """
    stride, count = int64(width), int64(1)
    for a in range(table.end_axis - 1, table.first_axis - 1, -1):
        site = tile.sites[uint64(tile.axes[uint64(a)].variable)]
        site.stride, stride = stride, stride * site.states
    tile.offsets[0] = table.start
    for a in range(message.end_axis - 1, message.first_axis - 2, -1):
        site = tile.sites[uint64(tile.axes[uint64(a)].variable)]
        count, site.stride = _prepend_axis(tile.offsets, count, site.states, site.stride), 0


@force_inline
def _add_entry(arena: Any, target: int, source: int, width: int) -> None:
    store_lanes(
        arena,
        0,
        target,
        load_n_lanes(arena, 0, target, width) + load_n_lanes(arena, 0, source, width),
    )


@force_inline
def _add_to_bucket(tile: Tile, t: int) -> None:
    """Add table `t` to the bucket of its first variable in the elimination order."""
    table = tile.slices[uint64(t)]
    first_site = tile.sites[uint64(tile.axes[uint64(table.first_axis)].variable)]
    for a in range(uint64(table.first_axis + 1), uint64(table.end_axis)):
        site = tile.sites[uint64(tile.axes[a].variable)]
        if site.position < first_site.position:
            first_site = site
    table.next, first_site.tables = first_site.tables, t


@inline_always
def _read_observed_masks(tile: Tile, codes: Any, row: int, width: int) -> None:
    for v in range(len(tile.sites)):
        site, observed_mask = tile.sites[v], int64(0)
        if site.column != NONE:
            observed_mask = int64(
                pack_mask(load_n_lanes(codes, site.column, row, width) < MISSING_CODE)
            )
        site.observed_mask, site.needed_mask = observed_mask, observed_mask | -site.is_required
        site.tables, site.marks = NONE, NONE


@inline_always
def _slice_factors(
    program: RowProgram, tile: Tile, codes: Any, values: Any, log_z: Any, row: int, width: int
) -> Any:
    """Return the axis count and the arena's used size, which is NONE if the slices do not fit."""
    full_mask, axis_count, arena_end, arena = (1 << width) - 1, int64(0), int64(0), tile.arena[0]
    rows = load_n_lanes(tile.starts, len(program.factors), 0, width) + row
    total = load_n_lanes(log_z, 0, row, width)
    for f in range(len(program.factors)):
        factor, table = program.factors[f], tile.slices[f]
        needed_mask = (
            full_mask if factor.child == NONE else tile.sites[uint64(factor.child)].needed_mask
        )
        table.first_axis = axis_count
        table.start = arena_end
        table.needs_belief = needed_mask * factor.needs_belief
        size = int64(1)
        if not needed_mask:
            continue
        starts = rows * factor.step + factor.start
        for a in range(uint64(factor.first_axis), uint64(factor.end_axis)):
            v, stride = program.axes[a].variable, program.axes[a].stride
            site = tile.sites[uint64(v)]
            site.needed_mask |= needed_mask
            if site.observed_mask == full_mask:
                row_codes = cast_lanes(load_n_lanes(codes, site.column, row, width), np.uint32)
                starts = starts + row_codes * stride
            else:
                axis = tile.axes[uint64(axis_count)]
                axis.variable = v
                axis.stride = stride
                size = size * site.states
                axis_count = axis_count + 1
        table.end_axis, table.size = axis_count, size
        store_lanes(tile.starts, f, 0, starts)
        if table.first_axis == axis_count:
            total = total + gather_lanes(values, starts)
            continue
        if arena_end + size * width > len(arena):
            return axis_count, int64(NONE)
        _compute_slice_offsets(tile, table)
        for i in range(uint64(size)):
            store_lanes(tile.arena, 0, arena_end, gather_lanes(values, starts + tile.offsets[i]))
            arena_end += width
        _add_to_bucket(tile, f)
    store_lanes(log_z, 0, row, total)
    return axis_count, arena_end


@inline_always
def _send_messages(
    program: RowProgram,
    tile: Tile,
    codes: Any,
    log_z: Any,
    row: int,
    width: int,
    axis_count: int,
    arena_end: int,
) -> Any:
    """Run the forward pass. In the arena, a message precedes its bucket's sums and weights."""
    full_mask, arena, slices = (1 << width) - 1, tile.arena[0], tile.slices
    for position in range(len(program.order)):
        v, m = program.order[position], len(program.factors) + position
        site, message = tile.sites[uint64(v)], slices[uint64(m)]
        message.needs_belief = 0
        if site.observed_mask == full_mask or not site.needed_mask:
            continue
        tile.axes[uint64(axis_count)].variable, site.marks = v, v
        message.first_axis = axis_count + 1
        axis_count = axis_count + 1
        size = int64(1)
        t = site.tables
        while t != NONE:
            table = slices[uint64(t)]
            for a in range(uint64(table.first_axis), uint64(table.end_axis)):
                axis_site = tile.sites[uint64(tile.axes[a].variable)]
                if axis_site.marks != v:
                    tile.axes[uint64(axis_count)].variable = tile.axes[a].variable
                    axis_site.marks, axis_count, size = (
                        v,
                        axis_count + 1,
                        min(size * axis_site.states, len(arena)),
                    )
            message.needs_belief, t = message.needs_belief | table.needs_belief, table.next
        message.end_axis = axis_count
        message.start = arena_end
        message.size = size
        length = size * width
        product_start, arena_end = arena_end + 2 * length, arena_end + (2 + site.states) * length
        if arena_end > len(arena):
            return int64(NONE)
        for k in range(site.states):
            start = product_start + k * length
            for lane in range(width):
                is_consistent = (
                    not site.observed_mask >> lane & 1
                    or codes[site.column, uint64(row + lane)] == k
                )
                arena[uint64(start + lane)] = 0.0 if is_consistent else -math.inf
            for i in range(start + width, start + length, width):
                store_lanes(tile.arena, 0, i, load_n_lanes(tile.arena, 0, start, width))
        t = site.tables
        while t != NONE:
            _compute_bucket_offsets(tile, slices[uint64(t)], message, width)
            for i in range(size * site.states):
                _add_entry(tile.arena, product_start + i * width, tile.offsets[i], width)
            t = slices[uint64(t)].next
        message_values = arena[message.start : product_start - length]
        sum_out_axis(
            arena[product_start:arena_end],
            1.0,
            arena[product_start - length : product_start],
            message_values,
        )
        if message.first_axis < axis_count:
            _add_to_bucket(tile, m)
        else:
            for lane in range(width):
                log_z[0, uint64(row + lane)] += message_values[lane]
    return arena_end


@inline_always
def _compute_beliefs(program: RowProgram, tile: Tile, width: int) -> None:
    """Run the backward pass. Each table's belief overwrites its log weights."""
    arena, slices = tile.arena[0], tile.slices
    for position in range(len(program.order) - 1, -1, -1):
        message = slices[uint64(len(program.factors) + position)]
        if not message.needs_belief:
            continue
        site, length = tile.sites[uint64(program.order[position])], message.size * width
        parent_beliefs, totals = arena[message.start :], arena[message.start + length :]
        product_start, is_root = message.start + 2 * length, message.first_axis == message.end_axis
        for i in range(length):  # a total is at least 1, unless all its weights are 0
            totals[i] = (1.0 if is_root else parent_beliefs[i]) / max(totals[i], 1.0)
        for k in range(site.states):
            weights = arena[product_start + k * length :]
            for i in range(length):
                weights[i] *= totals[i]
        t = site.tables
        while t != NONE:
            table = slices[uint64(t)]
            if table.needs_belief:
                for i in range(uint64(table.start), uint64(table.start + table.size * width)):
                    arena[i] = 0.0
                _compute_bucket_offsets(tile, table, message, width)
                for i in range(message.size * site.states):
                    _add_entry(tile.arena, tile.offsets[i], product_start + i * width, width)
            t = table.next


@inline_always
def _accumulate_beliefs(
    program: RowProgram, tile: Tile, weights: Any, beliefs: Any, row: int, width: int
) -> None:
    for f in range(len(program.factors)):
        table, starts = tile.slices[f], tile.starts[f]
        if not table.needs_belief:
            continue
        _compute_slice_offsets(tile, table)
        is_scalar = table.first_axis == table.end_axis
        for lane in range(width):
            weight = weights[uint64(row + lane)] if table.needs_belief >> lane & 1 else 0.0
            if is_scalar:
                beliefs[starts[lane]] += weight
                continue
            for i in range(table.size):
                belief = tile.arena[0, uint64(table.start + i * width + lane)]
                beliefs[uint64(starts[lane] + tile.offsets[i])] += weight * belief


@force_inline
def eliminate_rows(
    program: RowProgram,
    tile: Tile,
    codes: Any,
    values: Any,
    weights: Any,
    beliefs: Any,
    log_z: Any,
    first_row: int,
    budget: int,
    width: int,
) -> int:
    """Process rows from `first_row` for about `budget` entries, and return the next row.

    Add each row's log weight to `log_z`, and the requested factors' marginals times `weights[row]`
    to `beliefs`. `weights[row]` becomes 0 if the row is impossible, or if its tables do not fit, in
    which case its `log_z` is NaN.
    """
    for row in range(first_row, len(weights), width):
        if budget < 0:
            return row
        _read_observed_masks(tile, codes, row, width)
        axis_count, arena_end = _slice_factors(program, tile, codes, values, log_z, row, width)
        if arena_end != NONE:
            arena_end = _send_messages(
                program, tile, codes, log_z, row, width, axis_count, arena_end
            )
        budget -= arena_end + len(program.axes) * width
        for lane in range(row, row + width):
            log_z[0, lane] = math.nan if arena_end == NONE else log_z[0, lane]
            weights[lane] = weights[lane] if log_z[0, lane] > -math.inf else 0.0
        if arena_end != NONE:
            _compute_beliefs(program, tile, width)
            _accumulate_beliefs(program, tile, weights, beliefs, row, width)
    return len(weights)
