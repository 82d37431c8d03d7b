"""Numba types of the continuous kernels' tuple arguments, inferred from empty instances."""

import numpy as np
from numba import typeof

from pgmdsl.kernels.continuous import continuous_arrays
from pgmdsl.kernels.kernel_arrays import LANES, allocate_totals

_longs, _floats = np.zeros(0, np.int64), np.zeros(0)
_runs, _colours, _sites, _monitored_rows = (
    np.zeros(0, dtype)
    for dtype in (
        continuous_arrays.RUN,
        continuous_arrays.COLOUR,
        continuous_arrays.SITE,
        continuous_arrays.MONITORED_ROW,
    )
)
_rows, _words = _floats[None], np.zeros((0, 0), np.uint64)

PROGRAM = typeof(
    continuous_arrays.Program(_runs, np.zeros(0, np.int32), _floats, _floats, _longs, 0)
)
SWEEP = typeof(
    continuous_arrays.Sweep(_longs[None], _colours, _sites, _longs, 0, 0, False, _monitored_rows)
)
CHAIN_STATE = typeof(
    continuous_arrays.ChainState(_rows, _rows, _rows, _rows, _rows, _rows, _words, _floats)
)
MOVE_LIST = typeof(continuous_arrays.MoveList(_longs, _longs, _floats, 0, _floats, _rows))
MOVE_CALL = typeof(continuous_arrays.MoveCall(_floats, _rows, 1.0, 0, 0, 0, False))
DRAW_BUFFER = typeof(continuous_arrays.EMPTY_DRAW_BUFFER)
TOTALS = typeof(allocate_totals(1, LANES, LANES))
TRIANGLE = typeof(continuous_arrays.SparseTriangle(_longs, np.zeros(0, np.uint32), _floats))
