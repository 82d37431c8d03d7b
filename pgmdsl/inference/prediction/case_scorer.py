"""Posteriors for each row: by one shared plan if it fits in memory, otherwise by a query per
row.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pgmdsl.errors import ImpossibleEvidence, ModelError, NotConverged, Problem, format_list
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.execution.inference_options import Options
from pgmdsl.execution.plan_cache import PlanCache
from pgmdsl.frontend.lowering.model_spec import get_model_spec
from pgmdsl.inference import inference_driver
from pgmdsl.inference.prediction.case_solver import (
    CaseSolver,
    build_case_solver,
    compute_missing_pattern,
)
from pgmdsl.inference.prediction.subnetwork import (
    Subnetwork,
    extract_subnetwork,
    has_continuous_energy,
)
from pgmdsl.io.network import extract_cpds
from pgmdsl.model.case_batch import CaseBatch, make_empty_batch
from pgmdsl.model.index_arrays import concatenate_ranges
from pgmdsl.model.model_definition import Model, Query
from pgmdsl.model.variables import REAL_DOMAIN, Ids, State
from pgmdsl.results.prediction_scores import (
    EXACT,
    IMPOSSIBLE,
    NOT_CONVERGED,
    SAMPLED,
    Scores,
    compute_cell_offsets,
)
from pgmdsl.results.query_answer import Answer


class _Targets(NamedTuple):
    ids: Ids
    is_real: np.ndarray
    offsets: Ids


class Scorer:
    def __init__(
        self, model: Model, targets: Ids, context: ExecutionContext, plans: PlanCache
    ) -> None:
        self._model, self._context, self._plans = model, context, plans
        variables = model.variables
        self._targets = _Targets(
            targets,
            variables.domain_ids[targets] == REAL_DOMAIN,
            compute_cell_offsets(variables, targets),
        )
        self._networks: dict[bytes, Subnetwork] = {}
        self.problem: str | None = None  # from the first row that did not converge
        self.scored_count = 0

    @cached_property
    def _query_runner(self) -> _RowQueryRunner:
        context = self._context
        thread_count = 1 if self._context.remote else self._context.thread_count
        options = replace(
            context.options, executor=None, progress=False, threads=thread_count, seed=None
        )
        return _RowQueryRunner(self._model, self._targets, options, int(context.make_key()[0]))

    @cached_property
    def prior(self) -> Scores:
        """The scores of a row without observations. Raises `ImpossibleEvidence` if the model's
        evidence has probability 0.
        """
        scores = self.score_cases(make_empty_batch(1))
        self.scored_count -= 1
        if scores.statuses[0] == IMPOSSIBLE:
            self._query_runner.answer_row({})  # raises the error that names the conflict
        return scores

    def score_cases(self, cases: CaseBatch) -> Scores:
        model, context = self._model, self._context
        scores = _allocate_scores(self._targets, cases.size)
        full_cases = cases.add_constant_columns(model.fixed, model.variables)
        if solver := self._get_solver(full_cases):
            slices = list(solver.split_rows(cases.size, context.remote is not None))
            if len(slices) == 1 and not context.remote:
                scores = _score_chunk((solver, self._targets), full_cases)
            else:
                results = context.distribute_tasks(
                    _score_chunk, (solver, self._targets), map(full_cases.select_rows, slices)
                )
                for rows, chunk_scores in zip(slices, results, strict=True):
                    scores.cells[:, rows] = chunk_scores.cells
                    scores.log_z[rows] = chunk_scores.log_z
                    self._report_progress(min(rows.stop, cases.size))
        scores.log_z[cases.find_out_of_bounds(model.variables)] = -math.inf
        if len(unsolved_rows := np.flatnonzero(np.isnan(scores.log_z))):
            self._query_rows(cases, unsolved_rows, scores)
        impossible = scores.log_z == -math.inf
        scores.cells[:, impossible], scores.statuses[impossible] = math.nan, IMPOSSIBLE
        self.scored_count += cases.size
        return scores

    def _report_progress(self, batch_row_count: int) -> None:
        self._context.progress.update_status(
            f"predict: {self.scored_count + batch_row_count:,} rows"
        )

    def _get_solver(self, cases: CaseBatch) -> CaseSolver | None:
        model, options, targets = self._model, self._context.options, self._targets
        requests_sampling = options.method == "auto" and (
            options.samples or options.mcmc_option_names
        )
        if requests_sampling or options.method not in ("auto", "exact"):
            return None
        if model.is_contradictory or has_continuous_energy(model):
            return None
        columns, pattern = cases.variables.tobytes(), compute_missing_pattern(cases)

        def build_solver() -> tuple[CaseSolver | None, float]:
            if columns not in self._networks:
                required_ids = np.append(cases.variables, targets.ids)
                descriptions = extract_cpds(model) if model.density else ()
                self._networks[columns] = extract_subnetwork(
                    model, required_ids, descriptions, model.circuit.nodes
                )
            network, discrete_ids = self._networks[columns], targets.ids[~targets.is_real]
            if network.other_densities:
                return None, 0
            solver = build_case_solver(network, cases, pattern, discrete_ids, False, self._context)
            return solver, solver.values.nbytes if solver else 0

        return self._plans.get_plan(
            model, (columns, targets.ids.tobytes(), pattern), self._context, build_solver
        )

    def _query_rows(self, cases: CaseBatch, rows: Ids, scores: Scores) -> None:
        """Score `rows` by individual queries, with one query for equal rows."""
        rows_by_key: dict[bytes, list[int]] = {}
        for row in rows.tolist():
            key = cases.codes[:, row].tobytes() + cases.reals[:, row].tobytes()
            rows_by_key.setdefault(key, []).append(row)
        observations = (
            cases.get_observations(equal_rows[0]) for equal_rows in rows_by_key.values()
        )
        scored_count = cases.size - len(rows)
        # Locally, the threads parallelise within each query, so that Ctrl-C can interrupt it.
        answers: Iterable[tuple[Scores, str | None]] = map(
            self._query_runner.score_row, observations
        )
        if self._context.remote:
            answers = self._context.distribute_tasks(
                _RowQueryRunner.score_row, self._query_runner, observations
            )
        for equal_rows, (row_scores, problem) in zip(rows_by_key.values(), answers, strict=True):
            scores.cells[:, equal_rows], scores.log_z[equal_rows], scores.statuses[equal_rows] = (
                row_scores
            )
            self.problem = self.problem or problem
            self._report_progress(scored_count := scored_count + len(equal_rows))


def _allocate_scores(targets: _Targets, row_count: int) -> Scores:
    cells = np.full((targets.offsets[-1], row_count), math.nan)
    return Scores(cells, np.full(row_count, math.nan), np.full(row_count, EXACT, np.uint8))


def _score_chunk(shared: tuple[CaseSolver, _Targets], cases: CaseBatch) -> Scores:
    solver, targets = shared
    solution, scores = solver.solve_cases(cases), _allocate_scores(targets, cases.size)
    starts, counts = targets.offsets[:-1], np.diff(targets.offsets)
    discrete_cells = concatenate_ranges(starts[~targets.is_real], counts[~targets.is_real])
    scores.cells[discrete_cells] = np.minimum(solution.marginals.T, 1)
    real_offsets = dict(
        zip(targets.ids[targets.is_real].tolist(), starts[targets.is_real], strict=True)
    )
    for system, (posterior, beliefs) in zip(solver.systems, solution.gaussians, strict=True):
        variables = system.component.variables.ravel().tolist()
        target_offsets = [
            (j, real_offsets[v]) for j, v in enumerate(variables) if v in real_offsets
        ]
        if not target_offsets:
            continue
        summaries = posterior.compute_mean_and_sd(beliefs).reshape(2, cases.size, len(variables))
        for j, start in target_offsets:
            scores.cells[start : start + 2] = summaries[:, :, j]
    for v, cells in zip(cases.continuous_ids.tolist(), cases.reals, strict=True):
        if v in real_offsets:  # the mean of an observed cell is its value, without rounding
            is_observed = ~np.isnan(cells)
            scores.cells[real_offsets[v], is_observed] = cells[is_observed]
            scores.cells[real_offsets[v] + 1, is_observed] = 0
    return scores._replace(log_z=solution.log_z)


@dataclass(frozen=True)
class _RowQueryRunner:
    model: Model
    targets: _Targets
    options: Options
    seed: int

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"model": get_model_spec(self.model)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, model=state["model"].build_model())

    def answer_row(self, evidence: dict[int, State]) -> Answer:
        """Query one row, with a seed derived from `evidence` so that other rows have no effect."""
        cells = np.array(list(evidence.items()), np.float64).ravel().view(np.uint32)
        seed = np.random.SeedSequence([self.seed, *cells.tolist()]).generate_state(1, np.uint64)
        model = self.model.add_evidence(evidence)
        ids = self.targets.ids if len(self.targets.ids) else np.array(list(model.fixed)[:1] or [0])
        options = replace(self.options, seed=int(seed[0]))
        return inference_driver.answer_queries(
            model, [Query(ids, {}, {}, is_marginal=True)], options, PlanCache()
        )

    def score_row(self, evidence: dict[int, State]) -> tuple[Scores, str | None]:
        scores = _allocate_scores(self.targets, 1)
        try:
            answer = self.answer_row(evidence)
        except ImpossibleEvidence:
            scores.log_z[0] = -math.inf
            return scores, None
        except ModelError as error:
            cells = format_list(
                f"{v}={k}" for v, k in self.model.variables.format_states(evidence).items()
            )
            raise ModelError(
                *error.problems, Problem(f"in the row that has {cells}", severity="note")
            ) from None
        except NotConverged as error:
            if (answer := error.result) is None:
                scores.statuses[0] = NOT_CONVERGED
                return scores, str(error)
        marginals = (
            answer[name] for name in self.model.variables.names.get_names(self.targets.ids)
        )
        pairs = zip(marginals, self.targets.is_real, strict=True)
        scores.cells[:, 0] = [
            x
            for marginal, is_real in pairs
            for x in ((marginal.mean, marginal.sd) if is_real else marginal.values())
        ]
        scores.log_z[0] = math.nan if answer.log_z is None else answer.log_z
        status = EXACT if answer.method == "exact" else SAMPLED
        scores.statuses[0] = status if answer.converged else NOT_CONVERGED
        return scores, answer.problem
