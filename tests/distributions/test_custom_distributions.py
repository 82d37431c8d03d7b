"""Distributions that are defined here, and so have no support elsewhere in the package."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_exact, assert_moments, compute_z_limit, passes_ks_test
from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.document import Document
from scipy import stats
from test_registered_distributions import assert_density_matches, assert_states_match

import pgmdsl
from pgmdsl.cli.repl.repl_session import Session
from pgmdsl.cli.repl.tab_completion import ReplCompleter
from pgmdsl.distributions.base.distribution_parameters import (
    COUNT,
    FINITE,
    POSITIVE,
    PROBABILITY,
    Parameter,
)
from pgmdsl.distributions.base.distribution_protocol import Integer, Real
from pgmdsl.distributions.base.distribution_registry import DISTRIBUTIONS
from pgmdsl.distributions.base.formula_functions import (
    floor,
    lgamma,
    log,
    log1m,
    multiply_log,
    select_value,
)
from pgmdsl.distributions.base.scalar_distribution import ScalarDistribution
from pgmdsl.model.continuous.density import ABOVE_ZERO


class Laplace(ScalarDistribution):
    name, example = "laplace", "0, scale = 1"
    location = Parameter(FINITE)
    scale = Parameter(POSITIVE, alternatives={"rate": lambda x: 1 / x}, is_keyword_only=True)
    domain = Real()

    def build_log_density(self, x):
        return -abs(x - self.location) / self.scale - log(2 * self.scale)

    def build_draw(self, noise):
        u = noise.draw_uniform()
        return self.location + self.scale * select_value(u < 0.5, log(2 * u), -log(2 - 2 * u))


class Weibull(ScalarDistribution):
    name, example = "weibull", "1.5, scale = 10"
    shape = Parameter(POSITIVE)
    scale = Parameter(POSITIVE, is_keyword_only=True)
    domain = Real(ABOVE_ZERO)

    def build_log_density(self, x):
        z = x / self.scale
        return log(self.shape / self.scale) + (self.shape - 1) * log(z) - z**self.shape

    def build_draw(self, noise):
        return self.scale * (-log(noise.draw_uniform())) ** (1 / self.shape)


class UnsampledWeibull(Weibull):
    name = "unsampled_weibull"
    build_draw = ScalarDistribution.build_draw


class Binomial(ScalarDistribution):
    name, example = "binomial", "10, 0.5"
    n = Parameter(COUNT)
    p = Parameter(PROBABILITY)
    domain = Integer(0, n)

    def build_log_density(self, x):
        n, p = self.n, self.p
        log_coefficient = lgamma(n + 1) - lgamma(x + 1) - lgamma(n - x + 1)
        return log_coefficient + multiply_log(x, log(p)) + multiply_log(n - x, log1m(p))


class Poisson(ScalarDistribution):
    name, example = "poisson", "3"
    rate = Parameter(POSITIVE)
    domain = Integer(0)

    def build_log_density(self, x):
        return x * log(self.rate) - self.rate - lgamma(x + 1)


class Geometric(ScalarDistribution):
    name, example = "geometric", "0.5"
    p = Parameter(PROBABILITY)
    domain = Integer(1)

    def build_log_density(self, x):
        return log(self.p) + multiply_log(x - 1, log1m(self.p))

    def build_draw(self, noise):
        return 1 + floor(log(noise.draw_uniform()) / log1m(self.p))


@pytest.fixture(autouse=True)
def register_distributions(monkeypatch):
    for distribution in (Laplace, Weibull, UnsampledWeibull, Binomial, Poisson, Geometric):
        monkeypatch.setitem(DISTRIBUTIONS, distribution.name, distribution)


def integrate_moments(log_density, low, high):
    """Return the mean and sd of an unnormalised density, by the midpoint rule."""
    grid = low + (high - low) * (np.arange(200_000) + 0.5) / 200_000
    weights = np.exp(log_density(grid))
    mean = np.average(grid, weights=weights)
    return mean, np.sqrt(np.average((grid - mean) ** 2, weights=weights))


@pytest.mark.parametrize(
    ("call", "reference"),
    [
        ("laplace(1, scale = 2)", stats.laplace(1, 2)),
        ("laplace(1, rate = 2)", stats.laplace(1, 0.5)),
        ("weibull(1.5, scale = 10)", stats.weibull_min(1.5, scale=10)),
        ("poisson(3.5)", stats.poisson(3.5)),
        ("geometric(0.2)", stats.geom(0.2)),
    ],
)
def test_density_support_and_draws_match_scipy(call, reference):
    assert_density_matches(pgmdsl.parse(f"node X : {call}"), reference)


@pytest.mark.parametrize("method", ["auto", "importance", "mala"])
def test_laplace_posterior_matches_quadrature(method):
    model = pgmdsl.parse("node M : laplace(0, scale = 2)\nnode Y | M : laplace(M, scale = 1)")
    expected = integrate_moments(lambda m: -abs(m) / 2 - abs(1.5 - m), -30, 30)
    assert_moments(model.query("M", evidence={"Y": 1.5}, method=method, seed=0), {"M": expected})


def test_binomial_with_discrete_parents_matches_enumeration():
    assert_states_match(pgmdsl.parse("node X : binomial(6, 0.4)"), stats.binom(6, 0.4))
    model = pgmdsl.parse(
        "node Y | N, P : binomial(N, P)\nnode N : binomial(5, 0.6)\n"
        "node P {0, 0.3, 1} : table [0.2, 0.5, 0.3]"
    )
    n, p = np.arange(6)[:, None], np.array([0, 0.3, 1])
    joint = stats.binom.pmf(n, 5, 0.6) * [0.2, 0.5, 0.3] * stats.binom.pmf(2, n, p)
    expected = {"N": dict(enumerate(joint.sum(axis=1) / joint.sum()))}
    assert_exact(model.query("N", evidence={"Y": 2}), expected, np.log(joint.sum()))


@pytest.mark.parametrize("trial_counts", [[10, 4, 7], [1000, 4, 7]])
def test_binomial_likelihood_is_conjugate_to_beta(trial_counts):
    model = pgmdsl.parse(
        f"node P : beta(2, 3)\nnode Y[0..2] | P : binomial({trial_counts}, P)\n"
        "evidence Y = [6, 0, 7]"
    )
    posterior = stats.beta(2 + 13, 3 + sum(trial_counts) - 13)
    answer = model.query("P", method="gibbs", seed=0)
    assert_moments(answer, {"P": (posterior.mean(), posterior.std())})


def test_binomial_with_continuous_parent_is_drawn_forward():
    model = pgmdsl.parse("node P : beta(2, 3)\nnode Y | P : binomial(8, P)")
    answer, expected = model.query("Y", seed=0), stats.betabinom.pmf(range(9), 8, 2, 3)
    assert answer.method == "ancestral"
    for k, p in enumerate(expected):
        assert abs(answer["Y"][k] - p) <= compute_z_limit(9) * answer.stderr["Y"][k]


def test_poisson_likelihood_is_conjugate_to_gamma():
    model = pgmdsl.parse(
        "node R : gamma(2, rate = 1)\nnode Y[0..2] | R : poisson(R)\nevidence Y = [3, 0, 5]"
    )
    posterior = stats.gamma(10, scale=1 / 4)
    answer = model.query("R", method="gibbs", seed=0)
    assert_moments(answer, {"R": (posterior.mean(), posterior.std())})


def test_poisson_regression_matches_quadrature():
    model = pgmdsl.parse(
        "node B : normal(0, sd = 1)\nnode Y[0..2] | B : poisson(exp(B * [1, -1, 2]))\n"
        "evidence Y = [3, 0, 5]"
    )

    def compute_log_density(b):
        rates = np.exp(np.outer(b, [1, -1, 2]))
        return stats.poisson.logpmf([3, 0, 5], rates).sum(axis=1) - b**2 / 2

    assert_moments(model.query("B", seed=0), {"B": integrate_moments(compute_log_density, -4, 4)})


MIXTURE = "node Z {0, 1} : table [0.6, 0.4]\nnode Y | Z : poisson(1 + 4 * Z)\n"


def test_poisson_mixture_is_exact_in_queries_and_predictions():
    model = pgmdsl.parse(MIXTURE)
    joint = stats.poisson.pmf([[0], [3]], [1, 5]) * [0.6, 0.4]
    posterior = joint / joint.sum(axis=1, keepdims=True)
    answer = model.query("Z", evidence={"Y": 3})
    assert_exact(answer, {"Z": dict(enumerate(posterior[1]))}, np.log(joint[1].sum()))
    predictions = model.predict(pd.DataFrame({"Y": [0, 3]}), "Z")
    assert list(predictions["Z=1"]) == pytest.approx(posterior[:, 1])
    assert model.log_prob({"Z": 1, "Y": [3, 2.5]}) == pytest.approx([np.log(joint[1, 1]), -np.inf])


def test_real_distribution_without_sampler_uses_chains():
    model = pgmdsl.parse("node S : uniform(1, 2)\nnode X | S : unsampled_weibull(2, scale = S)")
    mean = 1.5 * stats.weibull_min(2).mean()
    assert_moments(model.query("X", seed=0), {"X": (mean, np.sqrt(7 / 3 - mean**2))})
    assert passes_ks_test(model.sample(1000, "S", seed=0)["S"], stats.uniform(1, 1).cdf)
    for method in ("ancestral", "importance"):
        with pytest.raises(pgmdsl.OptionError, match="X on line 2 has no sampler"):
            model.query("X", method=method)


def test_fit_and_save_keep_the_calls(tmp_path):
    calls = ["poisson(1 + 4 * Z)", "binomial(3, 0.25)", "laplace(Z, rate = 2)"]
    model = pgmdsl.parse(f"{MIXTURE}node B : {calls[1]}\nnode L | Z : {calls[2]}")
    cases = pd.DataFrame({"Z": [0, 1, 1, 1], "Y": [1, 4, 6, 2], "B": 3, "L": 0.5})
    with pytest.warns(pgmdsl.ModelNote, match="unchanged.*: Y, B, L"):
        model.fit(cases, prior=0).save(tmp_path / "fitted.pgm")
    assert all(call in (tmp_path / "fitted.pgm").read_text() for call in calls)
    assert pgmdsl.load(tmp_path / "fitted.pgm").query("Z")["Z"][1] == pytest.approx(0.75)


def test_repl_completes_the_name():
    completer = ReplCompleter(Session(is_interactive=False))
    completions = completer.get_completions(Document("node X : lap"), CompleteEvent())
    assert [completion.text for completion in completions] == ["laplace"]


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("node X : laplase(0, scale = 1)", 1, "did you mean laplace"),
        ("node X : laplace(0, 1)", 1, "name this argument: scale or rate"),
        ("node X : laplace(0, rate = -1)", 1, "the rate must be positive, but is -1"),
        ("node X : binomial(2.5, 0.5)", 1, "the n must be a non-negative integer, but is 2.5"),
        ("node X : binomial(1e6, 0.5)", 1, "X has 1,000,001 states"),
        ("node X {1..3} : binomial(3, 0.5)", 1, "consecutive integers that include 0 to 3"),
        ("node X {a, b} : binomial(1, 0.5)", 1, "consecutive integers that include 0 to 1"),
        ("node P {0, 2} : table [0.5, 0.5]\nnode X | P : binomial(3, P)", 2, "but can be 2"),
        ("node N : poisson(3)\nnode X | N : binomial(N, 0.5)", 2, "must have a finite range"),
        ("node X : poisson(3)\nevidence X = 2.5", 2, "it must be an integer"),
        ("node X : poisson(3)\nevidence X = -1", 2, "it must be at least 0"),
        ("\nnode X : poisson(3)", 2, "X is an unbounded integer"),
        ("node X : geometric(0.5)\nnode Y | X : normal(X, sd = 1)\nevidence Y = 2", 1, "latent"),
    ],
)
def test_errors_give_location_and_cause(text, line, message):
    with pytest.raises(pgmdsl.ModelError, match=message) as error_info:
        pgmdsl.parse(text).query("X")
    assert error_info.value.problems[0].span.line == line
