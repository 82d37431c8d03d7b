"""The index arrays of a precompiled elimination schedule. They depend on no table value."""

import numpy as np

from pgmdsl.compiler.elimination.flat_factors import FlatFactors
from pgmdsl.compiler.kernel_launcher import KernelLauncher
from pgmdsl.kernels.elimination.elimination_arrays import BLOCK_ENTRIES, NONE, ClusterTree
from pgmdsl.kernels.elimination.schedule_arrays import (
    OPERAND,
    PRODUCT,
    SHIFT,
    VECTOR_SIZE,
    EliminationSchedule,
)
from pgmdsl.kernels.kernel_arrays import Records
from pgmdsl.kernels.kernel_codegen import SCHEDULE_OFFSETS_SOURCE
from pgmdsl.model.index_arrays import to_offsets
from pgmdsl.model.variables import Ids

_MAX_UNSPLIT_ENTRIES = 2**14  # of a query's product; a larger one is computed in blocks


def build_schedule(
    tree: ClusterTree,
    flat: FlatFactors,
    joint_count: int,
    observed: Ids,
    max_offsets: int,
    launcher: KernelLauncher,
) -> EliminationSchedule | None:
    """Lay out the elimination `tree` of `flat`, whose first `joint_count` tables are queried.

    A schedule without joints is for draws, and retains every product.
    """
    # The joints and then the messages come first among the weights, since they have beliefs.
    tables, factor_count = tree.tables.copy(), len(flat.tables)
    scalars = np.flatnonzero(tables["first_axis"] == tables["end_axis"])
    joint_offsets = to_offsets(flat.tables["size"][:joint_count])
    message_offsets = joint_offsets[-1] + to_offsets(tables["size"][factor_count:])
    starts = np.append(flat.tables["start"], message_offsets[:-1])
    starts[joint_count:factor_count] += message_offsets[-1] - joint_offsets[-1]

    # Sizes and strides are those of the unsliced tables, including their observed axes.
    tables["size"][:factor_count] = flat.tables["size"]
    for end in ("first_axis", "end_axis"):
        tables[end][:factor_count] = flat.tables[end] + len(tree.axes)
    tree = tree._replace(tables=tables, axes=np.append(tree.axes, flat.axes))

    products, operands = _pack_products(tree, joint_count, factor_count)
    if joint_count:
        _split_products(products, tree)
    if (offset_count := _assign_offsets(products, operands)) > max_offsets:
        return None
    product_by_table = np.full(len(tables), len(products))
    product_by_table[operands["table"]] = np.arange(len(products)).repeat(
        products["end"] - products["first"]
    )
    messages = tree.clusters["message"]
    products["message"], products["parent"] = starts[messages], product_by_table[messages]
    shifts, offsets = _pack_shifts(flat, observed), np.zeros(offset_count, np.uint32)
    shifts["product"] = product_by_table[shifts["table"]]
    schedule = EliminationSchedule(
        products, operands, offsets, shifts, starts, scalars, joint_offsets
    )
    if len(products):
        launcher.call_kernel(SCHEDULE_OFFSETS_SOURCE, tree, schedule, seconds=0)
    return schedule


def _pack_products(
    tree: ClusterTree, joint_count: int, factor_count: int
) -> tuple[Records, Records]:
    """Return the products, each as a single block, and their operands."""
    clusters, next_table = tree.clusters, tree.tables["next"].tolist()
    needs_belief = [t < joint_count for t in range(len(next_table))]
    tables: list[int] = []
    ranges = []
    for t, message in clusters[["tables", "message"]].tolist():
        cluster_tables = []
        while t != NONE:
            cluster_tables.append(t)
            t = next_table[t]
        query_tables = [t for t in cluster_tables if t < joint_count]
        belief_tables = [t for t in cluster_tables if t >= factor_count and needs_belief[t]]
        weight_tables = [t for t in cluster_tables if not needs_belief[t]]
        needs_belief[message], first = bool(query_tables or belief_tables), len(tables)
        tables += weight_tables + belief_tables + query_tables
        ranges.append(
            (first, first + len(weight_tables), len(tables) - len(query_tables), len(tables))
        )
    products, operands = np.zeros(len(clusters), PRODUCT), np.zeros(len(tables), OPERAND)
    for name, column in zip(
        ("first", "first_belief", "end_factor", "end"), np.transpose(ranges), strict=False
    ):
        products[name] = column
    messages = tree.tables[clusters["message"]]
    products["states"] = tree.variables["states"][clusters["variable"]]
    products["rows"] = products["width"] = messages["size"]
    products["inner_axis"] = messages["first_axis"]
    operands["table"], operands["size"] = tables, tree.tables["size"][tables]
    return products, operands


def _split_products(products: Records, tree: ClusterTree) -> None:
    """Narrow the blocks of large products, one leading axis at a time, to fit the CPU cache."""
    widths, axes, states = products["width"], products["inner_axis"], products["states"]
    rows = np.flatnonzero(states * widths > _MAX_UNSPLIT_ENTRIES)
    while len(rows := rows[(states * widths > BLOCK_ENTRIES)[rows] & (widths[rows] > 1)]):
        widths[rows] //= tree.variables["states"][tree.axes[axes[rows]]]
        axes[rows] += 1


def _assign_offsets(products: Records, operands: Records) -> int:
    """Assign storage to the products' entries and the operands' offsets; return the offset
    count.
    """
    block_sizes = -(-products["states"] * products["width"] // VECTOR_SIZE) * VECTOR_SIZE
    block_counts = products["rows"] // products["width"]
    starts = to_offsets(block_sizes * (block_counts == 1))
    products["start"] = np.where(block_counts == 1, starts[:-1], starts[-1])  # shared by the others
    operand_counts = products["end"] - products["first"]
    offsets = to_offsets((block_sizes + block_counts).repeat(operand_counts))
    operands["first_offset"] = offsets[:-1]
    operands["first_block"] = offsets[:-1] + block_sizes.repeat(operand_counts)
    return int(offsets[-1])


def _pack_shifts(flat: FlatFactors, observed: Ids) -> Records:
    column = np.full(len(flat.cardinalities), NONE)
    column[observed] = np.arange(len(observed))
    is_observed = column[flat.axes] != NONE
    shifts = np.empty(np.count_nonzero(is_observed), SHIFT)
    shifts["table"] = np.arange(len(flat.tables)).repeat(flat.arities)[is_observed]
    shifts["column"], shifts["stride"] = column[flat.axes[is_observed]], flat.strides[is_observed]
    return shifts
