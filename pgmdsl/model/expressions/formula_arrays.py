"""Formulas with shapes: broadcasting, indexing, stacking, sums and matrix products."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pgmdsl.model.expressions import operations as ops
from pgmdsl.model.expressions.formulas import (
    Constant,
    Formula,
    Operation,
    Reduction,
    SparseMatrix,
    Values,
    VariableReference,
    compute_expansion_ratio,
    is_real,
    make_application,
    share_formula,
    take_positions,
)
from pgmdsl.model.index_arrays import to_offsets, to_segment_ids
from pgmdsl.model.model_limits import MAX_AXES, MAX_ELEMENTS, MAX_MULTIPLICATIONS
from pgmdsl.model.variables import Ids

Shape = tuple[int, ...]


class ExpressionError(Exception):
    """An invalid or oversized expression. The caller adds the source location."""


class Array(NamedTuple):
    """A shaped formula. Axis 0 is the loop iteration, or has length 1 if it is loop-invariant."""

    formula: Formula
    shape: Shape
    has_labels: bool = False  # whether some values are non-numeric labels

    @property
    def values(self) -> Values | None:
        """The constant values, or None if the array depends on a variable."""
        formula = self.formula
        return formula.values.reshape(self.shape) if isinstance(formula, Constant) else None


def make_constant_array(values: Values) -> Array:
    return Array(Constant(values.reshape(-1)), values.shape, ops.is_text(values))


def describe_shape(shape: Sequence[int]) -> str:
    if len(shape) < 2:
        return f"a list of {shape[0]:,}" if shape else "a single value"
    return f"an array of {' x '.join(map(str, shape))}"


def check_size(shape: Sequence[float]) -> None:
    if (size := math.prod(shape)) > MAX_ELEMENTS:
        raise ExpressionError(
            f"this has {size:,.0f} elements in all; the limit is {MAX_ELEMENTS:,}"
        )
    if len(shape) > MAX_AXES:
        raise ExpressionError(f"an array has fewer than {MAX_AXES} axes")


def _pad_shape(shape: Shape, ndim: int) -> Shape:
    return (shape[0], *[1] * (ndim - len(shape)), *shape[1:])


def broadcast_shapes(*shapes: Shape) -> Shape:
    """Broadcast by NumPy's rules, keeping the iteration axis first."""
    ndim = max(map(len, shapes))
    lengths = [set(axis) - {1} for axis in zip(*(_pad_shape(s, ndim) for s in shapes), strict=True)]
    if any(len(axis) > 1 for axis in lengths):
        raise ExpressionError(
            f"the shapes do not match: {' and '.join(describe_shape(s[1:]) for s in shapes)}"
        )
    shape = tuple(max(axis, default=1) for axis in lengths)
    check_size(shape)
    return shape


def make_index_array(shape: Shape) -> Ids:
    return np.arange(math.prod(shape)).reshape(shape)


def gather_elements(array: Array, indices: Ids) -> Array:
    formula = array.formula
    if indices.size > formula.size and is_real(formula):
        formula = share_formula(formula)
    check_size((*indices.shape, math.ceil(compute_expansion_ratio(formula))))
    return Array(take_positions(formula, indices.reshape(-1)), indices.shape, array.has_labels)


def broadcast_array(array: Array, shape: Shape) -> Array:
    if math.prod(shape) == array.formula.size:
        return array._replace(shape=shape)
    check_size(shape)
    padded_shape = _pad_shape(array.shape, len(shape))
    if (values := array.values) is not None:
        return make_constant_array(np.broadcast_to(values.reshape(padded_shape), shape))
    return gather_elements(array, np.broadcast_to(make_index_array(padded_shape), shape))


def apply_elementwise(operation: Operation, *operands: Array, has_labels: bool = False) -> Array:
    shape = broadcast_shapes(*(x.shape for x in operands))
    constants = [x.values for x in operands]
    if all(values is not None for values in constants):
        with np.errstate(all="ignore"):
            aligned = (
                v.reshape(_pad_shape(v.shape, len(shape))) for v in constants if v is not None
            )
            return make_constant_array(operation.function(*aligned))
    return Array(
        make_application(operation, *(broadcast_array(x, shape).formula for x in operands)),
        shape,
        has_labels,
    )


def scatter_parts(parts: Sequence[tuple[Array, Ids]], shape: Shape) -> Array:
    """Merge (array, flat indices) pairs. Each one's indices ascend; together they cover `shape`."""
    check_size(shape)
    size, constants = math.prod(shape), [part.values for part, _ in parts]
    if all(values is not None for values in constants):
        values = np.concatenate(
            ops.unify_dtypes(*(v.reshape(-1) for v in constants if v is not None))
        )
        merged = np.empty_like(values)
        merged[np.concatenate([indices for _, indices in parts])] = values
        return make_constant_array(merged.reshape(shape))
    real_flags = {is_real(part.formula) for part, _ in parts}
    if len(real_flags) == 1 and all(
        isinstance(part.formula, VariableReference) for part, _ in parts
    ):
        ids = np.empty(size, np.int64)
        for part, indices in parts:
            assert isinstance(part.formula, VariableReference)
            ids[indices] = part.formula.ids
        return Array(
            VariableReference(ids, is_real=real_flags.pop()),
            shape,
            any(part.has_labels for part, _ in parts),
        )
    check_size((size, len(parts)))
    segments = [(p.formula, to_offsets(np.bincount(rows, minlength=size))) for p, rows in parts]
    return Array(
        Reduction(ops.ADD, tuple(segments), size), shape, any(p.has_labels for p, _ in parts)
    )


