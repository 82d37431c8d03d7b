"""Table operations of elimination, in log weights so that no product leaves float64's range.

A cluster's product is never stored. It is computed one block at a time: every state of the
cluster's variable, by `width` consecutive entries of its message.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgmdsl.kernels.elimination.elimination_arrays import (
    BLOCK_ENTRIES,
    COMPUTE_BELIEFS,
    DECODE,
    NONE,
    SEND_MESSAGES,
    TABULATE,
    TIGHTEN_BOUND,
    ClusterTree,
    EliminationBuffers,
)
from pgmdsl.kernels.simd.exp_log import exp, log
from pgmdsl.kernels.simd.simd_vectors import (
    force_inline,
    inline_always,
    int64,
    is_flag_set,
    no_force_inline,
    uint64,
)

_MIN_BELIEF = 1e-100  # keeps a shift finite where a belief is 0


@no_force_inline
def locate_block(
    tree: ClusterTree,
    offsets: Any,
    c: int,
    t: int,
    inner_axis: int,
    block: int,
    reuse_offsets: bool,
) -> Any:
    """Return the start of `block` in table `t`. It spans the cluster's axes from `inner_axis`.

    Unless `reuse_offsets`, write its entries' `offsets`, which are the same for every block.
    """
    variables, axes, table = tree.variables, tree.axes, tree.tables[t]
    message = tree.tables[tree.clusters[c].message]
    stride, start, count = 1, table.start, uint64(1)
    for a in range(table.end_axis - 1, table.first_axis - 1, -1):
        variables[axes[a]].stride = stride
        stride *= variables[axes[a]].states
    for a in range(inner_axis - 1, message.first_axis - 1, -1):
        start += block % variables[axes[a]].states * variables[axes[a]].stride
        block //= variables[axes[a]].states
    offsets[0] = 0
    for a in range(inner_axis - 2 if reuse_offsets else message.end_axis - 1, inner_axis - 2, -1):
        axis = variables[axes[a if a >= inner_axis else message.first_axis - 1]]
        for k in range(1, axis.states):
            target_start, step = uint64(k) * count, k * axis.stride
            for i in range(count):
                offsets[target_start + i] = offsets[i] + step
        count *= uint64(axis.states)
    for a in range(table.first_axis, table.end_axis):
        variables[axes[a]].stride = 0
    return uint64(start)


@no_force_inline
def _exponentiate_entries(entries: Any, power: float) -> None:
    scale = 1 / power
    for i in range(len(entries)):
        entries[i] = exp(entries[i] * scale)


@no_force_inline
def _divide_entries(entries: Any, row: Any) -> None:
    """Divide the entries of each state by `row`, with 0/0 = 0."""
    for start in range(0, len(entries), len(row)):
        state_entries = entries[start:]
        for i in range(len(row)):
            state_entries[i] -= row[i] if row[i] > -math.inf else 0.0


@force_inline
def _has_positive(row: Any) -> bool:
    has_positive = False
    for i in range(len(row)):
        has_positive |= row[i] > 0
    return has_positive


@inline_always
def sum_out_axis(entries: Any, power: float, totals: Any, message: Any) -> None:
    """Sum `entries` over their first axis into `message`.

    `entries` become weights, each divided by the largest term of its sum.
    """
    for i in range(len(message)):
        message[i], totals[i] = -math.inf, 0.0
    for start in range(0, len(entries), len(message)):
        state_entries = entries[start:]
        for i in range(len(message)):
            message[i] = state_entries[i] if state_entries[i] > message[i] else message[i]
    if power:
        _divide_entries(entries, message)
        _exponentiate_entries(entries, power)
        for start in range(0, len(entries), len(message)):
            state_entries = entries[start:]
            for i in range(len(message)):
                totals[i] += state_entries[i]
        for i in range(len(message)):
            message[i] += power * log(totals[i])  # finite even for 0, where the message is -inf


@no_force_inline
def _process_cluster(
    tree: ClusterTree,
    buffers: EliminationBuffers,
    c: int,
    task: int,
    first_table: int,
    out: Any,
    stop: Any,
) -> None:
    """Run `task` on cluster `c`: compute its message, its conditional table, or its beliefs.

    The beliefs are the marginals of its variable and of its tables from `first_table` on.
    """
    cluster, tables, shared_slot = tree.clusters[c], tree.tables, len(buffers.offsets) - 1
    values, beliefs, message = buffers.values, buffers.beliefs, tables[cluster.message]
    variable, inner_axis, width = tree.variables[cluster.variable], message.end_axis, int64(1)
    while inner_axis > message.first_axis:
        next_width = width * tree.variables[tree.axes[inner_axis - 1]].states
        if next_width * variable.states > BLOCK_ENTRIES:
            break
        inner_axis, width = inner_axis - 1, next_width
    entries = buffers.block[0][: variable.states * width]
    for row in range(0, message.size, width):
        if is_flag_set(stop):
            return
        if (
            task == COMPUTE_BELIEFS
            and row
            and not _has_positive(beliefs[message.start + row :][:width])
        ):
            continue  # zero beliefs can skip most blocks
        for i in range(len(entries)):
            entries[i] = 0.0
        t, slot = cluster.tables, 0
        while t != NONE:
            offsets = buffers.offsets[slot]
            start = locate_block(
                tree, offsets, c, t, inner_axis, row // width, row > 0 and slot < shared_slot
            )
            for i in range(len(entries)):
                entries[i] += values[start + offsets[i]]
            t, slot = tables[t].next, slot + (slot < shared_slot)
        message_block = values[message.start + row : message.start + row + width]
        if task == SEND_MESSAGES:
            sum_out_axis(entries, cluster.power, buffers.block[1], message_block)
            continue
        _divide_entries(entries, message_block)
        if task == TABULATE:
            for k in range(variable.states):
                source, target = entries[k * width :], out[cluster.start + k * message.size + row :]
                for i in range(width):
                    target[i] = source[i]
            continue
        _exponentiate_entries(entries, cluster.power)
        parent_beliefs = beliefs[message.start + row :]
        for k in range(variable.states):
            source, total = entries[k * width :], 0.0
            for i in range(width):
                source[i] *= parent_beliefs[i]
                total += source[i]
            out[variable.first_value + k] += total
        t, slot = cluster.tables, 0
        while t != NONE:
            if t >= first_table:
                for i in range(0 if row else tables[t].size):
                    beliefs[uint64(tables[t].start + i)] = 0.0
                offsets = buffers.offsets[slot]
                start = locate_block(
                    tree, offsets, c, t, inner_axis, row // width, slot < shared_slot
                )
                for i in range(len(entries)):
                    beliefs[start + offsets[i]] += entries[i]
            t, slot = tables[t].next, slot + (slot < shared_slot)


@inline_always
def _update_message(
    tree: ClusterTree, buffers: EliminationBuffers, c: int, out: Any, stop: Any
) -> None:
    """Recompute the message of cluster `c`, and update the belief in its variables to match."""
    message, power = tree.tables[tree.clusters[c].message], tree.clusters[c].power
    values, beliefs = buffers.values, buffers.beliefs
    for i in range(message.start, message.start + message.size):
        beliefs[i] = log(beliefs[i] + 1e-300) - (values[i] if values[i] > -math.inf else 0) / power
    _process_cluster(tree, buffers, c, int64(SEND_MESSAGES), int64(0), out, stop)
    max_log_weight, total = -math.inf, 0.0
    for i in range(message.start, message.start + message.size):
        beliefs[i] += values[i] / power
        max_log_weight = beliefs[i] if beliefs[i] > max_log_weight else max_log_weight
    for i in range(message.start, message.start + message.size):
        beliefs[i] = exp(beliefs[i] - max_log_weight)
        total += beliefs[i]
    for i in range(message.start, message.start + message.size):
        beliefs[i] /= total + 1e-300


@force_inline
def _match_marginals(
    tree: ClusterTree, buffers: EliminationBuffers, first_cluster: int, end_cluster: int
) -> None:
    """Shift weight between a bucket's mini-buckets, so that their marginals come closer."""
    for c in range(first_cluster + 1, end_cluster):
        shift_table = tree.tables[tree.clusters[c].shift]
        inverse_table = tree.tables[tree.clusters[c].shift + 1]
        rate = tree.clusters[c].power * tree.clusters[first_cluster].power
        for i in range(shift_table.size):
            belief = buffers.beliefs[shift_table.start + i]
            first_belief = buffers.beliefs[inverse_table.start + i]
            shift = rate * log((first_belief + _MIN_BELIEF) / (belief + _MIN_BELIEF))
            buffers.values[shift_table.start + i] += shift
            buffers.values[inverse_table.start + i] -= shift


