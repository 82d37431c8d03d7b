"""The nodes that one statement declares, and the broadcasting of formulas to them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from pgmdsl.distributions.cpds.formula_cpds import Cpd, list_formula_edges
from pgmdsl.errors import format_count
from pgmdsl.model.continuous.formula_algebra import Value
from pgmdsl.model.continuous.log_slots import ExpressionLowering
from pgmdsl.model.declarations import DistributionCall, Node
from pgmdsl.model.expressions import formula_arrays
from pgmdsl.model.expressions.evaluator import Evaluator
from pgmdsl.model.expressions.formula_arrays import Array, ExpressionError, describe_shape
from pgmdsl.model.expressions.formulas import Formula, VariableReference
from pgmdsl.model.expressions.syntax_tree import Call, Expression
from pgmdsl.model.expressions.tabulation import Tabulator
from pgmdsl.model.variables import Ids, States


@dataclass(frozen=True)
class ChildNodes:
    """What a `node` line declares."""

    node: Node
    ids: Ids  # [iteration, ...]
    evaluator: Evaluator
    tabulator: Tabulator
    lowering: ExpressionLowering

    @property
    def call(self) -> Call:
        assert isinstance(self.node.table, DistributionCall)
        return self.node.table.call

    def read_slots(self) -> Value:
        """Return the children's values, or their state indices if they are discrete."""
        return Value(Array(VariableReference(self.ids.ravel(), is_real=True), self.ids.shape))

    def evaluate_argument(self, expression: Expression) -> Value:
        """Return one value per child, or one that all share."""
        with self.evaluator.locate_errors(expression.span):
            self.require_broadcastable(array := self.evaluator.evaluate_numeric(expression))
        return Value(array)

    def list_edges(self, inputs: Iterable[Value]) -> Ids:
        """Return the edges from the variables that `inputs` read, as [edge, (parent, child)]."""
        formulas = (self.broadcast_array(x.array) for x in inputs if x.constant_values is None)
        edges = (list_formula_edges(formula, self.ids.ravel()) for formula in formulas)
        return np.concatenate([np.zeros((0, 2), np.int64), *edges])

    def require_states(self, state_count: int | None = None) -> States:
        """Return the states, which all the children must share."""
        variables = self.lowering.variables
        states = variables.domains[int(variables.require_domain_ids(self.ids).flat[0])]
        if len(variables.list_domain_ids(self.ids)) > 1:
            raise ExpressionError("these nodes need a line for each list of states")
        if state_count and len(states) != state_count:
            name = variables.names[self.ids.flat[0]]
            raise ExpressionError(
                f"{name} has {format_count(len(states), 'state')}, and this is for {state_count}"
            )
        return states

    def broadcast_array(self, array: Array, *row_shape: int) -> Formula:
        """Broadcast `array` to one value per child, or to one row of `row_shape` per child."""
        self.require_broadcastable(array, *row_shape)
        return formula_arrays.broadcast_array(array, (*self.ids.shape, *row_shape)).formula

    def require_broadcastable(self, array: Array, *row_shape: int) -> None:
        shape = (*self.ids.shape, *row_shape)
        if formula_arrays.broadcast_shapes(array.shape, shape) != shape:
            raise ExpressionError(
                f"this is {describe_shape(array.shape[1:])}, where {describe_shape(shape[1:])} "
                "is needed"
            )

    def make_cpd(
        self,
        cpd_class: Callable[..., Cpd],
        formula: Formula,
        source: Expression,
        *arguments: object,
        rows: Ids | None = None,
    ) -> Cpd:
        """Make a CPD for the children at `rows`, or for all if `rows` is None."""
        rows = np.arange(self.ids.size) if rows is None else rows
        ids, iterations = self.ids.ravel()[rows], rows // self.ids[0].size
        return cpd_class(
            ids,
            iterations,
            formula,
            source,
            self.evaluator,
            self.tabulator,
            self.lowering,
            *arguments,
        )
