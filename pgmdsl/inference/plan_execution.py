"""Running the solver of each subproblem, and combining their results."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.execution.memory_limits import require_memory
from pgmdsl.execution.plan_cache import PlanCache
from pgmdsl.inference.checks.feasibility import report_conflicts
from pgmdsl.inference.inference_planning import Subproblem, drop_fixed_marginals, plan_inference
from pgmdsl.inference.inference_result import InferenceResult
from pgmdsl.inference.method_registry import get_method_names
from pgmdsl.model.factors import UNOBSERVED
from pgmdsl.model.model_definition import Condition, Model
from pgmdsl.model.query_joints import Joints
from pgmdsl.model.variables import REAL_DOMAIN, Ids
from pgmdsl.stats.probability_estimates import Estimate, concatenate_estimates


def run_query(
    model: Model,
    joints: Joints,
    context: ExecutionContext,
    plans: PlanCache,
    conditions: Sequence[Condition] = (),
) -> InferenceResult:
    """Estimate the cells of `joints`, then two cells per condition, and the moments of the free
    continuous marginals.
    """
    subproblems = plan_inference(model, joints, False, context, plans, conditions)
    solved = [subproblem for subproblem in subproblems if subproblem.solver]
    result = _combine_results(_run_solvers(model, solved, None, context))
    estimate = result.estimate
    if len(solved) < len(subproblems):
        estimate = replace(estimate, log_z=None)
    if len(subproblems) > 1 or len(solved[0].joints) < len(joints):
        estimate = _reorder_estimate(estimate, [p.joints for p in solved], joints, model)
    return result._replace(estimate=estimate)


def draw_samples(
    model: Model, recorded_ids: Ids, n: int, context: ExecutionContext, plans: PlanCache
) -> InferenceResult:
    # Chains allocate their draws only after burn-in, which is too late to refuse.
    is_real = model.variables.domain_ids[recorded_ids] == REAL_DOMAIN
    draw_bytes = np.where(is_real, 8, 1)[model.fixed_states[recorded_ids] == UNOBSERVED].sum()
    require_memory(n * int(draw_bytes), f"{n:,} draws")
    subproblems = plan_inference(model, Joints(recorded_ids), True, context, plans)
    solved = [subproblem for subproblem in subproblems if subproblem.solver]
    return _merge_draws(model, recorded_ids, solved, _run_solvers(model, solved, n, context), n)


def _run_solvers(
    model: Model, subproblems: list[Subproblem], draw_count: int | None, context: ExecutionContext
) -> list[InferenceResult]:
    """Run queries if `draw_count` is None. The samplers share the remaining time."""
    results, is_fixed_size = [], bool(draw_count or context.options.samples)
    for i, subproblem in enumerate(subproblems):
        solver = subproblem.solver
        assert solver
        if subproblem.memory:
            context.memory_limit = subproblem.memory
        shares_time = subproblem.is_sampled or draw_count is not None
        share_count = 1 + shares_time * sum(p.is_sampled for p in subproblems[i + 1 :])
        with (
            report_conflicts(model, context),
            context.split_time_budget(share_count, is_fixed_size),
        ):
            if draw_count is None:
                result = solver.run_query(context)
            else:
                result = solver.draw_samples(draw_count, context)
        reason = "; ".join(filter(None, [subproblem.reason, result.reason]))
        results.append(result._replace(reason=reason))
    return results


def _reorder_estimate(
    estimate: Estimate, source_joints: Sequence[Joints], joints: Joints, model: Model
) -> Estimate:
    """Rearrange `estimate` from the cells of `source_joints` to those of `joints`.

    The other marginals of `joints` are fixed or continuous. Extra cells stay at the end.
    """
    sizes, states = model.variables.cardinalities, model.fixed_states[joints.marginals]
    offsets = joints.compute_offsets(sizes)
    cells = np.concatenate([joints.find_flat_indices(subset, sizes) for subset in source_joints])
    extra_count = len(estimate.probabilities) - len(cells)
    cells = np.append(cells, offsets[-1] + np.arange(extra_count))
    p, errors = np.zeros((2, offsets[-1] + extra_count))
    p[cells], errors[cells] = estimate.probabilities, estimate.stderr
    is_fixed = (states != UNOBSERVED) | (sizes[joints.marginals] == 1)
    p[(offsets[: len(states)] + np.maximum(states, 0))[is_fixed]] = 1
    return replace(estimate, probabilities=p, stderr=errors)


def _merge_draws(
    model: Model,
    recorded_ids: Ids,
    subproblems: list[Subproblem],
    results: list[InferenceResult],
    n: int,
) -> InferenceResult:
    if len(subproblems) == 1:
        return results[0]
    combined = _combine_results(results)
    continuations = [result.continuation for result in results if result.continuation]
    assert combined.table is not None
    stored_joints = drop_fixed_marginals(model, Joints(recorded_ids), keep_one=True)
    table = np.empty((len(stored_joints), n), combined.table.dtype)
    row_indices, _ = stored_joints.build_index(len(model.variables))
    for subproblem, result in zip(subproblems, results, strict=True):
        assert result.table is not None
        table[row_indices[subproblem.joints.marginals]] = result.table[:, :n]

    def draw_more(n: int, context: ExecutionContext) -> InferenceResult:
        return _merge_draws(
            model,
            recorded_ids,
            subproblems,
            [continuation(n, context) for continuation in continuations],
            n,
        )

    return combined._replace(table=table, continuation=draw_more)


def _combine_results(results: list[InferenceResult]) -> InferenceResult:
    """Combine the results of independent subproblems, under the least exact of their methods."""
    if len(results) == 1:
        return results[0]
    least_exact = max(results, key=lambda result: get_method_names().index(result.method))
    reasons = dict.fromkeys(f"{result.method}: {result.reason}" for result in results)
    return least_exact._replace(
        reason=f"the model has several connected components. {'. '.join(reasons)}",
        estimate=concatenate_estimates([result.estimate for result in results]),
        problem=next((result.problem for result in results if result.problem), None),
    )
