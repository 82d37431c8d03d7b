"""Values within rounding of 0 or 1, and numbers that overflow."""

import math

import numpy as np
import pytest
from helpers import assert_moments, assert_probabilities_of_one, compute_z_limit
from scipy import integrate, special, stats

import pgmdsl
from pgmdsl.errors import call_best_effort

HIERARCHICAL_BETA = """
node a : exponential(rate = 1)
node p[0..7] | a : beta(a, a)
for i in 0..7 {
  node y[i, 0..4] | p[i] : bernoulli(p[i])
  evidence y[i] = i % 2
}
"""
SMALL_SHAPES = """
node g[0..2] : gamma(0.001, rate = 1)
node p[0..2] | g = g / sum(g)
node G : gamma(0.001, rate = 0.001)
node L | G = log(G)
node B : beta(0.05, 0.05)
node T | B = logit(B)
"""
SPIKE_AND_SLAB = """
node Z : bernoulli(0.5)
node t : gamma(0.01, rate = 0.01)
node b | t : normal(0, precision = t)
node Y | Z, b : normal(Z * b, sd = 1)
evidence Y = 4
"""
LOG_GAMMA = special.digamma(0.001) + math.log(1000), special.polygamma(1, 0.001) ** 0.5
LOGIT_BETA = 0, (2 * special.polygamma(1, 0.05)) ** 0.5


def integrate_moments(log_density, low, high):
    x = np.linspace(low, high, 200_001)
    weights = np.exp(log_density(x) - log_density(x).max())
    mean = np.average(x, weights=weights)
    return mean, np.average((x - mean) ** 2, weights=weights) ** 0.5


def assert_events(answer, expected):
    assert answer.converged
    for (p, error), value in zip(answer.events.values(), expected, strict=True):
        assert abs(p - value) <= compute_z_limit(len(expected)) * error


def test_hierarchical_beta_with_small_shapes():
    def compute_log_density(a):
        return 8 * (special.betaln(a + 5, a) - special.betaln(a, a)) - a

    mean, sd = integrate_moments(compute_log_density, 1e-9, 4)
    assert mean == pytest.approx(0.07256, abs=2e-5)
    answer = pgmdsl.parse(HIERARCHICAL_BETA).query("a", tol=0.03, seed=0)
    assert answer.converged
    assert abs(answer["a"].mean - mean) < compute_z_limit(2) * answer.stderr["a"].mean
    assert abs(answer["a"].sd - sd) < compute_z_limit(2) * answer.stderr["a"].sd


@pytest.mark.parametrize("method", ["auto", "gibbs"])
def test_logs_and_quotients_of_small_shapes(method):
    events = {
        "max(p) < 0.5": 1.6e-6,
        "g[0] > g[1]": 0.5,
        "G > 0 and B < 1 and p[0] < 1": 1,
        "G^0.001 < 0.5": 0.5 * 0.001**0.001 / math.gamma(1.001),
        "([1, -1, 0] @ g) / sum(g) > 0.5": 1 / 3 - 0.0002,
    }
    queries = [f"P({event})" for event in events]
    answer = pgmdsl.parse(SMALL_SHAPES).query("L", "T", queries, method=method, seed=0)
    assert_moments(answer, {"L": LOG_GAMMA, "T": LOGIT_BETA})
    assert_events(answer, list(events.values()))


def test_mala_on_a_beta_with_small_shapes():
    answer = pgmdsl.parse(SMALL_SHAPES).query("B", "T", method="mala", seed=0)
    assert_moments(answer, {"B": (0.5, (0.25 / 1.1) ** 0.5), "T": LOGIT_BETA})


def test_draws_of_small_shapes_stay_within_their_support():
    draws = pgmdsl.parse(SMALL_SHAPES).sample(10_000, seed=0)
    assert draws["G"].min() > 0
    assert 0 < draws["B"].min() <= draws["B"].max() < 1
    np.testing.assert_allclose(draws["p"].sum(axis=1), 1, rtol=1e-9)


