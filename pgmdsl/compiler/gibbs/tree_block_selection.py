"""Grouping a chain's variables into low-treewidth blocks along their strongest couplings.

A path of strongly coupled variables cannot change one variable at a time, and if each has other
neighbours it cannot be summed out either. Given those neighbours its treewidth is low, so it can be
resampled jointly.
"""

from itertools import combinations

import numpy as np

from pgmdsl.compiler.elimination.flat_factors import FlatFactors
from pgmdsl.compiler.elimination.order_search import assign_stages, find_greedy_order
from pgmdsl.compiler.kernel_launcher import KernelLauncher
from pgmdsl.model.factors import FactorGroup, Groups, Table, make_mask
from pgmdsl.model.index_arrays import concatenate_flat
from pgmdsl.model.variables import Ids

_MIN_BUCKET_ENTRIES, _MAX_BUCKET_ENTRIES = 8, 1024
_MAX_BLOCK_ENTRIES = 2**15  # each entry takes 256 bytes per vector of chains
_MAX_ROUNDS = 60
# of the sum of squared couplings; blocks in a dense graph cover less, and only add cost
_MIN_COUPLING_FRACTION = 1 / 3
_MAX_STRENGTH = 50.0  # the strength of a coupling with zeros


def find_tree_blocks(groups: Groups, sizes: Ids, launcher: KernelLauncher) -> tuple[Ids, Ids]:
    """Return each variable's block id, and an elimination order for the non-singleton blocks.

    Adjacent blocks are merged in rounds, strongest coupling first, while their buckets stay small.
    """
    pairs, strengths = _measure_couplings(groups)
    block_ids, order = np.arange(len(sizes)), np.zeros(0, np.int64)
    max_pair_entries = sizes.copy()
    np.maximum.at(max_pair_entries, pairs.ravel(), np.repeat(sizes[pairs].prod(axis=1), 2))
    # a tree always fits
    limit = np.clip(max_pair_entries, _MIN_BUCKET_ENTRIES, _MAX_BUCKET_ENTRIES)
    is_rejected = np.zeros(len(pairs), bool)
    for _ in range(_MAX_ROUNDS):
        endpoints = block_ids[pairs]
        is_candidate = (endpoints[:, 0] != endpoints[:, 1]) & ~is_rejected
        if not is_candidate.any():
            break
        merged_ids = _match_blocks(endpoints[is_candidate], strengths[is_candidate], len(sizes))[
            block_ids
        ]
        is_changed = make_mask(merged_ids[merged_ids != block_ids], len(sizes))[merged_ids]
        is_internal = (merged_ids[pairs[:, 0]] == merged_ids[pairs[:, 1]]) & is_changed[pairs[:, 0]]
        edges = FactorGroup(pairs[is_internal], np.zeros((is_internal.sum(), 0, 0)))
        trial_order = find_greedy_order(
            FlatFactors((edges,), sizes), assign_stages(is_changed), launcher, max_entries=limit
        )
        entries = np.bincount(merged_ids[trial_order.variables], trial_order.entries, len(sizes))
        is_too_large = (
            make_mask(merged_ids[trial_order.skipped], len(sizes)) | (entries > _MAX_BLOCK_ENTRIES)
        )[merged_ids]
        is_rejected |= is_internal & is_too_large[pairs[:, 0]]
        is_merged = is_changed & ~is_too_large
        block_ids = np.where(is_merged, merged_ids, block_ids)
        order = np.concatenate(
            [order[~is_merged[order]], trial_order.variables[is_merged[trial_order.variables]]]
        )
    is_internal = block_ids[pairs[:, 0]] == block_ids[pairs[:, 1]]
    if (strengths[is_internal] ** 2).sum() < _MIN_COUPLING_FRACTION * (strengths**2).sum():
        return np.arange(len(sizes)), order[:0]
    return block_ids, order[np.argsort(block_ids[order], kind="stable")]


def _measure_couplings(groups: Groups) -> tuple[Ids, Table]:
    """Return each table's variable pairs and their maximum log odds ratios, strongest first."""
    pairs, strengths = [], []
    for group in groups:
        is_possible = group.flat > -np.inf
        floor = np.min(group.flat, where=is_possible, initial=0) - _MAX_STRENGTH
        has_zeros = ~is_possible.all(axis=1)
        for i, j in combinations(range(len(group.shape)), 2):
            pair_tables = np.moveaxis(np.maximum(group.tables, floor), (i + 1, j + 1), (1, 2))
            pair_tables = pair_tables.reshape(*pair_tables.shape[:3], -1)
            # Given the other variables, zeros can fix both variables of a pair that do not
            # interact.
            pair_tables[has_zeros] = pair_tables[has_zeros].max(axis=3, keepdims=True)
            ratios = (
                pair_tables - pair_tables[:, :1] - pair_tables[:, :, :1] + pair_tables[:, :1, :1]
            )
            strengths.append(np.minimum(np.abs(ratios).max(axis=(1, 2, 3)), _MAX_STRENGTH))
            pairs.append(group.scopes[:, [i, j]])
    strength = concatenate_flat(strengths, np.float64)
    ranks = np.argsort(-strength, kind="stable")
    return concatenate_flat(pairs, np.int64).reshape(-1, 2)[ranks], strength[ranks]


def _match_blocks(endpoints: Ids, strengths: Table, block_count: int) -> Ids:
    """Return ids that merge blocks in pairs, skipping couplings far below a block's strongest."""
    max_strengths = np.zeros(block_count)
    np.maximum.at(max_strengths, endpoints.ravel(), np.repeat(strengths, 2))
    new_ids, matched_ids = np.arange(block_count), set()
    for a, b in endpoints[2 * strengths >= max_strengths[endpoints].max(axis=1)].tolist():
        if a not in matched_ids and b not in matched_ids:
            matched_ids |= {a, b}
            new_ids[b] = a
    return new_ids
