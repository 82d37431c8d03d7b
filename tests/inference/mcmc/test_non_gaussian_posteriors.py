"""Continuous models that are not Gaussian, under default settings, against quadrature."""

import numpy as np
import pytest
from helpers import assert_marginals, assert_moments
from numpy import cos, exp, log, logaddexp, sqrt
from scipy import special, stats

import pgmdsl


def integrate_moments(energy, *ranges):
    point_count = 200_001 if len(ranges) == 1 else 1201
    grids = np.meshgrid(
        *(np.linspace(*bounds, point_count)[1:-1] for bounds in ranges), indexing="ij"
    )
    energies = energy(*grids)
    weights = exp(energies.min() - energies)
    means = [np.average(x, weights=weights) for x in grids]
    sds = (
        np.average((x - mean) ** 2, weights=weights) ** 0.5
        for x, mean in zip(grids, means, strict=True)
    )
    return dict(zip("xy", zip(means, sds, strict=True), strict=False))


# Each energy, which is also valid NumPy, and a range per variable that contains nearly all the
# mass.
ENERGIES = {
    "skewed": ("x + exp(-x)", (-5, 40)),
    "kinked": ("5 * abs(x - 3)", (-5, 11)),
    "high barrier": ("40 * (x^2 - 1)^2 + 0.5 * x", (-3, 3)),
    "higher barrier": ("10000 * (x^2 - 1)^2 + x", (-1.1, 1.1)),
    "far modes": ("-log(0.3 * exp(-x^2 / 2) + 0.7 * exp(-(x - 30)^2 / 2))", (-7, 37)),
    "light mode": ("-log(exp(-x^2 / 2) + 0.01 * exp(-(x - 30)^2 / 2))", (-7, 37)),
    "narrow mode": ("-log(exp(-x^2 / 2) + 20 * exp(-((x - 5) / 0.05)^2 / 2))", (-8, 8)),
    "many modes": ("x^2 / 20 + 6 * cos(3 * x + 1)", (-30, 30)),
    "tiny": ("((x - 0.005) / 0.001)^4", (0, 0.01)),
    "huge": ("((x - 5000) / 1000)^4", (0, 1e4)),
    "far from zero": ("((x - 1e6) / 0.01)^4", (1e6 - 0.05, 1e6 + 0.05)),
    "tiny wells": ("20 * ((x / 0.001)^2 - 1)^2 + 300 * x", (-0.003, 0.003)),
    "huge wells": ("20 * ((x / 1000)^2 - 1)^2 + x / 3000", (-3000, 3000)),
    "interface": ("(x^2 - 1)^2 + 0.5 * (y - x)^2", (-4, 4), (-10, 10)),
    "banana": ("(1 - x)^2 + 2 * (y - x^2)^2", (-4, 6), (-4, 36)),
    "two scales": ("(x / 0.001)^4 + y / 1000 + exp(-y / 1000)", (-0.003, 0.003), (-4000, 30_000)),
    "funnel": ("y^2 / 2 + x^2 * exp(-y) / 2 + y / 2", (-40, 40), (-6, 6)),
    "ring": ("50 * (sqrt(x^2 + y^2) - 3)^2 + x / 2", (-4, 4), (-4, 4)),
    "scaled wells": (
        "25 * ((x / 0.001)^2 - 1)^2 + 500 * x + (y / 1000 - x / 0.001)^2",
        (-0.002, 0.002),
        (-7000, 7000),
    ),
}


@pytest.mark.parametrize("name", ENERGIES)
def test_mala_moments_match_quadrature(name):
    text, *ranges = ENERGIES[name]
    names = ", ".join("xy"[: len(ranges)])
    functions = {"exp": exp, "log": log, "sqrt": sqrt, "cos": cos}
    expected = integrate_moments(
        eval(f"lambda {names}: {text.replace('^', '**')}", functions), *ranges
    )
    answer = pgmdsl.parse(f"var {names} : real\nenergy {text}").query(seed=0)
    assert answer.method == "mala"
    assert_moments(answer, expected, extra_tolerance=1e-4)
    assert all(answer.stderr[v].sd < 0.02 / 3 * sd for v, (_, sd) in expected.items())


