"""Evaluates `const` and `data`, and binds each statement to its enclosing loops."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from pgmdsl.errors import Report, format_list, make_model_error, suggest_name
from pgmdsl.frontend.lowering import data_literals
from pgmdsl.model.declarations import Const, Declaration, For, Var
from pgmdsl.model.expressions.evaluator import Evaluator
from pgmdsl.model.expressions.formulas import SparseMatrix, Values
from pgmdsl.model.expressions.loop_iterations import NO_LOOP
from pgmdsl.model.expressions.name_scope import Scope
from pgmdsl.model.expressions.syntax_tree import Call
from pgmdsl.model.model_definition import Model
from pgmdsl.model.model_source import Data
from pgmdsl.model.tabular_data import AxisLabels, Interpretations, TabularData

BoundStatement = tuple[Declaration, Evaluator]  # a statement, and the evaluator for its loops


def walk_declarations(declarations: Iterable[Declaration]) -> Iterator[Declaration]:
    """Yield every declaration, including those inside loops."""
    for line in declarations:
        yield line
        if isinstance(line, For):
            yield from walk_declarations(line.body)


def declare_constants(
    declarations: Sequence[Declaration], data: Data, scope: Scope, report: Report
) -> None:
    """Register the constants. Each is evaluated on first use, so they may come in any order."""
    data_names, matrices = [], []
    for line in declarations:
        if isinstance(line, Const):
            with report:
                scope.require_unused(line.name, NO_LOOP)
                if line.value is None and isinstance(
                    data_value := data.get(line.name.text), SparseMatrix
                ):
                    scope.sparse[line.name.text] = data_value
                elif isinstance(line.value, Call) and line.value.function.text == "sparse":
                    matrices.append((line.name.text, line.value))
                    scope.invalid_names.add(line.name.text)  # until it is validated
                else:
                    scope.pending[line.name.text] = partial(
                        _evaluate_constant, line, Evaluator(scope, NO_LOOP), data
                    )
            data_names += [line.name.text] * (line.value is None)
    for name, call in matrices:
        with report:
            scope.sparse[name] = data_literals.read_sparse_matrix(call, Evaluator(scope, NO_LOOP))
            scope.invalid_names.remove(name)
    for name in data:
        if name not in data_names and name not in scope.invalid_names:
            hint = (
                f"its data are {format_list(data_names)}"
                if data_names
                else f"declare it with: data {name}"
            )
            report.add_error(
                f"the model has no data {name}", hint=suggest_name(name, data_names) or hint
            )


def _evaluate_constant(line: Const, evaluator: Evaluator, data: Data) -> Values:
    name = line.name
    if line.value is None:
        if name.text not in data:
            hint = f'give --data {name.text}=FILE, or in Python data={{"{name.text}": array}}'
            raise make_model_error(f"the data {name.text} was not given", name.span, hint)
        data_value = data[name.text]
        if isinstance(
            data_value := data_value.options[0]
            if isinstance(data_value, Interpretations)
            else data_value,
            TabularData,
        ):
            return _declare_labels(name.text, data_value.values, data_value.labels, evaluator.scope)
        return np.asarray(data_value)[None]
    if isinstance(line.value, Call) and line.value.function.text == "labelled":
        if evaluator.loop.counters:
            raise make_model_error("a labelled array cannot be declared in a loop", name.span)
        values, labels = data_literals.read_labelled_array(line.value, evaluator)
        return _declare_labels(name.text, values, labels, evaluator.scope)
    if isinstance(line.value, Call) and line.value.function.text == "labels":
        return data_literals.read_label_array(line.value)[None]
    if isinstance(line.value, Call) and line.value.function.text == "empty":
        return data_literals.read_empty_array(line.value, evaluator)[None]
    result = evaluator.evaluate_expression(line.value, allow_missing=True).values
    assert result is not None  # no variable has an id yet
    if not evaluator.loop.counters:
        evaluator.scope.definitions[name.text] = line.value
    return result


def _declare_labels(name: str, values: Values, labels: AxisLabels, scope: Scope) -> Values:
    if any(labels):
        scope.axis_labels[name] = labels
    return values[None]


def bind_statements(
    declarations: Sequence[Declaration], evaluator: Evaluator, report: Report
) -> Iterator[BoundStatement]:
    for line in declarations:
        with report:
            if isinstance(line, For):
                body_evaluator = evaluator.enter_loop(line.ranges)[0]
                yield from (
                    bind_statements(line.body, body_evaluator, report)
                    if body_evaluator.loop.size
                    else ()
                )
            elif not evaluator.loop.counters and isinstance(line, Const):
                if line.name.text not in evaluator.scope.sparse:
                    evaluator.scope.resolve_constant(line.name, NO_LOOP)
            elif isinstance(line, Const):
                evaluator = _bind_loop_constant(line, evaluator)
            elif evaluator.loop.counters and isinstance(line, Var):
                hint = "declare the whole array once, as in var s[10] {0, 1}"
                raise make_model_error("var cannot be declared in a loop", line.name.span, hint)
            else:
                yield line, evaluator


def bind_model_statements(model: Model) -> Iterator[BoundStatement]:
    """Yield the bound statements of a built model."""
    scope = model.source.scope
    return bind_statements(model.source.declarations, Evaluator(scope, NO_LOOP), Report())


def _bind_loop_constant(line: Const, evaluator: Evaluator) -> Evaluator:
    name, scope = line.name, evaluator.scope
    scope.require_unused(name, evaluator.loop)
    was_invalid = name.text in scope.invalid_names
    scope.invalid_names.add(name.text)  # until its value is validated
    if line.value is None:
        raise make_model_error("data cannot be declared in a loop", name.span)
    loop = evaluator.loop.bind_name(name.text, _evaluate_constant(line, evaluator, {}))
    loop = replace(loop, definitions={**loop.definitions, name.text: line.value})
    if not was_invalid:
        scope.invalid_names.remove(name.text)
    return Evaluator(scope, loop)
