"""Reusing a plan for new parameter values, if planning them would give the same structure."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.execution.plan_cache import make_plan_key
from pgmdsl.model.model_definition import Model
from pgmdsl.model.rebound_model import ReboundModel

SizedPlan = tuple[list[Any], float]  # the subproblems, and their size in bytes


def rebind_or_build(
    model: Model, request: Hashable, context: ExecutionContext, build_plan: Callable[[], SizedPlan]
) -> SizedPlan:
    """If `model` has new parameter values, try the plan of earlier ones before `build_plan`."""
    if not (isinstance(model, ReboundModel) and model.binding):
        return build_plan()
    templates, key = model.binding.templates, make_plan_key(model, request, context.options)
    if template := templates.get_value(key):
        subproblem, rebind_solver = template
        if solver := rebind_solver(model.binding, context):
            return [replace(subproblem, solver=solver)], solver.bytes
    subproblems, byte_count = build_plan()
    subproblem, *others = subproblems
    solver = None if others else subproblem.solver
    if solver and (rebind_solver := solver.plan_rebinding(model, model.binding, context)):
        templates.set_value(key, (subproblem, rebind_solver), 2 * byte_count)
    return subproblems, byte_count
