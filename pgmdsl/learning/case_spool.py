"""Storage of incomplete rows between EM passes."""

import math
import pickle
from collections.abc import Iterator
from tempfile import SpooledTemporaryFile

import numpy as np

from pgmdsl.model.case_batch import MISSING_CODE, CaseBatch
from pgmdsl.model.factors import Table
from pgmdsl.model.variables import Ids

_MAX_MEMORY_BYTES = 2**26


class CaseSpool(SpooledTemporaryFile[bytes]):
    """Batches of rows with their weights, moved to disk beyond `_MAX_MEMORY_BYTES`."""

    def __init__(self) -> None:
        super().__init__(_MAX_MEMORY_BYTES)
        self.batch_count = 0

    def add_batch(self, cases: CaseBatch, weights: Table, cardinalities: Ids) -> None:
        pickle.dump(_merge_duplicate_rows(cases, weights, cardinalities), self)
        self.batch_count += 1

    def iter_batches(self) -> Iterator[tuple[CaseBatch, Table]]:
        self.seek(0)
        return (pickle.load(self) for _ in range(self.batch_count))


def _merge_duplicate_rows(
    cases: CaseBatch, weights: Table, cardinalities: Ids
) -> tuple[CaseBatch, Table]:
    """Merge equal rows and sum their weights, so that each distinct row is solved once."""
    shape = (cardinalities[cases.discrete_ids] + 1).tolist()
    if len(cases.continuous_ids) or math.prod(shape) >= 2**62 or len(shape) > 32:
        return cases, weights
    keys = np.ravel_multi_index(np.where(cases.codes == MISSING_CODE, 0, cases.codes + 1), shape)
    _, first_rows, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return cases.select_rows(first_rows), np.bincount(inverse, weights).astype(np.float64)
