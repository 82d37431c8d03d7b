"""Estimates from the sums of mixed chains, with the same diagnostics as discrete chains."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from pgmdsl.backends.density_chain_state import SUMS_PER_REAL, DensityChainState
from pgmdsl.inference.checks.numerical_errors import make_divergence_error, make_undefined_error
from pgmdsl.inference.mcmc.count_monitor import CountMonitor
from pgmdsl.inference.mcmc.transition_kernel import Chains
from pgmdsl.model.factors import Table
from pgmdsl.model.index_arrays import Codes
from pgmdsl.model.variables import Ids
from pgmdsl.stats.moment_estimates import EmpiricalQuantiles, Moments, NormalQuantiles
from pgmdsl.stats.probability_estimates import Estimate, estimate_from_chains

if TYPE_CHECKING:
    from pgmdsl.compiler.continuous.monitored_slots import MonitoredSlots
    from pgmdsl.compiler.continuous.update_planning import UpdatePlan

MAX_QUANTILE_DRAWS, MAX_QUANTILE_VALUES = 2**18, 2**23  # per variable, and in total

_MAX_MONITORED = 64  # per kind of variable, in addition to the query targets
_RELATIVE_ROUNDING = 1e-14  # a smaller relative spread counts as zero


def _subsample_ids(ids: Ids) -> Ids:
    return ids[np.linspace(0, len(ids) - 1, min(len(ids), _MAX_MONITORED)).astype(np.int64)]


class MomentMonitor(CountMonitor):
    """Monitors `outputs`, or a sample of them if they are recorded, and a sample of the chain."""

    checks_every_draw = True

    def __init__(self, updates: UpdatePlan, outputs: MonitoredSlots, is_counting: bool) -> None:
        graph, variable_ids, self._outputs = updates.graph, updates.variables, outputs
        discrete, reals, state_counts = outputs.discrete, outputs.reals, outputs.state_counts
        if not is_counting:
            discrete, reals = _subsample_ids(discrete), _subsample_ids(reals)
            state_counts = graph.state_counts[discrete]
        extra_discrete, extra_reals = (
            np.setdiff1d(_subsample_ids(ids), np.append(discrete, reals))
            for ids in (variable_ids[graph.state_counts[variable_ids] > 0], updates.reals)
        )
        self.discrete_slots = np.append(discrete, extra_discrete)
        self.real_slots = np.append(reals, extra_reals)
        self.state_counts = np.append(state_counts, graph.state_counts[extra_discrete])
        self.reported_counts = len(discrete), len(reals)
        self.cell_count = int(self.state_counts.sum()) + SUMS_PER_REAL * len(self.real_slots)
        is_normal = (
            updates.is_gaussian and not graph.density.sums and len(variable_ids) == len(graph.free)
        )
        self._needs_quantiles = is_counting and len(reals) > 0 and not is_normal
        self._has_bounds = np.isfinite(graph.model.variables.bounds[:, updates.reals]).any()
        # [(minimum, maximum), variable], sampled at the end of each half of a measurement
        self.extremes = np.zeros((2, len(variable_ids)))

    def set_centres(self, state: DensityChainState, centres: Table) -> None:
        self._centres, padding = centres, (len(self.discrete_slots), 0)
        slots = np.append(self.discrete_slots, self.real_slots)
        state_counts = np.pad(self.state_counts, (0, len(centres)))
        state.set_monitored_slots(slots, state_counts, np.pad(centres, padding))

    def start_measurement(
        self,
        chains: Chains[DensityChainState],
        draws_per_chain: int,
        recorded_count: int,
        is_new: bool,
    ) -> None:
        state, (discrete, reals) = chains.state, (self._outputs.discrete, self._outputs.reals)
        self.recording, self._draw_count = None, 0
        if is_new:
            # Sums around the current median keep the precision of a small spread.
            medians = np.median(state.draw_outputs(self.real_slots), axis=1)
            self.set_centres(state, np.nan_to_num(medians, posinf=0, neginf=0))
            self.extremes[:] = [[math.inf], [-math.inf]]
            self._quantile_draws: Table = np.zeros((len(reals), 0, state.chain_count))
        if recorded_count:
            self.recording = state.allocate_recording(discrete, reals, recorded_count, 1)
        elif self._needs_quantiles:
            capacity = max(
                1, min(MAX_QUANTILE_DRAWS, MAX_QUANTILE_VALUES // len(reals)) // state.chain_count
            )
            stride = max(1, -(-draws_per_chain // capacity))
            draw_count = -(-draws_per_chain // stride) * state.chain_count
            self.recording = state.allocate_recording(discrete[:0], reals, draw_count, stride)
            # Each round is longer than the last, so the earlier ones can be thinned.
            self._quantile_draws = self._quantile_draws[
                :, :: 1 + self._quantile_draws.shape[1] // capacity
            ]

    def check_counts(
        self, chains: Chains[DensityChainState], counts: Table, draw_count: int
    ) -> None:
        state, graph = chains.state, chains.state.updates.graph
        self._draw_count += draw_count
        if (slot_values := state.find_undefined_values()) is not None:
            raise make_undefined_error(graph, slot_values, chains.context)
        if self._has_bounds:
            values = state.get_values(state.updates.variables)
            np.minimum(self.extremes[0], values.min(axis=1), out=self.extremes[0])
            np.maximum(self.extremes[1], values.max(axis=1), out=self.extremes[1])
        squares = counts[self.state_counts.sum() + 1 :: SUMS_PER_REAL]
        if (is_diverged := ~(squares.max(axis=1) < 1e280)).any():
            raise make_divergence_error(graph, self.real_slots[is_diverged])

    def get_draws(self) -> tuple[Codes, Table]:
        assert self.recording
        codes, reals = self.recording.get_tables()
        return codes.astype(self._outputs.code_type, copy=False), reals

    def _collect_quantiles(self, chain_count: int) -> EmpiricalQuantiles:
        assert self.recording
        reals, count = self.get_draws()[1], -(-self._draw_count // self.recording.stride)
        draws = reals[:, : count * chain_count].reshape(len(reals), count, chain_count)
        earlier_draws = self._quantile_draws
        self._quantile_draws = np.hstack([earlier_draws, draws]) if earlier_draws.size else draws
        return EmpiricalQuantiles(self._quantile_draws)

    def compute_estimate(
        self, counts: Sequence[Table], lengths: Sequence[int], chain_count: int
    ) -> Estimate:
        """Test each continuous variable's mean and mean absolute deviation from the centre, in
        standard deviations, so that its spread must converge too.
        """
        real_offset = int(self.state_counts.sum())
        draw_count = sum(lengths)
        real_count = self.reported_counts[1]
        cell_count = int(self.state_counts[: self.reported_counts[0]].sum())
        sums = [
            half[real_offset:].reshape(len(self.real_slots), SUMS_PER_REAL, half.shape[1])
            for half in counts
        ]
        mean_deviations, mean_squares = (
            (sums[0][:, k] + sums[1][:, k]) / draw_count for k in range(2)
        )
        scale = np.sqrt(
            np.maximum(mean_squares.mean(axis=1) - mean_deviations.mean(axis=1) ** 2, 0)
        )
        scale[scale <= _RELATIVE_ROUNDING * np.abs(self._centres)] = 0
        inverse_scale = np.divide(1, scale, out=0 * scale, where=scale > 0)[:, None]
        halves, squares = [], []
        for half, half_sums, n in zip(counts, sums, lengths, strict=True):
            x = half_sums[:, 0] * inverse_scale
            absolute_sums = half_sums[:, 2] * inverse_scale
            frequencies = half[:real_offset].mean(axis=1) / max(n, 1)
            second_moments = half_sums[:, 1].mean(axis=1) * inverse_scale[:, 0] ** 2 / max(n, 1)
            halves.append(
                np.vstack([half[:cell_count], x, absolute_sums, half[cell_count:real_offset]])
            )
            squares.append(
                np.concatenate(
                    [
                        frequencies[:cell_count],
                        second_moments,
                        second_moments,
                        frequencies[cell_count:],
                    ]
                )
            )
        estimate = estimate_from_chains(
            halves, lengths, chain_count, cell_count + real_count, np.array(squares)
        )

        mean_deviations = mean_deviations[:real_count]
        mean_squares = mean_squares[:real_count]
        scale = scale[:real_count]
        shift = mean_deviations[:, :chain_count].mean(axis=1, keepdims=True)
        central_squares = mean_squares - 2 * shift * mean_deviations + shift**2
        sd = np.sqrt(np.maximum(central_squares[:, :chain_count].mean(axis=1), 0)) * (scale > 0)
        sd_error = np.divide(
            central_squares.std(axis=1, ddof=1),
            2 * scale * chain_count**0.5,
            out=0 * sd,
            where=scale > 0,
        )
        statistics = (
            self._centres[:real_count] + shift[:, 0],
            sd,
            estimate.stderr[cell_count:] * scale,
            sd_error,
        )
        quantiles = (
            self._collect_quantiles(chain_count)
            if self._needs_quantiles
            else NormalQuantiles(*statistics)
        )
        return replace(
            estimate,
            probabilities=estimate.probabilities[:cell_count],
            stderr=estimate.stderr[:cell_count],
            moments=Moments(*statistics, quantiles) if real_count else None,
        )
