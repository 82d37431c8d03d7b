"""Array arguments of the kernels for precompiled elimination schedules."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgmdsl.kernels.kernel_arrays import Records, make_record_dtype
from pgmdsl.model.variables import Ids

MIN_WEIGHT = 1e-150  # the product of two is still a normal float64
VECTOR_SIZE = 4  # entries per vector; each block's entries and offsets are padded to a multiple

# A cluster's product has `states` x `rows` entries, and its sums go to `message`, an operand of the
# product `parent`. It is computed from `start`, in blocks of `states` x `width` entries; a block
# spans the message's axes from `inner_axis`. Its operands up to `end_factor` are multiplied, and
# those from `first_belief` receive beliefs.
PRODUCT = make_record_dtype(
    i8="states rows width inner_axis start message parent first first_belief end_factor end "
    "table_start"
)
# One table of a product. `EliminationSchedule.offsets` has the offsets of a block's entries from
# `first_offset`, and the offset of each block from `first_block`. If the offsets within every
# vector differ by 0, or by 1, that is its `step`; otherwise `step` is -1.
OPERAND = make_record_dtype(i8="table size first_offset first_block step")
# The state of observed variable `column`, times `stride`, is added to the start of `table`, which
# is an operand of `product`.
SHIFT = make_record_dtype(i8="table product column stride")


class EliminationSchedule(NamedTuple):
    """A precompiled elimination. Its tables are the queried joints, factors and messages.

    The product index `len(products)` stands for no product.
    """

    products: Records
    operands: Records
    offsets: NDArray[np.uint32]
    shifts: Records
    starts: Ids  # of each table, with every observed variable in its first state
    scalars: Ids  # the tables in which every variable is observed
    joint_offsets: Ids  # of the joints' cells, which come first in the weights


class ScheduleWorkspace(NamedTuple):
    """One thread's working memory. Messages and beliefs persist between runs."""

    states: Ids  # of the observed variables
    previous_states: Ids
    starts: Ids
    is_stale: NDArray[np.bool_]  # [message or beliefs, product]: whether an input has changed
    scales: NDArray[np.float64]  # by product: the divisor of its message
    weights: NDArray[np.float64]  # all <= 1
    beliefs: NDArray[np.float64]  # of the joints and messages, indexed like `weights`
    joints: NDArray[np.float64]  # the normalised beliefs of the joints
    products: NDArray[np.float64]  # [1, entry]
    totals: NDArray[np.float64]  # [1, row of a block]
    tables_f64: NDArray[np.float64]  # of a `Program` that draws from the products, or empty
    tables_f32: NDArray[np.float32]


def allocate_schedule_workspace(
    schedule: EliminationSchedule, weights: NDArray[np.float64], observed_count: int
) -> ScheduleWorkspace:
    """`weights` holds the factors, which follow the joints and the messages."""
    products, cell_count = schedule.products, int(schedule.joint_offsets[-1])
    belief_count = cell_count + int(products["rows"].sum())
    entry_count = (products["start"] + products["states"] * products["width"]).max(initial=0)
    all_weights = np.empty(belief_count + len(weights))
    all_weights[:cell_count], all_weights[belief_count:] = 1, weights
    return ScheduleWorkspace(
        states=np.zeros(observed_count, np.int64),
        previous_states=np.zeros(observed_count, np.int64),
        starts=schedule.starts.copy(),
        is_stale=np.ones((2, len(products) + 1), bool),
        scales=np.empty(len(products)),
        weights=all_weights,
        beliefs=np.zeros(belief_count),
        joints=np.empty(cell_count),
        products=np.zeros((1, entry_count + 2 * VECTOR_SIZE)),
        totals=np.empty((1, products["width"].max(initial=0) + VECTOR_SIZE)),
        tables_f64=np.zeros(0),
        tables_f32=np.zeros(0, np.float32),
    )
