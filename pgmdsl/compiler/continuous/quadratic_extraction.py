"""Finding the terms of an energy that are quadratic, as sparse matrices."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from pgmdsl.compiler.continuous.energy_graph import UndefinedValueError
from pgmdsl.compiler.continuous.polynomial_analysis import (
    NON_QUADRATIC,
    Affine,
    Polynomial,
    build_polynomial,
)
from pgmdsl.compiler.continuous.slot_dependencies import (
    MAX_MATRIX_ENTRIES,
    Matrix,
    SumGraph,
    build_sparse_matrix,
    collect_input_slots,
    estimate_product_size,
    substitute_slots,
)
from pgmdsl.model.continuous.stages import Stage, Stages
from pgmdsl.model.factors import Mask, Table
from pgmdsl.model.index_arrays import concatenate_flat
from pgmdsl.model.variables import Ids

_MAX_PRODUCT_ENTRIES = 2**24  # entries that one product may add to the precision


@dataclass(frozen=True, eq=False)
class QuadraticEnergy:
    """With y the variables followed by a 1, the energy is the sum of `constants`, of `other_terms`,
    and of `weights * (left @ y) * (right @ y)`.
    """

    left: Matrix
    right: Matrix
    weights: Table
    outputs: Ids  # per product: the output of its term
    is_square: Mask  # per product: whether its two sides are equal
    constants: tuple[Ids, Table]  # (outputs, values)
    other_terms: Stages
    affine: Matrix  # [slot, y], for the query slots
    degrees: Ids  # of every slot

    @cached_property
    def _hessian(self) -> Matrix:
        half = self.left.T @ sparse.diags_array(self.weights) @ self.right
        return (half + half.T).tocsr()

    @cached_property
    def precision(self) -> Matrix:
        return self._hessian[:-1, :-1]

    @cached_property
    def slopes(self) -> Table:
        """The gradient at 0."""
        return np.asarray(self._hessian[[-1], :-1].toarray()[0])

    def compute_energies(self, x: Table) -> Table:
        """Return the energy of each product at `x`."""
        y = np.append(x, 1)
        return np.asarray(self.weights * (self.left @ y) * (self.right @ y))

    def compute_gradient(self, x: Table) -> Table:
        """Use the values of the sides, which avoids cancellation among the precision's entries."""
        y = np.append(x, 1)
        sides = (self.left, self.right), (self.right, self.left)
        return np.asarray(sum(a.T @ (self.weights * (b @ y)) for a, b in sides))[:-1]

    @property
    def square_root(self) -> Matrix | None:
        """A such that the precision is A' A; None unless the energy is a sum of squares."""
        has_curvature = np.diff(self.right[:, :-1].indptr) > 0
        if (has_curvature & ~(self.is_square & (self.weights > 0))).any():
            return None
        return (
            sparse.diags_array(np.sqrt(2 * self.weights[has_curvature]))
            @ self.left[has_curvature, :-1]
        ).tocsr()


def extract_quadratic(
    sums: SumGraph, terms: Stages, values: Table, tables: Table, variables: Ids, query_slots: Ids
) -> QuadraticEnergy:
    """`values` holds the values of the fixed slots, and NaN for the others."""
    size, values = sums.size, values.copy()
    degrees = np.where(np.isnan(values), NON_QUADRATIC, 0)
    degrees[variables] = 1
    steps = _build_affine_steps(
        sums,
        sums.find_ancestors(np.append(collect_input_slots(terms), query_slots)),
        values,
        degrees,
        tables,
    )
    leaves = np.append(variables, size)
    polynomials = [build_polynomial(stage, values, degrees, tables) for stage in terms]
    products = [_StageProducts(stage, p, size) for stage, p in zip(terms, polynomials, strict=True)]
    used_slots = np.concatenate(
        [query_slots, *(side.indices for s in products for side in (s.left, s.right))]
    )
    selector = sparse.diags_array(
        np.append(sums.find_ancestors(used_slots[used_slots < size]), False) * 1.0
    )
    affine = substitute_slots((selector @ steps).tocsr(), leaves)
    if affine is None:  # too large, so treat no computed slot as affine
        affine = build_sparse_matrix(leaves, np.arange(len(leaves)), (size + 1, len(leaves)))
        degrees[sums.is_defined & (degrees > 0)] = NON_QUADRATIC
        products = [
            _StageProducts(stage, build_polynomial(stage, values, degrees, tables), size)
            for stage in terms
        ]
    for side in products:
        side.substitute_variables(affine)
    empty = build_sparse_matrix(query_slots[:0], query_slots[:0], (0, len(leaves)))
    quadratic = QuadraticEnergy(
        left=sparse.vstack([empty, *(s.left for s in products)], format="csr"),
        right=sparse.vstack([empty, *(s.right for s in products)], format="csr"),
        weights=concatenate_flat([s.weights for s in products], np.float64),
        outputs=concatenate_flat([s.stage.outputs[s.rows] for s in products], np.int64),
        is_square=concatenate_flat([s.is_square for s in products], bool),
        constants=(
            concatenate_flat([s.stage.outputs[s.is_quadratic] for s in products], np.int64),
            concatenate_flat([s.constants[s.is_quadratic] for s in products], np.float64),
        ),
        other_terms=tuple(s.stage[~s.is_quadratic] for s in products if not s.is_quadratic.all()),
        affine=affine,
        degrees=degrees,
    )
    numbers = (
        quadratic.left.data,
        quadratic.right.data,
        quadratic.weights,
        np.sign(affine[query_slots].data),
    )
    if not (
        all(np.isfinite(x).all() for x in numbers) and (quadratic.constants[1] > -np.inf).all()
    ):
        raise UndefinedValueError(np.where(degrees == 0, values, np.nan))
    return quadratic


