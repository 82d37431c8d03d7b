"""Conversion of a column's cells to state indices or numbers, parsing each distinct cell once."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pgmdsl.errors import format_list, suggest_name
from pgmdsl.io.cases.column_matching import normalise_label
from pgmdsl.io.cases.dictionary_encoding import EncodedColumn, encode_column, get_text_bytes
from pgmdsl.io.cases.formula_escaping import unescape_formula
from pgmdsl.io.formats.number_notation import (
    NUMBER_FORMAT_HINT,
    AmbiguousNumber,
    NumberNotation,
    interpret_number,
)
from pgmdsl.io.formats.summary_rows import SUMMARY_HINT, classify_row_label
from pgmdsl.model.case_batch import MISSING_CODE
from pgmdsl.model.missing_values import is_missing_value
from pgmdsl.model.variables import (
    States,
    format_shortest,
    match_state,
    parse_numeric_label,
    parse_numeric_states,
)

# unless they are states
MISSING_MARKERS = {"", "?", "*", "na", "n/a", "#n/a", "<na>", "nan", "null"}
_NUMERIC_MISSING_MARKERS = MISSING_MARKERS | {"none", "-"}
_WEKA_QUOTES = "'\\"  # Weka leaves these around the label of a range
_STANDARD_MISSING_MARKERS = {"NA", "N/A", "NaN"}


class CellError(Exception):
    def __init__(self, message: str, hint: str | None = None, row: int = 0) -> None:
        self.message, self.hint, self.row = message, hint, row


def parse_state_column(column: pa.Array, states: States, is_csv: bool) -> NDArray[np.uint16]:
    def parse_cell(cell: Any) -> int:
        label = unescape_formula(cell) if is_csv and cell else cell
        return states.index(label) if label in states else _match_state_loosely(states, label)

    return _map_distinct_cells(_encode_cells(column), parse_cell, MISSING_CODE, np.uint16)


def _match_state_loosely(states: States, cell: Any) -> int:
    if is_missing_value(cell):
        return MISSING_CODE
    text = _strip_quotes(format_shortest(cell) if isinstance(cell, float) else str(cell))
    if (k := match_state(states, cell if isinstance(cell, bool) else text)) is not None:
        return k
    key = normalise_label(text.strip(_WEKA_QUOTES))
    matches = [
        k for k, state in enumerate(states) if normalise_label(state.strip(_WEKA_QUOTES)) == key
    ]
    if len(matches) > 1 or (matches and text in _STANDARD_MISSING_MARKERS):
        candidates = [states[k] for k in matches] + ["an empty cell"] * (len(matches) == 1)
        raise CellError(f"{text} could be {' or '.join(candidates)}", "spell it as the model does")
    if matches or text.casefold() in MISSING_MARKERS:
        return matches[0] if matches else MISSING_CODE
    literal: object = {"true": True, "false": False}.get(text.casefold(), text)
    alternatives = interpret_number(text).values() or [literal]
    if len(codes := {k for x in alternatives if (k := match_state(states, x)) is not None}) > 1:
        candidates = [states[k] for k in sorted(codes)]
        raise CellError(f"{text} could be {' or '.join(candidates)}", NUMBER_FORMAT_HINT)
    if codes:
        return codes.pop()
    hint = suggest_name(text, states) or "leave a cell empty if its state is not known"
    if classify_row_label(text):
        hint = SUMMARY_HINT
    if parse_numeric_label(text) is not None and parse_numeric_states(states) is None:
        hint = "write the state's label: a number is taken neither for a position nor for a range"
    raise CellError(f"there is no state {text[:60]}; the states are {format_list(states)}", hint)


def parse_number_column(
    column: pa.Array, notation: NumberNotation, column_index: int
) -> NDArray[np.float64]:
    """Parse `column` as float64, with NaN where missing."""
    is_numeric = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
    if is_numeric or (
        column.type == pa.string() and _uses_decimal_points(column, notation, column_index)
    ):
        with suppress(pa.ArrowInvalid):  # fast path
            nullable = column if is_numeric else pc.if_else(pc.equal(column, ""), None, column)
            values = nullable.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
            if not np.isinf(values).any():
                return np.asarray(values)
    encoded = _encode_cells(column)
    observe_cells(encoded.cells, notation, column_index)

    def parse_cell(cell: Any) -> float:
        text = _strip_quotes(str(float(cell) if isinstance(cell, bool) else cell))
        if text.casefold() in _NUMERIC_MISSING_MARKERS:
            return math.nan
        try:
            value = notation.parse_number(column_index, text)
        except AmbiguousNumber as error:
            raise CellError(str(error), NUMBER_FORMAT_HINT) from None
        if value is None or math.isinf(value):
            hint = SUMMARY_HINT if text.isalpha() else "write a number alone, with no unit or %"
            raise CellError(f"{text[:60]} is not a finite number, which this column needs", hint)
        return value

    return _map_distinct_cells(encoded, parse_cell, math.nan, np.float64)


def _uses_decimal_points(column: pa.Array, notation: NumberNotation, column_index: int) -> bool:
    return notation.find_decimal_mark(column_index, ".") == "." or not contains_character(
        column, "."
    )


def contains_character(column: pa.Array, character: str) -> bool:
    return bool((get_text_bytes(column) == ord(character)).any())


def observe_cells(cells: Iterable[Any], notation: NumberNotation, column_index: int) -> None:
    texts = (_strip_quotes(str(cell)) for cell in cells)
    notation.observe_column(
        column_index, (x for x in texts if x.casefold() not in _NUMERIC_MISSING_MARKERS)
    )


def unescape_column(column: pa.Array) -> pa.Array:
    """Remove the apostrophes that stop a CSV file's cells from being run as formulas."""
    is_escaped = pc.starts_with(column, "'")
    texts = pa.array(map(unescape_formula, column.filter(is_escaped).to_pylist()), column.type)
    return pc.replace_with_mask(column, is_escaped, texts)


def _strip_quotes(text: str) -> str:
    """Strip whitespace and quotes; CSV keeps the quotes of a cell that starts with a space."""
    text = text.strip()
    return text[1:-1].strip() if len(text) > 1 and text[0] == text[-1] == '"' else text


def _encode_cells(column: pa.Array) -> EncodedColumn:
    try:
        return encode_column(column)
    except pa.ArrowException, OverflowError, ValueError:  # such as a date after 9999
        raise CellError(f"cells of the type {column.type} cannot be read") from None


def _map_distinct_cells(
    column: EncodedColumn, parse_cell: Callable[[Any], Any], missing_value: float, dtype: type
) -> NDArray[Any]:
    try:
        values = [missing_value, *map(parse_cell, column.cells)]
    except CellError:  # report the first row that uses an invalid cell, if any does
        values = [missing_value] * (1 + len(column.cells))
        for row in np.sort(np.unique(column.indices, return_index=True)[1]).tolist():
            try:
                if index := int(column.indices[row]):
                    values[index] = parse_cell(column.cells[index - 1])
            except CellError as error:
                raise CellError(error.message, error.hint, row) from None
    return np.array(values, dtype).take(column.indices, mode="clip")
