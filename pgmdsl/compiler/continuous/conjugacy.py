"""Detecting whether a variable's full conditional belongs to an exponential family.

Each value is classified by its functional form in the one variable that it depends on, and compared
with the family's sufficient statistics. A bounded variable is represented by its coordinate u.
"""

from dataclasses import astuple
from functools import reduce
from operator import or_

import numpy as np

from pgmdsl.compiler.continuous.slot_dependencies import SumGraph
from pgmdsl.distributions.base.distribution_protocol import Statistic
from pgmdsl.distributions.base.scalar_distribution import ScalarDistribution
from pgmdsl.model.continuous.stages import LEAVES, Stage
from pgmdsl.model.factors import Mask, Table
from pgmdsl.model.variables import Ids

# Bit flags: a value is a sum of such parts, or a choice among them. A constant has no flag.
IDENTITY, AFFINE, SQUARE, EXP, SOFTPLUS, OTHER = (1 << k for k in range(6))
LINEAR = IDENTITY | AFFINE

# The form in u of each statistic, by the number of finite bounds of the family's domain. With no
# bound x is u, with one it is exp(u), and with two it is sigmoid(u).
_STATISTIC_FLAGS = (
    {Statistic.X: LINEAR, Statistic.X_SQUARED: SQUARE},
    {Statistic.X: EXP, Statistic.LOG_X: LINEAR},
    {Statistic.LOG_X: LINEAR | SOFTPLUS, Statistic.LOG_ONE_MINUS_X: SOFTPLUS},
)


def match_family(family: type[ScalarDistribution], flags: Ids, bounds: Table) -> Mask:
    """Return which variables have a full conditional in `family`, given the `flags` of their terms
    and their closed `bounds`. A family without bounds is matched in u, so bounds do not matter.
    """
    bound_count = int(np.isfinite(astuple(family.domain)).sum())
    allowed_flags = reduce(
        or_, (_STATISTIC_FLAGS[bound_count][s] for s in family.sufficient_statistics)
    )
    is_match: Mask = flags & ~allowed_flags == 0
    if bound_count == 1:  # without an exp(u), it cannot be normalised
        is_match &= (flags & EXP > 0) & (bounds[0] == 0) & np.isinf(bounds[1])
    elif bound_count == 2:
        is_match &= np.isfinite(bounds).all(axis=0)
    return is_match


def classify_slots(sums: SumGraph, variables: Ids, is_affected: Mask) -> Ids:
    """No slot in `is_affected` may depend on two of `variables`."""
    flags = np.zeros(sums.size, np.int64)
    flags[variables] = IDENTITY
    for slots, stages in sums.iter_levels(is_affected):
        row_counts = np.zeros(len(slots), np.int64)
        for stage in stages:
            np.bitwise_or.at(flags, stage.outputs, classify_rows(stage, flags))
            np.add.at(row_counts, np.searchsorted(slots, stage.outputs), 1)
        flags[slots[row_counts > 1]] = _widen_to_affine(flags[slots[row_counts > 1]])
    return flags


def classify_rows(stage: Stage, flags: Ids) -> Ids:
    step_flags: list[Ids] = []
    for name, operands in stage.form:
        if name in LEAVES:
            step_flags.append(
                flags[stage.slots[:, operands[0]]]
                if name == "slot"
                else np.zeros(len(stage), np.int64)
            )
        else:
            step_flags.append(_classify_operation(name, [step_flags[k] for k in operands]))
    return step_flags[-1]


def _widen_to_affine(flags: Ids) -> Ids:
    """Return `flags` after a constant is added or multiplied in."""
    return np.where(flags & IDENTITY, flags ^ IDENTITY | AFFINE, flags)


def _classify_operation(name: str, operands: list[Ids]) -> Ids:
    a, b, union = operands[0], operands[-1], np.bitwise_or.reduce(operands)
    fallback = np.where(union > 0, OTHER, 0)
    match name:
        case "add":
            return _widen_to_affine(union)
        case "multiply" | "square":
            product_flags = np.where(union & ~LINEAR, OTHER, SQUARE | AFFINE)
            return np.where((a == 0) | (b == 0), _widen_to_affine(union), product_flags)
        case "divide":
            return np.where(b == 0, _widen_to_affine(a), OTHER)
        case "positive_exp":
            return np.where(a == IDENTITY, EXP, fallback)
        case "softplus" | "log_sigmoid":
            return np.where(a == IDENTITY, SOFTPLUS, fallback)
        case "sign_of_exp":  # 1 for any finite argument
            return np.asarray(a & OTHER)
        case "pick":
            return np.where(a == 0, union, OTHER)
        case "check":
            return np.where(operands[1] == 0, a, OTHER)
        case "guard":
            return np.asarray(b | a & OTHER)
    return fallback
