"""Packing a pairwise MRF into the arrays of `kernels.pairwise.pairwise_arrays`."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pgmdsl.backends.cpu.pairwise_runs import RunLayout, plan_runs
from pgmdsl.compiler.gibbs.pairwise_detection import PairwiseMrf
from pgmdsl.compiler.kernel_launcher import KernelLauncher
from pgmdsl.kernels.binding.binding_sources import GATHER_SOURCE
from pgmdsl.kernels.kernel_arrays import LANES, allocate_aligned
from pgmdsl.kernels.pairwise.pairwise_arrays import (
    MAX_ODDS_COUNT,
    Bonds,
    PairwiseProgram,
)
from pgmdsl.model.expressions.operations import compute_sigmoid
from pgmdsl.model.factors import Table
from pgmdsl.model.index_arrays import (
    classify_rows,
)
from pgmdsl.model.variables import Ids

RunLayouts = dict[tuple[bool, int], RunLayout | None]

_MAX_MAGNITUDES = 4  # distinct absolute couplings, which limits the number of levels


@dataclass(frozen=True, eq=False)
class PairwiseLayout:
    program: PairwiseProgram
    lanes_are_sites: bool  # the sites of one colour; otherwise lanes are chains
    state_size: int
    constant_block_count: int  # at the start of the state
    positions: Ids  # offset of each variable in the state of the first chain
    log_odds: Table  # by level

    @property
    def cost(self) -> int:
        """The cost of one sweep of one chain, in table lookups."""
        program = self.program
        run_count = len(program.runs) / (6 if len(program.members) else 1)
        block_cost, run_cost = (
            (0.2, 0.03)
            if program.odds_count
            else (program.state_count / 2, program.state_count / 25)
        )
        return 1 + int(
            (block_cost * len(program.blocks) + run_cost * run_count)
            * (LANES if self.lanes_are_sites else 1)
        )

    def compute_probabilities(self, betas: Table) -> Table:
        return compute_sigmoid(betas[:, None] * self.log_odds)


class _OddsLevels(NamedTuple):
    """A site's level is its `start` plus the `steps` of its edges to neighbours in state 1."""

    start: np.ndarray
    steps: np.ndarray
    log_odds: Table


