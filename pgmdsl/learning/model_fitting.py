"""The driver of `fit`: selects the free nodes, reads the cases once, then runs EM if
needed.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pgmdsl.errors import OptionError, format_count, format_list, make_model_error
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.execution.inference_options import Options
from pgmdsl.inference.prediction.subnetwork import (
    build_parent_graph,
    extract_subnetwork,
    is_directed,
)
from pgmdsl.io.cases.case_reader import CaseReader, emit_note
from pgmdsl.io.network import GaussianCpd, TabularCpd, UnsupportedCpd, extract_cpds, replace_cpds
from pgmdsl.io.network.cpd_types import Cpd, get_family
from pgmdsl.learning import squarem
from pgmdsl.learning.case_spool import CaseSpool
from pgmdsl.learning.cpt_estimation import CptEstimator
from pgmdsl.learning.em_statistics import NetworkEmProblem
from pgmdsl.learning.fit_settings import MAX_ITERATIONS, FitSettings
from pgmdsl.learning.gaussian_regressions import GaussianEstimator
from pgmdsl.learning.hidden_state_symmetry import find_symmetric_children
from pgmdsl.model.case_batch import CaseBatch
from pgmdsl.model.factors import Factor, Mask, Table, group_factors, make_mask, select_by_child
from pgmdsl.model.model_definition import Model
from pgmdsl.model.model_limits import MAX_SCALE
from pgmdsl.model.variables import Ids
from pgmdsl.results.fit_report import Fit

_COLLAPSE_TOLERANCE = 0.01  # relative difference within which two hidden states count as equal
_MIN_GAIN_FACTOR = 2  # times ln(rows): a smaller log-likelihood gain could be noise
_RESTART_STEP_COUNT = 40  # EM steps per random start, before only the best continues


def fit_model(
    model: Model,
    cases: Any,
    hidden_names: Sequence[str],
    fixed_ids: Ids,
    settings: FitSettings,
    options: Options,
) -> tuple[Model, Fit]:
    if not is_directed(model):
        raise OptionError("fit needs a Bayesian network: nodes alone, with no factor or energy")
    if settings.weight is not None and settings.weight in model.variables:
        raise OptionError(f"weight must name a column that is no variable, not {settings.weight}")
    reader = CaseReader(
        cases, model.variables, [*hidden_names, *filter(None, [settings.weight])], False
    )
    with ExecutionContext(options) as context:
        return _ModelFitter(
            model, reader, make_mask(fixed_ids, len(model.variables)), settings, context
        ).run_fit()


class _ModelFitter:
    """Fits one model. The nodes marked by `is_fixed` keep their distributions."""

    def __init__(
        self,
        model: Model,
        reader: CaseReader,
        is_fixed: Mask,
        settings: FitSettings,
        context: ExecutionContext,
    ) -> None:
        self._model, self._reader, self._settings, self._context = model, reader, settings, context
        # Evidence, likelihoods and interventions apply to one query, not to the training cases.
        self._unconditioned_model = replace(model, evidence={}, interventions={}, likelihoods=())
        self._nodes = extract_cpds(model)
        self._variable_count = len(model.circuit.cardinalities)
        self._is_free = make_mask(
            [n.child for n in self._nodes if _is_learnable(n)], self._variable_count
        )
        self._is_free[: len(is_fixed)] &= ~is_fixed
        self._is_fixed, self._is_observed = is_fixed, np.zeros(self._variable_count, bool)
        self._scales, self._total_weight = np.ones(self._variable_count), 0.0

    def run_fit(self) -> tuple[Model, Fit]:
        with CaseSpool() as spool:
            problem = self._build_problem(spool)
            self._read_cases(problem, spool)
            last_step, converged = self._run_em(problem, spool)
        if math.isclose(problem.impossible_weight, self._total_weight):
            raise make_model_error(f"{self._reader.source.title} has no row that the model allows")
        changed_nodes = self._list_changed_nodes(self._unpack_nodes(last_step.parameters))
        self._emit_notes(changed_nodes, math.ceil(problem.impossible_weight))
        names = self._model.variables.names
        report = Fit(
            rows=round(self._total_weight - problem.impossible_weight),
            iterations=problem.step_count - 1 if spool.batch_count else 0,
            log_likelihood=None if self._unsupported_nodes else float(last_step.log_likelihood),
            converged=bool(converged),
            nodes=tuple(
                names.get_names(np.sort(np.array([n.child for n in changed_nodes], np.int64)))
            ),
        )
        return replace_cpds(self._model, changed_nodes), report

    def _list_changed_nodes(
        self, fitted_nodes: Sequence[TabularCpd | GaussianCpd]
    ) -> list[TabularCpd | GaussianCpd]:
        """Return the updated nodes. A node without data takes the estimate of its tied nodes."""
        by_tie_id = {
            n.tie_id: n
            for n in fitted_nodes
            if self._is_free[n.child] and self._is_informed[n.child]
        }
        return [
            _copy_parameters(by_tie_id[node.tie_id], node)
            for node in self._nodes
            if self._is_free[node.child]
            and not isinstance(node, UnsupportedCpd)
            and node.tie_id in by_tie_id
        ]

    def _unpack_nodes(self, parameters: Table) -> list[TabularCpd | GaussianCpd]:
        probabilities, coefficients = np.split(parameters, [self._tables.parameter_count])
        return [
            *self._tables.unpack_nodes(probabilities),
            *self._regressions.unpack_nodes(coefficients),
        ]

    def _build_problem(self, spool: CaseSpool) -> NetworkEmProblem:
        settings = self._settings
        variable_count = self._variable_count
        circuit = self._model.circuit
        if not settings.tie:
            self._nodes = [_replace_tie_id(n, n.child) for n in self._nodes]
        free_nodes = [
            n for n in self._nodes if isinstance(n, TabularCpd) and self._is_free[n.child]
        ]
        fixed_groups = select_by_child(circuit.nodes, ~self._is_free)
        free_groups = group_factors(Factor(get_family(n), n.table) for n in free_nodes)
        self._parent_graph = build_parent_graph(
            self._unconditioned_model, self._nodes, free_groups + fixed_groups
        )
        self._is_relevant = self._parent_graph.add_ancestors(
            make_mask(self._reader.variable_ids, variable_count)
        )
        relevant_nodes = [n for n in free_nodes if self._is_relevant[n.child]]
        self._tables = tables = CptEstimator(relevant_nodes, settings.prior, settings.confidence)
        initial_groups = tables.build_groups(
            tables.initialise_parameters(np.zeros(variable_count, bool), self._context.rng)
        )
        # Untie fixed nodes, so that they are not pooled with the free nodes of their `tie_id`.
        nodes = [n if self._is_free[n.child] else _replace_tie_id(n, ~n.child) for n in self._nodes]
        network = extract_subnetwork(
            self._unconditioned_model,
            self._reader.variable_ids,
            nodes,
            initial_groups + fixed_groups,
        )
        self._unsupported_nodes = network.other_densities
        self._regressions = GaussianEstimator(
            network.gaussians, self._is_free, np.zeros(variable_count)
        )
        return NetworkEmProblem(network, tables, self._regressions, spool, self._context)

    def _read_cases(self, problem: NetworkEmProblem, spool: CaseSpool) -> None:
        variable_count, columns = len(self._model.variables), self._reader.variable_ids
        is_hidden = self._is_relevant[:variable_count] & ~make_mask(columns, variable_count)
        required, row_count = self._find_required_variables(), 0
        for cases, weights in self._reader.iter_weighted_batches(self._settings.weight):
            is_missing = cases.is_missing
            self._require_observed(required, is_hidden, is_missing)
            self._require_in_range(cases)
            if not weights.all():
                rows = np.flatnonzero(weights)
                cases = cases.select_rows(rows)
                weights = weights[rows]
                is_missing = is_missing[:, rows]
            self._set_centres(cases)
            self._is_observed[columns] |= ~is_missing.all(axis=1)
            is_incomplete = is_missing.any(axis=0) | is_hidden.any()
            if not is_incomplete.all():
                complete_cases = (
                    cases.select_rows(np.flatnonzero(~is_incomplete))
                    if is_incomplete.any()
                    else cases
                )
                problem.add_complete_rows(complete_cases, weights[~is_incomplete])
            if is_incomplete.any():
                cardinalities = self._model.circuit.cardinalities
                spool.add_batch(
                    cases.select_rows(np.flatnonzero(is_incomplete)),
                    weights[is_incomplete],
                    cardinalities,
                )
            self._total_weight += float(weights.sum())
            row_count += cases.size
            self._context.progress.update_status(f"fit: read {self._total_weight:,.0f} rows")
        if not self._is_observed.any():
            raise make_model_error(f"{self._reader.source.title} has no filled cell to fit to")
        self._regressions.row_weight = min(1, self._total_weight / row_count)
        self._is_informed = self._parent_graph.add_ancestors(self._is_observed)

    def _require_in_range(self, cases: CaseBatch) -> None:
        for column, row in np.argwhere(np.abs(cases.reals) > MAX_SCALE)[:1].tolist():
            name = self._model.variables.names[cases.continuous_ids[column]]
            message = f"{name} is {cases.reals[column, row]:g}, and fit takes at most {MAX_SCALE:g}"
            raise make_model_error(
                f"{self._reader.format_location(row)}: {message}", hint="use larger units"
            )

    def _set_centres(self, cases: CaseBatch) -> None:
        """Take each continuous variable's centre and scale from its first batch with values.

        No earlier row is complete, so no sums exist about another centre.
        """
        for v, cells in zip(cases.continuous_ids.tolist(), cases.reals, strict=True):
            if not self._is_observed[v] and len(values := cells[~np.isnan(cells)]):
                self._regressions.centres[v], self._scales[v] = values.mean(), values.std() or 1

    def _find_required_variables(self) -> dict[int, UnsupportedCpd]:
        """Map each variable that every row must contain to the unsupported node that needs it.

        A non-Gaussian density can be omitted only if it carries no information on other nodes.
        """
        parents = {v for n in self._nodes if self._is_relevant[n.child] for v in get_family(n)[:-1]}
        return {v: n for n in self._unsupported_nodes for v in get_family(n) if v in parents}

    def _require_observed(
        self, required: dict[int, UnsupportedCpd], is_hidden: Mask, is_missing: Mask
    ) -> None:
        columns, names = self._reader.variable_ids.tolist(), self._model.variables.names
        for v, node in required.items():
            if is_hidden[v] or (missing_rows := is_missing[columns.index(v)]).any():
                cause = (
                    "it has no column"
                    if is_hidden[v]
                    else f"{self._reader.format_location(int(missing_rows.argmax()))} lacks it"
                )
                message = f"fit needs {names[v]} in every row, and {cause}"
                raise make_model_error(
                    message,
                    hint=(
                        f"EM cannot marginalise over {names[node.child]}: it is {node.description}"
                    ),
                )

    def _run_em(self, problem: NetworkEmProblem, spool: CaseSpool) -> tuple[squarem.EmStep, bool]:
        settings = self._settings
        context = self._context
        min_gain = self._settings.tol * self._total_weight
        is_hidden = self._is_informed & ~self._is_observed
        is_symmetric = find_symmetric_children(self._nodes, is_hidden, self._is_informed, 0)

        def initialise_parameters(is_random: Mask) -> Table:
            coefficients = self._regressions.initialise_parameters(
                is_random, is_hidden, self._scales, context.rng
            )
            return np.append(
                self._tables.initialise_parameters(is_random, context.rng), coefficients
            )

        def run_steps(max_steps: int, parameters: Table) -> tuple[squarem.EmStep, bool]:
            max_steps += problem.step_count
            return squarem.run_squarem(
                problem,
                parameters,
                min_gain,
                lambda: problem.step_count < max_steps and not context.is_timed_out(False),
            )

        def run_restarts(is_random: Mask) -> tuple[squarem.EmStep, bool]:
            trials = (
                run_steps(_RESTART_STEP_COUNT, initialise_parameters(is_random))[0]
                for _ in range(settings.restarts)
            )
            return run_steps(
                MAX_ITERATIONS, max(trials, key=lambda step: step.objective).next_parameters
            )

        if not spool.batch_count:
            return problem.run_step(
                problem.run_step(initialise_parameters(is_symmetric)).next_parameters
            ), True
        if settings.iterations:
            last_step = problem.run_step(initialise_parameters(is_symmetric))
            while problem.step_count <= settings.iterations and not context.is_timed_out(False):
                previous_step, last_step = last_step, problem.run_step(last_step.next_parameters)
            return (
                last_step,
                problem.step_count > 1
                and last_step.objective - previous_step.objective <= min_gain,
            )
        if (is_symmetric & self._is_free).any():
            return run_restarts(is_symmetric)
        result, converged = run_steps(MAX_ITERATIONS, initialise_parameters(is_symmetric))
        # From initial parameters far from the data, hidden states can collapse into one.
        final_nodes = {
            node.child: node for node in [*self._nodes, *self._unpack_nodes(result.parameters)]
        }
        is_collapsed = find_symmetric_children(
            list(final_nodes.values()), is_hidden, self._is_informed, _COLLAPSE_TOLERANCE
        )
        if converged and (is_collapsed & self._is_free).any():
            restart = run_restarts(is_collapsed)
            if restart[0].objective > result.objective + _MIN_GAIN_FACTOR * abs(
                np.log(self._total_weight)
            ):
                return restart
        return result, converged

    def _emit_notes(
        self, changed_nodes: Sequence[TabularCpd | GaussianCpd], impossible_count: int
    ) -> None:
        names, is_unchanged = self._model.variables.names, ~self._is_fixed
        is_unchanged[[node.child for node in changed_nodes]] = False
        is_deterministic = self._model.circuit.is_deterministic[: len(is_unchanged)]
        reasons = {
            "the cases have no data on them": is_unchanged & self._is_free[: len(is_unchanged)],
            "they are neither tables nor linear Gaussians": is_unchanged
            & ~self._is_free[: len(is_unchanged)]
            & ~is_deterministic,
        }
        for reason, mask in reasons.items():
            if mask.any():
                emit_note(
                    f"these nodes are unchanged, since {reason}: "
                    f"{format_list(names[v] for v in np.flatnonzero(mask))}"
                )
        if floored_names := format_list(names[v] for v in self._regressions.floored_ids):
            emit_note(
                "these nodes have zero variance given some states of their parents, and got a "
                f"small positive one: {floored_names}"
            )
        if impossible_count:
            emit_note(
                f"{format_count(impossible_count, 'row')} cannot occur under the unchanged "
                "nodes, and so "
                "had no effect; predict marks such rows"
            )


def _is_learnable(node: Cpd) -> bool:
    return isinstance(node, GaussianCpd) or (isinstance(node, TabularCpd) and node.kind == "table")


def _copy_parameters(
    source: TabularCpd | GaussianCpd, node: TabularCpd | GaussianCpd
) -> TabularCpd | GaussianCpd:
    if isinstance(source, TabularCpd) and isinstance(node, TabularCpd):
        return node._replace(table=source.table, kind=source.kind)
    assert isinstance(source, GaussianCpd)
    assert isinstance(node, GaussianCpd)
    return node._replace(
        intercepts=source.intercepts, slopes=source.slopes, variances=source.variances
    )


def _replace_tie_id(node: Cpd, tie_id: int) -> Cpd:
    return node if isinstance(node, UnsupportedCpd) else node._replace(tie_id=tie_id)
