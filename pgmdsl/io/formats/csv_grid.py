"""A CSV file or a worksheet as an array, with the labels of its rows and columns."""

import csv
import io
import math
import re
from contextlib import suppress
from dataclasses import replace
from itertools import dropwhile, product, takewhile
from statistics import mode

import numpy as np

from pgmdsl.errors import (
    ModelError,
    Problem,
    Span,
    convert_memory_error,
    format_count,
    make_model_error,
)
from pgmdsl.io.formats import csv_grid_layout, summary_rows
from pgmdsl.io.formats.csv_grid_layout import (
    FRACTION,
    MISSING_MARKERS,
    NAMED_NUMBERS,
    NUMERIC_MISSING_MARKERS,
    GridLayout,
)
from pgmdsl.io.formats.number_notation import (
    NUMBER_FORMAT_HINT,
    AmbiguousNumber,
    NumberNotation,
    interpret_number,
    normalise_number,
)
from pgmdsl.model.expressions.operations import is_text
from pgmdsl.model.tabular_data import Level, TabularData
from pgmdsl.model.variables import DECIMAL, format_shortest

_HEAD_LINE_COUNT, _CHUNK_LENGTH = 200, 2**20  # the chunk length is in characters
# The head ends with a non-empty row, since trailing empty rows are dropped.
_HEAD = re.compile(rf"(?:.*\n){{{_HEAD_LINE_COUNT - 1}}}[\s,;]*+.+\n")
_QUOTED = re.compile(r'"[^"]*"')
_SEPARATOR = re.compile(r"(?<!,)[;\t|]")
_SPACES = re.compile(r"(?<=[^\s#]) +(?=\S)")
_NOTATION_ROW_COUNT = 64


def read_grid(file: Span, is_worksheet: bool = False) -> list[TabularData]:
    """Return each interpretation of `file` as a `[row, column]` array.

    A missing value is NaN among numbers and "" among text. With `is_worksheet`, the separator is a
    comma.
    """
    with convert_memory_error(file.source):
        if is_worksheet:
            blank_line_count = len(file.text) - len(file.text.lstrip("\n"))
            return _GridReader(
                file, ",", skipped_line_count=blank_line_count
            ).read_interpretations()
        last_line = file.text.rstrip().rpartition("\n")[2]
        if _is_space_separated(last_line) and not interpret_number(last_line.strip()):
            return _GridReader(
                file._replace(text=_SPACES.sub(",", file.text)), ","
            ).read_interpretations()
        single_column = [
            interpretation for mark in ",." for interpretation in _read_as_column(file, mark)
        ]
        try:
            return (
                _GridReader(file, _find_separator(file.text)).read_interpretations() + single_column
            )
        except ModelError:
            if not single_column:
                raise
            return single_column


def _is_space_separated(line: str) -> bool:
    """Return whether `line` has several numbers separated by spaces."""
    tokens = line.split(" ")
    return sum(map(bool, tokens)) > 1 and all(
        DECIMAL.fullmatch(x) or x in ("", "NA") for x in tokens
    )


def _read_as_column(file: Span, decimal_mark: str) -> list[TabularData]:
    """Interpret `file` as one column of numbers whose unquoted commas look like separators."""
    lines = [
        line.strip()
        for line in file.text[:_CHUNK_LENGTH].split("\n", _HEAD_LINE_COUNT)[:_HEAD_LINE_COUNT]
    ]
    titles = list(takewhile(lambda line: "," not in line and not interpret_number(line), lines))
    body = [line for line in lines[len(titles) :] if line.lower() not in MISSING_MARKERS]
    if not any("," in line for line in body) or not all(
        decimal_mark in interpret_number(x) and x.strip(",") == x for x in body
    ):
        return []
    span = _locate_line(file, file.text.count("\n", 0, file.text.index(",")) + 1)
    hint = f"above two columns, add a header with two names; otherwise {NUMBER_FORMAT_HINT}"
    ambiguity = Problem("this could be two values, or one number with a comma in it", span, hint)
    *title_lines, numbers = file.text.split("\n", len(titles))
    text = "\n".join([*title_lines, normalise_number(numbers, decimal_mark)])
    try:
        interpretations = _GridReader(file._replace(text=text), ",").read_interpretations()
    except ModelError:
        return []
    return [replace(interpretation, ambiguity=ambiguity) for interpretation in interpretations]


