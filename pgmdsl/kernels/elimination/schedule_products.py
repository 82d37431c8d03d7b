"""The message and the beliefs of one product of a precompiled elimination schedule."""

from typing import Any

from pgmdsl.kernels.elimination.schedule_arrays import (
    MIN_WEIGHT,
    VECTOR_SIZE,
    EliminationSchedule,
    ScheduleWorkspace,
)
from pgmdsl.kernels.simd.simd_vectors import (
    force_inline,
    gather_lanes,
    inline_always,
    make_loader,
    pack_mask,
    reduce_max,
    select_max,
    store_lanes,
    uint64,
)

_load_vector = make_loader(VECTOR_SIZE)


@force_inline
def _multiply_operands(
    schedule: EliminationSchedule, workspace: ScheduleWorkspace, product: Any, block: int
) -> bool:
    """Compute the entries of `block` and their sums. Return whether an entry may underflow."""
    entries, start, underflows = workspace.products, product.start, uint64(0)
    width, state_count = product.width, product.states
    padded_size = -(-state_count * width // VECTOR_SIZE) * VECTOR_SIZE
    for e in range(uint64(start), uint64(start + padded_size)):
        entries[0, e] = 1.0
    for operand in schedule.operands[product.first : product.end_factor]:
        block_offset = schedule.offsets[operand.first_block + block]
        table = workspace.weights[workspace.starts[operand.table] + block_offset :]
        offsets, step, positives = schedule.offsets[operand.first_offset :], operand.step, uint64(0)
        for e in range(0, padded_size, VECTOR_SIZE):
            vector = _load_vector(entries, 0, start + e)
            if step == 0:
                vector = vector * table[offsets[uint64(e)]]
            elif step == 1:
                vector = vector * _load_vector(table[None], 0, offsets[uint64(e)])
            else:
                vector = vector * gather_lanes(table, _load_vector(offsets[None], 0, e))
            store_lanes(entries, 0, start + e, vector)
            is_positive = pack_mask(vector > 0)
            positives |= is_positive
            underflows |= is_positive & pack_mask(vector < MIN_WEIGHT)
        if positives == 0:
            break
    for row in range(0, width, VECTOR_SIZE):
        total = _load_vector(entries, 0, start + row)
        for k in range(1, state_count):
            total = total + _load_vector(entries, 0, start + k * width + row)
        store_lanes(workspace.totals, 0, row, total)
    return bool(underflows)


@force_inline
def _normalise_rows(workspace: ScheduleWorkspace, product: Any) -> None:
    """Turn a block's entries into a conditional table."""
    totals = workspace.totals[0]
    for k in range(product.states):
        entries = workspace.products[0, product.start + k * product.width :]
        for row in range(uint64(product.width)):
            entries[row] /= max(totals[row], MIN_WEIGHT)


@inline_always
def send_message(schedule: EliminationSchedule, workspace: ScheduleWorkspace, c: int) -> float:
    """Compute the message of product `c`; return its scale, or 0 if it may have underflowed."""
    product, totals, max_weight = schedule.products[c], workspace.totals, 0.0
    message, width = workspace.weights[product.message :], product.width
    for block in range(product.rows // width):
        if _multiply_operands(schedule, workspace, product, block):
            return 0.0
        message_block = message[block * width :]
        for row in range(uint64(width)):
            message_block[row] = totals[0, row]
        for row in range(VECTOR_SIZE):
            totals[0, width + row] = 0.0
        maxima = _load_vector(totals, 0, 0)
        for row in range(VECTOR_SIZE, width, VECTOR_SIZE):
            maxima = select_max(maxima, _load_vector(totals, 0, row))
        max_weight = max(max_weight, reduce_max(maxima))
    if width < product.rows:
        for row in range(uint64(product.rows)):
            message[row] *= 1 / max_weight
        return max_weight
    # A product of one block is retained, for its beliefs or for draws.
    if product.first_belief < product.end or len(workspace.tables_f64):
        _normalise_rows(workspace, product)
    for row in range(uint64(width)):
        message[row] /= max_weight
    return max_weight


@inline_always
def compute_beliefs(schedule: EliminationSchedule, workspace: ScheduleWorkspace, c: int) -> None:
    """Compute the beliefs of the operands of product `c` from the belief of its message."""
    product, beliefs = schedule.products[c], workspace.beliefs
    width = uint64(product.width)
    for operand in schedule.operands[product.first_belief : product.end]:
        table = beliefs[schedule.starts[operand.table] :]
        for e in range(uint64(operand.size)):
            table[e] = 0.0
    for block in range(product.rows // product.width):
        parent_beliefs = beliefs[product.message + block * product.width :]
        if product.width < product.rows:
            has_positive = False
            for row in range(width):
                has_positive |= parent_beliefs[row] > 0
            if not has_positive:
                continue
            _multiply_operands(schedule, workspace, product, block)
            _normalise_rows(workspace, product)
        entries = workspace.products[0, product.start :]
        for operand in schedule.operands[product.first_belief : product.end]:
            block_offset = schedule.offsets[operand.first_block + block]
            table = beliefs[workspace.starts[operand.table] + block_offset :]
            offsets = schedule.offsets[operand.first_offset :]
            for k in range(uint64(product.states)):
                for row in range(width):
                    e = k * width + row
                    table[offsets[e]] += entries[e] * parent_beliefs[row]
