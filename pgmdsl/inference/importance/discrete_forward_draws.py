"""Unweighted draws from the forward samplers."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray

from pgmdsl.backends.backend import DrawRange, RecordingJob
from pgmdsl.execution.sampling_jobs import distribute_job
from pgmdsl.inference import stopping_rules
from pgmdsl.inference.importance.discrete_forward_sampler import (
    BATCH_LOOKUPS,
    MIN_ESS,
    ForwardSampler,
)
from pgmdsl.model.index_arrays import Codes
from pgmdsl.model.query_joints import NO_JOINTS
from pgmdsl.model.variables import Ids
from pgmdsl.stats.probability_estimates import Estimate, Floats, make_empty_estimate

_ESS_PER_RESAMPLED_DRAW = 4


def _record_in_place(out: Codes, offset: int, job: RecordingJob, batch: DrawRange) -> int:
    job.record_draws((offset + batch[0], batch[1]), out, batch[0])
    return sum(batch)


def _record_batch(offset: int, job: RecordingJob, batch: DrawRange) -> tuple[DrawRange, Codes]:
    job.record_draws((offset + batch[0], batch[1]), draws := job.allocate_draws(batch[1]), 0)
    return batch, draws


def _record_weighted_batch(job: RecordingJob, batch: DrawRange) -> tuple[Codes, Floats]:
    """Return the draws with nonzero weight, and their log2 weights."""
    draws, log_weights = job.allocate_draws(batch[1]), np.empty(batch[1])
    job.record_draws(batch, draws, 0, log_weights)
    nonzero_indices = np.flatnonzero(log_weights > -math.inf)
    return draws.take(nonzero_indices, axis=1), log_weights[nonzero_indices]


def _get_max_batch_size(out: Codes) -> int:
    """Return the maximum number of draws in a batch that allocates a separate array."""
    return max(1024, 2**22 // (len(out) + 8))


class ForwardDrawSampler(ForwardSampler):
    def draw_samples(
        self, recorded_ids: Ids, n: int, offset: int
    ) -> tuple[Codes, Estimate, str | None]:
        """Return the draws, an estimate with their count and ESS, and any warning.

        Unweighted draws start at index `offset` of the stream, a multiple of `batch_multiple`.
        """
        job = self.program.create_recording_job(recorded_ids, self.key, self.context)
        out = job.allocate_draws(n)
        self.context.prefault_pages(out)
        ess, warning = math.inf, None
        if not self.program.plan.is_weighted:
            completed_count = self._fill_output(job, out, n, offset)
        elif self.method == "rejection":
            completed_count = self._select_draws(job, out, n, None, None)
        else:
            completed_count, ess, warning = self._resample_draws(job, out, n)
        if shortfall := stopping_rules.describe_shortfall(completed_count, n):
            is_weighted = self.program.plan.is_weighted
            warning = self._add_low_weight_hint(shortfall) if is_weighted else shortfall
        return (
            out,
            make_empty_estimate(completed_count, completed_count / (1 + completed_count / ess)),
            warning,
        )

    def _iter_fill(self, job: RecordingJob, out: Codes, n: int, offset: int) -> Iterator[int]:
        """Yield the completed draw count after each batch. Threads write directly into `out`."""
        context = self.context
        draws_per_worker = -(-n // context.capacity)
        is_small = n * self.program.sweep_cost <= BATCH_LOOKUPS // 16
        if not context.remote:
            yield from context.map_items(
                partial(_record_in_place, out, offset, job),
                self._iter_batches(n, draws_per_worker),
                is_small * n,
            )
            return
        batches = self._iter_batches(n, draws_per_worker, _get_max_batch_size(out))
        for (start, size), draws in distribute_job(
            context, partial(_record_batch, offset), job, batches, False
        ):
            out[:, start : start + size] = draws[:, :size]
            yield start + size

    def _fill_output(self, job: RecordingJob, out: Codes, n: int, offset: int) -> int:
        completed_count = 0
        for completed_count in self._iter_fill(job, out, n, offset):
            if self.context.is_timed_out(open_ended=False):
                break
            self.context.progress.update_status(
                f"{self.method}: {completed_count:,} of {n:,} draws"
            )
        return completed_count

    def _select_draws(
        self,
        job: RecordingJob,
        out: Codes,
        n: int,
        max_draws: int | None,
        select_indices: Callable[[Floats], NDArray[np.int64]] | None,
    ) -> int:
        """Fill `out` with the draws of nonzero weight, or those that `select_indices` picks by log2
        weight.
        """
        completed_count = 0
        batches = self._iter_batches(max_draws, 2048, _get_max_batch_size(out))
        for draws, log_weights in distribute_job(
            self.context, _record_weighted_batch, job, batches, max_draws is None, 3
        ):
            if select_indices and len(log_weights):
                draws = draws.take(select_indices(log_weights), axis=1)
            accepted_count = min(draws.shape[1], n - completed_count)
            out[:, completed_count : completed_count + accepted_count] = draws[:, :accepted_count]
            completed_count += accepted_count
            if completed_count == n or (max_draws is None and self.context.is_timed_out()):
                break
            self.context.progress.update_status(
                f"{self.method}: {completed_count:,} of {n:,} draws"
            )
        return completed_count

    def _resample_draws(
        self, job: RecordingJob, out: Codes, n: int
    ) -> tuple[int, float, str | None]:
        """Sum a stream's weights, then regenerate it and resample in proportion to weight."""
        context, estimate, weighted_count = self.context, None, 0
        required_ess = max(MIN_ESS, _ESS_PER_RESAMPLED_DRAW * n)
        has_enough_ess = False
        reserved_seconds = context.remaining_seconds / 2
        for weighted_count, estimate in self.iter_estimates(NO_JOINTS, None):
            is_reliable = (
                estimate and estimate.ess >= MIN_ESS and estimate.half_width <= context.options.tol
            )
            has_enough_ess = bool(estimate and is_reliable and estimate.ess >= required_ess)
            # Once the weights are known to be reliable, the remaining work has a fixed size.
            if has_enough_ess or (
                context.remaining_seconds < reserved_seconds
                and (context.options.time or not is_reliable)
            ):
                break
            context.progress.update_status(f"importance: {weighted_count:,} weighted draws")
        if estimate is None or estimate.log_z is None:
            return 0, math.inf, None
        # Systematic resampling: unit-spaced points on the cumulative weights, scaled to total n.
        log_unit = estimate.log_z - self.program.plan.log_bound + math.log(weighted_count / n)
        position = context.rng.uniform(0.001, 0.999)  # rounding must not drop the last point

        def select_indices(log2_weights: Floats) -> NDArray[np.int64]:
            nonlocal position
            ends = position + np.cumsum(np.exp(log2_weights * math.log(2) - log_unit)) * (1 + 1e-6)
            copy_counts = np.diff(ends.astype(np.int64), prepend=int(position))
            position = ends[-1]
            return np.repeat(np.arange(len(ends)), copy_counts)

        selected_count = self._select_draws(job, out, n, weighted_count, select_indices)
        order = context.rng.permutation(selected_count)  # copies of one draw must not be adjacent
        for row in out:
            row[:selected_count] = row[order]
        warning = (
            f"{weighted_count:,} weighted draws had too small an effective sample size to give "
            f"{n:,} unweighted ones"
        )
        return (
            selected_count,
            estimate.ess,
            None if has_enough_ess else self._add_low_weight_hint(warning),
        )
