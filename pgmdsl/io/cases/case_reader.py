"""Reading a table's columns as a model's variables."""

import os
import warnings
from collections.abc import Iterator, Sequence
from itertools import chain, islice, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgmdsl.errors import (
    ModelNote,
    OptionError,
    format_count,
    format_list,
    make_model_error,
    sanitize_text,
    suggest_name,
)
from pgmdsl.files import get_format_suffix
from pgmdsl.io.cases.case_source import Batch, CaseSource, compute_batch_size, split_batch
from pgmdsl.io.cases.case_weights import find_count_column, parse_weights
from pgmdsl.io.cases.cell_parsing import (
    CellError,
    contains_character,
    observe_cells,
    parse_number_column,
    parse_state_column,
    unescape_column,
)
from pgmdsl.io.cases.column_matching import ColumnMatcher
from pgmdsl.io.cases.non_case_rows import NonCaseRowFinder
from pgmdsl.io.formats.excel_workbooks import SHEET_SUFFIXES
from pgmdsl.io.formats.number_notation import NumberNotation
from pgmdsl.io.formats.summary_rows import SUM_MESSAGE, SUMMARY_HINT
from pgmdsl.model.case_batch import MISSING_CODE, CaseBatch
from pgmdsl.model.factors import Table
from pgmdsl.model.variables import REAL_DOMAIN, Variables, parse_numeric_states

