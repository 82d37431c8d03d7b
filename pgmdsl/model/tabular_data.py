"""Data from a spreadsheet or a data frame: values, and the labels of their axes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgmdsl.errors import Problem, Span, format_list, make_model_error
from pgmdsl.model.model_limits import MAX_STATES
from pgmdsl.model.variables import format_shortest, make_default_states


class Level(NamedTuple):
    """A label for each position on an axis. A table's rows have a level for each parent."""

    name: str  # may be empty
    labels: tuple[str, ...]


Levels = tuple[Level, ...]  # of one axis; none if it has no labels
AxisLabels = tuple[Levels, ...]  # of the last axes of an array


@dataclass(frozen=True, eq=False)
class TabularData:
    values: NDArray[Any]
    labels: AxisLabels = ()
    cell_texts: NDArray[Any] | None = None  # set if a missing value is a word such as NA
    # Why this alternative interpretation of the file exists. If None, the first interpretation
    # takes precedence when it fits.
    ambiguity: Problem | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape


class Interpretations(NamedTuple):
    """The interpretations of an ambiguous file. The model must fit exactly one."""

    options: Sequence[TabularData]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.options[0].shape


def split_labels(data: Any) -> tuple[Any, AxisLabels]:
    """Return the values and axis labels of a Series, data frame or xarray; or of a dictionary or
    list, whose items may have labels too.
    """
    if hasattr(data, "dims") and hasattr(data, "indexes"):
        axes = zip(data.dims, data.shape, strict=True)
        return data, tuple(_read_levels(data.indexes.get(x, range(k)), x) for x, k in axes)
    if isinstance(data, Mapping):
        values, labels = _stack_items(list(data.values()))
        return values, (_read_keys(list(data)), *labels)
    if isinstance(data, list | tuple) and data and _may_have_labels(data[0]):
        values, labels = _stack_items(data)
        return values, ((), *labels) if any(labels) else ()
    if hasattr(data, "axes") and hasattr(data, "index"):
        return data, tuple(map(_read_levels, data.axes))
    columns = getattr(data, "column_names", None) or getattr(data, "columns", None)
    return data, () if columns is None else ((), _read_levels(columns))


def _may_have_labels(data: Any) -> bool:
    while isinstance(data, list | tuple) and data:
        data = data[0]
    return hasattr(data, "keys") or hasattr(data, "columns")


def _stack_items(items: Sequence[Any]) -> tuple[list[Any], AxisLabels]:
    """Stack `items`, reordering each to match the labels of the first."""
    pairs = list(map(split_labels, items))
    if not pairs or not pairs[0][1]:
        return list(items), ((),) * (np.asarray(items[0], object).ndim if items else 0)
    first_labels, arrays = pairs[0][1], []
    labels = list(first_labels)
    for values, item_labels in pairs:
        array = np.asarray(values, object)
        for axis, (expected, actual) in enumerate(zip(first_labels, item_labels, strict=False)):
            keys, item_keys = (
                list(zip(*(x.labels for x in y), strict=True)) for y in (expected, actual)
            )
            if sorted(keys) != sorted(item_keys):  # an error, if a table reads these labels
                labels[axis] = (Level("", ("(differing labels)",) * len(keys)),)
            elif keys != item_keys:
                positions = {key: k for k, key in enumerate(item_keys)}
                array = array.take([positions[key] for key in keys], axis)
        arrays.append(array.tolist())
    return arrays, tuple(labels)


def _read_keys(keys: list[Any]) -> Levels:
    if keys and all(isinstance(key, tuple) and len(key) == len(keys[0]) for key in keys):
        return tuple(map(_read_level, zip(*keys, strict=True)))
    return _read_levels(keys)


def require_positional_labels(levels: Levels, span: Span) -> None:
    """Reject labels that permute 0, 1, ... on an axis indexed by a variable, whose value must be
    both the position and the label.
    """
    for _, labels in levels:
        positions = make_default_states(len(labels))
        if labels != positions and set(labels) == set(positions):
            message = f"this index is a position, but the labels there are {format_list(labels)}"
            raise make_model_error(message, span, "sort the data by its labels")


def _read_levels(index: Any, name: object = None) -> Levels:
    if getattr(index, "nlevels", 1) > 1:
        return tuple(_read_level(index.get_level_values(k)) for k in range(index.nlevels))
    return (_read_level(index, name),) if len(index) <= MAX_STATES else ()


def _read_level(index: Any, name: object = None) -> Level:
    name = getattr(index, "name", name)
    if (getattr(index, "start", None), getattr(index, "step", None)) == (0, 1):  # a RangeIndex
        return Level("" if name is None else str(name), make_default_states(len(index)))
    labels = index.tolist() if hasattr(index, "tolist") else index
    return Level("" if name is None else str(name), tuple(map(format_cell_label, labels)))


def format_cell_label(label: object) -> str:
    return format_shortest(float(label)) if isinstance(label, float | np.floating) else str(label)
