"""Detecting a pairwise MRF: an Ising or Potts model, a spin glass, or a Boltzmann machine.

Detection uses the table values, so all formulations of one distribution give the same MRF.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pgmdsl.compiler.adjacency_builder import build_adjacency
from pgmdsl.compiler.factor_graph import FactorGraph
from pgmdsl.compiler.kernel_launcher import KernelLauncher
from pgmdsl.kernels.kernel_arrays import Ints
from pgmdsl.kernels.pairwise.pairwise_arrays import Adjacency
from pgmdsl.model.factors import Table, has_zeros
from pgmdsl.model.variables import Ids

# smaller models gain little, and table-based chains have more ways to find a hidden mode
MIN_SITES = 64
MAX_SITE_STATES = 32
LARGE_MRF_SITES = 2**14 + 1  # such a model gets few chains, and no tempering
_CHUNK_SIZE = 2**16  # entries indexed at once, since NumPy widens each index to 64 bits
MAX_COUPLING, MAX_BIAS = 100, 1e4  # limits at which float32 sums stay accurate
ROUNDING_TOLERANCE = 1e-13
_MAX_FRUSTRATION = 0.02  # fraction of the total absolute coupling


@dataclass(frozen=True, eq=False)
class PairwiseMrf:
    """The log weight is the sum of the sites' biases and the couplings of pairs in equal states."""

    graph: FactorGraph
    sites: Ids  # variable ids
    state_count: int
    adjacency: Adjacency
    couplings: np.ndarray  # float32, by edge
    biases: np.ndarray  # float32: [site, state], and 0 for the state 0

    @cached_property
    def is_symmetric(self) -> bool:
        return not self.biases.any()

    @cached_property
    def is_frustrated(self) -> bool:
        """Whether no state satisfies nearly all couplings. Cluster moves are then ineffective."""
        adjacency, magnitudes = self.adjacency, np.abs(self.couplings)
        gauge = adjacency.gauge if self.state_count == 2 else np.zeros_like(adjacency.gauge)
        is_violated = (
            gauge[adjacency.pairs[:, 0]] ^ gauge[adjacency.pairs[:, 1]] != adjacency.is_repulsive
        )
        return bool(magnitudes[is_violated].sum() > _MAX_FRUSTRATION * magnitudes.sum())

    @cached_property
    def coupling_sums(self) -> Table:
        return self.sum_by_site(self.couplings)

    def sum_by_site(self, by_edge: np.ndarray) -> Table:
        """Sum `by_edge` over each site's edges."""
        sums, weights = np.zeros(len(self.sites)), np.repeat(by_edge, 2)
        for chunk in iter_chunks(len(weights)):
            np.add.at(sums, self.adjacency.pairs.ravel()[chunk], weights[chunk].astype(np.float64))
        return sums


def iter_chunks(count: int) -> Iterator[slice]:
    return (slice(start, start + _CHUNK_SIZE) for start in range(0, count, _CHUNK_SIZE))


def is_pairwise_candidate(graph: FactorGraph) -> bool:
    sizes, groups = graph.cardinalities[graph.free], graph.nodes + graph.factors
    return (
        len(sizes) >= MIN_SITES
        and int(sizes.min()) == int(sizes.max()) <= MAX_SITE_STATES
        and int(graph.cardinalities.max()) <= 256
        and all(len(group.shape) <= 2 for group in groups)
        and bool(graph.find_undirected().any())
        and not has_zeros(groups)
    )


def detect_pairwise_mrf(graph: FactorGraph, launcher: KernelLauncher) -> PairwiseMrf | None:
    if not is_pairwise_candidate(graph):
        return None
    sites = graph.free if (np.diff(graph.free) > 0).all() else np.sort(graph.free)
    site_count, state_count = len(sites), int(graph.cardinalities[sites[0]])
    site_by_variable = np.zeros(graph.size, np.int32)
    site_by_variable[sites] = np.arange(site_count)
    biases = np.zeros((site_count, state_count))
    keys = [np.zeros(0, np.int64)]
    strengths = [np.zeros(0)]
    for group in graph.nodes + graph.factors:
        endpoints, tables = site_by_variable[group.scopes.T], group.distinct.tables
        unary_terms = [tables.T[1:] - tables.T[0]] if len(endpoints) == 1 else []
        if len(endpoints) == 2:
            if (decomposition := decompose_tables(tables)) is None:
                return None
            coupling, *unary_terms = decomposition
            keys.append(
                np.minimum(*endpoints).astype(np.int64) * site_count + np.maximum(*endpoints)
            )
            strengths.append(np.broadcast_to(coupling, len(group)))
        for endpoint, unary_term in zip(endpoints, unary_terms, strict=True):
            for k in np.flatnonzero(unary_term.any(axis=1)):
                biases[:, k + 1] += np.bincount(
                    endpoint, np.broadcast_to(unary_term[k], len(endpoint)), site_count
                )
    pairs, couplings = _merge_edges(keys, strengths, site_count)
    if np.abs(couplings).max(initial=0) > MAX_COUPLING or np.abs(biases).max() > MAX_BIAS:
        return None
    adjacency = build_adjacency(pairs, site_count, launcher, is_negative=couplings < 0)
    return PairwiseMrf(graph, sites, state_count, adjacency, couplings, round_to_float32(biases))


def decompose_tables(tables: Table) -> tuple[Table, Table, Table] | None:
    """Return each table's coupling and two biases [state from 1, table]; None if not Potts."""
    t = np.moveaxis(tables, 0, -1)
    coupling = (t[0, 0] + t[1, 1] - t[0, 1] - t[1, 0]) / 2
    base = t[0, 0] - coupling
    first_bias, second_bias = (
        np.subtract(entries, base, order="C") for entries in (t[1:, 0], t[0, 1:])
    )
    if len(t) > 2:
        diagonal = np.eye(len(first_bias))[..., None] * coupling
        error = np.abs(t[1:, 1:] - base - first_bias[:, None] - second_bias - diagonal).max()
        if error > ROUNDING_TOLERANCE * (1 + np.abs(tables).max()):
            return None
    return coupling, first_bias, second_bias


def _merge_edges(
    key_arrays: list[Ids], strength_arrays: list[Table], site_count: int
) -> tuple[Ints, np.ndarray]:
    """Return one edge per pair, sorted. Empties both lists to free their memory."""
    keys, key_arrays[:] = np.concatenate(key_arrays), []
    keys = keys[order := np.argsort(keys, kind="stable")]
    strengths, strength_arrays[:] = np.concatenate(strength_arrays)[order], []
    del order
    if (keys[1:] == keys[:-1]).any():
        starts = np.flatnonzero(np.diff(keys, prepend=-1))
        keys, strengths = keys[starts], np.add.reduceat(strengths, starts)
    couplings = round_to_float32(strengths)
    if not couplings.all():
        keys, couplings = keys[couplings != 0], couplings[couplings != 0]
    pairs = np.empty((len(keys), 2), np.int32)
    np.divmod(keys, site_count, out=(pairs[:, 0], pairs[:, 1]), casting="unsafe")
    return pairs, couplings


def round_to_float32(values: Table) -> np.ndarray:
    """Convert to float32, and set the rounding residue of cancelled terms to 0."""
    with np.errstate(over="ignore"):
        rounded = values.astype(np.float32)
    rounded[np.abs(rounded) < ROUNDING_TOLERANCE] = 0
    return rounded