def pack_pairwise_mrf(
    mrf: PairwiseMrf,
    lanes_are_sites: bool,
    launcher: KernelLauncher,
    run_layouts: RunLayouts | None = None,
) -> PairwiseLayout | None:
    """Return None if `lanes_are_sites` and the neighbour pattern is too irregular to vectorise.

    `run_layouts` is a cache that MRFs with the same edges share.
    """
    bias_count = 1 if mrf.state_count == 2 else 0 if mrf.is_symmetric else mrf.state_count - 1
    run_layouts = {} if run_layouts is None else run_layouts
    if (key := (lanes_are_sites, bias_count)) not in run_layouts:
        run_layouts[key] = plan_runs(mrf, *key, launcher)
    if (layout := run_layouts[key]) is None:
        return None
    is_dense = layout.colours["end"] > layout.colours["first"]
    levels = None if is_dense.any() or mrf.state_count > 2 else _compute_odds_levels(mrf)
    flat_weights, biases, couplings = _compute_log2_weights(mrf)
    matrices = allocate_aligned(len(layout.dense_indices) // LANES, LANES, np.float32)
    if is_dense.any():
        arguments = flat_weights, layout.dense_indices, matrices.reshape(-1)
        launcher.call_kernel(GATHER_SOURCE, *arguments, seconds=0)
    runs, weights = layout.runs, np.zeros((0, 1), np.float32)
    if not is_dense.all():
        weights = layout.build_run_rows(biases, couplings)
    steps = (
        layout.build_run_rows(levels.start[:, None], levels.steps)
        if levels
        else np.zeros(weights.shape, np.uint8)
    )
    if lanes_are_sites:  # a uniform lattice has only a few dozen distinct rows
        rows, distinct_rows = classify_rows(np.hstack([weights.view(np.uint8), steps]))
        runs = runs.copy()
        runs["row"][: len(rows)] = rows
        weights, steps = _copy_aligned(weights[distinct_rows]), _copy_aligned(steps[distinct_rows])
    log_odds = np.zeros(MAX_ODDS_COUNT)
    log_odds[: (count := len(levels.log_odds) if levels else 0)] = levels.log_odds if levels else ()
    program = PairwiseProgram(
        layout.colours,
        layout.blocks,
        runs,
        weights,
        layout.members,
        matrices,
        mrf.state_count,
        steps,
        count,
    )
    state_size = (layout.constant_block_count + len(layout.blocks) + 1) * LANES
    return PairwiseLayout(
        program,
        lanes_are_sites,
        state_size,
        layout.constant_block_count,
        layout.positions,
        log_odds,
    )


def _compute_log2_weights(mrf: PairwiseMrf) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return (0, *biases, *couplings) and views of the two parts.

    The biases are those of states from 1. The couplings of binary sites are those of pairs of ones.
    """
    biases, unit = mrf.biases[:, 1:], np.float32(math.log(2))
    if mrf.state_count == 2:
        biases, unit = biases - mrf.coupling_sums[:, None], unit / 2
    weights, end = np.empty(1 + biases.size + len(mrf.couplings), np.float32), 1 + biases.size
    weights[0], weights[1:end] = 0, biases.ravel() / math.log(2)
    np.divide(mrf.couplings, unit, out=weights[end:])
    return weights, weights[1:end].reshape(biases.shape), weights[end:]


def _copy_aligned(table: np.ndarray) -> np.ndarray:
    copy = allocate_aligned(len(table), LANES, table.dtype)
    copy[:] = table
    return copy


def _compute_odds_levels(mrf: PairwiseMrf) -> _OddsLevels | None:
    """With few coupling magnitudes, tabulate the log odds by how many of each favour state 1."""
    magnitudes, is_pending = np.abs(mrf.couplings), np.ones(len(mrf.couplings), bool)
    steps = np.zeros(len(magnitudes), np.uint8)
    start = np.zeros(len(mrf.sites))
    increments = np.zeros(1)
    min_log_odds, is_negative = mrf.biases[:, 1] - mrf.sum_by_site(magnitudes), mrf.couplings < 0
    for _ in range(_MAX_MAGNITUDES):
        if is_pending.any():
            is_selected = magnitudes == (magnitude := magnitudes[is_pending.argmax()])
            stride, max_degree = len(increments), int(mrf.sum_by_site(is_selected).max())
            if stride * (max_degree + 1) > MAX_ODDS_COUNT:
                return None
            increments = np.add.outer(
                2 * float(magnitude) * np.arange(max_degree + 1), increments
            ).ravel()
            steps[is_selected] = stride
            steps[is_selected & is_negative] = MAX_ODDS_COUNT - stride
            is_pending = is_pending & ~is_selected
            start += stride * mrf.sum_by_site(is_selected & is_negative) if is_negative.any() else 0
    base_log_odds = np.unique(min_log_odds)
    if is_pending.any() or len(base_log_odds) * len(increments) > MAX_ODDS_COUNT:
        return None
    start += np.searchsorted(base_log_odds, min_log_odds) * len(increments)
    return _OddsLevels(
        start.astype(np.uint8), steps, np.add.outer(base_log_odds, increments).ravel()
    )


def pack_bonds(mrf: PairwiseMrf, layout: PairwiseLayout) -> Bonds:
    thresholds = np.minimum(-np.expm1(-np.abs(mrf.couplings, dtype=np.float64)) * 2**32, 2**32 - 1)
    adjacency = mrf.adjacency
    biases = mrf.biases[: 0 if mrf.is_symmetric else None].astype(np.float64)
    positions = layout.positions[mrf.sites]
    return Bonds(
        adjacency.pairs,
        adjacency.is_repulsive,
        thresholds.astype(np.uint32),
        biases,
        positions,
        mrf.state_count,
    )
