"""A batch of output columns for a file or a data frame."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgmdsl.model.index_arrays import Codes
from pgmdsl.model.variables import Ids, States

FIXED_ROW = -1  # sentinel row index of a constant column


class ColumnBatch(NamedTuple):
    """A cell is missing if its value is NaN, or if its code equals the number of states."""

    names: Sequence[str]
    row_count: int
    states: Sequence[States]  # per column after `copied_columns`; empty for a numeric column
    source_rows: Ids  # per such column: its row in `codes` or `reals`
    codes: Codes
    reals: NDArray[np.float64]
    fixed_values: NDArray[np.float64]  # per such column: its code or value if its row is FIXED_ROW
    copied_columns: Sequence[Any] = ()  # Arrow arrays, which precede the other columns

    def get_column(self, i: int) -> NDArray[Any]:
        table = self.codes if self.states[i] else self.reals
        if self.source_rows[i] == FIXED_ROW:
            return np.full(self.row_count, self.fixed_values[i], table.dtype)
        return table[self.source_rows[i], : self.row_count]
