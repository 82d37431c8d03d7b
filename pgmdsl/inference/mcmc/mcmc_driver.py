"""MCMC driver: runs chains until they converge and the estimate meets the tolerance."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pgmdsl.compiler import cost_model
from pgmdsl.errors import NotConverged
from pgmdsl.execution.execution_context import ExecutionContext
from pgmdsl.inference import stopping_rules
from pgmdsl.inference.inference_result import InferenceResult
from pgmdsl.inference.mcmc.chain_loop import FIRST_ROUND_SWEEPS, ChainLoop
from pgmdsl.inference.mcmc.mixing_escalation import MixingHistory, MixingRule, escalate_kernel
from pgmdsl.stats.probability_estimates import Estimate, make_empty_estimate

_MIN_DIAGNOSTIC_CHAINS = 8  # randomly initialised chains, besides those set by `start`
_MIN_DRIFT_TEST_DRAWS = 200  # in a shorter run, one visit to a rare state looks like drift


@dataclass(eq=False)
class McmcDriver:
    """Serves one call, and the continuations of its draws."""

    chains: ChainLoop[Any]
    rules: Sequence[MixingRule]
    check_estimate: Callable[[Estimate], Estimate]  # applies diagnostics specific to the model
    is_independent: bool = False  # whether each sweep is an exact draw
    time_budget: float | None = None  # stop if convergence is predicted to take more seconds
    hint: str = ""  # appended to a warning of non-convergence

    def __post_init__(self) -> None:
        self.options, self._reasons = self.chains.context.options, list[str]()
        self.thin, self._is_warmed_up = self.options.thin or 1, False
        self._warmup_estimate: Estimate | None = None

    def _describe_nonconvergence(self, estimate: Estimate) -> str | None:
        warning = None if self.is_independent else stopping_rules.describe_nonconvergence(estimate)
        return warning and warning + self.hint

    def _validate_estimate(self, estimate: Estimate) -> Estimate:
        start, state = self.options.start, self.chains.state
        if (
            start
            and not start.origin
            and state.running_count - state.chain_count < _MIN_DIAGNOSTIC_CHAINS
        ):
            estimate = replace(
                estimate, inconclusive_reason="the start option set their initial states"
            )
        return self.check_estimate(estimate)

    def run_query(self) -> InferenceResult:
        samples, tol = self.options.samples, self.options.tol
        if samples is None:
            self.chains.warm_up(self.options.warmup or 0)
            estimate, warning = self._run_until_converged(tol, is_recording=False), None
        else:
            estimate, warning = self._run_fixed_length(samples, is_recording=False)
        if estimate is None:
            raise NotConverged(
                "time ran out before the first MCMC draw; increase time or reduce warmup"
            )
        estimate = self._validate_estimate(estimate)
        warning = warning or self._describe_nonconvergence(estimate)
        warning = warning or stopping_rules.describe_imprecision(estimate, tol)
        return InferenceResult(self.chains.method, "; ".join(self._reasons), estimate, warning)

    def draw_samples(self, n: int, context: ExecutionContext) -> InferenceResult:
        """Record `n` draws. A later call continues from the chains' current states."""
        chains, self.chains.context = self.chains, context
        estimate, warning = self._run_fixed_length(n, is_recording=True)
        if estimate is None:
            estimate = make_empty_estimate(0, 0)
        else:
            estimate, count = self._validate_estimate(estimate), min(n, estimate.samples)
            warning = warning or self._describe_nonconvergence(estimate)
            estimate = replace(estimate, samples=count, ess=estimate.ess * count / estimate.samples)
        (codes, reals), chain_count = chains.monitor.get_draws(), chains.state.chain_count
        return InferenceResult(
            chains.method, "", estimate, warning, codes, chain_count, reals, self.draw_samples
        )

    def _run_warmup(self, is_recording: bool) -> Estimate | None:
        chains = self.chains
        if (warmup := self.options.warmup) is None:
            with chains.context.split_time_budget(
                2 if self.options.time else 1, is_fixed_budget=False
            ):
                return (
                    None if self.is_independent else self._run_until_converged(None, is_recording)
                )
        chains.warm_up(warmup - warmup // 2)
        return chains.measure_draws(warmup // 2, open_ended=False) if warmup > 1 else None

    def _run_fixed_length(
        self, draw_count: int, is_recording: bool
    ) -> tuple[Estimate | None, str | None]:
        """Warm up, then generate at least `draw_count` draws."""
        chains = self.chains
        if not self._is_warmed_up:
            self._is_warmed_up, self._warmup_estimate = True, self._run_warmup(is_recording)
        warmup, warmup_estimate = self.options.warmup, self._warmup_estimate
        draws_per_chain = -(-draw_count // chains.state.chain_count)
        estimate = chains.measure_draws(
            draws_per_chain, False, self.thin, draw_count * is_recording
        )
        if estimate is None or estimate.samples < draw_count:
            completed_count = estimate.samples if estimate else 0
            best = estimate if is_recording else estimate or warmup_estimate
            return best, stopping_rules.describe_shortfall(completed_count, draw_count)
        # A short run cannot show convergence, but the longer warm-up just before it can.
        if warmup_estimate and (
            warmup_estimate.samples > estimate.samples * self.thin or draws_per_chain < 4
        ):
            estimate = replace(estimate, rhat=warmup_estimate.rhat)
        estimate = replace(
            estimate, has_drift=estimate.has_drift and draws_per_chain >= _MIN_DRIFT_TEST_DRAWS
        )
        if warmup_estimate and warmup is None:
            estimate = replace(
                estimate,
                has_drift=estimate.has_drift or warmup_estimate.has_drift,
                round_trips=max(estimate.round_trips, warmup_estimate.round_trips),
                inconclusive_reason=warmup_estimate.inconclusive_reason,
            )
        return estimate, None

    def _run_until_converged(self, tol: float | None, is_recording: bool) -> Estimate | None:
        """Run rounds of increasing length until the chains converge within `tol`.

        A round that has not converged counts as warm-up. A converged round is extended.
        """
        chains, context, best = self.chains, self.chains.context, None
        round_length, extend = FIRST_ROUND_SWEEPS, False
        history = MixingHistory(is_recording, reasons=self._reasons)
        thin, strategy_start_time, start_lookups = self.thin if tol else 1, context.elapsed, 0
        if not self.is_independent and self.options.warmup is None:
            chains.warm_up(None)
        while True:
            round_start_time = context.elapsed
            estimate = chains.measure_draws(round_length, True, thin, extend=extend)
            # The time limit may have made this round too short to replace the previous one.
            has_more_samples = (
                best and estimate and estimate.samples > best.samples + chains.state.chain_count
            )
            if estimate is None or (best and context.is_timed_out() and not has_more_samples):
                return best
            if math.isnan(estimate.rhat or 1) and not self.is_independent:
                # Without R-hat there is no evidence that the chains are independent replicates.
                estimate = replace(
                    estimate,
                    stderr=np.minimum(estimate.stderr * chains.state.chain_count**0.5, 0.5),
                )
            best, draws_per_chain = estimate, estimate.samples // chains.state.chain_count
            seconds_per_draw = (context.elapsed - round_start_time) / round_length
            remaining_seconds = context.remaining_seconds
            extend = self.is_independent or estimate.is_converged
            growth = 0.0 if extend else estimate.growth_to_converge
            if (extend or remaining_seconds > 0) and escalate_kernel(
                chains, self.rules, history, growth * draws_per_chain
            ):
                best = replace(
                    best, inconclusive_reason="time ran out during the search for other modes"
                )
                round_length = 2 * FIRST_ROUND_SWEEPS
                extend = False
                strategy_start_time = context.elapsed
                start_lookups = chains.lookup_count
                chains.discard_sweeps(FIRST_ROUND_SWEEPS, open_ended=True)
                continue
            # Apart from the time limit, wall-clock time must not affect a seeded result.
            predicted_sweeps, trial_seconds = draws_per_chain * growth, context.time_limit / 10
            exceeds_budget = (
                context.elapsed - strategy_start_time > trial_seconds
                and seconds_per_draw * predicted_sweeps > 10 * remaining_seconds
            ) or (
                cost_model.estimate_sampling_seconds(chains.lookup_count - start_lookups)
                > trial_seconds
                and cost_model.estimate_sampling_seconds(
                    predicted_sweeps * chains.sweep_cost * chains.state.chain_count
                )
                > (self.time_budget or math.inf)
            )
            if tol:
                precision = estimate.half_width / stopping_rules.compute_target_half_width(
                    tol, chains.lookup_count
                )
                growth = max(growth, min(precision, 8) ** 2)
            if (
                not growth > 1
                or exceeds_budget
                or remaining_seconds < seconds_per_draw * draws_per_chain * (0.1 if extend else 1)
            ):
                return best
            length_factor = (
                min(max(1.5 if extend else 2, 1.2 * growth), 8 if extend else 4) - extend
            )
            round_length = math.ceil(
                min(
                    draws_per_chain * length_factor,
                    0.9 * remaining_seconds / max(seconds_per_draw, 1e-12),
                )
            )
