"""Plans that draw parents before children: ancestral, likelihood weighting and rejection."""

from dataclasses import replace

import numpy as np

from pgmdsl.compiler.elimination.bucket_elimination import Buckets, Elimination
from pgmdsl.compiler.elimination.flat_factors import FlatFactors
from pgmdsl.compiler.elimination.order_search import find_bounded_order
from pgmdsl.compiler.factor_graph import FactorGraph
from pgmdsl.compiler.factor_merging import merge_factors
from pgmdsl.compiler.kernel_launcher import KernelLauncher
from pgmdsl.compiler.sampling_plan import Plan, make_uniform_tables
from pgmdsl.model.factors import (
    Factor,
    FactorGroup,
    Groups,
    group_factors,
    iter_factors,
    make_scope_mask,
)

_MAX_WEIGHT_ENTRIES = 256  # larger tables tighten the bound a little and slow every draw


def plan_ancestral(graph: FactorGraph) -> Plan:
    """Draw nodes from their CPTs and other variables uniformly, ignoring the factors."""
    undirected_ids = graph.sort_topologically(graph.find_undirected())
    conditionals = graph.nodes + make_uniform_tables(graph, undirected_ids)
    log_bound = graph.log_constant + float(np.log(graph.cardinalities[undirected_ids]).sum())
    return Plan("ancestral", graph, graph.free, conditionals, log_bound=log_bound)


def plan_weighting(graph: FactorGraph, launcher: KernelLauncher) -> Plan:
    """Plan likelihood weighting: ancestral draws, weighted by the factors."""
    proposal = plan_ancestral(graph)
    weights, log_bound = _bound_weights(graph, launcher)
    log_bound += proposal.log_bound
    return replace(proposal, method="importance", weights=weights, log_bound=log_bound)


def plan_rejection(weighting_plan: Plan) -> Plan:
    """Turn each weight into a Bernoulli variable with that probability; accept if all are 1."""
    accept_ids, accept_tables = np.zeros((0, 1), dtype=np.int64), []
    for group in weighting_plan.weights:
        ids = weighting_plan.graph.size + len(accept_ids) + np.arange(len(group))[:, None]
        with np.errstate(divide="ignore"):
            log_reject = np.log(-np.expm1(group.tables))
        tables = np.stack([log_reject, group.tables], axis=-1)
        accept_tables.append(FactorGroup(np.hstack([group.scopes, ids]), tables))
        accept_ids = np.vstack([accept_ids, ids])
    require_accept = FactorGroup(accept_ids, np.broadcast_to([-np.inf, 0.0], (len(accept_ids), 2)))
    return replace(
        weighting_plan,
        method="rejection",
        order=np.concatenate([weighting_plan.order, accept_ids[:, 0]]),
        conditionals=(*weighting_plan.conditionals, *accept_tables),
        weights=(require_accept,) if len(accept_ids) else (),
    )


def _bound_weights(graph: FactorGraph, launcher: KernelLauncher) -> tuple[Groups, float]:
    """Rewrite the factors as a constant times factors of at most 1.

    Maximising variables out brings the constant near the maximum weight of a draw. That sets the
    acceptance rate of rejection, and bounds the effect of an unseen draw on an estimate.
    """
    factors = FlatFactors(graph.factors, graph.cardinalities)
    order = find_bounded_order(
        factors, make_scope_mask(graph.factors, graph.size), _MAX_WEIGHT_ENTRIES, np.inf, launcher
    )
    maxima = Elimination(Buckets(factors, order, launcher), launcher, maximised_count=len(order))
    residual = maxima.collect_residual_factors()
    weights = [
        *iter_factors(maxima.compute_conditionals()),
        *(Factor(s, t - t.max()) for s, t in residual),
    ]
    return group_factors(merge_factors(weights, 32)), maxima.log_z + sum(
        float(t.max()) for _, t in residual
    )
