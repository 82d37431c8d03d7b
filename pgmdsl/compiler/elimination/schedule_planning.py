"""Precompiling an elimination into a schedule that is valid for any observed states."""

import math
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from pgmdsl.compiler.elimination.flat_factors import FlatFactors
from pgmdsl.compiler.elimination.schedule_layout import build_schedule
from pgmdsl.compiler.elimination.schedule_ordering import ScheduleLimits, build_bucket_tree
from pgmdsl.compiler.factor_graph import FactorGraph
from pgmdsl.compiler.forward_planning import plan_ancestral
from pgmdsl.compiler.kernel_launcher import KernelLauncher
from pgmdsl.compiler.sampling_plan import Plan
from pgmdsl.compiler.structure_cache import get_by_structure
from pgmdsl.kernels.elimination.elimination_arrays import ClusterTree
from pgmdsl.kernels.elimination.schedule_arrays import (
    MIN_WEIGHT,
    EliminationSchedule,
)
from pgmdsl.model.factors import (
    Factor,
    FactorGroup,
    Groups,
    Table,
    group_factors,
    make_mask,
    select_by_child,
)
from pgmdsl.model.index_arrays import concatenate_flat
from pgmdsl.model.query_joints import Joints
from pgmdsl.model.variables import Ids

_MAX_JOINT_ENTRIES = 2**16


@dataclass(frozen=True, eq=False)
class SchedulePlan:
    """`schedule` and `tree` are shared by all models of one structure."""

    schedule: EliminationSchedule
    tree: ClusterTree
    graph: FactorGraph
    observed: Ids
    weights: Table  # of the factors
    log_constant: float

    @property
    def product_entries(self) -> int:
        return int(self.schedule.products["states"] @ self.schedule.products["rows"])

    @property
    def bytes(self) -> int:
        """The size of the schedule and of one thread's weights and beliefs."""
        belief_count = self.schedule.joint_offsets[-1] + self.schedule.products["rows"].sum()
        return self.schedule.offsets.nbytes + 16 * (int(belief_count) + len(self.weights))


def plan_schedule(
    graph: FactorGraph,
    observed: Ids,
    joints: Joints | None,
    launcher: KernelLauncher,
    limits: ScheduleLimits,
) -> SchedulePlan | None:
    """Plan for the query `joints`, or for draws if it is None. `graph` must be unsliced.

    Returns None if `graph` exceeds `limits` or the range of its weights is too wide.
    """
    sizes, is_free = graph.cardinalities, make_mask(graph.free, graph.size)
    if joints is None:
        is_free &= graph.find_constrained() | graph.find_undirected()
    elif sum(math.prod(sizes[list(j)].tolist()) for j in joints.joint_scopes) > _MAX_JOINT_ENTRIES:
        return None
    groups = graph.nodes + graph.factors if joints else graph.select_tables(is_free)
    query_groups = _make_query_factors(joints, sizes) if joints else ()
    if sum(group.tables.size for group in groups + query_groups) > limits.table_entries:
        return None
    flat, joint_count = FlatFactors(query_groups + groups, sizes), len(joints or ())
    log_weights = concatenate_flat([group.tables for group in flat.groups], np.float64)
    maxima = (
        np.maximum.reduceat(log_weights, flat.tables["start"]) if len(log_weights) else log_weights
    )
    if not np.isfinite(maxima).all():
        return None
    log_weights -= maxima.repeat(flat.tables["size"])
    if ((log_weights < math.log(MIN_WEIGHT)) & (log_weights > -math.inf)).any():
        return None

    def build_structure() -> tuple[tuple[EliminationSchedule, ClusterTree] | None, float]:
        tree = build_bucket_tree(flat, is_free, joint_count, limits, launcher)
        if tree is None or not (
            schedule := build_schedule(tree, flat, joint_count, observed, limits.offsets, launcher)
        ):
            return None, 0
        return (schedule, tree), sum(array.nbytes for array in (*schedule, *tree))

    inputs = "schedule", *flat.structure, is_free, observed, joint_count, limits
    if (structure := get_by_structure(inputs, build_structure)) is None:
        return None
    weights = np.exp(log_weights[flat.tables["size"][:joint_count].sum() :])
    return SchedulePlan(
        *structure, graph, observed, weights, float(graph.log_constant + maxima.sum())
    )


def _make_query_factors(joints: Joints, sizes: Ids) -> Groups:
    """Return a table of ones per joint, in order. Its belief will be the joint's distribution."""
    scopes = [*((v,) for v in joints.marginals.tolist()), *joints.joint_scopes]
    shapes = [(k,) for k in sizes[joints.marginals].tolist()]
    shapes += (tuple(sizes[list(joint)].tolist()) for joint in joints.joint_scopes)
    runs = groupby(zip(shapes, scopes, strict=True), key=lambda pair: pair[0])
    ids = ((shape, np.array([scope for _, scope in run], np.int64)) for shape, run in runs)
    return tuple(
        FactorGroup(group_scopes, np.zeros((len(group_scopes), *shape)))
        for shape, group_scopes in ids
    )


def plan_schedule_draws(graph: FactorGraph, tree: ClusterTree) -> Plan:
    """Plan chain-rule draws, with tables of ones for the schedule to fill.

    The nodes that are drawn forward keep their observed parents.
    """
    if not len(tree.clusters):
        return plan_ancestral(graph)
    order, messages = tree.clusters["variable"], tree.tables[tree.clusters["message"]]
    ends = zip(order.tolist(), messages[["first_axis", "end_axis"]].tolist(), strict=True)
    scopes = ((*tree.axes[first:end].tolist(), v) for v, (first, end) in ends)
    tables = group_factors(Factor(s, np.zeros(graph.cardinalities[list(s)])) for s in scopes)
    is_forward = ~make_mask(order, graph.size)
    draw_order = np.concatenate([order[::-1], graph.sort_topologically(is_forward)])
    return Plan("exact", graph, draw_order, tables + select_by_child(graph.nodes, is_forward))
