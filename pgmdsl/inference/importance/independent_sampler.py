"""Estimates and unweighted draws, from a stream of independent draws."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from pgmdsl.compiler import cost_model
from pgmdsl.errors import NotConverged
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.inference import stopping_rules
from pgmdsl.inference.importance.continuous_forward import DrawBatch, DrawStream, ForwardPlan
from pgmdsl.inference.importance.discrete_forward_sampler import MIN_ESS, NO_BATCH_MESSAGE
from pgmdsl.inference.importance.draw_accumulator import DrawAccumulator
from pgmdsl.inference.importance.tail_probe import RARE_OUTCOME_WARNING
from pgmdsl.inference.inference_result import Continuation, InferenceResult
from pgmdsl.model.factors import Table
from pgmdsl.stats.probability_estimates import Estimate, make_empty_estimate
from pgmdsl.stats.tail_bias import widen_errors

_NO_WEIGHT_MESSAGE = (
    "no draw had any weight; the evidence may be impossible, or too rare for this method"
)


def _draw_acceptance_mask(
    batch: DrawBatch, log_bound: float, context: ExecutionContext
) -> np.ndarray:
    """Accept each draw with probability exp(log weight - `log_bound`)."""
    assert batch.log_weights is not None
    return np.asarray(
        -context.rng.standard_exponential(len(batch.log_weights)) < batch.log_weights - log_bound
    )


def _iter_rejection_batches(
    batches: Iterator[DrawBatch], max_accepted: float, context: ExecutionContext
) -> Iterator[DrawBatch]:
    """Yield batches with weights of 0 or 1, until `max_accepted` draws are accepted."""
    for batch in batches:
        is_accepted = _draw_acceptance_mask(batch, 0, context)
        end = int(np.searchsorted(is_accepted.cumsum(), max_accepted)) + 1
        yield DrawBatch(
            batch.reals[:, :end], batch.codes[:, :end], np.where(is_accepted[:end], 0, -math.inf)
        )
        max_accepted -= int(is_accepted.sum())
        if max_accepted <= 0:
            return


def run_query(plan: ForwardPlan, context: ExecutionContext) -> tuple[Estimate, str | None]:
    stream = DrawStream(plan, context)
    accumulator = DrawAccumulator.from_plan(plan)
    samples, tol = context.options.samples, context.options.tol
    is_rejection = plan.method == "rejection" and plan.energy_slot is not None
    steps = accumulator.iter_accumulate(stream, samples)
    if is_rejection:
        steps = map(
            accumulator.add_batch,
            _iter_rejection_batches(stream.iter_batches(), samples or math.inf, context),
        )
    # see `measure_weight_ratio`
    next_check = 0.0 if plan.energy_slot is None else 3 / (plan.weight_ratio * tol)
    for _ in steps:
        context.progress.update_status(f"{plan.method}: {accumulator.draw_count:,} draws")
        if context.is_timed_out(open_ended=samples is None or is_rejection):
            break
        if samples is None and accumulator.draw_count >= next_check:
            next_check, interim = 1.1 * accumulator.draw_count, accumulator.compute_estimate(0)
            target_width = stopping_rules.compute_target_half_width(
                tol, accumulator.draw_count * stream.draw_cost
            )
            if interim and interim.ess >= MIN_ESS and interim.half_width <= target_width:
                reachable_ess = (
                    interim.ess
                    * context.time_limit
                    / cost_model.estimate_sampling_seconds(
                        accumulator.draw_count * stream.draw_cost
                    )
                )
                if (
                    widen_errors(interim, plan.tails, interim.ess).half_width <= tol
                    or widen_errors(interim, plan.tails, reachable_ess).half_width > tol
                ):
                    break
    if (estimate := accumulator.compute_estimate(plan.log_constant)) is None:
        raise NotConverged(_NO_WEIGHT_MESSAGE if accumulator.draw_count else NO_BATCH_MESSAGE)
    if is_rejection:
        estimate = replace(estimate, samples=round(estimate.ess))
    if plan.is_log_z_exact:
        estimate = replace(estimate, log_z=plan.log_constant)
    is_precise = estimate.half_width <= tol
    estimate = widen_errors(estimate, plan.tails, estimate.ess)
    tail_warning = RARE_OUTCOME_WARNING if is_precise and estimate.half_width > tol else None
    timeout_warning = stopping_rules.describe_shortfall(estimate.samples, samples)
    discrete_warning = stream.discrete_result.problem if stream.discrete_result else None
    has_low_ess = estimate.ess < MIN_ESS and (
        plan.energy_slot is not None or estimate.moments is not None
    )
    ess_warning = (
        f"the draws are worth only {estimate.ess:,.0f} independent ones" if has_low_ess else None
    )
    imprecision = stopping_rules.describe_imprecision(estimate, tol)
    return (
        estimate,
        timeout_warning or discrete_warning or tail_warning or imprecision or ess_warning,
    )


def draw_samples(
    plan: ForwardPlan,
    draw_discrete: Continuation | None,
    n: int,
    context: ExecutionContext,
) -> InferenceResult:
    """Generate `n` draws. `draw_discrete` continues the discrete draws of an earlier call."""
    stream = DrawStream(plan, context)
    buffer = stream.job.allocate_draws(n)
    context.prefault_pages(reals := buffer.reals[: len(plan.counters.reals)])
    if plan.energy_slot is not None:
        completed_count = _fill_by_rejection(stream, reals, buffer.codes, n)
    else:
        presampled_states, completed_count = stream.presample_discrete(n, draw_discrete), 0
        available_count = stream.discrete_result.estimate.samples if stream.discrete_result else n
        for completed_count in stream.iter_fill(buffer, presampled_states, available_count):
            context.progress.update_status(f"{plan.method}: {completed_count:,} of {n:,} draws")
            if context.is_timed_out(open_ended=False):
                break
    result = stream.discrete_result or InferenceResult(
        plan.method, "", make_empty_estimate(n, n), None
    )
    estimate = replace(
        result.estimate, samples=completed_count, ess=result.estimate.ess * completed_count / n
    )
    warning = result.problem or stopping_rules.describe_shortfall(completed_count, n)
    method = plan.method if result.method == "ancestral" else result.method
    codes = buffer.codes.astype(plan.counters.code_type, copy=False)
    draw_more = partial(draw_samples, plan, result.continuation)
    return InferenceResult(method, "", estimate, warning, codes, result.chains, reals, draw_more)


def _fill_by_rejection(stream: DrawStream, reals: Table, codes: np.ndarray, n: int) -> int:
    """Fill `reals` and `codes` by rejection, and return the number of draws.

    Importance weights have no known bound, so the running maximum is used. When it rises, the
    accepted draws are thinned to match.
    """
    context, completed_count, is_reliable = stream.context, 0, True
    log_bound = 0.0 if stream.plan.method == "rejection" else -math.inf
    total_weight = 0.0  # relative to the bound
    for batch in stream.iter_batches():
        assert batch.log_weights is not None
        if (max_log_weight := float(batch.log_weights.max())) > log_bound:
            retained_indices = np.flatnonzero(
                context.rng.random(completed_count) < math.exp(log_bound - max_log_weight)
            )
            completed_count = len(retained_indices)
            reals[:, :completed_count] = reals[:, retained_indices]
            codes[:, :completed_count] = codes[:, retained_indices]
            total_weight *= math.exp(log_bound - max_log_weight)
            log_bound = max_log_weight
        if log_bound > -math.inf:
            is_accepted = _draw_acceptance_mask(batch, log_bound, context)
            accepted_indices = np.flatnonzero(is_accepted)[: n - completed_count]
            columns = slice(completed_count, completed_count + len(accepted_indices))
            reals[:, columns] = batch.reals[:, accepted_indices]
            codes[:, columns] = batch.codes[:, accepted_indices]
            completed_count = columns.stop
            total_weight += float(np.exp(batch.log_weights - log_bound).sum())
        context.progress.update_status(f"{stream.plan.method}: {completed_count:,} of {n:,} draws")
        # The largest weight must be so small a fraction of the total that a larger one is
        # negligible.
        is_reliable = stream.plan.method == "rejection" or total_weight * context.options.tol > 3
        if (completed_count == n and is_reliable) or context.is_timed_out():
            break
    if not is_reliable:
        raise NotConverged("the importance weights are too uneven to give draws in time; use auto")
    return completed_count
