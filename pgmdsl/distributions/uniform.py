"""The continuous uniform distribution."""

import math
from functools import cached_property

from pgmdsl.distributions.base.distribution_parameters import (
    FINITE,
    Constraint,
    Parameter,
)
from pgmdsl.distributions.base.distribution_protocol import Real
from pgmdsl.distributions.base.formula_functions import log
from pgmdsl.distributions.base.noise_source import Noise
from pgmdsl.distributions.base.parametric_distribution import check_value
from pgmdsl.distributions.base.scalar_distribution import ScalarDistribution
from pgmdsl.model.continuous.formula_algebra import Value

_WIDTH_CONSTRAINTS = (
    Constraint(lambda width: width > 0, "must be positive"),
    Constraint(
        lambda width: width < math.inf,
        "must be finite, and within the range of float64",
        is_constant_only=True,
    ),
)


class Uniform(ScalarDistribution):
    name = "uniform"
    example = "0, 1"
    low = Parameter(FINITE)
    high = Parameter(FINITE)
    domain = Real(low, high)

    @cached_property
    def width(self) -> Value:
        return check_value(self.high - self.low, _WIDTH_CONSTRAINTS, "high - low", self.children)

    def build_log_density(self, x: Value) -> Value:
        return -log(self.width)

    def build_draw(self, noise: Noise) -> Value:
        return self.low + noise.draw_uniform(self.width)