def test_narrow_diagonal_ridge():
    answer = pgmdsl.parse("var x, y : real\nenergy ((x - y) / 0.001)^4 + ((x + y) / 1000)^4").query(
        seed=0
    )
    assert_moments(answer, integrate_moments(lambda x: (x / 500) ** 4, (-2000, 2000)))


def test_tempering_without_mode_jumps_weights_the_modes(monkeypatch):
    monkeypatch.setattr("pgmdsl.inference.mcmc.transitions.mode_jumps._MAX_MODES", 1)
    answer = pgmdsl.parse("var x : real\nenergy 40 * (x^2 - 1)^2 + 0.5 * x").query(seed=0)
    assert "tempered" in answer.reason
    assert "jumped" not in answer.reason
    assert_moments(answer, integrate_moments(lambda x: 40 * (x**2 - 1) ** 2 + 0.5 * x, (-3, 3)))


@pytest.mark.parametrize(
    ("text", "energy", "bounds"),
    [
        (
            "var x : real(0, inf)\nenergy x^1.5 - 0.5 * log(x)",
            lambda x: x**1.5 - 0.5 * log(x),
            (0, 20),
        ),
        ("var x : real(2, 5)\nenergy cos(3 * x)", lambda x: cos(3 * x), (2, 5)),
        (
            "var x : real\nenergy if x > 0 and x < 1000 then x / 500 else inf",
            lambda x: x / 500,
            (0, 1000),
        ),
        (
            "node x : normal(0, sd = 1)\nnode A | x = x > 4\nevidence A = 1",
            lambda x: x**2 / 2,
            (4, 9),
        ),
        (
            "node x : gamma(2, scale = 3)\nnode u[0..2] | x : uniform(0, x)\n"
            "evidence u = [1, 2, 4]",
            lambda x: x / 3 + 2 * log(x),
            (4, 80),
        ),
        (
            "node x : exponential(rate = 1)\nnode g | x : gamma(x, rate = 2)\n"
            "node b | x : beta(2, x)\nevidence g = 1.5, b = 0.3",
            lambda x: x - stats.gamma.logpdf(1.5, x, scale=0.5) - stats.beta.logpdf(0.3, 2, x),
            (0, 25),
        ),
        (
            "node x : uniform(-1, 1)\n"
            "node v[0..1] | x : mvnormal(0, covariance = [[1, x], [x, 1]])\n"
            "evidence v = [1, 0.2]",
            lambda x: (1.04 - 0.4 * x) / (1 - x**2) / 2 + log(1 - x**2) / 2,
            (-1, 1),
        ),
    ],
    ids=[
        "positive",
        "interval",
        "hard constraints",
        "censored",
        "uniform",
        "shapes",
        "correlation",
    ],
)
@pytest.mark.parametrize("method", ["auto", "mala"])
def test_bounded_supports_and_variable_parameters(text, energy, bounds, method):
    assert_moments(
        pgmdsl.parse(text).query("x", method=method, seed=0),
        integrate_moments(energy, bounds),
        1e-4,
    )


DISCRETE_CHILDREN = """
node x : normal(1, sd = 2)
node D {yes, no} | x : bernoulli(sigmoid(x - 1))
node F | D : table [[0.2, 0.8], [0.9, 0.1]]
node S | x : softmax(x, 0, -x)
node C | x : categorical(sigmoid(x) / 2, 0.5, sigmoid(-x) / 2)
node K {low, high} | x = if x < 2 then low else high
node Either | D, K = D == yes or K == high
node G | x, S : gamma(2 + S, rate = 1 + x^2)
evidence F = 1, C = 0
"""


