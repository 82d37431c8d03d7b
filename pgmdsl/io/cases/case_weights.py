"""Weight columns, which give the number of cases that each row represents."""

import math
import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from pgmdsl.io.cases.cell_parsing import CellError, parse_number_column
from pgmdsl.io.cases.column_matching import normalise_label
from pgmdsl.io.formats.number_notation import NumberNotation, interpret_number
from pgmdsl.model.case_batch import CaseBatch
from pgmdsl.model.factors import Table
from pgmdsl.model.variables import Ids

_COUNT_NAME = re.compile(
    r"(?:(?:row|case|sample|sampling|survey)_?)?(?:count|freq|frequency|weight|wt|wgt)s?|"
    r"n|0|num|size|len|tally|total|proportion|(?:n|num|number)_?(?:of_)?(?:cases|rows|obs)|cases|count_?of_.*|anzahl"
)
_SAMPLE_CELL_COUNT, _MAX_WEIGHT = 100, 1e15
_IDENTIFIER = re.compile(r"(?:.*_)?(?:id|index)|unnamed.*")
_COLLISION_THRESHOLD = 10  # rows**2 / combinations; above this, a sample has a repeated row


def parse_weights(column: pa.Array, notation: NumberNotation, column_index: int) -> Table:
    weights = parse_number_column(column, notation, column_index)
    for row in np.flatnonzero(~((weights >= 0) & (weights <= _MAX_WEIGHT)))[:1].tolist():
        value = "empty" if math.isnan(weights[row]) else f"{weights[row]:g}"
        raise CellError(
            f"the weight is {value}; expected a number from 0 to {_MAX_WEIGHT:g}", row=row
        )
    return weights


def find_count_column(
    cases: CaseBatch,
    cardinalities: Ids,
    columns: Mapping[int, tuple[str, pa.Array]],
    notation: NumberNotation,
) -> str | None:
    """Return the name of a column that may hold counts, or None.

    Either its name suggests counts, or `cases` looks like a frequency table.
    """
    is_table = _is_frequency_table(cases, cardinalities)
    for column_index, (name, cells) in columns.items():
        has_count_name = bool(_COUNT_NAME.fullmatch(normalise_label(name)))
        if has_count_name or (is_table and not _IDENTIFIER.fullmatch(normalise_label(name))):
            try:
                values = parse_number_column(cells, notation, column_index)
            except CellError:
                texts = map(str, cells[:_SAMPLE_CELL_COUNT].to_pylist())
                if (
                    cells.type == pa.string()
                    and np.mean(list(map(bool, map(interpret_number, texts)))) > 0.5
                ):
                    return name
                continue
            values = values[~np.isnan(values)]
            is_consecutive = len(values) > 1 and (np.diff(values) == 1).all()
            if (
                (values >= 0).all()
                and (values != 1).any()
                and (has_count_name or not is_consecutive)
            ):
                return name
    return None


def _is_frequency_table(cases: CaseBatch, cardinalities: Ids) -> bool:
    combination_count = math.prod(cardinalities[cases.discrete_ids].tolist())
    if len(cases.continuous_ids) or not 1 < cases.size <= combination_count:
        return False
    is_unlikely = cases.size**2 >= _COLLISION_THRESHOLD * combination_count
    if not (is_unlikely or 2 * cases.size >= combination_count) or cases.is_missing.any():
        return False
    return len(np.unique(cases.codes.T, axis=0)) == cases.size
