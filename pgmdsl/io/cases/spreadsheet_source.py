"""Cases from CSV files and workbooks. The model's variable names identify the header line and the
separator.
"""

import csv
import io
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from itertools import chain, islice
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from pgmdsl.errors import (
    ModelError,
    convert_memory_error,
    format_count,
    format_list,
    make_model_error,
)
from pgmdsl.files import (
    PathLike,
    detect_encoding,
    get_format_suffix,
    open_binary,
    read_blocks,
    read_text,
)
from pgmdsl.io.cases.case_source import Batch, CaseSource, compute_batch_size
from pgmdsl.io.cases.column_matching import ColumnMatcher
from pgmdsl.io.cases.dictionary_encoding import get_text_bytes
from pgmdsl.io.cases.formula_escaping import escape_formula, unescape_formula
from pgmdsl.io.formats.excel_workbooks import WORKBOOK_SUFFIXES, read_sheets
from pgmdsl.model.model_limits import MAX_COLUMNS, MAX_LINE_LENGTH, MAX_TITLE_LINES
from pgmdsl.model.variables import parse_numeric_label

_SEPARATORS = ",;\t|"
_MAX_TITLE_BYTES = 2**16
_BLOCK_BYTES = 2**20, 2**23  # minimum and maximum; Arrow reads dozens of blocks ahead
_MAX_CHARACTER_BYTES = 4
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
_UNQUOTED_COMMA = re.compile(r" *[-+]?[\d.]+(,[\d.]+)+([eE][-+]?\d+)?\s*")
_ENCODING_HINT = "save the file as CSV, with the encoding UTF-8"


class _HeaderRow(NamedTuple):
    match_count: int
    width: int
    line_count: int  # up to and including the header
    separator: str
    names: list[str]


def open_spreadsheet(path: PathLike, matcher: ColumnMatcher) -> SpreadsheetSource:
    """Open a CSV file, or the one worksheet that names variables. Only UTF-8 text is streamed."""
    title = os.fspath(path)
    if get_format_suffix(path) not in WORKBOOK_SUFFIXES:
        with _open_file(title) as file:
            encoding = detect_encoding(read_blocks(file))
        if encoding.startswith("utf-8"):
            return SpreadsheetSource(title, matcher)
        return SpreadsheetSource(title, matcher, read_text(path).text.encode())
    sheets, errors = dict[str, SpreadsheetSource](), list[ModelError]()
    for name, text in read_sheets(path).items():
        try:
            sheets[name] = SpreadsheetSource(title, matcher, text.encode(), is_worksheet=True)
        except ModelError as error:
            errors.append(error)
    if len(sheets) > 1:
        message = f"{title} has several sheets with a column for a variable: {format_list(sheets)}"
        raise make_model_error(
            message, hint="hide the others, or save the cases in a file of their own"
        )
    if not sheets:
        raise errors[0]
    return sheets.popitem()[1]


@contextmanager
def _open_file(title: str) -> Iterator[BinaryIO]:
    with convert_memory_error(title), open_binary(title) as file:
        yield file


