"""The gamma distribution."""

from pgmdsl.distributions.base.distribution_parameters import (
    POSITIVE,
    Parameter,
)
from pgmdsl.distributions.base.distribution_protocol import Real, Statistic
from pgmdsl.distributions.base.formula_functions import lgamma, log
from pgmdsl.distributions.base.noise_source import Noise
from pgmdsl.distributions.base.scalar_distribution import ScalarDistribution
from pgmdsl.model.continuous.density import ABOVE_ZERO
from pgmdsl.model.continuous.formula_algebra import Value


class Gamma(ScalarDistribution):
    name = "gamma"
    example = "shape = 2, rate = 1"
    shape = Parameter(POSITIVE)
    rate = Parameter(POSITIVE, alternatives={"scale": lambda x: 1 / x}, is_keyword_only=True)
    domain = Real(ABOVE_ZERO)
    sufficient_statistics = (Statistic.X, Statistic.LOG_X)

    def build_log_density(self, x: Value) -> Value:
        shape, rate = self.shape, self.rate
        return -(rate * x + (1 - shape) * log(x) + (lgamma(shape) - shape * log(rate)))

    def build_coordinate_draw(self, noise: Noise) -> Value:
        return noise.draw_log_gamma(self.shape) - log(self.rate)
