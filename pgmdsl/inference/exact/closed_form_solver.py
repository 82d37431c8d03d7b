"""Closed-form inference for Gaussian and conditional linear Gaussian models.

The discrete variables are delegated to the discrete methods, which may sample.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse

from pgmdsl.compiler.continuous.energy_graph import EnergyGraph, LoweredEvent
from pgmdsl.compiler.continuous.gaussian_elimination import GaussianElimination, NotGaussianError
from pgmdsl.compiler.continuous.sparse_gaussian import CholeskyFactor, get_cholesky_source
from pgmdsl.errors import format_count
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.execution.memory_limits import format_byte_size
from pgmdsl.execution.plan_cache import PlanCache
from pgmdsl.inference import plan_execution, stopping_rules
from pgmdsl.inference.checks.numerical_errors import translate_errors
from pgmdsl.inference.inference_planning import plan_inference
from pgmdsl.inference.inference_result import InferenceResult
from pgmdsl.inference.plan_explanation import describe_subproblems
from pgmdsl.inference.plan_text import list_slots
from pgmdsl.inference.solver import Solver
from pgmdsl.model.expressions.formulas import Application, Constant, Formula, VariableReference
from pgmdsl.model.expressions.operations import is_rounding_error
from pgmdsl.model.factors import Table
from pgmdsl.model.index_arrays import concatenate_ranges, deduplicate_ids, to_offsets
from pgmdsl.model.model_definition import Model
from pgmdsl.model.query_joints import Joints
from pgmdsl.stats.moment_estimates import NormalMixtures, compute_normal_cdf
from pgmdsl.stats.probability_estimates import Estimate

_MAX_MARGIN = 1e150  # replaces an infinite margin
_PARALLEL_TOLERANCE = 1e-20  # the variance of the difference of two standardised margins


class ClosedFormSolver(Solver):
    """`joints` must contain no fixed variable."""

    method = "exact"

    def __init__(
        self,
        graph: EnergyGraph,
        joints: Joints,
        context: ExecutionContext,
        require_affordable: Callable[[CholeskyFactor], None],
    ) -> None:
        self.graph, is_real = graph, graph.state_counts[joints.marginals] == 0
        self.real_ids = joints.marginals[is_real]
        self.discrete_joints = Joints(joints.marginals[~is_real], joints.joint_scopes)
        self.reduction = reduction = GaussianElimination(
            graph,
            graph.is_needed,
            self.real_ids,
            [e.closed_form_slots for e in graph.events],
            context,
            require_affordable,
        )
        self.means, variances = reduction.compute_moments(self.real_ids)
        self.sds = np.sqrt(variances)
        self.event_probabilities = [
            self._compute_event_probability(event) for event in graph.events
        ]

        # A mixture component's weight is a cell of the joint of its connected component's keys.
        mixture = reduction.mixture
        event_components = [
            mixture.subgraph_by_slot[e.margins[0]] if len(e.margins) else -1 for e in graph.events
        ]
        self.component_ids = np.append(
            mixture.subgraph_by_slot[self.real_ids], event_components
        ).astype(np.int64)
        key_counts = np.append(np.diff(mixture.key_offsets), 0)[self.component_ids]
        single_keys = mixture.keys[mixture.key_offsets[self.component_ids[key_counts == 1]]]
        key_tuples = [
            tuple(mixture.get_keys(p).tolist()) for p in self.component_ids[key_counts > 1].tolist()
        ]
        self.joints = Joints(
            deduplicate_ids(np.append(self.discrete_joints.marginals, single_keys)),
            list(dict.fromkeys([*joints.joint_scopes, *key_tuples])),
        )
        marginal_indices, joint_indices = self.joints.build_index(len(graph.model.variables))
        # per connected component; -1 if it has no keys
        self._joint_indices = np.full(len(self.component_ids), -1)
        self._joint_indices[key_counts == 1] = marginal_indices[single_keys]
        self._joint_indices[key_counts > 1] = [joint_indices[j] for j in key_tuples]
        self.has_tables = graph.has_tables or len(self.joints) > 0
        if self.has_tables and not len(self.joints):  # any variable suffices for log Z
            self.joints = Joints(
                np.append(np.flatnonzero(graph.is_constrained & (graph.state_counts > 0)), 0)[:1]
            )
        self.plans = PlanCache()
        self.bytes = reduction.factor.bytes if reduction.factor else 0.0
        summary = "condition a Gaussian, by a sparse Cholesky factor of its precision"
        self.summary = summary if reduction.factor else ""

    def describe_plan(self, model: Model, context: ExecutionContext) -> Iterator[str]:
        reduction, discrete_model = self.reduction, self.reduction.discrete_model
        yield from list_slots("Gaussian", model, reduction.reals)
        if reduction.factor:
            yield from list_slots(
                "solved for each state of", model, np.unique(reduction.mixture.keys)
            )
            numbers = format_count(len(reduction.factor.lower.rows), "number")
            yield f"factor: {numbers}, {format_byte_size(self.bytes)} in all"
        if self.has_tables:
            yield "the discrete variables, with the continuous ones integrated out:"
            subproblems = plan_inference(discrete_model, self.joints, False, context, self.plans)
            for line in describe_subproblems(discrete_model, subproblems, context):
                yield f"  {line}"

    def get_kernel_source(self) -> str:
        return get_cholesky_source()

    def _compute_event_probability(self, event: LoweredEvent) -> Table:
        """Return the probability of `event` in each mixture component.

        It has a closed form only if all the margins are perfectly correlated or anticorrelated.
        """
        reduction, margin_count = self.reduction, len(event.margins)
        if not margin_count:
            return np.atleast_1d(_evaluate_condition(event.condition.margin_formula, np.zeros(0)))
        means, variances = (
            x.reshape(margin_count, -1) for x in reduction.compute_moments(event.margins)
        )
        sds, indices = np.sqrt(variances), np.arange(variances.size).reshape(margin_count, -1)
        rows = reduction.quadratic.affine[reduction.mixture.expand_slots(event.margins)]
        rows.data[np.isinf(rows.data)] = 0
        standardised = (
            sparse.diags_array(np.divide(1, sds, out=0 * sds, where=sds > 0).ravel()) @ rows
        )
        reference_rows = standardised[
            np.tile(indices[sds.argmax(axis=0), np.arange(sds.shape[1])], margin_count)
        ]
        difference_variances, sum_variances = (
            reduction.compute_variances(standardised - sign * reference_rows).reshape(sds.shape)
            for sign in (1, -1)
        )
        if (np.minimum(difference_variances, sum_variances)[sds > 0] > _PARALLEL_TOLERANCE).any():
            raise NotGaussianError(slot=event.slot)
        magnitudes = np.zeros_like(means)
        terms = reduction.compute_moments(event.terms)[0].reshape(len(event.terms), -1)
        np.add.at(magnitudes, event.term_margins, np.abs(terms))
        means[(sds == 0) & is_rounding_error(means, magnitudes / 2)] = 0
        means = np.clip(means, -_MAX_MARGIN, _MAX_MARGIN)
        slopes = np.where(difference_variances <= sum_variances, sds, -sds)
        breakpoints = np.sort(np.divide(-means, slopes, out=0 * means, where=sds > 0), axis=0)
        ends = np.vstack(
            [
                breakpoints[:1] - 2 - np.abs(breakpoints[:1]),
                breakpoints,
                breakpoints[-1:] + 2 + np.abs(breakpoints[-1:]),
            ]
        )
        is_true = _evaluate_condition(
            event.condition.margin_formula,
            means[:, None] + slopes[:, None] * (ends[:-1] + ends[1:]) / 2,
        )
        if np.isnan(is_true).any():
            raise NotGaussianError(slot=event.slot)
        ends[0], ends[-1] = -math.inf, math.inf
        signs = np.where(ends[:-1] > 0, -1, 1)  # preserves precision in the far tail
        return np.asarray(
            (
                is_true
                * np.abs(
                    compute_normal_cdf(signs * ends[1:]) - compute_normal_cdf(signs * ends[:-1])
                )
            ).sum(axis=0)
        )

    def run_query(self, context: ExecutionContext) -> InferenceResult:
        with translate_errors(self.graph, context):
            return self._solve_to_tolerance(context)

    def _solve_to_tolerance(self, context: ExecutionContext) -> InferenceResult:
        result, options = self._solve_mixture(context), context.options
        excess = result.estimate.half_width / options.tol
        if (
            excess > 1
            and not result.problem
            and options.samples is None
            and context.remaining_seconds > 0
        ):
            context.options = replace(
                options, tol=options.tol / excess / 2
            )  # errors accumulate over cells
            result, context.options = self._solve_mixture(context), options
        return result._replace(
            problem=result.problem
            or stopping_rules.describe_imprecision(result.estimate, options.tol)
        )

    def _solve_mixture(self, context: ExecutionContext) -> InferenceResult:
        reduction, sizes = self.reduction, self.graph.model.variables.cardinalities
        result = InferenceResult(
            "exact", "", Estimate(np.zeros(0), np.zeros(0), 0, math.inf, log_z=0), None
        )
        if self.has_tables:
            result = plan_execution.run_query(
                reduction.discrete_model, self.joints, context, self.plans
            )
            result = result._replace(reason=f"for the discrete variables, {result.reason}")
        estimate, cell_offsets = result.estimate, np.append(self.joints.compute_offsets(sizes), -1)
        counts = np.append(reduction.mixture.component_counts, 1)[self.component_ids]
        cells = concatenate_ranges(cell_offsets[self._joint_indices], counts)
        weights = np.append(estimate.probabilities, 1)[cells]
        errors = np.append(estimate.stderr, 0)[cells]
        offsets, real_count = to_offsets(counts), len(self.real_ids)
        weights /= np.add.reduceat(weights, offsets[:-1]).repeat(counts)
        mixtures = NormalMixtures(
            offsets[: real_count + 1],
            weights[: offsets[real_count]],
            errors[: offsets[real_count]],
            self.means,
            self.sds,
        )
        discrete_cells = self.joints.find_flat_indices(self.discrete_joints, sizes)
        p, stderr = [estimate.probabilities[discrete_cells]], [estimate.stderr[discrete_cells]]
        for probabilities, a, b in zip(
            self.event_probabilities, offsets[real_count:], offsets[real_count + 1 :], strict=False
        ):
            total = min(float(weights[a:b] @ probabilities), 1)
            p.append(np.array([1 - total, total]))
            stderr.append(np.full(2, errors[a:b] @ np.abs(probabilities - total)))
        return result._replace(
            estimate=replace(
                estimate,
                probabilities=np.concatenate(p),
                stderr=np.concatenate(stderr),
                log_z=None if estimate.log_z is None else estimate.log_z + reduction.log_constant,
                moments=mixtures.compute_moments() if real_count else None,
            )
        )


def _evaluate_condition(formula: Formula, margins: Table) -> Table:
    if isinstance(formula, Application):
        return formula.operation.function(
            *(_evaluate_condition(f, margins) for f in formula.operands)
        )
    assert isinstance(formula, Constant | VariableReference)
    return formula.values if isinstance(formula, Constant) else margins[formula.ids[0]]