@force_inline
def _decode_states(
    tree: ClusterTree, buffers: EliminationBuffers, first_cluster: int, out: Any
) -> bool:
    """Assign each variable its best state given the earlier ones, in reverse elimination order.

    The state is stored in its `marks` field. `out` holds an additive score for each value; Gumbel
    noise there makes this a random draw. Return whether the assignment has positive weight.
    """
    variables, axes, scores = tree.variables, tree.axes, out
    for c in range(len(tree.clusters) - 1, first_cluster - 1, -1):
        cluster = tree.clusters[c]
        variable, t = variables[cluster.variable], cluster.tables
        while t != NONE:
            table, offset, stride, step = tree.tables[t], tree.tables[t].start, 1, 0
            for a in range(table.end_axis - 1, table.first_axis - 1, -1):
                if axes[a] == cluster.variable:
                    step = stride
                else:
                    offset += variables[axes[a]].marks * stride
                stride *= variables[axes[a]].states
            for k in range(variable.states):
                scores[variable.first_value + k] += buffers.values[offset + k * step]
            t = table.next
        variable.marks = 0
        for k in range(variable.states):
            if scores[variable.first_value + k] > scores[variable.first_value + variable.marks]:
                variable.marks = k
        if scores[variable.first_value + variable.marks] == -math.inf:
            return False
    return True


