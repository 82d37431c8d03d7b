"""Detection of a spreadsheet's rows of totals or units, which would otherwise count as cases."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgmdsl.io.cases.cell_parsing import MISSING_MARKERS
from pgmdsl.io.cases.dictionary_encoding import get_text_bytes
from pgmdsl.io.formats import summary_rows
from pgmdsl.io.formats.number_notation import interpret_number
from pgmdsl.io.formats.summary_rows import LAST_ROW_COUNT, SUM_HINT, SUMMARY_HINT, ColumnSums
from pgmdsl.model.case_batch import MISSING_CODE, CaseBatch

_NEIGHBOUR_COUNT = 20  # cells on each side of a text cell that decide whether its column is numeric


class NonCaseRow(NamedTuple):
    row: int
    message: str
    hint: str = SUMMARY_HINT


class NonCaseRowFinder:
    """Checks the batches of one file, in order.

    `has_text_states` marks the discrete columns whose states are not numbers. A row with a value in
    one of them is not a summary.
    """

    def __init__(self, has_text_states: np.ndarray, real_count: int, is_spreadsheet: bool) -> None:
        self._has_text_states = has_text_states
        self._sums = ColumnSums(real_count)
        self._is_first = True
        self._is_spreadsheet = is_spreadsheet  # for a data frame, only labels are checked

    def find_row(
        self,
        cases: CaseBatch,
        cells: Mapping[int, pa.Array],
        other_columns: Sequence[int],
        is_last: bool,
    ) -> NonCaseRow | None:
        """Return a row that is not a case, or None. `other_columns` indexes the non-variables."""
        is_first, self._is_first = self._is_first, False
        text_columns = {
            p: cells[p] for p in other_columns if cells[p].type in (pa.string(), pa.large_string())
        }
        edge_rows = [0] * (is_first and cases.size > 0)
        edge_rows += range(max(0, cases.size - LAST_ROW_COUNT), cases.size) if is_last else ()
        rows = [
            row
            for row in edge_rows
            if (cases.codes[self._has_text_states, row] == MISSING_CODE).all()
        ]
        for row in rows if text_columns else ():
            if non_case_row := _check_label(row, cells, text_columns):
                return non_case_row
        for index, column in enumerate(text_columns.values()):
            if non_case_row := _find_total(column, is_first_column=not index):
                return non_case_row
        if not self._is_spreadsheet:
            return None
        for row in (row for row in rows if cases.select_rows(slice(row, row + 1)).is_missing.all()):
            first_cells = (column[0].as_py() for column in cells.values())
            if is_first and not row and cases.size > 1 and summary_rows.is_dash_row(first_cells):
                return NonCaseRow(0, summary_rows.DASHES_MESSAGE, summary_rows.DASHES_HINT)
            if non_case_row := _check_text(row, text_columns.values()):
                return non_case_row
        return self._check_sums(cases, is_last) if len(cases.reals) else None

    def _check_sums(self, cases: CaseBatch, is_last: bool) -> NonCaseRow | None:
        nonempty_rows = np.flatnonzero(is_last & ~cases.is_missing.all(axis=0))
        end = int(nonempty_rows[-1]) if len(nonempty_rows) else cases.size
        self._sums.add_rows(cases.reals[:, :end])
        has_no_state = len(nonempty_rows) and (cases.codes[:, end] == MISSING_CODE).all()
        if has_no_state and self._sums.is_sum_row(cases.reals[:, end]):
            return NonCaseRow(end, summary_rows.SUM_MESSAGE, SUM_HINT)
        return None


def _check_label(
    row: int, cells: Mapping[int, pa.Array], text_columns: Mapping[int, pa.Array]
) -> NonCaseRow | None:
    """Check the row's first non-empty cell. A label that recurs is a category, not a summary."""
    column_index = next((p for p in sorted(cells) if cells[p][row].as_py() not in ("", None)), -1)
    if column_index not in text_columns:
        return None
    kind = summary_rows.classify_row_label(label := text_columns[column_index][row].as_py())
    if not kind or pc.sum(pc.equal(text_columns[column_index], label)).as_py() > 1:
        return None
    return NonCaseRow(row, f"the row {label.strip()} seems to hold {kind}, and no case")


def _find_total(column: pa.Array, is_first_column: bool) -> NonCaseRow | None:
    """Find a subtotal label in any row. "Total" counts only in a column of identifiers."""
    text = get_text_bytes(column).tobytes()
    if not any(word in text for word in (b"otal", b"OTAL", b"umme", b"UMME")):
        return None
    is_identifier = is_first_column and 2 * pc.count_distinct(column).as_py() > len(column)
    keywords = summary_rows.TOTAL_PATTERN if is_identifier else summary_rows.SUBTOTAL_PATTERN
    pattern = rf"^\W*(?:{keywords})\W*$|^\W*(?:{summary_rows.SUBTOTAL_PATTERN})\b.{{0,30}}$"
    row = pc.index(pc.match_substring_regex(column, pattern, ignore_case=True), True).as_py()
    if row < 0:
        return None
    return NonCaseRow(row, f"the row {column[row].as_py()} seems to hold a summary, and no case")


def _check_text(row: int, columns: Iterable[pa.Array]) -> NonCaseRow | None:
    """Detect a unit or footnote in any language: text in a numeric column, in a `row` whose
    variable cells are all empty.
    """
    for column in columns:
        start = max(0, row - _NEIGHBOUR_COUNT)
        cells = [cell.strip() for cell in column[start : row + _NEIGHBOUR_COUNT].to_pylist()]
        text = cells.pop(row - start)
        is_number = [
            bool(interpret_number(cell)) for cell in cells if cell.casefold() not in MISSING_MARKERS
        ]
        is_text = text.casefold() not in MISSING_MARKERS and not interpret_number(text)
        if is_text and len(is_number) > 1 and np.mean(is_number) > 0.75:
            message = f"this row has {text[:60]} in a column of numbers, and no variable's cell"
            return NonCaseRow(row, message)
    return None
