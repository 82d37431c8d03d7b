"""Assigns each variable its id, and each array its shape."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from pgmdsl.errors import Report, make_model_error
from pgmdsl.frontend.lowering.constant_declarations import BoundStatement
from pgmdsl.model.declarations import Declaration, Node, Var
from pgmdsl.model.expressions import array_indexing
from pgmdsl.model.expressions.evaluator import Evaluator
from pgmdsl.model.expressions.formula_arrays import Shape, check_size, describe_shape
from pgmdsl.model.expressions.syntax_tree import (
    Indexed,
    Name,
    Range,
    get_base_name,
    get_literal_index,
)
from pgmdsl.model.model_limits import MAX_AXES, MAX_VARIABLES
from pgmdsl.model.variables import UNDECLARED_ID, UNKNOWN_DOMAIN, Ids, Variables


def find_shapes(declarations: Sequence[Declaration], evaluator: Evaluator, report: Report) -> None:
    """Evaluate the shapes in `var` statements. This runs first, so that a loop may range over
    `len(s)`.
    """
    for line in declarations:
        if (
            isinstance(line, Var)
            and evaluator.scope.shapes[name := get_base_name(line.name).text] is None
        ):
            with report:
                evaluator.scope.shapes[name] = (
                    _evaluate_shape(line.name, evaluator) if isinstance(line.name, Indexed) else ()
                )


def _evaluate_shape(array: Indexed, evaluator: Evaluator) -> Shape:
    shape = []
    for size in array.subscripts:
        if isinstance(size, Range):
            raise make_model_error(
                "var takes an array's sizes", size.span, "var s[10] has s[0] to s[9]"
            )
        value = evaluator.evaluate_constant(size, "a size", scalar=True)
        shape.append(int(array_indexing.to_integers(value, "size", size.span, evaluator.loop)[0]))
        if shape[-1] < 1:
            raise make_model_error(f"a size must be at least 1, not {shape[-1]}", size.span)
    with evaluator.locate_errors(array.span):
        check_size([1] * (1 + len(shape)))
    return tuple(shape)


def number_variables(
    lines: Sequence[BoundStatement], shapes: dict[str, Shape | None], report: Report
) -> Variables:
    """Assign ids in order of first appearance. An array of nodes ends at its largest declared
    index.
    """
    first_names: dict[str, Name] = {}
    resolved_shapes: dict[str, Shape] = {}
    elements: dict[str, list[tuple[Ids, ...]]] = defaultdict(list)
    invalid_names = {get_base_name(line.name).text for line, _ in lines if isinstance(line, Var)}
    invalid_names = {name for name in invalid_names if shapes[name] is None}
    for line, evaluator in lines:
        if not isinstance(line, Var | Node):
            continue
        name = get_base_name(line.name)
        first_names.setdefault(name.text, name)
        if (declared_shape := shapes[name.text]) is not None:
            resolved_shapes[name.text] = declared_shape
        elif name.text not in invalid_names:
            invalid_names.add(name.text)  # until its indices are validated
            with report:
                indices = (
                    _evaluate_indices(line.name, evaluator)
                    if isinstance(line.name, Indexed)
                    else ()
                )
                shape = tuple(_find_max_index(index) + 1 for index in indices)
                if len(previous_shape := resolved_shapes.get(name.text, shape)) != len(shape):
                    counts = f"{len(shape)} indices here, and {len(previous_shape)}"
                    message = f"{name.text} has {counts} on line {first_names[name.text].span.line}"
                    raise make_model_error(message, line.name.span)
                resolved_shapes[name.text] = tuple(map(max, shape, previous_shape))
                elements[name.text].append(indices)
                invalid_names.remove(name.text)

    ids_by_name, variable_count, capacity = {}, 0, MAX_VARIABLES
    for text, name in first_names.items():
        if text in invalid_names or not (size := math.prod(shape := resolved_shapes[text])):
            continue
        if size > capacity:
            message = (
                f"{text} is {describe_shape(shape)}; a model has at most {MAX_VARIABLES:,} "
                "variables"
            )
            report.add_error(message, name.span)
            report.raise_errors()
        ids = (
            np.arange(variable_count, variable_count + size).reshape(shape)
            if shape
            else np.array(variable_count)
        )
        if shape and text in elements:
            is_declared = np.zeros(shape, bool)
            for indices in elements[text]:
                is_declared[indices] = True
            ids = np.where(
                is_declared, variable_count - 1 + is_declared.cumsum().reshape(shape), UNDECLARED_ID
            )
        ids.flags.writeable = False
        ids_by_name[text] = ids
        variable_count = int(ids.max()) + 1 if shape else variable_count + 1
        capacity = capacity - size
    variables = Variables(ids_by_name, [()], np.full(variable_count, UNKNOWN_DOMAIN))
    arrays = Variables(
        {k: ids for k, ids in ids_by_name.items() if ids.ndim}, [], variables.domain_ids
    )
    for text, name in first_names.items() if arrays.ids_by_name else ():
        if text not in arrays.ids_by_name and text in arrays:
            report.add_error(f"{text} is also the name of an element of an array", name.span)
    return variables


def _find_max_index(index: Ids) -> int:
    return int(index.item() if index.size == 1 else index.max(initial=-1))


def _evaluate_indices(element: Indexed, evaluator: Evaluator) -> tuple[Ids, ...]:
    if (
        (index := get_literal_index(element))
        and max(index) < MAX_VARIABLES
        and len(index) < MAX_AXES
    ):
        return tuple(np.array(index)[:, None])
    name, axis_count = get_base_name(element).text, len(element.subscripts)
    if any(isinstance(s, Range) and s.low is None for s in element.subscripts):
        hint = f"give a range, as in {name}[0..9], or declare {name} with var"
        raise make_model_error(f"the size of {name} is not known here", element.span, hint)
    with evaluator.locate_errors(element.span):
        max_shape = (MAX_VARIABLES,) * axis_count
        return tuple(
            array_indexing.validate_indices(
                name, max_shape, evaluator.evaluate_subscripts(element, max_shape), evaluator.loop
            )
        )