@inline_always
def run_pass(
    tree: ClusterTree,
    buffers: EliminationBuffers,
    task: int,
    first_index: int,
    out: NDArray[np.float64],
    stop: Any,
) -> bool:
    """Run one pass over the clusters, and return whether it completed.

    SEND_MESSAGES computes the messages. TIGHTEN_BOUND does too, after matching the mini-buckets by
    the last beliefs. COMPUTE_BELIEFS is the backward pass: it adds each variable's marginal to
    `out`, and computes those of the tables from `first_index` on. TABULATE fills `out` with each
    cluster's product divided by its message.
    """
    clusters, bucket = tree.clusters, int64(0)
    if task == DECODE:
        return _decode_states(tree, buffers, first_index, out)
    for i in range(len(clusters)):
        c = len(clusters) - 1 - i if task == COMPUTE_BELIEFS else i
        if task != TIGHTEN_BOUND or clusters[c].power == 1:
            _process_cluster(
                tree,
                buffers,
                c,
                int64(SEND_MESSAGES) if task == TIGHTEN_BOUND else task,
                first_index,
                out,
                stop,
            )
            continue
        bucket = c if clusters[c].shift == NONE else bucket
        _update_message(tree, buffers, c, out, stop)
        _process_cluster(
            tree, buffers, c, int64(COMPUTE_BELIEFS), clusters[bucket].message, out, stop
        )
        if c + 1 == len(clusters) or clusters[c + 1].shift == NONE:
            _match_marginals(tree, buffers, bucket, c + 1)
            for mini_bucket in range(bucket, c + 1):
                _process_cluster(
                    tree, buffers, mini_bucket, int64(SEND_MESSAGES), first_index, out, stop
                )
    return not is_flag_set(stop)
