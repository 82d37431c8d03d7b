"""Literals for data that no other expression can represent: label, empty, sparse and labelled
arrays.
"""

from collections.abc import Callable

import numpy as np

from pgmdsl.errors import make_model_error
from pgmdsl.model.expressions.array_indexing import to_integers
from pgmdsl.model.expressions.evaluator import Evaluator
from pgmdsl.model.expressions.formulas import SparseMatrix, Values
from pgmdsl.model.expressions.syntax_tree import (
    Call,
    Expression,
    ListLiteral,
    Name,
    Numbers,
    get_source_text,
)
from pgmdsl.model.index_arrays import to_offsets
from pgmdsl.model.model_limits import MAX_AXES, MAX_ELEMENTS
from pgmdsl.model.tabular_data import AxisLabels, Level, Levels
from pgmdsl.model.variables import canonicalize_labels


def read_label_array(call: Call) -> Values:
    """Evaluate `labels([yes, ?, "not sure"])`. A missing value becomes an empty label."""
    if len(call.arguments) != 1 or call.keywords:
        raise make_model_error(
            "labels takes one list", call.span, 'write labels([yes, ?, "not sure"])'
        )
    return _read_labels(call.arguments[0], lambda label: canonicalize_labels([label])[0])


def _read_labels(expression: Expression, normalize: Callable[[str], str]) -> Values:
    if isinstance(expression, Name):
        return np.array(normalize(expression.text))
    if isinstance(expression, Numbers) and np.isnan(expression.values).all():
        return np.array("")
    if not isinstance(expression, ListLiteral):
        raise make_model_error(
            "expected a label, ? or a list", expression.span, "put a number in quotes"
        )
    items = [_read_labels(item, normalize) for item in expression.items]
    if len({item.shape for item in items}) > 1:
        raise make_model_error("these lists differ in length", expression.span)
    return np.array(items)


def read_empty_array(call: Call, evaluator: Evaluator) -> Values:
    """Evaluate `empty([0, 2])`, an array of that shape."""
    sizes = [evaluator.evaluate_constant(argument, "a shape")[0] for argument in call.arguments]
    if call.keywords or len(sizes) != 1 or sizes[0].ndim != 1 or 0 not in sizes[0]:
        raise make_model_error(
            "empty takes one shape with a 0 in it", call.span, "write empty([0, 2])"
        )
    shape = to_integers(sizes[0][None], "size", call.span, evaluator.loop)[0]
    if shape.min() < 0 or len(shape) >= MAX_AXES or np.maximum(shape, 1.0).prod() > MAX_ELEMENTS:
        raise make_model_error("no array can have this shape", call.arguments[0].span)
    return np.zeros(shape)


def read_sparse_matrix(call: Call, evaluator: Evaluator) -> SparseMatrix:
    """Evaluate `sparse([rows, columns], i, j, values)`. Duplicate entries are
    summed.
    """
    usage = "write sparse([ROWS, COLUMNS], I, J, VALUES), where the last three have one length"
    parts = [
        evaluator.evaluate_constant(argument, "a sparse matrix")[0] for argument in call.arguments
    ]
    shapes = [part.shape for part in parts]
    if call.keywords or len(parts) != 4 or shapes != [(2,), *[(parts[3].size,)] * 3]:
        raise make_model_error("invalid arguments to sparse", call.span, usage)
    shape, rows, columns = (
        to_integers(part[None], "index", argument.span, evaluator.loop)[0]
        for part, argument in zip(parts[:3], call.arguments, strict=False)
    )
    if not 1 <= shape.min() <= shape.max() <= MAX_ELEMENTS:
        raise make_model_error(f"a size must be from 1 to {MAX_ELEMENTS:,}", call.arguments[0].span)
    for indices, size, argument in zip((rows, columns), shape, call.arguments[1:], strict=False):
        if ((indices < 0) | (indices >= size)).any():
            raise make_model_error(f"an index is outside 0..{size - 1}", argument.span)
    order = np.argsort(rows, kind="stable")
    row_offsets = to_offsets(np.bincount(rows, minlength=shape[0]))
    return SparseMatrix(
        (int(shape[0]), int(shape[1])), row_offsets, columns[order], parts[3][order]
    )


def _read_numbers(array: Expression, evaluator: Evaluator) -> Values:
    values = evaluator.evaluate_expression(array, allow_missing=True).values
    assert values is not None  # no variable has an id yet
    return np.asarray(values[0])


def read_labelled_array(call: Call, evaluator: Evaluator) -> tuple[Values, AxisLabels]:
    """Evaluate `labelled(values, axis(0, Rain, [yes, no]), axis(1, [wet, dry]))`."""
    usage = "write labelled(VALUES, axis(0, NAME, [LABELS]), ...); the name may be left out"
    if call.keywords or not call.arguments:
        raise make_model_error("labelled takes an array and its axes", call.span, usage)
    array, *axes = call.arguments
    is_label_array = isinstance(array, Call) and array.function.text == "labels"
    values = (
        read_label_array(array)
        if isinstance(array, Call) and is_label_array
        else _read_numbers(array, evaluator)
    )
    levels: list[Levels] = [()] * values.ndim
    for axis in axes:
        match axis:
            case Call(
                Name("axis"), [axis_index, label_list] | [axis_index, Name(), label_list], []
            ):
                k = float(evaluator.evaluate_constant(axis_index, "an axis", scalar=True)[0])
                axis_labels = _read_labels(label_list, str)
                if k not in range(values.ndim) or axis_labels.shape != (values.shape[int(k)],):
                    raise make_model_error(
                        "these labels do not fit that axis of the array", axis.span
                    )
                name = get_source_text(axis.arguments[1]) if axis.arguments[2:] else ""
                levels[int(k)] += (Level(name, tuple(axis_labels.tolist())),)
            case _:
                raise make_model_error("expected an axis", axis.span, usage)
    return values, tuple(levels)
