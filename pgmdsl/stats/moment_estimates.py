"""Means, standard deviations and quantiles, with their standard errors."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
RowIndices = NDArray[np.int64]

# an sd needs fourth moments to be precise, so its interval may be this much wider
_SD_TOLERANCE_FACTOR = 4
_SORT_CHUNK_SIZE = 2**22  # values sorted at once


class Quantiles(Protocol):
    def compute_quantiles(self, levels: Floats, rows: RowIndices) -> tuple[Floats, Floats]:
        """Return the quantiles and their standard errors, each as [level, row]."""


@dataclass(frozen=True, eq=False)
class Moments:
    mean: Floats
    sd: Floats
    mean_error: Floats
    sd_error: Floats
    quantiles: Quantiles

    @property
    def max_relative_error(self) -> float:
        """The largest standard error, in standard deviations."""
        errors = np.maximum(self.mean_error, self.sd_error / _SD_TOLERANCE_FACTOR)
        relative = np.where(errors > 0, np.inf, 0.0)  # for draws that were all equal
        with np.errstate(over="ignore"):
            return float(np.divide(errors, self.sd, out=relative, where=self.sd > 0).max(initial=0))


def compute_normal_cdf(z: Floats) -> Floats:
    from scipy.special import ndtr

    return np.asarray(ndtr(z))


@dataclass(frozen=True, eq=False)
class NormalQuantiles:
    """One normal per row, with the standard errors of its mean and sd."""

    mean: Floats
    sd: Floats
    mean_error: Floats
    sd_error: Floats

    def compute_quantiles(self, levels: Floats, rows: RowIndices) -> tuple[Floats, Floats]:
        z = np.array([NormalDist().inv_cdf(level) for level in levels.tolist()])[:, None]
        return self.mean[rows] + z * self.sd[rows], np.hypot(
            self.mean_error[rows], z * self.sd_error[rows]
        )


@dataclass(frozen=True, eq=False)
class NormalMixtures:
    """Row `r` mixes the normals from `offsets[r]`; `errors` are the weights' standard errors."""

    offsets: RowIndices
    weights: Floats
    errors: Floats
    means: Floats
    sds: Floats

    def _sum_by_row(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self.offsets[:-1])

    def _repeat_by_component(self, values: Floats) -> Floats:
        return values.repeat(np.diff(self.offsets))

    def compute_moments(self) -> Moments:
        """Add the weights' errors linearly, since their correlations are unknown."""
        mean = self._sum_by_row(self.weights * self.means)
        deviations = self.means - self._repeat_by_component(mean)
        squares = self.sds**2 + deviations**2
        sd = np.sqrt(self._sum_by_row(self.weights * squares))
        variance_error = self._sum_by_row(
            self.errors * np.abs(squares - self._repeat_by_component(sd**2))
        )
        errors = (
            self._sum_by_row(self.errors * np.abs(deviations)),
            np.divide(variance_error, 2 * sd, out=0 * sd, where=sd > 0),
        )
        return Moments(
            mean,
            sd,
            *errors,
            NormalQuantiles(mean, sd, *errors) if len(mean) == len(self.means) else self,
        )

    def compute_quantiles(self, levels: Floats, rows: RowIndices) -> tuple[Floats, Floats]:
        counts = np.diff(self.offsets)[rows]
        offsets = np.append(0, counts.cumsum())
        component_ids = (self.offsets[rows] - offsets[:-1]).repeat(counts) + np.arange(offsets[-1])
        subset = NormalMixtures(
            offsets, *(x[component_ids] for x in (self.weights, self.errors, self.means, self.sds))
        )
        results = np.array(
            [
                subset._compute_quantile_and_error(np.full(len(rows), level))
                for level in levels.tolist()
            ]
        )
        return results[:, 0], results[:, 1]

    def _compute_quantile_and_error(self, levels: Floats) -> tuple[Floats, Floats]:
        quantiles = self._invert_cdf(levels)
        if not self.errors.any():
            return quantiles, 0 * quantiles
        cdf_error = self._sum_by_row(
            self.errors
            * np.abs(self._compute_component_cdfs(quantiles) - self._repeat_by_component(levels))
        )
        return quantiles, (
            self._invert_cdf(levels + cdf_error) - self._invert_cdf(levels - cdf_error)
        ) / 2

    def _compute_component_cdfs(self, x: Floats) -> Floats:
        deviations = self._repeat_by_component(x) - self.means
        return compute_normal_cdf(
            np.divide(
                deviations,
                self.sds,
                out=np.where(deviations < 0, -np.inf, np.inf),
                where=self.sds > 0,
            )
        )

    def _invert_cdf(self, levels: Floats) -> Floats:
        """Use bisection."""
        low = np.minimum.reduceat(self.means - 10 * self.sds, self.offsets[:-1])
        high = np.maximum.reduceat(self.means + 10 * self.sds, self.offsets[:-1])
        for _ in range(80):
            middle = (low + high) / 2
            is_below = (
                self._sum_by_row(self.weights * self._compute_component_cdfs(middle)) < levels
            )
            low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
        return high


@dataclass(frozen=True, eq=False)
class EmpiricalQuantiles:
    """`draws[row, draw, replicate]`, where the replicates are independent chains or streams."""

    draws: Floats
    weights: Floats | None = None  # [draw, replicate]

    def compute_quantiles(self, levels: Floats, rows: RowIndices) -> tuple[Floats, Floats]:
        chunks = np.array_split(
            rows, min(len(rows), 1 + len(rows) * self.draws[0].size // _SORT_CHUNK_SIZE)
        )
        results = np.concatenate(
            [self._compute_chunk_quantiles(levels, self.draws[chunk]) for chunk in chunks], axis=2
        )
        return results[0], results[1]

    def _compute_chunk_quantiles(self, levels: Floats, draws: Floats) -> Floats:
        """Convert the error in the proportion of draws below each quantile to a quantile error."""
        flat, replicate_count = draws.reshape(len(draws), -1), draws.shape[2]
        weights = np.ones(draws.shape[1:]) if self.weights is None else self.weights
        if self.weights is None:
            sorted_draws, cumulative = np.sort(flat), None
        else:
            order = np.argsort(flat)
            sorted_draws = np.take_along_axis(flat, order, 1)
            cumulative = weights.ravel()[order].cumsum(axis=1)

        def invert_cdf(proportions: Floats) -> Floats:
            mass = proportions * weights.sum()
            indices = (
                mass.astype(np.int64)
                if cumulative is None
                else (cumulative < mass[:, None]).sum(axis=1)
            )
            return np.asarray(
                sorted_draws[np.arange(len(flat)), np.clip(indices, 0, flat.shape[1] - 1)]
            )

        results = np.empty((2, len(levels), len(draws)))
        for k, level in enumerate(levels.tolist()):
            results[0, k] = invert_cdf(np.full(len(draws), level))
            is_below = draws < results[0, k, :, None, None]
            proportions = (
                is_below.sum(axis=1)
                if cumulative is None
                else np.einsum("vdr,dr->vr", is_below, weights)
            )
            deviations = (
                proportions
                - proportions.sum(axis=1, keepdims=True) * weights.sum(axis=0) / weights.sum()
            )
            error = (
                np.sqrt((deviations**2).sum(axis=1) * replicate_count / max(replicate_count - 1, 1))
                / weights.sum()
            )
            error = np.maximum(error, np.sqrt(level * (1 - level) / weights.size))
            results[1, k] = (invert_cdf(level + 2 * error) - invert_cdf(level - 2 * error)) / 4
        return results
