"""An elimination with every index precomputed, to be rerun for new evidence values.

It uses linear weights, since logarithms would take most of its time, and returns NaN where those
could underflow. A run recomputes only what depends on the evidence values that changed. Each result
is a function of its inputs alone, so it does not depend on earlier runs.
"""

import math

from pgmdsl.kernels.elimination.elimination_arrays import ClusterTree
from pgmdsl.kernels.elimination.message_passing import locate_block
from pgmdsl.kernels.elimination.schedule_arrays import (
    MIN_WEIGHT,
    VECTOR_SIZE,
    EliminationSchedule,
    ScheduleWorkspace,
)
from pgmdsl.kernels.elimination.schedule_products import compute_beliefs, send_message
from pgmdsl.kernels.simd.exp_log import log
from pgmdsl.kernels.simd.simd_vectors import force_inline, inline_always, int64, uint64

_MESSAGE, _BELIEFS = range(2)  # the rows of `ScheduleWorkspace.is_stale`


@inline_always
def compute_operand_offsets(tree: ClusterTree, schedule: EliminationSchedule) -> None:
    """Fill `schedule.offsets`, which is 0 on entry."""
    for c in range(len(schedule.products)):
        product = schedule.products[c]
        for operand in schedule.operands[product.first : product.end]:
            offsets, t = schedule.offsets[operand.first_offset :], operand.table
            for block in range(product.rows // product.width):
                start = locate_block(tree, offsets, c, t, product.inner_axis, block, block > 0)
                schedule.offsets[operand.first_block + block] = int64(start) - tree.tables[t].start
            step = int64(offsets[1]) - int64(offsets[0])
            for e in range(operand.first_block - operand.first_offset):
                if e % VECTOR_SIZE and int64(offsets[e]) - int64(offsets[e - 1]) != step:
                    step = -1
                    break
            operand.step = step if 0 <= step <= 1 else -1


@force_inline
def _apply_states(schedule: EliminationSchedule, workspace: ScheduleWorkspace) -> None:
    for shift in schedule.shifts:
        change = workspace.states[shift.column] - workspace.previous_states[shift.column]
        if change != 0:
            workspace.starts[shift.table] += change * shift.stride
            workspace.is_stale[_MESSAGE, shift.product] = True
    for i in range(len(workspace.states)):
        workspace.previous_states[i] = workspace.states[i]


@inline_always
def _compute_joints(schedule: EliminationSchedule, workspace: ScheduleWorkspace) -> None:
    beliefs, is_stale, offsets = workspace.beliefs, workspace.is_stale, schedule.joint_offsets
    for t in schedule.scalars:
        if t + 1 < len(offsets):
            for e in range(offsets[t], offsets[t + 1]):
                beliefs[e] = 0.0
        if workspace.starts[t] < len(beliefs):
            beliefs[workspace.starts[t]] = 1.0
    is_stale[_BELIEFS, len(schedule.products)] = False
    for c in range(len(schedule.products) - 1, -1, -1):
        product = schedule.products[c]
        is_stale[_BELIEFS, c] |= is_stale[_BELIEFS, product.parent]
        if is_stale[_BELIEFS, c] and product.first_belief < product.end:
            compute_beliefs(schedule, workspace, c)
    for c in range(len(schedule.products)):
        is_stale[_BELIEFS, c] = False
    for joint in range(len(offsets) - 1):
        total = 0.0
        for e in range(offsets[joint], offsets[joint + 1]):
            total += beliefs[e]
        for e in range(offsets[joint], offsets[joint + 1]):
            workspace.joints[e] = beliefs[e] / total


@inline_always
def _write_conditional_tables(schedule: EliminationSchedule, workspace: ScheduleWorkspace) -> None:
    for product in schedule.products:
        entries = workspace.products[0, product.start :]
        table_f64 = workspace.tables_f64[product.table_start :]
        table_f32 = workspace.tables_f32[product.table_start :]
        for e in range(uint64(product.states * product.rows)):
            # even of 0, to keep the loop branch-free
            log2_weight = log(entries[e]) * (1 / math.log(2))
            table_f64[e] = table_f32[e] = log2_weight if entries[e] else -math.inf


@inline_always
def run_schedule(schedule: EliminationSchedule, workspace: ScheduleWorkspace) -> float:
    """Compute the joints, or the tables to draw from, and return log Z.

    Return NaN if Z is 0 or a weight may have underflowed.
    """
    _apply_states(schedule, workspace)
    log_z, scale, product_count = 0.0, 1.0, len(schedule.products)
    for c in range(product_count + len(schedule.scalars)):
        if c >= product_count:
            scale *= workspace.weights[workspace.starts[schedule.scalars[c - product_count]]]
        else:
            if workspace.is_stale[_MESSAGE, c]:
                workspace.scales[c] = send_message(schedule, workspace, c)
                workspace.is_stale[_MESSAGE, c], workspace.is_stale[_BELIEFS, c] = False, True
                workspace.is_stale[_MESSAGE, schedule.products[c].parent] = True
            scale *= workspace.scales[c]
        if not scale:
            return math.nan
        if not MIN_WEIGHT < scale < 1 / MIN_WEIGHT:
            log_z, scale = log_z + log(scale), 1.0
    if len(workspace.tables_f64):
        _write_conditional_tables(schedule, workspace)
    else:
        _compute_joints(schedule, workspace)
    return log_z + log(scale)
