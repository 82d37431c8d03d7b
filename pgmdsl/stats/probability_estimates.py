"""Probabilities, standard errors, R-hat and effective sample size, from counts alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pgmdsl.stats.moment_estimates import Floats as Floats
from pgmdsl.stats.moment_estimates import Moments

Z_95 = 1.96
MAX_RHAT = 1.05
MIN_ROUND_TRIPS = 2
_SIGNIFICANT_Z = 5  # standard errors, since there may be thousands of cells
_FALSE_ALARM_RATE = 0.004  # the rate that _SIGNIFICANT_Z gives for a thousand cells
# the smallest drift, or spread of persistent chain offsets, that delays convergence
_MIN_DRIFT = 0.001
_CHUNK_SIZE = 2**16  # counts processed together, to stay in cache
_ROUNDING_ERROR = 1e-6  # of a probability averaged in float32


@dataclass(frozen=True, eq=False)
class Estimate:
    probabilities: Floats  # by cell
    stderr: Floats
    samples: int
    ess: float
    rhat: float | None = None  # None for independent draws; NaN if the chains are too short
    log_z: float | None = None
    has_drift: bool = False  # whether chains have persistent offsets, or drift together
    round_trips: float = math.inf  # under tempering: mean round trips per temperature ladder
    inconclusive_reason: str | None = None  # why the diagnostics cannot establish convergence
    moments: Moments | None = None  # of continuous variables

    @property
    def half_width(self) -> float:
        """Half the width of the widest 95% interval; for a mean, in standard deviations."""
        return Z_95 * float(
            self.stderr.max(initial=self.moments.max_relative_error if self.moments else 0)
        )

    @property
    def is_converged(self) -> bool:
        is_mixed = (
            not (self.has_drift or self.inconclusive_reason) and self.round_trips >= MIN_ROUND_TRIPS
        )
        return self.rhat is None or (self.rhat <= MAX_RHAT and is_mixed)

    @property
    def growth_to_converge(self) -> float:
        """The factor by which the chains must lengthen, if their differences fall as 1 / length."""
        round_trip_growth = MIN_ROUND_TRIPS / max(self.round_trips, 0.01)
        return max(2, round_trip_growth, ((self.rhat or 1) ** 2 - 1) / (MAX_RHAT**2 - 1))


def make_empty_estimate(draw_count: int, ess: float) -> Estimate:
    """Describe draws that were recorded but not counted."""
    return Estimate(np.zeros(0), np.zeros(0), draw_count, ess)


def normalise_estimate(estimate: Estimate, offsets: NDArray[np.int64]) -> Estimate:
    """Scale the cells between consecutive `offsets` to sum to 1."""
    p = estimate.probabilities.copy()
    covered_cells = p[: offsets[-1]]
    covered_cells /= np.add.reduceat(covered_cells, offsets[:-1]).repeat(np.diff(offsets))
    return replace(estimate, probabilities=p)


def concatenate_estimates(parts: Sequence[Estimate]) -> Estimate:
    """Concatenate the cells of independent `parts`, and take the worst of each diagnostic."""
    log_zs = [part.log_z for part in parts if part.log_z is not None]
    return Estimate(
        np.concatenate([part.probabilities for part in parts]),
        np.concatenate([part.stderr for part in parts]),
        samples=min((part.samples for part in parts if part.ess < math.inf), default=0),
        ess=min(part.ess for part in parts),
        rhat=max((part.rhat for part in parts if part.rhat is not None), default=None),
        log_z=sum(log_zs) if len(log_zs) == len(parts) else None,
    )


def compute_stderr(variance: Floats, max_draw_fraction: float) -> Floats:
    """`max_draw_fraction` is the largest fraction of the estimate that one draw could contribute.

    An event not seen in n draws may still have probability 3/n, so its error is never zero.
    """
    return np.minimum(np.hypot(np.sqrt(np.maximum(variance, 0)), 3 / Z_95 * max_draw_fraction), 0.5)


def compute_weighted_proportions(
    cells: Floats, total: float, square_total: float
) -> tuple[Floats, Floats]:
    """Return each cell's proportion of the total weight, and its variance by the delta method.

    `cells` has a row for the sums of the weights, and one for the sums of their squares.
    """
    p = cells[0] / total
    return p, (cells[1] * (1 - 2 * p) + square_total * p**2) / total**2


def estimate_from_weights(
    sums: Floats, draw_count: int, max_log_weight: float, log_z: float
) -> Estimate:
    """`sums` holds each cell's total weight and total squared weight; cell 0 holds every draw.

    No draw's weight can exceed exp(max_log_weight), on the scale of `sums`.
    """
    total, square_total = sums[:, 0]
    p, variance = compute_weighted_proportions(sums[:, 1:], total, square_total)
    max_draw_fraction = math.exp(min(0, max_log_weight - math.log(total)))
    return Estimate(
        p,
        compute_stderr(variance, max_draw_fraction),
        draw_count,
        total**2 / square_total,
        log_z=log_z,
    )


def estimate_from_replicates(sums: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return weighted means and variances from `sums[cell, replicate]` and `weights[replicate]`."""
    means = sums.sum(axis=1) / weights.sum()
    replicate_count = max(int(np.count_nonzero(weights)), 2)
    residuals = (sums - means[:, None] * weights) / weights.sum()
    return means, np.einsum("ij,ij->i", residuals, residuals) * replicate_count / (
        replicate_count - 1
    )


