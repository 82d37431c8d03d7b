"""Subscripts: elements, ranges, and arrays of indices."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pgmdsl.errors import Span
from pgmdsl.model.expressions import operations as ops
from pgmdsl.model.expressions.formula_arrays import (
    Array,
    ExpressionError,
    Shape,
    apply_elementwise,
    broadcast_shapes,
    gather_elements,
    make_constant_array,
    make_index_array,
)
from pgmdsl.model.expressions.formulas import Values
from pgmdsl.model.expressions.loop_iterations import Loop
from pgmdsl.model.index_arrays import find_first_true
from pgmdsl.model.model_limits import MAX_CHOICES
from pgmdsl.model.variables import Ids, format_shortest


class Subscript(NamedTuple):
    """A range has an axis of its own in the result. Other indices broadcast together."""

    indices: Array
    is_range: bool
    span: Span


def to_integers(values: Values, subject: str, span: Span, loop: Loop) -> Ids:
    with np.errstate(invalid="ignore"):
        integers = values.astype(np.int64)
    if (is_invalid := (integers != values) | (np.abs(values) > 2**53)).any():
        index = find_first_true(is_invalid)
        is_large = abs(values[index]) > 2**53
        problem = "is too large" if is_large else "is not a whole number"
        hint = None if is_large else "floor( ) rounds down"
        raise loop.make_error(
            f"the {subject} {format_shortest(values[index])} {problem}", span, index[0], hint
        )
    return integers


def align_subscripts(subscripts: Sequence[Subscript]) -> list[Array]:
    """Return the indices, each reshaped to have every axis of the result."""
    index_shape = broadcast_shapes((1,), *(s.indices.shape for s in subscripts if not s.is_range))
    first_array = next(
        (i for i, s in enumerate(subscripts) if s.indices.shape[1:] and not s.is_range), 0
    )
    range_count, index_ndim = sum(s.is_range for s in subscripts), len(index_shape) - 1
    leading_count, range_index, result = sum(s.is_range for s in subscripts[:first_array]), 0, []
    for indices, is_range, _ in subscripts:
        shape = [indices.shape[0], *[1] * (range_count + index_ndim)]
        end = (
            2 + range_index + index_ndim * (range_index >= leading_count)
            if is_range
            else 1 + leading_count + index_ndim
        )
        shape[end - len(indices.shape) + 1 : end] = indices.shape[1:]
        result.append(indices._replace(shape=tuple(shape)))
        range_index += is_range
    broadcast_shapes(*(indices.shape for indices in result))
    return result


def pad_subscripts(
    name: str, shape: Shape, subscripts: Sequence[Subscript], span: Span
) -> list[Subscript]:
    """Append a full slice for each axis that has no subscript."""
    if len(subscripts) > len(shape):
        axes = f"only {len(shape)}" if shape else "none, as it is no array"
        raise ExpressionError(
            f"{name} is given {len(subscripts)} {'indices' if subscripts[1:] else 'index'}, "
            f"and takes {axes}"
        )
    return [*subscripts, *(make_full_slice(length, span) for length in shape[len(subscripts) :])]


def make_full_slice(length: int, span: Span) -> Subscript:
    return Subscript(make_constant_array(np.arange(length, dtype=np.float64)[None]), True, span)


def validate_indices(
    name: str, shape: Shape, subscripts: Sequence[Subscript], loop: Loop
) -> list[Ids]:
    """Return the aligned indices, which must be constants within `shape`."""
    result = []
    for axis, indices in enumerate(align_subscripts(subscripts)):
        span = subscripts[axis].span
        if indices.values is None:
            raise ExpressionError(f"an index of {name} cannot depend on a variable; choose with if")
        result.append(to_integers(indices.values, "index", span, loop))
        _check_range(name, shape, axis, result[-1], span, loop)
    return result


def _check_range(name: str, shape: Shape, axis: int, index: Values, span: Span, loop: Loop) -> None:
    if index.size and (index.min() < 0 or index.max() >= shape[axis]):
        position = find_first_true((index < 0) | (index >= shape[axis]))
        axis_name = f"axis {axis} of {name}" if len(shape) > 1 else name
        message = (
            f"the index {format_shortest(index[position])} is outside 0..{shape[axis] - 1}, the "
            f"range of {axis_name}"
        )
        raise loop.make_error(
            message, span, position[0], "indices start at 0, and a..b includes both ends"
        )


def compute_flat_indices(
    name: str, shape: Shape, subscripts: Sequence[Subscript], loop: Loop
) -> Ids:
    """Return flat indices into an array of `shape`, whose first axis is the iteration."""
    indices = validate_indices(name, shape[1:], subscripts, loop)
    flat = make_index_array((shape[0], *[1] * (indices[0].ndim - 1)))
    broadcast_shapes(flat.shape, *(index.shape for index in indices))  # checks the size limit
    for index, length in zip(indices, shape[1:], strict=True):
        flat = flat * length + index
    return flat


def look_up_constant(
    name: str, table: Values, subscripts: Sequence[Subscript], loop: Loop
) -> Array:
    """Index the constant `table` with subscripts that depend on variables."""
    indices = align_subscripts(subscripts)
    for axis, index in enumerate(indices):
        if index.values is not None:
            _check_range(name, table.shape[1:], axis, index.values, subscripts[axis].span, loop)
    iteration = make_constant_array(np.arange(len(table), dtype=np.float64))
    return apply_elementwise(
        ops.make_lookup(table), iteration, *indices, has_labels=ops.is_text(table)
    )


def select_elements(name: str, array: Array, subscripts: Sequence[Subscript], loop: Loop) -> Array:
    """Index a continuous `array` with subscripts that depend on variables, as in `mu[Z[i]]`."""
    variable_axes = [axis for axis, s in enumerate(subscripts) if s.indices.values is None]
    if math.prod(array.shape[1 + axis] for axis in variable_axes) > MAX_CHOICES:
        raise ExpressionError(
            f"an index that depends on a variable has at most {MAX_CHOICES} values"
        )
    if not variable_axes:
        return gather_elements(array, compute_flat_indices(name, array.shape, subscripts, loop))
    axis, options = variable_axes[0], []
    indices, _, span = subscripts[axis]
    for k in range(array.shape[1 + axis]):
        fixed = Subscript(make_constant_array(np.full(indices.shape, float(k))), False, span)
        options.append(
            select_elements(name, array, [*subscripts[:axis], fixed, *subscripts[axis + 1 :]], loop)
        )
    return apply_elementwise(ops.CHOOSE, align_subscripts(subscripts)[axis], *options)
