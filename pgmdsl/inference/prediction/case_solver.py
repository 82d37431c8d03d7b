"""Exact inference for a batch of rows. A solver holds only arrays, so it can be sent to a
worker.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pgmdsl.compiler.elimination.row_execution import MAX_TILE_ROWS, eliminate_rows, load_row_kernel
from pgmdsl.compiler.elimination.row_planning import MAX_TILE_BYTES, RowPlan, plan_rows
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.inference.prediction.case_gaussians import (
    GaussianPosterior,
    GaussianSystem,
    find_gaussian_components,
)
from pgmdsl.inference.prediction.subnetwork import Subnetwork
from pgmdsl.io.network import GaussianCpd
from pgmdsl.model.case_batch import CaseBatch
from pgmdsl.model.factors import Table
from pgmdsl.model.index_arrays import round_up, to_offsets
from pgmdsl.model.variables import Ids

MAX_GAUSSIAN_ENTRIES = 2**22  # matrix entries per row

_TASK_SECONDS = {False: 0.03, True: 0.3}  # keyed by whether the task runs on an executor
_MAX_TASK_ENTRIES = 2**21


class MissingPattern(NamedTuple):
    """The properties of a batch that its plan depends on."""

    has_missing: bytes  # per column: whether it has a missing value
    missing_fraction: float  # approximate, over the columns that have missing values
    fills_tile: bool  # whether there are at least `MAX_TILE_ROWS` rows


def compute_missing_pattern(cases: CaseBatch) -> MissingPattern:
    counts = np.array(list(map(np.count_nonzero, cases.is_missing)), np.int64)
    missing_fraction = counts.sum() / max(1, int(np.count_nonzero(counts)) * cases.size)
    return MissingPattern(
        (counts > 0).tobytes(), max(0.02, round(missing_fraction, 1)), cases.size >= MAX_TILE_ROWS
    )


class Solution(NamedTuple):
    log_z: Table  # per row; NaN if its tables did not fit in memory
    counts: Table  # expected counts for the CPT entries, summed over the rows
    marginals: Table  # [row, cell] for the targets
    # Per Gaussian component: its posterior, and the beliefs over its parent configurations. Each
    # case contributes one row per instance of the component.
    gaussians: list[tuple[GaussianPosterior, Table]]


@dataclass(frozen=True, eq=False)
class CaseSolver:
    plan: RowPlan
    values: Table
    systems: Sequence[GaussianSystem]

    def replace_parameters(self, values: Table, gaussians: Sequence[GaussianCpd]) -> CaseSolver:
        systems = [GaussianSystem(system.component, gaussians) for system in self.systems]
        return replace(self, values=values, systems=systems)

    def split_rows(self, row_count: int, is_remote: bool) -> Iterator[slice]:
        """Return row slices of complete tiles, so that the split does not affect any result."""
        entry_count = int(self.plan.row_table_offsets[-1]) + sum(
            s.component.size * len(s.component.discrete_parents) for s in self.systems
        )
        size = min(
            _TASK_SECONDS[is_remote] / self.plan.seconds, _MAX_TASK_ENTRIES / (1 + entry_count)
        )
        tile_size = MAX_TILE_ROWS if self.systems and size > MAX_TILE_ROWS else self.plan.width
        size = tile_size * max(1, int(size / tile_size))
        return (slice(start, start + size) for start in range(0, max(row_count, 1), size))

    def solve_cases(self, cases: CaseBatch, weights: Table | float = 1.0) -> Solution:
        plan, row_count, shared_size = self.plan, cases.size, len(self.values)
        padded_count = round_up(row_count, plan.width)
        values, beliefs = np.zeros((2, shared_size + padded_count * plan.row_table_offsets[-1]))
        values[:shared_size] = self.values
        row_values, row_beliefs = (
            x[shared_size:].reshape(padded_count, plan.row_table_offsets[-1])[:row_count]
            for x in (values, beliefs)
        )
        cells, column_of = _stack_continuous_columns(cases, self.systems)
        columns = [column_of[system.component.variables] for system in self.systems]
        offsets = plan.row_table_offsets[to_offsets(np.array(list(map(len, columns)), np.int64))]
        posteriors = []
        for system, column_indices, (start, end) in zip(
            self.systems, columns, pairwise(offsets), strict=True
        ):
            posteriors.append(
                system.compute_posterior(
                    cells[column_indices.ravel()].T.reshape(-1, column_indices.shape[1])
                )
            )
            row_values[:, start:end] = posteriors[-1].log_weights.reshape(row_count, end - start)

        log_z = eliminate_rows(plan, cases.codes, values, weights, beliefs)
        *component_beliefs, marginals = np.split(row_beliefs, offsets[1:], axis=1)
        pairs = zip(posteriors, component_beliefs, strict=True)
        gaussians = [
            (posterior, belief.reshape(posterior.log_weights.shape)) for posterior, belief in pairs
        ]
        return Solution(log_z, beliefs[:shared_size], marginals, gaussians)


def _stack_continuous_columns(
    cases: CaseBatch, systems: Sequence[GaussianSystem]
) -> tuple[Table, Ids]:
    """Return the [column, row] values plus a final all-NaN column, and each variable's column."""
    max_id = max(
        [cases.continuous_ids.max(initial=0), *(s.component.variables.max() for s in systems)]
    )
    column_of = np.full(max_id + 1, -1)
    column_of[cases.continuous_ids] = np.arange(len(cases.continuous_ids))
    return np.vstack([cases.reals, np.full(cases.size, np.nan)]), column_of


def build_case_solver(
    network: Subnetwork,
    cases: CaseBatch,
    pattern: MissingPattern,
    targets: Ids,
    with_counts: bool,
    context: ExecutionContext,
) -> CaseSolver | None:
    """Build a solver for the discrete `targets`, or return None if a Gaussian component is too
    large for dense matrices.
    """
    graph = network.graph
    missing_fractions = np.ones(len(graph.cardinalities))
    missing_fractions[cases.variables] = (
        np.frombuffer(pattern.has_missing, bool) * pattern.missing_fraction
    )
    components = find_gaussian_components(
        network.gaussians, missing_fractions > 0, graph.cardinalities
    )
    if any(component.size > MAX_GAUSSIAN_ENTRIES for component in components):
        return None
    scopes = [
        *(scope for component in components for scope in component.discrete_parents),
        *((v,) for v in targets.tolist()),
    ]

    def build_plan(max_bytes: float) -> RowPlan:
        return plan_rows(
            graph,
            scopes,
            cases.discrete_ids,
            missing_fractions,
            with_counts,
            pattern.fills_tile,
            max_bytes,
            context,
        )

    plan = build_plan(MAX_TILE_BYTES)
    if not context.fits_in_memory(plan.bytes):
        plan = build_plan(context.memory_limit)
    if not context.remote:
        load_row_kernel(plan, context)
    return CaseSolver(
        plan,
        graph.values,
        [GaussianSystem(component, network.gaussians) for component in components],
    )
