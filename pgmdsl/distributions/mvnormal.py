"""The multivariate normal, factorised by the chain rule into one conditional normal per element.

Any element can therefore be observed, and later passes need no support for vectors.
"""

import numpy as np

from pgmdsl.distributions.base.distribution_parameters import FINITE, Parameter
from pgmdsl.distributions.base.distribution_protocol import Real
from pgmdsl.distributions.base.formula_functions import sqrt
from pgmdsl.distributions.base.matrix_factorisation import (
    factorise_constant,
    factorise_symbolic,
    format_names,
)
from pgmdsl.distributions.base.noise_source import Noise
from pgmdsl.distributions.base.parametric_distribution import ParametricDistribution
from pgmdsl.distributions.cpds.density_cpds import DensityCpd, DensityFormulas
from pgmdsl.distributions.cpds.formula_cpds import Cpd
from pgmdsl.distributions.normal import build_normal_log_density
from pgmdsl.model.continuous.density import SourceAnnotation
from pgmdsl.model.continuous.formula_algebra import Value, wrap_constant
from pgmdsl.model.expressions import formula_arrays
from pgmdsl.model.expressions.formula_arrays import ExpressionError, describe_shape
from pgmdsl.model.model_limits import MAX_VARYING_MATRIX_ROWS

_MATRIX_REQUIREMENT = "must be symmetric and positive definite"


class MultivariateNormal(ParametricDistribution):
    name = "mvnormal"
    example = "mean = [0, 0], covariance = [[1, 0], [0, 1]]"
    mean = Parameter(FINITE)
    # The factorisation takes either matrix as written.
    covariance = Parameter(alternatives={"precision": lambda x: x}, is_keyword_only=True)
    domain = Real()

    def build_cpds(self) -> list[Cpd]:
        children, ids, evaluator = self.children, self.children.ids, self.children.evaluator
        if ids.ndim < 2:
            raise ExpressionError("mvnormal gives a vector, so declare one, as in node X[0..2]")
        mean = self.check_argument("mean", children.evaluate_argument(self.expressions["mean"]))
        (matrix_name,) = self.expressions.keys() - {"mean"}
        size, expression = ids.shape[-1], self.expressions[matrix_name]
        with evaluator.locate_errors(expression.span):
            matrix = evaluator.evaluate_numeric(expression)
            if matrix.shape[1:][-2:] != (size, size):
                raise ExpressionError(
                    f"the {matrix_name} is {describe_shape(matrix.shape[1:])}, and must be {size} "
                    f"x {size}"
                )
            children.require_broadcastable(matrix, size)
        vectors = ids.reshape(-1, size)
        children.lowering.vectors.append(vectors)
        matrices = (
            matrix
            if matrix.shape == (1, size, size)
            else formula_arrays.broadcast_array(matrix, (*ids.shape, size))
        )
        matrices = matrices._replace(shape=(matrices.formula.size // size**2, size, size))
        deviations = Value(
            (children.read_slots() - mean).to_shared().array._replace(shape=vectors.shape)
        )
        inputs = [mean]
        if matrices.values is None:
            if size > MAX_VARYING_MATRIX_ROWS:
                raise ExpressionError(
                    f"a {matrix_name} that depends on a parent has at most "
                    f"{MAX_VARYING_MATRIX_ROWS} rows"
                )
            annotation = SourceAnnotation(
                expression.span,
                f"the {matrix_name} of {format_names(vectors[0], children)}",
                _MATRIX_REQUIREMENT,
            )
            shifts, variances = factorise_symbolic(
                Value(matrices),
                deviations,
                matrix_name,
                children.lowering.add_annotation(annotation),
            )
            entries = children.broadcast_array(matrix, size)
            inputs.append(
                Value(
                    formula_arrays.reduce_segments(
                        "sum", entries, np.full(ids.size, size)
                    )._replace(shape=ids.shape)
                )
            )
        else:
            slopes, diagonal = factorise_constant(
                matrices.values, matrix_name, vectors, children, expression.span
            )
            shifts = Value(
                formula_arrays.multiply_matrices(
                    formula_arrays.make_constant_array(slopes), deviations.array
                )
            )
            variances = wrap_constant(np.broadcast_to(diagonal, vectors.shape))
        shifts, variances = (
            Value(formula_arrays.broadcast_array(x.array, vectors.shape)._replace(shape=ids.shape))
            for x in (shifts, variances)
        )
        formulas = DensityFormulas(
            -build_normal_log_density(children.read_slots(), mean + shifts, 1 / variances),
            Noise(children).add_normal(mean + shifts, sqrt(variances)),
        )
        edges = np.stack([vectors[:, :-1].ravel(), vectors[:, 1:].ravel()], axis=1)
        return [DensityCpd(children, children.call, inputs, lambda: formulas, sibling_edges=edges)]
