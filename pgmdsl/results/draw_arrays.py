"""Copies draws into a caller's array or into `CaseBatch`."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgmdsl.errors import OptionError, format_count
from pgmdsl.model.case_batch import CaseBatch
from pgmdsl.model.variables import REAL_DOMAIN, Ids
from pgmdsl.results.column_batch import FIXED_ROW
from pgmdsl.results.draw_table import DrawTable


def _split_by_type(draws: DrawTable) -> Iterator[tuple[NDArray[np.bool_], NDArray[Any]]]:
    """Yield (mask over `names`, [draw, variable] values): discrete first, then continuous."""
    is_real = draws._selector.variables.domain_ids[draws._recorded_ids] == REAL_DOMAIN
    yield (
        ~is_real,
        draws._gather_values(draws._recorded_ids[~is_real], draws._table, draws._fixed_states),
    )
    if draws._reals is None or draws._real_fixed_values is None:
        yield is_real, np.zeros((draws._draw_count, 0))
    else:
        yield (
            is_real,
            draws._gather_values(
                draws._recorded_ids[is_real], draws._reals, draws._real_fixed_values
            ),
        )


def to_cases(draws: DrawTable, rows: slice | Ids) -> CaseBatch:
    (is_discrete, codes), (is_real, values) = _split_by_type(draws)
    codes = codes[rows].T.astype(np.uint16)
    return CaseBatch(
        draws._recorded_ids[is_discrete], codes, draws._recorded_ids[is_real], values[rows].T
    )


def _validate_output_array(draws: DrawTable, out: NDArray[Any]) -> None:
    if out.shape[1] != len(draws._recorded_ids):
        raise OptionError(
            f"out has {format_count(out.shape[1], 'column')}, and needs one for each of "
            f"{format_count(len(draws._recorded_ids), 'variable')}: {draws._format_names()}"
        )
    if out.dtype.kind == "f" and out.dtype.itemsize > 2:
        return
    if draws._max_code == math.inf:
        raise OptionError(f"continuous values need an out of floats, not of {out.dtype}")
    bits = {"u": 8 * out.itemsize, "i": 8 * out.itemsize - 1, "b": 1}.get(out.dtype.kind, 0)
    if draws._max_code >= 2**bits:
        raise OptionError(f"an out of {out.dtype} cannot hold every state index")


def write_draws(draws: DrawTable, out: NDArray[Any]) -> None:
    """Write `draws` into `out[draw, variable]`."""
    _validate_output_array(draws, out)
    if draws._reals is None and len(draws._table) == len(draws._recorded_ids) > 1:
        out[:] = draws._table[:, : draws._draw_count].T
        return
    rows = draws._rows[draws._recorded_ids]
    if draws._reals is None:
        out[:, rows != FIXED_ROW] = draws._table[: rows.max() + 1, : draws._draw_count].T
        out[:, rows == FIXED_ROW] = draws._fixed_states[draws._recorded_ids[rows == FIXED_ROW]]
        return
    for columns, cells in _split_by_type(draws):
        out[:, columns] = cells
