"""Locating the neighbours of each block of sites, as runs of consecutive slots."""

from typing import Any

from pgmdsl.kernels.kernel_arrays import LANES, Ints, Records
from pgmdsl.kernels.pairwise.pairwise_arrays import Adjacency
from pgmdsl.kernels.simd.simd_vectors import inline_always


@inline_always
def find_runs(
    graph: Adjacency,
    sites: Ints,
    slots: Ints,
    bias_count: int,
    blocks: Records,
    sources: Ints,
    run_ids: Ints,
) -> Any:
    """Fill `blocks`, each run's first slot in `sources`, and each neighbour's run in `run_ids`.

    `sites[block, lane]` is -1 for padding, and `slots` is each site's index in the state. Each
    block's first `bias_count` runs are reserved. Return the run count, or -1 if `sources` is too
    short.
    """
    width, run_count = sites.shape[1], 0
    for b in range(len(blocks)):
        block = blocks[b]
        block.first, block_slot = run_count, block.position // (LANES // width)
        run_count += bias_count
        for is_later in range(2):
            block.middle, start = run_count, run_count
            for lane in range(width):
                v = sites[b, lane]
                for i in range(
                    graph.offsets[v] if v >= 0 else 0, graph.offsets[v + 1] if v >= 0 else 0
                ):
                    slot = slots[graph.neighbours[i]]
                    if (slot > block_slot) == is_later:
                        run = start if width > 1 else run_count
                        while run < run_count and sources[run] != slot - lane:
                            run += 1
                        if run >= len(sources):
                            return -1
                        sources[run], run_ids[i] = slot - lane, run
                        run_count += run == run_count
        block.end = run_count
    return run_count if run_count <= len(sources) else -1
