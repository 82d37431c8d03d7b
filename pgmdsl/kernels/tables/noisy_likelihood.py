"""Likelihoods of observed noisy-OR/MAX nodes, from the total strength of each one's causes."""

import math
from typing import Any

import numpy as np

from pgmdsl.kernels.kernel_arrays import DeterministicMoves, Lanes
from pgmdsl.kernels.simd.exp_log import exp2, log2
from pgmdsl.kernels.simd.simd_vectors import (
    Vector,
    cast_lanes,
    fill_lanes,
    force_inline,
    load_lanes,
    no_force_inline,
    select_lanes,
    store_lanes,
)

_SERIES_THRESHOLD = 1 / 8  # below this total, 1 - exp(-total) would lose precision
_LOG2_SCALE = 120  # scales any relevant float32 probability up to at least 1


@force_inline
def compute_log2_likelihood(moves: DeterministicMoves, totals: Any, observation: int) -> Vector:
    """Return log2(1 - exp(-total)) for `observation`, including its leak."""
    x = cast_lanes(load_lanes(totals, observation, 0) + moves.leaks[observation], np.float32)
    series = x * ((((x * (1 / 120) - 1 / 24) * x + 1 / 6) * x - 0.5) * x + 1)
    probability = select_lanes(
        x < _SERIES_THRESHOLD, series, fill_lanes(1, np.float32) - exp2(x * (-1 / math.log(2)))
    )
    return select_lanes(
        probability > 2.0**-_LOG2_SCALE,
        log2(probability * 2.0**_LOG2_SCALE) - _LOG2_SCALE,
        -math.inf,
    )


@no_force_inline
def add_strengths(
    moves: DeterministicMoves, move: Any, lanes: Lanes, lane: int, totals: Any, sign: float
) -> None:
    """Add `sign` times the strengths of a cause's current state to its observations' `totals`."""
    codes = load_lanes(lanes.state, move.variable, lane)
    for k in range(move.states):
        is_in_state = codes == k
        for i in range(move.first_link, move.end_link):
            strength = moves.strengths[move.start + (i - move.first_link) * move.states + k] * sign
            if strength:
                total = load_lanes(totals, moves.observation_ids[i], 0)
                store_lanes(
                    totals,
                    moves.observation_ids[i],
                    0,
                    select_lanes(is_in_state, total + strength, total),
                )