def stack_arrays(items: Sequence[Array]) -> Array:
    for item in items:
        if item.shape[1:] != items[0].shape[1:]:
            first, other = describe_shape(items[0].shape[1:]), describe_shape(item.shape[1:])
            raise ExpressionError(
                f"the items of a list must have one shape, but these are {first} and {other}"
            )
    item_shape = broadcast_shapes(*(item.shape for item in items))
    shape = (item_shape[0], len(items), *item_shape[1:])
    check_size(shape)
    indices = make_index_array(shape)
    return scatter_parts(
        [(broadcast_array(x, item_shape), indices[:, i].ravel()) for i, x in enumerate(items)],
        shape,
    )


def reduce_segments(reduction: str, terms: Formula, counts: Ids) -> Array:
    """Reduce consecutive segments of `terms`, whose lengths are `counts`."""
    (operation, combine), offsets = ops.REDUCTIONS[reduction], to_offsets(counts)
    if isinstance(terms, Constant):
        totals, is_nonempty = np.full(len(counts), operation.identity, np.float64), counts > 0
        with np.errstate(all="ignore"):
            totals[is_nonempty] = combine.reduceat(
                operation.function(terms.values), offsets[:-1][is_nonempty]
            )
        total = make_constant_array(totals)
    else:
        total = Array(Reduction(operation, ((terms, offsets),), len(counts)), (len(counts),))
    return (
        apply_elementwise(ops.DIVIDE, total, make_constant_array(counts * 1.0))
        if reduction == "mean"
        else total
    )


def multiply_sparse(matrix: SparseMatrix, vector: Array, on_left: bool) -> Array:
    """Return `matrix @ vector` if `on_left`, and otherwise `vector @ matrix`."""
    if vector.shape != (1, matrix.shape[on_left]):
        raise ExpressionError(
            f"a sparse matrix of {' x '.join(map(str, matrix.shape))} takes a list of "
            f"{matrix.shape[on_left]:,} here, outside any loop"
        )
    rows, order = to_segment_ids(matrix.row_offsets), np.argsort(matrix.columns, kind="stable")
    inner, outer, values = (
        (matrix.columns, rows, matrix.values)
        if on_left
        else (rows[order], matrix.columns[order], matrix.values[order])
    )
    terms = apply_elementwise(
        ops.MULTIPLY, make_constant_array(values), gather_elements(vector, inner)
    )
    length = matrix.shape[not on_left]
    return reduce_segments("sum", terms.formula, np.bincount(outer, minlength=length))._replace(
        shape=(1, length)
    )


def multiply_matrices(left: Array, right: Array) -> Array:
    a, b = left.shape[1:], right.shape[1:]
    if not (0 < len(a) <= 2 and 0 < len(b) <= 2) or a[-1] != b[0]:
        raise ExpressionError(
            f"the shapes do not match for @: {describe_shape(a)} and {describe_shape(b)}"
        )
    iteration_count, inner_size = max(left.shape[0], right.shape[0]), b[0]
    row_count, column_count = math.prod(a[:-1]), math.prod(b[1:])
    shape = (iteration_count, *a[:-1], *b[1:])
    check_size(shape)
    x, y = left.values, right.values
    if x is not None and y is not None:
        if (multiply_count := math.prod(shape) * inner_size) > MAX_MULTIPLICATIONS:
            raise ExpressionError(
                f"this takes {multiply_count:,} multiplications; the limit is "
                f"{MAX_MULTIPLICATIONS:,}"
            )
        with np.errstate(all="ignore"):
            product = x.reshape(len(x), row_count, inner_size) @ y.reshape(
                len(y), inner_size, column_count
            )
        return make_constant_array(product.reshape(shape))
    # A constant's zeros make no terms, so a sparse matrix gives a sparse model.
    is_nonzero = np.array(True)
    if x is not None:
        is_nonzero = x.reshape(len(x), row_count, 1, inner_size) != 0
    elif y is not None:
        is_nonzero = y.reshape(len(y), 1, inner_size, column_count).swapaxes(2, 3) != 0
    check_size((iteration_count, row_count, column_count, inner_size))
    is_nonzero = np.broadcast_to(is_nonzero, (iteration_count, row_count, column_count, inner_size))
    iteration, row, column, k = np.nonzero(is_nonzero)
    left_terms = gather_elements(
        left, (iteration % left.shape[0] * row_count + row) * inner_size + k
    )
    right_terms = gather_elements(
        right, (iteration % right.shape[0] * inner_size + k) * column_count + column
    )
    terms = make_application(ops.MULTIPLY, left_terms.formula, right_terms.formula)
    return reduce_segments("sum", terms, is_nonzero.sum(axis=-1).ravel())._replace(shape=shape)
