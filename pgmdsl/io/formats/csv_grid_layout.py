"""Layout detection for `--data` files: finds the title, header and row labels before the values."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import compress, count, pairwise
from typing import NamedTuple

from pgmdsl.io.formats.number_notation import interpret_number
from pgmdsl.model.model_limits import MAX_TITLE_LINES
from pgmdsl.model.variables import DECIMAL, make_default_states

MISSING_MARKERS = {"", "?", "na", "nan", "n/a", "#n/a"}
NUMERIC_MISSING_MARKERS = MISSING_MARKERS | {"none", "null", "-"}
NAMED_NUMBERS = {"true": 1.0, "false": 0.0, "inf": math.inf, "+inf": math.inf, "-inf": -math.inf}
FRACTION = re.compile(rf"(?P<top>{DECIMAL.pattern}) */ *(?P<bottom>{DECIMAL.pattern})", re.ASCII)

# 4.2S, 12 kg, <5, $3 or #DIV/0!
_MISTYPED_NUMBER = re.compile(r"\W*(?!(?:19|20)\d\d |1st|2nd|3rd|\dth)\d.*|#\S+[!?]")
_DIGIT = re.compile(r"\d")
_YEARS = range(1800, 2200)
_SAMPLE_ROW_COUNT = 200
_MIN_CELLS_PER_COLUMN = 10

Rows = Sequence[list[str]]


class GridLayout(NamedTuple):
    start: int  # the index of the first row of values
    has_header: bool = False  # in the row before `start`
    label_count: int = 0
    ambiguity: tuple[int, str, str] | None = None  # (row index, message, hint)


def is_number(cell: str) -> bool:
    return bool(interpret_number(cell) or cell.lower() in NAMED_NUMBERS or FRACTION.fullmatch(cell))


def is_word(cell: str) -> bool:
    return cell.lower() not in NUMERIC_MISSING_MARKERS and not is_number(cell)


def align_header(rows: Rows) -> None:
    """Pad or trim a header, in place, to the width of the rows below it.

    R omits the corner cell above row names, and a header may have a trailing separator.
    """
    for header, row in pairwise(rows[:MAX_TITLE_LINES]):
        if any(map(is_number, header)):
            return
        if any(map(is_number, row)) and sum(map(is_word, header)) > 1:
            while len(header) > len(row) and not header[-1]:
                header.pop()
            if len(header) == len(row) - 1 and (is_word(row[0]) or row[0] == "1"):
                header.insert(0, "")


def list_layouts(rows: Rows) -> list[GridLayout]:
    """Return each possible layout of `rows`. All but the first have an `ambiguity`."""
    head = rows[:_SAMPLE_ROW_COUNT]
    if not (widths := Counter(len(row) for row in head if any(map(is_number, row)))):
        width = len(next((row for row in reversed(head) if any(row)), head[0]))
        return [GridLayout(_skip_titles(head, width) if width > 1 else 0)]
    if (width := widths.most_common(1)[0][0]) == 1:
        return _list_column_layouts(head)
    if (header_index := _find_header(head, width)) is not None:
        body = [row for row in rows[header_index + 1 :] if any(row)]
        # as pandas and R write it
        is_index = not head[header_index][0] and all(row[0] for row in body)
        label_count = _count_label_columns([row[is_index:] for row in body]) + is_index
        return [GridLayout(header_index + 1, True, label_count)]
    start = _skip_titles(head, width)
    label_count = _count_label_columns([row for row in rows[start:] if any(row)])
    return _list_numeric_header_layouts(head, start, label_count)


def _find_header(rows: Rows, width: int) -> int | None:
    """Return the index of the last row of names above the values, or None.

    Lines such as `Year,2026` may precede it.
    """
    header_index, follows_values = None, False
    for index, row in enumerate(rows[:MAX_TITLE_LINES]):
        filled_count = sum(map(bool, row))
        if not filled_count:
            follows_values = False
        elif not any(map(is_number, row)):
            is_name_row = len(row) == width and any(map(is_word, row[1:]))
            is_below_header = header_index == index - 1  # so it is a malformed row, or holds units
            if is_name_row and not (follows_values or is_below_header):
                header_index = index
        elif is_word(row[0]) and (
            len(row) != width or (filled_count <= 2 and header_index is None)
        ):
            follows_values = len(row) == width
        else:
            break
    return header_index


def _count_label_columns(body: Rows) -> int:
    """Count the leading text columns if together they identify each row; otherwise return 0.

    Other text is then read as values, and reported as an error.
    """
    columns = list(zip(*body[:_SAMPLE_ROW_COUNT], strict=False))[:-1]
    is_text = [any(map(is_word, cells)) and not any(map(is_number, cells)) for cells in columns]
    label_count = max(compress(count(1), is_text), default=0)
    if not label_count:
        return 0
    keys = {tuple(row[:label_count]) for row in body}
    is_product = math.prod(len(set(labels)) for labels in zip(*keys, strict=False)) == len(keys)
    return label_count * (len(keys) == len(body) and (is_product or all(is_text[:label_count])))


def _skip_titles(rows: Rows, width: int) -> int:
    """Return the first row index after any titles: text in one cell, or rows of another width."""
    start = 0
    for i, row in enumerate(rows[: min(MAX_TITLE_LINES, len(rows) - 1)]):
        is_padded = not any(row[1:]) and (" " in row[0] or not any(rows[i + 1]))
        # otherwise it may be a malformed header
        is_isolated = len(row) == 1 or not any(rows[i + 1])
        if any(map(is_word, row)) and ((len(row) != width and is_isolated) or is_padded):
            start = i + 1
        elif any(row):
            break
        elif start == i and (start or len(row) != width):
            start = i + 1
    return start


def _list_column_layouts(rows: Rows) -> list[GridLayout]:
    """List the layouts of a single column, where an empty line below a title is ambiguous: it may
    be a missing value.
    """
    first_number_index = next(
        i for i, row in enumerate(rows) if len(row) == 1 and is_number(row[0])
    )
    title_indices = range(min(first_number_index, MAX_TITLE_LINES))
    text_indices = [i for i in title_indices if any(map(is_word, rows[i]))]
    for i in text_indices:  # a possibly mistyped value is kept, so that it is reported
        follows_text = i - 1 in text_indices and (
            " " not in rows[i - 1][0] or _DIGIT.search(rows[i][0])
        )
        if _MISTYPED_NUMBER.fullmatch(rows[i][0]) or (follows_text and i == first_number_index - 1):
            return [GridLayout(i)]
    if not text_indices:
        return _list_numeric_header_layouts(rows, 0, 0)
    start = text_indices[-1] + 1
    if start == first_number_index or any(rows[start]) or " " not in rows[start - 1][0]:
        return [GridLayout(start, len(rows[start - 1]) == 1)]
    message = "this empty line could be a missing value, or spacing below a title"
    hint = "write ? for a missing value; otherwise delete the line"
    return [GridLayout(start), GridLayout(first_number_index, ambiguity=(start, message, hint))]


def _list_numeric_header_layouts(rows: Rows, start: int, label_count: int) -> list[GridLayout]:
    """List the layouts when row `start` holds numbers, which may still be column names."""
    first_row, body = rows[start], [row for row in rows[start + 1 :] if any(row)]
    headerless, row_names = GridLayout(start, False, label_count), [row[0] for row in body]
    if not body or not any(first_row):
        return [headerless]
    corner_count = max(label_count, int(not first_row[0] or is_word(first_row[0])))
    names = first_row[corner_count:]
    cells = [cell for row in body for cell in row[corner_count:] if is_number(cell)]
    if not (names and cells and len(set(names)) == len(names) and all(map(is_number, names))):
        return [headerless]
    decimal_fraction = sum("." in cell or "," in cell for cell in cells) / len(cells)
    is_integer = [name.removeprefix("-").isdecimal() for name in names]
    if sorted(name.lower() for name in names) == ["false", "true"] and decimal_fraction > 0.5:
        return [GridLayout(start + 1, True, label_count)]
    is_pandas = tuple(names) == make_default_states(len(names))
    with_header = GridLayout(start + 1, True, corner_count)
    if corner_count and not first_row[0]:
        is_numbered = row_names in ([str(i + k) for i in range(len(body))] for k in (0, 1))
        is_square = len(names) > 1 and sorted(row_names) == sorted(names)
        if label_count or is_square or (is_numbered and is_pandas):
            return [with_header]
        is_ambiguous = is_numbered and len(names) > 1 and all(is_integer)
    elif corner_count > label_count:  # read as a value, the corner cell would be an error
        is_header = len(names) > 1 and all(is_integer) and decimal_fraction
        return [GridLayout(start + 1, True) if is_header else headerless]
    else:
        # A writer that prints 1.0 below would print 0.0, not 0, in a row of values.
        has_zero_decimal = any(cell.endswith((".0", ",0")) for cell in cells)
        if is_pandas and decimal_fraction == 1 and (len(names) > 2 or has_zero_decimal):
            return [with_header]
        is_ambiguous = all(is_integer) and (
            is_pandas or _is_outlier_row(names, cells, decimal_fraction)
        )
    message = "this could be a row of values, or a header of numbers"
    hint = "delete a header, or name its columns with words; above values, add such a header"
    return (
        [headerless, with_header._replace(ambiguity=(start, message, hint))]
        if is_ambiguous
        else [headerless]
    )


def _is_outlier_row(names: list[str], cells: list[str], decimal_fraction: float) -> bool:
    """Return whether the integers `names` are unlike the `cells` below them."""
    values = [
        abs(float(min(interpretations.values())))
        for interpretations in map(interpret_number, cells)
        if interpretations
    ]
    numbers = [abs(float(name)) for name in names]
    if all(int(name[:9]) in _YEARS for name in names):
        return 2 * sum(x.is_integer() and int(x) in _YEARS for x in values) < len(values)
    if numbers == list(range(1, len(numbers) + 1)) and numbers[1:]:
        return decimal_fraction >= 0.5
    is_outlier = min(numbers) > 2 * max(values, default=math.inf)
    return decimal_fraction == 1 and (
        is_outlier or len(cells) >= _MIN_CELLS_PER_COLUMN * len(names)
    )
