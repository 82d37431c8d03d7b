"""Stopping rules for estimates, and messages for those that have not converged."""

import math

from pgmdsl.stats.probability_estimates import MAX_RHAT, Estimate

_EXTRA_PRECISION_LOOKUPS = 2**35  # a few seconds of sampling


def compute_target_half_width(tol: float, lookup_count: int) -> float:
    """Return the 95% interval half-width at which to stop, after `lookup_count` table lookups.

    At exactly `tol`, one probability in twenty would have a larger error, so the target is `tol /
    2` while the cost is low.
    """
    return tol / 2 if lookup_count < _EXTRA_PRECISION_LOOKUPS else tol


def describe_imprecision(estimate: Estimate, tol: float) -> str | None:
    if estimate.half_width <= tol:
        return None
    return (
        f"after {estimate.samples:,} draws the widest 95% interval is "
        f"±{estimate.half_width:.2g}, wider than tol={tol:g}"
    )


def describe_shortfall(draw_count: int, requested_count: int | None) -> str | None:
    if requested_count and draw_count < requested_count:
        return f"time ran out after {draw_count:,} of {requested_count:,} draws"
    return None


def describe_nonconvergence(estimate: Estimate) -> str | None:
    if estimate.rhat is None or estimate.is_converged:
        return None
    if math.isnan(estimate.rhat):
        deficiency = "few" if estimate.inconclusive_reason else "short"
        return f"the chains are too {deficiency} to assess convergence"
    if math.isinf(estimate.rhat):
        return "the chains disagree: they are stuck in different states"
    if estimate.rhat > MAX_RHAT:
        return f"the chains disagree: R-hat is {estimate.rhat:.3f}, above {MAX_RHAT}"
    if estimate.has_drift:
        return "the chains disagree: some are offset from the others, or all are still drifting"
    cause = estimate.inconclusive_reason or "parallel tempering made too few round trips"
    return f"the chains agree, but may all have missed a mode: {cause}"
