"""The E-step (expected sufficient statistics of the rows) and M-step of fitting a network."""

import math
from dataclasses import dataclass, replace

import numpy as np

from pgmdsl.errors import OptionError, format_count
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.inference.prediction.case_solver import (
    CaseSolver,
    MissingPattern,
    Solution,
    build_case_solver,
    compute_missing_pattern,
)
from pgmdsl.inference.prediction.subnetwork import Subnetwork
from pgmdsl.learning.case_spool import CaseSpool
from pgmdsl.learning.cpt_estimation import CptEstimator
from pgmdsl.learning.gaussian_regressions import GaussianEstimator, NodeMoments
from pgmdsl.learning.squarem import EmStep
from pgmdsl.model.case_batch import CaseBatch
from pgmdsl.model.factors import Table

_NO_TARGETS = np.zeros(0, np.int64)
_MIN_SHRINK_FACTOR = 0.01  # extrapolation keeps at least this fraction of a probability or variance


@dataclass
class Statistics:
    counts: Table  # one per entry of the network's tables
    moments: NodeMoments
    log_likelihood: float = 0.0
    impossible_weight: float = 0.0  # total weight of the rows with probability zero

    def copy(self) -> Statistics:
        return Statistics(self.counts.copy(), self.moments.copy(), 0, self.impossible_weight)


class NetworkEmProblem:
    """The parameter vector holds those of `tables`, then those of `regressions`. The first factor
    groups of `network` are those of `tables`.

    Complete rows are counted once; the rows in `spool` are solved again in every step.
    """

    def __init__(
        self,
        network: Subnetwork,
        tables: CptEstimator,
        regressions: GaussianEstimator,
        spool: CaseSpool,
        context: ExecutionContext,
    ) -> None:
        self._network, self._tables, self._regressions = network, tables, regressions
        self._spool, self._context, self._log_values = spool, context, network.graph.values
        untied_nodes = [node._replace(tie_id=node.child) for node in network.gaussians]
        self._untied_network = replace(network, gaussians=untied_nodes)
        self._complete_statistics = Statistics(np.zeros(len(self._log_values)), {})
        self._solvers: dict[MissingPattern, CaseSolver] = {}
        self._patterns: list[MissingPattern] = []  # one per batch in the spool
        self.step_count, self.impossible_weight = 0, 0.0

    def add_complete_rows(self, cases: CaseBatch, weights: Table) -> None:
        """Accumulate the statistics of rows with no missing value.

        Nodes are untied here: the log-likelihood is computed from these sums, and would lose
        precision unless each node's sums were about its own centres.
        """
        solver = self._get_solver(self._untied_network, cases, compute_missing_pattern(cases))
        self._accumulate_statistics(self._complete_statistics, solver, cases, weights)

    def _get_solver(
        self, network: Subnetwork, cases: CaseBatch, pattern: MissingPattern
    ) -> CaseSolver:
        if pattern not in self._solvers:
            solver = build_case_solver(network, cases, pattern, _NO_TARGETS, True, self._context)
            if solver is None:
                raise _make_too_large_error(
                    "links too many continuous variables and discrete parents"
                )
            self._solvers = dict(list(self._solvers.items())[-7:]) | {pattern: solver}
        return self._solvers[pattern]

    def _accumulate_statistics(
        self, total: Statistics, solver: CaseSolver, cases: CaseBatch, weights: Table
    ) -> None:
        def solve_rows(rows: slice) -> tuple[Table, Solution, list[Table]]:
            solution = solver.solve_cases(cases.select_rows(rows), weights[rows])
            centres = self._regressions.centres
            pairs = zip(solver.systems, solution.gaussians, strict=True)
            moments = [
                row_weights.compute_moment_sums(belief, centres[s.component.variables[0]])
                for s, (row_weights, belief) in pairs
            ]
            return weights[rows], solution, moments

        row_slices = list(solver.split_rows(cases.size, is_remote=False))
        for row_weights, solution, moments in self._context.map_items(
            solve_rows, row_slices, inline_count=len(row_slices) == 1
        ):
            if np.isnan(solution.log_z).any():
                raise _make_too_large_error("needs larger tables than fit in memory")
            is_possible = solution.log_z > -math.inf
            total.counts += solution.counts
            total.log_likelihood += float(
                (row_weights[is_possible] * solution.log_z[is_possible]).sum()
            )
            total.impossible_weight += row_weights[~is_possible].sum()
            for system, sums in zip(solver.systems, moments, strict=True):
                self._regressions.add_moments(total.moments, system.component, sums)

    def run_step(self, parameters: Table) -> EmStep:
        tables, regressions, complete = self._tables, self._regressions, self._complete_statistics
        probabilities, coefficients = np.split(parameters, [tables.parameter_count])
        log_values = np.append(
            tables.compute_log_values(probabilities), self._log_values[tables.entry_count :]
        )
        gaussians = regressions.unpack_nodes(coefficients)
        total = complete.copy()
        has_count = complete.counts > 0
        total.log_likelihood = float(complete.counts[has_count] @ log_values[has_count])
        total.log_likelihood += regressions.compute_log_likelihood(complete.moments, gaussians)
        for batch_index, (cases, weights) in enumerate(self._spool.iter_batches()):
            if batch_index == len(self._patterns):
                self._patterns.append(compute_missing_pattern(cases))
            solver = self._get_solver(self._network, cases, self._patterns[batch_index])
            self._accumulate_statistics(
                total, solver.replace_parameters(log_values, gaussians), cases, weights
            )
        self.step_count += 1
        self.impossible_weight = float(total.impossible_weight)
        iterations = format_count(self.step_count, "iteration")
        self._context.progress.update_status(
            f"fit: {iterations}, log-likelihood {total.log_likelihood:.8g}"
        )
        objective = total.log_likelihood + tables.compute_log_prior(probabilities)
        return EmStep(parameters, total.log_likelihood, objective, self._estimate_parameters(total))

    def _estimate_parameters(self, total: Statistics) -> Table:
        probabilities = self._tables.estimate_parameters(total.counts[: self._tables.entry_count])
        return np.append(probabilities, self._regressions.estimate_parameters(total.moments))

    def clip_parameters(self, parameters: Table, reference: Table) -> Table:
        table_size = self._tables.parameter_count
        is_positive = np.append(np.ones(table_size, bool), self._regressions.is_variance)
        bounded = np.where(
            is_positive, np.maximum(parameters, _MIN_SHRINK_FACTOR * reference), parameters
        )
        return np.append(self._tables.normalise_rows(bounded[:table_size]), bounded[table_size:])


def _make_too_large_error(cause: str) -> OptionError:
    return OptionError(
        f"fit infers empty cells and hidden variables exactly, and here that {cause}; give "
        "more of the variables, or drop the rows with the most missing values"
    )
