"""Exact queries and small batches of exact draws, planned once for any evidence values.

They run a precompiled elimination schedule.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from pgmdsl.backends.backend import (
    MAX_SMALL_BATCH_CELLS,
    ScheduledQuery,
    ScheduledSampler,
    get_backend,
)
from pgmdsl.compiler import cost_model
from pgmdsl.compiler.elimination.schedule_ordering import (
    QUERY_LIMITS,
    REPEATED_QUERY_LIMITS,
    SMALL_LIMITS,
    ScheduleLimits,
)
from pgmdsl.compiler.elimination.schedule_planning import SchedulePlan, plan_schedule
from pgmdsl.compiler.factor_graph import build_unsliced_graph, extract_constants
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.execution.inference_options import Options
from pgmdsl.execution.plan_cache import PlanCache
from pgmdsl.inference.exact.elimination_solver import format_exact_reason
from pgmdsl.inference.method_registry import REQUESTED_REASON
from pgmdsl.model.factors import UNOBSERVED
from pgmdsl.model.model_definition import Model
from pgmdsl.model.query_joints import Joints
from pgmdsl.model.variables import Ids

_MAX_VARIABLES = 2048
_MIN_TIME_LIMIT = 4.0  # seconds, for a large schedule, which cannot be interrupted


def _is_small(model: Model, options: Options) -> bool:
    return (
        not (model.density or options.memory or options.executor or options.start)
        and len(model.circuit.order) <= _MAX_VARIABLES
        and model.evidence.keys().isdisjoint(model.interventions)
    )


def _plan_schedule(
    model: Model,
    targets: Ids,
    joints: Joints | None,
    context: ExecutionContext,
    limits: ScheduleLimits,
) -> SchedulePlan | None:
    graph, observed = build_unsliced_graph(model, targets), np.array(sorted(model.fixed), np.int64)
    factors, log_constant = extract_constants(graph.factors)
    if log_constant == -math.inf:
        return None
    graph = replace(graph, factors=factors, log_constant=log_constant)
    return plan_schedule(graph, observed, joints, context, limits)


def get_scheduled_query(
    model: Model, joints: Joints, options: Options, plans: PlanCache
) -> ScheduledQuery | None:
    is_sampling = options.samples is not None or options.mcmc_option_names
    if not (options.method == "exact" or (options.method == "auto" and not is_sampling)):
        return None

    if not (_is_small(model, options) and len(joints)):
        return None

    def build_query(limits: ScheduleLimits) -> tuple[ScheduledQuery | None, float]:
        with ExecutionContext(options) as context:
            plan = _plan_schedule(model, joints.variables, joints, context, limits)
            if plan is None or not context.fits_in_memory(plan.bytes):
                return None, 0
            seconds = cost_model.estimate_marginals_seconds(plan.product_entries)
            is_auto = options.method == "auto"
            reason = format_exact_reason(plan.bytes, seconds) if is_auto else REQUESTED_REASON
            return get_backend(options).create_scheduled_query(plan, reason, context), plan.bytes

    def get_query(limits: ScheduleLimits) -> ScheduledQuery | None:
        return plans.get_schedule(model, (request, limits), partial(build_query, limits))

    request = joints.key, options.method, options.device
    if (options.time or math.inf) < _MIN_TIME_LIMIT:
        return get_query(SMALL_LIMITS)
    if plans.expects_repeats:
        return get_query(REPEATED_QUERY_LIMITS)
    # A large schedule cannot prune by the evidence values, so it pays only once they change.
    return get_query(SMALL_LIMITS) or (
        get_query(QUERY_LIMITS) if plans.has_new_values(model, request) else None
    )


def get_scheduled_sampler(
    model: Model, recorded_ids: Ids, n: int, options: Options, plans: PlanCache
) -> ScheduledSampler | None:
    """Also handle `method="gibbs"`: any model that a schedule can eliminate fits in one block."""
    if options.method not in ("auto", "exact", "ancestral", "gibbs") or options.block:
        return None

    def build_sampler() -> tuple[ScheduledSampler | None, float]:
        with ExecutionContext(options) as context:
            plan = _plan_schedule(model, recorded_ids, None, context, SMALL_LIMITS)
            if plan is None or (options.method == "ancestral" and len(plan.schedule.products)):
                return None, 0
            free_ids = recorded_ids[model.fixed_states[recorded_ids] == UNOBSERVED]
            return get_backend(options).create_scheduled_sampler(
                plan, free_ids, context
            ), plan.bytes

    if not _is_small(model, options) or n * len(model.circuit.order) > MAX_SMALL_BATCH_CELLS:
        return None
    return plans.get_schedule(
        model,
        (recorded_ids.tobytes(), options.method == "ancestral", options.device),
        build_sampler,
    )