# Each probability as a function of b, mapped to its log(1 - p).
LINKS = {
    "sigmoid(b)": lambda b: -np.logaddexp(0, b),
    "1 - sigmoid(-b)": lambda b: -np.logaddexp(0, b),
    "exp(b) / (1 + exp(b))": lambda b: -np.logaddexp(0, b),
    "1 / (1 + exp(-b))": lambda b: -np.logaddexp(0, b),
    "0.25 + 0.75 * sigmoid(b)": lambda b: math.log(0.75) - np.logaddexp(0, b),
    "sigmoid(b) * sigmoid(b + 1)": lambda b: np.logaddexp(-b, -b - 1),
    "normal_cdf(b)": lambda b: special.log_ndtr(-b),
    "1 - exp(-exp(b / 10))": lambda b: -np.exp(b / 10),
}
USES = {
    "inline": "node y | b : bernoulli({})\nevidence y = 0",
    "node": "node p | b = {}\nnode y | p : bernoulli(p)\nevidence y = 0",
    "two nodes": "node p | b = {}\nnode q | p = 1 - p\nnode y | q : bernoulli(q)\nevidence y = 1",
    "categorical": "node p | b = {}\nnode y | p : categorical(1 - p, p)\nevidence y = 0",
    "energy": "node p | b = {}\nenergy -0 * log(p) - log(1 - p)",
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("link", LINKS)
def test_complement_of_a_probability_near_one(link, use):
    model = pgmdsl.parse(f"node b : normal(45, sd = 3)\n{USES[use].format(link)}")
    b = np.array([38.0, 45, 60, 200])
    states = {"b": b} | ({} if use == "energy" else {"y": int(use == "two nodes")})
    expected = stats.norm(45, 3).logpdf(b) + LINKS[link](b)
    np.testing.assert_allclose(model.log_weight(states), expected, rtol=1e-12)


@pytest.mark.parametrize("use", ["inline", "node"])
@pytest.mark.parametrize("link", ["sigmoid(b)", "normal_cdf(b)"])
def test_deterministic_probability_does_not_truncate_the_posterior(link, use):
    prior = stats.norm(45, 3) if link == "sigmoid(b)" else stats.norm(90, 1)
    model = pgmdsl.parse(
        f"node b : normal({prior.mean()}, sd = {prior.std()})\n" + USES[use].format(link)
    )
    expected = integrate_moments(lambda b: prior.logpdf(b) + LINKS[link](b), 0, 100)
    assert link != "sigmoid(b)" or expected == pytest.approx((36, 3))
    assert_moments(model.query("b", seed=0), {"b": expected})


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("link", ["sigmoid(b)", "normal_cdf(b / 4)"])
def test_complement_of_a_discrete_probability(link, use):
    text = f"node b {{40, 41}} : table [0.5, 0.5]\n{USES[use].format(link)}"
    b = np.array([40, 41])
    log_weights = LINKS["sigmoid(b)"](b) if link == "sigmoid(b)" else special.log_ndtr(-b / 4)
    assert pgmdsl.parse(text).query("b")["b"][41] == pytest.approx(special.softmax(log_weights)[1])


def test_binomial_energy_when_every_trial_succeeds():
    model = pgmdsl.parse("""
        const k = 5
        const n = 5
        node b : normal(45, sd = 3)
        node p | b = sigmoid(b)
        energy -k * log(p) - (n - k) * log(1 - p)
    """)
    assert_moments(model.query("b", seed=0), {"b": (45, 3)})


def test_loop_of_deterministic_probabilities():
    model = pgmdsl.parse("""
        node b[0..2] : normal(0, sd = 1000)
        node survival[0] | b[0] = sigmoid(b[0])
        for t in 1..2 { node survival[t] | survival[t-1], b[t] = survival[t-1] * sigmoid(b[t]) }
        node y | survival[2] : bernoulli(survival[2])
    """)
    b = np.array([[900.0, 800, 850], [-900, -800, -850]])
    expected = stats.norm(0, 1000).logpdf(b).sum(axis=1) - np.array([800, 2550])
    np.testing.assert_allclose(model.log_weight({"b": b, "y": [0, 1]}), expected, rtol=1e-12)


@pytest.mark.parametrize("distribution", ["= sigmoid(b)", ": beta(2, 2)"])
def test_intervention_replaces_the_log_slots(distribution):
    model = pgmdsl.parse(f"""
        node b : normal(0, sd = 1)
        node p | b {distribution}
        node Z : bernoulli(0.5)
        node y | p, Z : bernoulli(if Z == 1 then p else 0.5)
    """)
    assert model.query("Z", do={"p": 0.2}, evidence={"y": 0})["Z"][1] == pytest.approx(0.8 / 1.3)


def test_intervention_outside_the_support():
    model = pgmdsl.parse("node U : uniform(0, 1)\nnode V | U = 1 - U")
    assert model.query("V", do={"U": 5})["V"].mean == -4


@pytest.mark.parametrize("event", ["g[0] - g[1] > 0", "2 * g[0] > g[1]", "B - C > 0", "d > 0"])
def test_sign_of_a_difference_of_rounded_values(event):
    model = pgmdsl.parse("""
        node g[0..1] : gamma(0.001, rate = 1)
        node d | g = g[0] - g[1]
        node B : beta(0.01, 0.01)
        node C : beta(0.01, 0.01)
    """)
    assert model.query(f"P({event})", seed=0).probability == pytest.approx(0.5, abs=0.01)


def test_probability_defined_with_tanh():
    text = "node b : normal(0, sd = 1)\nnode y | b : bernoulli((1 + tanh(b - 25)) / 2)"
    assert_moments(pgmdsl.parse(text).query("b", evidence={"y": 1}, seed=0), {"b": (2, 1)})


def test_spike_and_slab():
    def integrate_slab(log_t):
        t = math.exp(log_t)
        return stats.gamma(0.01, scale=100).pdf(t) * t * stats.norm(0, (1 + 1 / t) ** 0.5).pdf(4)

    slab = integrate.quad(integrate_slab, -100, 10, points=[-10, -3, 0])[0]
    assert slab / (slab + stats.norm.pdf(4)) == pytest.approx(0.9492, abs=1e-4)
    assert_probabilities_of_one(pgmdsl.parse(SPIKE_AND_SLAB).query("Z", seed=0), Z=0.9492)


def test_chains_in_a_deep_funnel_are_not_converged():
    model = pgmdsl.parse(SPIKE_AND_SLAB)
    answer = call_best_effort(model.query, "Z", method="gibbs", warmup=2000, samples=10**6, seed=0)
    assert not answer.converged


@pytest.mark.parametrize(
    "comparison", ["X * 3 {} 0.9", "0.9 {} X * 3", "X * 3 - 0.9 {} 0", "X + 100 - 100.3 {} 0"]
)
@pytest.mark.parametrize("options", [{}, {"samples": 64}])
def test_rounding_does_not_decide_an_event(comparison, options):
    model = pgmdsl.parse("node X : normal(0, sd = 1)\nnode Y : normal(0, sd = 1)\nevidence X = 0.3")
    expected = {"==": 1, "!=": 0, "<": 0, "<=": 1, ">": 0, ">=": 1}
    queries = [f"P({comparison.format(operator)}, Y < 99)" for operator in expected]
    answer = model.query(queries, seed=0, **options)
    assert [p for p, _ in answer.events.values()] == list(expected.values())


@pytest.mark.parametrize(
    "text",
    [
        "node X : normal(0, sd = 1)\nevidence X = 1e200",
        "node M : normal(0, sd = 1)\nnode X | M : normal(M, sd = 1)\nevidence X = 1e200",
        "node Z : bernoulli(0.5)\nnode X | Z : normal(Z, sd = 1)\nevidence X = 1e200",
        "var A {0, 1}\nenergy exp(800 + A)",
        "var A, B {0, 1}\nenergy exp(800 * A)\nevidence A = 1",
        "node X : uniform(-1e308, 1e308)\nevidence X = 0",
    ],
)
def test_overflow_is_not_reported_as_impossible(text):
    with pytest.raises(pgmdsl.ModelError, match="float64"):
        pgmdsl.parse(text).query()
