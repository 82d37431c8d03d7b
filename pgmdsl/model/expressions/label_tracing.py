"""The labels that an expression's value inherits from labelled data."""

from collections.abc import Iterable, Mapping
from itertools import zip_longest

import numpy as np

from pgmdsl.errors import Span, make_model_error
from pgmdsl.model.expressions import operations as ops
from pgmdsl.model.expressions.evaluator import Evaluator
from pgmdsl.model.expressions.syntax_tree import (
    Call,
    Comprehension,
    Expression,
    Indexed,
    ListLiteral,
    Name,
    OperatorChain,
    Range,
)
from pgmdsl.model.tabular_data import AxisLabels, Level, Levels, require_positional_labels

_LABEL_ORDER_HINT = "give them the same labels, in the same order"


def trace_labels(expression: Expression, evaluator: Evaluator) -> AxisLabels:
    """Return the labels of the trailing axes. Subscripts select labels by position."""
    return (
        _Tracer(evaluator, {}).trace_expression(expression) if evaluator.scope.axis_labels else ()
    )


class _Tracer:
    def __init__(self, evaluator: Evaluator, by_counter: dict[str, Levels]) -> None:
        self._evaluator = evaluator
        self._by_name: dict[str, AxisLabels] = {}
        self._by_counter = by_counter  # the labels of the axis that each loop variable indexes

    def trace_expression(self, expression: Expression) -> AxisLabels:
        match expression:
            case Name(text):
                return self._trace_name(text)
            case Indexed():
                return self._trace_subscripts(expression)
            case Comprehension(body, ranges):
                return self._trace_list(
                    _Tracer(self._evaluator.enter_loop(ranges)[0], {}), expression, body
                )
            case Call(Name("transpose"), [operand]):
                return self._trace_all_axes(operand)[::-1]
            case OperatorChain(operators, operands) if "@" in operators:
                k = len(operators) - 1
                left = OperatorChain(operators[:k], operands[: k + 1], expression.span)
                if operators[k] == "@":
                    return self._trace_product(left, operands[-1])
                return _merge_labels(
                    map(self.trace_expression, (left, operands[-1])), expression.span
                )
            case Call(Name(name), [_]) if name in ops.REDUCTIONS or name == "len":
                return ()
            case OperatorChain(_, operands) | Call(_, operands) | ListLiteral(operands):
                return _merge_labels(map(self.trace_expression, operands), expression.span)
        return ()

    def _trace_name(self, text: str) -> AxisLabels:
        scope = self._evaluator.scope
        if text in scope.axis_labels:
            scope.bound_data.add(text)
            return scope.axis_labels[text]
        definitions: Mapping[str, Expression] = self._evaluator.loop.definitions
        definition = definitions.get(text) or scope.definitions.get(text)
        if definition is not None and text not in self._by_name:
            self._by_name[text] = self.trace_expression(definition)
        return self._by_name.get(text, ())

    def _trace_all_axes(self, expression: Expression) -> AxisLabels:
        if not any(labels := self.trace_expression(expression)):
            return ()
        axis_count = (
            len(self._evaluator.evaluate_expression(expression, allow_missing=True).shape) - 1
        )
        return ((),) * (axis_count - len(labels)) + labels

    def _trace_product(self, left: Expression, right: Expression) -> AxisLabels:
        left_axes, right_axes = self._trace_all_axes(left), self._trace_all_axes(right)
        if left_axes and right_axes and left_axes[-1] and right_axes[0]:
            inner = [levels[0].labels for levels in (left_axes[-1], right_axes[0])]
            if inner[0] != inner[1] and set(inner[0]) == set(inner[1]):
                raise make_model_error(
                    "this multiplies arrays whose labels differ in order",
                    right.span,
                    _LABEL_ORDER_HINT,
                )
        rows, columns = left_axes[:-1], right_axes[1:]
        if any(rows) and not columns and len(self._evaluator.evaluate_expression(right).shape) > 2:
            columns = ((),)
        return (*rows, *columns)

    def _trace_subscripts(self, indexed: Indexed) -> AxisLabels:
        labels, result_axes = self._trace_all_axes(indexed.base), list[Levels]()
        for levels, subscript in zip(labels, indexed.subscripts, strict=False):
            if isinstance(subscript, Range):
                result_axes.append(self._select_range(levels, subscript, self._evaluator))
            elif len((index := self._evaluator.evaluate_numeric(subscript)).shape) == 1:
                if isinstance(subscript, Name):
                    self._by_counter[subscript.text] = levels
                if index.values is None:
                    require_positional_labels(levels, subscript.span)
            elif index.values is not None and index.shape[:-1] == (1,):
                result_axes.append(_select_labels(levels, index.values[0].astype(int).tolist()))
            else:
                result_axes += [()] * (len(index.shape) - 1)
        return (*result_axes, *labels[len(indexed.subscripts) :])

    def _trace_list(
        self, inner: _Tracer, comprehension: Comprehension, body: Expression
    ) -> AxisLabels:
        """`[T[i] / sum(T[i]) for i in 0..1]` has the labels of T's rows."""
        labels = inner.trace_expression(body)
        (counter, bounds), *others = comprehension.ranges.bindings
        levels = inner._by_counter.get(counter.text)
        if not levels or others or comprehension.ranges.condition:
            return labels
        axis_count = len(inner._evaluator.evaluate_expression(body, allow_missing=True).shape) - 1
        padding = ((),) * (axis_count - len(labels))
        return (self._select_range(levels, bounds, self._evaluator), *padding, *labels)

    @staticmethod
    def _select_range(levels: Levels, bounds: Range, evaluator: Evaluator) -> Levels:
        if bounds.low is None or not levels:
            return levels
        lows, counts = evaluator.evaluate_range(bounds)
        if np.ptp(lows):
            raise make_model_error("a range of labelled data cannot change in a loop", bounds.span)
        return _select_labels(levels, range(lows[0], lows[0] + counts[0]))


def _select_labels(levels: Levels, positions: Iterable[int]) -> Levels:
    positions = list(positions)
    return tuple(Level(name, tuple(labels[k] for k in positions)) for name, labels in levels)


def _merge_labels(operands: Iterable[AxisLabels], span: Span) -> AxisLabels:
    """Arithmetic pairs elements by position, so labelled operands must have one order."""
    merged = []
    for axis in zip_longest(*(labels[::-1] for labels in operands), fillvalue=()):
        labelled = [levels for levels in axis if levels and len(levels[0].labels) > 1]
        if len({tuple(level.labels for level in levels) for levels in labelled}) > 1:
            raise make_model_error(
                "this combines arrays whose labels differ", span, _LABEL_ORDER_HINT
            )
        merged.append(labelled[0] if labelled else ())
    return tuple(merged[::-1])