def _find_separator(text: str) -> str:
    """Return the last line's separator if it recurs, else the most common one.

    Commas in a line that has another separator are part of numbers.
    """
    lines = _QUOTED.sub('""', text[:_CHUNK_LENGTH]).split("\n", _HEAD_LINE_COUNT)[:_HEAD_LINE_COUNT]
    separators = [(_SEPARATOR.search(line) or ",")[0] for line in lines if line.strip()] or [","]
    return (
        separators[-1]
        if separators[-1] != "," and separators.count(separators[-1]) > 1
        else mode(separators[::-1])
    )


class _GridReader:
    def __init__(self, file: Span, separator: str, skipped_line_count: int = 0) -> None:
        self._file, self._separator, self._skipped_line_count = file, separator, skipped_line_count
        self._notation = NumberNotation(separator)

    def read_interpretations(self) -> list[TabularData]:
        interpretations = self._read_in_chunks() or self._read_text(self._file.text)
        if interpretations[0].labels[1] and not is_text(interpretations[0].values):
            self._require_no_sums(interpretations[0].values)
        return interpretations

    def _read_in_chunks(self) -> list[TabularData] | None:
        """Read a long numeric file without creating an object per cell, or return None.

        The first lines determine the layout.
        """
        text, end = self._file.text, len(self._file.text.rstrip("\n"))
        head = _HEAD.match(text, 0, end)
        if not head or end - head.end() < _CHUNK_LENGTH or text.find('"', head.end()) >= 0:
            return None
        interpretations, start, chunks = self._read_text(head[0]), head.end(), []
        width = head[0].split("\n")[-2].count(self._separator) + 1
        for interpretation in interpretations:
            if (
                is_text(interpretation.values)
                or interpretation.shape[1] != width
                or interpretation.labels[0]
            ):
                return None
            if np.isnan(interpretation.values).all():  # labels may follow
                return None
        while start < end:
            stop = text.find("\n", start + _CHUNK_LENGTH, end)
            chunk = self._file.with_range(start, end if stop < 0 else stop)
            chunks.append(self._read_chunk(chunk, width))
            start = chunk.end + 1
        return [
            replace(x, values=np.concatenate([x.values, *chunks]), cell_texts=None)
            for x in interpretations
        ]

    def _read_chunk(self, chunk: Span, width: int) -> np.ndarray:
        """Parse a chunk of lines that follows the head."""
        text, notation = chunk.text[chunk.start : chunk.end], self._notation
        mark = "," if self._separator != "," and "." not in text else "."
        is_unambiguous = mark not in text or all(
            notation.find_decimal_mark(column, mark) == mark for column in range(width)
        )
        if is_unambiguous and all(map(str.strip, lines := text.replace(mark, ".").split("\n"))):
            with suppress(ValueError):
                cells = np.loadtxt(lines, delimiter=self._separator, comments=None, ndmin=2)
                if cells.shape[1] == width:
                    return cells
        rows = [[cell.strip() for cell in line.split(self._separator)] for line in text.split("\n")]
        line_numbers, rows = _select_rows(list(enumerate(rows, 1)), width, chunk)
        return self._parse_rows(rows, line_numbers, chunk).reshape(-1, width)

    def _read_text(self, text: str) -> list[TabularData]:
        numbered_rows = self._split_rows(text)
        csv_grid_layout.align_header([row for _, row in numbered_rows[:_HEAD_LINE_COUNT]])
        layouts = csv_grid_layout.list_layouts([row for _, row in numbered_rows])
        interpretations = [self._read_layout(numbered_rows, layout) for layout in layouts]
        if len(interpretations) == 1 and (trimmed := _trim_margins(numbered_rows)) != numbered_rows:
            interpretations.append(self._read_layout(trimmed, layouts[0]))
        return interpretations

    def _split_rows(self, text: str) -> list[tuple[int, list[str]]]:
        """Return (line number, cells) for each row."""
        lines = io.StringIO(text.rstrip("\n"))
        reader = csv.reader(lines, delimiter=self._separator, skipinitialspace=True, strict=True)
        try:
            rows = [(reader.line_num, [cell.strip() for cell in row] or [""]) for row in reader]
        except csv.Error as error:
            span = _locate_line(self._file, reader.line_num)
            raise make_model_error(f"this is not CSV: {error}", span) from None
        rows = list(
            dropwhile(lambda pair: pair[1][0].startswith("# "), rows[self._skipped_line_count :])
        )  # NumPy's header
        rows = rows[1:] if rows and rows[0][1][0].startswith("sep=") else rows  # a hint for Excel
        if not (nonempty_rows := [(line, row) for line, row in rows if any(row)]):
            raise make_model_error(f"{self._file.source} holds no values")
        for line, row in nonempty_rows[:2]:
            if len(row) == 1 and _is_space_separated(row[0]):
                message = "these spaces could separate either values or thousands"
                hint = "separate values with commas, and write no thousands separator"
                raise make_model_error(message, _locate_line(self._file, line), hint)
        names = nonempty_rows[0][1][:-1] if nonempty_rows[0][1][0] else nonempty_rows[0][1][1:-1]
        if (
            names
            and all(map(csv_grid_layout.is_word, names))
            and nonempty_rows[1:]
            and not any(row[-1] for _, row in nonempty_rows)
        ):
            return [(line, row[:-1] or [""]) for line, row in rows]  # a separator ends every line
        return rows

    def _read_layout(
        self, numbered_rows: list[tuple[int, list[str]]], layout: GridLayout
    ) -> TabularData:
        start, has_header, label_count, ambiguity = layout
        header = numbered_rows[start - 1][1] if has_header else None
        if not (first_row := next((row for _, row in numbered_rows[start:] if any(row)), None)):
            raise make_model_error(f"{self._file.source} holds no values below its title or header")
        width = len(header or first_row)
        line_numbers, rows = _select_rows(numbered_rows[start:], width, self._file)
        if header and rows[1:] and summary_rows.is_dash_row(rows[0]):
            span = _locate_line(self._file, line_numbers[0])
            raise make_model_error(summary_rows.DASHES_MESSAGE, span, summary_rows.DASHES_HINT)
        if label_count:
            line_numbers = [line for line, row in zip(line_numbers, rows, strict=True) if any(row)]
            rows = list(filter(any, rows))
            self._require_no_summary(rows, line_numbers)
        row_levels = tuple(
            Level(header[k] if header else "", tuple(row[k] for row in rows))
            for k in range(label_count)
        )
        labels = row_levels, (Level("", tuple(header[label_count:])),) if header else ()
        rows = [row[label_count:] for row in rows] if label_count else rows
        problem = ambiguity and Problem(
            ambiguity[1], _locate_line(self._file, numbered_rows[ambiguity[0]][0]), ambiguity[2]
        )
        words = {cell for row in rows for cell in row if not cell[-1:].isdigit()} - {"", "?"}
        if any(csv_grid_layout.is_number(cell) for row in rows for cell in row):
            values = self._parse_rows(rows, line_numbers, self._file)
            missing_markers = NUMERIC_MISSING_MARKERS
        else:
            values = np.array(
                [["" if cell.lower() in MISSING_MARKERS else cell for cell in r] for r in rows]
            )
            missing_markers = MISSING_MARKERS
        spellings = None
        if any(word.lower() in missing_markers for word in words):
            spellings = np.array(rows, object)
            if not is_text(values):
                spellings[~np.isnan(values)] = list(map(format_shortest, values[~np.isnan(values)]))
            spellings = spellings.astype(str)
        return TabularData(values, labels, spellings, problem or None)

    def _parse_rows(self, rows: list[list[str]], line_numbers: list[int], file: Span) -> np.ndarray:
        for column, cells in enumerate(zip(*rows[:_NOTATION_ROW_COUNT], strict=True)):
            self._notation.observe_column(column, filter(interpret_number, cells))
        uses_decimal_points = all(
            self._notation.find_decimal_mark(column, ".") == "."
            for column in range(len(rows[0]) if rows else 0)
        )
        if uses_decimal_points and not any("_" in "".join(row) for row in rows):
            with suppress(ValueError):  # the usual case
                return np.array(rows, np.float64)
        for column, cells in enumerate(zip(*rows, strict=True)):
            self._notation.observe_column(column, filter(interpret_number, set(cells)))
        values = np.empty((len(rows), len(rows[0]) if rows else 0))
        for i, column in product(*map(range, values.shape)):
            try:
                value = self._parse_cell(column, rows[i][column])
            except AmbiguousNumber as error:
                raise make_model_error(
                    str(error), _locate_line(file, line_numbers[i]), NUMBER_FORMAT_HINT
                ) from None
            if value is None:
                hint = (
                    "a file holds numbers alone, beside its header and row labels; or labels alone"
                )
                if summary_rows.classify_row_label(rows[i][column]):
                    hint = summary_rows.SUMMARY_HINT
                message = f"{rows[i][column][:40]} is not a number"
                raise make_model_error(message, _locate_line(file, line_numbers[i]), hint)
            values[i, column] = value
        return values

    def _parse_cell(self, column: int, cell: str) -> float | None:
        if (value := self._notation.parse_number(column, cell)) is not None:
            return value
        if (fraction := FRACTION.fullmatch(cell)) and float(fraction["bottom"]):
            return float(fraction["top"]) / float(fraction["bottom"])
        return (
            math.nan if cell.lower() in NUMERIC_MISSING_MARKERS else NAMED_NUMBERS.get(cell.lower())
        )

    def _require_no_summary(self, rows: list[list[str]], line_numbers: list[int]) -> None:
        """Reject a row labelled as a summary, unless the rows are probabilities: then `average` or
        `total` may be a state.
        """
        for line, row in zip(line_numbers, rows, strict=True):
            kind = not DECIMAL.fullmatch(row[0]) and summary_rows.classify_row_label(row[0])
            if kind and not _is_distribution(rows):
                message = f"the row {row[0]} seems to hold {kind}, and no data"
                raise make_model_error(
                    message, _locate_line(self._file, line), summary_rows.SUMMARY_HINT
                )

    def _require_no_sums(self, values: np.ndarray) -> None:
        sums = summary_rows.ColumnSums(values.shape[1])
        sums.add_rows(values[:-1].T)
        if len(values) and sums.is_sum_row(values[-1]):
            span = _locate_line(self._file, self._file.text.rstrip().count("\n") + 1)
            raise make_model_error(summary_rows.SUM_MESSAGE, span, summary_rows.SUM_HINT)


