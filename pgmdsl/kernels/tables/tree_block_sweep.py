"""Block Gibbs updates of a tree or other low-treewidth block, by elimination within each lane.

The tables depend on the lane's other variables, so they are recomputed for each draw, in float32.
"""

import math
from typing import Any

import numpy as np

from pgmdsl.kernels.kernel_arrays import LANES, Lanes, Program, TreeBlocks
from pgmdsl.kernels.simd.exp_log import MIN_LOG2_WEIGHT, exp2, log2
from pgmdsl.kernels.simd.simd_random import draw_uniform32
from pgmdsl.kernels.simd.simd_vectors import (
    cast_lanes,
    extend_mask,
    fill_lanes,
    force_inline,
    load_lanes,
    no_force_inline,
    select_lanes,
    select_max,
    store_lanes,
)
from pgmdsl.kernels.simd.table_lookup import look_up_lanes
from pgmdsl.kernels.tables.table_sweep import compute_rows


@force_inline
def _multiply_operands(
    program: Program, blocks: TreeBlocks, bucket: Any, lanes: Lanes, scratch: Any, lane: int
) -> None:
    entry_count, beta = np.int64(bucket.states * bucket.rows), lanes.betas[lane // LANES]
    for e in range(entry_count):
        store_lanes(scratch, bucket.start + e, 0, fill_lanes(0, np.float32))
    for p in range(bucket.first_operand, bucket.end_operand):
        operand = blocks.operands[p]
        if operand.slice_size:
            row = compute_rows(blocks.links, operand, lanes.state, lane, np.uint32)
            for i in range(operand.slice_size):
                offset = blocks.offsets[operand.first_offset + i]
                entry = look_up_lanes(
                    program.tables_f32, operand.start + offset, operand.size - offset, row
                )
                store_lanes(scratch, i, 0, entry * beta)
        for e in range(entry_count):
            entry = load_lanes(scratch, operand.source + blocks.offsets[operand.first_map + e], 0)
            store_lanes(
                scratch, bucket.start + e, 0, load_lanes(scratch, bucket.start + e, 0) + entry
            )


@force_inline
def _compute_message(bucket: Any, scratch: Any) -> None:
    """Replace the product by cumulative sums over the states, and store the message after it."""
    row_count = np.int64(bucket.rows)
    message_start = np.int64(bucket.start + bucket.states * bucket.rows)
    max_message = fill_lanes(-math.inf, np.float32)
    for j in range(row_count):
        max_log_weight, total = fill_lanes(-math.inf, np.float32), fill_lanes(0, np.float32)
        for k in range(bucket.states):
            max_log_weight = select_max(
                max_log_weight, load_lanes(scratch, bucket.start + k * row_count + j, 0)
            )
        for k in range(bucket.states):
            log_ratio = load_lanes(scratch, bucket.start + k * row_count + j, 0) - max_log_weight
            total = total + select_lanes(log_ratio > MIN_LOG2_WEIGHT, exp2(log_ratio), 0)
            store_lanes(scratch, bucket.start + k * row_count + j, 0, total)
        log_sum = max_log_weight + log2(select_max(total, 1))
        store_lanes(scratch, message_start + j, 0, log_sum)
        max_message = select_max(max_message, log_sum)
    for j in range(row_count):  # normalise, so that a long block's messages keep their precision
        store_lanes(
            scratch, message_start + j, 0, load_lanes(scratch, message_start + j, 0) - max_message
        )


@force_inline
def _select_entry(bucket: Any, scratch: Any, row: Any, k: Any) -> Any:
    start = np.int64(bucket.start + k * bucket.rows)
    entry = load_lanes(scratch, start, 0)
    for j in range(1, bucket.rows):
        entry = select_lanes(row == j, load_lanes(scratch, start + j, 0), entry)
    return entry


@no_force_inline
def draw_tree_blocks(
    program: Program, blocks: TreeBlocks, lanes: Lanes, scratch: Any, start: int, stop: int
) -> None:
    """Draw every block in turn, in lanes `start` to `stop`."""
    for lane in range(start, stop, LANES):
        for s in range(len(blocks.bucket_offsets) - 1):
            for b in range(blocks.bucket_offsets[s], blocks.bucket_offsets[s + 1]):
                _multiply_operands(program, blocks, blocks.buckets[b], lanes, scratch, lane)
                _compute_message(blocks.buckets[b], scratch)
            for b in range(blocks.bucket_offsets[s + 1] - 1, blocks.bucket_offsets[s] - 1, -1):
                bucket = blocks.buckets[b]
                row = compute_rows(blocks.links, bucket, lanes.state, lane, np.uint32)
                last_code, code = np.int64(bucket.states) - 1, fill_lanes(0, np.uint16)
                target = _select_entry(bucket, scratch, row, last_code) * draw_uniform32(
                    lanes.generators, lane
                )
                for k in range(last_code):
                    code = code - extend_mask(
                        _select_entry(bucket, scratch, row, k) < target, np.uint16
                    )
                store_lanes(lanes.state, bucket.variable, lane, cast_lanes(code, lanes.state.dtype))
