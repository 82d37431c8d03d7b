"""Array arguments of the pairwise MRF kernels.

A state is one flat byte array, updated in blocks of 64. The lanes of a block are either 64 chains
at one site, or 64 sites of one colour in one chain. In both layouts its neighbours lie in a few
runs of 64 consecutive bytes. The first blocks hold the constants 0, 1, ..., and a site's unary
weights are couplings to those constants.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgmdsl.kernels.kernel_arrays import (
    LANES,
    LANES_PER_GENERATOR,
    Ints,
    Records,
    allocate_aligned,
    allocate_zeros,
    make_record_dtype,
)

GROUP_SIZE = 4  # neighbours whose couplings a dense colour adds in one step
GROUPS_PER_PASS = 4  # so that their sums stay in the L1 cache
STREAM_COUNT = 4  # blocks rotate among these generators, to avoid a serial dependency
MAX_ODDS_COUNT = 256
PREFETCH_DISTANCE = 32  # in runs; the list of runs ends with this much padding

# The runs up to `middle` are of earlier colours, so they count each coupling once.
BLOCK = make_record_dtype(u4="position first middle end")
RUN = make_record_dtype(u4="source row")
# A dense colour's neighbours are in groups, with their couplings from `start`.
COLOUR = make_record_dtype(i8="first_block end_block first middle end start")


class Adjacency(NamedTuple):
    """A graph's adjacency arrays. The kernel computes them from `pairs` and `is_repulsive`."""

    pairs: Ints  # [edge, end]
    is_repulsive: NDArray[np.uint8]  # by edge: whether it favours unequal states
    offsets: Ints  # CSR offsets into `neighbours` and `edges`
    neighbours: Ints
    edges: Ints
    order: Ints  # breadth first, one connected component at a time
    component: Ints  # the lowest vertex of the connected component
    colour: Ints  # adjacent vertices have different colours
    gauge: NDArray[np.uint8]  # binary states that satisfy every edge of a spanning tree


class PairwiseProgram(NamedTuple):
    colours: Records
    blocks: Records
    runs: Records
    weights: NDArray[np.float32]  # [row, lane], or one for all lanes: log2 couplings
    members: NDArray[np.uint32]  # [group, member]: their positions
    couplings: NDArray[np.float32]  # [(64 sites, group, member), site]
    state_count: int
    # If a binary site's log odds take few values, its runs' steps sum to the index of one.
    odds_steps: NDArray[np.uint8]  # indexed like `weights`
    odds_count: int  # the number of those values, or 0


class PairwiseState(NamedTuple):
    """One chain or one vector of chains, with its tempered replicas and working memory."""

    state: NDArray[np.uint8]  # [level, position]
    blocks: NDArray[np.uint8]  # [block, lane]: a view of the coldest level
    generators: NDArray[np.uint64]
    betas: NDArray[np.float32]  # by level
    probabilities: NDArray[np.float64]  # [level, odds index]: of state 1
    thresholds: NDArray[np.uint16]  # their leading 16 bits, flattened
    local_fields: NDArray[np.float32]  # [state or site, lane]
    indices: NDArray[np.uint8]  # [group, lane]
    sums: NDArray[np.float32]  # [(group, its members' states), site]
    chain_fields: NDArray[np.float32]  # [chain, site]: a dense colour's local fields
    leading_bits: NDArray[np.uint16]  # [1, lane]
    log_weights: NDArray[np.float64]  # [1, lane of every level]
    moments: NDArray[np.float64]  # [order - 1, lane]: power sums of the coldest log weights


class PairwiseCounters(NamedTuple):
    """What to count. The first rows of the counts are states 1, 2, ... of each of `blocks`."""

    blocks: NDArray[np.int64]
    terms: Records  # joints, whose links hold positions
    links: Records


class Bonds(NamedTuple):
    """The edges and biases that cluster moves read."""

    pairs: Ints
    is_repulsive: NDArray[np.uint8]
    thresholds: NDArray[np.uint32]  # bond probability of a satisfied edge, times 2^32
    biases: NDArray[np.float64]  # [site, state]; no rows if there are none
    positions: NDArray[np.int64]  # by site
    state_count: int


class ClusterForest(NamedTuple):
    """The working memory of a cluster move."""

    labels: NDArray[np.uint8]  # by site
    bonded_edges: Ints  # edges
    parents: Ints
    shifts: NDArray[np.uint8]  # by root
    scores: NDArray[np.float64]  # [root, shift]


def allocate_pairwise_state(
    program: PairwiseProgram,
    size: int,
    betas: NDArray[np.float64],
    probabilities: NDArray[np.float64],
) -> PairwiseState:
    state, is_dense = allocate_zeros(len(betas), size, np.uint8), len(program.members) > 0
    thresholds = np.minimum(probabilities * 2**16, 2**16 - 1).astype(np.uint16)
    return PairwiseState(
        state=state,
        blocks=state[0].reshape(-1, LANES),
        generators=allocate_aligned(2, STREAM_COUNT * LANES // LANES_PER_GENERATOR, np.uint64),
        betas=betas.astype(np.float32),
        probabilities=probabilities,
        thresholds=np.append(thresholds, np.zeros(LANES, np.uint16)),
        local_fields=allocate_aligned(
            max(program.state_count, LANES * is_dense), LANES, np.float32
        ),
        indices=allocate_aligned(len(program.members), LANES, np.uint8),
        sums=allocate_zeros((GROUPS_PER_PASS << GROUP_SIZE) * is_dense, LANES, np.float32),
        chain_fields=allocate_aligned(LANES * is_dense, LANES, np.float32),
        leading_bits=allocate_aligned(1, LANES, np.uint16),
        log_weights=allocate_aligned(1, len(betas) * LANES, np.float64),
        moments=allocate_zeros(2, LANES, np.float64),
    )


def allocate_forest(bonds: Bonds) -> ClusterForest:
    site_count = len(bonds.positions)
    bytes_, edges = np.empty((2, site_count), np.uint8), np.empty(len(bonds.pairs) + 1, np.int32)
    return ClusterForest(
        bytes_[0], edges, np.empty(site_count, np.int32), bytes_[1], np.empty_like(bonds.biases)
    )