def _is_distribution(rows: list[list[str]]) -> bool:
    """Return whether the numbers sum to 1, either in each row or in total."""
    numeric_rows = ([min(x.values()) for x in map(interpret_number, row[1:]) if x] for row in rows)
    sums = np.array([math.fsum(map(float, row)) for row in numeric_rows])
    return bool(np.allclose(sums, 1, atol=0.01) or abs(sums.sum() - 1) <= 0.01)


def _trim_margins(numbered_rows: list[tuple[int, list[str]]]) -> list[tuple[int, list[str]]]:
    """Remove the trailing empty rows and columns that spreadsheets save."""
    rows = list(dropwhile(lambda pair: not any(pair[1]), reversed(numbered_rows)))[::-1]
    while any(row[1:] for _, row in rows) and not any(row[1:] and row[-1] for _, row in rows):
        rows = [(line, row[:-1] or row) for line, row in rows]
    return rows


def _select_rows(
    numbered_rows: list[tuple[int, list[str]]], width: int, file: Span
) -> tuple[list[int], list[list[str]]]:
    """Return the line numbers and rows. Empty lines are dropped, unless `width` is 1: then they are
    missing values.
    """
    numbered_rows = [(line, row) for line, row in numbered_rows if row != [""] or width == 1]
    for line, row in numbered_rows:
        if len(row) != width:
            message = f"this row has {format_count(len(row), 'value')}, and the first has {width:,}"
            raise make_model_error(message, _locate_line(file, line))
    return [line for line, _ in numbered_rows], [row for _, row in numbered_rows]


def _locate_line(file: Span, line_number: int) -> Span:
    """Return the span of line `line_number`, counted from 1 at the start of `file`."""
    lines = file.text[file.start : file.end].split("\n", line_number)
    start = file.start + sum(map(len, lines[: line_number - 1])) + line_number - 1
    return file.with_range(start, start + len(lines[min(line_number, len(lines)) - 1]))
