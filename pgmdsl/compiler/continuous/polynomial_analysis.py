"""Expressing a stage's rows as polynomials of degree 2 or less in the slots that are not fixed."""

from typing import NamedTuple

import numpy as np

from pgmdsl.model.continuous.stages import LEAVES, Stage, evaluate_operation
from pgmdsl.model.factors import Mask, Table
from pgmdsl.model.variables import Ids

NON_QUADRATIC = 3  # the degree of a higher-order polynomial or a non-polynomial


class Affine(NamedTuple):
    constant: Table
    parts: list[tuple[Table, Ids]]  # coefficients, and their slots

    def scale_rows(self, scale: Table) -> Affine:
        return Affine(
            _scale_values(scale, self.constant),
            [(_scale_values(scale, c), s) for c, s in self.parts],
        )


class Polynomial(NamedTuple):
    """One polynomial per row. Products are not expanded, so that a square keeps its precision."""

    degree: Ids
    affine: Affine
    products: list[tuple[Table, Affine, Affine]]

    def scale_rows(self, scale: Table) -> Polynomial:
        products = [(_scale_values(scale, weight), a, b) for weight, a, b in self.products]
        return Polynomial(self.degree, self.affine.scale_rows(scale), products)

    def mask_rows(self, rows: Mask) -> Polynomial:
        """Set the rows outside the mask `rows` to 0."""
        return self.scale_rows(rows.astype(np.float64))._replace(degree=self.degree * rows)


def _scale_values(scale: Table, values: Table) -> Table:
    """Treat 0 times any value as 0, since a scale of 0 also masks a row."""
    with np.errstate(all="ignore"):
        return np.where(scale == 0, 0, scale * values)


def build_polynomial(stage: Stage, values: Table, degrees: Ids, tables: Table) -> Polynomial:
    """`degrees` is indexed by slot; `values` is read only for slots of degree 0."""
    steps: list[Polynomial] = []
    for name, operands in stage.form:
        if name == "slot":
            slots = stage.slots[:, operands[0]]
            is_varying = degrees[slots] > 0
            parts = [(is_varying.astype(np.float64), slots)] * bool(is_varying.any())
            steps.append(
                Polynomial(
                    degrees[slots], Affine(np.where(is_varying, 0, values[slots]), parts), []
                )
            )
        elif name in LEAVES:
            steps.append(
                _make_constant(stage.numbers[:, operands[0]], np.zeros(len(stage), np.int64))
            )
        else:
            steps.append(_apply_operation(name, [steps[k] for k in operands], tables))
    return steps[-1]


def _make_constant(values: Table, degree: Ids) -> Polynomial:
    return Polynomial(degree, Affine(values, []), [])


def _apply_operation(name: str, operands: list[Polynomial], tables: Table) -> Polynomial:
    first, constants = operands[0], [p.affine.constant for p in operands]
    is_varying = np.any([p.degree > 0 for p in operands], axis=0)
    if is_varying.any():
        match name:
            case "add":
                return _add_polynomials(*operands)
            case "multiply" | "square":
                return _multiply_polynomials(first, operands[-1])
            case "divide":
                return _multiply_polynomials(
                    first, _apply_operation("reciprocal", operands[1:], tables)
                )
            case "pick":
                level, if_equal, otherwise = constants[0], operands[2], operands[3]
                selection = _add_polynomials(
                    if_equal.mask_rows(level == constants[1]),
                    otherwise.mask_rows(level != constants[1]),
                )
                nan_terms = np.where(np.isnan(level), np.nan, 0)
                return _add_polynomials(
                    selection, _make_constant(nan_terms, NON_QUADRATIC * (first.degree > 0))
                )
    if name == "reciprocal":
        name, constants = "divide", [np.ones(1), *constants]
    return _make_constant(evaluate_operation(name, constants, tables), NON_QUADRATIC * is_varying)


def _add_polynomials(a: Polynomial, b: Polynomial) -> Polynomial:
    with np.errstate(all="ignore"):
        affine = Affine(a.affine.constant + b.affine.constant, a.affine.parts + b.affine.parts)
    return Polynomial(np.maximum(a.degree, b.degree), affine, a.products + b.products)


def _multiply_polynomials(a: Polynomial, b: Polynomial) -> Polynomial:
    a_is_scale, b_is_scale = a.degree == 0, (b.degree == 0) & (a.degree > 0)
    zeros = np.zeros(len(a_is_scale))
    total = _make_constant(zeros, a.degree)
    if a_is_scale.any():
        total = _add_polynomials(total, b.scale_rows(np.where(a_is_scale, a.affine.constant, 0)))
    if b_is_scale.any():
        total = _add_polynomials(total, a.scale_rows(np.where(b_is_scale, b.affine.constant, 0)))
    if (both_linear := (a.degree == 1) & (b.degree == 1)).any():
        total = total._replace(products=[*total.products, (both_linear * 1.0, a.affine, b.affine)])
    vanishes = (a_is_scale & (a.affine.constant == 0)) | (b_is_scale & (b.affine.constant == 0))
    return total._replace(degree=np.minimum(a.degree + b.degree, NON_QUADRATIC) * ~vanishes)
