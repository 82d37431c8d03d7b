"""Array arguments of the kernels. Model structure and parameters are data, never compiled in."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pgmdsl.model.index_arrays import Codes, get_code_dtype, round_up

LANES = 64
LANES_PER_GENERATOR = 4
THRESHOLD_SCALE = 2**16
BYTE_TABLE_SIZE = 256  # table entries that a byte can index
TEXT_CHUNK_BYTES = 16  # bytes of a label per copy; also the padding of text arrays

Ints = NDArray[np.int32]
Records = NDArray[Any]


def make_record_dtype(**fields: str) -> np.dtype[np.void]:
    """Build a structured dtype. Each keyword is a NumPy type code, and its value lists fields."""
    return np.dtype(
        [(name, type_code) for type_code, names in fields.items() for name in names.split()]
    )


# A table's row index is the sum of state x stride over its links.
LINK = make_record_dtype(u4="variable stride")
# One table, stored by columns from `start`, with `rows` entries in each column.
TERM = make_record_dtype(u4="first_link end_link rows start")
# One draw, from the product of a range of terms. `levels` is the depth of its threshold tree, or 0.
# If `adds_weight` is set, the draw's weight is multiplied by the product's sum over the states.
# With `is_byte_indexed`, the tree is followed by its high bytes and its low bytes.
# With `is_skipped`, a sweep omits the step, since its variable is updated by another move.
STEP = make_record_dtype(
    u4="variable states first_term end_term levels tree is_byte_indexed adds_weight is_skipped"
)
# One variable of a tree block. The product of its operands is `states` x `rows` vectors of scratch
# memory from `start`, followed by its message. The links select a row once the later variables are
# drawn.
BUCKET = make_record_dtype(
    u4="first_link end_link variable states rows first_operand end_operand start"
)
# One table of that product, at `source` in scratch memory; `offsets` from `first_map` maps the
# product's entries to the table's. A weight table is first copied there: its `slice_size` entries
# are at the offsets from `first_offset`, plus the row given by the links outside the block.
BUCKET_OPERAND = make_record_dtype(
    u4="first_link end_link start size slice_size first_offset source first_map"
)
# A stochastic variable, with its ranges of `DeterministicMoves.rule_ids`, `term_ids` and
# `observation_ids`. Its `strengths` are [link, state] from `start`.
JOINT_MOVE = make_record_dtype(
    u4="variable states first_rule end_rule first_term end_term first_link end_link start"
)
# A deterministic variable's state is one of the `rows` entries of `results` from `start`.
DETERMINISTIC_RULE = make_record_dtype(u4="variable first_link end_link rows start")


class Program(NamedTuple):
    """A plan as flat arrays. The terms after those of the last step are the weight terms."""

    steps: Records
    terms: Records
    links: Records
    tables_f64: NDArray[np.float64]  # log2 weights, all <= 0
    tables_f32: NDArray[np.float32]  # the same, rounded to float32
    thresholds: NDArray[np.uint16]
    threshold_bytes: NDArray[np.uint8]  # a byte view of `thresholds`
    first_weight_term: int


class TreeBlocks(NamedTuple):
    bucket_offsets: NDArray[np.int64]  # each block's first bucket, then the bucket count
    buckets: Records
    operands: Records
    links: Records
    offsets: NDArray[np.int64]
    scratch_size: int  # vectors of scratch memory


class DeterministicMoves(NamedTuple):
    moves: Records
    rule_ids: NDArray[np.int64]  # in topological order
    term_ids: NDArray[np.int64]  # the weight terms that a move may change
    rules: Records
    links: Records
    results: NDArray[np.uint32]
    observation_ids: NDArray[np.int64]  # the noisy observation of each link
    strengths: NDArray[np.float64]
    leaks: NDArray[np.float64]  # by noisy observation


class Counters(NamedTuple):
    """What to count: each term is a joint distribution, with one cell per row."""

    terms: Records
    links: Records
    averaged_steps: NDArray[np.int64]  # [marginal, (step, offset in `cells`)]: Rao-Blackwellised
    cells: NDArray[np.int64]  # the cell of each state of those steps


class ChainTotals(NamedTuple):
    """Statistics of a group of Gibbs chains. Under tempering, each vector is one level."""

    byte_counts: NDArray[np.uint8]  # [cell, chain]: bytes, to stay in the CPU cache
    counts: NDArray[np.float64]  # [cell, chain]
    log_weights: NDArray[np.float64]  # [1, lane]: summed over the sweeps
    visited_hottest: NDArray[np.uint8]  # [1, lane]: since it was last at the coldest level
    round_trips: NDArray[np.int64]  # [1]: states that went from the hottest level to the coldest


class Lanes(NamedTuple):
    """One thread's working memory."""

    state: Codes  # [variable, lane]
    generators: NDArray[np.uint64]  # [half, generator]
    betas: NDArray[np.float32]  # [vector]: inverse temperature
    weights: NDArray[np.float32]  # [state + 1, lane of one vector]
    weights_f64: NDArray[np.float64]  # [state]
    ambiguous_masks: NDArray[np.uint64]  # [vector]: the lanes that need a float64 draw
    leading_bits: NDArray[np.uint16]  # [1, lane]: the random bits that those lanes used
    cells: NDArray[np.uint16]  # [1, lane]
    log_weights: NDArray[np.float64]  # [1, lane]: log2 of each draw's weight
    scaled_weights: NDArray[np.float32]  # [(weight, squared weight), lane]
    noisy_log_weights: NDArray[np.float64]  # [1, lane]: log2 likelihood of noisy observations


