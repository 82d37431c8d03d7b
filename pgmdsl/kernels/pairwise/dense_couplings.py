"""Local fields of a dense colour, such as an RBM layer: a matrix product with binary states.

Here the lanes are 64 sites. The subset sums of four neighbours' couplings are computed once for all
chains, and each chain then adds four couplings with one load.
"""

from typing import Any

import numpy as np

from pgmdsl.kernels.kernel_arrays import LANES
from pgmdsl.kernels.pairwise.pairwise_arrays import (
    GROUP_SIZE,
    GROUPS_PER_PASS,
    PairwiseProgram,
    PairwiseState,
)
from pgmdsl.kernels.simd.simd_vectors import (
    fill_lanes,
    inline_always,
    load_lanes,
    no_force_inline,
    store_lanes,
    uint64,
)

_SUBSET_COUNT = 2**GROUP_SIZE


@no_force_inline
def compute_group_indices(
    program: PairwiseProgram, chains: PairwiseState, level: int, start: int, end: int
) -> None:
    """Store each chain's row of `chains.sums`, for groups `start` to `end`."""
    for group in range(start, end):
        index = fill_lanes(0, np.uint8)
        for member in range(GROUP_SIZE):
            index = index + index + load_lanes(chains.state, level, program.members[group, member])
        store_lanes(
            chains.indices, group, 0, index + (group - start) % GROUPS_PER_PASS * _SUBSET_COUNT
        )


@inline_always
def _compute_subset_sums(couplings: Any, row: int, sums: Any, start: int) -> None:
    for bit in range(GROUP_SIZE):
        coupling = load_lanes(couplings, row + GROUP_SIZE - 1 - bit, 0)
        for subset in range(start, start + (1 << bit)):
            store_lanes(sums, subset + (1 << bit), 0, load_lanes(sums, subset, 0) + coupling)


@no_force_inline
def compute_dense_fields(
    program: PairwiseProgram, chains: PairwiseState, colour: Any, b: int, end: int
) -> None:
    """Fill `chains.local_fields` for 64 sites from block `b`, using the groups up to `end`."""
    sums, chain_fields, indices = chains.sums, chains.chain_fields, chains.indices
    row = (
        colour.start + (b - colour.first_block) // LANES * (colour.end - colour.first) * GROUP_SIZE
    )
    for chain in range(LANES):
        store_lanes(chain_fields, chain, 0, fill_lanes(0, np.float32))
    for first_group in range(colour.first, end, GROUPS_PER_PASS):
        end_group = min(first_group + GROUPS_PER_PASS, end)
        for i in range(end_group - first_group):
            _compute_subset_sums(program.couplings, row, sums, i * _SUBSET_COUNT)
            row += GROUP_SIZE
        for chain in range(uint64(LANES)):
            local_field = load_lanes(chain_fields, chain, 0)
            for group in range(uint64(first_group), uint64(end_group)):
                local_field = local_field + load_lanes(sums, indices[group, chain], 0)
            store_lanes(chain_fields, chain, 0, local_field)
    for site in range(uint64(min(LANES, colour.end_block - b))):
        for chain in range(uint64(LANES)):
            chains.local_fields[site, chain] = chain_fields[chain, site]
