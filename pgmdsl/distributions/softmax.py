"""The categorical distribution, given by an unnormalised log probability for each state."""

import numpy as np

from pgmdsl.distributions.base.formula_functions import exp
from pgmdsl.distributions.categorical import Categorical
from pgmdsl.model.continuous.formula_algebra import (
    Value,
    apply_operation,
)
from pgmdsl.model.expressions import operations as ops
from pgmdsl.model.factors import Table


def _compute_softmax(scores: Table) -> Table:
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


class Softmax(Categorical):
    name = "softmax"
    is_tabular = False
    row_operation = ops.make_row_operation(_compute_softmax)

    def normalise_arguments(self, values: list[Value], index: Value) -> tuple[Value, list[Value]]:
        scores = [value.to_shared() for value in values]
        log_total = apply_operation(ops.LOG_SUM, *scores).to_shared()
        energy = log_total - apply_operation(ops.CHOOSE, index, *scores)
        return energy, [exp(score - log_total) for score in scores]
