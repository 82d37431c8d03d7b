"""Interval arithmetic on formulas, which proves that a value is non-negative or a probability."""

import math
from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

import numpy as np

from pgmdsl.model.continuous.formula_splitting import split_share
from pgmdsl.model.expressions import operations as ops
from pgmdsl.model.expressions.formulas import (
    Application,
    Constant,
    Formula,
    Reduction,
    Shared,
    Values,
    VariableReference,
)


class Interval(NamedTuple):
    """Closed bounds on all the positions of a formula that are not NaN."""

    low: float
    high: float

    @property
    def is_nonnegative(self) -> bool:
        return self.low >= 0

    @property
    def is_probability(self) -> bool:
        return self.low >= 0 and self.high <= 1


UNBOUNDED, NONNEGATIVE, UNIT = Interval(-math.inf, math.inf), Interval(0, math.inf), Interval(0, 1)

_UNIT_VALUED = {"sigmoid", "normal_cdf", "negation", "both", "either"}
_UNIT_VALUED |= {operation.name for operation in ops.COMPARISONS}
_NONNEGATIVE_VALUED = {"abs", "cosh", "softplus", "sqrt", "square"}


def enclose_values(values: Values) -> Interval:
    if ops.is_text(values):
        return UNBOUNDED
    low = np.fmin.reduce(values, None, initial=math.inf)
    high = np.fmax.reduce(values, None, initial=-math.inf)
    return Interval(float(low), float(high))


def enclose_intervals(intervals: Iterable[Interval]) -> Interval:
    lows, highs = zip(*intervals, strict=True)
    return Interval(min(lows), max(highs))


def _multiply_intervals(a: Interval, b: Interval) -> Interval:
    corners = [x * y if x and y else 0.0 for x in a for y in b]
    return Interval(min(corners), max(corners))


class IntervalAnalysis:
    def __init__(self, enclose_reference: Callable[[VariableReference], Interval]) -> None:
        self._enclose_reference = enclose_reference
        self.enclose_formula = cache(self._enclose_formula)

    def _enclose_formula(self, formula: Formula) -> Interval:
        match formula:
            case Constant():
                return enclose_values(formula.distinct)
            case VariableReference():
                return self._enclose_reference(formula)
            case Shared(source):
                return self.enclose_formula(source)
            case Reduction():
                return self._enclose_reduction(formula)
        return self._enclose_application(formula)

    def _enclose_reduction(self, reduction: Reduction) -> Interval:
        terms = enclose_intervals(self.enclose_formula(part) for part, _ in reduction.parts)
        counts = np.sum([np.diff(offsets) for _, offsets in reduction.parts], axis=0)
        if reduction.operation is ops.ADD:
            return _multiply_intervals(terms, enclose_values(counts * 1.0))
        if reduction.operation is ops.MULTIPLY and terms.is_nonnegative:
            return UNIT if terms.is_probability else NONNEGATIVE
        return (
            terms
            if reduction.operation in (ops.MINIMUM, ops.MAXIMUM) and counts.all()
            else UNBOUNDED
        )

    def _enclose_application(self, formula: Application) -> Interval:
        name, operands = formula.operation.name, formula.operands
        if name in _UNIT_VALUED:
            return UNIT
        if name in _NONNEGATIVE_VALUED:
            return NONNEGATIVE
        if formula.operation.table is not None:
            return enclose_values(formula.operation.table)
        if name in ("choose", "check"):
            return enclose_intervals(
                map(self.enclose_formula, operands[1:] if name == "choose" else operands[:1])
            )
        if name not in ("add", "multiply", "divide", "minimum", "maximum", "exp", "power"):
            return UNBOUNDED
        interval, *others = intervals = list(map(self.enclose_formula, operands))
        lows, highs = zip(*intervals, strict=True)
        match name:
            case "add":
                low, high = sum(lows), sum(highs)
                return UNBOUNDED if math.isnan(low) or math.isnan(high) else Interval(low, high)
            case "multiply":
                for other in others:
                    interval = _multiply_intervals(interval, other)
                return interval
            case "minimum":
                return Interval(min(lows), min(highs))
            case "maximum":
                return Interval(max(lows), max(highs))
            case "exp":
                return UNIT if interval.high <= 0 else NONNEGATIVE
            case "power" if interval.is_nonnegative:
                return UNIT if interval.high <= 1 and lows[1] >= 0 else NONNEGATIVE
            case "divide" if min(lows) >= 0 and self._is_share(formula):
                return UNIT
            case "divide" if lows[1] > 0:
                return _multiply_intervals(interval, Interval(1 / highs[1], 1 / lows[1]))
            case "divide" if min(lows) >= 0:
                return NONNEGATIVE
        return UNBOUNDED

    def _is_share(self, quotient: Application) -> bool:
        remainder = split_share(quotient)
        return remainder is not None and self.enclose_formula(remainder).is_nonnegative
