"""A pilot run that tests whether likelihood weighting covers the posterior.

A region that all n draws miss has a prior probability below about 3 / n. If the mean weight is near
the maximum possible, then its posterior probability is small too.
"""

import math

import numpy as np

from pgmdsl.compiler import cost_model
from pgmdsl.errors import NotConverged
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.inference.importance.continuous_forward import (
    MIN_WEIGHT_RATIO,
    REPLICATES,
    DrawStream,
    ForwardPlan,
)
from pgmdsl.inference.prediction.subnetwork import is_directed
from pgmdsl.io.network import GaussianCpd, extract_cpds
from pgmdsl.model.continuous.stages import LOG_GAMMA
from pgmdsl.model.model_definition import Model
from pgmdsl.model.variables import REAL_DOMAIN

_PILOT_DRAWS = 2**14
_MIN_VAGUE_RATIO = 2e-4  # the smallest that the pilot run can measure
_VAGUE_SHAPE = 0.1


def measure_weight_ratio(model: Model, plan: ForwardPlan, context: ExecutionContext) -> float:
    """Return the mean weight over the maximum possible, from a pilot run with a fixed seed.

    Return 0 if no bound is known, or if MCMC is the better method.
    """
    stream = DrawStream(plan, context, np.random.default_rng(0).bit_generator.random_raw(2))
    min_ratio = MIN_WEIGHT_RATIO
    if _has_vague_prior(plan):  # chains cross its many orders of magnitude slowly
        affordable_ratio = cost_model.estimate_sampling_seconds(
            stream.draw_cost / context.options.tol**2
        ) / (context.time_limit / 2)
        min_ratio = min(MIN_WEIGHT_RATIO, max(_MIN_VAGUE_RATIO, affordable_ratio))
    draw_count = min(_PILOT_DRAWS, max(REPLICATES, 2**28 // stream.draw_cost))
    try:
        with context.disable_remote():
            log_weights = np.concatenate(
                [batch.log_weights for batch in stream.iter_batches(draw_count)]
            )
    except NotConverged:  # overflow in the prior's tail, which chains may never visit
        return 0
    max_log_weight = float(log_weights.max())
    if (
        max_log_weight == -math.inf
        or (ratio := float(np.exp(log_weights - max_log_weight).mean())) < min_ratio
    ):
        return 0
    assert plan.log_constant is not None
    ratio *= math.exp(min(0, max_log_weight + plan.log_constant - _compute_log_weight_bound(model)))
    return ratio if ratio >= min_ratio else 0


def _has_vague_prior(plan: ForwardPlan) -> bool:
    """Return whether a gamma or beta that the evidence depends on has a small, constant shape."""
    graph = plan.graph
    return any(
        (
            graph.is_constrained[stage.outputs] & (graph.values[stage.slots[:, 0]] < _VAGUE_SHAPE)
        ).any()
        for stage in graph.density.sums + graph.density.draws
        if stage.form == LOG_GAMMA
    )


def _compute_log_weight_bound(model: Model) -> float:
    """An observed discrete node has weight at most 1, and a normal at most its peak density."""
    if not is_directed(model):
        return math.inf
    observed_ids = {v for v in model.evidence if model.variables.domain_ids[v] == REAL_DOMAIN}
    log_peaks = (
        -math.log(2 * math.pi * node.variances.min()) / 2
        if isinstance(node, GaussianCpd)
        else math.inf
        for node in (extract_cpds(model) if observed_ids else ())
        if node.child in observed_ids
    )
    likelihood_bounds = (np.log(group.flat.max(axis=1)).sum() for group in model.likelihoods)
    return float(sum(log_peaks) + sum(likelihood_bounds))
