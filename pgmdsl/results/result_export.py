"""Writes draws and scores to files, in the format that the suffix selects."""

import zipfile
from collections.abc import Iterable
from typing import BinaryIO

import numpy as np

from pgmdsl.files import PathLike, validate_output_path, write_atomically
from pgmdsl.results.column_batch import ColumnBatch
from pgmdsl.results.csv_writer import write_csv
from pgmdsl.results.draw_table import DrawTable

TABLE_SUFFIXES = (".csv", ".parquet")
DRAWS_SUFFIXES = (*TABLE_SUFFIXES, ".npz")


def save_batches(batches: Iterable[ColumnBatch], path: PathLike) -> None:
    write = write_csv
    if validate_output_path(path, TABLE_SUFFIXES) == ".parquet":
        from pgmdsl.results.arrow_writer import write_parquet as write  # Arrow is slow to import
    with write_atomically(path) as file:
        write(batches, file)


def save_draws(draws: DrawTable, path: PathLike) -> None:
    if validate_output_path(path, DRAWS_SUFFIXES) in TABLE_SUFFIXES:
        save_batches([draws._to_column_batch()], path)
        return
    with write_atomically(path) as file:
        write_npz(draws, file)


def write_npz(draws: DrawTable, file: BinaryIO) -> None:
    """Write the format of `numpy.savez`, one variable at a time and with any name allowed."""
    with zipfile.ZipFile(file, "w") as archive:
        for name in draws._collapse_array_names():
            # A default ZipInfo has a fixed date, so equal seeds give identical files.
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, draws[name], allow_pickle=False)
