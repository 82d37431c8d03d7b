"""The text of `explain`."""

from collections.abc import Iterable, Iterator

import numpy as np

from pgmdsl.errors import format_list, sanitize_text
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.inference.checks.feasibility import report_conflicts
from pgmdsl.inference.inference_planning import Subproblem
from pgmdsl.inference.method_registry import get_methods
from pgmdsl.inference.plan_text import MAX_LISTED, list_slots, make_name_formatter
from pgmdsl.model.factors import UNOBSERVED, iter_factors, make_mask, select_by_child
from pgmdsl.model.model_definition import Model
from pgmdsl.model.variables import Ids


def describe_plan(model: Model, subproblems: list[Subproblem], context: ExecutionContext) -> str:
    lines = []
    for title, states in (("evidence", model.evidence), ("do", model.interventions)):
        if states:
            assignments = (model.variables.format_assignment(*pair) for pair in states.items())
            lines.append(f"{title}: {format_list(assignments, MAX_LISTED)}")
    pruned_ids = np.setdiff1d(model.free_ids, np.concatenate([p.variables for p in subproblems]))
    lines += list_slots("pruned", model, pruned_ids, " (the answer does not depend on them)")
    lines += describe_subproblems(model, subproblems, context)
    return "".join(f"{sanitize_text(line)}\n" for line in lines)


def get_kernel_source(subproblems: list[Subproblem]) -> str:
    """Return the source for the last subproblem with a solver, which is the least exact."""
    return [p.solver for p in subproblems if p.solver][-1].get_kernel_source()


def describe_subproblems(
    model: Model, subproblems: list[Subproblem], context: ExecutionContext
) -> Iterator[str]:
    with report_conflicts(model, context):
        for i, subproblem in enumerate(subproblems, 1):
            if len(subproblems) > 1:
                title = f"component {i} of {len(subproblems)}"
                yield from list_slots(title, model, subproblem.variables) or [title]
            yield from _describe_subproblem(model, subproblem, context)
    ids = np.concatenate([subproblem.variables for subproblem in subproblems])
    graphs = [p.solver.table_graph for p in subproblems if p.solver and p.solver.table_graph]
    if graphs and len(ids) <= MAX_LISTED:
        yield "Markov blankets:"
        format_names = make_name_formatter(model, graphs[0])
        for v, blanket in _find_blankets(model, ids[ids < len(model.variables)]).items():
            yield f"  {format_names([v])}: {format_names(sorted(blanket - {v}))}"


def _describe_subproblem(
    model: Model, subproblem: Subproblem, context: ExecutionContext
) -> Iterator[str]:
    if (solver := subproblem.solver) is None:
        yield from ("method: none", f"reason: {subproblem.reason}")
        return
    summary = get_methods()[solver.method].summary if solver.summary is None else solver.summary
    if summary:
        yield f"method: {solver.method}: {summary}"
    yield f"reason: {subproblem.reason}"
    for name, objection in subproblem.objections.items():
        if objection and objection not in subproblem.reason:
            yield f"not {name}: {objection}"
    if graph := solver.table_graph:
        format_names = make_name_formatter(model, graph)
        ids = subproblem.variables[subproblem.variables < len(model.variables)]
        if len(determined_ids := ids[graph.states[ids] != UNOBSERVED]):
            yield f"determined by zeros: {format_names(determined_ids)}"
        if len(graph.pruned_ids):
            yield f"with fewer possible states, marked * below: {format_names(graph.pruned_ids)}"
    yield from solver.describe_plan(model, context)


def _find_blankets(model: Model, ids: Ids) -> dict[int, set[int]]:
    """Use the full model, ignoring pruning and evidence. A gate is replaced by its inputs."""
    variable_count, circuit = len(model.variables), model.circuit
    is_hidden = np.arange(len(circuit.order)) >= variable_count
    parents = {
        scope[-1]: scope[:-1]
        for scope, _ in iter_factors(select_by_child(circuit.nodes, is_hidden))
    }

    def expand_gates(scope: Iterable[int]) -> set[int]:
        visited, stack = set[int](), list(scope)
        while stack:
            if (v := stack.pop()) not in visited:
                visited.add(v)
                stack += parents.get(v, ())
        return {v for v in visited if v < variable_count}

    nodes = select_by_child(
        circuit.nodes, ~is_hidden & ~make_mask(model.interventions, len(is_hidden))
    )
    is_relevant = make_mask(ids, len(is_hidden)) | is_hidden
    blankets = {v: set[int]() for v in ids.tolist()}
    for group in nodes + model.factors + model.log_factors:
        for scope in map(
            expand_gates, group.scopes[is_relevant[group.scopes].any(axis=1)].tolist()
        ):
            for v in scope & blankets.keys():
                blankets[v] |= scope
    return blankets
