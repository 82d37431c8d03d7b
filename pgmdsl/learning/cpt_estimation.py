"""Estimation of conditional probability tables (CPTs) from counts, under a Dirichlet prior."""

from collections.abc import Sequence

import numpy as np

from pgmdsl.io.network import TabularCpd
from pgmdsl.model.factors import Factor, FactorGroup, Groups, Mask, Table, group_factors
from pgmdsl.model.index_arrays import concatenate_flat, to_offsets

_MIN_INITIAL_PROBABILITY = 1e-6  # from much less, EM gains so slowly that it appears converged


class CptEstimator:
    """The parameter vector concatenates the CPTs. Nodes with the same `tie_id` share one CPT."""

    def __init__(
        self, nodes: Sequence[TabularCpd], prior: float | None, confidence: float | None
    ) -> None:
        self.nodes, tables_by_tie_id = nodes, {node.tie_id: node.table for node in nodes}
        offsets = to_offsets(
            np.array([table.size for table in tables_by_tie_id.values()], np.int64)
        )
        self._parameter_indices = {
            tie_id: start + np.arange(table.size).reshape(table.shape)
            for start, (tie_id, table) in zip(offsets, tables_by_tie_id.items(), strict=False)
        }
        self._index_groups = group_factors(
            Factor((*n.parents, n.child), self._parameter_indices[n.tie_id]) for n in nodes
        )
        self._entry_parameters = concatenate_flat([g.tables for g in self._index_groups], np.int64)
        lengths = [np.full(t.size // t.shape[-1], t.shape[-1]) for t in tables_by_tie_id.values()]
        self._row_lengths = concatenate_flat(lengths, np.int64)
        self._row_starts = to_offsets(self._row_lengths)[:-1]
        self._initial_parameters = concatenate_flat(list(tables_by_tie_id.values()), np.float64)
        # The default prior has the total weight of Laplace smoothing, distributed like the model's
        # rows. A flat prior would erode their zeros, and pull undetermined rows towards uniform.
        state_counts = self._row_lengths.repeat(self._row_lengths)
        weight = state_counts if prior is None and confidence is None else confidence or 0
        self._pseudocounts = (prior or 0) + weight * self._initial_parameters
        self.parameter_count = len(self._initial_parameters)
        self.entry_count = len(self._entry_parameters)

    def build_groups(self, parameters: Table) -> Groups:
        return tuple(
            FactorGroup(g.scopes, parameters[g.tables.astype(int)]) for g in self._index_groups
        )

    def compute_log_values(self, parameters: Table) -> Table:
        """Return the log of every entry of `build_groups(parameters)`, concatenated."""
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(parameters)[self._entry_parameters])

    def normalise_rows(self, weights: Table) -> Table:
        """Normalise each CPT row. A row with zero weight becomes uniform."""
        if not self.parameter_count:
            return weights
        is_zero_row = np.add.reduceat(weights, self._row_starts) == 0
        weights = weights + is_zero_row.repeat(self._row_lengths)
        totals: Table = np.add.reduceat(weights, self._row_starts)
        return np.asarray(weights / totals.repeat(self._row_lengths))

    def initialise_parameters(self, is_random: Mask, random: np.random.Generator) -> Table:
        """Return the model's CPTs, randomly perturbed for the nodes in `is_random`.

        Zeros are raised, since they would exclude some cases permanently.
        """
        weights = np.maximum(self._initial_parameters, _MIN_INITIAL_PROBABILITY)
        for node in self.nodes:
            if is_random[node.child]:
                indices = self._parameter_indices[node.tie_id]
                weights[indices] *= random.exponential(size=indices.shape) + 0.1
        return self.normalise_rows(weights)

    def estimate_parameters(self, counts: Table) -> Table:
        """Return the posterior mean, given `counts` for every entry of the factor groups."""
        return self.normalise_rows(
            np.bincount(self._entry_parameters, counts, self.parameter_count) + self._pseudocounts
        )

    def compute_log_prior(self, parameters: Table) -> float:
        """Return the term that `estimate_parameters` maximises along with the log-likelihood."""
        has_pseudocount = self._pseudocounts > 0
        return float(self._pseudocounts[has_pseudocount] @ np.log(parameters[has_pseudocount]))

    def unpack_nodes(self, parameters: Table) -> list[TabularCpd]:
        return [
            n._replace(table=parameters[self._parameter_indices[n.tie_id]], kind="table")
            for n in self.nodes
        ]