@pytest.mark.parametrize("method", ["auto", "rejection", "importance", "gibbs", "mala"])
def test_discrete_children_of_continuous_parents(method):
    x = np.linspace(-14, 16, 300_001)[:-1] + 5e-5
    yes, s = special.expit(x - 1), special.softmax([x, 0 * x, -x], axis=0)
    base_weights = stats.norm.pdf(x, 1, 2) * special.expit(x) / 2 * 1e-4
    weights = base_weights * (0.8 * yes + 0.1 * (1 - yes))
    total, shape = weights.sum(), 2 + np.arange(3) @ s
    mean = weights @ (shape / (1 + x**2)) / total
    second_moment = weights @ (np.array([6, 12, 20]) @ s / (1 + x**2) ** 2) / total
    options = {"block": 1} if method == "gibbs" else {}
    answer = pgmdsl.parse(DISCRETE_CHILDREN).query(method=method, seed=0, **options)
    assert_moments(answer, {"G": (mean, (second_moment - mean**2) ** 0.5)}, 1e-6)
    expected = {
        "D": {"yes": 0.8 * base_weights @ yes / total},
        "S": dict(enumerate(s @ weights / total)),
        "K": {"high": weights[x > 2].sum() / total},
        "Either": {0: 0.1 * (base_weights * (1 - yes))[x < 2].sum() / total},
    }
    assert_marginals(answer, expected)
    if answer.log_z is not None:
        assert answer.log_z == pytest.approx(log(total), abs=0.01)


def test_mixture_with_label_switching():
    y = np.concatenate([np.random.default_rng(0).normal(m, 1, n) for m, n in ((-2, 20), (2.5, 30))])
    text = """
    data y
    node mu[0..1] : normal([-1, 1], sd = 4)
    node Z[0..49] : table [0.5, 0.5]
    node X[0..49] | Z, mu : normal(mu[Z], sd = 1)
    evidence X = y
    """

    def compute_energy(a, b):
        return ((a + 1) ** 2 + (b - 1) ** 2) / 32 - sum(
            logaddexp(-((v - a) ** 2) / 2, -((v - b) ** 2) / 2) for v in y
        )

    expected = integrate_moments(compute_energy, (-5, 5), (-5, 5))
    answer = pgmdsl.parse(text, {"y": y}).query("mu", seed=0)
    assert answer.method == "gibbs"
    assert_moments(answer, {"mu[0]": expected["x"], "mu[1]": expected["y"]})


def test_many_hard_constraints_match_quadrature():
    x = np.random.default_rng(0).normal(size=30)
    data = {"x": x, "y": x + np.random.default_rng(1).normal(size=30) > 0}
    header = "data x, y\nnode b : normal(0, sd = 2)\nevidence Y = y\n"
    signed_x = np.where(data["y"], x, -x)
    expected = integrate_moments(
        lambda b: b**2 / 8 - special.log_ndtr(np.outer(b, signed_x)).sum(axis=1), (-3, 9)
    )
    for text in (
        "node Z[0..29] | b : normal(b * x, sd = 1)\nnode Y[0..29] | Z = Z > 0",
        "node Y[0..29] | b : bernoulli(normal_cdf(b * x))",
    ):
        assert_moments(pgmdsl.parse(header + text, data).query("b", seed=0), {"b": expected["x"]})


def test_centred_hierarchical_model():
    y, sds = np.array([28, 8, -3, 7, -1, 1, 18, 12]), np.array([15, 10, 16, 11, 9, 11, 10, 18])
    text = """
    data y, sds
    node mu : normal(0, sd = 100)
    node tau : uniform(0, 100)
    node theta[0..7] | mu, tau : normal(mu, sd = tau)
    node Y[0..7] | theta : normal(theta, sd = sds)
    evidence Y = y
    """

    def compute_energy(mu, tau):
        return mu**2 / 2e4 - sum(
            stats.norm.logpdf(v, mu, np.hypot(sd, tau)) for v, sd in zip(y, sds, strict=True)
        )

    expected = integrate_moments(compute_energy, (-80, 100), (-1 / 24, 100))
    answer = pgmdsl.parse(text, {"y": y, "sds": sds}).query("mu", "tau", seed=0)
    assert_moments(answer, {"mu": expected["x"], "tau": expected["y"]}, extra_tolerance=1e-3)


