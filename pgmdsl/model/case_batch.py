"""A batch of rows from a table of cases, with discrete states as codes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgmdsl.model.factors import Table
from pgmdsl.model.variables import Ids, State, Variables

MISSING_CODE = 2**16 - 1  # exceeds every state index


class CaseBatch(NamedTuple):
    discrete_ids: Ids  # the variable in each column of `codes`
    codes: NDArray[np.uint16]  # [column, row]
    continuous_ids: Ids
    reals: Table  # [column, row]; NaN is a missing value

    @property
    def size(self) -> int:
        return int(self.codes.shape[1])

    @property
    def variables(self) -> Ids:
        return np.append(self.discrete_ids, self.continuous_ids)

    @property
    def is_missing(self) -> NDArray[np.bool_]:
        """[column of `variables`, row]"""
        is_missing = self.codes == MISSING_CODE
        return np.vstack([is_missing, np.isnan(self.reals)]) if len(self.reals) else is_missing

    def find_out_of_bounds(self, variables: Variables) -> NDArray[np.bool_]:
        """Return a mask of the rows with a value outside its variable's bounds."""
        lower, upper = variables.bounds[:, self.continuous_ids, None]
        return np.asarray(((self.reals < lower) | (self.reals > upper)).any(axis=0))

    def select_rows(self, rows: slice | Ids) -> CaseBatch:
        return self._replace(codes=self.codes[:, rows], reals=self.reals[:, rows])

    def get_observations(self, row: int) -> dict[int, float]:
        """Return the non-missing values of `row`, by variable id."""
        codes = zip(self.discrete_ids.tolist(), self.codes[:, row].tolist(), strict=True)
        reals = zip(self.continuous_ids.tolist(), self.reals[:, row].tolist(), strict=True)
        return {v: k for v, k in codes if k != MISSING_CODE} | {
            v: x for v, x in reals if not np.isnan(x)
        }

    def add_constant_columns(self, states: Mapping[int, State], variables: Variables) -> CaseBatch:
        """Return a batch with a constant column added for each variable in `states`."""
        if not states:
            return self
        discrete = {v: k for v, k in states.items() if variables.get_states(v)}
        continuous = {v: x for v, x in states.items() if v not in discrete}
        return CaseBatch(
            *_append_columns(*self[:2], discrete), *_append_columns(*self[2:], continuous)
        )


def _append_columns(
    ids: Ids, cells: NDArray[Any], constants: Mapping[int, float]
) -> tuple[Ids, NDArray[Any]]:
    values = np.array(list(constants.values()), cells.dtype)[:, None].repeat(cells.shape[1], axis=1)
    return np.append(ids, np.array(list(constants), np.int64)), np.vstack([cells, values])


def make_empty_batch(row_count: int) -> CaseBatch:
    no_ids = np.zeros(0, np.int64)
    return CaseBatch(no_ids, np.zeros((0, row_count), np.uint16), no_ids, np.zeros((0, row_count)))
