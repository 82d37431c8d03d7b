"""The chain loop: runs a kernel in timed chunks, locally or on an executor, and counts draws."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pgmdsl.backends.chain_state import (
    NEVER_COUNTED,
    ChainState,
    StepInfo,
    SweepSegment,
)
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.inference.mcmc.count_monitor import CountMonitor
from pgmdsl.inference.mcmc.transition_kernel import Chains, TransitionKernel
from pgmdsl.model.factors import Table
from pgmdsl.stats.probability_estimates import (
    Estimate,
    add_log_weight_diagnostics,
    make_empty_estimate,
)

FIRST_ROUND_SWEEPS = 32

_CHUNK_SECONDS = 0.2
_FIRST_CHUNK_LOOKUPS = 2**24
_MIN_THREADED_LOOKUPS = 2**20  # smaller chunks run on the calling thread
_MIN_REMOTE_LOOKUPS = 2**24  # smaller warm-up chunks are not sent to an executor
_REMOTE_SECONDS_RANGE = (0.5, 5.0)  # minimum and maximum duration of a remote chunk
_MAX_REMOTE_DRAW_BYTES = 2**27  # over all tasks of a chunk
_LOG_WEIGHT_SAMPLES = 128  # per half of a long measurement


class HalfMeasurement(NamedTuple):
    """The chains' statistics over half of a measurement."""

    counts: Table  # [cell, chain]
    draw_count: int
    log_weights: Table  # [moment - 1, chain]
    log_weight_count: int


