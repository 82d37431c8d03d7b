"""Arrow tables, for frames and for Parquet files."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from pgmdsl.model.variables import States
from pgmdsl.results.column_batch import ColumnBatch
from pgmdsl.results.label_arrays import to_label_array

_ROW_GROUP_CELLS = 2**23  # bounds memory: each row group reuses that of the previous one


def to_arrow_table(batch: ColumnBatch) -> pa.Table:
    columns = [
        _convert_column(batch.get_column(i), states) for i, states in enumerate(batch.states)
    ]
    return pa.Table.from_arrays([*batch.copied_columns, *columns], list(batch.names))


def _convert_column(cells: np.ndarray, states: States) -> pa.Array:
    """Convert numeric states to numbers, and others to a dictionary array in state order."""
    if not states:
        return _wrap_array(cells, np.isnan(cells))
    is_missing, labels = cells >= len(states), to_label_array(states)
    if labels.dtype.kind != "U":
        return _wrap_array(labels.take(cells, mode="clip"), is_missing)
    indices = _wrap_array(cells.astype(np.min_scalar_type(-len(states) - 1)), is_missing)
    return pa.DictionaryArray.from_arrays(indices, _build_dictionary(states), safe=False)


def _wrap_array(values: np.ndarray, is_missing: np.ndarray) -> pa.Array:
    """Build an Arrow array from buffers, because `pa.array` would import pandas."""
    validity_bitmap = (
        pa.py_buffer(np.packbits(~is_missing, bitorder="little")) if is_missing.any() else None
    )
    buffers = [validity_bitmap, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


@lru_cache(256)
def _build_dictionary(states: States) -> pa.Array:
    return pa.array(states, pa.string())


def write_parquet(batches: Iterable[ColumnBatch], file: BinaryIO) -> None:
    import pyarrow.parquet as pq

    tables = (
        to_arrow_table(row_group) for batch in batches for row_group in _split_row_groups(batch)
    )
    first_table = next(tables)
    # Dictionary-encoding numbers is slow, and min/max statistics of states let no reader skip rows.
    integer_columns = {
        field.name for field in first_table.schema if pa.types.is_integer(field.type)
    }
    float_columns = {field.name for field in first_table.schema if pa.types.is_floating(field.type)}
    settings: dict[str, Any] = {
        "use_dictionary": sorted(set(first_table.column_names) - integer_columns - float_columns),
        "column_encoding": dict.fromkeys(integer_columns, "DELTA_BINARY_PACKED"),
        "write_statistics": False,
        "write_batch_size": 2**16,
    }
    with pq.ParquetWriter(file, first_table.schema, **settings) as writer:
        for table in chain([first_table], tables):
            writer.write_table(table)


def _split_row_groups(batch: ColumnBatch) -> Iterator[ColumnBatch]:
    row_count = min(2**20, max(1024, _ROW_GROUP_CELLS // len(batch.names)))
    for start in range(0, max(batch.row_count, 1), row_count):
        yield batch._replace(
            row_count=min(row_count, batch.row_count - start),
            codes=batch.codes[:, start:],
            reals=batch.reals[:, start:],
            copied_columns=[column.slice(start, row_count) for column in batch.copied_columns],
        )
