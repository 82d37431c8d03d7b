"""Formatting of the variables and plans that `explain` lists."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice

import numpy as np

from pgmdsl.compiler.factor_graph import FactorGraph
from pgmdsl.compiler.sampling_plan import Plan
from pgmdsl.errors import format_list
from pgmdsl.io.pgm.factor_writer import format_reference
from pgmdsl.model.model_definition import Model
from pgmdsl.model.variables import Ids

MAX_LISTED = 2000

NameFormatter = Callable[[Iterable[int]], str]


def make_name_formatter(model: Model, graph: FactorGraph) -> NameFormatter:
    """Return a formatter of ids. A star marks a variable reduced to its feasible states."""
    variables = model.variables
    original_ids = dict(enumerate(graph.pruned_ids.tolist(), graph.size - len(graph.pruned_ids)))

    def format_name(v: int) -> str:
        if v in original_ids:
            return f"{format_name(original_ids[v])}*"
        return (
            format_reference(variables, v) if v < len(variables) else f"hidden_{v - len(variables)}"
        )

    return lambda ids: format_list(map(format_name, ids), MAX_LISTED) or "nothing"


def list_slots(title: str, model: Model, slots: Ids, suffix: str = "") -> list[str]:
    """Return a line that names the variables among `slots`, or no line if there is none."""
    names = model.variables.names.get_names(np.sort(slots[slots < len(model.variables)]))
    return [f"{title}: {format_list(names, MAX_LISTED)}{suffix}"] if names else []


def describe_sampling_plan(plan: Plan, format_names: NameFormatter) -> Iterator[str]:
    graph = plan.graph
    yield f"order: {format_names(plan.order[plan.order < graph.size])}"
    if graph.factors:
        scopes = (scope for group in graph.factors for scope in group.scopes)
        ellipsis = "; ..." * (sum(map(len, graph.factors)) > MAX_LISTED)
        yield f"weights on: {'; '.join(map(format_names, islice(scopes, MAX_LISTED)))}{ellipsis}"
    if len(plan.split_ids):
        yield f"split into mini-buckets: {format_names(plan.split_ids)}"
