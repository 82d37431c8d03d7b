"""Running a `RowPlan`: one elimination for each row of a table of cases."""

import numpy as np

from pgmdsl.compiler.elimination.row_planning import RowPlan
from pgmdsl.compiler.kernel_launcher import KernelLauncher
from pgmdsl.kernels import kernel_cache
from pgmdsl.kernels.elimination.batch_elimination_arrays import ROW_LANES, allocate_tile
from pgmdsl.kernels.kernel_codegen import generate_rows_source
from pgmdsl.model.factors import Table
from pgmdsl.model.index_arrays import Codes, round_up

MAX_TILE_ROWS = ROW_LANES
_ENTRIES_PER_CALL = 2**25  # table entries per kernel call; Ctrl-C is handled between calls


def load_row_kernel(plan: RowPlan, launcher: KernelLauncher) -> None:
    launcher.load_kernel(generate_rows_source(plan.width))


def eliminate_rows(
    plan: RowPlan, codes: Codes, values: Table, weights: Table | float, beliefs: Table
) -> Table:
    """Return log Z for each row of `codes`, [column, row], and add its weighted `beliefs`.

    `values` and `beliefs` have per-row tables for a whole number of tiles.
    """
    row_count = codes.shape[1]
    padded_count = round_up(row_count, plan.width)
    padded_codes = np.zeros((len(codes), padded_count), np.uint16)
    log_z, row_weights = np.zeros((2, padded_count))
    padded_codes[:, :row_count], row_weights[:row_count] = codes, weights
    tile = allocate_tile(plan.program, plan.sites, plan.width, plan.max_entries)
    arguments = plan.program, tile, padded_codes, values, row_weights, beliefs, log_z[None]
    kernel, row = kernel_cache.load_kernel(generate_rows_source(plan.width)), 0
    while row < padded_count:
        row = kernel(*arguments, row, _ENTRIES_PER_CALL)
    return np.asarray(log_z[:row_count])