def test_chains_converge_under_vague_priors():
    y = np.random.default_rng(0).normal(3, 2, 12)
    text = "data y\nnode t : gamma(0.001, rate = 0.001)\nnode u : gamma(0.001, rate = 0.001)\n"
    text += "node a[0..11] | u : normal(0, precision = u)\nnode m : normal(0, sd = 1000)\n"
    text += "node Y[0..11] | m, t : normal(m, precision = t)\nevidence Y = y, a = y"
    answer = pgmdsl.parse(text, {"y": y}).query("m", "u", seed=0)
    shape, rate = 6.001, 0.001 + y @ y / 2
    assert_moments(answer, {"u": (shape / rate, shape**0.5 / rate)})
    assert answer["m"].mean == pytest.approx(y.mean(), abs=0.01)


def test_mass_within_rounding_of_a_bound_is_not_converged():
    model = pgmdsl.parse("var x : real(1, 2)\nenergy 0.95 * log(x - 1)")
    with pytest.raises(pgmdsl.NotConverged, match="within rounding of a bound"):
        model.query(method="mala", tol=0.05, seed=0)
    assert not model.query(samples=1).converged


def test_slow_high_dimensional_chain_switches_to_hmc(monkeypatch):
    monkeypatch.setattr("pgmdsl.inference.mcmc.block_adaptation._MAX_ROTATED_DIMENSION", 0)
    text = "var x[40] : real\nenergy sum((x[1..39] - x[0..38])^2) * 8 + 100 * x[0]^4"
    answer = pgmdsl.parse(text).query("x[39]", seed=0)
    assert "leapfrog" in answer.reason
    assert_moments(
        answer, {"x[39]": (0, (special.gamma(0.75) / special.gamma(0.25) / 10 + 39 / 16) ** 0.5)}
    )


@pytest.mark.parametrize(
    ("energy", "message"),
    [
        ("x^3", "diverged: x"),
        ("exp(-x)", "diverged: x"),
        ("tanh(x)", "diverged: x"),
        ("x - log(x)", r"line 2 has no value \(NaN\), where x=-"),
        ("x^2 + sqrt(x + 3)", r"line 2 has no value \(NaN\), where x=-"),
    ],
)
def test_divergence_and_nan_give_no_estimate(energy, message):
    model = pgmdsl.parse(f"var x : real\nenergy {energy}")
    for call in (model.query, lambda **options: model.sample(100_000, **options)):
        with pytest.raises(pgmdsl.NotConverged, match=message) as error:
            call(seed=0)
        assert error.value.result is None


def test_fixed_sample_count_reports_unmixed_modes():
    model = pgmdsl.parse("var x : real\nenergy 40 * (x^2 - 1)^2")
    answer = model.query(samples=100_000, warmup=500, seed=0)
    assert not answer.converged
    assert "disagree" in answer.problem


def test_undefined_mean_is_never_converged():
    with pytest.raises(pgmdsl.NotConverged):
        pgmdsl.parse("var x : real\nenergy log(1 + x^2)").query(seed=0, time=1)


@pytest.mark.parametrize("method", ["ancestral", "mala"])
def test_confidence_intervals_have_nominal_coverage(method):
    """Check the coverage of 95% intervals over 40 runs of 20 independent variables."""
    distribution, model = stats.gamma(3), pgmdsl.parse("node x[0..19] : gamma(3, rate = 1)")
    covered = []
    for seed in range(40):
        answer = model.query(method=method, samples=100_000, seed=seed, threads=1)
        actual, errors = answer["x"], answer.stderr["x"]
        deviations = (
            actual.mean - 3,
            actual.sd - distribution.std(),
            actual.quantile(0.9) - distribution.ppf(0.9),
        )
        covered.append(
            np.abs(deviations) < 1.96 * np.array([errors.mean, errors.sd, errors.quantile(0.9)])
        )
    assert np.mean(covered, axis=(0, 2)) == pytest.approx([0.95] * 3, abs=0.04)
