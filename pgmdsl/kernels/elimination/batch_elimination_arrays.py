"""Array arguments of the batched elimination kernel, for tables of cases."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgmdsl.kernels.kernel_arrays import Records, allocate_aligned, make_record_dtype
from pgmdsl.model.variables import Ids

ROW_LANES = 32  # rows per tile, unless rows are processed one at a time

AXIS = make_record_dtype(i8="variable stride")
# The table for row r has its log weights from `start + r * step`. A CPT has a `child`, and is
# skipped in the rows where that is barren. Its belief is computed if `needs_belief` is set.
FACTOR = make_record_dtype(i8="first_axis end_axis start step child needs_belief")
# Inputs: `states`, `position` in the order, `column` in the codes, and `is_required` if every row
# needs it. Per tile: the lane masks `observed_mask` and `needed_mask`, and its bucket.
SITE = make_record_dtype(
    i8="states position column is_required observed_mask needed_mask tables marks stride"
)
# A factor sliced at a tile's observations, or a message: `size` vectors from `start` in the arena.
SLICE = make_record_dtype(i8="first_axis end_axis start size next needs_belief")


class RowProgram(NamedTuple):
    order: Ids  # elimination order of every variable that is missing in some row
    factors: Records  # children before their parents
    axes: Records


class Tile(NamedTuple):
    """Working memory."""

    sites: Records
    axes: Records
    slices: Records  # one per factor, then one message per variable in the order
    # [factor, lane]: each slice's offset in the values. The last row holds the lane indices.
    starts: NDArray[np.uint32]
    offsets: Ids
    arena: NDArray[np.float64]  # [1, entry x lane]


def allocate_tile(program: RowProgram, sites: Records, width: int, entry_count: int) -> Tile:
    """Allocate a tile for `entry_count` table entries per row. Untouched pages use no memory."""
    slice_count = len(program.factors) + len(program.order)
    axis_count = len(program.axes) + min(
        entry_count, (entry_count.bit_length() + 1) * len(program.order)
    )
    starts = allocate_aligned(len(program.factors) + 1, width, np.uint32)
    starts[-1] = np.arange(width)
    return Tile(
        sites=sites.copy(),
        axes=np.empty(axis_count + len(sites), AXIS),
        slices=np.empty(slice_count, SLICE),
        starts=starts,
        offsets=np.empty(entry_count, np.int64),
        arena=allocate_aligned(1, entry_count * width, np.float64),
    )
