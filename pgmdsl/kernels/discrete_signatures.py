"""Numba types of the discrete kernels' tuple arguments, inferred from empty instances."""

from typing import Any

import numpy as np
from numba import typeof

from pgmdsl.kernels.elimination.batch_elimination_arrays import (
    AXIS,
    FACTOR,
    SITE,
    RowProgram,
    allocate_tile,
)
from pgmdsl.kernels.elimination.constraint_arrays import allocate_search_state, pack_constraints
from pgmdsl.kernels.elimination.elimination_arrays import (
    CLUSTER,
    EDGE,
    TABLE,
    VARIABLE,
    VERTEX,
    ClusterTree,
    EliminationBuffers,
    OrderingGraph,
)
from pgmdsl.kernels.elimination.schedule_arrays import (
    OPERAND,
    PRODUCT,
    SHIFT,
    EliminationSchedule,
    allocate_schedule_workspace,
)
from pgmdsl.kernels.kernel_arrays import (
    LANES,
    LINK,
    NO_DETERMINISTIC_MOVES,
    NO_TREE_BLOCKS,
    STEP,
    TERM,
    Counters,
    Program,
    allocate_lanes,
    allocate_totals,
)
from pgmdsl.kernels.pairwise.pairwise_arrays import (
    BLOCK,
    COLOUR,
    RUN,
    Adjacency,
    Bonds,
    PairwiseCounters,
    PairwiseProgram,
    allocate_forest,
    allocate_pairwise_state,
)

_terms, _links = np.zeros(0, TERM), np.zeros(0, LINK)
_tables = np.zeros(0), np.zeros(0, np.float32), np.zeros(0, np.uint16), np.zeros(0, np.uint8)
_ids, _floats = np.zeros(0, np.int64), np.zeros(0)
_constraints = pack_constraints((), _ids, _ids)

PROGRAM = typeof(Program(np.zeros(0, STEP), _terms, _links, *_tables, 0))
COUNTERS = typeof(Counters(_terms, _links, _ids[None], _ids))
TREE_BLOCKS = typeof(NO_TREE_BLOCKS)
TOTALS = typeof(allocate_totals(1, LANES, LANES))
CONSTRAINTS = typeof(_constraints)
SEARCH = typeof(allocate_search_state(_constraints))
TABLES = typeof(np.zeros(0, TABLE))
GRAPH = typeof(OrderingGraph(np.zeros(0, VERTEX), np.zeros(0, EDGE), _ids, _ids, _ids[None], _ids))
TREE = typeof(ClusterTree(np.zeros(0, VARIABLE), _ids, np.zeros(0, TABLE), np.zeros(0, CLUSTER)))
ELIMINATION_BUFFERS = typeof(
    EliminationBuffers(_floats, _floats, _floats[None], np.zeros((0, 0), np.uint32))
)
DETERMINISTIC_MOVES = typeof(NO_DETERMINISTIC_MOVES)

_ints, _bytes, _uint32s, _float32s = (np.zeros(0, kind) for kind in ("i4", "u1", "u4", "f4"))
_records = np.zeros(0, COLOUR), np.zeros(0, BLOCK), np.zeros(0, RUN)
_pairwise_program = PairwiseProgram(
    *_records, _float32s[None], _uint32s[None], _float32s[None], 2, _bytes[None], 0
)
_bonds = Bonds(_ints[None], _bytes, _uint32s, _floats[None], _ids, 2)

ADJACENCY = typeof(Adjacency(_ints[None], _bytes, _ints, _ints, _ints, _ints, _ints, _ints, _bytes))
BLOCKS = typeof(_pairwise_program.blocks)
PAIRWISE_PROGRAM = typeof(_pairwise_program)
PAIRWISE_STATE = typeof(
    allocate_pairwise_state(_pairwise_program, LANES, np.ones(1), _floats[None])
)
PAIRWISE_COUNTERS = typeof(PairwiseCounters(_ids, _terms, _links))
BONDS = typeof(_bonds)
FOREST = typeof(allocate_forest(_bonds))

_row_program = RowProgram(_ids, np.zeros(0, FACTOR), np.zeros(0, AXIS))
ROW_PROGRAM = typeof(_row_program)
TILE = typeof(allocate_tile(_row_program, np.zeros(0, SITE), 1, 1))

_products = np.zeros(0, PRODUCT), np.zeros(0, OPERAND)
_schedule = EliminationSchedule(
    *_products, _uint32s, np.zeros(0, SHIFT), _ids, _ids, np.zeros(1, np.int64)
)
SCHEDULE = typeof(_schedule)
SCHEDULE_WORKSPACE = typeof(allocate_schedule_workspace(_schedule, _floats, 0))


def get_lanes_type(code_type: Any) -> Any:
    return typeof(allocate_lanes(1, 2, LANES)._replace(state=np.zeros((1, 1), code_type.name)))
