"""Decimal marks and thousands separators. A file's other cells disambiguate 1,234 or 1.234."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable

from pgmdsl.model.variables import DECIMAL

NUMBER_FORMAT_HINT = "save numbers with decimal points, and no thousands separator"

_OTHER_MARK = {".": ",", ",": "."}
_GROUP_SEPARATORS = " '\u2019\u00a0\u2009\u202f"


def _compile_number_pattern(decimal_mark: str) -> re.Pattern[str]:
    separator, point = f"[{_OTHER_MARK[decimal_mark]}{_GROUP_SEPARATORS}]", re.escape(decimal_mark)
    western = rf"[1-9]\d{{0,2}}({separator})\d{{3}}(?:\1\d{{3}})*"
    indian = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if decimal_mark == "." else ""
    ungrouped = rf"(?:\d+(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d+)?"
    return re.compile(rf"[-+]?(?:{ungrouped}|(?:{western}{indian})(?:{point}\d+)?)", re.ASCII)


_NUMBER_PATTERNS = {mark: _compile_number_pattern(mark) for mark in _OTHER_MARK}
_NORMALISATION_TABLES = {
    mark: str.maketrans(mark, ".", other + _GROUP_SEPARATORS) for mark, other in _OTHER_MARK.items()
}


def interpret_number(text: str) -> dict[str, str]:
    """Map each decimal mark under which `text` is a number to the normalised decimal string."""
    text = text.replace("\u2212", "-")
    return {
        m: normalise_number(text, m)
        for m, pattern in _NUMBER_PATTERNS.items()
        if pattern.fullmatch(text)
    }


def normalise_number(text: str, decimal_mark: str) -> str:
    return text.translate(_NORMALISATION_TABLES[decimal_mark])


class AmbiguousNumber(Exception):
    """A cell's mark could be a decimal or a thousands separator. The message quotes the cell."""


class NumberNotation:
    """Infers a file's decimal mark. A column's own cells take precedence over other columns."""

    def __init__(self, separator: str) -> None:
        # Spreadsheets separate cells with semicolons where the comma marks decimals.
        self._separator, self._default_mark = separator, "," if separator == ";" else "."
        self._column_marks = defaultdict[Hashable, set[str]](set)
        self._file_marks: set[str] = set()
        self._group_marks: set[str] = set()  # unambiguously used as thousands separators
        self._suspect_columns: set[Hashable] = set()

    def observe_column(self, column: Hashable, cells: Iterable[str]) -> None:
        """Record the marks in `cells`, which must exclude missing values.

        A column with any non-numeric text, such as lists of codes, is ignored.
        """
        marks, group_marks, has_integer, has_padding = set[str](), set[str](), False, False
        for cell in cells:
            if not (interpretations := interpret_number(cell)):
                return
            if len(interpretations) == 1:
                marks.update(interpretations)
                group_marks.update(
                    _OTHER_MARK[x] for x in interpretations if _OTHER_MARK[x] in cell
                )
            elif len(set(interpretations.values())) == 1:
                has_integer |= len(cell.lstrip("+-")) in (2, 3)
            else:
                has_padding |= cell.endswith("0")
        self._column_marks[column] |= marks
        self._file_marks |= marks
        self._group_marks |= group_marks
        if has_integer and has_padding:  # a fixed-decimal format would not write both 5.600 and 200
            self._suspect_columns.add(column)

    def find_decimal_mark(self, column: Hashable, mark: str) -> str | None:
        """Return the decimal mark of a cell such as 1,234, whose only punctuation is `mark`, or
        None if it is ambiguous.
        """
        column_marks, other_mark = self._column_marks[column], _OTHER_MARK[mark]
        observed_marks = column_marks or self._file_marks or {self._default_mark}
        if observed_marks == {mark}:
            return mark if column_marks or column not in self._suspect_columns else None
        # Other columns may hold dates, and numbers with points may be pasted beside commas.
        is_point_certain = mark == "," and (
            column_marks or (self._file_marks and self._separator == ",")
        )
        return (
            other_mark
            if observed_marks == {other_mark} and (mark in self._group_marks or is_point_certain)
            else None
        )

    def parse_number(self, column: Hashable, text: str) -> float | None:
        if "," not in text and text[-4:-3] != "." and DECIMAL.fullmatch(text):
            return float(text)
        interpretations = interpret_number(text)
        if len(values := set(interpretations.values())) < 2:
            return float(values.pop()) if values else None
        mark, mark_name = (",", "comma") if "," in text else (".", "point")
        if (decimal_mark := self.find_decimal_mark(column, mark)) is None:
            raise AmbiguousNumber(
                f"the {mark_name} in {text} could mark either decimals or thousands"
            )
        return float(interpretations[decimal_mark])
