"""Splitting an energy into its smallest terms, so that equivalent notations give one model."""

from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from pgmdsl.model.expressions import operations as ops
from pgmdsl.model.expressions.formulas import (
    Application,
    Constant,
    Formula,
    Reduction,
    VariableReference,
    is_application,
    make_application,
    make_constant,
    take_positions,
    walk_formula,
)
from pgmdsl.model.index_arrays import concatenate_ranges, to_segment_ids
from pgmdsl.model.model_limits import MAX_PRODUCT_TERMS
from pgmdsl.model.variables import Ids

# A product whose expansion would exceed these is not expanded, and may become a gate.
_MAX_FORMS = 4096
_MAX_SUMS = 4  # in one product


class Term(NamedTuple):
    segment_ids: Ids | None  # the ascending positions that it adds to; None for the identity
    formula: Formula


def split_terms(formula: Formula, expand_products: bool) -> list[Term]:
    """Split into additive terms. Products of non-constant factors need `expand_products`."""
    terms: list[Term] | None = None
    split = partial(split_terms, expand_products=expand_products)
    match formula:
        case Reduction(ops.ADD, parts):
            terms = []
            for part, offsets in parts:
                ids = to_segment_ids(offsets)
                terms += (Term(ids if rows is None else ids[rows], f) for rows, f in split(part))
        case Application(ops.ADD, operands):
            terms = [term for operand in operands for term in split(operand)]
        case Application(ops.MULTIPLY, operands):
            terms = _expand_product(formula, list(operands), expand_products)
        case Application(ops.DIVIDE, (numerator, Constant() as denominator)):
            terms = [
                Term(rows, make_application(ops.DIVIDE, f, _take_optional(denominator, rows)))
                for rows, f in split(numerator)
            ]
        case Application(ops.POWER, (base, Constant() as power)) if len(power.distinct) == 1:
            if power.distinct[0] in range(1, _MAX_SUMS + 1):
                terms = _expand_product(formula, [base] * int(power.distinct[0]), expand_products)
        case Application(ops.CHOOSE, (selector, *options)) if not _is_small(formula):
            terms = [
                Term(rows, _mask_branch(_take_optional(selector, rows), k, len(options), f))
                for k, option in enumerate(options)
                for rows, f in split(option)
            ]
    return [Term(None, formula)] if terms is None else [t for t in terms if t.formula.size]


def drop_zero_terms(term: Term) -> Term:
    """Drop the positions whose coefficient is 0, so that they add no edge."""
    segment_ids, formula = term
    if not is_application(formula, ops.MULTIPLY):
        return term
    scales = [f.distinct for f in formula.operands if isinstance(f, Constant)]
    if all(scale.all() for scale in scales):
        return term
    nonzero = reduce(np.logical_and, [scale != 0 for scale in scales])
    rows = np.flatnonzero(np.broadcast_to(nonzero, formula.size))
    return Term(rows if segment_ids is None else segment_ids[rows], take_positions(formula, rows))


def _take_optional(formula: Formula, positions: Ids | None) -> Formula:
    return formula if positions is None else take_positions(formula, positions)


def _mask_branch(selector: Formula, k: int, option_count: int, formula: Formula) -> Formula:
    options = (formula if i == k else make_constant(0, formula.size) for i in range(option_count))
    return make_application(ops.CHOOSE, selector, *options)


def _is_small(formula: Formula) -> bool:
    """Whether it reads at most two variables, so that expansion would only lose precision."""
    parts = list(walk_formula(formula))
    keys = {part.key for part in parts if isinstance(part, VariableReference)}
    return len(keys) <= 2 and not any(isinstance(part, Reduction) for part in parts)


def _expand_product(
    product: Formula, factors: list[Formula], expand_products: bool
) -> list[Term] | None:
    if sum(not isinstance(f, Constant) for f in factors) > 1 and (
        not expand_products or _is_small(product)
    ):
        return None
    terms_by_factor = {
        factor: split_terms(factor, expand_products) for factor in dict.fromkeys(factors)
    }
    sums = [terms_by_factor[factor] for factor in factors]
    if (
        not 0
        < sum(len(terms) != 1 or terms[0].segment_ids is not None for terms in sums)
        <= _MAX_SUMS
    ):
        return None
    term_counts = np.ones(product.size)
    for terms in sums:
        term_counts *= sum(
            1 if rows is None else np.bincount(rows, minlength=product.size) for rows, _ in terms
        )
    if term_counts.sum() > max(
        MAX_PRODUCT_TERMS, *(sum(t.formula.size for t in terms) for terms in sums)
    ):
        return None
    form_counts = [len(terms) for terms in sums]
    if np.prod(form_counts, dtype=np.float64) > max(_MAX_FORMS, *form_counts):
        return None
    return reduce(
        lambda xs, ys: [_multiply_terms(x, y, product.size) for x in xs for y in ys], sums
    )


def _multiply_terms(left: Term, right: Term, size: int) -> Term:
    """Multiply every pair of elements of `left` and `right` that add to the same position."""
    if left.segment_ids is None:
        segment_ids = right.segment_ids
        a = _take_optional(left.formula, right.segment_ids)
        b = right.formula
    elif right.segment_ids is None:
        segment_ids = left.segment_ids
        a = left.formula
        b = take_positions(right.formula, left.segment_ids)
    else:
        counts = np.bincount(right.segment_ids, minlength=size)
        starts, repeats = (counts.cumsum() - counts)[left.segment_ids], counts[left.segment_ids]
        segment_ids = np.repeat(left.segment_ids, repeats)
        rows = np.repeat(np.arange(len(repeats)), repeats)
        a = take_positions(left.formula, rows)
        b = take_positions(right.formula, concatenate_ranges(starts, repeats))
    operands = (f.operands if is_application(f, ops.MULTIPLY) else (f,) for f in (a, b))
    return Term(segment_ids, Application(ops.MULTIPLY, sum(operands, ()), a.size))
