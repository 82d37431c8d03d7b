"""`ScalarDistribution`: the base of distributions over one real or integer, given by formulas."""

import math
from abc import abstractmethod
from typing import ClassVar

import numpy as np

from pgmdsl.distributions.base.distribution_parameters import Parameter
from pgmdsl.distributions.base.distribution_protocol import Integer, Real, Statistic
from pgmdsl.distributions.base.formula_functions import exp, floor, log, select_value
from pgmdsl.distributions.base.noise_source import Noise
from pgmdsl.distributions.base.parametric_distribution import ParametricDistribution
from pgmdsl.distributions.cpds.density_cpds import DensityCpd, DensityFormulas
from pgmdsl.distributions.cpds.formula_cpds import Cpd, StochasticCpd
from pgmdsl.distributions.cpds.integer_cpds import BoundedIntegerCpd
from pgmdsl.model.continuous.density import ABOVE_ZERO
from pgmdsl.model.continuous.formula_algebra import (
    Value,
    apply_operation,
    negate_terms,
    wrap_constant,
)
from pgmdsl.model.expressions import operations as ops
from pgmdsl.model.expressions.formula_arrays import ExpressionError
from pgmdsl.model.expressions.formulas import is_real, make_application
from pgmdsl.model.factors import Table
from pgmdsl.model.model_limits import MAX_CHOICES


class ScalarDistribution(ParametricDistribution):
    """A subclass declares `name`, `example`, its parameters, `domain` and its log density."""

    domain: ClassVar[Integer | Real]
    # The compiler recognises a full conditional by these, if a kernel can draw from the family.
    sufficient_statistics: ClassVar[tuple[Statistic, ...]] = ()

    @abstractmethod
    def build_log_density(self, x: Value) -> Value:
        """Return the normalised log density, or log probability, of an `x` inside `domain`."""

    def build_draw(self, noise: Noise) -> Value | None:
        """Return a draw as a formula of `noise`, or None if there is no sampler."""
        return None

    def build_coordinate_draw(self, noise: Noise) -> Value | None:
        """If `domain` excludes 0, return the log of a draw, or its logit if it has an upper bound.

        Override this instead of `build_draw` if a draw may underflow.
        """
        if (draw := self.build_draw(noise)) is None:
            return None
        _, high = self._get_bounds()
        if high.constant_values is None or np.isinf(high.constant_values).all():
            return log(draw)
        return apply_operation("logit", draw / high)

    def build_cpds(self) -> list[Cpd]:
        children, inputs = self.children, list(self.inputs.values())
        low, high = self._get_bounds()
        if self.has_states():
            return [BoundedIntegerCpd(children, inputs, low, high, self._build_finite_cpd)]
        x, noise = children.read_slots(), Noise(children)
        # Evidence and samplers respect constant bounds, so only the others need a term.
        varying_low, varying_high = (b if b.constant_values is None else None for b in (low, high))
        energy = self._build_energy(x, varying_low, varying_high)
        if is_integer := isinstance(self.domain, Integer):
            energy += select_value(x <= floor(x), 0, math.inf)
        is_positive = self.domain.low == ABOVE_ZERO
        formulas = DensityFormulas(
            energy,
            self.build_coordinate_draw(noise) if is_positive else self.build_draw(noise),
            -math.inf if varying_low else low,
            math.inf if varying_high else high,
            is_integer,
        )
        return [DensityCpd(children, children.call, inputs, lambda: formulas)]

    def _get_bounds(self) -> list[Value]:
        return [
            getattr(self, bound.name) if isinstance(bound, Parameter) else wrap_constant(bound)
            for bound in vars(self.domain).values()
        ]

    def _build_energy(self, x: Value, low: Value | None, high: Value | None) -> Value:
        """Return minus the log density, which is infinite below `low` and above `high`."""
        clamped, conditions = x, []
        if low:
            clamped, conditions = apply_operation(ops.MAXIMUM, clamped, low), [x >= low]
        if high:
            clamped = apply_operation(ops.MINIMUM, clamped, high)
            conditions = [*conditions, x <= high]
        energy = negate_terms(self.build_log_density(clamped))
        if not conditions:
            return energy
        return energy + select_value(apply_operation(ops.AND, *conditions), 0, math.inf)

    def _build_finite_energy(self, x: Value) -> Value:
        return self._build_energy(x, *self._get_bounds())

    def _build_finite_cpd(self, values: range) -> Cpd:
        """Build the CPD of children whose states are `values`."""
        children, inputs = self.children, list(self.inputs.values())
        formulas = [children.broadcast_array(x.array) for x in inputs]
        if not any(map(is_real, formulas)):
            operation = ops.make_row_operation(lambda rows: self._compute_rows(rows, values))
            formula = make_application(operation, *formulas)
            return children.make_cpd(StochasticCpd, formula, children.call, len(values), None)
        noise, x = Noise(children), children.read_slots()
        if (draw := self.build_draw(noise)) is not None:
            draw -= values.start
        elif len(values) <= MAX_CHOICES:
            self.arguments = {keyword: x.to_shared() for keyword, x in self.arguments.items()}
            draw = noise.draw_state(
                [exp(-self._build_finite_energy(wrap_constant(k))) for k in values]
            )
        energy = self._build_finite_energy(x + values.start if values.start else x)
        return DensityCpd(children, children.call, inputs, lambda: DensityFormulas(energy, draw))

    def _compute_rows(self, argument_rows: Table, values: range) -> Table:
        """Return the probabilities of `values`. The last axis of `argument_rows` is the keyword."""
        instance = type(self)(self.children)
        instance.arguments = {
            keyword: wrap_constant(argument_rows[..., i].reshape(-1, 1))
            for i, keyword in enumerate(self.inputs)
        }
        for keyword, argument in instance.arguments.items():
            for predicate, requirement, _ in self.get_parameters()[keyword].constraints:
                is_valid = np.asarray(predicate(argument).constant_values == 1)
                if not is_valid.all():
                    value = np.asarray(argument.constant_values)[~is_valid][0]
                    raise ExpressionError(f"the {keyword} {requirement}, but can be {value:g}")
        energies = instance._build_finite_energy(wrap_constant(np.array([values]))).constant_values
        assert energies is not None
        rows = np.broadcast_to(np.exp(-energies), (argument_rows[..., 0].size, len(values)))
        return rows.reshape(*argument_rows.shape[:-1], len(values))
