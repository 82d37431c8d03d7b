"""Energies in exponential-family form: coefficients of the parameters, times fixed tables."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pgmdsl.model.expressions.formulas import (
    Application,
    Constant,
    Formula,
    Values,
    VariableReference,
)
from pgmdsl.model.factors import Groups, Table

_MAX_TERM = 1e6  # for a larger one, lowering may tabulate the energy differently or reject it


@dataclass(frozen=True, eq=False)
class ParametricEnergy:
    """The coefficients are the parameters' elements, the values of `formulas`, and finally 1.

    Coefficient `i` has the id `first_id + i`. It is the first member of each scope in `groups`,
    with an axis of length 1, and it multiplies that table of log weights.
    """

    first_id: int
    shapes: Mapping[str, tuple[int, ...]]  # of the parameters
    formulas: tuple[Formula, ...]
    groups: Groups

    @cached_property
    def coefficient_count(self) -> int:
        return sum(map(math.prod, self.shapes.values())) + sum(f.size for f in self.formulas) + 1

    @cached_property
    def _max_entry(self) -> float:
        return float(np.max([1, *(np.abs(group.distinct.tables).max() for group in self.groups)]))

    def split_parameters(self, coefficients: Table) -> dict[str, Table]:
        """Return each parameter as a view of `coefficients`."""
        views, end = {}, 0
        for name, shape in self.shapes.items():
            views[name] = coefficients[end : (end := end + math.prod(shape))].reshape(shape)
        return views

    def complete_coefficients(self, coefficients: Table) -> bool:
        """Fill the entries after the parameters; return whether all are within the valid range."""
        end = sum(map(math.prod, self.shapes.values()))
        with np.errstate(all="ignore"):
            for formula in self.formulas:
                values = self._evaluate_formula(formula, coefficients)
                coefficients[end : (end := end + formula.size)] = values
            coefficients[-1] = 1
            norm = math.sqrt(coefficients @ coefficients)  # bounds all in one pass
        return norm * self._max_entry <= _MAX_TERM

    def _evaluate_formula(self, formula: Formula, coefficients: Table) -> Values:
        if isinstance(formula, Constant):
            return formula.distinct
        if isinstance(formula, VariableReference):
            return coefficients.take(formula.ids - self.first_id)
        assert isinstance(formula, Application)
        operands = [self._evaluate_formula(f, coefficients) for f in formula.operands]
        if not all(np.isfinite(operand).all() for operand in operands):
            return np.array(np.nan)  # an operation such as `x ^ 0` could hide it
        return formula.operation.function(*operands)
