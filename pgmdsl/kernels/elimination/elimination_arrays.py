"""Array arguments of the elimination kernels: a graph to order, and a tree of clusters."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgmdsl.kernels.kernel_arrays import Records, make_record_dtype
from pgmdsl.model.variables import Ids

NONE = -1  # ends a linked list
MAX_TABLE_ENTRIES = 2**32  # in one table
BLOCK_ENTRIES = 2048  # entries of a cluster that are processed together, in the CPU cache

# The tasks of `run_pass`.
SEND_MESSAGES, TIGHTEN_BOUND, COMPUTE_BELIEFS, TABULATE, DECODE = range(5)


# Inputs: `stage` (stages are eliminated in order; NONE is never eliminated), `bits` (log2 of the
# state count), `max_bits` (log2 of the largest allowed table), `weight` (in the fill), and `noise`
# (scales the key). Maintained: `size` (the neighbours' total bits), `neighbour_weight` (their total
# weight), and
# `fill` (the weight of the non-adjacent pairs of neighbours).
VERTEX = make_record_dtype(
    i8="stage is_eliminated stale edges degree rank",
    f8="bits max_bits weight noise size neighbour_weight fill key",
)
EDGE = make_record_dtype(i8="target next")

# A table over `axes[first_axis:end_axis]`: `size` values from `start`, last axis fastest.
TABLE = make_record_dtype(i8="first_axis end_axis start size next")
# A bucket or mini-bucket: eliminating `variable` from the product of its `count` `tables` gives the
# table `message`. `power` is 1 for a sum, 0 for a maximum, and between for a power sum. Each later
# cluster of a bucket has a table `shift`. The next table is its inverse, and belongs to
# the bucket's first cluster.
CLUSTER = make_record_dtype(i8="variable tables count message shift start", f8="power")
VARIABLE = make_record_dtype(i8="states position tables marks stride first_value")


class OrderingGraph(NamedTuple):
    vertices: Records
    edges: Records  # each end of an edge is in a linked list
    slots: Ids  # a hash table of the edges; its length is a power of two
    winners: Ids  # a tournament tree over the vertices' keys
    scratch: Ids  # [2, vertex]
    counts: Ids  # edge ends used, stale vertices, work steps


class ClusterTree(NamedTuple):
    variables: Records
    axes: Ids
    tables: Records  # the factors, then messages and shifts
    clusters: Records  # in the order of elimination


class EliminationBuffers(NamedTuple):
    values: NDArray[np.float64]  # log weights of every table
    beliefs: NDArray[np.float64]  # the marginal distribution of each table's variables
    block: NDArray[np.float64]  # [2, entry]
    offsets: NDArray[np.uint32]  # [table, entry]; tables beyond the last row share that row
