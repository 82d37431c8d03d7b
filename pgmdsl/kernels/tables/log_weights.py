"""Log weights of forward draws and of tempered chains."""

import math

import numpy as np

from pgmdsl.kernels.kernel_arrays import LANES, Lanes, Program
from pgmdsl.kernels.simd.simd_vectors import (
    cast_lanes,
    fill_lanes,
    force_inline,
    load_lanes,
    store_lanes,
)
from pgmdsl.kernels.simd.table_lookup import look_up_lanes
from pgmdsl.kernels.tables.table_sweep import compute_rows


@force_inline
def reset_weights(lanes: Lanes, lane_count: int) -> None:
    for lane in range(0, lane_count, LANES):
        store_lanes(lanes.log_weights, 0, lane, fill_lanes(0, np.float64))


@force_inline
def add_log_weights(program: Program, lanes: Lanes, start: int, stop: int) -> None:
    """Add the weight terms to `lanes.log_weights[0, start:stop]`.

    The sum is float64, since it may reach thousands.
    """
    for t in range(program.first_weight_term, len(program.terms)):
        term = program.terms[t]
        for lane in range(start, stop, LANES):
            row = compute_rows(program.links, term, lanes.state, lane, np.uint32)
            entry = cast_lanes(
                look_up_lanes(program.tables_f32, term.start, term.rows, row), np.float64
            )
            store_lanes(lanes.log_weights, 0, lane, load_lanes(lanes.log_weights, 0, lane) + entry)
    for lane in range(stop, -(-stop // LANES) * LANES):
        lanes.log_weights[0, lane] = -math.inf
