"""Evaluation of a colour's energies or gradients with all its sites at one value."""

from typing import Any

import numpy as np

from pgmdsl.kernels.continuous.continuous_arrays import (
    ChainState,
    Program,
    Sweep,
)
from pgmdsl.kernels.continuous.continuous_draws import call_routine
from pgmdsl.kernels.simd.simd_vectors import (
    fill_lanes,
    no_force_inline,
    store_lanes,
)


@no_force_inline
def evaluate_at(
    program: Program, sweep: Sweep, colour: Any, chains: ChainState, value: float
) -> None:
    for s in range(colour.first_site, colour.end_site):
        store_lanes(chains.values, sweep.sites[s].row, 0, fill_lanes(value, np.float64))
    call_routine(program, colour.first_probe, colour.end, chains.values, chains.generators)
