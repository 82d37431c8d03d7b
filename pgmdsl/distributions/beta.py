"""The beta distribution."""

from pgmdsl.distributions.base.distribution_parameters import (
    POSITIVE,
    Parameter,
)
from pgmdsl.distributions.base.distribution_protocol import Real, Statistic
from pgmdsl.distributions.base.formula_functions import lgamma, log, log1m
from pgmdsl.distributions.base.noise_source import Noise
from pgmdsl.distributions.base.scalar_distribution import ScalarDistribution
from pgmdsl.model.continuous.density import ABOVE_ZERO, BELOW_ONE
from pgmdsl.model.continuous.formula_algebra import Value


class Beta(ScalarDistribution):
    name = "beta"
    example = "2, 5"
    a = Parameter(POSITIVE, alternatives={"alpha": lambda x: x})
    b = Parameter(POSITIVE, alternatives={"beta": lambda x: x})
    domain = Real(ABOVE_ZERO, BELOW_ONE)
    sufficient_statistics = (Statistic.LOG_X, Statistic.LOG_ONE_MINUS_X)

    def build_log_density(self, x: Value) -> Value:
        a, b = self.a, self.b
        return -((1 - a) * log(x) + (1 - b) * log1m(x) + (lgamma(a) + lgamma(b) - lgamma(a + b)))

    def build_coordinate_draw(self, noise: Noise) -> Value:
        return noise.draw_log_gamma(self.a) - noise.draw_log_gamma(self.b)
