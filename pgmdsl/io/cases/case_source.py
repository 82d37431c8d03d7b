"""The interface shared by all sources of cases."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import pyarrow as pa

BATCH_CELLS = 2**22

Batch = Sequence[pa.Array]


class CaseSource(ABC):
    title: str
    names: Sequence[str]  # of all its columns
    index_column_count = 0  # leading columns from a frame's named index; always retained
    is_csv = False
    separator = ","  # of a CSV file's cells

    @abstractmethod
    def iter_batches(self, column_indices: Sequence[int]) -> Iterator[Batch]:
        """Yield batches of the columns `column_indices`: at least one, even with no rows."""

    def find_rewrite_loss(self) -> str | None:
        """Describe what `predict` would lose by rewriting this source's rows, or return None."""
        return None

    def may_have_lost_label(self, column_index: int, label: str) -> bool:
        """Return whether the column's nulls may be cells that held `label`."""
        return False

    def format_location(self, row: int) -> str:
        """Describe the location of the 0-based `row` for an error message."""
        return f"{self.title}, row {row + 1:,}"


def compute_batch_size(column_count: int) -> int:
    return min(2**18, max(32, BATCH_CELLS // column_count))


def split_batch(columns: Batch, batch_size: int) -> Iterator[Batch]:
    if (row_count := len(columns[0])) <= batch_size:
        yield columns
        return
    for start in range(0, row_count, batch_size):
        yield [column.slice(start, batch_size) for column in columns]