class SpreadsheetSource(CaseSource):
    """The CSV file at the path `title`, or `content` in UTF-8 if that is given."""

    is_csv = True

    def __init__(
        self,
        title: str,
        matcher: ColumnMatcher,
        content: bytes | None = None,
        is_worksheet: bool = False,
    ) -> None:
        self.title, self._content = title, content
        with self._open_text() as text:
            lines = _read_first_lines(self._iter_lines(text))
        separators = "," if is_worksheet else _SEPARATORS
        candidates = [
            candidate
            for separator in separators
            if (candidate := _find_header_row(lines, separator, matcher))
        ]
        if not (candidates or is_worksheet):
            space_separated = _find_header_row(lines, " ", matcher)
            if space_separated and space_separated.match_count == space_separated.width:
                candidates.append(space_separated)
        if not candidates:
            self._require_text(lines)
            first_line = next((line.strip() for line in lines if line.strip()), "")
            details = (
                f"the first line is: {first_line[:100]}; the model has {matcher.variable_listing}"
            )
            hint = details if first_line else "the file is empty"
            raise make_model_error(
                f"{self.title} has no header that names a variable of the model", hint=hint
            )
        header = max(candidates, key=lambda candidate: candidate[:2])
        self._require_text(lines[: header.line_count])
        self.names, self.separator = list(map(unescape_formula, header.names)), header.separator
        self._header_lines = lines[: header.line_count]
        if header.width == 1 and any(map(_UNQUOTED_COMMA.fullmatch, lines[header.line_count :])):
            self.separator = "\t"  # a single column needs no quotes around a comma

    def find_rewrite_loss(self) -> str | None:
        if self._content is not None or self._header_lines[0].startswith("\ufeff"):
            return "its encoding"
        if self.separator != "," or len(self._header_lines) > 1:
            return "its separator" if self.separator != "," else "its title"
        for line, cells in chain([(1, self.names)], self._iter_records()):
            if any(escape_formula(unescape_formula(cell)) != cell for cell in cells):
                return f"the cell on line {line:,} that starts like a formula"
            if not "".join(cells).strip():
                return f"the empty row on line {line:,}"
        return None

    def _open_bytes(self) -> AbstractContextManager[BinaryIO]:
        if self._content is None:
            return _open_file(self.title)
        return io.BufferedReader(io.BytesIO(self._content))

    @contextmanager
    def _open_text(self) -> Iterator[io.TextIOWrapper]:
        """Open as text for locating errors. Invalid UTF-8 is preserved so it can be reported."""
        with (
            self._open_bytes() as file,
            io.TextIOWrapper(file, "utf-8", "surrogateescape", "") as text,
        ):
            yield text

    def _iter_lines(self, text: io.TextIOWrapper) -> Iterator[str]:
        for line_number, line in enumerate(iter(partial(text.readline, MAX_LINE_LENGTH), ""), 1):
            is_too_wide = (
                len(line) >= MAX_COLUMNS and max(map(line.count, _SEPARATORS)) >= MAX_COLUMNS
            )
            if is_too_wide or len(line) == MAX_LINE_LENGTH:
                self._require_text([line[:_MAX_TITLE_BYTES]], line_number)
                limits = (
                    f"the limits are {MAX_LINE_LENGTH:,} characters and {MAX_COLUMNS:,} columns"
                )
                raise make_model_error(
                    f"{self.title}, line {line_number:,}: this line is too long; {limits}"
                )
            yield line

    def _require_text(self, lines: Sequence[str], first_line_number: int = 1) -> None:
        for line_number, line in enumerate(lines, first_line_number):
            if invalid := _NOT_TEXT.search(line):
                location = f"line {line_number:,} holds the byte {ord(invalid[0]) & 255:#04x}"
                raise make_model_error(
                    f"{self.title} is not UTF-8 text: {location}", hint=_ENCODING_HINT
                )

    def _is_blank(self, line: str) -> bool:
        return not line.replace(self.separator, "").strip()

    def iter_batches(self, column_indices: Sequence[int]) -> Iterator[Batch]:
        pending_blocks, row_count, is_validated = list[pa.RecordBatch](), 0, False
        for block in self._iter_blocks(sorted(column_indices)):
            if not is_validated and (is_validated := any(map(_has_line_break, block.columns))):
                self._validate_rows()  # Arrow would merge the rows after a stray quote
            if row_count >= compute_batch_size(len(column_indices)) // 2:
                yield pa.concat_batches(pending_blocks).columns
                pending_blocks, row_count = [], 0
            pending_blocks.append(block.select(list(map(str, column_indices))))
            row_count += len(block)
        empty = [pa.array([], pa.string())] * len(column_indices)
        yield pa.concat_batches(pending_blocks).columns if pending_blocks else empty

    def _iter_blocks(self, column_indices: Sequence[int]) -> Iterator[pa.RecordBatch]:
        keys, (min_size, max_size) = list(map(str, range(len(self.names)))), _BLOCK_BYTES
        block_size = max(min(max(min_size, 2**13 * len(keys)), max_size), 64 * len(keys))
        row_count = 0
        try:
            for block in self._parse_blocks(column_indices, keys, block_size):
                yield block
                row_count += len(block)
        except pa.ArrowInvalid as error:
            # Arrow needs each row to fit in a block.
            if (required_size := _MAX_CHARACTER_BYTES * self._validate_rows()) <= block_size:
                raise make_model_error(f"cannot read {self.title} as CSV: {error}") from None
            for block in self._parse_blocks(column_indices, keys, required_size):
                if row_count < len(block):
                    yield block.slice(row_count)
                row_count = max(0, row_count - len(block))

    def _parse_blocks(
        self, column_indices: Sequence[int], keys: Sequence[str], block_size: int
    ) -> Iterator[pa.RecordBatch]:
        read_options = pa.csv.ReadOptions(
            use_threads=False, block_size=block_size, column_names=keys
        )
        parse_options = pa.csv.ParseOptions(
            delimiter=self.separator,
            newlines_in_values=True,
            ignore_empty_lines=len(keys) > 1,  # in a single column, one is an empty cell
            invalid_row_handler=lambda row: "skip" if self._is_blank(row.text) else "error",
        )
        types = {keys[column_index]: pa.string() for column_index in column_indices}
        convert_options = pa.csv.ConvertOptions(column_types=types, include_columns=list(types))
        with self._open_bytes() as file:
            file.read(len("".join(self._header_lines).encode()))
            if not file.peek(1):  # type: ignore[attr-defined]
                return
            with pa.csv.open_csv(file, read_options, parse_options, convert_options) as blocks:
                yield from blocks

    def _iter_records(self, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        """Reparse the rows as (first line number, cells), since Arrow does not count lines."""
        with self._open_text() as text:
            lines = islice(self._iter_lines(text), len(self._header_lines), None)
            reader, line = csv.reader(lines, delimiter=self.separator, strict=strict), 1
            try:
                for cells in reader:
                    has_all_cells = len(cells) == len(self.names) or (
                        len(self.names) == 1 and not cells
                    )
                    if has_all_cells or "".join(cells).strip():
                        yield len(self._header_lines) + line, cells or [""]
                    line = reader.line_num + 1
            except csv.Error as error:
                location = f"{self.title}, line {len(self._header_lines) + line:,}"
                raise make_model_error(
                    f"{location}: a quote here is unclosed or misplaced ({error})"
                ) from None

    def _validate_rows(self) -> int:
        """Raise at the first invalid row. Return the length of the longest row."""
        max_row_length = 0
        for line, cells in self._iter_records():
            max_row_length = max(max_row_length, len(text := "".join(cells)) + len(cells))
            if not text.isascii():
                self._require_text([text], line)
            if len(cells) != len(self.names):
                mismatch = (
                    f"{format_count(len(cells), 'cell')}, and the header has {len(self.names):,}"
                )
                hint = "every row needs a cell for each column, even if it is empty"
                if len(cells) > len(self.names):
                    hint = f"every column needs a name, and a cell with {self.separator!r} quotes"
                raise make_model_error(
                    f"{self.title}, line {line:,}: this row has {mismatch}", hint=hint
                )
        for line, cells in self._iter_records(strict=True):
            if any(self._contains_rows(cell, column) for column, cell in enumerate(cells)):
                location = f"{self.title}, line {line:,}"
                message = f"{location}: a quote here makes one cell of lines that look like rows"
                raise make_model_error(
                    message, hint="remove the quote, or else the line breaks in the cell"
                )
        return max_row_length

    def _contains_rows(self, cell: str, column: int) -> bool:
        """Return whether `cell` spans rows between two ditto marks that were parsed as quotes."""
        if not {cell[:1], cell[-1:]} <= {self.separator, "\r", "\n"}:
            return False
        lines, separators_per_row = re.split("\r\n?|\n", cell), len(self.names) - 1
        counts = [line.count(self.separator) for line in lines]
        return separators_per_row > 0 and counts == [
            separators_per_row - column,
            *[separators_per_row] * (len(lines) - 2),
            column,
        ]

    def format_location(self, row: int) -> str:
        with suppress(ModelError):
            for line, _ in islice(self._iter_records(), row, None):
                return f"{self.title}, line {line:,} (row {row + 1:,} below the header)"
        return super().format_location(row)


def _has_line_break(column: pa.Array) -> bool:
    text = get_text_bytes(column)
    return bool(text.min(initial=255) <= ord("\r") and np.isin(text, list(b"\r\n")).any())


def _read_first_lines(text: Iterator[str]) -> list[str]:
    lines, size = list[str](), 0
    while size < _MAX_TITLE_BYTES and len(lines) < MAX_TITLE_LINES and (line := next(text, "")):
        lines.append(line)
        size += len(line)
    return lines


def _find_header_row(lines: list[str], separator: str, matcher: ColumnMatcher) -> _HeaderRow | None:
    """Find the first row that names a variable, unless a later row names more: then the earlier one
    is a title.
    """
    best, best_name_count, best_filled_count = None, 0, 0
    reader = csv.reader((line.removeprefix("\ufeff") for line in lines), delimiter=separator)
    with suppress(csv.Error):
        for cells in reader:
            if best and len(cells) - cells.count("") <= best_filled_count:
                continue
            names = [cell for cell in set(cells) if matcher.find_candidates(unescape_formula(cell))]
            name_count = sum(parse_numeric_label(name.strip()) is None for name in names)
            if names and (best is None or (name_count, len(cells)) > (best_name_count, best.width)):
                best = _HeaderRow(len(names), len(cells), reader.line_num, separator, cells)
                best_name_count, best_filled_count = name_count, len(cells) - cells.count("")
    return best
