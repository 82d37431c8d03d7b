"""Vectorised operations on index arrays: offsets, ranges, and groups of equal rows."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pgmdsl.model.variables import Ids

Codes = NDArray[Any]  # state indices, with the dtype from `get_code_dtype`


def get_code_dtype(max_state_count: int) -> type[np.uint8] | type[np.uint16]:
    return np.uint8 if max_state_count <= 256 else np.uint16


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def concatenate_flat(arrays: Sequence[NDArray[Any]], dtype: DTypeLike) -> NDArray[Any]:
    """Flatten and concatenate `arrays`, which may be an empty sequence."""
    return np.concatenate([np.zeros(0, dtype), *(array.ravel() for array in arrays)], dtype=dtype)


def to_offsets(counts: Ids) -> Ids:
    return np.concatenate([[0], np.cumsum(counts)])


def to_segment_ids(offsets: Ids) -> Ids:
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def concatenate_ranges(starts: Ids, counts: Ids) -> Ids:
    """Concatenate `arange(start, start + count)` over `starts` and `counts`."""
    offsets: Ids = np.repeat(starts - (np.cumsum(counts) - counts), counts)
    return offsets + np.arange(len(offsets))


def group_equal_rows(keys: list[np.ndarray]) -> Iterator[Ids | None]:
    """Yield the indices of each group of rows that are equal in all `keys`; None if there is one
    group.
    """
    codes = None
    for key in keys:
        if (key != key[0]).any():
            combined = key if codes is None else codes * (int(key.max()) + 1) + key
            codes = np.unique(combined, return_inverse=True)[1]
    if codes is None:
        yield None
    else:
        yield from np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])


def find_first_true(mask: np.ndarray) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(mask.argmax(), mask.shape)))


def classify_rows(table: NDArray[Any]) -> tuple[tuple[int, ...], Ids]:
    """Return a class id per row, shared by equal rows, and the first row index of each class."""
    class_ids: dict[bytes, int] = {}
    classes = tuple(class_ids.setdefault(row.tobytes(), len(class_ids)) for row in table)
    return classes, np.unique(classes, return_index=True)[1]


def deduplicate_ids(ids: Ids) -> Ids:
    if len(ids) < 2 or (ids[1:] > ids[:-1]).all():
        return ids
    return ids[np.sort(np.unique(ids, return_index=True)[1])]