def estimate_required_draws(tol: float, efficiency: float, log_max_ratio: float) -> float:
    """`efficiency` is the ESS per draw, and `log_max_ratio` is ln(maximum weight / mean weight)."""
    return (Z_95 / 2 / tol) ** 2 / efficiency + 3 / tol * math.exp(min(log_max_ratio, 600))


def estimate_from_chains(
    counts: Sequence[Floats],
    lengths: Sequence[int],
    used_chains: int,
    cell_count: int,
    squares: Floats | None = None,
) -> Estimate:
    """`counts[half][cell, chain]` came from `lengths[half]` draws of each independent chain.

    The first `used_chains` chains estimate the first `cell_count` cells. All chains go into the
    standard error, and all cells into the diagnostics. A cell that is not a count needs the mean of
    its squares, in `squares[half, cell]`, and a scale of about 1.
    """
    length, chain_count = sum(lengths), counts[0].shape[1]
    halves = _SplitChainMoments(counts, lengths, squares)
    fractions = np.array(lengths) / length
    means = fractions @ halves.means
    chain_variance = fractions**2 @ halves.variances + 2 * fractions.prod() * halves.covariance
    variance = (fractions @ halves.squares - means**2)[:cell_count]
    chain_variance = chain_variance[:cell_count]
    is_varying = (chain_variance > 0) & (variance > _ROUNDING_ERROR)
    ess = used_chains * float(
        np.clip((variance[is_varying] / chain_variance[is_varying]).min(initial=length), 1, length)
    )
    ess = ess if chain_count > 1 else 1.0  # one chain gives no evidence of a larger ESS
    rhat, has_drift = max(halves.compute_rhat(), 1.0), halves.has_drift()
    # More chains do not average away the offsets that persist from their initial states.
    offset_variance = (
        0 if rhat <= MAX_RHAT and not has_drift else np.maximum(halves.covariance[:cell_count], 0)
    )
    stderr = compute_stderr(
        chain_variance / used_chains + offset_variance + (_ROUNDING_ERROR * variance) ** 2, 1 / ess
    )
    if used_chains < chain_count:
        means[:cell_count] = (
            sum(half[:cell_count, :used_chains].mean(axis=1, dtype=np.float64) for half in counts)
            / length
        )
    return Estimate(
        means[:cell_count], stderr, used_chains * length, ess, rhat, has_drift=has_drift
    )


