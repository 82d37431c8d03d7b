"""The rows of a labelled table as arrays, which is many times faster than an object per row."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count, product
from math import prod
from typing import Any

from pgmdsl.model.declarations import Row
from pgmdsl.model.factors import Table
from pgmdsl.model.variables import States
from pgmdsl.model.weight_text import parse_weight_rows

# One string takes a fraction of a tuple's memory. No label contains a lone surrogate.
_join_labels = "\ud800".join


@dataclass(eq=False)
class LazyRows(Sequence[Row]):
    """`Row` objects with spans are parsed only if a diagnostic or an irregular table needs them."""

    labels: list[str]  # per row, from `_join_labels`
    values: Table  # [row, column]
    parse_rows: Callable[[], list[Row]]

    @cached_property
    def _rows(self) -> list[Row]:
        return self.parse_rows()

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: Any) -> Any:
        return self._rows[index]

    def find_row_order(self, states: Sequence[States]) -> list[int] | None:
        """Return the row index of each combination of `states`, or None unless each has exactly
        one.
        """
        if prod(map(len, states)) != len(self):
            return None
        try:
            rows = dict(zip(self.labels, count()))
            return list(map(rows.__getitem__, map(_join_labels, product(*states))))
        except KeyError:
            return None


def make_lazy_rows(
    labels: Iterable[Sequence[str]],
    number_texts: Sequence[str],
    parse_rows: Callable[[], list[Row]],
) -> Sequence[Row]:
    """Return `LazyRows`, or the result of `parse_rows` if `number_texts` are not regular decimal
    rows.
    """
    values = parse_weight_rows(number_texts)
    return (
        parse_rows()
        if values is None
        else LazyRows(list(map(_join_labels, labels)), values, parse_rows)
    )
