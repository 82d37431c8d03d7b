"""Splitting a request into independent subproblems, and selecting a method for each."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from pgmdsl.compiler.elimination.treewidth import find_high_treewidth
from pgmdsl.compiler.factor_graph import FactorGraph, build_factor_graph
from pgmdsl.compiler.graph_structure import label_connected_components
from pgmdsl.errors import NoPossibleState
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.execution.plan_cache import PlanCache
from pgmdsl.inference.checks.feasibility import report_conflicts
from pgmdsl.inference.exact.elimination_plan import EliminationPlan, make_joint_factors
from pgmdsl.inference.method_registry import list_eligible_methods, select_method
from pgmdsl.inference.plan_rebinding import rebind_or_build
from pgmdsl.inference.solver import Solver
from pgmdsl.inference.table_request import HUGE_VARIABLE_COUNT, TableRequest
from pgmdsl.model.factors import UNOBSERVED, Mask, has_zeros, make_mask
from pgmdsl.model.model_definition import Condition, Model
from pgmdsl.model.query_joints import Joints
from pgmdsl.model.variables import REAL_DOMAIN, Ids

_SMALL_COMPONENT_ENTRIES = 2**16  # smaller components are eliminated together


@dataclass(frozen=True)
class Subproblem:
    """One or more connected components, and the solver for the discrete `joints` within them."""

    variables: Ids  # those that are neither fixed nor pruned
    joints: Joints
    solver: Solver | None = None  # None if there is no query target and log Z is expensive
    reason: str = "it contains no query target"
    objections: Mapping[str, str] = field(default_factory=dict)
    memory: float | None = None  # bytes of the memory limit that other subproblems leave

    @property
    def is_sampled(self) -> bool:
        return bool(self.solver and self.solver.method != "exact")


def plan_inference(
    model: Model,
    joints: Joints,
    is_drawing: bool,
    context: ExecutionContext,
    plans: PlanCache,
    conditions: Sequence[Condition] = (),
) -> list[Subproblem]:
    def build_plan() -> tuple[list[Subproblem], float]:
        if model.density or conditions:
            subproblems = [_plan_density(model, joints, list(conditions), is_drawing, context)]
        else:
            with report_conflicts(model, context):
                planned = list(_plan_tables(model, joints, is_drawing, context))
            # Exact subproblems go first, since a sampler may use all the remaining time.
            subproblems = sorted(planned, key=lambda p: p.is_sampled or not p.solver)
        return subproblems, sum(p.solver.bytes for p in subproblems if p.solver)

    key = joints.key, tuple(condition.text for condition in conditions), is_drawing
    return plans.get_plan(
        model, key, context, lambda: rebind_or_build(model, key, context, build_plan)
    )


def drop_fixed_marginals(model: Model, joints: Joints, keep_one: bool = False) -> Joints:
    """With `keep_one`, the first marginal stays if all are fixed."""
    is_free = model.fixed_states[joints.marginals] == UNOBSERVED
    is_free[:1] |= keep_one and not is_free.any()
    return joints if is_free.all() else Joints(joints.marginals[is_free], joints.joint_scopes)


def _plan_density(
    model: Model,
    joints: Joints,
    conditions: list[Condition],
    is_drawing: bool,
    context: ExecutionContext,
) -> Subproblem:
    # These import SciPy, which is slow.
    from pgmdsl.inference.checks import density_checks, numerical_errors
    from pgmdsl.inference.density_request import DensityRequest

    graph = density_checks.condition_and_validate(model, joints.variables, conditions, context)
    joints = drop_fixed_marginals(model, joints)
    with numerical_errors.translate_errors(graph, context):
        selection = select_method(DensityRequest(graph, joints, is_drawing, context))
    is_discrete = model.variables.domain_ids[joints.marginals] != REAL_DOMAIN
    joints = Joints(joints.marginals[is_discrete], joints.joint_scopes)
    return Subproblem(model.free_ids[graph.is_needed[model.free_ids]], joints, *selection)


def _plan_tables(
    model: Model, joints: Joints, is_drawing: bool, context: ExecutionContext
) -> Iterator[Subproblem]:
    joints = drop_fixed_marginals(model, joints, keep_one=True)
    graph = build_factor_graph(model, joints.variables)
    if graph.log_constant == -math.inf:
        raise NoPossibleState
    request = TableRequest(model, graph, joints, is_drawing, context, context.time_limit)
    methods, is_auto = list_eligible_methods(context.options), context.options.method == "auto"
    needs_draws = is_drawing or request.needs_sampler
    if not methods[0].splits_components or (is_auto and needs_draws and not graph.factors):
        yield _plan_component(request)
        return
    if not is_auto:
        methods[0].check_graph(request)
    elif (is_intractable := _find_high_treewidth(graph, joints, context)).any():
        is_remaining = make_mask(graph.free, graph.size) & ~is_intractable
        if not is_remaining.any():
            yield _plan_component(replace(request, is_high_treewidth=True))
            return
        intractable_joints, joints = joints.partition_by_mask(is_intractable)
        intractable_graph = graph.select_subgraph(is_intractable)
        yield _plan_component(
            replace(
                request, graph=intractable_graph, joints=intractable_joints, is_high_treewidth=True
            )
        )
        graph = replace(graph.select_subgraph(is_remaining), log_constant=graph.log_constant)
    solver = EliminationPlan(graph, None if needs_draws else joints, context, search_seconds=0)
    request = replace(request, graph=graph, joints=joints, initial_elimination=solver)
    components = [] if request.is_trivial else list(_split_components(graph, joints, solver))
    if len(components) < 2:
        yield _plan_component(request)
        return
    min_memory = context.memory_limit / len(components) / 2
    seconds = request.seconds / len(components)
    for i, (mask, joints) in enumerate(components):
        subgraph = replace(graph.select_subgraph(mask), log_constant=0 if i else graph.log_constant)
        subproblem = _plan_component(
            replace(request, graph=subgraph, joints=joints, seconds=seconds)
        )
        if subproblem.solver and (byte_count := subproblem.solver.bytes):  # these stay allocated
            subproblem = replace(subproblem, memory=context.memory_limit)
            context.memory_limit = max(min_memory, context.memory_limit - byte_count)
        yield subproblem


def _plan_component(request: TableRequest) -> Subproblem:
    if not len(request.joints) and not _is_log_z_cheap(request):
        return Subproblem(request.feasible_graph.free, request.joints)
    return Subproblem(request.graph.free, request.joints, *select_method(request))


def _is_log_z_cheap(request: TableRequest) -> bool:
    """Return whether a component with no query target is still worth solving."""
    if request.is_high_treewidth:
        return not request.graph.factors
    if request.is_trivial or not request.initial_elimination:
        return True
    return not request.is_drawing and (
        request.context.options.method == "exact"
        or request.elimination.seconds <= request.always_exact_seconds
    )


def _find_high_treewidth(graph: FactorGraph, joints: Joints, context: ExecutionContext) -> Mask:
    """Mask the large, high-treewidth components that do not justify a mini-bucket pilot run.

    A Bayes net or a graph with zeros justifies one, unless the model is huge.
    """
    is_positive_mrf = graph.find_undirected().any() and not has_zeros(graph.nodes + graph.factors)
    if not (is_positive_mrf or len(graph.free) > HUGE_VARIABLE_COUNT):
        return np.zeros(graph.size, bool)
    return find_high_treewidth(graph, context, make_joint_factors(graph, joints))


def _split_components(
    graph: FactorGraph, joints: Joints, initial_elimination: EliminationPlan
) -> Iterator[tuple[Mask, Joints]]:
    """Yield each large component, and the small ones together. A joint links its components."""
    component_ids = label_connected_components(
        graph.nodes + graph.factors + make_joint_factors(graph, joints), graph.size
    )
    order, is_free = initial_elimination.order, make_mask(graph.free, graph.size)
    is_large = (
        np.bincount(component_ids[order.variables], order.entries, graph.size)
        > _SMALL_COMPONENT_ENTRIES
    )
    is_large[component_ids[order.skipped]] = True
    labels = np.where(is_large[component_ids], component_ids, -1)
    first_label, *other_labels = np.unique(labels[is_free]).tolist() or [-1]
    subproblems = []
    for label in other_labels:
        part_joints, joints = joints.partition_by_mask(is_free & (labels == label))
        subproblems.append((labels == label, part_joints))
    yield (labels == first_label) | ~is_free, joints
    yield from subproblems
