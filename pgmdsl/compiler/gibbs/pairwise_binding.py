"""Binding new coefficients to a pairwise MRF, whose couplings and biases are linear in them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pgmdsl.compiler.factor_graph import FactorGraph, build_factor_graph
from pgmdsl.compiler.gibbs.pairwise_detection import (
    MAX_BIAS,
    MAX_COUPLING,
    ROUNDING_TOLERANCE,
    PairwiseMrf,
    decompose_tables,
    round_to_float32,
)
from pgmdsl.compiler.kernel_launcher import KernelLauncher
from pgmdsl.kernels.binding.binding_sources import COUPLINGS_SOURCE, GAUGE_SOURCE
from pgmdsl.kernels.kernel_arrays import Ints
from pgmdsl.kernels.pairwise.pairwise_arrays import Adjacency
from pgmdsl.model.factors import UNOBSERVED, Groups, Table, condition_group, make_factor_group
from pgmdsl.model.index_arrays import concatenate_flat, to_offsets, to_segment_ids
from pgmdsl.model.model_definition import Model
from pgmdsl.model.parametric_energy import ParametricEnergy
from pgmdsl.model.variables import Ids

_COUPLING_LIMITS = np.array([ROUNDING_TOLERANCE, MAX_COUPLING], np.float32)


class _UnaryTerms(NamedTuple):
    indices: Ids  # of the coefficients
    sites: Ids
    scales: Table  # [state from 1, term or 1]


class _PairTerms(NamedTuple):
    """The arguments of the kernel `bind_couplings`."""

    run_offsets: Ids
    runs: Ints
    scales: Table  # [state from 1, row, 3]


@dataclass(frozen=True, eq=False)
class PairwiseBinder:
    """Maps coefficients to MRFs that have the edges of `template`."""

    template: PairwiseMrf
    unary_terms: list[_UnaryTerms]
    pair_terms: _PairTerms
    zero_indices: Ids  # the coefficients of pair terms that are 0, and so add no edge
    parents: Ints  # by site, in the spanning forest that defines the gauge
    parent_edges: Ids  # of the sites that are not roots

    def bind_coefficients(
        self, coefficients: Table, graph: FactorGraph, launcher: KernelLauncher
    ) -> PairwiseMrf | None:
        """Return None if detection would find other edges, or no pairwise MRF."""
        template, (*arrays, scales) = self.template, self.pair_terms
        if coefficients[self.zero_indices].any():
            return None
        biases, couplings = np.zeros(template.biases.shape), np.empty_like(template.couplings)
        for k, state_scales in enumerate(scales):
            by_site = np.zeros((4, len(biases)))
            arguments = coefficients, *arrays, state_scales, _COUPLING_LIMITS, couplings, by_site
            if not launcher.call_kernel(COUPLINGS_SOURCE, *arguments, seconds=0):
                return None
            biases[:, k + 1] = by_site[0]
            for indices, sites, unary_scales in self.unary_terms:
                weights = coefficients[indices] * unary_scales[k]
                biases[:, k + 1] += np.bincount(sites, weights, len(biases))
        if np.abs(biases).max() > MAX_BIAS:
            return None
        adjacency = self._bind_signs(couplings, launcher)
        mrf = replace(
            template,
            graph=graph,
            adjacency=adjacency,
            couplings=couplings,
            biases=round_to_float32(biases),
        )
        vars(mrf)["coupling_sums"] = by_site[1]
        return mrf

    def _bind_signs(self, couplings: np.ndarray, launcher: KernelLauncher) -> Adjacency:
        adjacency, is_repulsive = self.template.adjacency, (couplings < 0).view(np.uint8)
        gauge, is_opposite = np.zeros((2, len(self.parents)), np.uint8)
        is_opposite[self.parents != np.arange(len(gauge))] = is_repulsive[self.parent_edges]
        launcher.call_kernel(
            GAUGE_SOURCE, adjacency.order, self.parents, is_opposite, gauge, seconds=0
        )
        return adjacency._replace(is_repulsive=is_repulsive, gauge=gauge)


def plan_pairwise_binding(
    mrf: PairwiseMrf, model: Model, energy: ParametricEnergy, coefficients: Table
) -> PairwiseBinder | None:
    """`mrf` must be that of `model`, whose energies are `energy` at `coefficients`.

    Returns None if a term involves a free variable or a pair of variables that `mrf` omits.
    """
    site_count, edge_keys = len(mrf.sites), mrf.adjacency.pairs @ np.array([len(mrf.sites), 1])
    site_by_variable = np.full(mrf.graph.size, -1)
    site_by_variable[mrf.sites] = np.arange(site_count)
    unary_terms, zero_indices, keys, terms = [], [], [], []
    scales, row_count = [np.zeros((0, mrf.state_count - 1, 3))], 0
    for group in _collect_terms(mrf, model, energy):
        indices, sites = group.scopes[:, 0] - energy.first_id, site_by_variable[group.scopes.T[1:]]
        tables = group.distinct.tables[:, 0]
        if (sites < 0).any() or len(sites) > 2:
            return None
        if len(sites) == 1:
            unary_terms.append(_UnaryTerms(indices, sites[0], tables.T[1:] - tables.T[0]))
        elif len(sites) == 2:
            if (parts := decompose_tables(tables)) is None:
                return None
            # A table has two rows of scales: for its sites in ascending and in descending order.
            by_table = np.stack(np.broadcast_arrays(*parts), axis=-1).swapaxes(0, 1)
            scales += [by_table, by_table[..., [0, 2, 1]]]
            rows = row_count + np.arange(len(tables)) + len(tables) * (sites[0] > sites[1])
            is_used, row_count = coefficients[indices] != 0, row_count + 2 * len(tables)
            zero_indices.append(indices[~is_used])
            keys.append((sites.min(axis=0) * site_count + sites.max(axis=0))[is_used])
            terms.append(np.column_stack([indices, rows])[is_used])
    term_keys = concatenate_flat(keys, np.int64)
    order = np.argsort(term_keys, kind="stable")
    starts = np.flatnonzero(np.diff(term_keys[order], prepend=-1))
    if not np.array_equal(term_keys[order[starts]], edge_keys):
        return None
    edges = to_segment_ids(np.append(starts, len(order)))
    indices, rows = concatenate_flat(terms, np.int64).reshape(-1, 2)[order].T
    pair_terms = _PairTerms(
        *_encode_runs(mrf, edges, np.arange(len(edges)) - starts[edges], indices, rows),
        np.ascontiguousarray(np.concatenate(scales).swapaxes(0, 1)),
    )
    forest = _find_spanning_forest(mrf.adjacency)
    return PairwiseBinder(
        mrf, unary_terms, pair_terms, concatenate_flat(zero_indices, np.int64), *forest
    )


def _encode_runs(
    mrf: PairwiseMrf, edges: Ids, ranks: Ids, indices: Ids, rows: Ids
) -> tuple[Ids, Ints]:
    """Run-length encode the pair terms. A row of a dense weight matrix becomes one run."""
    order = np.lexsort((ranks, mrf.adjacency.pairs[edges, 0]))
    edges, ranks, indices, rows = edges[order], ranks[order], indices[order], rows[order]
    (lower_sites, upper_sites), strides = mrf.adjacency.pairs[edges].T, np.diff(indices, append=0)
    keys = np.array([lower_sites, ranks, rows, upper_sites - np.arange(len(edges))])
    is_start = np.diff(keys, prepend=-1).any(axis=0)
    is_start[2:] |= ~is_start[1:-1] & (strides[1:-1] != strides[:-2])
    starts = np.flatnonzero(is_start)
    columns = [x[starts] for x in (upper_sites, edges, indices, strides, rows, ranks)]
    columns.insert(4, np.diff(starts, append=len(edges)))
    run_counts = np.bincount(lower_sites[starts], minlength=len(mrf.sites))
    return to_offsets(run_counts), np.stack(columns, axis=1).astype(np.int32)


def _collect_terms(mrf: PairwiseMrf, model: Model, energy: ParametricEnergy) -> Groups:
    """Return the energies' terms given the evidence, and the other tables with coefficient 1."""
    graph = build_factor_graph(replace(model, log_factors=()), mrf.sites)
    unit_id = energy.first_id + energy.coefficient_count - 1
    fixed_groups = (
        make_factor_group(np.insert(g.scopes, 0, unit_id, axis=1), g.distinct.tables[:, None])
        for g in graph.nodes + graph.factors
    )
    states = np.append(graph.states, np.full(energy.coefficient_count, UNOBSERVED))
    return *fixed_groups, *(part for g in energy.groups for part in condition_group(g, states))


def _find_spanning_forest(adjacency: Adjacency) -> tuple[Ints, Ids]:
    """A site's breadth-first parent is its earliest neighbour, unless the site is a root."""
    ranks, sites = np.argsort(adjacency.order), to_segment_ids(adjacency.offsets.astype(np.int64))
    parent_ranks = ranks.copy()
    np.minimum.at(parent_ranks, sites, ranks[adjacency.neighbours])
    parents = adjacency.order[parent_ranks]
    return parents, adjacency.edges[adjacency.neighbours == parents[sites]].astype(np.int64)
