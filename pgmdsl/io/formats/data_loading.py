"""Arrays for `data`, from Python objects, NumPy files or spreadsheets. Nothing is unpickled."""

import io
import lzma
import math
import os
import re
import sys
import tokenize
import zipfile
import zlib
from dataclasses import replace
from typing import IO, Any

import numpy as np

from pgmdsl.errors import (
    ModelError,
    Span,
    convert_memory_error,
    convert_read_errors,
    format_list,
    make_model_error,
)
from pgmdsl.files import PathLike, get_format_suffix, make_text_span, read_text
from pgmdsl.io.formats import csv_grid
from pgmdsl.io.formats.excel_workbooks import SHEET_SUFFIXES, WORKBOOK_SUFFIXES, read_sheets
from pgmdsl.model.expressions.expression_factory import to_finite_array
from pgmdsl.model.expressions.formulas import SparseMatrix, Values
from pgmdsl.model.expressions.operations import is_text
from pgmdsl.model.missing_values import fill_masked, is_missing_value
from pgmdsl.model.model_limits import MAX_AXES, MAX_DATA_BYTES, MAX_ELEMENTS
from pgmdsl.model.tabular_data import Interpretations, TabularData, split_labels
from pgmdsl.model.variables import canonicalize_labels

_CORRUPT_FILE_ERRORS = (
    EOFError,
    ValueError,
    RuntimeError,
    SyntaxError,
    TypeError,
    OverflowError,
    lzma.LZMAError,
    zipfile.BadZipFile,
    zlib.error,
    tokenize.TokenError,
)
_NOTES_SHEET = re.compile(r"(?:,*\n|(?=.*[^\W\d] )(?:[^,\"\n]*|\"[^\"]*\"),*\n)*+")
_DEDUPLICATION_THRESHOLD = 1000
_MAX_HEADER_BYTES = 2**14  # NumPy rejects a header over 10,000 bytes, but only after reading it


def read_model_data(name: str, data: Any) -> Values | SparseMatrix | TabularData | Interpretations:
    """Read `data` with its labels. A SciPy matrix too large to be dense stays sparse."""
    if is_sheet(data):
        interpretations = [
            _squeeze_axes(interpretation) for interpretation in read_sheet(data, name)
        ]
        return Interpretations(interpretations) if interpretations[1:] else interpretations[0]
    if not (hasattr(data, "tocsr") and data.ndim == 2 and math.prod(data.shape) > MAX_ELEMENTS):
        unlabelled, labels = split_labels(data)
        values = read_data(name, unlabelled)
        return TabularData(values, labels) if labels else values
    data, description = data.tocsr(copy=True), f"the data {name}"
    data.sum_duplicates()
    data.eliminate_zeros()
    if np.isnan(values := _convert_values(data.data, description)).any():
        raise _make_data_error(description, "a missing value (NaN)")
    return SparseMatrix(
        data.shape, data.indptr.astype(np.int64), data.indices.astype(np.int64), values
    )


def read_table(data: Any, description: str, span: Span) -> TabularData:
    """Read the finite numbers and labels of a table argument, which may have text columns."""
    if is_sheet(data):
        table = _read_unambiguous_sheet(data, description)
        return replace(table, values=to_finite_array(table.values, description, span))
    data, labels = split_labels(data)
    cells = np.asarray(data if len(labels) == 2 else (), object)
    if cells.ndim == 2 and any(isinstance(cell, str) for cell in cells.flat):
        return TabularData(cells.astype(str), labels)
    return TabularData(to_finite_array(data, description, span), labels)


def _read_unambiguous_sheet(path: PathLike, name: str) -> TabularData:
    preferred, *alternatives = read_sheet(path, name)
    for alternative in alternatives:
        if alternative.ambiguity:
            raise ModelError(alternative.ambiguity)
    return _squeeze_axes(preferred)


def read_data(name: str, data: Any) -> Values:
    """Return a copy of `data`: float64 with NaN where missing, or text with "" where missing."""
    if is_sheet(data):
        return _read_unambiguous_sheet(data, name).values
    if isinstance(data, str | os.PathLike):
        with convert_memory_error(os.fspath(data)):
            return _convert_values(read_array(data, name), os.fspath(data))
    description = f"the data {name}"
    _check_size(
        getattr(data, "shape", ()) if not isinstance(data, range) else (len(data),), description
    )
    if hasattr(data, "toarray"):  # a SciPy sparse matrix
        data = data.toarray()
    data = fill_masked(data)
    try:
        array = np.asarray(data)
    except ValueError:
        raise make_model_error(f"{description} is no array: its rows differ in length") from None
    # NumPy converted any NaN to text
    is_text_list = isinstance(data, list | tuple) and is_text(array)
    return _convert_values(np.asarray(data, dtype=object) if is_text_list else array, description)


def is_sheet(data: object) -> bool:
    return isinstance(data, str | os.PathLike) and get_format_suffix(data) in SHEET_SUFFIXES


