"""Factorising a covariance or precision matrix into one regression per element."""

import numpy as np

from pgmdsl.distributions.cpds.child_nodes import ChildNodes
from pgmdsl.errors import ModelError, Span, format_list
from pgmdsl.model.continuous.formula_algebra import CHECK, Value, apply_operation, wrap_constant
from pgmdsl.model.expressions import formula_arrays
from pgmdsl.model.expressions.formula_arrays import Array
from pgmdsl.model.expressions.formulas import Values
from pgmdsl.model.index_arrays import find_first_true
from pgmdsl.model.variables import Ids

_SYMMETRY_TOLERANCE = 1e-8  # relative to the diagonal; allows for rounding in a matrix inverse
_PIVOT_TOLERANCE = 1e-14  # relative to the pivot's diagonal entry


def format_names(ids: Ids, children: ChildNodes) -> str:
    return format_list(map(children.lowering.variables.names.__getitem__, ids.tolist()))


def factorise_constant(
    matrices: Values, matrix_name: str, vectors: Ids, children: ChildNodes, span: Span
) -> tuple[Values, Values]:
    """Return each element's slopes on the preceding elements' deviations, and its conditional
    variance.
    """
    from scipy.linalg.lapack import dpotrf

    def make_error(matrix_index: int, elements: Ids, problem: str) -> ModelError:
        message = (
            f"the {matrix_name} of "
            f"{format_names(vectors[matrix_index, elements], children)} {problem}"
        )
        iteration = matrix_index * children.evaluator.loop.size // len(vectors)
        return children.evaluator.loop.make_error(message, span, iteration)

    size, diagonal = matrices.shape[1], np.diagonal(matrices, axis1=1, axis2=2)
    if (is_invalid := ~np.isfinite(matrices)).any():
        matrix_index, *index = find_first_true(is_invalid)
        raise make_error(matrix_index, np.unique(index), "is not finite")
    scales = np.sqrt(np.abs(diagonal))
    is_invalid = (
        np.abs(matrices - matrices.mT) > _SYMMETRY_TOLERANCE * scales[:, None] * scales[..., None]
    )
    if is_invalid.any():
        matrix_index, *index = find_first_true(is_invalid)
        raise make_error(matrix_index, np.array(index), "is not symmetric")
    # A precision matrix is eliminated in reverse order.
    order = np.arange(size)[:: 1 if matrix_name == "covariance" else -1]
    factors, variances = np.empty_like(matrices), np.empty_like(diagonal)
    for matrix_index, matrix in enumerate(matrices[:, order][:, :, order]):
        lower, failed_order = dpotrf(matrix, lower=True, clean=True)
        pivots = lower.diagonal()
        small_pivots = np.flatnonzero(~(pivots**2 > _PIVOT_TOLERANCE * matrix.diagonal()))
        if minor_size := failed_order or (len(small_pivots) and small_pivots[0] + 1):
            raise make_error(matrix_index, np.sort(order[:minor_size]), "is not positive definite")
        factors[matrix_index], variances[matrix_index] = lower / pivots, pivots**2
    if matrix_name == "covariance":
        return np.tril(-np.linalg.inv(factors), -1), variances
    return np.tril(-factors.mT[:, ::-1, ::-1], -1), 1 / variances[:, ::-1]


def factorise_symbolic(
    matrix: Value, deviations: Value, matrix_name: str, annotation_id: int
) -> tuple[Value, Value]:
    """Return each element's mean shift and conditional variance, by Gaussian elimination on
    formulas.
    """
    size, is_covariance = deviations.array.shape[1], matrix_name == "covariance"
    is_symmetric = apply_operation(
        "<=",
        apply_operation("abs", matrix - _index_value(matrix, None)),
        _SYMMETRY_TOLERANCE * apply_operation("abs", matrix),
    )
    matrix = apply_operation(CHECK, matrix, is_symmetric, float(annotation_id))
    shifts = []
    variances = []
    # each deviation, from the preceding ones
    predicted = wrap_constant(np.zeros(deviations.array.shape))
    for k in range(size):
        remaining_count, matrix = size - k, matrix.to_shared()
        pivot_index, other_indices = (
            (0, slice(1, remaining_count))
            if is_covariance
            else (remaining_count - 1, slice(remaining_count - 1))
        )
        pivot = _index_value(matrix, (pivot_index, pivot_index))
        pivot = apply_operation(
            CHECK, pivot, apply_operation(">", pivot, 0), float(annotation_id)
        ).to_shared()
        variances.append((pivot if is_covariance else 1 / pivot).array)
        if is_covariance:
            shifts.append(_index_value(predicted, (0,)).array)
        if remaining_count == 1:
            shifts += [] if is_covariance else [wrap_constant(0).array]
            break
        slopes = (
            _index_value(matrix, (other_indices, pivot_index)) / _to_column(pivot)
        ).to_shared()
        if is_covariance:
            residual = _index_value(deviations, (k,)) - _index_value(predicted, (0,))
            predicted = (
                _index_value(predicted, (other_indices,)) + slopes * _to_column(residual)
            ).to_shared()
        else:
            shifts.append(
                (
                    -Value(
                        formula_arrays.multiply_matrices(
                            slopes.array, _index_value(deviations, (other_indices,)).array
                        )
                    )
                ).array
            )
        row = _index_value(matrix, (slice(pivot_index, pivot_index + 1), other_indices))
        matrix = _index_value(matrix, (other_indices, other_indices)) - _to_column(slopes) * row
    order = slice(None, None, 1 if is_covariance else -1)
    return Value(formula_arrays.stack_arrays(shifts[order])), Value(
        formula_arrays.stack_arrays(variances[order])
    )


def _index_value(value: Value, index: tuple[int | slice, ...] | None) -> Value:
    """Index `value`, or transpose it if `index` is None."""
    indices = formula_arrays.make_index_array(value.array.shape)
    return Value(
        formula_arrays.gather_elements(
            value.array, indices.mT if index is None else indices[:, *index]
        )
    )


def _to_column(value: Value) -> Value:
    return Value(Array(value.formula, (*value.array.shape, 1)))
