"""Queries that need elimination: the MPE or marginal MAP, and the posterior as a Bayes net."""

import numpy as np

from pgmdsl.compiler.elimination.state_pruning import prune_states
from pgmdsl.compiler.factor_graph import build_factor_graph
from pgmdsl.errors import OptionError
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.execution.inference_options import Options
from pgmdsl.execution.memory_limits import format_byte_size
from pgmdsl.files import MAX_TEXT_BYTES
from pgmdsl.inference.checks.feasibility import (
    report_conflicts,
    require_low_treewidth,
    require_tables_fit,
)
from pgmdsl.inference.exact.elimination_plan import EliminationPlan
from pgmdsl.model.factors import UNOBSERVED, Factor, iter_factors, make_mask
from pgmdsl.model.model_definition import Assignment, Model
from pgmdsl.model.query_joints import NO_JOINTS
from pgmdsl.model.variables import Ids

_BYTES_PER_NUMBER = 26  # as text, with its share of brackets


def find_most_probable(
    model: Model, targets: Ids, context: ExecutionContext
) -> tuple[Assignment, float, float]:
    """Return the most probable joint state of `targets`, its log weight, and log Z.

    All other variables are summed out.
    """
    with report_conflicts(model, context):
        graph = prune_states(build_factor_graph(model, targets), context)
        hint = "Only elimination finds the most probable state"
        require_low_treewidth(graph, context, hint)
        is_target = is_maximised = make_mask(targets, graph.size - len(graph.pruned_ids))
        hidden_slice = slice(len(model.variables), len(is_maximised))
        if is_maximised[model.free_ids].all() and graph.is_deterministic[hidden_slice].all():
            is_maximised[hidden_slice] = True  # the targets determine them, so max equals sum
        is_maximised = np.concatenate([is_maximised, is_maximised[graph.pruned_ids]]) & make_mask(
            graph.free, graph.size
        )
        solver = EliminationPlan(graph, NO_JOINTS, context, is_last=is_maximised)
        if not is_target[model.free_ids].all():
            hint += ", and that of all the variables can need far less than that of a few"
        elif not graph.is_deterministic[hidden_slice].all():
            hint += (
                ", and a wide noisy gate that is not observed as absent needs a table of its causes"
            )
        require_tables_fit(solver, context, hint)
        log_z = graph.log_constant + solver.run_elimination(context).log_z
        maxima = solver.run_elimination(context, maximised_count=int(is_maximised.sum()))
        best_states = maxima.decode_best_states()
    assert best_states is not None
    states = np.where(graph.states == UNOBSERVED, best_states, graph.states).tolist()
    return {v: states[v] for v in targets.tolist()}, graph.log_constant + maxima.log_z, log_z


def build_posterior_network(model: Model, options: Options) -> list[Factor]:
    """Return a CPT for each free variable (last in its scope), in topological order."""
    with ExecutionContext(options) as context, report_conflicts(model, context):
        graph = build_factor_graph(model, np.arange(len(model.variables)))
        hint = "Only elimination gives the Bayes net"
        require_low_treewidth(graph.select_subgraph(graph.find_constrained()), context, hint)
        require_tables_fit(exact := EliminationPlan(graph, None, context), context, hint)
        if (byte_count := _BYTES_PER_NUMBER * exact.order.total_entries) > MAX_TEXT_BYTES:
            limit = f"a model file may have {MAX_TEXT_BYTES >> 20} MB"
            raise OptionError(
                f"the Bayes net would be about {format_byte_size(byte_count)} of text, and {limit}"
            )
        plan = exact.plan_draws(context)
    nodes = {}
    for scope, log_table in iter_factors(plan.conditionals):
        table = np.exp(log_table)
        table[table.sum(axis=-1) == 0] = 1 / log_table.shape[-1]  # impossible parent configurations
        nodes[scope[-1]] = Factor(scope, table)
    return [nodes[v] for v in plan.order.tolist()]