def _to_matrix(affine: Affine, rows: Ids, size: int) -> Matrix:
    """Return `rows` of `affine`, with a column per slot and a last one for the constant."""
    parts = [(c[rows], slots[rows]) for c, slots in affine.parts]
    parts.append((affine.constant[rows], np.full(len(rows), size)))
    entries, columns = map(np.concatenate, zip(*parts, strict=True))
    is_nonzero = entries != 0
    return build_sparse_matrix(
        np.tile(np.arange(len(rows)), len(parts))[is_nonzero],
        columns[is_nonzero],
        (len(rows), size + 1),
        entries[is_nonzero],
    )


def _build_affine_steps(
    sums: SumGraph, slot_mask: Mask, values: Table, degrees: Ids, tables: Table
) -> Matrix:
    """Fill in `degrees` of computed slots, and return each affine one's input coefficients."""
    size = sums.size
    triplets: list[tuple[Ids, Table, Ids]] = [(degrees[:0], values[:0], degrees[:0])]
    for slots, stages in sums.iter_levels(slot_mask):
        values[slots], degrees[slots] = 0, 0
        for stage in stages:
            if stage.is_noise:
                degrees[stage.outputs] = NON_QUADRATIC
                continue
            degree, (constant, parts), _ = build_polynomial(stage, values, degrees, tables)
            np.maximum.at(degrees, stage.outputs, np.where(degree > 1, NON_QUADRATIC, degree))
            with np.errstate(invalid="ignore"):
                np.add.at(values, stage.outputs, constant)
            triplets += [
                (stage.outputs, *part) for part in (*parts, (constant, np.full(len(stage), size)))
            ]
    outputs, weights, inputs = (np.concatenate(column) for column in zip(*triplets, strict=True))
    is_affine = (degrees[outputs] <= 1) & (weights != 0)
    return build_sparse_matrix(
        outputs[is_affine], inputs[is_affine], (size + 1, size + 1), weights[is_affine]
    )


class _StageProducts:
    """One stage's products. A linear part is a product with 1."""

    def __init__(self, stage: Stage, polynomial: Polynomial, size: int) -> None:
        self.stage = stage
        self.is_quadratic = polynomial.degree < NON_QUADRATIC
        self.constants = polynomial.affine.constant
        ones = np.ones(len(stage))
        linear = Affine(0 * ones, polynomial.affine.parts)
        has_linear = np.any([c != 0 for c, _ in linear.parts] or [ones < 0], axis=0)
        products = [*polynomial.products, (has_linear * 1.0, linear, Affine(ones, []))]
        row_arrays = [
            np.flatnonzero(self.is_quadratic & (weights != 0)) for weights, _, _ in products
        ]
        pairs = list(zip(products, row_arrays, strict=True))
        self.left = sparse.vstack([_to_matrix(p[1], rows, size) for p, rows in pairs], format="csr")
        self.right = sparse.vstack(
            [_to_matrix(p[2], rows, size) for p, rows in pairs], format="csr"
        )
        self.weights = np.concatenate([p[0][rows] for p, rows in pairs])
        self.is_square = np.concatenate([np.full(len(rows), p[1] is p[2]) for p, rows in pairs])
        self.rows = np.concatenate(row_arrays)

    def substitute_variables(self, affine: Matrix) -> None:
        """Express the sides in the variables. Drop any row that would make the precision dense."""
        is_too_large = (
            max(estimate_product_size(x, affine, affine.shape[1]) for x in (self.left, self.right))
            > MAX_MATRIX_ENTRIES
        )
        is_retained = np.full(len(self.rows), not is_too_large)
        if not is_too_large:
            self.left, self.right = self.left @ affine, self.right @ affine
            is_retained = (
                np.diff(self.left.indptr) * np.diff(self.right.indptr).astype(np.int64)
                <= _MAX_PRODUCT_ENTRIES
            )
        if not is_retained.all():
            self.is_quadratic[self.rows[~is_retained]] = False
            is_retained = self.is_quadratic[self.rows]
            self.left, self.right = (
                x[is_retained] @ affine if is_too_large else x[is_retained]
                for x in (self.left, self.right)
            )
            self.weights, self.is_square, self.rows = (
                self.weights[is_retained],
                self.is_square[is_retained],
                self.rows[is_retained],
            )