_PANDAS_NA_VALUES = {"None", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null"}
_NOTATION_CELL_COUNT = 2**11  # cells sampled to infer the number notation
_MAX_NAME_COMPARISONS = 10**5  # in the search for a misspelled column


def open_source(cases: Any, matcher: ColumnMatcher) -> CaseSource:
    if not isinstance(cases, str | os.PathLike):
        from pgmdsl.io.cases.data_frame_source import DataFrameSource

        return DataFrameSource(cases)
    if get_format_suffix(cases) in SHEET_SUFFIXES:
        from pgmdsl.io.cases.spreadsheet_source import open_spreadsheet

        return open_spreadsheet(cases, matcher)
    if os.fspath(cases).lower().endswith((".parquet", ".pq")):
        from pgmdsl.io.cases.parquet_source import ParquetSource

        return ParquetSource(cases)
    hint = f"its name must end in {format_list(SHEET_SUFFIXES)} or .parquet"
    if get_format_suffix(cases) in (".xls", ".xlsb", ".ods", ".numbers"):
        hint = "save the sheet as .xlsx or as CSV"
    raise make_model_error(f"cannot tell the format of {os.fspath(cases)}", hint=hint)


def emit_note(message: str) -> None:
    warnings.warn(sanitize_text(f"note: {message}"), ModelNote, stacklevel=4)


class CaseReader:
    """Reads a file or data frame as batches of `CaseBatch`.

    The columns `hidden_names` are not read as variables. The columns `retained_names` (all, if
    True) are passed through unchanged.
    """

    def __init__(
        self,
        cases: Any,
        variables: Variables,
        hidden_names: Sequence[str],
        retained_names: Sequence[str] | bool,
    ) -> None:
        self._variables, self._matcher = variables, ColumnMatcher(variables)
        self.source = source = open_source(cases, self._matcher)
        names, hidden_columns = dict(enumerate(source.names)), self._find_columns(hidden_names)
        requested_columns = (
            list(names) * retained_names
            if isinstance(retained_names, bool)
            else self._find_columns(retained_names)
        )
        self.retained_columns = list(
            dict.fromkeys([*range(source.index_column_count), *requested_columns])
        )
        visible_names = {
            column_index: name
            for column_index, name in names.items()
            if column_index not in hidden_columns
        }
        columns = self._matcher.match_columns(visible_names, source.title)
        if not columns:
            hint = (
                f"its columns are {format_list(visible_names.values())}; the model has "
                f"{self._matcher.variable_listing}"
            )
            raise make_model_error(
                f"no column of {source.title} is a variable of the model", hint=hint
            )
        # Sort into the model's order, so that results do not depend on column order.
        sorted_columns = sorted(
            columns, key=lambda p: (variables.domain_ids[columns[p]] == REAL_DOMAIN, columns[p])
        )
        self.hidden_ids = np.array(
            [v for p in hidden_columns for v in self._matcher.find_candidates(names[p])], np.int64
        )
        self._column_variables = {
            column_index: columns[column_index] for column_index in sorted_columns
        }
        self.variable_ids = np.array(list(self._column_variables.values()), np.int64)
        self._discrete_count = int(
            np.count_nonzero(variables.domain_ids[self.variable_ids] != REAL_DOMAIN)
        )
        self._other_columns = [
            column_index for column_index in names if column_index not in columns
        ]
        known_columns = {
            *hidden_columns,
            *([] if retained_names is True else self.retained_columns),
        }
        self._unknown_columns = [
            p for p in self._other_columns if p not in known_columns and names[p].strip()
        ]
        self._unused_names = [
            names[column_index]
            for column_index in self._unknown_columns
            if retained_names is not True
        ]
        self._row_count = self._blank_row_count = 0
        self._notation = NumberNotation(source.separator)
        self._source_rows = np.zeros(0, np.int64)  # of the rows in the latest batch

    def _find_columns(self, names: Sequence[str]) -> list[int]:
        column_names, column_indices = self.source.names, []
        for name in names:
            matches = [p for p, column in enumerate(column_names) if column == name]
            matches = matches or [
                p
                for p, column in enumerate(column_names)
                if self._matcher.is_same_name(column, name)
            ]
            if not matches:
                hint = (
                    suggest_name(name, column_names)
                    or f"its columns are {format_list(column_names)}"
                )
                raise OptionError(f"{self.source.title} has no column {name}; {hint}")
            column_indices += matches
        return list(dict.fromkeys(column_indices))

    def iter_batches(
        self, include_retained: bool = False, result_column_count: int = 0
    ) -> Iterator[tuple[CaseBatch, Batch]]:
        """Yield batches of cases, with the retained columns if `include_retained`.

        The batch size allows for `result_column_count` more cells per row.
        """
        retained_columns, is_csv = self.retained_columns * include_retained, self.source.is_csv
        for cases, cells in self._read_batches(retained_columns, result_column_count):
            yield (
                cases,
                [unescape_column(cells[p]) if is_csv else cells[p] for p in retained_columns],
            )

    def iter_weighted_batches(self, weight: str | None) -> Iterator[tuple[CaseBatch, Table]]:
        """Yield batches of cases with row weights: the hidden column `weight`, or ones."""
        column_indices = (
            self._unknown_columns if weight is None else self._find_columns([weight])[:1]
        )
        for index, (cases, cells) in enumerate(self._read_batches(column_indices, 0)):
            if weight is None:
                if not index:
                    self._require_no_counts(cases, cells)
                yield cases, np.ones(cases.size)
                continue
            try:
                weights = parse_weights(cells[column_indices[0]], self._notation, column_indices[0])
            except CellError as error:
                location = f"{self.format_location(error.row)}, column {weight}"
                raise make_model_error(f"{location}: {error.message}", hint=error.hint) from None
            is_last_row_empty = (
                cases.size > 2 and cases.select_rows(slice(-1, None)).is_missing.all()
            )
            if is_last_row_empty and np.isclose(weights[-1], weights[:-1].sum()):
                raise make_model_error(
                    f"{self.format_location(cases.size - 1)}: {SUM_MESSAGE}", hint=SUMMARY_HINT
                )
            yield cases, weights

    def _require_no_counts(self, cases: CaseBatch, cells: dict[int, pa.Array]) -> None:
        columns = {p: (self.source.names[p], cells[p]) for p in self._unknown_columns}
        cardinalities = self._variables.cardinalities
        if columns and (name := find_count_column(cases, cardinalities, columns, self._notation)):
            message = f"{self.source.title}: the column {name} may hold a count for each row"
            hint = f"if it does, give the option weight: {name}; otherwise the option hide: {name}"
            raise make_model_error(message, hint=hint)

    def _read_batches(
        self, extra_columns: Sequence[int], result_column_count: int
    ) -> Iterator[tuple[CaseBatch, dict[int, pa.Array]]]:
        """Yield batches of cases with their raw cells, which include `extra_columns`."""
        is_csv, suspects = self.source.is_csv, self._find_suspect_columns()
        # Distinguishing an empty CSV row from a fully unobserved case needs every column.
        other_columns = self._other_columns if is_csv else self._other_columns[:1]
        column_indices = list(
            dict.fromkeys([*self._column_variables, *extra_columns, *other_columns, *suspects])
        )
        batch_size = compute_batch_size(len(column_indices) + result_column_count)
        source_batches = self.source.iter_batches(column_indices)
        batches = (
            sub_batch
            for columns in source_batches
            for sub_batch in split_batch(columns, batch_size)
        )
        discrete_ids = self.variable_ids[: self._discrete_count].tolist()
        has_text_states = [
            parse_numeric_states(self._variables.get_states(v)) is None for v in discrete_ids
        ]
        finder = NonCaseRowFinder(
            np.array(has_text_states, bool), len(self.variable_ids) - self._discrete_count, is_csv
        )
        for batch, next_batch in pairwise(chain(batches, [None])):
            assert batch is not None
            cells = dict(zip(column_indices, batch, strict=True))
            if not self._row_count:
                if is_csv:
                    self._observe_notation(cells)
                self._require_no_misspelling(suspects, cells)
            cases = self._parse_cases(cells)
            self._source_rows = self._row_count + np.arange(cases.size)
            self._row_count += cases.size
            if non_case_row := finder.find_row(cases, cells, other_columns, next_batch is None):
                raise make_model_error(
                    f"{self.format_location(non_case_row.row)}: {non_case_row.message}",
                    hint=non_case_row.hint,
                )
            if is_csv and len(rows := self._select_case_rows(cases, cells)) < cases.size:
                cases, self._source_rows = cases.select_rows(rows), self._source_rows[rows]
                cells = {
                    column_index: cells[column_index].take(rows) for column_index in extra_columns
                }
            elif not is_csv and self._row_count == cases.size:
                self._require_no_lost_states(cases)
            yield cases, cells
        if self._unused_names:
            emit_note(
                "these columns are not variables, and were not used: "
                f"{format_list(self._unused_names)}"
            )
        if self._blank_row_count:
            row_count_text = format_count(self._blank_row_count, "row")
            emit_note(
                f"{self.source.title} has {row_count_text} with every cell empty; each counts "
                "as a case"
            )

    def format_location(self, row: int) -> str:
        """Describe the location of `row`, an index into the latest batch."""
        return self.source.format_location(int(self._source_rows[row]))

    def _parse_cases(self, cells: dict[int, pa.Array]) -> CaseBatch:
        row_count, discrete_count = len(next(iter(cells.values()))), self._discrete_count
        codes = np.empty((discrete_count, row_count), np.uint16)
        reals, errors = np.empty((len(self._column_variables) - discrete_count, row_count)), []
        for i, (column_index, v) in enumerate(self._column_variables.items()):
            try:
                (codes[i] if i < discrete_count else reals[i - discrete_count])[:] = (
                    self._parse_column(v, column_index, cells[column_index])
                )
            except CellError as error:
                errors.append((error.row, column_index, error))
        if errors:
            row, column_index, first_error = min(errors, key=lambda entry: entry[:2])
            location = (
                f"{self.source.format_location(self._row_count + row)}, column "
                f"{self.source.names[column_index]}"
            )
            raise make_model_error(f"{location}: {first_error.message}", hint=first_error.hint)
        return CaseBatch(
            self.variable_ids[:discrete_count], codes, self.variable_ids[discrete_count:], reals
        )

    def _parse_column(self, v: int, column_index: int, column: pa.Array) -> np.ndarray:
        if states := self._variables.get_states(v):
            return parse_state_column(column, states, self.source.is_csv)
        return parse_number_column(column, self._notation, column_index)

    def _find_suspect_columns(self) -> dict[int, int]:
        """Map each unknown column to a variable with a similar name and no column, if any."""
        if not self._unknown_columns:
            return {}
        unmatched_ids = np.setdiff1d(np.arange(len(self._variables)), self.variable_ids)[
            :_MAX_NAME_COMPARISONS
        ]
        column_indices = islice(
            self._unknown_columns, _MAX_NAME_COMPARISONS // (len(unmatched_ids) + 1)
        )
        similar_ids = {
            p: self._matcher.find_similar_variable(self.source.names[p], unmatched_ids)
            for p in column_indices
        }
        return {column_index: v for column_index, v in similar_ids.items() if v is not None}

    def _require_no_misspelling(self, suspects: dict[int, int], cells: dict[int, pa.Array]) -> None:
        """Reject a suspect column whose cells are valid for the similarly named variable.

        Ignoring a column that was meant as evidence would change every answer.
        """
        for column_index, v in suspects.items():
            try:
                self._parse_column(v, column_index, cells[column_index])
            except CellError:
                continue
            name, variable_name = self.source.names[column_index], self._variables.names[v]
            message = (
                f"{self.source.title}: the column {name} is no variable, but looks like "
                f"{variable_name}"
            )
            raise make_model_error(
                message,
                hint=f"rename it or leave it out; predict and fit have the option hide: {name}",
            )

    def _select_case_rows(self, cases: CaseBatch, cells: dict[int, pa.Array]) -> np.ndarray:
        """Return the indices of the rows that count as cases.

        Spreadsheets save an empty row as separators alone. Such rows are dropped only if a named
        non-variable column, such as an id, distinguishes them from unobserved cases.
        """
        blank_rows = np.flatnonzero(cases.is_missing.all(axis=0))
        for column in cells.values() if len(blank_rows) else ():
            lengths = pc.binary_length(pc.utf8_trim_whitespace(column.take(blank_rows)))
            blank_rows = blank_rows[lengths.to_numpy() == 0]
        other_names = (self.source.names[column_index] for column_index in self._other_columns)
        if any(name.strip() and not self._matcher.find_candidates(name) for name in other_names):
            return np.delete(np.arange(cases.size), blank_rows)
        self._blank_row_count += len(blank_rows)
        return np.arange(cases.size)

    def _observe_notation(self, cells: dict[int, pa.Array]) -> None:
        """Infer the notation from the first cells. A point in an unused column may be a date's."""
        if self._discrete_count == len(self.variable_ids) and not self._other_columns:
            return
        row_count = max(8, _NOTATION_CELL_COUNT // len(cells))
        for column_index, column in cells.items():
            is_trusted = column_index in self._column_variables or self.source.separator != ";"
            if contains_character(column, ",") or (is_trusted and contains_character(column, ".")):
                observe_cells(column[:row_count].to_pylist(), self._notation, column_index)

    def _require_no_lost_states(self, cases: CaseBatch) -> None:
        """Detect state labels, such as None, that pandas may have read as missing values."""
        for (column_index, v), codes in zip(
            self._column_variables.items(), cases.codes, strict=False
        ):
            for k, state in enumerate(self._variables.get_states(v)):
                is_absent = state in _PANDAS_NA_VALUES and MISSING_CODE in codes and k not in codes
                if is_absent and self.source.may_have_lost_label(column_index, state):
                    name = self._variables.names[v]
                    message = (
                        f"{name} has empty cells and is never {state}, which pandas reads as NaN"
                    )
                    hint = (
                        "give the file's path, or read it with keep_default_na=False; if the cells "
                        f"are missing, give the column a categorical type that lists {state}"
                    )
                    raise make_model_error(message, hint=hint)