def pad_to_lanes(lane_count: int) -> int:
    return round_up(lane_count, LANES)


def allocate_aligned(row_count: int, column_count: int, dtype: DTypeLike) -> NDArray[Any]:
    """Allocate an uninitialised array on a cache-line boundary, as streaming stores require."""
    byte_count = row_count * column_count * np.dtype(dtype).itemsize
    buffer = np.empty(byte_count + 64, dtype=np.uint8)
    start = -buffer.ctypes.data % 64
    return buffer[start : start + byte_count].view(dtype).reshape(row_count, column_count)


def allocate_zeros(row_count: int, column_count: int, dtype: DTypeLike) -> NDArray[Any]:
    array = allocate_aligned(row_count, column_count, dtype)
    array.fill(0)
    return array


def allocate_lanes(variable_count: int, max_state_count: int, width: int) -> Lanes:
    return Lanes(
        state=allocate_aligned(variable_count, width, get_code_dtype(max_state_count)),
        generators=allocate_aligned(2, width // LANES_PER_GENERATOR, np.uint64),
        betas=np.ones(width // LANES, np.float32),
        weights=allocate_aligned(max_state_count + 1, LANES, np.float32),
        weights_f64=np.zeros(max_state_count),
        ambiguous_masks=np.zeros(width // LANES, np.uint64),
        leading_bits=allocate_aligned(1, width, np.uint16),
        cells=allocate_aligned(1, width, np.uint16),
        log_weights=allocate_aligned(1, width, np.float64),
        scaled_weights=allocate_aligned(2, width, np.float32),
        noisy_log_weights=allocate_aligned(1, width, np.float64),
    )


def allocate_totals(cell_count: int, chain_count: int, width: int) -> ChainTotals:
    return ChainTotals(
        byte_counts=allocate_zeros(cell_count, chain_count, np.uint8),
        counts=allocate_zeros(cell_count, chain_count, np.float64),
        log_weights=allocate_zeros(1, width, np.float64),
        visited_hottest=allocate_zeros(1, width, np.uint8),
        round_trips=np.zeros(1, np.int64),
    )


_NO_IDS = np.zeros(0, np.int64)
_NO_LINKS = np.zeros(0, LINK)
NO_TREE_BLOCKS = TreeBlocks(
    _NO_IDS, np.zeros(0, BUCKET), np.zeros(0, BUCKET_OPERAND), _NO_LINKS, _NO_IDS, 0
)
NO_DETERMINISTIC_MOVES = DeterministicMoves(
    np.zeros(0, JOINT_MOVE),
    _NO_IDS,
    _NO_IDS,
    np.zeros(0, DETERMINISTIC_RULE),
    _NO_LINKS,
    np.zeros(0, np.uint32),
    _NO_IDS,
    np.zeros(0),
    np.zeros(0),
)
