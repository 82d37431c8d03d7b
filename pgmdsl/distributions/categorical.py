"""The categorical distribution, given by a probability for each state."""

from functools import reduce
from operator import add
from typing import ClassVar

import numpy as np

from pgmdsl.distributions.base.distribution_parameters import PROBABILITY, Constraint
from pgmdsl.distributions.base.distribution_protocol import Distribution, Finite
from pgmdsl.distributions.base.formula_functions import log
from pgmdsl.distributions.base.noise_source import Noise
from pgmdsl.distributions.base.parametric_distribution import check_value
from pgmdsl.distributions.cpds.density_cpds import DensityCpd, DensityFormulas, require_few_states
from pgmdsl.distributions.cpds.formula_cpds import Cpd, StochasticCpd
from pgmdsl.distributions.tables import table_checks
from pgmdsl.distributions.tables.label_alignment import find_state_order
from pgmdsl.model.continuous.formula_algebra import (
    Value,
    apply_operation,
)
from pgmdsl.model.expressions import operations as ops
from pgmdsl.model.expressions.formula_arrays import Array, ExpressionError
from pgmdsl.model.expressions.formulas import (
    Formula,
    Operation,
    is_real,
    make_application,
    take_positions,
)
from pgmdsl.model.expressions.syntax_tree import Call
from pgmdsl.model.model_limits import MAX_STATES

_UNIT_SUM = (Constraint(lambda x: abs(x - 1) <= table_checks.ROW_TOLERANCE, "must be 1"),)


class Categorical(Distribution):
    name = "categorical"
    domain = Finite()
    is_tabular = True
    # maps the arguments to a row of probabilities, if no parent is continuous
    row_operation: ClassVar[Operation] = ops.make_row_operation(lambda p: p)

    def build_cpds(self) -> list[Cpd]:
        children, call, columns = self.children, self.children.call, self._evaluate_columns()
        if not any(map(is_real, columns)):
            rows = make_application(self.row_operation, *columns)
            return [children.make_cpd(StochasticCpd, rows, call, len(columns), None)]
        values = [Value(Array(column, children.ids.shape)) for column in columns]

        def build_formulas() -> DensityFormulas:
            require_few_states(children, len(values))
            energy, probabilities = self.normalise_arguments(values, children.read_slots())
            return DensityFormulas(energy, Noise(children).draw_state(probabilities))

        return [DensityCpd(children, call, values, build_formulas, len(values))]

    @classmethod
    def is_rerollable(cls, call: Call) -> bool:
        return True

    def normalise_arguments(self, values: list[Value], index: Value) -> tuple[Value, list[Value]]:
        """Return minus the log probability of the state `index`, and each state's probability."""
        children = self.children
        weights = [
            check_value(x, PROBABILITY, "a probability", children).to_shared() for x in values
        ]
        total = reduce(add, weights).to_shared()
        total = check_value(total, _UNIT_SUM, "the sum of the probabilities", children)
        energy = log(total) - log(apply_operation(ops.CHOOSE, index, *weights))
        return energy, [weight / total for weight in weights]

    def _evaluate_columns(self) -> list[Formula]:
        """Return a formula for each state, with a position for each child."""
        children, call = self.children, self.children.call
        if call.keywords or not call.arguments:
            raise ExpressionError(f"{self.name} takes a number for each state, or a list of them")
        arguments = [children.evaluator.evaluate_numeric(argument) for argument in call.arguments]
        if len(arguments) > 1 or not arguments[0].shape[1:]:
            return [children.broadcast_array(column) for column in arguments]
        if not 1 <= (state_count := arguments[0].shape[-1]) <= MAX_STATES:
            raise ExpressionError(
                f"this has {state_count:,} states; there may be 1 to {MAX_STATES:,}"
            )
        rows = children.broadcast_array(arguments[0], state_count)
        order = find_state_order(call.arguments[0], state_count, children.ids, children.evaluator)
        return [take_positions(rows, np.arange(k, rows.size, state_count)) for k in order]
