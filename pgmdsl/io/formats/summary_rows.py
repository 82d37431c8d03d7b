"""Detection of spreadsheet rows that hold totals or units rather than a case."""

import re
from collections.abc import Iterable

import numpy as np

from pgmdsl.model.factors import Table

SUMMARY_HINT = "delete every row of totals, subtotals or units; if this one is data, relabel it"
SUM_HINT = "delete a row of totals; if this one is data, move it up or give the table from Python"
SUBTOTAL_PATTERN = r"sub-?\s?total|grand total|zwischensumme|sous-total"
TOTAL_PATTERN = (
    rf"{SUBTOTAL_PATTERN}|total(?:s|e|es|t)?|totaal|summe|gesamt\w*|insgesamt|итого|合计|合計"
)
SUM_MESSAGE = "this row is the sum of the rows above it"
DASHES_MESSAGE = "this row of dashes could be units, or missing values"
DASHES_HINT = "delete a row of units; write ? for a missing value"
LAST_ROW_COUNT = 10  # trailing rows that are searched for a summary

_SUMMARY = re.compile(
    rf"(?:{TOTAL_PATTERN}|sum|somme|suma|soma|overall|mean|average|avg|median|mittelwert|durchschnitt|"
    r"moyenne|promedio|std|stdev)(?: .*)?|.+ total",
    re.IGNORECASE,
)
_UNITS = re.compile(r"units?|einheit(?:en)?|unités?|unidad(?:es)?|unità", re.IGNORECASE)
_MIN_TERM_COUNT = 3  # nonzero terms; a sum of fewer often matches by coincidence


def classify_row_label(label: str) -> str | None:
    """Return "a summary" or "units" if `label` starts such a row, otherwise None."""
    word = label.strip().strip("*:.[]").strip()
    return "a summary" if _SUMMARY.fullmatch(word) else "units" if _UNITS.fullmatch(word) else None


def is_dash_row(cells: Iterable[str]) -> bool:
    """Return whether `cells` has only dashes, as a units row does for dimensionless columns."""
    characters = set("".join(cells)) - {" "}
    return bool(characters) and characters <= set("-\u2013\u2014")


class ColumnSums:
    """Running column sums, accumulated from `[column, row]` blocks with NaN where missing."""

    def __init__(self, column_count: int) -> None:
        self._sums, self._term_counts, self._minima = np.zeros((3, column_count))

    def add_rows(self, values: Table) -> None:
        filled = np.ascontiguousarray(np.where(np.isnan(values), 0, values))
        with np.errstate(all="ignore"):
            self._sums += filled.sum(axis=1)
        self._term_counts += np.count_nonzero(filled, axis=1)
        self._minima = np.minimum(self._minima, filled.min(axis=1, initial=0))

    def is_sum_row(self, row: Table) -> bool:
        """Return whether each non-missing cell of `row` equals its column's sum."""
        # Allow for rounding: no real case is close to the sum of many non-negative values.
        tolerances = np.where((self._minima >= 0) & (self._term_counts >= 20), 1e-2, 1e-9)
        with np.errstate(all="ignore"):
            is_sum = np.abs(row - self._sums) <= tolerances * np.abs(self._sums)
        is_conclusive = (
            is_sum
            & (self._term_counts >= _MIN_TERM_COUNT)
            & (self._sums != 0)
            & np.isfinite(self._sums)
        )
        return bool(is_conclusive.any() and (is_sum | np.isnan(row)).all())
