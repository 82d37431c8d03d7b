"""Array arguments of the continuous kernels."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgmdsl.kernels.kernel_arrays import (
    LANES,
    Records,
    allocate_aligned,
    make_record_dtype,
    pad_to_lanes,
)

Floats = NDArray[np.float64]
Longs = NDArray[np.int64]

_MAX_CACHED_VALUES = 2**20

FORM_LANES = 16  # lanes that a form processes at once, so that its values stay in registers
SCRATCH_ROW = 0  # read and written by slots that have no row

# Consecutive rows of one form, whose kernel is at `entries[entry]`. If `add_values` is set, a
# gradient kernel also accumulates the values.
RUN = make_record_dtype(i8="entry count first_int first_number add_values")
ROUTINE_ENTRY = 0  # the entry of the routine kernel, which evaluates linear rows itself
# A linear row's ints are its output, its input count, its noise type, and the inputs. Its numbers
# are a constant, the scale of its noise, and the inputs' weights.
HEADER_INTS, HEADER_NUMBERS = 3, 2
NO_NOISE, NORMAL, UNIFORM, LOG_GAMMA, ROW_BLOCKED = range(5)
ROW_BLOCK_SIZE = 4  # rows with the same inputs, evaluated together if the first is ROW_BLOCKED

# Variables that are conditionally independent given the others. The runs from `first_run` compute
# what does not depend on them, and those from `first_probe` to `end` their energies or gradients.
COLOUR = make_record_dtype(i8="conditional states first_site end_site first_run first_probe end")
BY_STATES, BY_NORMAL, BY_GAMMA, BY_BETA, BY_WALK = range(5)
WALK_PROPOSAL_COUNT = 3  # random-walk proposals per sweep
# A site's quadratic terms are x * (field + curvature * x / 2), and `score` has its other terms. If
# `row` is a transformed coordinate, `value` is the row of the variable's value.
SITE = make_record_dtype(i8="row field score value", f8="curvature")
# A continuous row has three cells, for its deviation from `centre`: signed, squared and absolute.
MONITORED_ROW = make_record_dtype(i8="row states cell", f8="centre")

MAX_MOVES = 16  # per sweep

# The routines of a sweep.
DIRECT, ENTER, LEAVE, GRADIENT, FINISH = range(5)


class Program(NamedTuple):
    """Packed routines. A routine is a range of `runs`."""

    runs: Records
    ints: NDArray[np.int32]  # a row of a form has its output and its slots; -k is `tables[k]`
    numbers: Floats
    tables: Floats  # the forms' lookup tables, then the values of the fixed slots
    entries: Longs  # the addresses of kernels
    gradient_offset: int  # the distance in rows from a value to its derivative


class Sweep(NamedTuple):
    routines: Longs  # [routine, (first, end)]
    colours: Records
    sites: Records
    state_rows: Longs  # the rows of a chain's state; the first `block_size` are the block
    block_size: int
    energy_row: int
    is_separable: bool  # there are discrete variables, all conditionally independent
    monitored_rows: Records


class ChainState(NamedTuple):
    """A vector of chains. Under tempering, each has a lane at every level."""

    values: Floats  # [row, lane]: working memory
    scratch: Floats  # [row, lane]: momenta or site scores; last, the discrete log probability
    state: Floats  # [state rows, then the gradient, then the energy; level and lane]
    scales: Floats  # [block rows, then the step size; level and lane]
    log_weights: Floats  # [1, level and lane]: log2 of the density over the reference density
    acceptance: Floats  # [move, level and lane]: acceptance probabilities, summed over the sweeps
    generators: NDArray[np.uint64]
    nan_snapshot: Floats  # [row]: a lane's values at the first NaN; SCRATCH_ROW is nonzero if set


class MoveList(NamedTuple):
    """The moves of one sweep. They are called by address, so each is compiled alone, on demand."""

    entries: Longs  # [move]: kernel addresses; 0 runs the DIRECT routine at the coldest level
    offsets: Longs  # [move + 1]: into `parameters`
    parameters: Floats
    site_move_count: int  # the leading moves, which update variables in working memory
    betas: Floats  # [level]: the weight of the model's energy against the reference energy
    reference: Floats  # [(centre, precision), block row]


class MoveCall(NamedTuple):
    """The arguments of one move at one temperature level."""

    parameters: Floats
    reference: Floats
    beta: float
    lane: int  # the level's first lane; 0 for the coldest
    sweep_index: int
    move_index: int
    check_nan: bool


class DrawBuffer(NamedTuple):
    """The rows to record, and their output arrays."""

    real_rows: Longs
    reals: Floats  # [row, draw]
    code_rows: Longs
    codes: NDArray[np.uint16]
    draw_count: int
    bypass_cache: bool  # whether to use streaming stores


def allocate_draw_buffer(
    real_rows: Longs, code_rows: Longs, draw_count: int, chunk_size: int
) -> DrawBuffer:
    """Allocate a buffer for `draw_count` draws, written `chunk_size` at a time.

    Rows are padded by a cache line, so that they do not all map to one cache set.
    """
    width = pad_to_lanes(draw_count) + 8
    bypass_cache = chunk_size % 8 == 0 and len(real_rows) * width > _MAX_CACHED_VALUES
    reals = allocate_aligned(len(real_rows), width, np.float64)
    codes = allocate_aligned(len(code_rows), width, np.uint16)
    return DrawBuffer(real_rows, reals, code_rows, codes, draw_count, bypass_cache)


EMPTY_DRAW_BUFFER = allocate_draw_buffer(np.zeros(0, np.int64), np.zeros(0, np.int64), 0, LANES)


class SparseTriangle(NamedTuple):
    """A sparse lower triangle by columns, each with its diagonal first and its rows ascending."""

    starts: Longs
    rows: NDArray[np.uint32]
    entries: Floats