def read_sheet(path: PathLike, name: str) -> list[TabularData]:
    """Return each interpretation of a CSV file, or of the worksheet `name` (or the only one)."""
    source = os.fspath(path)
    if get_format_suffix(path) in WORKBOOK_SUFFIXES:
        sheets = read_sheets(path)
        sheets = {
            k: x for k, x in sheets.items() if k == name or not _NOTES_SHEET.fullmatch(x)
        } or sheets
        if name not in sheets and len(sheets) > 1:
            hint = f"name the sheet to read {name}, or save it in a file of its own"
            raise make_model_error(f"{source} has several sheets: {format_list(sheets)}", hint=hint)
        text = sheets.get(name) or next(iter(sheets.values()))
        interpretations = csv_grid.read_grid(make_text_span(text, source), is_worksheet=True)
    else:
        interpretations = csv_grid.read_grid(read_text(path))
    with convert_memory_error(source):
        return [replace(x, values=_convert_values(x.values, source)) for x in interpretations]


def _squeeze_axes(data: TabularData) -> TabularData:
    """Drop axes of length 1: one row or column becomes a vector, and one cell a scalar."""
    labels = tuple(
        levels for levels, length in zip(data.labels, data.shape, strict=True) if length != 1
    )
    spellings = None if data.cell_texts is None else data.cell_texts.squeeze()
    return replace(data, values=data.values.squeeze(), labels=labels, cell_texts=spellings)


def read_array(path: PathLike, name: str) -> np.ndarray:
    """Read a `.npy` file, or the array `name` (or the only array) of a `.npz` archive."""
    source, suffix = os.fspath(path), get_format_suffix(path)
    if suffix not in (".npy", ".npz") or source.lower().endswith(".gz"):
        hint = f"its name must end in one of {format_list([*SHEET_SUFFIXES, '.npy', '.npz'])}"
        raise make_model_error(f"cannot tell the format of {source}", hint=hint)
    with convert_read_errors(source, *_CORRUPT_FILE_ERRORS), open(source, "rb") as file:  # noqa: PTH123
        if suffix == ".npy":
            return _read_npy(file, source)
        with zipfile.ZipFile(file) as archive:
            members = {member.removesuffix(".npy"): member for member in archive.namelist()}
            if name not in members and len(members) != 1:
                raise make_model_error(
                    f"{source} has no array {name}; it has {format_list(members) or 'none'}"
                )
            with archive.open(members.get(name) or archive.namelist()[0]) as member:
                return _read_npy(member, source)


def _read_npy(file: IO[bytes], source: str) -> np.ndarray:
    npy: Any = np.lib.format
    head = io.BytesIO(file.read(_MAX_HEADER_BYTES))
    is_version_1 = npy.read_magic(head) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0)(
        head
    )
    if dtype.hasobject:
        hint = "save an array of numbers or of strings, as with array.astype(float)"
        raise make_model_error(f"{source} holds pickled objects, which are never loaded", hint=hint)
    _check_size(shape, source)
    if math.prod(shape) * dtype.itemsize > MAX_DATA_BYTES:
        raise make_model_error(f"{source} holds more than the limit of {MAX_DATA_BYTES >> 20:,} MB")
    file.seek(0)
    array = np.asarray(npy.read_array(file, allow_pickle=False))
    if dtype.kind == "U":
        codes = np.frombuffer(array.ravel("K"), f"{dtype.byteorder}u4")
        if codes.max(initial=0) > sys.maxunicode or (codes >> 11 == 0xD800 >> 11).any():
            raise ValueError("its text is not Unicode")
    return array


def _check_size(shape: tuple[int, ...], description: str) -> None:
    if (size := math.prod(shape)) > MAX_ELEMENTS or len(shape) >= MAX_AXES:
        limits = f"the limits are {MAX_ELEMENTS:,} and {MAX_AXES - 1}"
        hint = "give a large sparse graph as a list of its edges, or as a SciPy sparse matrix"
        raise make_model_error(
            f"{description} has {size:,} elements on {len(shape)} axes; {limits}", hint=hint
        )


def _convert_values(array: np.ndarray, description: str) -> Values:
    _check_size(array.shape, description)
    if array.dtype.kind in "biuf":
        return array.astype(np.float64, order="C")
    if array.dtype.kind not in "OUT":
        raise _make_data_error(description, f"values of the type {array.dtype}")
    if array.dtype.kind == "U" and array.size > _DEDUPLICATION_THRESHOLD:  # convert each label once
        distinct = np.unique(array)
        if len(distinct) < array.size:
            return _convert_values(distinct, description)[np.searchsorted(distinct, array)]
    cells = [
        None if is_missing_value(cell) or str(cell) == "?" else cell
        for cell in array.ravel().tolist()
    ]
    for cell in cells:
        if not isinstance(cell, str | int | float | np.number | np.bool_ | None):
            raise _make_data_error(description, f"a {type(cell).__name__}")
    try:
        numbers = list(map(_parse_number, cells))
    except ValueError, OverflowError:
        return np.array(canonicalize_labels("" if c is None else str(c) for c in cells)).reshape(
            array.shape
        )
    return np.array(numbers, np.float64).reshape(array.shape)


def _parse_number(cell: Any) -> float:
    if isinstance(cell, str) and ("_" in cell or not cell.isascii()):  # float() would take 10_20
        raise ValueError(cell)
    return math.nan if cell is None else float(cell)


def _make_data_error(description: str, content: str) -> ModelError:
    return make_model_error(
        f"{description} holds {content}", hint="data is an array of numbers or of labels"
    )
