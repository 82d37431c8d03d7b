"""The `Solver` for independent draws of a model with continuous variables, and its planning."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pgmdsl.backends.backend import SmallBatchSampler
from pgmdsl.compiler.continuous.defensive_mixture import may_have_outliers
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.inference.checks import numerical_errors
from pgmdsl.inference.density_request import DensityRequest
from pgmdsl.inference.importance import independent_sampler
from pgmdsl.inference.importance.continuous_forward import ForwardPlan, plan_forward
from pgmdsl.inference.importance.tail_probe import clamp_presampled_variables, probe_tails
from pgmdsl.inference.importance.weighting_pilot import measure_weight_ratio
from pgmdsl.inference.inference_result import InferenceResult
from pgmdsl.inference.method_registry import Assessment, Candidate, Unsupported
from pgmdsl.inference.plan_text import list_slots
from pgmdsl.inference.solver import Solver
from pgmdsl.model.model_definition import Model


class DensityForwardSolver(Solver):
    def __init__(self, plan: ForwardPlan) -> None:
        self.plan, self.method, self.bytes = plan, plan.method, plan.program.bytes

    def run_query(self, context: ExecutionContext) -> InferenceResult:
        return InferenceResult(self.method, "", *independent_sampler.run_query(self.plan, context))

    def draw_samples(self, n: int, context: ExecutionContext) -> InferenceResult:
        return independent_sampler.draw_samples(self.plan, None, n, context)

    def describe_plan(self, model: Model, context: ExecutionContext) -> Iterator[str]:
        presampled_ids, free_ids = self.plan.presampled_ids, self.plan.graph.free
        yield from list_slots("drawn first, by the methods for tables", model, presampled_ids)
        yield from list_slots("drawn forward", model, np.setdiff1d(free_ids, presampled_ids))

    def get_kernel_source(self) -> str:
        return self.plan.program.get_source_text()

    def create_small_batch_sampler(self, context: ExecutionContext) -> SmallBatchSampler | None:
        plan = self.plan
        if plan.energy_slot is not None or len(plan.presampled_ids):
            return None
        code_dtype = plan.counters.code_type
        return plan.program.create_small_batch_sampler(plan.draw_slots, code_dtype, context)


def assess_prior(request: DensityRequest, method: str) -> Candidate:
    """Plan ancestral sampling, for a request that is not constrained."""
    graph, counters = request.prepare_sampling(request.graph)
    plan = plan_forward(
        method, graph, counters, (), -graph.constant, request.context, graph.free[:0]
    )
    reason = "no evidence or energy bears on a parent, so forward draws are exact"
    return make_forward_candidate(request, plan, reason)


def assess_weighting(request: DensityRequest, method: str, needs_pilot: bool = False) -> Assessment:
    """Plan likelihood weighting. With `needs_pilot`, it must be shown to cover the posterior."""
    graph, context = request.feasible_graph, request.context
    undirected_ids = graph.undirected
    cause = graph.describe_missing_sampler()
    if not cause and len(real_ids := undirected_ids[graph.state_counts[undirected_ids] == 0]):
        names = numerical_errors.format_names(graph.model, real_ids, 6)
        cause = f"{names} has no distribution of its own"
    if cause:
        error = f"{method} sampling draws each variable given its parents, and {cause}; use auto"
        return Unsupported(cause, error)
    graph, counters = request.prepare_sampling(graph)
    log_constant = float(np.log(graph.state_counts[undirected_ids]).sum()) - graph.constant
    weights = graph.select_terms(graph.is_fixed)
    plan = plan_forward(method, graph, counters, weights, log_constant, context, graph.free[:0])
    if not needs_pilot:
        return make_forward_candidate(request, plan, "")
    if not (ratio := measure_weight_ratio(request.graph.model, plan, context)):
        cause = "weighted forward draws could miss what the evidence favours"
        return Unsupported(cause, is_notable=True)
    plan = replace(plan, weight_ratio=min(ratio, plan.weight_ratio))
    reason = (
        f"in a pilot run, forward draws had on average {100 * ratio:.3g}% of the largest weight"
    )
    return make_forward_candidate(request, plan, reason)


def make_forward_candidate(request: DensityRequest, plan: ForwardPlan, reason: str) -> Candidate:
    """Forward draws miss rare outcomes: oversample those, or else widen the standard errors."""
    context, presampled_ids = request.context, plan.presampled_ids
    if request.is_drawing or not may_have_outliers(
        plan.graph, plan.counters, presampled_ids, context
    ):
        return Candidate(lambda: DensityForwardSolver(plan), reason)
    graph, clamped = clamp_presampled_variables(plan, context)
    probe = probe_tails(graph, plan.counters, plan.weights, clamped, context)
    if context.options.method in ("auto", "importance") and probe.forward.is_outlier_dominated:
        plan = replace(
            plan_forward("importance", *probe.proposal, plan.log_constant, context, presampled_ids),
            discrete_model=plan.discrete_model,
            plans=plan.plans,
            tails=(probe.clamped,),
            weight_ratio=plan.weight_ratio,
            is_log_z_exact=not plan.weights,
        )
        note = "rare outcomes carry much of the variance, so a defensive mixture draws them often"
        reason = "; ".join(filter(None, [reason, note]))
    else:
        plan = replace(plan, tails=(probe.forward, probe.clamped))
    return Candidate(lambda: DensityForwardSolver(plan), reason)