def add_log_weight_diagnostics(
    estimate: Estimate, sums: Sequence[Floats], lengths: Sequence[int], used_chains: int | None
) -> Estimate:
    """Also test convergence on the log weights, from `sums[half][exponent - 1, chain]`.

    In a large model, a slow global drift can be too small to detect at any one variable. If
    `used_chains` is given, it also lowers the ESS, to that of joint draws from that many chains.
    """
    n, chain_count = np.array(lengths)[:, None], sums[0].shape[1]
    if n.min() < 2 or chain_count < 2:
        return estimate
    means, squares = np.stack(sums, axis=1) / n
    noise = 1e-4 + 1e-13 * float(squares.max())  # rounding error
    within = max(float(((squares - means**2) * n / (n - 1)).mean()), 0) + noise
    rhat = math.sqrt(1 - float((1 / n).mean()) + float(means.var(ddof=1)) / within)
    changes = means[1] - means[0]
    threshold = (
        _compute_critical_value(1, chain_count)
        * float(changes.std(ddof=1))
        / math.sqrt(chain_count)
    )
    has_drift = abs(changes.mean()) > max(threshold, 0.1 * math.sqrt(within))
    ess_per_chain = within / (
        float(np.average(means, axis=0, weights=n[:, 0]).var(ddof=1)) + noise / n.sum()
    )
    return replace(
        estimate,
        rhat=max(estimate.rhat or 1, rhat),
        has_drift=estimate.has_drift or has_drift,
        # Log weights are computed for only some sweeps; independence among those does not bound the
        # ESS.
        ess=min(estimate.ess, used_chains * max(ess_per_chain, 1))
        if used_chains and ess_per_chain < n.sum() / 2
        else estimate.ess,
    )


def _compute_critical_value(cell_count: int, chain_count: int) -> float:
    """Return a threshold in standard errors, larger for more cells and for fewer chains."""
    tail = (chain_count - 1) * math.expm1(
        2 * math.log(max(cell_count, 1) / _FALSE_ALARM_RATE) / (chain_count - 1)
    )
    return max(_SIGNIFICANT_Z, math.sqrt(tail))


class _SplitChainMoments:
    """Moments across the chains of each cell's mean in each half of a run."""

    def __init__(
        self, counts: Sequence[Floats], lengths: Sequence[int], squares: Floats | None
    ) -> None:
        self.lengths, self.chain_count = np.array(lengths), counts[0].shape[1]
        self.means, moments = np.empty((2, len(counts[0]))), np.empty((3, len(counts[0])))
        chunk_size = 1 + _CHUNK_SIZE // self.chain_count
        for cells in (
            slice(start, start + chunk_size) for start in range(0, len(counts[0]), chunk_size)
        ):
            pairs = zip(counts, lengths, strict=True)
            early, late = (np.divide(half[cells], max(n, 1), dtype=np.float64) for half, n in pairs)
            self.means[:, cells] = early.mean(axis=1), late.mean(axis=1)
            early -= self.means[0, cells, None]
            late -= self.means[1, cells, None]
            products = (early, early), (late, late), (early, late)
            moments[:, cells] = [np.einsum("ij,ij->i", a, b) for a, b in products]
        moments /= max(self.chain_count - 1, 1)
        self.variances, self.covariance = moments[:2], moments[2]
        self.squares = self.means if squares is None else squares

    def compute_rhat(self) -> float:
        """Return the largest split R-hat of any cell; infinite if chains are stuck in different
        states.
        """
        if self.lengths.min() < 2 or self.chain_count < 2:
            return math.nan
        n, chain_count = self.lengths[:, None], self.chain_count
        squares = self.variances * (chain_count - 1) / chain_count
        within = ((self.squares - self.means**2 - squares) * (n / (n - 1))).mean(axis=0)
        between = (
            (squares.mean(axis=0) + self.means.var(axis=0))
            * 2
            * chain_count
            / (2 * chain_count - 1)
        )
        is_varying = between > _ROUNDING_ERROR**2
        with np.errstate(divide="ignore"):
            ratios = between[is_varying] / np.where(within > 1e-14, within, 0)[is_varying]
        return math.sqrt(1 - (1 / n).mean() + ratios.max()) if is_varying.any() else 1.0

    def has_drift(self) -> bool:
        """Return whether a chain's first half predicts its second, or the halves' means differ.

        R-hat misses both when they affect only a few of the chains.
        """
        if self.lengths.min() < 2 or self.chain_count < 2:
            return False
        threshold = _SIGNIFICANT_Z * np.sqrt(self.variances.prod(axis=0) / self.chain_count)
        change_variance = np.maximum(self.variances.sum(axis=0) - 2 * self.covariance, 0)
        drift = np.abs(np.diff(self.means, axis=0))
        noise = np.sqrt(change_variance / self.chain_count)
        has_offset = self.covariance > np.maximum(threshold, 10 * _MIN_DRIFT**2)
        critical_value = _compute_critical_value(len(noise), self.chain_count)
        return bool((has_offset | (drift > np.maximum(critical_value * noise, _MIN_DRIFT))).any())
