"""Cases from a data frame of pandas, polars or any other library that narwhals supports."""

from collections.abc import Iterator, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import pyarrow as pa
from narwhals.exceptions import DuplicateError

from pgmdsl.errors import OptionError, make_model_error
from pgmdsl.io.cases.case_source import Batch, CaseSource
from pgmdsl.io.formats.summary_rows import SUMMARY_HINT, classify_row_label
from pgmdsl.model.missing_values import is_missing_value


class DataFrameSource(CaseSource):
    title = "the frame"

    def __init__(self, native: Any) -> None:
        try:
            self._frame = nw.from_native(native, eager_only=True)
        except DuplicateError as error:
            raise make_model_error(f"the frame's columns need distinct names. {error}") from None
        except TypeError:
            type_name = f"{type(native).__module__}.{type(native).__name__}".removeprefix(
                "builtins."
            )
            raise OptionError(
                "cases must be a data frame that is not lazy, or the path of a .csv or .parquet "
                f"file, not {type_name}"
            ) from None
        self._keys = self._frame.columns  # pandas allows keys of any type
        self._index = index = nw.maybe_get_index(self._frame)
        levels = [] if index is None else map(index.get_level_values, range(index.nlevels))
        self._levels = [x for x in levels if x.name is not None and x.name not in self._keys]
        self.names = list(map(str, [*(level.name for level in self._levels), *self._keys]))
        self.index_column_count = len(self._levels)
        last_label = (
            index[-1]
            if index is not None and len(index) and index.name is None and index.is_unique
            else None
        )
        if isinstance(last_label, str) and (content := classify_row_label(last_label)):
            raise make_model_error(
                f"the frame's row {last_label} seems to hold {content}, and no case",
                hint=SUMMARY_HINT,
            )

    def iter_batches(self, column_indices: Sequence[int]) -> Iterator[Batch]:
        yield [self._read_column(column_index) for column_index in column_indices]

    def _read_column(self, column_index: int) -> pa.Array:
        if column_index < self.index_column_count:
            series = nw.from_native(self._levels[column_index].to_series(), series_only=True)
        else:
            series = self._frame.get_column(self._keys[column_index - self.index_column_count])
        try:
            column = series.to_arrow()
        except pa.ArrowException, OverflowError:  # objects of several types
            cells = series.to_numpy().tolist()
            return pa.array(
                [None if is_missing_value(cell) else str(cell) for cell in cells], pa.string()
            )
        return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column

    def may_have_lost_label(self, column_index: int, label: str) -> bool:
        if not self._frame.implementation.is_pandas_like():
            return False
        column = self._read_column(column_index)
        is_category = pa.types.is_dictionary(column.type) and label in column.dictionary.to_pylist()
        return bool(column.null_count) and not is_category

    def format_location(self, row: int) -> str:
        label = row if self._index is None else self._index[row]
        return f"the frame, row {row:,}" + f" (index {label})" * (str(label) != str(row))

    def join_results(self, retained_columns: Sequence[int], results: pa.Table) -> Any:
        """Return a frame of the same type and index: `retained_columns`, then `results`."""
        frame = nw.from_arrow(results, backend=self._frame.implementation)
        columns = [
            column_index - self.index_column_count
            for column_index in retained_columns[self.index_column_count :]
        ]
        if columns:
            retained = self._frame[:, columns]
            frame = nw.concat([nw.maybe_reset_index(retained), frame], how="horizontal")
        native = frame.to_native()
        if self._index is not None:
            native.index = self._index
        return native
