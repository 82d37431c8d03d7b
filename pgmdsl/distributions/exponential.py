"""The exponential distribution."""

from pgmdsl.distributions.base.distribution_parameters import (
    POSITIVE,
    Parameter,
)
from pgmdsl.distributions.base.distribution_protocol import Real
from pgmdsl.distributions.base.formula_functions import log
from pgmdsl.distributions.base.noise_source import Noise
from pgmdsl.distributions.base.scalar_distribution import ScalarDistribution
from pgmdsl.model.continuous.formula_algebra import Value


class Exponential(ScalarDistribution):
    name = "exponential"
    example = "rate = 2"
    rate = Parameter(POSITIVE, alternatives={"scale": lambda x: 1 / x}, is_keyword_only=True)
    domain = Real(0)

    def build_log_density(self, x: Value) -> Value:
        return -self.rate * x + log(self.rate)

    def build_draw(self, noise: Noise) -> Value:
        return -log(noise.draw_uniform()) / self.rate
