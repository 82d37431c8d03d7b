"""CSV writer. Each cell becomes a label that includes its separator, and a kernel joins them."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from pgmdsl.io.cases.formula_escaping import FORMULA_PREFIX, escape_formula
from pgmdsl.kernels import kernel_cache
from pgmdsl.kernels.kernel_arrays import TEXT_CHUNK_BYTES
from pgmdsl.kernels.kernel_codegen import FLOAT_FORMAT_SOURCE, generate_csv_source
from pgmdsl.model.index_arrays import to_offsets
from pgmdsl.model.variables import DECIMAL
from pgmdsl.results.column_batch import FIXED_ROW, ColumnBatch

_CHUNK_BYTES = 2**21
_MAX_FLOAT_BYTES = 25  # including the separator
_COMMA, _NEWLINE = b",\n"


def write_csv(batches: Iterable[ColumnBatch], file: BinaryIO) -> None:
    for index, batch in enumerate(batches):
        if not index:
            file.write(f"{_format_row(batch.names)}\n".encode())
        _BatchWriter(batch).write_rows(file)


def _format_row(cells: Sequence[str]) -> str:
    text = io.StringIO()
    csv.writer(text).writerow(map(escape_formula, cells))
    return text.getvalue().removesuffix("\r\n")


class _BatchWriter:
    """The label buffer holds the state labels, then the copied cells, then one chunk's numbers."""

    def __init__(self, batch: ColumnBatch) -> None:
        self._batch, self._label_offsets = batch, np.zeros(len(batch.names), np.int64)
        copied_count, last_column = len(batch.copied_columns), len(batch.names) - 1
        cells, label_cache, max_row_bytes = list[bytes](), {}, 0
        for i, states in enumerate(batch.states, copied_count):
            if not states and batch.source_rows[i - copied_count] == FIXED_ROW:
                states = (repr(float(batch.fixed_values[i - copied_count])),)
            if (states, i == last_column) not in label_cache:
                escaped = (*(_format_row([label]) for label in states), "")
                encoded = [(cell + ",\n"[i == last_column]).encode() for cell in escaped]
                label_cache[states, i == last_column] = (
                    len(cells),
                    max(map(len, encoded)) if states else _MAX_FLOAT_BYTES,
                )
                cells += encoded
            self._label_offsets[i], length = label_cache[states, i == last_column]
            max_row_bytes += length
        texts = [
            (b"".join(cells), np.array(list(map(len, cells)))),
            *map(_encode_text_column, batch.copied_columns),
        ]
        self._label_offsets[:copied_count] = len(cells) + batch.row_count * np.arange(copied_count)
        max_row_bytes += sum(int(lengths.max(initial=0)) for _, lengths in texts[1:])

        is_discrete = np.array(list(map(bool, batch.states)))
        is_free = batch.source_rows != FIXED_ROW
        self._label_offsets[copied_count:][is_discrete & ~is_free] += batch.fixed_values[
            is_discrete & ~is_free
        ].astype(np.int64)
        self._discrete_columns = np.flatnonzero(is_discrete & is_free)
        self._real_columns = np.flatnonzero(~is_discrete & is_free)
        self._chunk_rows = max(1, min(batch.row_count, _CHUNK_BYTES // max_row_bytes))
        self._buffer = np.empty((1, self._chunk_rows * max_row_bytes + TEXT_CHUNK_BYTES), np.uint8)
        starts = to_offsets(np.concatenate([n for _, n in texts]))
        float_count = self._chunk_rows * len(self._real_columns)
        self._constant_count = len(starts)
        self._starts = np.append(starts, np.zeros(float_count, np.int64))
        scratch = bytes(float_count * _MAX_FLOAT_BYTES + TEXT_CHUNK_BYTES)
        self._labels = np.frombuffer(bytearray().join([*(t for t, _ in texts), scratch]), np.uint8)

    def write_rows(self, file: BinaryIO) -> None:
        batch, copied_count = self._batch, len(self._batch.copied_columns)
        dtype = np.dtype(np.int32) if copied_count or len(self._real_columns) else batch.codes.dtype
        join_rows = kernel_cache.load_kernel(generate_csv_source(dtype.name))
        for start in range(0, batch.row_count, self._chunk_rows):
            rows = slice(start, min(start + self._chunk_rows, batch.row_count))
            row_count = rows.stop - start
            codes = np.zeros((len(batch.names), row_count), dtype)
            codes[copied_count + self._discrete_columns] = batch.codes[
                batch.source_rows[self._discrete_columns], rows
            ]
            if copied_count:
                codes[:copied_count] = np.arange(start, rows.stop)
            if len(self._real_columns):
                codes[copied_count + self._real_columns] = self._format_numbers(
                    batch.reals[batch.source_rows[self._real_columns], rows]
                )
            size = join_rows(
                codes,
                0,
                row_count,
                self._label_offsets,
                self._starts,
                self._labels[None],
                self._buffer,
            )
            file.write(self._buffer[0, :size].data)

    def _format_numbers(self, numbers: NDArray[np.float64]) -> NDArray[np.int32]:
        """Format `numbers[column, row]` into the label buffer, and return their label codes."""
        first_label, batch = self._constant_count - 1, self._batch
        ends = self._starts[first_label + 1 :][: numbers.size]
        kernel_cache.load_kernel(FLOAT_FORMAT_SOURCE)(
            numbers.ravel().view(np.int64), _COMMA, self._labels, self._starts[first_label], ends
        )
        if self._real_columns[-1] == len(batch.states) - 1:
            self._labels[ends[-numbers.shape[1] :] - 1] = _NEWLINE
        self._label_offsets[len(batch.copied_columns) + self._real_columns] = first_label
        return np.arange(numbers.size, dtype=np.int32).reshape(numbers.shape)


def _encode_text_column(column: Any) -> tuple[Any, NDArray[np.int64]]:
    """Return an Arrow array's cells concatenated, each followed by a comma, and their lengths."""
    import pyarrow as pa
    import pyarrow.compute as pc

    try:
        cells = column.cast(pa.large_string()).fill_null("")
    except pa.ArrowException:  # such as lists
        cells = pa.array(["" if x is None else str(x) for x in column.to_pylist()], "large_string")
    needs_escaping = pc.match_substring_regex(cells, rf'{FORMULA_PREFIX.pattern}|[,"\r\n]')
    needs_escaping = pc.and_not(
        needs_escaping, pc.match_substring_regex(cells, rf"^-({DECIMAL.pattern})$")
    )
    escaped = [_format_row([cell]) for cell in cells.filter(needs_escaping).to_pylist()]
    cells = pc.replace_with_mask(cells, needs_escaping, pa.array(escaped, cells.type))
    cells = pc.binary_join_element_wise(cells, *(pa.scalar(x, cells.type) for x in ("", ",")))
    lengths = pc.binary_length(cells).to_numpy()
    return cells.buffers()[2][: lengths.sum()], lengths
