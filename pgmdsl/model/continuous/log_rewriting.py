"""Rewriting formulas in log space, so that a value near 0 or 1 keeps its precision.

`log(1 - sigmoid(x))` is computed without forming the sigmoid, and `g / sum(g)` from the logs of g.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Protocol

import numpy as np

from pgmdsl.model.continuous.formula_algebra import CHECK, OPERATIONS
from pgmdsl.model.continuous.formula_splitting import (
    MAX_INLINE_SUMMANDS,
    multiply_all,
    split_affine,
    split_factors,
    split_share,
    split_summands,
)
from pgmdsl.model.continuous.interval_analysis import Interval, IntervalAnalysis
from pgmdsl.model.expressions import operations as ops
from pgmdsl.model.expressions.formulas import (
    Application,
    Constant,
    Formula,
    Operation,
    Reduction,
    Shared,
    Values,
    VariableReference,
    is_application,
    is_real,
    make_application,
    make_constant,
    share_formula,
    take_positions,
)
from pgmdsl.model.index_arrays import to_offsets

# Two values that are both within these distances of 0, or of 1, are compared by their logs.
_NEAR_ZERO, _NEAR_ONE = 1e-290, 1e-12
_CANCELLATION_THRESHOLD = 1e-4  # below this, 1 - x has lost four digits
_LOG_BASES = {"log": np.e, "log2": 2.0, "log10": 10.0}


type Search = Callable[[Formula], Formula | None]


class VariableLogs(Protocol):
    """What the rewriter knows of variables."""

    def enclose_reference(self, reference: VariableReference) -> Interval: ...

    def read_log(self, reference: VariableReference, complement: bool) -> Formula | None:
        """log(x), or log(1 - x) if `complement`; None if no more precise form is stored."""


def _apply_operation(operation: str | Operation, *operands: Formula) -> Formula:
    if isinstance(operation, str):
        operation = ops.OPERATORS.get(operation) or OPERATIONS[operation]
    if not all(isinstance(operand, Constant) for operand in operands):
        return make_application(operation, *operands)
    with np.errstate(all="ignore"):
        values = operation.function(*(x.distinct for x in operands if isinstance(x, Constant)))
    return _broadcast_constant(values, operands[0])


def _broadcast_constant(values: Values | float, template: Formula) -> Constant:
    return Constant(np.broadcast_to(np.asarray(values, np.float64), template.size))


def _scale_formula(factor: Values | float, formula: Formula) -> Formula:
    return _apply_operation("*", _broadcast_constant(factor, formula), formula)


def _subtract_formulas(a: Formula, b: Formula) -> Formula:
    return _apply_operation("+", a, _scale_formula(-1, b))


def _is_constant(formula: Formula, value: float) -> bool:
    return isinstance(formula, Constant) and bool((formula.distinct == value).all())


def _memoize_search(search: Search) -> Search:
    """Cache `search`. The wrapper unwraps `Shared`, so that `search` never receives one."""

    @cache
    def find_cached(formula: Formula) -> Formula | None:
        if not isinstance(formula, Shared):
            return search(formula)
        result = find_cached(formula.source)
        return result and take_positions(share_formula(result), formula.positions)

    return find_cached


class LogRewriter:
    """`_find_*` and `_search_*` return None where the direct computation is as precise."""

    def __init__(self, variables: VariableLogs) -> None:
        self._variables = variables
        self.enclose_formula = IntervalAnalysis(variables.enclose_reference).enclose_formula
        # The cache also keeps a shared formula one object, which has one slot and one random draw.
        self._find_rewritten = _memoize_search(self._search_rewritten)
        self._find_log = _memoize_search(self._search_log)
        self._find_log1m = _memoize_search(self._search_log1m)

    def rewrite_formula(self, formula: Formula) -> Formula:
        """Return an equivalent formula; `formula` itself if nothing in it changes."""
        return self._find_rewritten(formula) or formula

    def take_log(self, formula: Formula, complement: bool = False) -> Formula:
        """Return log(x), or log(1 - x) if `complement`."""
        stable_log = self.find_log(formula, complement)
        return stable_log or _apply_operation(
            "log1m" if complement else "log", self.rewrite_formula(formula)
        )

    def find_log(self, formula: Formula, complement: bool = False) -> Formula | None:
        return self._find_log1m(formula) if complement else self._find_log(formula)

    def _search_rewritten(self, formula: Formula) -> Formula | None:
        if isinstance(formula, Reduction):
            parts = tuple((self.rewrite_formula(part), offsets) for part, offsets in formula.parts)
            is_changed = any(
                new is not old for (new, _), (old, _) in zip(parts, formula.parts, strict=True)
            )
            return replace(formula, parts=parts) if is_changed else None
        if not isinstance(formula, Application):
            return None
        if stable := self._find_stable_application(formula):
            return stable
        operands = tuple(map(self.rewrite_formula, formula.operands))
        is_changed = any(
            new is not old for new, old in zip(operands, formula.operands, strict=True)
        )
        return replace(formula, operands=operands) if is_changed else None

    def _find_stable_application(self, formula: Application) -> Formula | None:
        name, operands = formula.operation.name, formula.operands
        match name, operands:
            case "log" | "log2" | "log10", (x,):
                log = self._find_log(x)
                return (
                    log
                    if name == "log" or not log
                    else _scale_formula(1 / np.log(_LOG_BASES[name]), log)
                )
            case "log1m", (x,):
                return self._find_log1m(x)
            case "logit", (x,) if self._find_log(x) or self._find_log1m(x):
                return _subtract_formulas(self.take_log(x), self.take_log(x, complement=True))
            case "power", (base, exponent):
                is_integer = isinstance(exponent, Constant) and not (exponent.distinct % 1).any()
                log = None if is_integer else self._find_log(formula)
                return (
                    log and _apply_operation("exp", log)
                    if self.enclose_formula(base).is_nonnegative
                    else None
                )
            case "divide", (numerator, denominator):
                return self._find_quotient(numerator, denominator)
            case "add", _ if affine := split_affine(formula):
                offset, slope, x = affine
                if (offset == -slope).all() and self.enclose_formula(x).is_probability:
                    return self._find_complement(offset, x)
            case _, (left, right) if formula.operation in ops.COMPARISONS and is_real(formula):
                return self._find_comparison(formula.operation, left, right)
        return None

    def _find_complement(self, factor: Values, x: Formula) -> Formula | None:
        """Return a stable form of factor * (1 - x)."""
        if (log := self._find_log1m(x)) is None:
            return None
        direct = _subtract_formulas(make_constant(1, x.size), self.rewrite_formula(x))
        is_near = _apply_operation(
            "<", _apply_operation("abs", direct), make_constant(_CANCELLATION_THRESHOLD, x.size)
        )
        return _scale_formula(
            factor, _apply_operation(ops.CHOOSE, is_near, direct, _apply_operation("exp", log))
        )

    def _search_log(self, formula: Formula) -> Formula | None:
        match formula:
            case VariableReference():
                return self._variables.read_log(formula, complement=False)
            case Reduction(operation, parts):
                return (
                    self._find_log_of_reduction(formula)
                    if self._are_nonnegative(*(p for p, _ in parts))
                    else None
                )
            case Constant() | Shared():
                return None
        operation, operands = formula.operation, formula.operands
        match operation.name, operands:
            case "exp", (x,):
                return self.rewrite_formula(x)
            case "sigmoid" | "normal_cdf", (x,):
                return _apply_operation(f"log_{operation.name}", self.rewrite_formula(x))
            case "sqrt", (x,):
                return (log := self._find_log(x)) and _scale_formula(0.5, log)
            case "square", (x,) if self._are_nonnegative(x):
                return (log := self._find_log(x)) and _scale_formula(2, log)
            case "power", (base, exponent) if self._are_nonnegative(base):
                if log := self._find_log(base):  # 0^0 is 1
                    product = _apply_operation("*", power := self.rewrite_formula(exponent), log)
                    is_zero = _apply_operation("==", power, make_constant(0, power.size))
                    return (
                        product
                        if _is_constant(is_zero, 0)
                        else _apply_operation(
                            ops.CHOOSE, is_zero, product, make_constant(0, power.size)
                        )
                    )
            case "multiply", _:
                logs, others = self._split_factors(formula)
                if logs:
                    direct_logs = (
                        [_apply_operation("log", self.rewrite_formula(multiply_all(others)))]
                        if others
                        else []
                    )
                    return _apply_operation("+", *logs, *direct_logs)
            case "divide", (x, y) if self._are_nonnegative(x) or self._are_nonnegative(y):
                if self._find_log(x) or self._find_log(y):
                    return _subtract_formulas(self.take_log(x), self.take_log(y))
            case "add", _ if affine := split_affine(formula):
                return self._find_log_of_affine(*affine)
            case "add" | "minimum" | "maximum", _ if self._are_nonnegative(*operands):
                if any(map(self._find_log, operands)):
                    combine = ops.LOG_SUM if operation is ops.ADD else operation
                    return _apply_operation(combine, *map(self.take_log, operands))
            case "choose" | "check", _:
                return self._find_log_of_selection(formula, complement=False)
        return None

    def _find_log_of_reduction(self, reduction: Reduction) -> Formula | None:
        combine = {
            ops.ADD: ops.LOG_SUM,
            ops.MULTIPLY: ops.ADD,
            ops.MINIMUM: ops.MINIMUM,
            ops.MAXIMUM: ops.MAXIMUM,
        }
        if reduction.operation not in combine or not any(
            self._find_log(p) for p, _ in reduction.parts
        ):
            return None
        parts = tuple((self.take_log(part), offsets) for part, offsets in reduction.parts)
        return Reduction(combine[reduction.operation], parts, reduction.size)

    def _search_log1m(self, formula: Formula) -> Formula | None:
        match formula:
            case VariableReference():
                return self._variables.read_log(formula, complement=True)
            case Reduction(ops.MULTIPLY) if self.enclose_formula(formula).is_probability:
                return (log := self._find_log(formula)) and _apply_operation("log1m_exp", log)
            case Reduction() | Constant() | Shared():
                return None
        if affine := split_affine(formula):
            offset, slope, x = affine
            return self._find_log_of_affine(ops.ADD.function(np.ones(1), -offset), -slope, x)
        match formula.operation.name, formula.operands:
            case "sigmoid", (x,):
                return _scale_formula(-1, _apply_operation("softplus", self.rewrite_formula(x)))
            case "normal_cdf", (x,):
                return _apply_operation(
                    "log_normal_cdf", _scale_formula(-1, self.rewrite_formula(x))
                )
            case "exp" | "power", _:
                return (log := self._find_log(formula)) and _apply_operation("log1m_exp", log)
            case "divide", (_, total) if remainder := split_share(formula):
                if self._are_nonnegative(total) and self._find_log(total):
                    return _subtract_formulas(self.take_log(remainder), self.take_log(total))
            case "multiply", (a, *others) if all(
                self.enclose_formula(f).is_probability for f in formula.operands
            ):
                b = multiply_all(others)
                if self._find_log1m(a) or self._find_log1m(b):  # 1 - a b = (1 - a) + a (1 - b)
                    second_term = _apply_operation(
                        "+", self.take_log(a), self.take_log(b, complement=True)
                    )
                    return _apply_operation(
                        ops.LOG_SUM, self.take_log(a, complement=True), second_term
                    )
            case "choose" | "check", _:
                return self._find_log_of_selection(formula, complement=True)
        return None

    def _find_log_of_selection(self, formula: Application, complement: bool) -> Formula | None:
        first, *others = formula.operands
        if formula.operation is CHECK:
            log = self.find_log(first, complement)
            if log is None or self._is_always_true(others[0]):
                return log
            return _apply_operation("guard", self.rewrite_formula(formula), log)
        if not any(self.find_log(option, complement) for option in others):
            return None
        return _apply_operation(
            ops.CHOOSE, self.rewrite_formula(first), *(self.take_log(x, complement) for x in others)
        )

    def _find_log_of_affine(self, offset: Values, slope: Values, x: Formula) -> Formula | None:
        """Return log(offset + slope * x), computed from two non-negative terms."""
        if isinstance(x, Application) and x.operation.name == "tanh":  # which is 2 sigmoid(2 u) - 1
            offset = offset - slope
            slope = 2 * slope
            x = _apply_operation("sigmoid", _scale_formula(2, *x.operands))
        if complement := bool((slope < 0).any()):
            with np.errstate(all="ignore"):
                offset, slope = ops.ADD.function(offset, slope), -slope
        interval = self.enclose_formula(x)
        is_signed = interval.high <= 1 if complement else interval.is_nonnegative
        if not ((offset >= 0).all() and (slope >= 0).all() and (is_signed or not offset.any())):
            return None
        if (log := self.find_log(x, complement)) is None:
            return None
        if (slope != 1).any():
            log = _apply_operation("+", _apply_operation("log", _broadcast_constant(slope, x)), log)
        return (
            _apply_operation(
                ops.LOG_SUM, _apply_operation("log", _broadcast_constant(offset, x)), log
            )
            if offset.any()
            else log
        )

    def _split_factors(self, formula: Formula) -> tuple[list[Formula], list[Formula]]:
        """Return the stable logs of the non-negative factors that have one, and the other
        factors.
        """
        scale, factors = split_factors(formula)
        logs = [self._find_log(f) if self._are_nonnegative(f) else None for f in factors]
        others = [factor for factor, log in zip(factors, logs, strict=True) if log is None]
        return [log for log in logs if log], ([scale] if scale else []) + others

    def _find_quotient(self, numerator: Formula, denominator: Formula) -> Formula | None:
        """Divide in log space: both operands may underflow or overflow while the quotient does
        not.
        """
        log = self._find_log(denominator) if self._are_nonnegative(denominator) else None
        if log is None:
            return None
        terms = (
            [(None, numerator)] if self._split_factors(numerator)[0] else split_summands(numerator)
        )
        splits = [self._split_factors(term) for _, term in terms]
        if not any(logs for logs, _ in splits):
            return None
        parts = []
        log = share_formula(log) if is_real(log) and (terms[1:] or terms[0][0] is not None) else log
        for (segment_ids, _), (logs, others) in zip(terms, splits, strict=True):
            segment_ids = np.arange(numerator.size) if segment_ids is None else segment_ids
            ratio = _apply_operation(
                "exp",
                _apply_operation("+", *logs, _scale_formula(-1, take_positions(log, segment_ids))),
            )
            offsets = to_offsets(np.bincount(segment_ids, minlength=numerator.size))
            parts.append((multiply_all([*map(self.rewrite_formula, others), ratio]), offsets))
        if len(parts) == 1 and terms[0][0] is None:
            return parts[0][0]
        return Reduction(ops.ADD, tuple(parts), numerator.size)

    def _find_comparison(self, compare: Operation, left: Formula, right: Formula) -> Formula | None:
        """Rewrite a comparison so that neither rounding to 0 or 1 nor cancellation decides it."""
        for bound, complement in ((0, False), (1, True)):
            for index, (x, limit) in enumerate(((left, right), (right, left))):
                if _is_constant(limit, bound) and (sign := self._find_sign(x, complement)):
                    operands: list[Formula] = [sign, make_constant(0, sign.size)]
                    return _apply_operation(
                        compare, *(operands[::-1] if index != complement else operands)
                    )
        split_sides = self._split_signs(left, right)
        left, right = split_sides or (left, right)
        sides = self.rewrite_formula(left), self.rewrite_formula(right)
        terms = [t for side in sides if is_application(side, ops.ADD) for t in side.operands]
        if not split_sides and 0 < len(terms) <= 2 * MAX_INLINE_SUMMANDS:
            # The tolerance of a comparison is relative, so this makes it relative to the terms.
            magnitude = share_formula(
                _apply_operation(
                    "finite", _apply_operation("+", *(_apply_operation("abs", t) for t in terms))
                )
            )
            return _apply_operation(
                compare, *(Application(ops.ADD, (x, magnitude), x.size) for x in sides)
            )
        direct = result = _apply_operation(compare, *sides)
        intervals = self.enclose_formula(left), self.enclose_formula(right)
        if (
            all(i.is_nonnegative for i in intervals)
            and self._find_log(left)
            and self._find_log(right)
        ):
            is_near = _apply_operation(
                "<", _apply_operation(ops.MAXIMUM, *sides), make_constant(_NEAR_ZERO, left.size)
            )
            by_logs = _apply_operation(compare, self.take_log(left), self.take_log(right))
            result = _apply_operation(ops.CHOOSE, is_near, result, by_logs)
        if (
            all(i.high <= 1 for i in intervals)
            and self._find_log1m(left)
            and self._find_log1m(right)
        ):
            is_near = _apply_operation(
                ">", _apply_operation(ops.MINIMUM, *sides), make_constant(1 - _NEAR_ONE, left.size)
            )
            by_logs = _apply_operation(
                compare, self.take_log(right, True), self.take_log(left, True)
            )
            result = _apply_operation(ops.CHOOSE, is_near, result, by_logs)
        return None if result is direct else result

    def preserve_sign(self, formula: Formula) -> Formula:
        """Where a difference cancels to 0, replace it by a tiny number with its true sign."""
        zero = make_constant(0, formula.size)
        if not is_application(formula, ops.ADD) or not (sides := self._split_signs(formula, zero)):
            return formula
        sign = _subtract_formulas(_apply_operation(">", *sides), _apply_operation("<", *sides))
        is_tiny = _apply_operation(
            "<", _apply_operation("abs", formula), make_constant(_NEAR_ZERO, formula.size)
        )
        return _apply_operation(ops.CHOOSE, is_tiny, formula, _scale_formula(_NEAR_ZERO, sign))

    def _split_signs(self, left: Formula, right: Formula) -> tuple[Formula, Formula] | None:
        """Return (a, b) if left - right = a - b and each is a sum of terms with stable logs."""
        sides: tuple[list[Formula], list[Formula]] = [], []
        pending_terms = [(np.ones(1), left), (-np.ones(1), right)]
        while pending_terms and len(pending_terms) <= 2 * MAX_INLINE_SUMMANDS:
            outer_weights, term = pending_terms.pop()
            scale, factors = split_factors(term)
            if scale and ops.is_text(scale.distinct):
                return None
            weights = outer_weights * (scale.distinct if scale else 1)
            if not weights.any():
                continue
            if len(factors) == 1 and is_application(factors[0], ops.ADD):
                pending_terms += ((weights, operand) for operand in factors[0].operands)
                continue
            is_negative = bool((weights < 0).any())
            if not factors or (is_negative and (weights > 0).any()):
                return None
            if not (self._are_nonnegative(x := multiply_all(factors)) and self._find_log(x)):
                return None
            sides[is_negative].append(
                x if (abs(weights) == 1).all() else _scale_formula(abs(weights), x)
            )
        if pending_terms or not all(sides):
            return None
        positive, negative = (
            _apply_operation("+", *terms) if terms[1:] else terms[0] for terms in sides
        )
        return positive, negative

    def _find_sign(self, formula: Formula, complement: bool) -> Formula | None:
        """Return a formula with the sign of x, or of 1 - x if `complement`."""
        if complement:
            log = self._find_log1m(formula) if self.enclose_formula(formula).high <= 1 else None
            return log and _apply_operation("sign_of_exp", log)
        logs, others = self._split_factors(formula)
        signs = [_apply_operation("sign_of_exp", log) for log in logs]
        return multiply_all([*signs, *map(self.rewrite_formula, others)]) if logs else None

    def _is_always_true(self, condition: Formula) -> bool:
        match condition:
            case Application(ops.AND, operands):
                return all(map(self._is_always_true, operands))
            case Application(operation, (left, right)) if operation.name == "greater_equal":
                return self.enclose_formula(left).low >= self.enclose_formula(right).high
            case Application(operation, (left, right)) if operation.name == "less_equal":
                return self.enclose_formula(left).high <= self.enclose_formula(right).low
        return False

    def _are_nonnegative(self, *formulas: Formula) -> bool:
        return all(self.enclose_formula(formula).is_nonnegative for formula in formulas)
