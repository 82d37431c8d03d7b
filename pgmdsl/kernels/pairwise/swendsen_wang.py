"""Swendsen-Wang moves: bond satisfied edges at random, and shift each cluster's states together."""

import math
from typing import Any

import numpy as np

from pgmdsl.kernels.kernel_arrays import Ints
from pgmdsl.kernels.pairwise.pairwise_arrays import Bonds, ClusterForest
from pgmdsl.kernels.simd.simd_random import hash_counter
from pgmdsl.kernels.simd.simd_vectors import force_inline, inline_always

_uint32: Any = np.uint32  # an unsigned index needs no negative-index check
_HALF_WORD_BITS = np.uint64(32)


@force_inline
def _find_root(parents: Ints, v: Any) -> Any:
    while parents[v] != v:
        parents[v] = parents[_uint32(parents[v])]
        v = _uint32(parents[v])
    return v


@inline_always
def _build_clusters(bonds: Bonds, forest: ClusterForest, key: Any) -> None:
    """Draw the bonds, and set each site's parent to the lowest site of its cluster."""
    labels, parents, pairs, bond_count = forest.labels, forest.parents, bonds.pairs, 0
    for e in range(len(pairs)):  # branch-free, since the outcome is unpredictable
        is_satisfied = (
            labels[_uint32(pairs[e, 0])] == labels[_uint32(pairs[e, 1])]
        ) != bonds.is_repulsive[e]
        forest.bonded_edges[_uint32(bond_count)] = e
        bond_count += is_satisfied & (hash_counter(key, e) >> _HALF_WORD_BITS < bonds.thresholds[e])
    for i in range(bond_count):
        e = _uint32(forest.bonded_edges[i])
        a, b = _find_root(parents, _uint32(pairs[e, 0])), _find_root(parents, _uint32(pairs[e, 1]))
        parents[max(a, b)] = min(a, b)
    for v in range(len(parents)):
        parents[v] = parents[_uint32(parents[v])]


@inline_always
def _choose_shifts(bonds: Bonds, forest: ClusterForest, key: Any) -> None:
    """Draw each root's shift in proportion to its cluster's weight under the biases."""
    state_count, scores, parents = bonds.state_count, forest.scores, forest.parents
    if not len(scores):
        for v in range(len(parents)):
            forest.shifts[v] = (hash_counter(key, v) >> _HALF_WORD_BITS) * np.uint64(
                state_count
            ) >> _HALF_WORD_BITS
    for v in range(len(scores)):
        for shift in range(state_count):
            k = forest.labels[v] + shift
            partial_sum = 0.0 if parents[v] == v else scores[parents[v], shift]
            scores[parents[v], shift] = (
                partial_sum + bonds.biases[v, k - state_count * (k >= state_count)]
            )
    for v in range(len(scores)):
        if parents[v] == v:
            max_score, total = -math.inf, 0.0
            for shift in range(state_count):
                max_score = max(max_score, scores[v, shift])
            for shift in range(state_count):
                total += math.exp(scores[v, shift] - max_score)
                scores[v, shift] = total
            target, chosen_shift = total * (hash_counter(key, v) >> np.uint64(11)) * 2.0**-53, 0
            for shift in range(state_count - 1):
                chosen_shift += scores[v, shift] <= target
            forest.shifts[v] = chosen_shift


@inline_always
def move_clusters(
    bonds: Bonds, forest: ClusterForest, state: Any, chain_count: int, key: Any, first_stream: int
) -> None:
    """Move each chain c, whose sites are at `bonds.positions + c`, on stream `first_stream + c`."""
    for chain in range(chain_count):
        chain_state = state[chain:]
        for v in range(len(forest.labels)):
            forest.labels[v], forest.parents[v] = chain_state[np.uint64(bonds.positions[v])], v
        _build_clusters(bonds, forest, hash_counter(key[0], first_stream + chain))
        _choose_shifts(bonds, forest, hash_counter(key[1], first_stream + chain))
        for v in range(len(forest.labels)):
            k = forest.labels[v] + forest.shifts[_uint32(forest.parents[v])]
            chain_state[np.uint64(bonds.positions[v])] = k - bonds.state_count * (
                k >= bonds.state_count
            )
