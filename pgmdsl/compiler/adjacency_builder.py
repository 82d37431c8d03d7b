"""Adjacency lists, components and colourings, built by a kernel for graphs too large for Python
loops.
"""

import numpy as np

from pgmdsl.compiler.kernel_launcher import KernelLauncher
from pgmdsl.kernels.kernel_arrays import Ints
from pgmdsl.kernels.kernel_codegen import ADJACENCY_SOURCE
from pgmdsl.kernels.pairwise.pairwise_arrays import Adjacency
from pgmdsl.model.factors import Mask


def build_adjacency(
    pairs: Ints, vertex_count: int, launcher: KernelLauncher, is_negative: Mask | None = None
) -> Adjacency:
    graph = Adjacency(
        pairs=pairs,
        is_repulsive=np.zeros(len(pairs), np.uint8)
        if is_negative is None
        else is_negative.view(np.uint8),
        offsets=np.zeros(vertex_count + 1, np.int32),
        neighbours=np.empty(pairs.size, np.int32),
        edges=np.empty(pairs.size, np.int32),
        order=np.empty(vertex_count, np.int32),
        component=np.full(vertex_count, -1, np.int32),
        colour=np.empty(vertex_count, np.int32),
        gauge=np.empty(vertex_count, np.uint8),
    )
    launcher.call_kernel(
        ADJACENCY_SOURCE, graph, np.full(vertex_count + 1, -1, np.int32), seconds=0
    )
    return graph
