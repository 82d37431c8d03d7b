"""Weighted sums of independent draws, from which estimates are computed."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from pgmdsl.inference.importance.continuous_forward import (
    REPLICATES,
    DrawBatch,
    DrawStream,
    ForwardPlan,
)
from pgmdsl.inference.mcmc.moment_monitor import MAX_QUANTILE_DRAWS, MAX_QUANTILE_VALUES
from pgmdsl.model.factors import Table
from pgmdsl.model.index_arrays import to_offsets
from pgmdsl.model.variables import Ids
from pgmdsl.stats.moment_estimates import EmpiricalQuantiles, Moments
from pgmdsl.stats.probability_estimates import (
    Estimate,
    compute_stderr,
    compute_weighted_proportions,
    estimate_from_replicates,
)

_MIN_REDUCED_BATCH = 8 * REPLICATES  # a smaller batch is hardly larger than its sums


class DrawAccumulator:
    """Sums by replicate. A draw's replicate is its index modulo REPLICATES."""

    def __init__(self, offsets: Ids, centre: Table, max_log_weight: float, capacity: int) -> None:
        """Weights are relative to `max_log_weight`. The first `capacity` draws are also stored."""
        self.offsets = offsets
        self.centre = centre
        self.max_log_weight = max_log_weight
        self._capacity = capacity
        self.cell_sums = np.zeros((2, offsets[-1]))
        self.moment_sums = np.zeros((2, len(centre), REPLICATES))
        self.weight_sums, self.squared_weight_sum, self.draw_count = np.zeros(REPLICATES), 0.0, 0
        self.retained_batches = list[tuple[Table, Table]]()

    @classmethod
    def from_plan(cls, plan: ForwardPlan) -> DrawAccumulator:
        real_count = len(plan.counters.reals)
        capacity = min(MAX_QUANTILE_DRAWS, MAX_QUANTILE_VALUES // max(real_count, 1)) * bool(
            real_count
        )
        return cls(
            to_offsets(plan.counters.state_counts),
            np.zeros((real_count, 1, 1)),
            -math.inf,
            capacity,
        )

    def iter_accumulate(self, stream: DrawStream, max_draws: int | None) -> Iterator[None]:
        """Add one batch per iteration. Once `capacity` is used up, each task sums its own draws."""
        tasks, open_ended = stream.iter_tasks(max_draws), max_draws is None
        retained_tasks = islice(tasks, max(1, -(-self._capacity // stream.batch_size)))
        yield from map(
            self.add_batch,
            stream.map_tasks(stream.draw_batch, retained_tasks, open_ended),
        )
        if (
            self._capacity > 0
            or self.max_log_weight == -math.inf
            or stream.batch_size < _MIN_REDUCED_BATCH
        ):
            yield from map(self.add_batch, stream.map_tasks(stream.draw_batch, tasks, open_ended))
        else:
            accumulate_task = partial(
                _accumulate_task, stream.draw_batch, self.offsets, self.centre, self.max_log_weight
            )
            yield from map(self._merge_sums, stream.map_tasks(accumulate_task, tasks, open_ended))

    def _merge_sums(self, other: DrawAccumulator) -> None:
        max_log_weight = max(self.max_log_weight, other.max_log_weight)
        self._rescale_weights(max_log_weight)
        other._rescale_weights(max_log_weight)
        self.cell_sums += other.cell_sums
        self.moment_sums += other.moment_sums
        self.weight_sums += other.weight_sums
        self.squared_weight_sum += other.squared_weight_sum
        self.draw_count += other.draw_count

    def _rescale_weights(self, max_log_weight: float) -> None:
        if max_log_weight > self.max_log_weight:
            factor = math.exp(self.max_log_weight - max_log_weight)
            self.max_log_weight = max_log_weight
            self.cell_sums *= [[factor], [factor**2]]
            self.moment_sums *= factor
            self.weight_sums *= factor
            self.squared_weight_sum *= factor**2

    def add_batch(self, batch: DrawBatch) -> None:
        draw_count, is_first = batch.reals.shape[1], self.max_log_weight == -math.inf
        log_weights = np.zeros(draw_count) if batch.log_weights is None else batch.log_weights
        self.draw_count += draw_count
        max_log_weight = max(self.max_log_weight, float(log_weights.max()))
        if max_log_weight == -math.inf:
            return
        self._rescale_weights(max_log_weight)  # the largest weight becomes 1
        if is_first:
            self.centre[:, 0, 0] = batch.reals[:, log_weights.argmax()]
        weights, is_weighted = np.exp(log_weights - max_log_weight), batch.log_weights is not None
        cells = (batch.codes + self.offsets[:-1, None]).ravel()
        if is_weighted:
            cell_weights = np.tile(weights, len(batch.codes))
            self.cell_sums += [
                np.bincount(cells, w, self.offsets[-1]) for w in (cell_weights, cell_weights**2)
            ]
        else:
            self.cell_sums += np.bincount(cells, minlength=self.offsets[-1])
        padding, shape = -draw_count % REPLICATES, (-(-draw_count // REPLICATES), REPLICATES)
        x = np.pad(batch.reals, ((0, 0), (0, padding)), "edge") if padding else batch.reals
        x = x.reshape(len(x), *shape)
        log_weights = np.append(log_weights, [-math.inf] * padding).reshape(shape)
        deviations, weights = x - self.centre, np.exp(log_weights - max_log_weight)
        weighted_deviations = deviations * weights if is_weighted or padding else deviations
        self.moment_sums[0] += weighted_deviations.sum(axis=1)
        self.moment_sums[1] += np.einsum("vdr,vdr->vr", weighted_deviations, deviations)
        self.weight_sums += weights.sum(axis=0)
        self.squared_weight_sum += float((weights**2).sum())
        if self._capacity > 0:
            self.retained_batches.append((x, log_weights))
            self._capacity -= draw_count

    def compute_estimate(self, log_constant: float | None) -> Estimate | None:
        if not (total_weight := float(self.weight_sums.sum())):
            return None
        p, variance = compute_weighted_proportions(
            self.cell_sums, total_weight, self.squared_weight_sum
        )
        ess = total_weight**2 / self.squared_weight_sum
        log_z = (
            None
            if log_constant is None
            else log_constant + self.max_log_weight + math.log(total_weight / self.draw_count)
        )
        estimate = Estimate(
            p, compute_stderr(variance, 1 / total_weight), self.draw_count, ess, log_z=log_z
        )
        if not len(self.centre):
            return estimate
        shift, mean_variance = estimate_from_replicates(self.moment_sums[0], self.weight_sums)
        central_sums = (
            self.moment_sums[1]
            - 2 * shift[:, None] * self.moment_sums[0]
            + shift[:, None] ** 2 * self.weight_sums
        )
        second_moment, second_moment_variance = estimate_from_replicates(
            central_sums, self.weight_sums
        )
        sd = np.sqrt(np.maximum(second_moment, 0))
        sd_error = np.divide(np.sqrt(second_moment_variance), 2 * sd, out=0 * sd, where=sd > 0)
        mean_error, sd_error = (
            np.hypot(error, sd / total_weight) for error in (np.sqrt(mean_variance), sd_error)
        )
        return replace(
            estimate, moments=Moments(self.centre.ravel() + shift, sd, mean_error, sd_error, self)
        )

    def compute_quantiles(self, levels: Table, rows: np.ndarray) -> tuple[Table, Table]:
        draws = np.hstack([x[rows] for x, _ in self.retained_batches])
        log_weights = np.vstack([w for _, w in self.retained_batches])
        return EmpiricalQuantiles(
            draws, np.exp(log_weights - log_weights.max()) if log_weights.any() else None
        ).compute_quantiles(levels, np.arange(len(rows)))


def _accumulate_task(
    draw_batch: Callable[..., DrawBatch],
    offsets: Ids,
    centre: Table,
    max_log_weight: float,
    *task: object,
) -> DrawAccumulator:
    sums = DrawAccumulator(offsets, centre, max_log_weight, capacity=0)
    sums.add_batch(draw_batch(*task))
    return sums
