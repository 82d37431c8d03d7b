"""Inference driver: computes an answer or draws from a model and its evidence."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial, reduce
from operator import or_

import numpy as np

from pgmdsl.backends.backend import (
    MAX_SMALL_BATCH_CELLS,
    MAX_SMALL_PLAN_BYTES,
    ScheduledQuery,
    SmallBatchSampler,
    get_backend,
)
from pgmdsl.errors import NotConverged, OptionError
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.execution.inference_options import Options
from pgmdsl.execution.plan_cache import PlanCache
from pgmdsl.execution.random_seeds import derive_first_key
from pgmdsl.inference import plan_execution, plan_explanation
from pgmdsl.inference.exact import elimination_queries, scheduled_inference
from pgmdsl.inference.inference_planning import plan_inference
from pgmdsl.inference.inference_result import Continuation
from pgmdsl.inference.method_registry import list_eligible_methods
from pgmdsl.model.model_definition import Model, Query
from pgmdsl.model.query_joints import Joints
from pgmdsl.model.variables import Ids
from pgmdsl.results.map_assignment import Mode
from pgmdsl.results.posterior_draws import Draws
from pgmdsl.results.query_answer import Answer, collect_conditions, collect_joints
from pgmdsl.stats.probability_estimates import Estimate, normalise_estimate


def answer_queries(
    model: Model, queries: Sequence[Query], options: Options, plans: PlanCache
) -> Answer:
    joints, conditions = collect_joints(queries), collect_conditions(queries)
    schedule = (
        None
        if conditions
        else scheduled_inference.get_scheduled_query(model, joints, options, plans)
    )
    if schedule and (solution := schedule(schedule.get_observed_states(model))):
        cells, log_z = solution
        estimate = Estimate(cells, np.zeros(len(cells)), samples=0, ess=math.inf, log_z=log_z)
        return Answer(model, queries, joints, estimate, "exact", schedule.reason, None)
    with ExecutionContext(options) as context:
        method, reason, estimate, problem, *_ = plan_execution.run_query(
            model, joints, context, plans, conditions
        )
    estimate = normalise_estimate(estimate, joints.compute_offsets(model.variables.cardinalities))
    result = Answer(model, queries, joints, estimate, method, reason, problem)
    if problem and not options.has_fixed_budget:
        raise NotConverged(problem, result)
    return result


def find_query_schedule(
    model: Model, queries: Sequence[Query], options: Options, plans: PlanCache
) -> ScheduledQuery | None:
    """Return a schedule that repeats the last `answer_queries` call, if it was small and exact."""
    if collect_conditions(queries):
        return None
    schedule = scheduled_inference.get_scheduled_query(
        model, collect_joints(queries), options, plans
    )
    return schedule if schedule and schedule.supports_evidence(model) else None


def draw_samples(
    model: Model, recorded_ids: Ids, n: int, options: Options, plans: PlanCache
) -> Draws:
    schedule = scheduled_inference.get_scheduled_sampler(model, recorded_ids, n, options, plans)
    tables = (
        schedule(schedule.get_observed_states(model), n, partial(derive_first_key, options.seed))
        if schedule
        else None
    )
    if schedule is None or tables is None:
        return next(iter_batches(model, recorded_ids, [n], options, plans))
    method, chains = schedule.method if options.method == "auto" else options.method, None
    if options.method == "gibbs" or (options.method == "auto" and options.mcmc_option_names):
        method, chains = "gibbs", options.chains or 1
    return Draws(model, recorded_ids, *tables, n, method, float(n), None, chains, None)


def find_small_batch_sampler(
    model: Model, recorded_ids: Ids, n: int, options: Options, plans: PlanCache
) -> SmallBatchSampler | None:
    """Return a sampler that repeats the last `draw_samples` call, if it was small and exact."""
    if options.executor or n * len(model.variables) > MAX_SMALL_BATCH_CELLS:
        return None
    schedule = scheduled_inference.get_scheduled_sampler(model, recorded_ids, 1, options, plans)
    if schedule:
        return schedule if n <= schedule.max_draws and schedule.supports_evidence(model) else None
    with ExecutionContext(options) as context:
        subproblems = plan_inference(model, Joints(recorded_ids), True, context, plans)
        solver, *others = (subproblem.solver for subproblem in subproblems if subproblem.solver)
        if others or solver.bytes >= MAX_SMALL_PLAN_BYTES:
            return None
        return solver.create_small_batch_sampler(context)


def iter_batches(
    model: Model, recorded_ids: Ids, sizes: Iterable[int], options: Options, plans: PlanCache
) -> Iterator[Draws]:
    """Yield one `Draws` per entry of `sizes`, each made in a new `ExecutionContext`.

    Chains continue across batches. Only the first batch raises for non-convergence: in a long
    stream, some batch would fail the diagnostics by chance.
    """
    continuation: Continuation | None = None
    rng = None
    for n in sizes:
        with ExecutionContext(options) as context:
            context.rng = rng or context.rng
            inference_result = (
                continuation(n, context)
                if continuation
                else plan_execution.draw_samples(model, recorded_ids, n, context, plans)
            )
        method, _, estimate, problem, table, chains, reals, next_continuation = inference_result
        assert table is not None
        draw_count, ess = estimate.samples, estimate.ess
        result = Draws(
            model,
            recorded_ids,
            table,
            reals,
            draw_count,
            method,
            ess,
            estimate.rhat,
            chains,
            problem,
        )
        result._continuation_count = options.start.call_count + 1 if options.start else 0
        continues_chains = continuation and chains
        if problem and (draw_count < n or (options.warmup is None and not continues_chains)):
            raise NotConverged(problem, result if draw_count else None)
        continuation, rng = next_continuation, context.rng
        yield result


def explain_plan(
    model: Model, queries: Sequence[Query], show_kernel: bool, options: Options, plans: PlanCache
) -> str:
    """Return a description of the plan, or with `show_kernel` the source of its kernels."""
    joints, conditions = collect_joints(queries), collect_conditions(queries)
    with ExecutionContext(options) as context:
        subproblems = plan_inference(model, joints, False, context, plans, conditions)
        if show_kernel:
            return plan_explanation.get_kernel_source(subproblems)
        return plan_explanation.describe_plan(model, subproblems, context)


def find_mode(model: Model, targets: Ids, options: Options) -> Mode:
    if options.method not in ("auto", "exact"):
        raise OptionError(f"map works by elimination alone, so it cannot use {options.method}")
    with ExecutionContext(options) as context:
        discrete_model, log_constant = model, 0.0
        if model.density:
            from pgmdsl.inference.exact.gaussian_planning import integrate_continuous  # SciPy

            discrete_model, log_constant = integrate_continuous(model, targets, context)
        states, log_weight, log_z = elimination_queries.find_most_probable(
            discrete_model, targets, context
        )
    return Mode(model, states, log_weight + log_constant, log_z + log_constant)


def check_density(model: Model) -> None:
    if model.density:
        from pgmdsl.inference.density_request import validate_density  # imports SciPy

        with ExecutionContext(Options()) as context:
            validate_density(model, context)


def load_kernels(model: Model, options: Options) -> None:
    """Load every kernel that `options` may require, for any evidence values."""
    kernels = reduce(or_, (method.kernels for method in list_eligible_methods(options)))
    with ExecutionContext(options) as context:
        get_backend(options).preload_kernels(model, kernels, context)
