"""Exact inference by variable elimination, with the cost known before any table is allocated."""

import math

import numpy as np

from pgmdsl.compiler import cost_model
from pgmdsl.compiler.elimination.bucket_elimination import Buckets, Elimination
from pgmdsl.compiler.elimination.chain_rule_planning import (
    plan_chain_rule,
    select_elimination_factors,
)
from pgmdsl.compiler.elimination.flat_factors import FlatFactors
from pgmdsl.compiler.elimination.order_search import assign_stages, find_best_order
from pgmdsl.compiler.factor_graph import FactorGraph
from pgmdsl.compiler.sampling_plan import Plan
from pgmdsl.errors import NoPossibleState
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.model.factors import UNOBSERVED, FactorGroup, Groups, Mask, make_mask
from pgmdsl.model.index_arrays import concatenate_flat, concatenate_ranges
from pgmdsl.model.query_joints import Joints
from pgmdsl.stats.probability_estimates import Estimate

_MAX_SEARCH_SECONDS = 1.0


def make_joint_factors(graph: FactorGraph, joints: Joints) -> Groups:
    """Return a table of ones over each joint's free variables. Its belief is their marginal."""
    scopes = ([v for v in joint if graph.states[v] == UNOBSERVED] for joint in joints.joint_scopes)
    return tuple(
        FactorGroup(np.array([scope], np.int64), np.zeros((1, *graph.cardinalities[scope])))
        for scope in scopes
    )


class EliminationPlan:
    """An elimination order for a query of `joints`, or for draws if `joints` is None.

    `search_seconds` limits the order search. Variables in the mask `is_last` are eliminated last.
    """

    def __init__(
        self,
        graph: FactorGraph,
        joints: Joints | None,
        context: ExecutionContext,
        search_seconds: float = _MAX_SEARCH_SECONDS,
        is_last: Mask | None = None,
    ) -> None:
        self.graph, self.joints = graph, joints
        if joints is None:
            self.factors, variables = select_elimination_factors(graph)
        else:
            self._joint_factors = make_joint_factors(graph, joints)
            variables = make_mask(graph.free, graph.size)
            self.factors = FlatFactors(
                graph.nodes + graph.factors + self._joint_factors, graph.cardinalities
            )
        is_drawing, search_seconds = joints is None, min(search_seconds, _MAX_SEARCH_SECONDS)
        max_entries = (
            context.memory_limit / cost_model.estimate_table_bytes(0.5, is_drawing)
            if search_seconds
            else 0
        )
        self.order = order = find_best_order(
            self.factors,
            assign_stages(variables, is_last),
            context,
            max_entries,
            search_seconds,
            graph.is_deterministic,
        )
        message_entries = float((order.entries / graph.cardinalities[order.variables]).sum())
        self.bytes = (
            math.inf
            if len(order.skipped)
            else cost_model.estimate_table_bytes(message_entries, is_drawing * order.total_entries)
        )
        self.fits_in_memory = (
            context.fits_in_memory(self.bytes)
            and order.entries.max(initial=0) <= Buckets.entry_limit
        )
        self.seconds = math.inf
        if self.fits_in_memory:
            self.buckets = Buckets(self.factors, order.variables, context)
            self.seconds = self.buckets.seconds + is_drawing * cost_model.estimate_packing_seconds(
                order.total_entries
            )

    def run_elimination(self, context: ExecutionContext, maximised_count: int = 0) -> Elimination:
        elimination = Elimination(self.buckets, context, maximised_count)
        if self.graph.log_constant + elimination.log_z == -math.inf:
            raise NoPossibleState
        return elimination

    def plan_draws(self, context: ExecutionContext) -> Plan:
        return plan_chain_rule("exact", self.graph, self.run_elimination(context))

    def compute_estimate(self, context: ExecutionContext) -> Estimate:
        assert self.joints is not None
        graph, elimination = self.graph, self.run_elimination(context)
        marginals, joint_marginals = elimination.compute_marginals(
            joint_count=len(self._joint_factors)
        )
        sizes, states = graph.cardinalities, graph.states
        offsets, is_fixed = sizes.cumsum() - sizes, states != UNOBSERVED
        marginals[(offsets + states)[is_fixed]] = 1
        cells = [
            marginals[
                concatenate_ranges(offsets[self.joints.marginals], sizes[self.joints.marginals])
            ]
        ]
        for joint, group in zip(self.joints.joint_scopes, self._joint_factors, strict=True):
            cells.append(np.zeros(sizes[list(joint)]))
            index = tuple(states[v] if is_fixed[v] else slice(None) for v in joint)
            cells[-1][index] = joint_marginals[: group.tables.size].reshape(group.shape)
            joint_marginals = joint_marginals[group.tables.size :]
        p, log_z = concatenate_flat(cells, np.float64), graph.log_constant + elimination.log_z
        return Estimate(p, np.zeros(len(p)), samples=0, ess=math.inf, log_z=log_z)
