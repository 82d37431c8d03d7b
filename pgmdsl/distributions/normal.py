"""The normal distribution."""

import math

from pgmdsl.distributions.base.distribution_parameters import (
    FINITE,
    POSITIVE,
    Parameter,
)
from pgmdsl.distributions.base.distribution_protocol import GaussianArguments, Real, Statistic
from pgmdsl.distributions.base.formula_functions import log, sqrt, square
from pgmdsl.distributions.base.noise_source import Noise
from pgmdsl.distributions.base.scalar_distribution import ScalarDistribution
from pgmdsl.model.continuous.formula_algebra import Value
from pgmdsl.model.expressions.syntax_tree import Call, Numbers, get_source_text

_VARIANCE_EXPONENTS = {"sd": 2, "variance": 1, "precision": -1}


class Normal(ScalarDistribution):
    name = "normal"
    example = "mean = 0, sd = 1"
    mean = Parameter(FINITE)
    sd = Parameter(
        POSITIVE,
        alternatives={"variance": sqrt, "precision": lambda precision: 1 / sqrt(precision)},
        is_keyword_only=True,
    )
    domain = Real()
    sufficient_statistics = (Statistic.X, Statistic.X_SQUARED)

    def build_log_density(self, x: Value) -> Value:
        # A square root of the precision or variance would hide its conjugacy from the compiler.
        variance = self.arguments.get("variance") or square(self.sd)
        precision = self.arguments.get("precision") or 1 / variance
        return build_normal_log_density(x, self.mean, precision)

    def build_draw(self, noise: Noise) -> Value:
        return noise.add_normal(self.mean, self.sd)

    @classmethod
    def is_rerollable(cls, call: Call) -> bool:
        spreads = (x for key, x in call.keywords if get_source_text(key) != "mean")
        return all(isinstance(spread, Numbers) for spread in spreads)

    @classmethod
    def get_gaussian_arguments(cls, call: Call) -> GaussianArguments:
        expressions = cls.bind_call(call)
        mean, (keyword, spread) = expressions.pop("mean"), expressions.popitem()
        return GaussianArguments(mean, spread, _VARIANCE_EXPONENTS[keyword])


def build_normal_log_density(x: Value, mean: Value, precision: Value) -> Value:
    return -0.5 * precision * square(x - mean) + 0.5 * log(precision) - 0.5 * math.log(2 * math.pi)