class ChainLoop[StateT: ChainState](Chains[StateT]):
    def __init__(
        self,
        state: StateT,
        kernel: TransitionKernel[StateT],
        monitor: CountMonitor,
        method: str,
        context: ExecutionContext,
    ) -> None:
        self.state, self.monitor, self.method, self.context = state, monitor, method, context
        self.sweep_count = self.lookup_count = 0
        self._has_counted, self._round_trips = False, 0.0
        self._has_stale_counts = False
        self.init_kernel(kernel)

    def init_kernel(self, kernel: TransitionKernel[StateT]) -> None:
        self.kernel = kernel
        kernel.init(self)
        self._reset_measurement()

    def set_kernel(self, kernel: TransitionKernel[StateT], chain_count: int) -> None:
        self.kernel, betas = kernel, kernel.step(self).betas
        nearest_levels = np.abs(np.log(betas[:, None] / self.betas)).argmin(axis=1)
        self.state.resize_ensemble(chain_count, betas, nearest_levels)
        self._reset_measurement()
        kernel.readapt(self)

    @contextmanager
    def use_kernel(self, kernel: TransitionKernel[StateT]) -> Iterator[None]:
        previous_kernel, self.kernel = self.kernel, kernel
        try:
            yield
        finally:
            self.kernel = previous_kernel

    def _reset_measurement(self) -> None:
        transition = self.kernel.step(self)
        self.betas: Table = transition.betas
        self.sweep_cost = self.state.estimate_cost(transition, self.context)
        self._chunk_sweeps = max(
            1, _FIRST_CHUNK_LOOKUPS // (self.sweep_cost * self.state.running_count)
        )
        self.last_measurement: HalfMeasurement | None = None

    def warm_up(self, sweep_count: int | None) -> None:
        """Adapt during `sweep_count` warm-up sweeps; with None, enough for a first measurement."""
        start = self.sweep_count
        if sweep_count != 0:
            self.kernel.adapt(self, sweep_count)
        if sweep_count is None:
            self.discard_sweeps(FIRST_ROUND_SWEEPS, open_ended=True)
        else:
            self.discard_sweeps(start + sweep_count - self.sweep_count, open_ended=False)

    def discard_sweeps(self, sweep_count: int, open_ended: bool) -> StepInfo:
        segment = SweepSegment(self.kernel.step(self), self.context.make_key())
        completed_count = self._run_sweeps(segment, 0, sweep_count, open_ended)
        return self.state.collect_step_info(segment.transition, completed_count)

    def measure_draws(
        self,
        draw_count: int,
        open_ended: bool,
        thin: int = 1,
        recorded_count: int = 0,
        extend: bool = False,
    ) -> Estimate | None:
        """Count `draw_count` draws per chain, or as many as the time limit allows.

        The monitor records the first `recorded_count` draws over all chains. With `extend`, the
        previous measurement is the first half of this one.
        """
        state, monitor, sweep_index = self.state, self.monitor, 0
        halves = [self.last_measurement] if extend and self.last_measurement else []
        self._round_trips = self._round_trips if halves else 0
        monitor.start_measurement(self, draw_count, recorded_count, is_new=not halves)
        for table in monitor.recording.get_tables() if monitor.recording else ():
            self.context.prefault_pages(table)
        if recorded_count and draw_count == 1 and not monitor.checks_every_draw:
            return self._record_single_draw(thin, open_ended)
        if self._has_stale_counts:
            state.collect_counts(0)
            self._has_stale_counts = False
        # Evaluating the log weight costs one sweep. Recorded draws need it more often, for ESS.
        interval = max(
            1,
            draw_count // (2 * _LOG_WEIGHT_SAMPLES),
            0 if recorded_count else min(8, draw_count // 32),
        )
        segment = SweepSegment(
            self.kernel.step(self), self.context.make_key(), thin, monitor.recording, interval
        )
        for end in (draw_count // 2, draw_count)[len(halves) :]:
            first_draw = sweep_index // thin
            sweep_index = self._run_sweeps(segment, sweep_index, end * thin, open_ended)
            length = sweep_index // thin - first_draw
            counts, sums = state.collect_counts(length)
            monitor.check_counts(self, counts, length)
            if sums is None:
                halves.append(HalfMeasurement(counts, length, np.zeros((2, 1)), 0))
            else:
                sum_count = (first_draw + length) // interval - first_draw // interval
                halves.append(HalfMeasurement(counts, length, sums, sum_count))
        self._round_trips += state.collect_step_info(segment.transition, sweep_index).round_trips
        half_counts, lengths, log_weights, log_weight_counts = zip(*halves, strict=True)
        if not sum(lengths):
            return None
        estimate = add_log_weight_diagnostics(
            monitor.compute_estimate(half_counts, lengths, state.chain_count),
            log_weights,
            log_weight_counts,
            state.chain_count if recorded_count else None,
        )
        np.add(half_counts[0], half_counts[1], out=half_counts[0])
        self.last_measurement = HalfMeasurement(
            half_counts[0], sum(lengths), log_weights[0] + log_weights[1], sum(log_weight_counts)
        )
        return replace(estimate, round_trips=self._round_trips)

    def _record_single_draw(self, thin: int, open_ended: bool) -> Estimate | None:
        """One draw per chain gives no diagnostics, and they would cost more than its sweep."""
        transition, chain_count = self.kernel.step(self), self.state.chain_count
        segment = SweepSegment(
            transition, self.context.make_key(), thin, self.monitor.recording, NEVER_COUNTED
        )
        self._has_stale_counts, self.last_measurement = True, None
        if self._run_sweeps(segment, 0, thin, open_ended) < thin:
            return None
        round_trips = self.state.collect_step_info(transition, thin).round_trips
        return replace(
            make_empty_estimate(chain_count, float(chain_count)),
            rhat=math.nan,
            round_trips=round_trips,
        )

    def _run_sweeps(self, segment: SweepSegment, start: int, end: int, open_ended: bool) -> int:
        """Run sweeps from `start` in timed chunks. Return `end`, or less if time ran out."""
        context, state, is_counted = self.context, self.state, segment.thin != NEVER_COUNTED
        # The first measurement runs one chunk even past the time limit, so an estimate exists.
        is_first_count = is_counted and not self._has_counted
        self._has_counted |= is_first_count
        while start < end and (
            (is_first_count and not start) or not context.is_timed_out(open_ended)
        ):
            sweep_count = min(self._chunk_sweeps, end - start)
            if context.remote and segment.recording:
                sweep_count = min(
                    sweep_count, get_max_remote_sweeps(segment, state.running_count) if start else 1
                )
            sweeps, start_time = range(start, start + sweep_count), context.elapsed
            lookups = sweep_count * self.sweep_cost * state.running_count
            is_worth_sending = is_counted or lookups >= _MIN_REMOTE_LOOKUPS
            if not (context.remote and is_worth_sending and (start or not segment.recording)):
                state.run_sweeps(segment, sweeps, context, lookups >= _MIN_THREADED_LOOKUPS)
                growth = _CHUNK_SECONDS / max(context.elapsed - start_time, 1e-6)
            elif (
                seconds := state.run_sweeps_remotely(segment, sweeps, context, open_ended)
            ) is None:
                break
            else:
                transfer_seconds = context.elapsed - start_time - seconds
                growth = _choose_remote_seconds(transfer_seconds, open_ended, context) / max(
                    seconds, 1e-6
                )
            self._chunk_sweeps = max(1, min(int(sweep_count * growth), 8 * self._chunk_sweeps))
            start += sweep_count
            self.sweep_count += sweep_count
            self.lookup_count += sweep_count * self.sweep_cost * state.chain_count
            context.progress.update_status(
                f"{self.method}: {state.chain_count:,} chains, {self.sweep_count:,} sweeps"
            )
        return start


def get_max_remote_sweeps(segment: SweepSegment, running_count: int) -> int:
    """Return the maximum number of sweeps whose draws fit in one transfer from the workers."""
    assert segment.recording
    sweep_bytes = running_count * sum(len(t) * t.itemsize for t in segment.recording.get_tables())
    return (
        max(1, _MAX_REMOTE_DRAW_BYTES // (sweep_bytes + 1))
        * segment.thin
        * segment.recording.stride
    )


def _choose_remote_seconds(
    transfer_seconds: float, open_ended: bool, context: ExecutionContext
) -> float:
    """Return the duration of a remote chunk that amortises `transfer_seconds`."""
    seconds = float(np.clip(8 * transfer_seconds, *_REMOTE_SECONDS_RANGE))
    if open_ended or context.options.time:
        return min(seconds, max(context.remaining_seconds / 2, _CHUNK_SECONDS))
    return seconds
