"""Cases from a Parquet file."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pgmdsl.errors import convert_memory_error, convert_read_errors, format_count, make_model_error
from pgmdsl.files import PathLike
from pgmdsl.io.cases.case_source import Batch, CaseSource, compute_batch_size

_BUFFER_BYTES = 2**16  # per column; unbuffered, Arrow reads a whole row group at once


class ParquetSource(CaseSource):
    def __init__(self, path: PathLike) -> None:
        self.title = os.fspath(path)
        with self._open_file() as file:
            self._schema = file.schema_arrow
        self.names = self._schema.names

    @contextmanager
    def _open_file(self) -> Iterator[pq.ParquetFile]:
        with (
            convert_read_errors(f"{self.title} as Parquet", UnicodeDecodeError, pa.ArrowException),
            convert_memory_error(self.title),
            # Pass a file object: Arrow would treat a path such as s3://... as a URI.
            Path(self.title).open("rb") as file,
        ):
            yield pq.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)

    def iter_batches(self, column_indices: Sequence[int]) -> Iterator[Batch]:
        names = [self.names[column_index] for column_index in column_indices]
        duplicates = [name for name in names if len(self._schema.get_all_field_indices(name)) > 1]
        if duplicates:
            raise make_model_error(f"{self.title} has more than one column called {duplicates[0]}")
        with self._open_file() as file:
            if not file.metadata.num_rows:
                yield [pa.array([], self._schema.field(name).type) for name in names]
            row_count = 0
            for batch in file.iter_batches(
                compute_batch_size(len(names)), columns=names, use_threads=False
            ):
                batch.validate(full=True)  # Arrow does not check text or dictionary indices
                yield [batch.column(name) for name in names]
                row_count += len(batch)
            if row_count != file.metadata.num_rows:
                declared_rows = format_count(file.metadata.num_rows, "row")
                raise make_model_error(
                    f"{self.title} is damaged: it claims {declared_rows}, and holds {row_count:,}"
                )
