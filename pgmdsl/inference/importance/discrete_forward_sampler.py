"""The discrete forward samplers: ancestral, rejection and importance.

Draws are numbered. Batch boundaries and the order of combination depend only on the plan.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator
from functools import partial

import numpy as np

from pgmdsl.backends.backend import CountingJob, DrawRange, ForwardProgram
from pgmdsl.errors import NotConverged
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.execution.random_seeds import Key
from pgmdsl.execution.sampling_jobs import distribute_job
from pgmdsl.inference import stopping_rules
from pgmdsl.model.index_arrays import round_up
from pgmdsl.model.query_joints import Joints
from pgmdsl.stats.probability_estimates import Estimate, Floats, estimate_from_weights

BATCH_LOOKUPS = 2**26  # a few milliseconds
_FIRST_BATCH_SIZE = 2**14
LOW_MEAN_WEIGHT = 0.002  # relative to the maximum weight; forward sampling is slow below it
MIN_ESS = 1000  # a smaller ESS can look precise by chance
NO_BATCH_MESSAGE = "time ran out before the executor gave a draw"


def _count_batch(job: CountingJob, batch: DrawRange) -> tuple[int, Floats, float]:
    return batch[1], *job.count_draws(batch)


class ForwardSampler:
    """One stream of draws. Any batch of it can be regenerated."""

    def __init__(
        self, program: ForwardProgram, context: ExecutionContext, key: Key | None = None
    ) -> None:
        self.program, self.context, self.method = program, context, program.plan.method
        self.key = context.make_key() if key is None else key

    def _iter_batches(
        self, max_draws: int | None, initial_size: int, max_size: int = 2**24
    ) -> Iterator[DrawRange]:
        """Yield batches that double from `initial_size`, so that an easy query stops early."""
        multiple = self.program.batch_multiple
        max_by_cost = BATCH_LOOKUPS // self.program.sweep_cost
        max_size = round_up(min(max_size, max(256, max_by_cost)), multiple)
        start, size = 0, min(round_up(initial_size, multiple), max_size)
        while max_draws is None or start < max_draws:
            yield start, size if max_draws is None else min(size, max_draws - start)
            start, size = start + size, min(2 * size, max_size)

    def iter_estimates(
        self, joints: Joints, max_draws: int | None, max_accepted: float = math.inf
    ) -> Iterator[tuple[int, Estimate | None]]:
        """Yield the draw count and the estimate (None while all weights are zero) after each batch.

        For rejection, the last batch ends at the draw that makes `max_accepted` acceptances.
        """
        program = self.program
        job = program.create_counting_job(joints, self.key, self.context)
        cell_count = 1 + joints.compute_offsets(program.plan.graph.cardinalities)[-1]

        def count_accepted(start: int, size: int) -> float:
            return float(job.count_draws((start, size))[0][0, 0])

        draw_count, sums, scale = 0, np.zeros((2, cell_count)), -math.inf
        batches = self._iter_batches(max_draws, _FIRST_BATCH_SIZE)
        for size, batch_sums, batch_scale in distribute_job(
            self.context, _count_batch, job, batches, max_draws is None, 1
        ):
            if (remaining_count := max_accepted - sums[0, 0]) <= batch_sums[0, 0]:
                size = bisect_left(
                    range(size), remaining_count, key=partial(count_accepted, draw_count)
                )
                batch_sums, batch_scale = job.count_draws((draw_count, size))
            draw_count += size
            if batch_scale > -math.inf:
                max_scale = max(scale, batch_scale)
                sums = _rescale_sums(sums, scale - max_scale) + _rescale_sums(
                    batch_sums, batch_scale - max_scale
                )
                scale = max_scale
            if scale == -math.inf:
                yield draw_count, None
                continue
            log_z = program.plan.log_bound + scale + math.log(sums[0, 0] / draw_count)
            samples = round(sums[0, 0]) if self.method == "rejection" else draw_count
            yield draw_count, estimate_from_weights(sums, samples, -scale, log_z)

    def run_query(self, joints: Joints) -> tuple[Estimate, str | None]:
        """Return the estimate, and a warning if it is unreliable."""
        context, options = self.context, self.context.options
        # For rejection, `samples` counts accepted draws, so the total is not known in advance.
        max_draws, max_accepted = options.samples, math.inf
        if self.method == "rejection":
            max_draws, max_accepted = None, options.samples or math.inf
        draw_count, estimate = 0, None
        for draw_count, estimate in self.iter_estimates(joints, max_draws, max_accepted):
            if context.is_timed_out(open_ended=max_draws is None) or self._should_stop(
                estimate, draw_count
            ):
                break
            width_text = f", within ±{estimate.half_width:.2g}" if estimate else ""
            context.progress.update_status(f"{self.method}: {draw_count:,} draws{width_text}")
        if not draw_count:
            raise NotConverged(NO_BATCH_MESSAGE)
        if estimate is None:
            message = f"no draw of the {draw_count:,} made fitted the evidence"
            raise NotConverged(
                self._add_low_weight_hint(message) if draw_count >= _FIRST_BATCH_SIZE else message
            )
        warning = stopping_rules.describe_shortfall(estimate.samples, options.samples)
        warning = warning or stopping_rules.describe_imprecision(estimate, options.tol)
        if warning and self._compute_mean_weight(estimate) < LOW_MEAN_WEIGHT:
            warning = self._add_low_weight_hint(warning)
        return estimate, warning

    def _should_stop(self, estimate: Estimate | None, draw_count: int) -> bool:
        options = self.context.options
        if estimate is None:
            return False
        if options.samples:
            return estimate.samples >= options.samples
        target_width = stopping_rules.compute_target_half_width(
            options.tol, draw_count * self.program.sweep_cost
        )
        return estimate.ess >= MIN_ESS and estimate.half_width <= target_width

    def _compute_mean_weight(self, estimate: Estimate) -> float:
        """Return the mean weight over the maximum possible: the acceptance rate of rejection."""
        assert estimate.log_z is not None
        return math.exp(estimate.log_z - self.program.plan.log_bound)

    def _add_low_weight_hint(self, warning: str) -> str:
        if self.method == "rejection":
            return f"{warning}; the evidence is too rare for rejection, so try importance or exact"
        return f"{warning}; the proposal is far from the model, so allow more memory or time"


def _rescale_sums(sums: Floats, log_factor: float) -> Floats:
    return sums * [[math.exp(log_factor)], [math.exp(2 * log_factor)]]
