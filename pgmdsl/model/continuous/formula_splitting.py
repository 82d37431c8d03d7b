"""Splitting continuous formulas into terms and factors."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from pgmdsl.model.continuous.stages import NOISES
from pgmdsl.model.expressions import operations as ops
from pgmdsl.model.expressions.energy_terms import Term
from pgmdsl.model.expressions.formulas import (
    Application,
    Constant,
    Formula,
    Reduction,
    Shared,
    Values,
    VariableReference,
    compute_expansion_ratio,
    is_application,
    make_application,
    take_positions,
    walk_formula,
)
from pgmdsl.model.factors import Mask
from pgmdsl.model.index_arrays import to_offsets, to_segment_ids

MAX_INLINE_SUMMANDS = 3  # A longer sum gets a slot, which limits the number of forms.
_MAX_SHARE_ELEMENTS = 2**20  # in the sums that `split_share` makes, which grow quadratically


def split_factors(formula: Formula) -> tuple[Constant | None, list[Formula]]:
    """Split a product into its constant factor and its other factors."""
    scales, others, stack = [], list[Formula](), [formula]
    while stack:
        match factor := stack.pop():
            case Constant():
                scales.append(factor.distinct)
            case Application(ops.MULTIPLY, operands):
                stack += reversed(operands)
            case Application(ops.DIVIDE, (numerator, Constant() as denominator)):
                with np.errstate(all="ignore"):
                    scales.append(ops.DIVIDE.function(np.ones(1), denominator.distinct))
                stack.append(numerator)
            case _:
                others.append(factor)
    if not scales:
        return None, others
    with np.errstate(all="ignore"):
        return Constant(np.broadcast_to(reduce(np.multiply, scales), formula.size)), others


def split_summands(formula: Formula) -> list[Term]:
    """Split a sum into terms, distributing a constant factor.

    Squares are not expanded, since that would lose precision.
    """
    if isinstance(formula, Reduction) and formula.operation is ops.ADD:
        part_terms = (
            (to_segment_ids(offsets), split_summands(part)) for part, offsets in formula.parts
        )
        return [
            Term(segment_ids if positions is None else segment_ids[positions], f)
            for segment_ids, terms in part_terms
            for positions, f in terms
        ]
    if is_application(formula, ops.ADD) and not _is_univariate(formula):
        return [term for operand in formula.operands for term in split_summands(operand)]
    scale, others = split_factors(formula)
    # In `tau * sum(...)` each term then couples only its own variables. A dot product is faster
    # unsplit.
    sums = [f for f in others if _is_sum(f) and (len(others) == 1 or _is_nonlinear_reduction(f))]
    if len(sums) != 1 or sums[0] is formula:
        return [Term(None, formula)] * bool(formula.size)
    cofactors = [f for f in (scale, *others) if f is not None and f is not sums[0]]
    return [
        Term(
            positions,
            make_application(
                ops.MULTIPLY,
                *(f if positions is None else take_positions(f, positions) for f in cofactors),
                part,
            ),
        )
        for positions, part in split_summands(sums[0])
    ]


def _is_univariate(total: Application) -> bool:
    """Whether it is a short nonlinear sum in one variable, as x^4 + x^2: faster as one row."""
    leaves = [f for f in walk_formula(total) if not isinstance(f, Application | Constant)]
    keys = {f.key if isinstance(f, VariableReference) else None for f in leaves}
    is_nonlinear = (
        any(isinstance(f, Application) for f in split_factors(x)[1]) for x in total.operands
    )
    return (
        len(total.operands) <= MAX_INLINE_SUMMANDS
        and len(keys) == 1
        and None not in keys
        and all(is_nonlinear)
        and not any(map(_is_noise, walk_formula(total)))
    )


def _is_noise(formula: Formula) -> bool:
    return isinstance(formula, Application) and formula.operation.name in NOISES


def _is_sum(formula: Formula) -> bool:
    return isinstance(formula, Application | Reduction) and formula.operation is ops.ADD


def _is_nonlinear_reduction(formula: Formula) -> bool:
    """Whether it reduces an array of terms that are not just multiples of single slots."""
    if not isinstance(formula, Reduction):
        return False
    factors = (split_factors(part)[1] for part, _ in formula.parts)
    return any(f[1:] or (f and not isinstance(f[0], VariableReference | Shared)) for f in factors)


def split_affine(formula: Formula) -> tuple[Values, Values, Formula] | None:
    """Return (offset, slope, x) if `formula` is offset + slope * x and is not x itself."""
    operands = formula.operands if is_application(formula, ops.ADD) else (formula,)
    variable_operands = [operand for operand in operands if not isinstance(operand, Constant)]
    if len(variable_operands) != 1:
        return None
    slope, factors = split_factors(variable_operands[0])
    if not factors or (slope is None and len(operands) == 1):
        return None
    offsets = (operand.distinct for operand in operands if isinstance(operand, Constant))
    with np.errstate(all="ignore"):
        offset = ops.ADD.function(np.zeros(1), *offsets)
    return offset, np.ones(1) if slope is None else slope.distinct, multiply_all(factors)


def multiply_all(factors: Sequence[Formula]) -> Formula:
    return make_application(ops.MULTIPLY, *factors) if factors[1:] else factors[0]


def split_share(quotient: Application) -> Formula | None:
    """Return y if `quotient` is x / (x + y) or an element of `x / sum(x)`."""
    numerator, denominator = quotient.operands
    if isinstance(denominator, Shared) and isinstance(denominator.source, Reduction):
        if compute_expansion_ratio(denominator.source) * denominator.size > _MAX_SHARE_ELEMENTS:
            return None
        denominator = take_positions(denominator.source, denominator.positions)
    if is_application(denominator, ops.ADD):
        terms = list(denominator.operands)
        index = next((i for i, term in enumerate(terms) if _is_equal(term, numerator).all()), None)
        if index is None or len(terms) < 2:
            return None
        return make_application(ops.ADD, *terms[:index], *terms[index + 1 :])
    if not (isinstance(denominator, Reduction) and denominator.operation is ops.ADD):
        return None
    parts, match_counts = [], np.zeros(quotient.size, np.int64)
    for part, offsets in denominator.parts:
        segment_ids = to_segment_ids(offsets)
        matches = _is_equal(part, take_positions(numerator, segment_ids))
        match_counts += np.bincount(segment_ids[matches], minlength=quotient.size)
        other_counts = np.bincount(segment_ids[~matches], minlength=quotient.size)
        parts.append((take_positions(part, np.flatnonzero(~matches)), to_offsets(other_counts)))
    return Reduction(ops.ADD, tuple(parts), quotient.size) if (match_counts == 1).all() else None


def _is_equal(a: Formula, b: Formula) -> Mask:
    """For each position, whether the two formulas have the same structure and leaves."""
    match a, b:
        case Constant(), Constant():
            return np.asarray(a.values == b.values)
        case VariableReference(), VariableReference() if (a.is_real, a.view) == (b.is_real, b.view):
            return np.asarray(a.ids == b.ids)
        case Shared(), Shared() if a.source is b.source:
            return np.asarray(a.positions == b.positions)
        case Shared(Application() as source, positions), _:
            return _is_equal(take_positions(source, positions), b)
        case _, Shared(Application()):
            return _is_equal(b, a)
        case Application(), Application() if a.operation is b.operation:
            if len(a.operands) == len(b.operands):
                return np.asarray(np.all(list(map(_is_equal, a.operands, b.operands)), axis=0))
    return np.zeros(a.size, bool)
